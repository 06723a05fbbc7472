"""The loop's shortcuts equal the plain way."""

import copy

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from helpers import ANSWERS, tiny_model

from updn import FeatureStore, VqaCollator
from updn.data.questions.loading import load_tables
from updn.data.questions.vocabulary import SoftTargets
from updn.inference import ranking as prediction
from updn.inference.batches import Examples, RegionSource
from updn.metrics.references import References
from updn.training import Recipe
from updn.training.learner import Learner
from updn.training.sampling import epoch_order


@pytest.fixture(params=["gru", "sbert", "lxmert-scratch"])
def parts(request, world, checkpoints):
    store, table = FeatureStore(world.store), load_tables(world.data)["test"]
    model, processor = tiny_model(request.param, checkpoints, store.origin)
    plain_batch = VqaCollator(processor, store, ANSWERS)(table.to_pylist())
    return model, Examples(table, processor, RegionSource(store)), plain_batch


def test_a_step_equals_plain_pytorch(parts):
    model, examples, batch = parts
    plain, targets = copy.deepcopy(model), SoftTargets(References.of(examples.table), ANSWERS)
    learner = Learner(Accelerator(), model, examples, targets, Recipe(1, 60, 1e-3, clip=0.05), "fp32")
    model.eval()
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3, weight_decay=0.01)
    for _ in range(3):
        loss = plain(**batch).loss
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.05) > 0.05
        optimizer.step()
        optimizer.zero_grad()
        torch.testing.assert_close(learner.step(*learner.batch(np.arange(60))), loss.detach())
    # Adam's step hardly depends on the gradient's scale, so clipping shows in its moments.
    ours, theirs = learner.optimizer.state[model.answer_layer.bias], optimizer.state[plain.answer_layer.bias]
    torch.testing.assert_close(ours["exp_avg"], theirs["exp_avg"], atol=1e-7, rtol=1e-3)
    torch.testing.assert_close(model(**batch).logits, plain(**batch).logits, atol=1e-3, rtol=0)


def test_prediction_equals_one_plain_batch(parts, monkeypatch):
    model, examples, batch = parts
    monkeypatch.setattr(prediction, "_CHUNK", 25)
    monkeypatch.setattr(prediction, "_BATCH", 8)
    model.answer_layer.bias.data -= model(**batch).logits.mean(0).detach()
    expected = [ANSWERS[index] for index in model(**batch).logits.argmax(1)]
    assert prediction.predict(model, examples, "fp32") == expected and len(set(expected)) > 2


def test_features_kept_on_the_device_equal_the_mapped_ones(world):
    mapped, resident, rows = *(RegionSource(FeatureStore(world.store)) for _ in range(2)), np.array([5, 1, 5, 70])
    resident.keep_on_device()
    torch.testing.assert_close(resident.gather(rows), mapped.gather(rows))


@pytest.mark.parametrize("by_image", [False, True])
def test_an_epoch_has_each_question_once(by_image):
    images = np.concatenate([np.arange(500) // 5, np.full(400, 100)])
    families = np.where(np.arange(900) % 5 == 1, np.arange(900) - 1, np.arange(900))
    order = epoch_order(0, 0, images, families, by_image)
    assert sorted(order) == list(range(900)) and (order != epoch_order(0, 1, images, families, by_image)).any()
    assert np.count_nonzero(np.diff(families[order])) == len(set(families)) - 1
    small = images[order][images[order] < 100]
    assert (np.count_nonzero(np.diff(small)) == 99) == by_image
    assert all((batch == 100).sum() < 90 for batch in np.split(images[order], 9))
