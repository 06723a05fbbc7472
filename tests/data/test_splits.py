"""The changing-priors split and the holdout."""

import json
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import write_jsonl

from updn import UpdnError, load_questions, split_changing_priors
from updn.data import changing_priors
from updn.data.split import Split
from updn.data.tables.loading import load_splits
from updn.data.training_splits import holdout_images


@pytest.fixture
def source(tmp_path):
    rng, rows = random.Random(0), []
    for n in range(600):
        opening = rng.choice(["What color is the", "Which tone has the", "What shade was that"])
        row = {"image": n, "answer": rng.choice(["red", "green", "blue", "pink"]), "group": f"g{n}"}
        rows.append(row | {"question": f"{opening} {rng.choice(['cup', 'hat'])}?", "is_rephrasing": False})
        rows += [row | {"question": "Name its color now", "is_rephrasing": True}] * (n % 4 == 0)
    return write_jsonl(tmp_path / "all.jsonl", rows)


def tables_in(folder):
    return {name: split.table for name, split in load_splits(folder).items()}


def test_whole_groups_move_and_training_still_covers_the_test(source, tmp_path, cli):
    report = json.loads(cli("split", source, "--output", tmp_path / "cp", "--json"))
    data = load_questions(tmp_path / "cp")
    train, test = data["train"], data["test"]
    assert sorted([*train["question_id"], *test["question_id"]]) == list(range(750))
    assert not set(train["group"]) & set(test["group"]) and len(data["rep"]) == len(data["ori"]) > 0
    pairs = [{(r["question_type"], *r["answers"]) for r in split if not r["is_rephrasing"]} for split in (train, test)]
    assert not pairs[0] & pairs[1] and 0.25 < len(test) / 750 < 0.4
    assert report["answers_covered"] == report["words_covered"] == 100
    assert report["prior_distance"] > 75 > 25 > report["random_split"]["prior_distance"]
    assert "pass --overwrite" in cli("split", source, "--output", tmp_path / "cp", fails=True)
    assert "is not a split" in cli("split", source, "--output", tmp_path, "--overwrite", fails=True)


def test_every_turn_of_a_conversation_is_split(source, tmp_path):
    rows = [json.loads(line) for line in source.read_text().splitlines()]
    turns = [[{"from": "human", "value": row["question"]}, {"from": "gpt", "value": row["answer"]}] for row in rows]
    talks = [{"id": n, "image": n, "conversations": turns[n] + turns[n + 1]} for n in range(0, len(turns), 2)]
    report = split_changing_priors(write_jsonl(tmp_path / "talks.jsonl", talks), tmp_path / "cp")
    assert report["train"] + report["test"] == 750


def test_the_seed_decides_the_split(source, tmp_path):
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        split_changing_priors(source, tmp_path / name, seed=seed)
    a, b, c = ((tmp_path / name / "test.jsonl").read_text() for name in "abc")
    assert a == b != c


def test_an_interrupted_split_is_never_a_mix_of_two(source, tmp_path, monkeypatch):
    folder = tmp_path / "cp"
    split_changing_priors(source, folder)
    before = tables_in(folder)

    def interrupt_at_the_test(function):
        def interrupted(*arguments):
            if any(Path(one).name == "test.jsonl" for one in arguments if isinstance(one, Path)):
                raise KeyboardInterrupt
            return function(*arguments)

        return interrupted

    for owner, name in (changing_priors, "_write"), (shutil, "move"):
        assert tables_in(folder) == before
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, interrupt_at_the_test(getattr(owner, name)))
            split_changing_priors(source, folder, seed=1, overwrite=True)
    with pytest.raises(UpdnError, match="was interrupted"):
        tables_in(folder)
    split_changing_priors(source, folder, overwrite=True)
    assert tables_in(folder) == before
    with pytest.raises(UpdnError, match="which is an input"):
        split_changing_priors(folder, folder, overwrite=True)


def test_the_holdout_is_a_tenth_up_to_its_limit_whatever_the_order():
    ids = [str(n // 5) for n in range(100_000)]

    def held(images):
        return holdout_images(Split("train", pa.table({"image_id": images})), 0.1)

    assert len(held(ids[:5000])) == 100
    assert len(held(ids)) == 1600 and held(ids) == held(ids[::-1])
