"""What release 0.1.0 stored opens whole, and gives the figures that it gave then."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from make_release_0_1_0 import ARCHIVE, VARIANTS

import updn


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.fixture
def expected(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
    return read("expected.json")


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def logits(model, processor, expected):
    features, boxes = updn.FeatureStore("store")[25]
    with torch.no_grad():
        return model(**processor(text=expected["questions"], visual_feats=features, visual_pos=boxes)).logits


def assert_same_scores(found, expected):
    assert (found["count"], found["accuracy"]) == (expected["count"], pytest.approx(expected["accuracy"]))
    assert found["by_answer_type"] == pytest.approx(expected["by_answer_type"])


def test_a_store(expected):
    store = updn.FeatureStore("store")
    assert len(store) == 30 and store.digest == expected["digest"]
    for name in 25, "025.png", "photos/25.png":
        assert store[name].features.tolist() == expected["features"] and store[name].boxes.tolist() == expected["boxes"]


def test_a_stores_extractor_still_gives_its_features(expected, tmp_path):
    old, new = updn.FeatureStore("store"), updn.build_features("photos", tmp_path / "store", "vision")
    assert new.origin == old.origin and np.allclose(new[25].features, old[25].features, atol=0.1)  # bf16 or not


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_models_logits(variant, expected, tmp_path):
    model, processor = updn.load_model(f"models/{variant}")
    old = torch.tensor(expected["models"][variant]["logits"])
    torch.testing.assert_close(logits(model, processor, expected), old, atol=1e-4, rtol=1e-4)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    torch.testing.assert_close(logits(*updn.load_model(tmp_path), expected), old, atol=1e-4, rtol=1e-4)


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


@pytest.mark.parametrize("run", ["models/gru", "run-with-folders", "study"])
def test_a_report(run, expected, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    page = Path(updn.write_report(copy, tmp_path / "report.html", "photos")).read_text("utf-8")
    scores = [read(path)["splits"]["test"]["accuracy"] for path in sorted(copy.rglob("results.json"))]
    assert f"{np.mean(scores[:2]):.1f}" in page
    assert len([*copy.rglob("probes.json")]) == len(scores)  # Probing needs the run's own data and features.


def test_a_study_keeps_its_runs_and_its_figures(expected, tmp_path):
    def figures(study):
        return {
            (result["model"], name): result["figures"][name]["mean"]
            for result in study["results"]
            for name in ("holdout", "test", "test/other")
        }

    def weights():
        return {path: path.stat().st_mtime_ns for path in folder.rglob("*.safetensors")}

    folder = shutil.copytree("study", tmp_path / "study")
    before, again = weights(), updn.run_study("plan.yaml", folder, ["data"], features="store")
    assert not again["failures"] and weights() == before
    assert figures(again) == pytest.approx(figures(read("study/plan.json")))


def test_a_run_and_a_study_are_pushed(expected, hub):
    assert updn.push_to_hub("models/gru", "me/model", public=True) == expected["push"]
    assert updn.push_to_hub("study", "me/study") == expected["push_study"]
    assert hub.files["me/model"]["model.safetensors"] == Path("models/gru/model.safetensors").read_bytes()
    assert b"Comparison" in hub.files["me/study-gat"]["README.md"]
