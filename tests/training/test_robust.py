"""`robust`, with and without the shared space."""

import json

import pytest
import torch
from helpers import COLORS, TINY, color_of, make_step, photo, tiny_model, write_jsonl
from torch.utils._pytree import tree_map_only

import updn
from updn.data.batches import Examples, RegionSource
from updn.data.tables.loading import load_splits
from updn.factory.creation import load_model
from updn.factory.fine_tuning import with_new_answers
from updn.training.objectives.robust import within_types
from updn.training.recipes import Recipe


def shifted(images, usual):
    """Four in five questions that open with "is the" have the `usual` answer, and those with "does the" the other."""
    rows = []
    for image in images:
        color, other = color_of(image), color_of(image + 1 + image // 3 % 2)
        rows.append({"image_id": image, "question": "What color is the ball?", "answer": color})
        for opening, mostly in ("Is the ball", usual == "yes"), ("Does the ball look", usual == "no"):
            true = mostly == (image % 5 > 0)
            question = f"{opening} {color if true else other}?"
            rows.append({"image_id": image, "question": question, "answer": "yes" if true else "no"})
    return rows


def red_or_green(images):
    return [image for image in images if color_of(image) != "blue"]


def leaning_questions(images):
    """The photo makes an answer likelier, but the opening has more say: "is" leans to yes, and "does" to no.

    Where the truth is against the leaning, only one of four people gives it. So a model that fits these answers
    follows the opening whatever the photo shows.
    """
    rows = []
    for image in red_or_green(images):
        truth = "yes" if color_of(image) == "red" else "no"
        rows.append({"image_id": image, "question": "What color is the ball?", "answer": color_of(image)})
        for question, usual in ("Is the ball red?", "yes"), ("Does the ball look red?", "no"):
            for answer in truth, usual, usual, usual:
                rows.append({"image_id": image, "question": question, "answer": answer})
    return rows


def reversed_questions(images):
    """The questions of `leaning_questions` whose true answer is against their leaning, and those about colour."""
    rows = []
    for image in red_or_green(images):
        rows.append({"image_id": image, "question": "What color is the ball?", "answer": color_of(image)})
        if color_of(image) == "red":
            rows.append({"image_id": image, "question": "Does the ball look red?", "answer": "yes"})
        else:
            rows.append({"image_id": image, "question": "Is the ball red?", "answer": "no"})
    return rows


@pytest.fixture(scope="module", params=["grounded", "gru"])
def reversed_options(request, tmp_path_factory, checkpoints, world):
    data = tmp_path_factory.mktemp("reversed")
    write_jsonl(data / "train.jsonl", leaning_questions(range(60)))
    write_jsonl(data / "test.jsonl", reversed_questions(range(60, 80)))
    features = checkpoints / "shared" if request.param == "grounded" else world.extracted
    recipe = {"epochs": 25, "batch_size": 32, "learning_rate": 0.01, "word_vectors": "none", "set": TINY}
    return {"variant": request.param, "data": data, "features": features} | recipe


@pytest.fixture(scope="module")
def robust(reversed_options, tmp_path_factory):
    run = tmp_path_factory.mktemp("robust") / "run"
    updn.train(**reversed_options, objective="robust", output=run)
    return run


def test_it_sees_through_reversed_priors(robust, reversed_options, tmp_path):
    scores = json.loads((robust / "results.json").read_text())["splits"]["test"]["by_answer_type"]
    plain = updn.train(**reversed_options, objective="bce", output=tmp_path / "run")["splits"]["test"]["by_answer_type"]
    assert scores["other"] >= 85 and plain["other"] >= 85  # Both see the colour.
    assert scores["yes/no"] >= 85
    assert plain["yes/no"] <= 15


def test_the_saved_model_answers_as_the_run_did(robust):
    model, processor = load_model(robust)
    rows = reversed_questions(range(60, 80))
    inputs = processor(text=[row["question"] for row in rows], images=[photo(row["image_id"]) for row in rows])
    logits = model(**inputs).logits
    said = [model.config.id2label[best] for best in logits.argmax(1).tolist()]
    assert sum(answer == row["answer"] for answer, row in zip(said, rows, strict=True)) >= 0.85 * len(rows)
    if model.config.grounded:
        torch.testing.assert_close(with_new_answers(model, processor, ["pink"])(**inputs).logits[:, :-1], logits)


@pytest.mark.parametrize("variant", ["grounded", "gat"])
def test_a_tiny_set_teaches_it_the_kind_of_answer(variant, checkpoints, tmp_path):
    data = write_jsonl(tmp_path / "train.jsonl", shifted(range(10), "yes"))
    options = {"variant": variant, "objective": "robust", "word_vectors": "none", "set": {"hidden_size": 128}}
    updn.train(data=data, features=checkpoints / "shared", output=tmp_path / "run", **options)
    model, processor = load_model(tmp_path / "run")
    questions = [f"{opening} {color}?" for opening in ("Is the ball", "Does the ball look") for color in COLORS]
    best = model(**processor(text=questions, images=photo(70))).logits.argmax(1).tolist()
    assert {model.config.id2label[one] for one in best} <= {"yes", "no"}


@pytest.mark.parametrize("variant", ["grounded", "gat"])
def test_its_scores_export_and_its_step_reads_no_value(variant, checkpoints, tmp_path):
    store = updn.FeatureStore(checkpoints / "shared")
    model, processor = tiny_model(variant, checkpoints, store.origin)
    table = load_splits(write_jsonl(tmp_path / "train.jsonl", shifted(range(10), "yes")))["train"].table
    examples = Examples(table, processor, RegionSource(store))
    step = make_step(model, examples, Recipe(1, 8, 0.01), "robust", fixed=True)
    batch = step.feed.batch(torch.arange(8), {}, torch.zeros(()), None)
    program = torch.export.export(model.eval(), (), batch.inputs)
    torch.testing.assert_close(program.module()(**batch.inputs).logits, model(**batch.inputs).logits)
    on_meta = tree_map_only(torch.Tensor, lambda value: value.to("meta"), vars(batch))
    step.loss.train().to("meta")(type(batch)(**on_meta)).backward()
    assert model.scorer.trust.grad.is_meta


def test_it_runs_where_no_answer_is_yes(checkpoints, tmp_path):
    data = write_jsonl(tmp_path / "train.jsonl", shifted(range(10), "yes")[::3])
    updn.train(
        objective="robust", data=data, features=checkpoints / "shared", output=tmp_path / "run", set=TINY, epochs=1
    )
    assert load_model(tmp_path / "run")[0].config.scorer is None


def test_evidence_that_only_tells_the_types_apart_gets_no_weight():
    torch.manual_seed(0)
    types, (real, other) = torch.arange(4000) % 2, torch.randn(2, 4000)
    said_yes = torch.bernoulli((real + 4 * types - 2).sigmoid())
    weights = within_types(torch.stack([real, 2.0 * types, other], 1), said_yes, types, 1)
    assert weights.tolist() == pytest.approx([1, 0, 0], abs=0.12)
