"""Training as a user runs it."""

import json
import zipfile

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from helpers import TINY, flags, records, tiny_fields, tiny_model, write_jsonl, write_store

import updn
from updn import FeatureStore, UpdnError, VqaCollator, load_model, load_questions
from updn.configuration import get_variant
from updn.data.predictions import Predictions
from updn.data.split import Split
from updn.evaluation.calibration import fit_calibration
from updn.factory.families import HeadSetup
from updn.hub_cards.card import render_card
from updn.training.arguments import make_settings
from updn.training.recipes import named_recipe
from updn.training.trainer import run_training


def write_vectors(path, words, width=12):
    vectors = {word: np.random.default_rng(n).normal(size=width).round(3) for n, word in enumerate(words)}
    path.write_text("".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors.items()))
    return vectors


def test_a_run_learns_from_the_image_and_reloads_to_the_same_scores(run, world, cli):
    results = json.loads((run / "results.json").read_text())
    assert list(results["splits"]) == ["holdout", "test", "ori", "rep"]
    test = results["splits"]["test"]
    assert test["by_answer_type"]["other"] > 95 > 50 > test["controls"]["prior"]["by_answer_type"]["other"]
    for split, entry in results["splits"].items():
        again = json.loads(
            cli("evaluate", run, "--data", world.data, "--images", world.photos, "--split", split, "--json")
        )
        assert all(again[name] == entry[name] for name in ("accuracy", "count", "by_answer_type", "by_question_type"))
    assert results["data"]["questions"] + results["splits"]["holdout"]["count"] == 180
    assert not (run / "private" / "checkpoint.pt").exists()


@pytest.mark.parametrize(
    ("variant", "recipe"),
    [("bigru", "butd"), ("transformer", "encoders-paper"), ("bert-cnn", "default"), ("sbert", "butd"),
     ("mmt", "encoders-paper"), ("lxmert-bert-init", "lxmert")],
)  # fmt: skip
def test_each_encoder_trains_through_the_command(variant, recipe, options, checkpoints, tmp_path, cli):
    changed = {"variant": variant, "recipe": recipe, "set": tiny_fields(variant, checkpoints), "output": tmp_path}
    printed = cli("train", *flags(**options | changed))
    results = json.loads((tmp_path / "results.json").read_text())
    assert ("holdout" in results["splits"]) == (recipe == "default")
    assert (
        updn.evaluate(tmp_path, options["data"], options["features"])["accuracy"]
        == results["splits"]["test"]["accuracy"]
    )
    for text in printed, (tmp_path / "README.md").read_text():
        assert ("†" in text) == (variant == "mmt") and str(checkpoints) not in text


def test_the_papers_recipes():
    def recipe(name, variant):
        found = named_recipe(name, get_variant(variant), 400_000, HeadSetup.epochs)
        assert (found.holdout, found.sampling) == (0, "independent")
        return found.optimizer, found.learning_rate, found.batch_size, found.epochs, found.clip

    assert recipe("encoders-paper", "gat") == ("adamw", 2e-4, 128, 30, 0.25)
    assert recipe("encoders-paper", "mmt") == ("adamw", 2e-5, 128, 30, 0.25)
    assert recipe("butd", "sbert") == ("adamax", 2e-3, 512, 30, 0.25)
    assert [recipe("lxmert", f"lxmert-{name}")[1:] for name in ("scratch", "bert-init", "pretrained")] == [
        (5e-5, 32, epochs, 5) for epochs in (17, 10, 4)
    ]


def test_the_seed_decides_the_weights_but_not_the_holdout(options, tmp_path):
    for name, more in ("a", {}), ("b", {"workers": 2}), ("c", {"seed": 1}):
        updn.train(**options | more, output=tmp_path / name)
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    assert len({(tmp_path / name / "private" / "holdout.json").read_text() for name in "abc"}) == 1


def test_vocabularies_come_only_from_what_is_trained_on(options, tmp_path):
    for split, images in ("train", range(60)), ("test", range(60, 80)):
        rows = [
            {"image_id": n, "question": f"What is word{n // 2} of name{n}?", "answer": f"answer{n}"} for n in images
        ]
        write_jsonl(tmp_path / "data" / f"{split}.jsonl", rows)
    updn.train(**options | {"data": tmp_path / "data"}, output=tmp_path / "run")
    model, processor = load_model(tmp_path / "run")
    trained = set(map(str, range(60))) - set(json.loads((tmp_path / "run" / "private" / "holdout.json").read_text()))
    assert len(trained) == 54 and set(model.config.label2id) == {f"answer{n}" for n in trained}
    shared = {f"word{n}" for n in range(30) if {str(2 * n), str(2 * n + 1)} <= trained}
    assert set(processor.tokenizer.get_vocab()) == {"[PAD]", "[UNK]", "what", "is", "of", *shared}
    assert model.config.rare_answers == list(range(54))


def test_word_vectors_from_a_file_or_the_hub(options, tmp_path, hub):
    vectors = write_vectors(tmp_path / "glove.6B.300d.txt", ["color", ",", "zebra"], width=7)
    still = options | {"learning_rate": 1e-12, "set": {"hidden_size": 8}, "word_vectors": None}
    with pytest.raises(UpdnError, match=r"--word-vectors FILE .* --word-vectors none"):
        updn.train(**still, output=tmp_path / "none")
    assert not (tmp_path / "none").exists()
    with zipfile.ZipFile(tmp_path / "glove.6B.zip", "w") as archive:
        archive.writestr("glove.6B.50d.txt", "color 1 2\n")
        archive.write(tmp_path / "glove.6B.300d.txt", "glove.6B.300d.txt")
    hub.files["stanfordnlp/glove"] = {"glove.6B.zip": (tmp_path / "glove.6B.zip").read_bytes()}
    for name, source in ("hub", None), ("file", tmp_path / "glove.6B.300d.txt"):
        updn.train(**still | {"word_vectors": source}, output=tmp_path / name)
        model, processor = load_model(tmp_path / name)
        for word in "color", "zebra":
            row = model.get_input_embeddings().weight[processor.tokenizer.convert_tokens_to_ids(word)]
            assert row.tolist() == pytest.approx(vectors[word], abs=1e-5)


def test_fine_tuning_keeps_what_is_shared(run, world, options, tmp_path):
    rows = [
        {"image_id": n, "question": "What color is the zebra?", "answer": ["RED", "mauve"][n % 2]} for n in range(20)
    ]
    vectors = write_vectors(tmp_path / "vectors.txt", ["zebra", "color"])
    new = {
        "data": write_jsonl(tmp_path / "new.jsonl", rows),
        "init": run,
        "learning_rate": 1e-12,
        "images": world.photos,
    }
    updn.train(**new, word_vectors=tmp_path / "vectors.txt", output=tmp_path / "tuned")
    (old, old_processor), (tuned, processor) = load_model(run), load_model(tmp_path / "tuned")
    assert set(tuned.config.label2id) == {"RED", "mauve", "green", "blue", "yes", "no"}
    asked = {"text": "What color is the ball?", "images": world.photos / "0.png"}
    before, after = old(**old_processor(**asked)).logits[0], tuned(**processor(**asked)).logits[0]
    for answer in "RED", "blue":
        expected = before[old.config.label2id[answer.lower()]].item()
        assert after[tuned.config.label2id[answer]].item() == pytest.approx(expected, abs=1e-3)
    zebra = tuned.get_input_embeddings().weight[processor.tokenizer.convert_tokens_to_ids("zebra")]
    assert zebra.tolist() == pytest.approx(vectors["zebra"], abs=1e-5)
    with pytest.raises(UpdnError, match="would discard trained weights"):
        updn.train(**new, word_vectors="none", set={"hidden_size": 8}, output=tmp_path / "other")


def test_yaml_trackers_and_more_data_to_score(options, tmp_path, cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    extra = write_jsonl(tmp_path / "again.jsonl", records(range(5)))
    config = tmp_path / "run.yaml"
    config.write_text(
        f"variant: gru\nlearning-rate: 2e-3\nepochs: 9\nlog_with: tensorboard\neval_data: {extra}\nset: {TINY}\n"
    )
    shared = {name: options[name] for name in ("data", "features", "word_vectors", "epochs")}
    cli("train", "--config", config, *flags(**shared, set={"max_question_length": 5}, output=tmp_path / "run"))
    results = json.loads((tmp_path / "run" / "results.json").read_text())
    assert (results["variant"], results["recipe"]["learning_rate"], results["recipe"]["epochs"]) == ("gru", 2e-3, 2)
    assert results["splits"]["test"]["cut"] == 20 and results["splits"]["again-train"]["seen_in_training"] >= 12
    events = EventAccumulator(str(tmp_path / "run" / "private" / "logs" / "updn")).Reload()
    assert len(events.Scalars("holdout_accuracy")) == 2


def test_bad_input_is_refused_before_anything_is_written(options, run, world, tmp_path, cli):
    (tmp_path / "bad.yaml").write_text("epoch: 3\n")
    (tmp_path / "vectors.txt").write_text("what 1 2 3\ncolor 1 2\n")
    for changed, message in [
        ({"variant": "gatt"}, "Did you mean 'gat'"),
        ({"data": tmp_path / "gone.jsonl"}, "gone.jsonl: no such file"),
        ({"features": tmp_path}, "not a feature store"),
        ({"features": write_store(tmp_path / "few", range(79))}, "test.jsonl, line 58: image '79' has no features"),
        ({"config": tmp_path / "bad.yaml"}, "bad.yaml: Unknown option 'epoch'"),
        ({"word_vectors": tmp_path / "vectors.txt"}, "vectors.txt, line 2"),
        ({"log_with": "nothing"}, "Unknown or uninstalled tracker"),
        ({"epochs": 0}, "--epochs must be a whole number of at least 1"),
        ({"output": run}, "is a finished run"),
        ({"output": world.photos}, "is not a run"),
        ({"init": run}, "but the store holds imported 'made-up' features"),
    ]:
        assert message in cli("train", *flags(**options | {"output": tmp_path / "run"} | changed), fails=True)
        assert not (tmp_path / "run").exists()
    assert "trained on vision features" in cli(
        "evaluate", run, "--data", world.data, "--features", world.store, fails=True
    )


@pytest.mark.parametrize("variant", ["gru", "gat", "transformer", "bert", "mmt", "sbert", "lxmert-scratch"])
def test_a_plain_trainer_trains_each_model(variant, world, checkpoints, tmp_path):
    store, data = FeatureStore(world.store), load_questions(world.data)
    model, processor = tiny_model(variant, checkpoints, store.origin)
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=20, learning_rate=0.01, remove_unused_columns=False, use_cpu=True, disable_tqdm=True
    )
    collator = VqaCollator(processor, store, model.config.id2label.values())
    trainer = transformers.Trainer(model, arguments, collator, data["train"], data["test"], processing_class=processor)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.8 * before
    saved, _ = load_model(tmp_path / "checkpoint-20")
    batch = collator(data["test"].to_list())
    torch.testing.assert_close(
        saved(**batch).logits, torch.tensor(trainer.predict(data["test"]).predictions), atol=1e-4, rtol=0
    )


def test_the_default_recipe_changes_smoothly_with_the_data():
    def steps(questions):
        recipe = named_recipe("default", get_variant("gat"), questions, HeadSetup.epochs)
        return recipe.epochs * -(-questions // recipe.batch_size)

    for questions in [3999, 49_999, *np.geomspace(500, 10**6, 400).astype(int).tolist()]:
        assert steps(questions + 1) == pytest.approx(steps(questions), rel=0.2)


def test_a_preamble_does_not_hide_the_question(options, tmp_path):
    preamble = "Please look at this picture with some care and then tell me, in a word or two if you can: "
    for split, images in ("train", range(60)), ("test", range(60, 80)):
        rows = [row | {"question": preamble + row["question"]} for row in records(images)]
        write_jsonl(tmp_path / "data" / f"{split}.jsonl", rows)
    record = updn.train(**options | {"data": tmp_path / "data", "variant": "gru", "epochs": 8}, output=tmp_path / "run")
    test = record["splits"]["test"]
    assert test["cut"] == 0 and test["by_answer_type"]["other"] > 90 and test["by_answer_type"]["yes/no"] > 40


def test_training_says_whether_the_model_is_of_any_use(run, options, tmp_path, cli):
    verdict = json.loads((run / "results.json").read_text())["verdict"]
    assert verdict["split"] == "holdout" and verdict["over_prior"]["difference"] > 20
    rows = [row | {"answer": "red" if row["image_id"] % 10 else "blue"} for row in records(range(80))]
    blind = {"data": write_jsonl(tmp_path / "same.jsonl", rows), "output": tmp_path / "run", "holdout": 0.3}
    printed = cli("train", *flags(**options | blind))
    assert "does not clearly beat the training prior" in printed and "no clear use of the photo" in printed


def test_confidence_is_fitted_to_accuracy(run):
    random = np.random.default_rng(0)

    def overconfident(count):
        """Answers 0 and 1 are yes and no, and are right more often for the same score."""
        logits = random.normal(2, 4, (count, 5))
        ids = np.argsort(-logits)
        ranked = np.take_along_axis(logits, ids, 1)
        chance = 1 / (1 + np.exp(3 - 2 * (ids < 2) - 0.2 * ranked - 0.3 * (ranked - ranked[:, 1:2])))
        return logits, ids, ranked, random.random(logits.shape) < chance

    model, _ = load_model(run)
    assert model.config.calibration is not None
    labels = np.array(["yes", "no", "red", "green", "blue"], object)
    _, ids, ranked, right = overconfident(3000)
    references = [[*labels[row[kept]], "none"] for row, kept in zip(ids, right, strict=True)]
    holdout = Split("holdout", pa.table({"answers": references, "scores": pa.nulls(3000)}), "any-match")
    model.config.calibration = fit_calibration(holdout, Predictions(labels[ids], ranked), list(labels))
    logits, ids, ranked, right = overconfident(20_000)
    confidence = model.confidence(torch.tensor(logits), torch.tensor(ids)).numpy()
    assert abs((confidence - right)[ids[:, 0] < 2, 0].mean()) < 0.03
    bins = (10 * confidence[:, 0]).astype(int)
    assert np.abs(np.bincount(bins, confidence[:, 0] - right[:, 0])).sum() / len(bins) < 0.03
    assert (np.diff(confidence) <= 0).all() and torch.tensor(ranked[:, 0]).sigmoid().mean() > right[:, 0].mean() + 0.3


def test_scoring_the_holdout_alone_leaves_the_test_unseen(options, tmp_path):
    settings = make_settings(**options, output=tmp_path / "run")
    first = run_training(settings, render_card, holdout_only=True)
    assert list(first["splits"]) == ["holdout"] and not list(tmp_path.rglob("test.json"))
    whole = run_training(settings, render_card)
    assert whole["splits"]["holdout"] == first["splits"]["holdout"] and "test" in whole["splits"]
    assert whole["training_seconds"] == first["training_seconds"]
