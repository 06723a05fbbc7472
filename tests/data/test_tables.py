"""Users' own tables: which rows are trained on, how a cell is read, and what happens to a bad row."""

import io
import json
import zipfile

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import write_jsonl

from updn import UpdnError
from updn.data.inputs import DataInputs
from updn.data.predictions import read_predictions
from updn.data.tables.loading import load_splits
from updn.data.training_splits import read_run_splits
from updn.inference.tables import read_raw_table

HEADER = "image,question,answer\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            with zipfile.ZipFile(folder / name, "w") as archive:
                for inner, text in content.items():
                    archive.writestr(inner, text)
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def one(tmp_path, content, column="answers", name="a.csv", **options):
    return load_splits(write(tmp_path, {name: content}), **options)["train"].table[column].to_pylist()


def row(answer):
    return f"{HEADER}{answer}.jpg,What is it?,{answer}\n"


def answers_by_split(data, columns=None):
    splits = read_run_splits(DataInputs(str(data), column=columns))
    return {name: [answers[0] for answers in split.table["answers"].to_pylist()] for name, split in splits.items()}


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("trainval.csv", "test.csv", "test"),
        ("train_val.csv", "TestSet.csv", "test"),
        ("train.csv", "validate.csv", "validation"),
        ("vqaTrain.csv", "eval.csv", "validation"),
        ("training/q.csv", "eval_test/q.csv", "test"),
    ],
)
def test_usual_file_names(train, other, split, tmp_path):
    write(tmp_path, {train: row("a"), other: row("b"), "README.txt": "Question, answer and image files.\n"})
    assert answers_by_split(tmp_path) == {"train": ["a"], split: ["b"]}


def test_a_zips_name_gives_its_split(tmp_path):
    write(tmp_path, {"train.zip": {"q.csv": row("a")}, "test.zip": {"q.csv": row("b")}})
    assert answers_by_split(tmp_path) == {"train": ["a"], "test": ["b"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"questions.csv": row("a"), "test.csv": row("b")}, "no train split.*questions.csv is for training"),
        ({"questions.csv": row("a"), "val.csv": row("b")}, "no train split"),
        ({"test.csv": row("b")}, "no train split"),
        ({"trainval.csv": row("a"), "val.csv": row("b")}, "may hold the validation split"),
        ({"one.zip": {"q.csv": row("a")}, "two.zip": {"q.csv": row("b")}}, "Both"),
        ({"test.csv": "image,question,answer,split\n1,a,b,train\n"}, "the file's name says test"),
        ({"a.csv": "image,question,answer,usage\n1,a,b,train\n2,a,b,Test\n"}, "--column split=usage"),
        ({"a.csv": "image,question,answer,fold\n1,a,b,\n2,a,b,test\n"}, "--column split=fold"),
        ({"a.csv": "image,question,answer,is_test\n1,a,b,0\n2,a,b,1\n"}, "`is_test` seems to tell"),
        ({"a.csv": "image,question,answer,set\n1,a,b,A\n2,a,b,B\n"}, "line 2: the split must be"),
    ],
)
def test_nothing_is_trained_on_by_guess(files, message, tmp_path):
    write(tmp_path, files)
    with pytest.raises(UpdnError, match=message):
        read_run_splits(DataInputs(str(tmp_path)))


def test_split_columns(tmp_path):
    path = write(tmp_path, {"a.csv": "image,question,answer,Set\n1,q,a,train2014\n2,q,b,eval\n3,q,c,TEST\n"})
    assert answers_by_split(path) == {"train": ["a"], "validation": ["b"], "test": ["c"]}
    assert answers_by_split(path, {"split": ""}) == {"train": ["a", "b", "c"]}
    assert answers_by_split(write(tmp_path, {"val.csv": row("a")})) == {"train": ["a"]}  # It was named outright.


LISTED = ["it's", 'a "b", c', "2.50", "x\ny", "é"] * 6


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(LISTED),
        str(LISTED),
        str(tuple(LISTED)),
        str(np.array(LISTED)),
        str(np.array(LISTED, object)),
        repr(np.array(LISTED, object)),
        repr(np.array(LISTED)),
        str(list(np.array(LISTED))),
        str(np.array([{"answer": answer, "answer_id": 1} for answer in LISTED])),
        str({"answer": np.array(LISTED, object), "answer_id": np.arange(30)}),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("column", ["answer", "answers"])
def test_a_list_saved_as_text_is_a_list(text, column, tmp_path):
    frame = pd.DataFrame({"image": [1], "question": ["Why?"], column: [text]})
    for name, content in ("a.csv", frame.to_csv()), ("a.tsv", frame.to_csv(sep="\t")), ("a.json", frame.to_json()):
        assert one(tmp_path, content, name=name) == [LISTED]


def test_plain_and_odd_lists_side_by_side(tmp_path):
    lists = [["a b", "c"], ["it's", "d"], [",", "e"], ["x", ",", "y"], [" f ", ""]]
    for spell in str, json.dumps, lambda answers: str(np.array(answers)):
        frame = pd.DataFrame({"image": 1, "question": "Why?", "answer": [*map(spell, lists), "g"]})
        assert one(tmp_path, frame.to_csv()) == [*lists[:4], ["f"], ["g"]]
    assert one(tmp_path, HEADER + '1,Why?,"[""x"","","",""y""]"\n1,Why?,"["","",""y""]"\n') == [lists[3], [",", "y"]]


def test_what_only_looks_like_a_list_is_one_answer(tmp_path):
    answers = ["[unclear]", "(left) lung", "red, white", "{x}", "[0, 1)"]
    frame = pd.DataFrame({"image": 1, "question": "Why?", "answer": answers})
    assert one(tmp_path, frame.to_csv()) == [[answer] for answer in answers]
    line = '{"image": 1, "question": "Why?", "answers": "red, white"}'
    assert one(tmp_path, line, name="a.jsonl") == [["red, white"]]


@pytest.mark.parametrize(
    ("names", "cells", "expected"),
    [
        ("answer1,answer2,answer3,answer4,answer", "a,b,c,d,c", ["c"]),
        ("answer1,answer2,answer3,correct_answer", "a,b,c,c", ["c"]),
        ("answer1,answer2,answer3,answer", "a,a,b,a", ["a", "a", "b"]),
        ("answer1,answer2,answer3", "a,,b", ["a", "b"]),
        ("label,answer_text", "3,cat", ["cat"]),
        ("answer,answer_text", "3,cat", ["cat"]),
        ("answer,label", "3,kitchen", ["3"]),
    ],
)
def test_which_columns_are_the_answers(names, cells, expected, tmp_path):
    assert one(tmp_path, f"image,question,{names}\n1,Why?,{cells}\n") == [expected]


def test_the_number_of_a_choice_is_not_taken_for_the_answer(tmp_path):
    with pytest.raises(UpdnError, match="look like choices"):
        one(tmp_path, "image,question,answer1,answer2,label\n1,Why?,cat,dog,1\n")


def test_class_labels_are_their_names(tmp_path):
    label = datasets.ClassLabel(names=["rug", "vase"])
    for kind, cell, expected in (label, 1, ["vase"]), (datasets.List(label), [1, 0], ["vase", "rug"]):
        data = datasets.Dataset.from_dict({"image": ["a"], "question": ["Why?"], "label": [cell]})
        data.cast_column("label", kind).to_parquet(tmp_path / "a.parquet")
        assert load_splits(tmp_path / "a.parquet")["train"].table["answers"].to_pylist() == [expected]


def test_a_group_makes_rephrasings_only_when_that_is_said(tmp_path):
    text = "image,question,answer,group\n1,Why?,a,p1\n1,How?,b,p1\n"
    assert one(tmp_path, text, "is_rephrasing") == [False, False] and one(tmp_path, text, "own_group") == ["p1"] * 2
    assert one(tmp_path, text, "is_rephrasing", columns={"group": "group"}) == [False, True]
    with pytest.raises(UpdnError, match="line 3: the question is empty"):
        one(tmp_path, text.replace("How?", ""), columns={"group": "group"})


@pytest.mark.parametrize(
    "questions", [['"Open', 'Is it 5"', "c"], ['"Stop" is on it?', "b", "c"], ["a", 'Is it "x', "c"]], ids=range(3)
)
def test_a_quote_in_a_tsv_is_only_a_quote(questions, tmp_path):
    text = "question\timage\tanswer\n" + "".join(f"{question}\t1\tyes\n" for question in questions)
    assert one(tmp_path, text, "question", "a.tsv") == questions


def test_a_stray_quote_never_merges_rows(tmp_path):
    with pytest.raises(UpdnError, match="line 2: broken quoting"):
        one(tmp_path, 'image\tquestion\tanswer\n1\t"Open\tyes\n2\tIs it 5"\tno\n3\tshort\n', name="a.tsv")
    with pytest.raises(UpdnError, match="line 2: broken quoting"):
        one(tmp_path, HEADER + 'a.jpg,"Open,yes\nb.jpg,Is it 5",no\n')
    assert one(tmp_path, HEADER + 'a.jpg,"Look, here\nand, now?",no\n') == [["no"]]
    assert one(tmp_path, '"image"\t"question"\t"answer"\n1\t"Why?"\t"5"" wide"\n', name="a.tsv") == [['5" wide']]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_encodings(encoding, name, tmp_path):
    text = "image\tquestion\tanswer\r\n1\tWhat’s it?\tcafé €\r\n"
    assert one(tmp_path, text.encode(encoding), name=name) == [["café €"]]


def test_half_a_surrogate_pair_stops_nothing(tmp_path):
    text = r'[{"image": "caf\udce9.jpg", "question": "What \ud83d?", "answer": "a", "x\ud800": 1}]'
    assert one(tmp_path, text, "question", "a.json") == ["What \ufffd?"]
    assert one(tmp_path, text, "image_id", "a.json") == ["café"]


def workbook(**pages):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in pages.items():
        page = book.create_sheet(name)
        for cells in rows:
            page.append(cells)
    book.save(content)
    return content.getvalue()


def test_workbooks(tmp_path):
    rows = [["My questions"], [], ["Image", "Question", "Answer"], [42, "How many?", 2], [7, "Code?", "007"]]
    content = workbook(notes=[["Made in May"]], data=rows)
    assert one(tmp_path, content, name="a.xlsx") == [["2"], ["007"]]
    assert one(tmp_path, content, "where", "a.xlsx")[0].endswith("a.xlsx, row 4")
    path = write(tmp_path, {"a.xlsx": workbook(Train=rows, Test=rows[:4])})
    assert answers_by_split(path) == {"train": ["2", "007"], "test": ["2"]}
    with pytest.raises(UpdnError, match="worksheets May, June could each be"):
        one(tmp_path, workbook(May=rows, June=rows), name="a.xlsx")


def test_images_are_their_paths(tmp_path):
    text = "img_id,img_name,question,answer\n0,a/view.jpg,Why?,x\n1,b/view.jpg,Why?,y\n"
    assert one(tmp_path, text, "image_id") == ["a/view", "b/view"]
    metadata = "file_name,question,answer\n0.png,Why?,x\n"
    write(tmp_path / "set", {"train/metadata.csv": metadata, "test/metadata.csv": metadata})
    assert [split.image_ids for split in load_splits(tmp_path / "set").values()] == [["train/0"], ["test/0"]]


def test_records_may_use_different_names_for_a_field(tmp_path):
    rows = [{"image": 1, "question": "Why?", "answer": "a"}, {"img": 2, "Question": "How?", "label": "b"}]
    table = load_splits(write_jsonl(tmp_path / "a.jsonl", rows))["train"].table
    assert table.select(["image_id", "question", "answers"]).to_pydict() == {
        "image_id": ["1", "2"], "question": ["Why?", "How?"], "answers": [["a"], ["b"]]
    }  # fmt: skip


def test_a_question_that_is_asked_twice_takes_two_predictions_in_order(tmp_path):
    split = load_splits(write(tmp_path, {"a.csv": HEADER + "1,Why?,a\n2,Why?,b\n1,Why?,c\n"}))["train"]
    records = [
        {"image": image, "question": "why", "answer": answer} for image, answer in zip("2111", "wxyz", strict=True)
    ]
    found = read_predictions(records, split)
    assert (found.answers, found.extra) == (["x", "w", "y"], 1)
    with pytest.raises(UpdnError, match=r"1 missing \(such as .*line 4\)"):
        read_predictions(records[:2], split)


def test_a_gap_in_a_dataframe_is_no_prediction(tmp_path):
    split = load_splits(write(tmp_path, {"a.csv": row("a")}))["train"]
    with pytest.raises(UpdnError, match="record 1: no answer"):
        read_predictions([{"question_id": 0, "answer": np.nan}], split)


def test_predictions_for_a_whole_table_are_told_apart_by_their_split(tmp_path):
    splits = load_splits(write(tmp_path, {"a.csv": "id,image,question,answer,split\n1,1,A?,a,val\n1,2,B?,b,test\n"}))
    path = write(tmp_path, {"p.csv": "id,split,prediction\n1,val,x\n1,TEST,y\n"})
    assert [read_predictions(path, split).answers for split in splits.values()] == [["x"], ["y"]]


BAD = HEADER + '1,"Two\nlines?",a\n2,,b\n3,Red, or blue?,c\n,Why?,d\n5,Why?,\n6,Why?,f\n'


def test_bad_rows_are_refused_or_left_out_and_listed(tmp_path, caplog):
    with pytest.raises(UpdnError, match=r"line 4: the question is empty.*--skip-bad to leave out the 4 bad rows"):
        one(tmp_path, BAD)
    assert one(tmp_path, BAD, "question_id", skip_bad=True) == [0, 5]
    assert all(f"line {line}: " in caplog.text for line in (4, 5, 6, 7))
    lines = '{"id": 1, "image": 1, "question": "a", "answer": "b"}\n{"id": 2,\n[]\n'
    assert one(tmp_path, lines, "question_id", "a.jsonl", skip_bad=True) == [1]


def test_a_raw_table_keeps_every_row_and_column(tmp_path):
    raw = read_raw_table(write(tmp_path, {"a.csv": BAD}))
    assert raw.table.column_names == ["image", "question", "answer"] and raw.images == ["1", "2", "3", "", "5", "6"]
    assert sorted(raw.faults) == [1, 2, 3]
    rows = [
        {"n": n, "photo": "a.jpg", "query": "Why?", "tags": [{"a": n}], "set": s} for n, s in enumerate(["val", "test"])
    ]
    assert read_raw_table(write_jsonl(tmp_path / "a.jsonl", rows)).table.to_pylist() == rows
    assert read_raw_table(tmp_path / "a.jsonl", split="test").table.to_pylist() == rows[1:]


@pytest.mark.parametrize(
    ("questions", "types"),
    [
        (["图片中有几只猫？", "图片中有几只狗？"], {"图片中有"}),
        (["तस्वीर में कितने लोग हैं?", "तस्वीर में कितने लोग खड़े हैं?"], {"तस्वीर में कितने लोग"}),
        (["- What  color , is the cup?", "What color is the hat?"], {"what color is the"}),
    ],
)
def test_question_types_in_any_script(questions, types, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"image": 1, "question": q, "answer": "2"} for q in questions * 10])
    assert set(load_splits(path)["train"].table["question_type"].to_pylist()) == types
