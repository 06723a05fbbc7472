"""What release 0.2.0 stored opens whole, and gives the figures that it gave then."""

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
from make_release_0_2_0 import ARCHIVE, BUILT_IN, COMMON, MODELS, PLUGINS
from making import QUESTIONS, logits

import updn
from updn import UpdnError


@pytest.fixture(scope="module")
def archive():
    return ARCHIVE


@pytest.fixture
def study(expected, tmp_path):
    return shutil.copytree("study", tmp_path / "study")


def test_a_store(expected):
    assert_same_store(expected)


def test_a_stores_extractor_still_gives_its_features(expected, tmp_path):
    old = updn.FeatureStore("store")
    new = updn.build_features("photos", tmp_path / "store", "siglip")
    assert new.origin == old.origin and np.allclose(new[25].features, old[25].features, atol=0.1)  # bf16 or not


def test_a_store_is_replaced_only_when_asked(expected, tmp_path):
    store = shutil.copytree("store", tmp_path / "store")
    with pytest.raises(UpdnError, match="--overwrite"):
        updn.build_features("photos", store, "siglip")
    assert updn.FeatureStore(store).digest == expected["digest"]
    assert len(updn.build_features("photos", store, "siglip", overwrite=True)) == 30


@pytest.mark.parametrize("name", MODELS)
def test_a_models_logits(name, expected, tmp_path):
    old = expected["models"][name]["logits"]
    assert_same_logits(f"models/{name}", old, tmp_path, trust_remote_code=name in PLUGINS)


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugin_model_opens_only_when_trusted(name, expected):
    with pytest.raises(UpdnError, match="--trust-remote-code"):
        updn.load_model(f"models/{name}")


@pytest.mark.parametrize("name", MODELS)
def test_a_runs_scores(name, expected):
    run = f"models/{name}"
    old = expected["models"][name]["evaluate"]
    found = updn.evaluate(run, "data", "store", probes=True, trust_remote_code=name in PLUGINS)
    assert_same_scores(found, old)
    assert found["controls"]["prior"]["accuracy"] == pytest.approx(old["controls"]["prior"]["accuracy"])
    assert found["question_type_only"]["accuracy"] == pytest.approx(old["question_type_only"]["accuracy"])
    assert_same_scores(updn.score(f"{run}/private/predictions/test.json", "data"), old)


def test_a_runs_holdout(expected):
    found = updn.evaluate("models/grounded", "data", "store", "holdout")
    assert_same_scores(found, read("models/grounded/results.json")["splits"]["holdout"])


def test_a_grounded_model_reads_photos(expected):
    (found,) = updn.ask("models/grounded", "photos/25.png", QUESTIONS[0])
    (old,) = expected["ask"]
    assert found["answers"][0]["answer"] == old["answers"][0]["answer"]
    assert found["answers"][0]["score"] == pytest.approx(old["answers"][0]["score"], abs=0.03)


@pytest.mark.parametrize("name", ["grounded", "gat", "own-encoder", "own-model"])
def test_a_model_is_fine_tuned(name, expected, tmp_path):
    trust = {"trust_remote_code": name in PLUGINS}
    options = COMMON | trust | {"epochs": 1, "learning_rate": 1e-9}
    record = updn.train(init=f"models/{name}", **options, output=tmp_path / "run")
    assert_same_scores(record["splits"]["test"], expected["models"][name]["evaluate"])
    found = logits(*updn.load_model(tmp_path / "run", **trust))
    torch.testing.assert_close(found, torch.tensor(expected["models"][name]["logits"]), atol=1e-3, rtol=1e-3)


def test_a_run_with_more_data_to_score_is_probed_and_compared(expected, tmp_path):
    run = shutil.copytree("run-with-eval-data", tmp_path / "run")
    old = read(run / "results.json")["splits"]
    report = updn.write_report(run, tmp_path / "report.html", "photos")
    assert reported_accuracy(report) == {"gru": f"{old['test']['accuracy']:.1f}"}
    assert '"extra-train"' in (run / "private" / "probes.json").read_text("utf-8")
    compared = updn.compare([run, "run-with-eval-data"], split="extra-train")
    assert compared["count"] == old["extra-train"]["count"]
    assert [model["accuracy"] for model in compared["models"]] == pytest.approx([old["extra-train"]["accuracy"]] * 2)


@pytest.mark.parametrize("name", ["gru", "gat"])
def test_an_interrupted_run_resumes(name, expected, tmp_path):
    run = shutil.copytree(f"interrupted/{name}", tmp_path / "run")
    before = torch.load(run / "private" / "checkpoint.pt")["progress"]["curve"]
    updn.train(**COMMON | BUILT_IN[name], output=run)
    curve = read(run / "private" / "curve.json")
    unbroken = read(f"models/{name}/private/curve.json")
    assert len(before) == 2 and curve[:2] == before  # With their seconds, so these epochs did not run again.
    assert [epoch["loss"] for epoch in curve] == pytest.approx([epoch["loss"] for epoch in unbroken], rel=1e-3)
    found = logits(*updn.load_model(run))
    torch.testing.assert_close(found, torch.tensor(expected["models"][name]["logits"]), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"seed": 1}, "seed"), ({"learning_rate": 0.01}, "learning.rate"), ({"word_vectors": "none"}, "word.vectors")],
)
def test_an_interrupted_run_refuses_other_settings(change, named, expected, tmp_path):
    run = shutil.copytree("interrupted/gru", tmp_path / "run")
    with pytest.raises(UpdnError, match=named) as refusal:
        updn.train(**COMMON | BUILT_IN["gru"] | change, output=run)
    assert "--overwrite" in str(refusal.value)
    assert (run / "private" / "checkpoint.pt").read_bytes() == Path(
        "interrupted/gru/private/checkpoint.pt"
    ).read_bytes()


def test_a_study_keeps_its_runs_and_its_figures(study):
    before = weight_times(study)
    again = updn.run_study("plan.yaml", study, ["data"], features="store")
    assert not again["failures"] and weight_times(study) == before
    assert study_figures(again) == pytest.approx(study_figures(read("study/plan.json")))


def test_a_study_takes_one_more_seed(study):
    before = weight_times(study)
    again = updn.run_study("plan.yaml", study, ["data"], [0, 1, 2], features="store")
    assert not again["failures"] and before.items() < weight_times(study).items()
    for found, old in zip(again["results"], read("study/plan.json")["results"], strict=True):
        assert found["model"] == old["model"]
        if old["trained"]:
            assert found["seeds"] == [0, 1, 2] and found["runs"][:2] == old["runs"]
    assert [model["seeds"] for model in updn.compare([study])["models"]] == [3, 3, 1]
    assert [model["seeds"] for model in updn.compare(sorted(study.glob("runs/data/gat*")))["models"]] == [3, 3]


def test_a_study_refuses_other_settings(study):
    before = weight_times(study)
    with pytest.raises(UpdnError, match="--overwrite"):
        updn.run_study("plan.yaml", study, ["data"], features="store", epochs=5)
    assert weight_times(study) == before


def test_a_study_is_reported(study, tmp_path):
    old = {result["model"]: result["figures"]["test"]["mean"] for result in read("study/plan.json")["results"]}
    report = updn.write_report(study, tmp_path / "report.html", "photos")
    assert reported_accuracy(report) == {name: f"{accuracy:.1f}" for name, accuracy in old.items()}


def test_a_study_is_compared(expected):
    found = updn.compare(["study"])
    old = expected["compare"]
    for model, old_model in zip(found["models"], old["models"], strict=True):
        assert (model["name"], model["seeds"]) == (old_model["name"], old_model["seeds"])
        assert model["accuracy"] == pytest.approx(old_model["accuracy"])
    for pair, old_pair in zip(found["pairs"], old["pairs"], strict=True):
        for key in "a", "b", "only_a", "only_b":
            assert pair[key] == old_pair[key]
        for key in "difference", "low", "high":
            assert pair[key] == pytest.approx(old_pair[key], abs=1e-6)


@pytest.mark.parametrize("name", ["grounded-robust", "own-encoder", "own-scorer"])
def test_a_run_is_pushed(name, expected, hub, tmp_path):
    assert updn.push_to_hub(f"models/{name}", "me/model") == expected["push"][name]
    assert hub.files["me/model"]["model.safetensors"] == Path(f"models/{name}/model.safetensors").read_bytes()
    for file, content in hub.files["me/model"].items():
        path = tmp_path / "pushed" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    old = expected["models"][name]["logits"]
    assert_same_logits(tmp_path / "pushed", old, tmp_path / "saved", trust_remote_code=name in PLUGINS)


def test_a_study_is_pushed(expected, hub):
    assert updn.push_to_hub("study", "me/study") == expected["push_study"]
    assert len(hub.files) == 2 and all(b"Comparison" in files["README.md"] for files in hub.files.values())
