"""`updn ask`."""

import json
import shutil

import pytest
from PIL import Image

import updn

QUESTIONS = ["What color is the cup?", "Which color does this <b>cup</b> have $x^$?"]


def test_ask_answers_and_plots(run, world, tmp_path, cli):
    results = json.loads(cli("ask", run, world.photos / "61.png", *QUESTIONS, "--plot", tmp_path / "a.png", "--json"))
    assert [one["question"] for one in results] == QUESTIONS and results[0]["answers"][0]["answer"] == "green"
    assert Image.open(tmp_path / "a.png").width == 960
    assert cli("ask", run, world.photos / "60.png", QUESTIONS[0]).splitlines()[1].endswith("red")


def test_ask_explains_bad_input(run, world, options, tmp_path, cli):
    photo = world.photos / "0.png"
    assert "question is empty" in cli("ask", run, photo, " ", fails=True)
    assert "gone.jpg: no such file" in cli("ask", run, tmp_path / "gone.jpg", "What?", fails=True)
    assert "is an input" in cli("ask", run, photo, "What?", "--plot", photo, fails=True)
    assert "--top-k must be a whole" in cli("ask", run, photo, "What?", "--top-k", 0, fails=True)
    for top_k in 2.5, True, None, "2":
        with pytest.raises(updn.UpdnError, match="must be a whole number"):
            updn.ask(run, photo, "What?", top_k=top_k)
    assert "not a saved model" in cli("ask", tmp_path, photo, "What?", fails=True)
    updn.train(**options, output=tmp_path / "imported")
    assert "can't be extracted from a photo" in cli("ask", tmp_path / "imported", photo, "What?", fails=True)


def test_a_plot_replaces_only_a_plot(run, world, tmp_path, cli):
    command = "ask", run, world.photos / "61.png", QUESTIONS[0], "--plot"
    for name in "a.png", "a.jpg":
        shutil.copy(world.photos / "0.png", tmp_path / name)
        assert "--overwrite" in cli(*command, tmp_path / name, fails=True)
        assert Image.open(tmp_path / name).width == 64
        cli(*command, tmp_path / name, "--overwrite")
        cli(*command, tmp_path / name)
        assert Image.open(tmp_path / name).width == 480
    again = "ask", run, tmp_path / "a.png", QUESTIONS[0], "--plot", tmp_path / "a.png", "--overwrite"
    assert "is an input" in cli(*again, fails=True)
    assert "Unknown format" in cli(*command, tmp_path / "a.txt", fails=True)


def test_ask_says_what_the_model_could_not_read(run, world, cli):
    photo = world.photos / "61.png"
    plain, foreign, long = updn.ask(
        run, photo, [QUESTIONS[0], "Welche Farbe hat sie?", "cup " * 2000], min_confidence=0
    )
    assert (plain["abstain"], plain["note"]) == (False, "")
    assert foreign["abstain"] and "does not know" in foreign["note"]
    assert long["abstain"] and "too long" in long["note"]
    assert "Abstain" in cli("ask", run, photo, QUESTIONS[0], "--min-confidence", 1)


def test_ask_chooses_among_given_answers(run, world, cli):
    command = "ask", run, world.photos / "61.png", QUESTIONS[0], "--answers"
    (reply,) = json.loads(cli(*command, "Red, blue", "--json"))
    assert {one["answer"] for one in reply["answers"]} == {"Red", "blue"}
    assert "'teal' is not one" in cli(*command, "red,teal", fails=True)


def test_a_model_without_calibration_is_marked(run_copy, world, cli):
    command = "ask", run_copy, world.photos / "61.png", QUESTIONS[0]
    assert "uncalibrated" not in cli(*command)
    config = json.loads((run_copy / "config.json").read_text())
    (run_copy / "config.json").write_text(json.dumps(config | {"calibration": None}))
    assert "uncalibrated" in cli(*command) and json.loads(cli(*command, "--json"))[0]["calibrated"] is False
