"""Studies: their figures, their grids and workers, and what they refuse to mix or destroy."""

import contextlib
import csv
import json
import os
import shutil
import statistics
import subprocess
from concurrent.futures import BrokenExecutor

import pytest
import torch
import yaml
from helpers import photo, two_ranks, write_store
from studying import ODD_NAME, ONE, PLAN, QUICK, read, stamps

import updn
from updn import UpdnError
from updn.evaluation.leaderboard import Leaderboard, ModelResults
from updn.runs.finished_run import FinishedRun
from updn.studies import jobs
from updn.studies.plans import BUILT_IN, read_plan
from updn.studies.workers import share_out, worker_environments
from updn.text import without_folders

PLUG_INS = """
import torch, updn
class Bag(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.words, self.output_size = torch.nn.Embedding(config.vocab_size, 8), 8
    def forward(self, input_ids, attention_mask):
        return (self.words(input_ids) * attention_mask[..., None]).sum(1)
class Scaled(updn.Objective):
    gamma: float = 2.0
    def forward(self, model, batch):
        return self.gamma * (model(**batch.inputs).logits.sigmoid() - batch.labels).square().sum(1)
"""


def test_results_are_means_with_the_paired_differences_of_compare(study):
    results = {result["model"]: result for result in read(study / "study.json")["results"]}
    assert list(results) == ["plain", "plain+lmh", "gat"] and results["plain"]["base"] == "gat"
    runs = {
        model: [read(study / run / "results.json")["splits"]["test"]["accuracy"] for run in result["runs"]]
        for model, result in results.items()
    }
    figure, gains = (
        results["plain"]["figures"]["test"],
        [a - b for a, b in zip(runs["plain"], runs["gat"], strict=True)],
    )
    for found, values in (figure, runs["plain"]), (figure["difference"], gains):
        assert (found["mean"], found["std"]) == pytest.approx((statistics.mean(values), statistics.stdev(values)))
    (pair,) = updn.compare([study / run for model in ("gat", "plain") for run in results[model]["runs"]])["pairs"]
    assert (pair["low"], pair["high"]) == pytest.approx((figure["difference"]["low"], figure["difference"]["high"]))
    rows = list(csv.DictReader((study / "study.csv").read_text().splitlines()))
    assert {row["data"] for row in rows} == {f"'{ODD_NAME}"} and "control: coin_toss" in {row["model"] for row in rows}
    markdown = (study / "study.md").read_text()
    assert f"{figure['mean']:.1f} ± {figure['std']:.1f}" in markdown and "<i>" not in markdown
    assert "{difference:+.1f} [{low:+.1f}, {high:+.1f}]".format(**pair) in markdown and "(n=20)" in markdown


def test_models_are_ranked_by_the_worse_of_holdout_and_test(run):
    def row(name, holdout, test):
        finished = FinishedRun(run)
        finished.record["splits"]["holdout"]["accuracy"], finished.record["splits"]["test"]["accuracy"] = holdout, test
        return ModelResults(name, [finished])

    board = Leaderboard("data", [row("follows", 60, 30), row("leans", 20, 70), row("sees", 45, 40)])
    files = [row("high", 0, 41), row("low", 0, 35)]
    for one in files:
        del one.record["splits"]["holdout"]
    ranking = Leaderboard("data", [*files, *board.models]).ranking
    assert [model.name for model in ranking] == ["high", "sees", "low", "follows", "leans"]
    assert [model.name for model in board.ranking] == ["sees", "follows", "leans"]
    assert board.ranking[-1].mean("worse") == 20


def test_the_papers_figures_stand_only_beside_their_own_data(run):
    finished = FinishedRun(run)
    assert ModelResults("gat", [finished]).paper_figures == {}
    finished.record["data"]["questions"] = 438_183 - finished.record["splits"]["holdout"]["count"]
    finished.record["splits"]["test"]["count"] = 219_928
    assert ModelResults("gat", [finished]).paper_figures == {"test": 45.88}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_the_latex_compiles_with_booktabs_alone(study, tmp_path):
    tables = (study / "study.tex").read_text()
    assert tables.count(r"\toprule") == len({line for line in tables.splitlines() if line.startswith(r"\label")}) > 3
    start = r"\documentclass{article}\usepackage{booktabs}\textwidth=16cm\begin{document}"
    (tmp_path / "paper.tex").write_text(start + tables + r"\end{document}")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_a_study_goes_on_and_survives_a_failed_run(study, world, tmp_path, cli):
    folder = shutil.copytree(study, tmp_path / "study")
    shutil.rmtree(min(folder.rglob("results.json")).parent)
    kept = stamps(folder)
    broken = {"variant": "transformer", "word_vectors": str(tmp_path / "my files" / "glove.txt"), "seeds": [0]}
    plan = PLAN | {"variants": [broken, *PLAN["variants"]], "data": {ODD_NAME: str(world.data)}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    command = "study", tmp_path / "study.yaml", "--features", world.extracted, "--output", folder
    assert "glove.txt" in cli(*command, fails=True)
    before, after = read(study / "study.json"), read(folder / "study.json")
    assert after["results"] == before["results"] and [one["model"] for one in after["failures"]] == ["transformer"]
    assert "glove.txt" in after["failures"][0]["error"] and not {"my", tmp_path.name} & {*json.dumps(after).split("/")}
    assert kept.items() <= stamps(folder).items()
    assert "trained with other epochs" in cli(*command, "--epochs", 3, fails=True)


def test_paths_lose_their_folders():
    message = "No '/home/a b/x.csv', C:\\Users\\me\\y.csv or ~/p/z.csv for yes/no at https://host/page"
    assert without_folders(message, ["/home/a b/x.csv"]) == "No 'x.csv', y.csv or z.csv for yes/no at https://host/page"


def test_a_failed_rerun_leaves_the_tables(study, world, tmp_path, monkeypatch):
    folder = shutil.copytree(study, tmp_path / "study")
    shutil.rmtree(min(folder.rglob("results.json")).parent)
    tables = stamps(folder, "study.*")
    monkeypatch.setattr(jobs, "run_training", lambda *_, **__: 1 / 0)
    summary = updn.run_study(PLAN, folder, {ODD_NAME: world.data}, features=world.extracted)
    assert "ZeroDivisionError" in summary["failures"][0]["error"] and stamps(folder, "study.*") == tables


@pytest.mark.parametrize("name", ["study.tex", "study.md", "study.csv", "study.json"])
def test_the_users_own_file_is_never_replaced(name, study, world, tmp_path):
    folder = shutil.copytree(study, tmp_path / "study")
    (folder / name).write_text(mine := (folder / name).read_text() + "My own words.")
    with pytest.raises(UpdnError, match=f"{name} exists"):
        updn.run_study(PLAN, folder, {ODD_NAME: world.data}, features=world.extracted)
    assert (folder / name).read_text() == mine


def test_changed_data_and_a_rebuilt_store_are_noticed(world, tmp_path):
    data, store = shutil.copytree(world.data, tmp_path / "data"), shutil.copytree(world.store, tmp_path / "store")
    updn.run_study(ONE, tmp_path / "out", [data], features=store)
    shutil.rmtree(store)
    write_store(store, range(80), counts=(4,))
    with pytest.raises(UpdnError, match="rebuilt"):
        updn.run_study(ONE, tmp_path / "out", [data], features=store)
    assert not updn.run_study(ONE, tmp_path / "out", [data], features=store, overwrite=True)["failures"]
    (data / "test.jsonl").write_text((data / "test.jsonl").read_text().replace('"no"', '"yes"', 1))
    with pytest.raises(UpdnError, match="other data"):
        updn.run_study(ONE, tmp_path / "out", [data], features=store)


def test_a_study_that_skips_bad_rows_is_paired_and_probed(world, tmp_path):
    data = shutil.copytree(world.data, tmp_path / "data")
    with (data / "test.jsonl").open("a") as stream:
        stream.write('{"question_id": 9000, "image_id": 900, "question": "Is it?", "answer": "no"}\n{broken\n')
    plan = ONE | {"variants": ["gru", "gru-sum"], "skip_bad": True, "probes": True}
    summary = updn.run_study(plan, tmp_path / "out", [data], features=world.store)
    figures = summary["results"][1]["figures"]
    assert figures["test"]["count"] == 60 and "low" in figures["test"]["difference"] and "test/swapped" in figures


def test_an_edited_photo_is_noticed(world, checkpoints, tmp_path):
    photos = shutil.copytree(world.photos, tmp_path / "photos")
    plan = ONE | {"images": photos, "extractor": checkpoints / "vision", "data": str(world.data)}
    updn.run_study(plan, tmp_path / "out")
    photo(200).save(photos / "unused.png")
    (photos / "60.png").unlink()  # What is gone has not changed.
    assert updn.run_study(plan, tmp_path / "out", dry_run=True)["planned"][0]["state"] == "finished"
    photo(62).save(photos / "61.png")
    with pytest.raises(UpdnError, match=r"61\.png"):
        updn.run_study(plan, tmp_path / "out")
    page = updn.write_report(tmp_path / "out", tmp_path / "report.html", photos).read_text()
    assert "about earlier photos" in page and "data:image" not in page and str(tmp_path) not in page


def test_a_dry_run_lists_each_setting_and_writes_nothing(world, tmp_path, cli):
    plan = {"variants": ["gru"], "seeds": [0, 1], "learning_rate": ["1e-3", 0.01], "set": {"hidden_size": [8, 16]}}
    (tmp_path / "grid.yaml").write_text(yaml.safe_dump(plan))
    text = cli("study", tmp_path / "grid.yaml", "--data", world.data, "--output", tmp_path / "out", "--dry-run")
    assert "8 runs: 8 to do" in text and text.count("gru (learning_rate=0.001, hidden_size=16)") == 2
    assert not (tmp_path / "out").exists()


def test_only_the_setting_that_the_holdout_chooses_meets_the_test(world, tmp_path):
    plan = ONE | {"learning_rate": [1e-7, 0.02, 1e-6], "epochs": 6, "select": "holdout"}
    summary = updn.run_study(plan, tmp_path, [world.data], features=world.store)
    best = max(summary["selection"], key=lambda one: one["holdout"]["mean"])
    assert [one["chosen"] for one in summary["selection"]] == [False, True, False] and best["chosen"]
    (result,) = summary["results"]
    assert result["model"] == "gru (learning_rate=0.02)" and "Settings tried" in (tmp_path / "study.md").read_text()
    assert [path.parents[2] for path in tmp_path.rglob("test.json")] == [tmp_path / result["runs"][0]]
    weights = stamps(tmp_path)
    assert updn.run_study(plan, tmp_path, [world.data], features=world.store) == summary and stamps(tmp_path) == weights


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"variants": ["gruu"]}, "Unknown variant 'gruu'"),
        ({"select": "test"}, "can only be holdout"),
        ({"select": "holdout", "holdout": [0.1, 0.2]}, "one holdout"),
        ({"select": "holdout", "epochs": [1, 2], "recipe": "butd"}, "one holdout"),
        ({"epochs": []}, "empty"),
        ({"epochs": [1, "many"]}, "many"),
        ({"epochs": [1, 1]}, "Two runs would share .*gru-epochs=1/seed0"),
        ({"epochs": list(range(1, 2000))}, "up to 1,000"),
        ({"variants": ["gru", "gru"]}, "same name"),
        ({"base": "gta"}, "Unknown base model"),
        ({"set": [1]}, "takes fields"),
        ({"objectives": ["lhm"]}, "Unknown objective 'lhm'"),
        ({"objectives": ["lpf", {"objective": "bce", "objective_set": {"gamma": 1}}]}, "constant of bce"),
        ({"varaints": ["gru"]}, "Did you mean 'variants'"),
        ({"variants": [None]}, "Unknown variant"),
        ({"variants": ["gru", "theirs.csv"]}, "no such file"),
        ({"variants": [{"model": "a/b", "data": "cp"}]}, "Unknown data set"),
        ({"seed": 1}, "under `seeds`"),
        ({"objective_set": {"gama": 1}}, "gama"),
        ({"variants": [{"model": "a/b", "epochs": 1}]}, "not trained"),
    ],
)
def test_a_mistake_in_a_study_stops_it_at_once(change, message, world, tmp_path):
    with pytest.raises(UpdnError, match=message):
        updn.run_study(ONE | change, tmp_path / "out", [world.data], features=world.store)
    assert not (tmp_path / "out").exists()


def test_plug_ins_are_crossed_with_built_ins_and_never_mixed(world, tmp_path, cli):
    (tmp_path / "mine.py").write_text(PLUG_INS)
    plan = ONE | {"variants": ["gru", "mine.py:Bag"], "objectives": ["bce", "mine.py:Scaled"], "probes": True}
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(plan | {"objective_set": {"gamma": 1}, "set": {"hidden_size": 16}}))
    command = (
        "study",
        tmp_path / "s.yaml",
        "--data",
        world.data,
        "--features",
        world.store,
        "--output",
        tmp_path / "out",
    )
    cli(*command)
    results = read(tmp_path / "out" / "s.json")["results"]
    assert [one["model"] for one in results] == ["gru", "gru+Scaled", "Bag", "Bag+Scaled"]
    assert ["gamma=1" in one["command"] for one in results] == [False, True] * 2
    assert all("test/swapped" in one["figures"] for one in results)
    (tmp_path / "mine.py").write_text(PLUG_INS.replace(".square()", ".abs()"))
    assert "other plug-in code" in cli(*command, "--seeds", 0, 1, fails=True)


def test_names_may_be_in_any_script_and_predictions_may_be_a_row(world, run, tmp_path):
    answers = shutil.copy(run / "private" / "predictions" / "test.json", tmp_path / "theirs.json")
    rows = [{"variant": "gru", "name": "模型"}, {"variant": "gru", "name": "модель"}, str(answers)]
    plan = ONE | {"variants": [*rows, {"model": run, "name": "saved"}], "probes": True}
    summary = updn.run_study(plan, tmp_path / "out", [world.data], features=world.extracted)
    results, own = {one["model"]: one for one in summary["results"]}, read(run / "results.json")["splits"]
    assert list(results) == ["模型", "модель", "theirs", "saved"] and not summary["failures"]
    for name in "theirs", "saved":
        figure = results[name]["figures"]["test"]
        assert figure["mean"] == pytest.approx(own["test"]["accuracy"]) and "low" in figure["difference"]
    assert "test/swapped" in results["saved"]["figures"] and "holdout" not in results["theirs"]["figures"]
    assert (
        "модель" in (page := updn.write_report(tmp_path / "out", tmp_path / "r.html").read_text()) and "saved" in page
    )


def test_built_in_studies_cover_the_papers_and_share_runs(study, world, tmp_path):
    plans = {name: read_plan(name, {}) for name in BUILT_IN}
    assert [len(plans[name].models) for name in ("question-encoders", "rephrasings", "methods")] == [19, 5, 9]
    assert [entry.name for entry in plans["table1"].models] == ["gru", "bert", "mmt", "gat"]
    planned = {name: updn.run_study(name, tmp_path, [world.data], dry_run=True)["planned"] for name in BUILT_IN}
    assert len({one["run"] for name in ("table7", "table8") for one in planned[name]}) == 18
    assert {one["model"] for one in planned["methods"]} > {"updn", "lpf", "d-vqa"}
    folder = shutil.copytree(study, tmp_path / "study")
    updn.run_study(PLAN | {"published": True}, folder, {ODD_NAME: world.data}, features=world.extracted)
    measured, published = (folder / "study.md").read_text().split("### Published figures, not comparable")
    assert "52.05" in published and "52.05" not in measured and "d-vqa" not in published


def test_each_gpu_gets_a_worker(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    shares = [(one["CUDA_VISIBLE_DEVICES"], one["OMP_NUM_THREADS"]) for one in worker_environments(None, True)]
    assert shares == [("3", "4"), ("5", "4")] and len(worker_environments(None, False)) == 1


def test_a_killed_worker_costs_one_task():
    def work(task):
        return os._exit(1) if task == 1 else (task, os.environ["PLACE"])

    def around(task, do):
        with contextlib.suppress(BrokenExecutor):
            return do(task)

    outcomes = share_out(work, range(6), [{"PLACE": "a"}, {"PLACE": "b"}], around)
    assert outcomes[:2] == [(0, "a"), None] and [one[0] for one in outcomes[2:]] == [2, 3, 4, 5]


def test_workers_give_the_figures_of_one_process(study, world, tmp_path):
    plan = PLAN | {"variants": ["gat"]}
    (result,) = updn.run_study(plan, tmp_path, [world.data], features=world.extracted, jobs=2, device="cpu")["results"]
    alone = read(study / "study.json")["results"][-1]["figures"]
    for name in "test", "test/swapped":
        assert result["figures"][name]["by_seed"] == pytest.approx(alone[name]["by_seed"], abs=2)  # One question.


def test_a_study_under_two_processes(world, tmp_path):
    plan, output = tmp_path / "pair.yaml", tmp_path / "out"
    plan.write_text(yaml.safe_dump(QUICK | {"variants": ["gru", "gat"], "seeds": [0]}))
    two_ranks("updn", "study", plan, "--data", world.data, "--features", world.store, "--output", output)
    assert [read(path)["environment"]["processes"] for path in tmp_path.rglob("results.json")] == [2, 2]
    assert (output / "pair.tex").exists()


def test_a_studys_models_are_pushed_with_the_comparison(study, hub, cli):
    cli("push", study, "me/toy")
    assert hub.commits == ["me/toy-plain", "me/toy-plain-lmh", "me/toy-gat"] and all(hub.private.values())
    card = hub.files["me/toy-gat"]["README.md"].decode()
    assert "## Comparison" in card and "plain+lmh" in card and str(study) not in card
