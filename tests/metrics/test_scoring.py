"""`updn score`: matching predictions to questions, slices, and the benchmarks' layouts and rules."""

import json

import numpy as np
import pytest
from helpers import write_jsonl

import updn
from updn import UpdnError
from updn.cli import display
from updn.data.predictions import Predictions, read_predictions, write_predictions
from updn.data.tables.loading import load_splits
from updn.data.vocabulary import answer_vocabulary
from updn.metrics import question_accuracy
from updn.metrics.accuracy import References
from updn.metrics.rules import VQA_VS_SETS

ROWS = [
    {"image": "a.jpg", "question": "What is it?", "answer": "-5", "site": "north"},
    {"image": "b.jpg", "question": "What is it?", "answer": "rug", "site": "north"},
    {"image": "c.jpg", "question": "Who is it?", "answer": "=me", "site": "south"},
]
KEYED = {"10": "-5", "11": "x", "12": "=me"}
WITH_IDS = [row | {"id": 10 + n} for n, row in enumerate(ROWS)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def official(answers, first=0):
    return [{"question_id": first + n, "answer": answer} for n, answer in enumerate(answers)]


def accuracies(entry):
    return {name: (round(one["accuracy"], 1), one["count"]) for name, one in entry["slices"].items()}


@pytest.mark.parametrize(
    "pair",
    "A+/A-|5/-5|<5/>5|None/0|A/|C++/C|1.5/15|5%/5|007/7|A B/B|1-2/1 2|$5/5|10/1|1,5/15".split("|"),
)
def test_different_answers_stay_different(pair):
    first, second = pair.split("/")
    assert question_accuracy(first, [second]) == question_accuracy(second, [first]) == 0
    assert len(answer_vocabulary(References([[first], [second]]))) == 2


@pytest.mark.parametrize(
    "pair",
    "2.0/2|Two/2|.50/0.5|1,000/1000|The  Cat./cat|on a table/on table|twenty-one/21|x-ray/X ray|< 5/<5|−5/-5|"
    "10.0 cm/10 cm|café/cafe\u0301|是。/是".split("|"),
)
def test_spellings_of_one_answer_are_one(pair):
    first, second = pair.split("/")
    assert question_accuracy(first, [second]) == 1 and len(answer_vocabulary(References([[first], [second]]))) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", "question_id;answer\n12;=me\n10.0;-5\n11;x\n99;extra\n"),
        ("p.json", [{"questionId": key, "prediction": answer} for key, answer in (KEYED | {"11": None}).items()]),
        ("p.json", {key: {"direct_answer": answer} for key, answer in KEYED.items()}),
        ("p.out", KEYED | {"10": -5}),
        ("p.json", [{"image": f"val/{n}.jpg", "answer": a} for n, a in zip("cab", ["=me", "-5", "x"], strict=True)]),
        ("p.txt", "\n".join(json.dumps({"question_id": key, "prompt": "Say", "text": a}) for key, a in KEYED.items())),
        (
            "p.csv",
            "image,question,answer,prediction\n"
            "c.jpg,who is it,=me,'=me\na.jpg,What is it?,-5,'-5\nb.jpg,What is it?,rug,\n",
        ),
    ],
    ids=range(7),
)
def test_predictions_in_any_shape(name, content, tmp_path):
    entry = updn.score(write(tmp_path / name, content), write(tmp_path / "test.json", WITH_IDS))
    assert entry["accuracy"] == pytest.approx(200 / 3) and entry.get("extra_predictions", 0) == ("99" in content)


@pytest.mark.parametrize(
    ("rows", "predictions", "message"),
    [
        (ROWS, official("abcd"), "1 unknown.*rows count as 0 to 2"),
        (ROWS, official("abc", first=1), "1 missing"),
        (ROWS, [one | {"image": "a.jpg"} for one in official("abc")], r"record 2 has the id of .*record 2.*2 of the"),
        (ROWS, [one | {"prompt": "What is it? Be brief."} for one in official("abc")], "record 3 has the id of"),
        (WITH_IDS, [one | {"question": "What is it?"} for one in official("abc", 10)], "record 3 has the id of"),
        (ROWS, [{"question": row["question"], "answer": "a"} for row in ROWS], "does not tell the questions"),
        (ROWS, ["a", "b", "c"], "no question_id, image or question"),
        (ROWS, [{"question_id": 0, "reply": "a"}], "expected records such as"),
        (ROWS, official(["a", None, "c"]), "record 2: no answer"),
        (ROWS, official(["a", ["b"], "c"]), "record 2: answer must be text"),
    ],
)
def test_predictions_for_other_rows_are_refused(rows, predictions, message, tmp_path):
    with pytest.raises(UpdnError, match=message):
        updn.score(predictions, write(tmp_path / "test.json", rows))


def test_skipped_rows_keep_their_numbers(tmp_path):
    data = write(tmp_path / "test.json", [ROWS[0] | {"answer": ""}, *ROWS[1:]])
    entry = updn.score(official(["x", "rug", "=me"]), data, skip_bad=True)
    assert (entry["accuracy"], entry["count"], entry["skipped"]) == (100, 2, 1)


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".csv", ".tsv", ".parquet"])
def test_written_predictions_read_back(suffix, tmp_path):
    split = load_splits(write(tmp_path / "test.json", WITH_IDS))["test"]
    ranked = np.array([["=1+1", "b"], ["-5", "007"], ['a,"b"', "é"]], object)
    written = Predictions(ranked, np.array([[0.5, 0.25]] * 3), calibrated=True)
    write_predictions(path := tmp_path / f"p{suffix}", split.table, written, ranked=True)
    read = read_predictions(path, split)
    assert (read.ranked.tolist(), read.scores.tolist(), read.calibrated) == (ranked.tolist(), [[0.5, 0.25]] * 3, True)
    assert suffix != ".csv" or ",'=1+1," in path.read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.json", [10, "12", 99]),
        ("s.txt", "10\n12\n"),
        ("s.csv", "qid\n10\n12\n"),
        ("s.json", WITH_IDS[::2]),
        ("s.json", ROWS[::2]),
        ("s.json", {"10": ROWS[0], "12": ROWS[2]}),
        ("s.csv", "image\na.jpg\nc.jpg\n"),
    ],
    ids=range(7),
)
def test_a_slice_by_a_file(name, content, tmp_path):
    data, path = write(tmp_path / "test.json", WITH_IDS), write(tmp_path / name, content)
    assert accuracies(updn.score(official(["-5", "rug", "x"], 10), data, slices=[f"mine={path}"])) == {"mine": (50, 2)}


def test_slices_by_columns(tmp_path, cli):
    data = write(tmp_path / "test.json", [row | {"question_type": "Size"} for row in WITH_IDS])
    path = write(tmp_path / "p.json", official(["-5", "x", "=me"], 10))
    entry = json.loads(cli("score", path, "--data", data, "--slice", "site", "--slice", "answer=rug", "--json"))
    assert accuracies(entry) == {
        "question_type=size": (66.7, 3), "site=north": (50, 2), "site=south": (100, 1), "answer=rug": (0, 1)
    }  # fmt: skip
    assert "slice site=north" in (text := display.result(entry, {})) and "50.0 (n=2)" in text
    assert accuracies(updn.score(path, data, slices={"two": [10, 11]}))["two"] == (50, 2)
    for slices, message in (["ward"], "no file, column or value.*site"), ({"none": [1]}, "names none of the questions"):
        with pytest.raises(UpdnError, match=message):
            updn.score(path, data, slices=slices)


def test_head_and_tail_come_from_the_least_even_groups(tmp_path):
    groups = {
        "what color": ["red"] * 8 + ["blue", "pink"],
        "is": ["yes", "no"] * 5,
        "who": ["a", "b"] * 5,
        "why": ["x"],
    }
    rows = [
        {"image": 1, "question": f"{kind} it", "question_type": kind, "answer": answer}
        for kind, answers in groups.items()
        for answer in answers
    ]
    entry = updn.score(official(["red"] * 31), write_jsonl(tmp_path / "test.jsonl", rows))
    assert accuracies(entry) == {"head": (100, 8), "tail": (0, 2)}


def test_capitals_and_reach_are_explained(tmp_path):
    votes = [["yes"] * 10, ["yes"] * 9 + ["no"], ["cat"] * 8 + ["no"] * 2, ["dog"] * 10]
    table = load_splits(
        write(tmp_path / "test.json", [{"image": 1, "question": "Is it?", "answers": v} for v in votes])
    )
    entry = table["test"].result(["Yes"] * 4, vocabulary=["yes", "no", "Dog"])
    assert (entry["accuracy"], entry["normalized_accuracy"], entry["reachable"]) == pytest.approx((25, 50, 65))
    assert "50.0 with all answers normalised" in (text := display.scores({"test": entry})) and "at most 65.0" in text


def voted(n, votes):
    """A record of VQA's whose answer `a` has so many of ten votes."""
    return {"question_id": n, "image_id": n, "question": "What?", "answers": ["a"] * votes + ["b"] * (10 - votes)}


def test_vqa_ce(tmp_path):
    data = write(tmp_path / "val.json", [voted(n, n) for n in range(4)])
    files = [write(tmp_path / "counterexamples.json", [0]), write(tmp_path / "hard.json", [1])]
    entry = updn.score(official("aaaa"), data, slices=files, rule="vqa-ce")
    assert entry["benchmark"] == pytest.approx({"overall": 45, "counterexamples": 0, "easy": 75, "hard": 30})


def test_vqa_vs(tmp_path):
    rows, sets = [voted(1000 + n, n) for n in range(4)], {name: [1001] for name in VQA_VS_SETS} | {"KO": [1002, 1003]}
    for stem, ids in [("IID-Test/IID-Test", None), *((f"OOD-Test/{s}/OOD-Test-{s}", i) for s, i in sets.items())]:
        for kind in "Ques", "Ans":
            write(tmp_path / "vs" / f"{stem}-{kind}.json", [r for r in rows if not ids or r["question_id"] in ids])
    annotations = [
        {
            "question_id": 1000 + n,
            "answer_type": "other",
            "answer_count": {"a": n or 5, "b": 5},
            "answers_word": ["a"][:n],
        }
        for n in range(4)
    ]
    lists = {f"{name.replace('+', '')}_qid": ids for name, ids in sets.items()}
    scorer = write(tmp_path / "test_annotations.json", {"annotations": annotations} | lists)
    expected = dict.fromkeys(sets, 100 / 3) | {"IID": 50, "KO": 250 / 3, "OOD mean": (800 / 3 + 250 / 3) / 9}
    iid = tmp_path / "vs" / "IID-Test"
    for data, slices in (tmp_path / "vs", []), (iid, [tmp_path / "vs" / "OOD-Test"]), (iid, [scorer]), (scorer, []):
        assert updn.score(official("aaaa", 1000), data, slices=slices)["benchmark"] == pytest.approx(expected)
    assert updn.score(official("AAAA", 1000), iid)["accuracy"] == 0


def test_gqa_ood(tmp_path):
    kinds = {"07": "query", "7": "query", "8": "verify", "9": "query"}
    records = {
        key: {
            "imageId": "n1",
            "question": "What?",
            "answer": "cat",
            "isBalanced": key != "9",
            "types": {"structural": kind},
        }
        for key, kind in kinds.items()
    }
    for name, keys in ("all", kinds), ("head", ["07", "9"]), ("tail", ["7", "8"]):
        write(tmp_path / f"ood_testdev_{name}.json", {key: records[key] for key in keys})
    answers = {"07": "cat", "7": "Cat", "8": "cat", "9": "dog", "10": "extra"}
    predictions = [{"questionId": key, "prediction": answer} for key, answer in answers.items()]
    for data in tmp_path, tmp_path / "ood_testdev_all.json":
        entry = updn.score(predictions, data)
        assert entry["benchmark"] == pytest.approx(
            {"overall": 200 / 3, "head": 100, "tail": 50, "open": 50, "binary": 100}
        )
        assert (entry["left_out"], entry["extra_predictions"], entry["normalized_accuracy"]) == (1, 1, 100)


def test_a_okvqa(tmp_path):
    rows = [voted(n, n) | {"difficult_direct_answer": n == 0} for n in range(3)]
    data = write(tmp_path / "val.json", [{"direct_answers": str(row.pop("answers"))} | row for row in rows])
    assert [updn.score(official("aaa"), data, rule=rule)["accuracy"] for rule in (None, "official", "AOKVQA")] == (
        pytest.approx([50, 30, 50])
    )
    with pytest.raises(UpdnError, match="needs 4 or more answers"):
        updn.score(official("aaa"), write(tmp_path / "val.json", ROWS), rule="official")


def test_vqa_med_conversations_and_weights(tmp_path):
    med = write(tmp_path / "med.txt", "p1|organ|what is it?|vase#jar\np2|plane|what is it?|(red) rug\n")
    assert updn.score(official(["jar", "rug"]), med)["accuracy"] == 100
    turns = [
        {"from": who, "value": text}
        for who, text in zip(["human", "gpt"] * 2, ["<image>\nA?", "a", "B?", "b"], strict=True)
    ]
    table = load_splits(write(tmp_path / "c.json", [{"id": 7, "image": "a.jpg", "conversations": turns}]))[
        "train"
    ].table
    assert [(r["question_id"], r["question"], r["answers"]) for r in table.to_pylist()] == [
        ("7-1", "A?", ["a"]), ("7-2", "B?", ["b"])
    ]  # fmt: skip
    soft = write(
        tmp_path / "s.json", [{"image": 1, "question": "A?", "label": {"ids": ["a", "b"], "weights": [1, 0.3]}}]
    )
    assert updn.score(official("b"), soft)["accuracy"] == pytest.approx(30)
