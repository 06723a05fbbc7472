"""The step equals plain PyTorch, with the CPU's shortcuts and in the fixed shape that a GPU replays."""

import copy

import numpy as np
import pytest
import torch
from helpers import ANSWERS, make_step, tiny_model

from updn import FeatureStore, UpdnError, VqaCollator
from updn.data import batches
from updn.data.batches import Examples, RegionSource
from updn.data.tables.loading import load_splits
from updn.inference import updn_answerer
from updn.training import Recipe
from updn.training import step as steps
from updn.training.loop import epoch_order
from updn.training.objectives import OBJECTIVES
from updn.training.step import undone

META = torch.device("meta")


@pytest.fixture
def parts(request, world, checkpoints):
    store, table = FeatureStore(world.store), load_splits(world.data)["test"].table
    model, processor = tiny_model(getattr(request, "param", "gru"), checkpoints, store.origin)
    plain_batch = VqaCollator(processor, store, ANSWERS)(table.to_pylist())
    return model, Examples(table, processor, RegionSource(store)), plain_batch


families = pytest.mark.parametrize("parts", ["gru", "sbert", "lxmert-scratch"], indirect=True)


@families
@pytest.mark.parametrize(("fixed", "optimizer"), [(False, "adamw"), (True, "adamw"), (True, "adamax")])
def test_a_short_batch_equals_plain_pytorch(parts, fixed, optimizer):
    model, examples, batch = parts
    plain = copy.deepcopy(model)
    step = make_step(model, examples, Recipe(3, 64, 1e-3, clip=0.05, optimizer=optimizer, decay=True), fixed=fixed)
    model.eval()
    theirs = {"adamw": torch.optim.AdamW, "adamax": torch.optim.Adamax}[optimizer](
        plain.parameters(), weight_decay=0.01
    )
    for number in range(3):
        theirs.param_groups[0]["lr"] = 1e-3 * (3 - number) / 3
        loss = plain(**batch).loss
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.05) > 0.05
        theirs.step()
        theirs.zero_grad()
        part = step.feed.part(np.arange(60), 64)
        assert len(part.rows) == (64 if fixed else 60) and bool(part.inputs) != fixed
        with step.running():
            torch.testing.assert_close(step(part, number), loss.detach())
    # Adam's step hardly depends on the gradient's scale, so clipping shows in its moments.
    moments = step.updater.optimizer.state[model.answer_layer.bias], theirs.state[plain.answer_layer.bias]
    torch.testing.assert_close(*(state["exp_avg"] for state in moments), atol=1e-7, rtol=1e-3)
    torch.testing.assert_close(model(**batch).logits, plain(**batch).logits, atol=1e-3, rtol=0)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("parts", ["gru", "sbert"], indirect=True)
def test_every_objective_reads_no_value(objective, parts):
    model, examples, _ = parts
    step = make_step(model, examples, Recipe(1, 64, 1e-3), objective, fixed=True)
    batch = step.feed.batch(torch.arange(-4, 60), {}, torch.tensor(0.9), step.loss.objective.phase(0.9))
    moved = {name: value.to(META) for name, value in vars(batch).items() if isinstance(value, torch.Tensor)}
    moved["inputs"] = {name: value.to(META) for name, value in batch.inputs.items()}
    step.loss.to(META)(type(batch)(**moved, phase=batch.phase)).backward()
    assert model.answer_layer.bias.grad.is_meta


def test_the_store_is_uploaded_once_and_rows_alone_make_a_batch(parts, world, checkpoints, monkeypatch):
    monkeypatch.setattr(batches, "_uploaded", {})
    store = FeatureStore(world.store)
    first, second = RegionSource(store, META), RegionSource(FeatureStore(world.store), META)
    assert first.resident is second.resident and first.resident.features.is_meta
    inputs = first.fixed(torch.zeros(7, dtype=torch.long, device=META))
    assert inputs["visual_feats"].shape == (7, 5, 8) and inputs["visual_attention_mask"].shape == (7, 5)


def test_a_streamed_store_gives_the_same_step(parts):
    model, examples, _ = parts
    losses = []
    for resident in examples.regions.resident, None:
        examples.regions.resident = resident
        step = make_step(copy.deepcopy(model), examples, Recipe(1, 64, 1e-3), fixed=True)
        part = step.feed.part(np.arange(60), 64)
        losses.append([step(part, number) for number in range(2)])
    assert "visual_feats" in part.inputs and examples.workers() == 2
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("optimizer", ["adamw", "adamax"])
def test_fp16_scales_the_loss_and_passes_over_an_overflow(parts, optimizer):
    model, examples, _ = parts
    recipe = Recipe(1, 60, 1e-3, optimizer=optimizer, weight_decay=0)
    plain, half = (make_step(copy.deepcopy(model), examples, recipe, precision=one) for one in ("fp32", "fp16"))
    part = plain.feed.part(np.arange(60), 60)
    torch.testing.assert_close(half(part, 0), plain(part, 0), atol=0.01, rtol=0)
    moments = (step.updater.optimizer.state[step.loss.model.answer_layer.bias]["exp_avg"] for step in (half, plain))
    torch.testing.assert_close(*moments, atol=1e-4, rtol=0.02)

    half = make_step(model, examples, recipe, precision="fp16")
    before = copy.deepcopy(model.state_dict())
    half.updater.scale.fill_(2.0**40)
    assert half(part, 0).isfinite() and half.updater.scale == 2.0**39
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_replayed_step_equals_the_eager_one_and_follows_the_phase(parts, monkeypatch):
    """All that surrounds a capture, with a stand-in that warms up as the real one does and then runs eagerly."""
    model, examples, _ = parts
    captures = []

    def capture(work):
        captures.append([work() for _ in range(3)])
        return work

    monkeypatch.setattr(steps, "capture", capture)
    eager, graphed = (
        make_step(copy.deepcopy(model), examples, Recipe(3, 32, 1e-2), "ssl", fixed=True) for _ in range(2)
    )
    graphed.graphed = True
    for number in range(6):
        part = eager.feed.part(np.array_split(np.arange(60), [32])[number % 2], 32)
        assert graphed(part, number) == eager(part, number)
    assert len(captures) == 2
    torch.testing.assert_close(graphed.updater.state_dict(), eager.updater.state_dict(), atol=0, rtol=0)


def test_a_failed_capture_goes_on_eagerly_and_says_so(parts, monkeypatch, caplog):
    model, examples, _ = parts

    def capture(work):
        work()
        raise RuntimeError("called a synchronizing CUDA operation")

    monkeypatch.setattr(steps, "capture", capture)
    eager, graphed = (make_step(copy.deepcopy(model), examples, Recipe(1, 60, 1e-2), fixed=True) for _ in range(2))
    graphed.graphed, part = True, eager.feed.part(np.arange(60), 60)
    with caplog.at_level("INFO", "updn"):
        assert [graphed(part, n) for n in range(2)] == [eager(part, n) for n in range(2)]
    assert caplog.text.count("without a CUDA graph") == 1 and "synchronizing" in caplog.text


def test_undoing_restores_old_tensors_and_zeroes_new_ones():
    tensors = [torch.ones(2)]
    with undone(lambda: tensors):
        tensors[0].add_(1)
        tensors.append(torch.ones(1))
    assert [tensor.tolist() for tensor in tensors] == [[1, 1], [0]]


@families
def test_prediction_equals_one_plain_batch(parts, monkeypatch):
    model, examples, batch = parts
    monkeypatch.setattr(updn_answerer, "_CHUNK", 25)
    monkeypatch.setattr(updn_answerer, "_BATCH", 8)
    model.answer_layer.bias.data -= model(**batch).logits.mean(0).detach()
    best, found = model(**batch).logits.detach().max(1), updn_answerer.rank(model, examples, "fp32")
    assert found.answers == [ANSWERS[index] for index in best.indices] and len(set(found.answers)) > 2
    np.testing.assert_allclose(found.scores[:, 0], best.values.sigmoid(), atol=1e-5)
    chosen = updn_answerer.rank(model, examples, "fp32", among={3: "yes", 4: "no"})
    assert set(chosen.ranked.flatten()) == {"yes", "no"}


def test_running_out_of_memory_names_what_helps(parts, monkeypatch):
    model, examples, _ = parts

    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    monkeypatch.setattr(model.head, "forward", full)
    with pytest.raises(UpdnError, match=r"ran out of memory\. Pass --device cpu"):
        updn_answerer.rank(model, examples, "fp32")


@pytest.mark.parametrize("by_image", [False, True])
def test_an_epoch_has_each_question_once(by_image):
    images = np.concatenate([np.arange(500) // 5, np.full(400, 100)])
    order = epoch_order(0, 0, images, by_image)
    assert sorted(order) == list(range(900)) and (order != epoch_order(0, 1, images, by_image)).any()
    small = images[order][images[order] < 100]
    assert (np.count_nonzero(np.diff(small)) == 99) == by_image
    assert all((batch == 100).sum() < 90 for batch in np.split(images[order], 9))
