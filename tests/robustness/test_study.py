"""Studies and their report."""

import csv
import json
import shutil
import statistics

import pytest
import yaml
from helpers import TINY, two_ranks

import updn
from updn import UpdnError
from updn.robustness.studies.comparison import compare
from updn.robustness.studies.plans import BUILT_IN, read_plan

QUICK = {"epochs": 2, "batch_size": 16, "learning_rate": 0.01, "word_vectors": "none", "set": TINY}
ODD_NAME = "=a|b_<i>"
PLAN = {"variants": ["gru", {"variant": "gat", "objectives": ["bce", "lmh"]}], "seeds": [0, 1]} | QUICK


@pytest.fixture(scope="module")
def study(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    updn.run_study(PLAN, folder, {ODD_NAME: world.data}, features=world.extracted)
    return folder


def test_results_are_means_with_paired_differences(study):
    results = {result["model"]: result for result in json.loads((study / "study.json").read_text())["results"]}
    assert list(results) == ["gru", "gat", "gat+lmh"]
    runs = {
        model: [
            json.loads((study / run / "results.json").read_text())["splits"]["test"]["accuracy"]
            for run in result["runs"]
        ]
        for model, result in results.items()
    }
    figure, differences = (
        results["gat"]["figures"]["test"],
        [a - b for a, b in zip(runs["gat"], runs["gru"], strict=True)],
    )
    assert (figure["mean"], figure["std"]) == pytest.approx(
        (statistics.mean(runs["gat"]), statistics.stdev(runs["gat"]))
    )
    assert (figure["difference"]["mean"], figure["difference"]["std"]) == pytest.approx(
        (statistics.mean(differences), statistics.stdev(differences))
    )
    assert results["gat"]["paper"] == {}
    rows = list(csv.DictReader((study / "study.csv").read_text().splitlines()))
    assert {row["data"] for row in rows} == {f"'{ODD_NAME}"} and "control: coin_toss" in {row["model"] for row in rows}
    markdown, latex = ((study / f"study.{suffix}").read_text() for suffix in ("md", "tex"))
    assert f"{figure['mean']:.1f} ± {figure['std']:.1f}" in markdown and "inverse prior" in markdown
    assert "<i>" not in markdown and r"b\_\textless{}i" in latex and "±" not in latex


def test_the_papers_figures_stand_only_beside_their_own_data(run):
    record = json.loads((run / "results.json").read_text())
    record["data"]["questions"] = 438_183 - record["splits"]["holdout"]["count"]
    record["splits"]["test"]["count"] = 219_928
    assert compare({("cp", "gat"): {"run": (record, {})}}, {})[0]["paper"] == {"test": 45.88}


def test_a_study_goes_on_and_survives_a_failed_run(study, world, tmp_path, cli):
    folder = shutil.copytree(study, tmp_path / "study")
    runs = sorted(folder.rglob("results.json"))
    shutil.rmtree(runs[0].parent)
    kept = {path: path.stat().st_mtime_ns for path in runs[1:]}
    broken = {"variant": "transformer", "set": {"num_heads": 5}, "seeds": [0]}
    plan = PLAN | {"variants": [broken, *PLAN["variants"]], "data": {ODD_NAME: str(world.data)}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    command = "study", tmp_path / "study.yaml", "--features", world.extracted, "--output", folder
    assert "multiple of num_heads" in cli(*command, fails=True)
    before, after = (json.loads((one / "study.json").read_text()) for one in (study, folder))
    assert after["results"] == before["results"] and [one["model"] for one in after["failures"]] == ["transformer"]
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert "trained with other epochs" in cli(*command, "--epochs", 3, fails=True)


def test_built_in_studies_cover_the_papers_and_share_runs(world, tmp_path):
    plans = {name: read_plan(name) for name in BUILT_IN}
    assert len(plans["question-encoders"].entries) == 19 and len(plans["rephrasings"].entries) == 5
    assert [entry.name for entry in plans["table1"].entries] == ["gru", "bert", "mmt", "gat"]
    for name in "table7", "table8":
        updn.run_study(name, tmp_path, [f"toy={world.data}"], [0], features=world.store, **QUICK)
    assert len(list(tmp_path.rglob("results.json"))) == 6 and "Table 8" in (tmp_path / "table8.md").read_text()
    with pytest.raises(UpdnError, match="Unknown variant 'gruu'"):
        updn.run_study({"variants": ["gruu"]}, tmp_path, [world.data])


def test_a_study_under_two_processes(world, tmp_path):
    (tmp_path / "pair.yaml").write_text(yaml.safe_dump(QUICK | {"variants": ["gru", "gat"], "seeds": [0]}))
    two_ranks(
        "updn",
        "study",
        tmp_path / "pair.yaml",
        "--data",
        world.data,
        "--features",
        world.store,
        "--output",
        tmp_path / "out",
    )
    records = [json.loads(path.read_text()) for path in tmp_path.rglob("results.json")]
    assert [record["environment"]["processes"] for record in records] == [2, 2] and (
        tmp_path / "out" / "pair.tex"
    ).exists()


def test_a_studys_models_are_pushed_with_the_comparison(study, hub, cli):
    cli("push", study, "me/toy")
    assert hub.commits == ["me/toy-gru", "me/toy-gat", "me/toy-gat-lmh"] and all(hub.private.values())
    card = hub.files["me/toy-gru"]["README.md"].decode()
    assert "## Comparison" in card and "gat+lmh" in card and str(study) not in card


def test_the_report_is_one_page_that_a_browser_shows(study, world, tmp_path, cli, page):
    cli("report", study, "--output", tmp_path / "report.html", "--images", world.photos)
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("h3").all_inner_texts()[:5] == [
        "In distribution and shifted", "Priors and predictions", "What the encoder keeps",
        "Question lengths", "Learning curves"
    ]  # fmt: skip
    assert page.evaluate("[...document.images].every(one => one.src.startsWith('data:') && one.naturalWidth > 0)")
    assert page.locator("table").first.locator("tbody th").all_inner_texts()[:4] == [
        "gru",
        "gat",
        "gat+lmh",
        "training prior",
    ]
    assert not page.outside and str(study) not in page.content()


def test_the_report_leaves_out_what_it_lacks_and_keeps_text_as_text(run_copy, tmp_path):
    shutil.rmtree(run_copy / "private")
    record = json.loads((run_copy / "results.json").read_text())
    record["data"]["name"] = "<script>$x$</script>"
    (run_copy / "results.json").write_text(json.dumps(record))
    html = updn.write_report(run_copy, tmp_path / "report.html").read_text()
    assert "In distribution and shifted" in html and "Learning curves" not in html and "<script>" not in html
