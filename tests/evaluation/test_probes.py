"""Probes and controls, against values worked out by hand."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from helpers import python, write_jsonl

import updn
from updn import UpdnError
from updn.data.predictions import Predictions
from updn.data.split import Split
from updn.data.tables.loading import load_splits
from updn.evaluation.probes import consensus, keywords, probe, question_type_figures, relative_gain
from updn.inference.answerer import Answerer


def test_the_papers_own_examples():
    figures = question_type_figures(65.75, 39.52)
    assert (round(figures["percent_acc"], 1), round(figures["gap"], 2)) == (60.1, 26.23)
    assert round(relative_gain(57.21, 54.27), 2) == 5.42


def test_consensus():
    groups = [[1, 0.3, 0, 1], [1, 0], [1]]
    assert [consensus(groups, k) for k in (1, 2, 3, 4)] == pytest.approx([75, 25, 25, 0])


def test_keywords_keep_their_order():
    assert keywords("Is the man's red hat on a very big table?") == "man red hat big table"
    assert keywords("What is this?") == keywords("") == ""


def test_intervals_resample_images_not_questions():
    def width(images):
        table = pa.table(
            {"image_id": list(map(str, images)), "answer_type": ["other"] * 4000, "question_type": ["a"] * 4000}
        )
        low, high = Split("test", table).intervals(np.arange(4000) // 40 % 2)["by_answer_type"]["other"]
        return high - low

    assert width(np.arange(4000)) == pytest.approx(2 * 1.96 * 50 / 4000**0.5, rel=0.12)
    assert width(np.arange(4000) // 40) == pytest.approx(2 * 1.96 * 50 / 100**0.5, rel=0.12)


@pytest.fixture
def data(tmp_path):
    for split, answers in (
        ("train", "yes yes yes no red red red blue blue pink"),
        ("test", "no no no yes pink pink red"),
    ):
        rows = [
            {"image_id": n, "answer": answer, "question_type": kind, "question": f"{kind} it"}
            for n, answer in enumerate(answers.split())
            for kind in ["is" if answer in ("yes", "no") else "what color"]
        ]
        write_jsonl(tmp_path / "data" / f"{split}.jsonl", rows)
    return tmp_path / "data"


def test_score_gives_the_controls_without_torch(data, tmp_path):
    (tmp_path / "answers.json").write_text(json.dumps([{"question_id": n, "answer": "No."} for n in range(7)]))
    code = "import sys, updn.cli; status = updn.cli.main(sys.argv[1:]); sys.exit(status or 'torch' in sys.modules)"
    entry = json.loads(python("-c", code, "score", tmp_path / "answers.json", "--data", data, "--json").stdout)
    assert entry["by_answer_type"] == {"yes/no": 75, "other": 0} and entry["count"] == 7
    controls = {name: scores["accuracy"] * 7 / 100 for name, scores in entry["controls"].items()}
    assert controls == pytest.approx({"prior": 2, "inverse_prior": 5, "coin_toss": 3})


def test_wrong_question_ids_are_counted(data):
    with pytest.raises(UpdnError, match=r"4 missing .*1 repeated .*2 unknown"):
        updn.score([{"question_id": n, "answer": "no"} for n in (0, 0, 1, "2", 8, 9)], data)


def test_the_gap_is_what_the_rest_of_the_question_adds(data):
    class Reader(Answerer):
        """Says "no" and "pink" to whole questions, and "yes" and "red" to their openings."""

        def answer(self, questions, images, request=None):
            said = {"is it": "no", "what color it": "pink", "is": "yes", "what color": "red"}
            answers = Predictions.blank(len(questions), 1)
            answers.ranked[:, 0] = [said[text] for text in questions["question"].to_pylist()]
            return answers

    split = load_splits(data)["test"]
    figures = probe(Reader(), None, split, Reader().answer(split.table, None).answers)
    assert figures["question_type_only"] == pytest.approx({"accuracy": 200 / 7, "percent_acc": 40, "gap": 300 / 7})
    assert figures["over_swapped"]["difference"] == 0 and "keyword_similarity" not in figures


def test_probes_show_what_a_model_uses_and_score_agrees(run, world, cli, tmp_path):
    shared = "--data", world.data, "--json"
    probed = json.loads(
        cli("evaluate", run, *shared, "--features", world.extracted, "--probes", "--predictions", tmp_path / "a.json")
    )
    assert probed["swapped_images"]["by_answer_type"]["other"] < 50 < 95 < probed["by_answer_type"]["other"]
    rephrased = probed["rephrasings"]
    assert (rephrased["groups"], rephrased["ori"]["mean_length"], rephrased["rep"]["mean_length"]) == (20, 5, 6)
    assert sum(rephrased["similarity"]["histogram"]) == 20 and probed["keyword_similarity"]["count"] == 60

    model, processor = updn.load_model(run)
    texts = updn.load_questions(world.data)["test"]["question"][:]
    encoded = model(**processor(text=texts, images=world.photos / "0.png")).question_embeds.detach()
    encoded = encoded / encoded.norm(dim=1, keepdim=True)
    assert rephrased.pop("similarity")["mean"] == pytest.approx(
        (encoded[::3] * encoded[1::3]).sum(1).mean().item(), abs=0.01
    )

    scored = json.loads(cli("score", tmp_path / "a.json", *shared))
    assert all(scored[name] == probed[name] for name in ("accuracy", "by_question_type", "intervals", "rephrasings"))
    saved = run / "private" / "predictions"
    assert (
        json.loads(cli("score", saved / "rep.json", "--originals", saved / "ori.json", *shared))["rephrasings"]
        == rephrased
    )
    assert "CS(2)" in cli("evaluate", run, "--data", world.data, "--features", world.extracted, "--probes")


def test_a_split_without_answers_gets_predictions(run, world, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "test.jsonl", [{"question_id": 7, "image_id": 61, "question": "What color is the cup?"}])
    command = "evaluate", run, "--data", "test.jsonl", "--features", world.extracted
    cli(*command)
    assert json.loads((tmp_path / "test-predictions.json").read_text()) == [{"question_id": 7, "answer": "green"}]
    assert "--overwrite" in cli(*command, fails=True)


def test_evaluate_writes_the_named_format_and_never_over_an_input(run, world, cli, tmp_path):
    data = shutil.copytree(world.data, tmp_path / "data")
    command = "evaluate", run, "--data", data, "--features", world.extracted, "--overwrite", "--predictions"
    cli(*command, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()[:2] == ["question_id,answer", "600,red"]
    for read in data / "test.jsonl", run / "config.json", run / "model.safetensors":
        assert "is an input" in cli(*command, read, fails=True)
    assert (data / "test.jsonl").read_bytes() == (world.data / "test.jsonl").read_bytes()


def test_evaluate_skips_bad_photos_only_when_asked(run, world, cli, tmp_path):
    photos = shutil.copytree(world.photos, tmp_path / "photos")
    (photos / "60.png").unlink()
    (photos / "61.png").write_text("Not a photo.")
    (tmp_path / "ids.json").write_text("[600, 620, 621]")
    command = "evaluate", run, "--data", world.data, "--images", photos, "--slice", f"mine={tmp_path / 'ids.json'}"
    assert "--skip-bad" in cli(*command, fails=True)
    assert "is an input" in cli(*command, "--predictions", photos / "0.png", "--overwrite", fails=True)
    entry = json.loads(cli(*command, "--skip-bad", "--probes", "--json", "--rule", "exact"))
    assert (entry["count"], entry["without_image"], entry["slices"]["mine"]["count"]) == (54, 6, 2)
    assert entry["rule"] == "exact" and entry["coverage"][-1]["accuracy"] == pytest.approx(entry["accuracy"])
