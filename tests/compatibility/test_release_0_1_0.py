"""What release 0.1.0 stored opens whole, and gives the figures that it gave then."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from checking import (
    assert_same_logits,
    assert_same_scores,
    assert_same_store,
    read,
    reported_accuracy,
    study_figures,
    weight_times,
)
from make_release_0_1_0 import ARCHIVE, VARIANTS

import updn


@pytest.fixture(scope="module")
def archive():
    return ARCHIVE


def test_a_store(expected):
    assert_same_store(expected)


def test_a_stores_extractor_still_gives_its_features(expected, tmp_path):
    old, new = updn.FeatureStore("store"), updn.build_features("photos", tmp_path / "store", "vision")
    assert new.origin == old.origin and np.allclose(new[25].features, old[25].features, atol=0.1)  # bf16 or not


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_models_logits(variant, expected, tmp_path):
    assert_same_logits(f"models/{variant}", expected["models"][variant]["logits"], tmp_path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_runs_scores(variant, expected):
    run, old = f"models/{variant}", expected["models"][variant]["evaluate"]
    found = updn.evaluate(run, "data", "store", probes=True)
    assert_same_scores(found, old)
    assert found["controls"]["prior"]["accuracy"] == pytest.approx(old["controls"]["prior"]["accuracy"])
    assert found["question_type_only"]["accuracy"] == pytest.approx(old["question_type_only"]["accuracy"])
    assert_same_scores(updn.score(f"{run}/private/predictions/test.json", "data"), old)


@pytest.mark.parametrize(("run", "data"), [("models/gru", "data"), ("run-with-folders", "data-with-folders")])
def test_a_runs_holdout(run, data, expected):
    assert_same_scores(updn.evaluate(run, data, "store", "holdout"), read(f"{run}/results.json")["splits"]["holdout"])


def test_a_model_reads_photos(expected):
    (found,), (old,) = updn.ask("models/gru", "photos/25.png", expected["questions"][0]), expected["ask"]
    assert found["answers"][0]["answer"] == old["answers"][0]["answer"]
    assert found["answers"][0]["score"] == pytest.approx(old["answers"][0]["score"], abs=0.03)
    assert_same_scores(updn.evaluate("models/gru", "data", images="photos"), expected["models"]["gru"]["evaluate"])


def test_a_model_is_fine_tuned(expected, tmp_path):
    options = {"data": "data", "features": "store", "word_vectors": "none", "precision": "fp32"}
    record = updn.train(init="models/gru", **options, epochs=1, learning_rate=1e-9, output=tmp_path / "run")
    assert_same_scores(record["splits"]["test"], expected["models"]["gru"]["evaluate"])


def test_an_interrupted_run_goes_on(expected, tmp_path):
    run = shutil.copytree("interrupted", tmp_path / "run")
    before = torch.load(run / "private" / "checkpoint.pt")["progress"]["curve"]
    updn.train(**expected["interrupted"], output=run)
    curve, unbroken = read(run / "private" / "curve.json"), read("models/gru/private/curve.json")
    assert len(before) == 2 and curve[:2] == before and len(curve) == len(unbroken)
    assert curve[2]["loss"] < (unbroken[0]["loss"] + unbroken[2]["loss"]) / 2  # Not from new weights.


def test_a_split(expected, tmp_path):
    updn.split_changing_priors("data", shutil.copytree("split", tmp_path / "again"), overwrite=True)
    for folder in "split", tmp_path / "again":
        found = updn.load_questions(folder)
        for name, old in expected["split"].items():
            for column in "question_id", "image_id", "question", "answers", "question_type", "group", "is_rephrasing":
                assert list(found[name][column]) == old[column]


@pytest.mark.parametrize(("run", "models"), [("models/gru", 1), ("run-with-folders", 1), ("study", 2)])
def test_a_report(run, models, expected, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    records = [read(path) for path in copy.rglob("results.json")]
    scores = {}
    for record in records:
        scores.setdefault(record["variant"], []).append(record["splits"]["test"]["accuracy"])
    report = updn.write_report(copy, tmp_path / "report.html", "photos")
    assert len(scores) == models
    assert reported_accuracy(report) == {name: f"{np.mean(seeds):.1f}" for name, seeds in scores.items()}
    assert len([*copy.rglob("probes.json")]) == len(records)  # Probing needs the run's own data and features.


def test_a_study_keeps_its_runs_and_its_figures(expected, tmp_path):
    folder = shutil.copytree("study", tmp_path / "study")
    before = weight_times(folder)
    again = updn.run_study("plan.yaml", folder, ["data"], features="store")
    assert not again["failures"] and weight_times(folder) == before
    assert study_figures(again) == pytest.approx(study_figures(read("study/plan.json")))


def test_a_run_and_a_study_are_pushed(expected, hub):
    assert updn.push_to_hub("models/gru", "me/model", public=True) == expected["push"]
    assert updn.push_to_hub("study", "me/study") == expected["push_study"]
    assert hub.files["me/model"]["model.safetensors"] == Path("models/gru/model.safetensors").read_bytes()
    assert b"Comparison" in hub.files["me/study-gat"]["README.md"]
