"""`updn predict`, from files and from tables in memory."""

import csv
import json
import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
from helpers import color_of, photo

import updn

COLOR = "What color is the cup?"
ADDED = ["prediction", "confidence", "abstain", "note"]
ROWS = [
    ["007", "61.png", COLOR, "=1+1"],
    ["2", "gone.png", COLOR, ""],
    ["3", "60.png", "???", ""],
    ["4", "broken.png", COLOR, ""],
    ["5", "", COLOR, ""],
    ["6", "60.png", "Welche Farbe hat sie?", ""],
    ["007", "62.png", COLOR, 'a, "b"\nc'],
]


@pytest.fixture
def command(run, world, tmp_path):
    photos = shutil.copytree(world.photos, tmp_path / "photos")
    (photos / "broken.png").write_text("Not a photo.")
    with (tmp_path / "in.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["case", "Image", "Question", "note"], *ROWS])
    return "predict", run, "--data", tmp_path / "in.csv", "--images", photos, "--output"


def test_every_row_comes_back_in_order(command, cli, tmp_path):
    cli(*command, tmp_path / "out.csv", "--min-confidence", 0)
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8-sig") as stream:
        header, *rows = csv.reader(stream)
    assert header == ["case", "Image", "Question", "input_note", *ADDED]
    assert [row[:4] for row in rows] == [[*ROWS[0][:3], "'=1+1"], *ROWS[1:]]
    assert [row[4] for row in rows[:5]] == ["green", "", "", "", ""] and rows[6][4] == "blue"
    assert [row[6].lower() for row in rows] == ["false", *["true"] * 5, "false"]
    for row, reason in zip(
        rows[1:], ["no photo", "no words", "not a photo", "No image", "does not know"], strict=False
    ):
        assert reason in row[7]


def test_the_suffix_names_the_format(command, cli, tmp_path):
    for name in "out.jsonl", "out.parquet":
        cli(*command, tmp_path / name, "--top-k", 2, "--answers", "Red,blue,green", "--limit", 2)
    table = pd.read_parquet(tmp_path / "out.parquet")
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert first == table.iloc[0].to_dict() and first["input_note"] == "=1+1"
    assert first["prediction"] == "green" and first["prediction_2"] in ("Red", "blue")
    assert first["confidence"] > first["confidence_2"] and (second["prediction"], second["confidence"]) == ("", None)
    assert "must end in" in cli(*command, tmp_path / "out.txt", fails=True)


def test_nothing_is_replaced_unasked(command, cli, tmp_path):
    (tmp_path / "out.csv").write_text("mine")
    assert "--overwrite" in cli(*command, tmp_path / "out.csv", fails=True)
    assert "is an input" in cli(*command, tmp_path / "in.csv", "--overwrite", fails=True)
    assert (tmp_path / "out.csv").read_text() == "mine"
    for _ in range(2):
        cli(*command, tmp_path / "photos" / "out.csv", "--overwrite")


@pytest.mark.parametrize("name", ["gone.png", "broken.png"])
def test_the_status_says_when_no_row_is_answered(command, cli, tmp_path, name):
    (tmp_path / "in.csv").write_text(f"image,question\n{name},What?\n")
    assert name in cli(*command, tmp_path / "out.csv", fails=True)
    assert name in pd.read_csv(tmp_path / "out.csv")["note"][0]


def test_a_table_may_give_paths_from_its_own_folder(command, run, tmp_path):
    (tmp_path / "in.csv").write_text(f"image,question\nphotos/61.png,{COLOR}\n{tmp_path}/photos/60.png,{COLOR}\n")
    assert updn.predict(run, tmp_path / "in.csv")["prediction"].tolist() == ["green", "red"]


def test_a_dataframe_keeps_its_index_and_may_hold_photos(run, world):
    path = world.photos / "62.png"
    held = [photo(60), np.array(photo(61)), path.read_bytes(), path, None, b"junk"]
    frame = pd.DataFrame({"image_id": 0, "image": held, "question": COLOR, "mine": [1, "a"] * 3}, index=list("fedcbb"))
    found = updn.predict(run, frame)
    assert found["prediction"].to_dict() == {"f": "red", "e": "green", "d": "blue", "c": "blue", "b": ""}
    assert list(found) == [*frame, *ADDED] and found["image"].iloc[0] is held[0] and "row 6" in found["note"].iloc[5]
    (asked,) = updn.ask(run, held[0], COLOR)
    assert found["confidence"].iloc[0] == pytest.approx(asked["answers"][0]["score"], abs=0.02)
    named = updn.predict(run, pd.DataFrame({"image_id": [61, None, 60], "question": COLOR}), world.photos)
    assert named["prediction"].tolist() == ["green", "", "red"]


def test_a_dataset_gives_a_dataset(run, others):
    rows = datasets.Dataset.from_dict({"image": [photo(n) for n in range(4)], "question": [COLOR] * 4}).select(
        [3, 1, 2]
    )
    found = updn.predict(run, rows)
    assert found["prediction"][:] == [color_of(n) for n in (3, 1, 2)] and found[0]["image"].size == (64, 48)
    assert set(updn.predict(others["vilt"], rows)["note"]) == {"The confidence is uncalibrated."}


def test_predictions_can_be_evaluated(run, world, tmp_path, cli):
    data = "--data", world.data / "test.jsonl"
    cli("predict", run, *data, "--features", world.extracted, "--output", tmp_path / "out.csv")
    model = json.loads(cli("evaluate", run, *data, "--features", world.extracted, "--json"))
    filed = json.loads(cli("evaluate", tmp_path / "out.csv", *data, "--probes", "--json"))
    assert filed["accuracy"] == model["accuracy"] and "swapped_images" not in filed and "intervals" in filed
    assert filed["calibration"]["ece"] == pytest.approx(model["calibration"]["ece"], abs=1e-4)
    assert json.loads(cli("evaluate", tmp_path / "out.csv", *data, "--limit", 5, "--json"))["count"] == 5
