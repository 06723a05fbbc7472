"""`updn compare`."""

import json
import shutil

import pytest
from helpers import records, write_jsonl
from studying import read

import updn
from updn import UpdnError


@pytest.fixture
def files(tmp_path):
    """300 questions. `a` misses every tenth; `b` has those right, and misses only question 1."""
    rows = records(range(100))
    write_jsonl(tmp_path / "test.jsonl", [row | {"site": "AB"[row["image_id"] < 5]} for row in rows])
    for name, wrong in ("a", rows[::10]), ("b", rows[1:2]):
        answers = [{"question_id": r["question_id"], "answer": "x" if r in wrong else r["answer"]} for r in rows[::-1]]
        write_jsonl(tmp_path / f"{name}.jsonl", answers)
    return tmp_path / "a.jsonl", tmp_path / "b.jsonl", "--data", tmp_path / "test.jsonl"


def test_two_files_differ_overall_by_type_and_by_slice(files, cli):
    (pair,) = json.loads(cli("compare", *files, "--slice", "site", "--json"))["pairs"]
    assert (pair["a"], pair["b"]) == tuple(map(str, files[:2])) and pair["difference"] == pytest.approx(29 / 3)
    assert 5 < pair["low"] < pair["difference"] < pair["high"] < 14
    assert pair["by_answer_type"]["yes/no"]["difference"] == pytest.approx(10)
    assert [(one["count"], round(one["difference"], 1)) for name, one in pair["slices"].items() if "B" in name] == [
        (15, 6.7)
    ]
    assert pair["only_a"] == [1] and len(pair["only_b"]) == 30
    text = cli("compare", *files)
    assert "right on 30 questions" in text and "1: Which color does this" in text


def test_every_pair_is_given_and_a_model_equals_itself(files):
    pairs = updn.compare([*files[:2], files[0]], files[-1])["pairs"]
    assert [round(one["difference"]) for one in pairs] == [10, 0, -10] and pairs[1]["low"] == pairs[1]["high"] == 0


def test_runs_are_gathered_by_seed_and_stand_beside_files(study, world):
    found = updn.compare([study], split="holdout")
    assert [(one["name"], one["seeds"]) for one in found["models"]] == [("plain", 2), ("plain+lmh", 2), ("gat", 2)]
    first, second = (study / run for run in read(study / "study.json")["results"][0]["runs"])
    accuracies = [read(run / "results.json")["splits"]["test"]["accuracy"] for run in (first, second)]
    for other in second, second / "private" / "predictions" / "test.json":
        (pair,) = updn.compare([first, other], world.data)["pairs"]
        assert (pair["a"], pair["difference"]) == (str(first), pytest.approx(accuracies[1] - accuracies[0]))


def test_other_questions_under_the_same_ids_are_refused(study, world, tmp_path):
    data = shutil.copytree(world.data, tmp_path / "data")
    text = (data / "test.jsonl").read_text()
    (data / "test.jsonl").write_text(text.replace('"answer": "no"', '"answer": "yes"'))
    assert updn.compare([study], data)["count"] == 60  # New references are fine.
    (data / "test.jsonl").write_text(text.replace("What color", "What shape"))
    with pytest.raises(UpdnError, match="was not scored on the questions"):
        updn.compare([study], data)


def test_mistakes_are_named(files, cli):
    assert "two or more" in cli("compare", files[0], *files[2:], fails=True)
    assert "need --data" in cli("compare", *files[:2], fails=True)
    assert "no such run" in cli("compare", "nothing", *files, fails=True)
    files[0].write_text("".join(files[0].read_text().splitlines(keepends=True)[1:]))
    assert "1 missing" in cli("compare", *files, fails=True)
