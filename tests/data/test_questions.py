"""Every layout of questions gives the same rows as the plain one."""

import csv
import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import python, records, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from updn import UpdnError, load_questions
from updn.data.image_names import image_key
from updn.data.tables import loading
from updn.data.tables.loading import load_splits

ROWS = [
    {"question_id": 1, "image_id": 42, "question": "What color is it, then?", "answers": ["red"] * 9 + ["dark; red"]},
    {"question_id": 2, "image_id": 42, "question": "Is it café?", "answers": ["yes"] * 10},
    {"question_id": 3, "image_id": 7, "question": 'How many "hats"?', "answers": ["2"] * 10},
]
EXPECTED = [row | {"image_id": str(row["image_id"])} for row in ROWS]
ODD_ANSWERS = ["None", "NA", "null", "007", "2", "true", "2.0", "nan", "=1+1"]


def plain(split):
    return split.select_columns(list(ROWS[0])).to_list()


def official(rows):
    asked = [{key: value for key, value in row.items() if key != "answers"} for row in rows]
    annotated = [
        {
            "question_id": row["question_id"],
            "image_id": row["image_id"],
            "answers": [{"answer": a} for a in row["answers"]],
        }
        for row in reversed(rows)
    ]
    return asked, annotated


def as_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()} for row in rows)
    return text.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = (
        content
        if isinstance(content, bytes)
        else (content if isinstance(content, str) else json.dumps(content)).encode()
    )
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(path.stem + ".json", content)
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("suffix", [".json", ".json.gz", ".zip"])
def test_vqav2(suffix, tmp_path):
    asked, annotated = official(ROWS)
    for split in "train2014", "val2014", "test2015", "test-dev2015":
        write(tmp_path / f"v2_OpenEnded_mscoco_{split}_questions{suffix}", {"info": {}, "questions": asked})
        if "test" not in split:
            write(tmp_path / f"v2_mscoco_{split}_annotations{suffix}", {"annotations": annotated})
    write(tmp_path / "v2_mscoco_train2014_complementary_pairs.json", [[1, 2]])
    data = load_questions(tmp_path)
    assert list(data) == ["train", "validation", "test", "test-dev"]
    assert plain(data["train"]) == plain(data["validation"]) == EXPECTED
    assert data["train"]["answer_type"] == ["other", "yes/no", "number"] and data["test"]["answers"] == [[]] * 3


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_vqa_cp(version, tmp_path):
    for split in "train", "test":
        for kind, content in zip(("questions", "annotations"), official(ROWS), strict=True):
            write(
                tmp_path / f"vqacp_{version}_{split}_{kind}.json", [row | {"coco_split": "val2014"} for row in content]
            )
    assert [plain(split) for split in load_questions(tmp_path).values()] == [EXPECTED] * 2
    assert plain(load_questions(tmp_path / f"vqacp_{version}_test_questions.json")["test"]) == EXPECTED
    write(tmp_path / "other_train.jsonl", ROWS[0])
    with pytest.raises(UpdnError, match=r"Both .* could be the train split"):
        load_questions(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_official_files_that_an_editor_saved(encoding, tmp_path):
    for kind, content in zip(("questions", "annotations"), official(ROWS), strict=True):
        write(tmp_path / f"train_{kind}.json", json.dumps(content, ensure_ascii=False).encode(encoding))
    assert plain(load_questions(tmp_path)["train"]) == EXPECTED


def test_rephrasings_with_colliding_ids(tmp_path):
    rows = [
        {"question_id": 1, "image_id": 5, "question": "Is it red?", "answers": ["yes"] * 10},
        {"question_id": 10, "image_id": 6, "question": "How many?", "answers": ["2"] * 10},
        {"question_id": 10, "image_id": 5, "question": "", "answers": ["yes"] * 10, "rephrasing_of": 1},
        {"question_id": 100, "image_id": 6, "question": "Count them", "answers": ["2"] * 10, "rephrasing_of": 10},
    ]
    asked, annotated = official(rows)
    write(tmp_path / "v2_OpenEnded_mscoco_valrep2014_humans_og_questions.json", {"questions": asked})
    write(tmp_path / "v2_mscoco_valrep2014_humans_og_annotations.json", {"annotations": annotated})
    data = load_questions(tmp_path)
    found = {
        name: [(row["question_id"], row["group"], row["answers"][0]) for row in split] for name, split in data.items()
    }
    assert found == {"ori": [(1, "1", "yes"), (10, "10", "2")], "rep": [(10, "1", "yes"), (100, "10", "2")]}


def test_lxmert_json_is_scored_by_its_soft_scores(tmp_path):
    row = {"img_id": "COCO_val2014_000000000042", "sent": "What is it?", "label": {"cat": 1, "dog": 0.3}}
    write(tmp_path / "minival.json", [row | {"question_id": 1}])
    write(tmp_path / "nominival.json", [row | {"question_id": 2, "label": {}}])
    split = load_splits(tmp_path)["validation"]
    assert split.table["image_id"].to_pylist() == ["42", "42"]
    scored = split.result(["dog", "dog"])
    assert (scored["accuracy"], scored["rule"]) == (pytest.approx(15), "soft-scores")


TABLES = {
    "plain.csv": as_csv(ROWS),
    "tabs.tsv": as_csv(ROWS, "\t"),
    "semicolons.csv": as_csv(ROWS, ";"),
    "windows.csv": "\ufeff" + as_csv(ROWS).replace("\n", "\r\n"),
    "titled.csv": "My questions, 2026\n\n" + as_csv(ROWS).replace("\n", "\n,,,\n\n"),
    "header.csv": as_csv(ROWS).replace(
        "question_id,image_id,question,answers", "Question ID, IMAGE_ID , Question,Answers"
    ),
    "numbered.csv": as_csv(
        [{k: r[k] for k in list(r)[:3]} | {f"answer_{i}": a for i, a in enumerate(r["answers"])} for r in ROWS]
    ),
    "floats.csv": as_csv(
        [row | {"image_id": float(row["image_id"]), "question_id": float(row["question_id"])} for row in ROWS]
    ),
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "lines.json": "\n".join(map(json.dumps, ROWS)),
    "packed.csv.gz": as_csv(ROWS),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(name, tmp_path):
    assert plain(load_questions(write(tmp_path / name, TABLES[name]))["train"]) == EXPECTED


def test_answers_stay_the_text_that_they_are(tmp_path):
    rows = [{"image": "a.jpg", "question": "What?", "answer": answer} for answer in ODD_ANSWERS]
    assert load_questions(write(tmp_path / "a.csv", as_csv(rows)))["train"]["answers"] == [[a] for a in ODD_ANSWERS]
    lines = "\n".join(f'{{"image": "a", "question": "What?", "answer": {raw}}}' for raw in ("2", "2.50", "true"))
    assert load_questions(write(tmp_path / "a.jsonl", lines))["train"]["answers"] == [["2"], ["2.50"], ["true"]]


TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc"], include_characters="\n"), min_size=1, max_size=12)


@given(
    st.lists(st.tuples(TEXT, TEXT).filter(lambda pair: pair[1].strip()), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_csv_and_json(tmp_path_factory, pairs, delimiter):
    folder = tmp_path_factory.mktemp("text")
    rows = [{"image": n, "question": question, "answer": answer} for n, (question, answer) in enumerate(pairs)]
    for path in write(folder / "a.csv", as_csv(rows, delimiter)), write_jsonl(folder / "a.jsonl", rows):
        found = [(row["question"], *row["answers"]) for row in load_splits(path)["train"].table.to_pylist()]
        assert found == [(question.strip(), answer.strip()) for question, answer in pairs]


def test_mapped_columns_splits_and_groups(tmp_path):
    text = (
        "Bild;Frage;Antwort;Split;group\na.png;Is it?;yes;Train;\nb.png;Why?;rain;TEST;g\nb.png;How come?;rain;test;g\n"
    )
    path = write(tmp_path / "all.csv", text)
    with pytest.raises(UpdnError, match="no question column among Bild, Frage"):
        load_questions(path)
    data = load_questions(path, {"image": "bild", "question": "Frage", "answer": "Antwort", "group": "group"})
    assert {name: split["question"][:] for name, split in data.items()} == {
        "train": ["Is it?"], "test": ["Why?", "How come?"], "ori": ["Why?"], "rep": ["How come?"]
    }  # fmt: skip


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"image": 1, "question": "a", "answer": "b"}\n{"image": 1,\n', r"a\.jsonl, line 2.*broken JSON"),
        ("a.json", '[{"image": 1,\n "question" "a"}]', r"a\.json, line 2.*broken JSON"),
        ("a.json", "", "empty"),
        ("a.json", "[]", "no questions"),
        ("a.json", "<!DOCTYPE html><p>404", "web page"),
        ("a.json", "[1]", "record 1: expected an object"),
        ("a.csv", "image,question,answer\n1,Red, or blue?,red\n", "line 2: 4 cells"),
        ("a.csv", 'image,question,answer\n1,"Open,red\n2,b,c\n', "line 2: broken quoting"),
        ("a.csv", "image,question,answer\n1,a,b\n2,a,\n", "line 3: no answer"),
        ("a.csv", "image,question,answer\n,a,b\n", "line 2: no image id"),
        ("a.csv", "id,image,question,answer\n1,1,a,b\n1,2,a,b\n", r"line 3: question id 1 is also .*line 2"),
        ("a.csv", "image,question,answers\n1,a,red|blue\n", "one answer or several"),
        ("a.csv", "image,question,answers\n1,a,['red' ... 'blue']\n", "not a whole list of answers"),
        ("a.csv", "image,question,answer,Answer\n1,a,b,c\n", "2 columns could be the answers"),
        ("a.csv", "image,question,answer,split\n1,a,b,later\n", "line 2: the split must be"),
        ("a.csv", b"\0\1\2 no text", "not text in UTF-8"),
        ("a.csv", f"image,question,answer\n1,{'a' * 10_001},b\n", "line 2: the question is over the limit"),
        ("a.csv", f"image,question,answer\n1,a,{'b' * 10_001}\n", "line 2: an id or an answer is over the limit"),
        ("a.json", [{"image": 1, "question": "a", "answers": ["b"] * 1001}], "over the limit of 1,000 answers"),
        ("a.csv", "image,question,answer\n1,,b\n2,,b\n", "line 2: the question is empty"),
        (
            "a.json",
            '[{"image": 1, "question": "a", "answer": "b"}, {"image": 1, "question": "a", "answer": NaN}]',
            "no ans",
        ),
        ("a.parquet", "not parquet", "not a whole Parquet"),
        ("a.xlsx", "x", "not a whole Excel workbook"),
        ("a.doc", "x", "must be in one of"),
    ],
)
def test_bad_files_name_their_fault(name, content, message, tmp_path):
    with pytest.raises(UpdnError, match=message):
        load_questions(write(tmp_path / name, content))


def test_image_keys():
    assert {image_key(name) for name in (42, "42", "0042.PNG", "val\\COCO_val2014_000000000042.jpg")} == {"42"}
    assert [image_key(name) for name in ("left_001.jpg", "right_001", "1.2.3", "0")] == [
        "left_001",
        "right_001",
        "1.2.3",
        "0",
    ]


def test_types_are_derived_from_the_training_questions_alone(tmp_path):
    write_jsonl(
        tmp_path / "train.jsonl", [row | {"question_type": "PRES", "answer_type": "OPEN"} for row in records(range(12))]
    )
    asked = ["What color is the zebra?", *["Why is that so?"] * 20]
    write_jsonl(tmp_path / "test.jsonl", [{"image_id": 1, "question": text, "answer": "two"} for text in asked])
    data = load_questions(tmp_path)
    assert data["train"]["question_type"][:3] == ["what color is the", "which color does this", "is the"]
    assert data["train"]["answer_type"][:3] == ["other", "other", "yes/no"]
    assert data["test"]["question_type"][:2] == ["what color is the", "none of the above"]


def test_openings_can_be_given(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ROWS)
    typed = load_questions(path, openings=["is it", "what", "what color"])["train"]
    assert typed["question_type"] == ["what color", "is it", "none of the above"]
    assert typed.column_names == load_questions(path)["train"].column_names


def test_the_cache_is_used_and_never_stale(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(loading, "_CACHE_FROM", 1)
    monkeypatch.setenv("UPDN_CACHE", str(tmp_path / "cache"))
    rows = [
        {"image": 1, "question": text, "answers": ["yes"] * 3, "difficult_direct_answer": False} for text in ("A?", "")
    ]
    path = write_jsonl(tmp_path / "val.jsonl", rows)

    def load():
        caplog.clear()
        split = load_splits(path, skip_bad=True)["validation"]
        assert (split.rule, split.numbered, split.skipped, split.trainable) == ("a-okvqa", 2, 1, True)
        assert "line 2: the question is empty" in caplog.text
        return split.table

    first = load()
    with monkeypatch.context() as patch:
        patch.delattr(loading, "_read_splits")
        assert load() == first
    (damaged,) = (tmp_path / "cache").rglob("*.arrow")
    damaged.unlink()
    damaged.write_text("cut")
    assert load() == first
    with pytest.raises(UpdnError, match="--skip-bad"):
        load_splits(path)
    path.write_text(path.read_text().replace("yes", "yep"))
    assert load()["answers"].to_pylist() == [["yep"] * 3]


def parquet(rows):
    content = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), content)
    return content.getvalue()


def test_parquet_shards_here_and_on_the_hub(tmp_path, hub):
    rows = [
        row | {"answers": [{"answer": a} for a in row["answers"]], "image": {"bytes": b"x", "path": None}}
        for row in ROWS
    ]
    shards = {
        "validation-00000-of-00002.parquet": parquet(rows[:2]),
        "validation-00001-of-00002.parquet": parquet(rows[2:]),
    }
    for name, content in shards.items():
        write(tmp_path / "local" / "data" / name, content)
    assert plain(load_questions(tmp_path / "local")["validation"]) == EXPECTED
    hub.files["lab/vqa"] = shards
    code = "import json, updn; split = updn.load_questions('lab/vqa')['validation']; "
    code += f"print(json.dumps(split.select_columns({list(ROWS[0])}).to_list()))"
    assert json.loads(python("-c", code, env=hub.env).stdout) == EXPECTED


def test_hub_splits_and_configs_load_or_are_listed_and_files_come_once(hub):
    rows = [row | {"image": {"bytes": b"x", "path": None}} for row in ROWS]
    configs = [
        {"config_name": name, "data_files": [{"split": split, "path": f"{split}.parquet"} for split in splits]}
        for name, splits in {"coco": ["train2014", "val2014"], "odd": ["testA", "testB"]}.items()
    ]
    hub.files["lab/two"] = {f"{split}.parquet": parquet(rows) for split in ("train2014", "val2014", "testA", "testB")}
    hub.files["lab/two"]["README.md"] = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
    code = """
import fsspec, pytest, updn
from huggingface_hub import constants
from updn.data.tables.finding import hub_files

with pytest.raises(updn.UpdnError, match="as in lab/two:coco: coco, odd"):
    updn.load_questions("lab/two")
with pytest.raises(updn.UpdnError, match="--split: testA, testB"):
    updn.score([], "lab/two:odd")
assert list(updn.load_questions("lab/two:coco")) == ["train", "validation"]
file = hub_files("lab/two:coco")[0]
content = file.read()
constants.HF_HUB_OFFLINE, fsspec.open = True, None
assert file.read() == file.seeker().read() == content
"""
    python("-c", code, env=hub.env)


@pytest.mark.parametrize("name", ["vqav2", "vqa-cp-v2"])
def test_official_downloads(name, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("UPDN_MIRROR", hub.url)
    monkeypatch.setenv("UPDN_CACHE", str(tmp_path / "cache"))
    for split in ("Train", "Val") if name == "vqav2" else ("train", "test"):
        for kind, content in zip(("questions", "annotations"), official(ROWS), strict=True):
            if name == "vqav2":
                archive = write(tmp_path / f"v2_mscoco_{split.lower()}2014_{kind}.zip", {kind: content})
                hub.plain[f"/v2_{kind.title()}_{split}_mscoco.zip"] = archive.read_bytes()
            else:
                hub.plain[f"/vqacp_v2_{split}_{kind}.json"] = json.dumps(content).encode()
    last, content = hub.plain.popitem()
    with pytest.raises(
        UpdnError,
        match=f"(visualqa|umontreal).* put them in {tmp_path}/cache/data/{name}.*: {last[1:]}",
    ):
        load_questions(name)
    hub.plain[last] = b"<html>Sign in</html>"
    with pytest.raises(UpdnError, match="error page"):
        load_questions(name)
    hub.plain[last] = content
    assert [plain(split) for split in load_questions(name).values()] == [EXPECTED] * 2
    hub.plain.clear()
    assert len(load_questions(name)) == 2


def test_real_files(real_data):
    data = {name: load_splits(real_data / name) for name in ("vqa-rad", "vqav2-mini", "vqa-cp-mini")}
    # Runs of 0.1.0 recorded these.
    recorded = ["cf3a5ee1b9ae299f", "20781bd39c8bd0e9", "a441c8b8c54d0181"]
    assert [splits["train"].hash for splits in data.values()] == recorded
    sizes = {name: {split: len(table) for split, table in tables.items()} for name, tables in data.items()}
    assert sizes == {
        "vqa-rad": {"train": 1797, "test": 451, "ori": 108, "rep": 110},
        "vqav2-mini": {"train": 693, "validation": 3454, "test": 262},
        "vqa-cp-mini": {"train": 15598, "test": 8883},
    }
