"""Other people's models behind the Answerer, on tiny stand-ins."""

import json
import shutil

import pyarrow as pa
import pytest
import torch
import transformers
from helpers import photo
from PIL import Image

import updn
from updn.data.inputs import GivenPhotos
from updn.inference.answerer import Request
from updn.inference.hub_models import INSTRUCTION, MAX_NEW_TOKENS, HubAnswerer, tidy_answer
from updn.inference.loading import open_answerer

QUESTIONS = ["What color is the cup?", "Is it red?", "How many of the hat are there here?"]
KINDS = ["vilt", "blip", "smolvlm"]


def answer(answerer, questions, **request):
    table = pa.table({"image_id": ["a"] * len(questions), "question": questions})
    return answerer.answer(table, GivenPhotos({"a": lambda: photo(1, (32, 32))}), Request(**request))


def plainly(kind, folder, question):
    """The answer by the model's own documented code, to one question alone."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model = getattr(transformers, json.loads((folder / "config.json").read_text())["architectures"][0])
    model, options = model.from_pretrained(folder), {}
    if kind == "smolvlm":
        question, options = f"<image>{question}\n{INSTRUCTION} <end_of_utterance> ", {"size": {"longest_edge": 32}}
    inputs = processor(images=photo(1, (32, 32)), text=question, return_tensors="pt", **options)
    if kind == "vilt":
        return model.config.id2label[model(**inputs).logits.argmax().item()]
    ids = model.generate(**inputs, max_new_tokens=MAX_NEW_TOKENS + 1)[0]
    return tidy_answer(
        processor.decode(ids[inputs["input_ids"].shape[1] if options else 0 :], skip_special_tokens=True)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_questions_in_a_batch_get_the_answers_that_they_get_alone(others, kind):
    answerer = open_answerer(others[kind], precision="fp32")
    together = answer(answerer, QUESTIONS)
    assert together.answers == [plainly(kind, others[kind], question) for question in QUESTIONS]
    alone = [answer(answerer, [question]).scores[0, 0] for question in QUESTIONS]
    assert together.scores[:, 0] == pytest.approx(alone, rel=1e-2, abs=0) and not together.calibrated


@pytest.mark.parametrize("kind", KINDS)
def test_answers_can_be_restricted(others, kind):
    among = ["Red", "2"] + ["green cup"] * (kind != "vilt")
    assert set(answer(open_answerer(others[kind]), QUESTIONS, among=among).answers) <= set(among)


def test_a_generated_answer_is_tidied():
    assert [tidy_answer(text) for text in (" Yes.", "2.5 M.\nQuestion: why?", "")] == ["yes", "2.5 m", ""]


def test_what_a_model_cannot_read_is_noted(others):
    found = answer(open_answerer(others["vilt"]), ["what " * 40, "Welche Farbe hat das?", QUESTIONS[0]])
    assert "did not read 75%" in found.notes()[0] and "does not know 60%" in found.notes()[1] and not found.notes()[2]
    assert found.abstain(0).tolist() == [True, True, False]
    assert not answer(open_answerer(others["smolvlm"]), ["Is <image> red?"]).faults


@pytest.mark.parametrize("kind", KINDS)
def test_evaluate_gives_every_probe_that_needs_no_embedding(others, kind, world, cli):
    command = "evaluate", others[kind], "--data", world.data, "--images", world.photos, "--limit", 6, "--probes"
    entry = json.loads(cli(*command, "--json"))
    assert (entry["count"], entry["limited_from"], entry["coco_pretrained"]) == (6, 60, True)
    assert {"controls", "intervals", "swapped_images", "question_type_only", "rephrasings"} <= entry.keys()
    assert "keyword_similarity" not in entry and not entry["calibration"]["calibrated"]
    assert "uncalibrated" in (text := cli(*command)) and "†" in text


def test_an_interrupted_job_goes_on_and_notices_a_changed_photo(others, world, tmp_path, monkeypatch):
    monkeypatch.setenv("UPDN_CACHE", str(tmp_path / "cache"))
    photos, asked, rank = shutil.copytree(world.photos, tmp_path / "photos"), [], HubAnswerer._ranked_as_json

    def counted(self, photo, request, questions):
        asked.append(questions)
        if len(asked) == 3:
            raise KeyboardInterrupt
        return rank(self, photo, request, questions)

    def evaluate():
        return updn.evaluate(others["vilt"], world.data, images=photos, limit=12)

    monkeypatch.setattr(HubAnswerer, "_ranked_as_json", counted)
    with pytest.raises(KeyboardInterrupt):
        evaluate()
    resumed = evaluate()
    assert len(asked) == 3 + 2 and evaluate() == resumed and len(asked) == 5
    Image.new("RGB", (40, 40)).save(photos / "61.png")
    evaluate()
    assert len(asked) == 6


def test_other_models_explain_what_they_need(others, world, checkpoints, tmp_path, cli):
    asking = world.photos / "0.png", "What?"
    assert "--images" in cli("evaluate", others["vilt"], "--data", world.data, "--features", world.store, fails=True)
    assert "does not answer questions" in cli("ask", checkpoints / "bert", *asking, fails=True)
    config = {"model_type": "mine", "auto_map": {"AutoModelForImageTextToText": "mine.Mine"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "--trust-remote-code" in cli("ask", tmp_path, *asking, fails=True)


def test_the_callers_random_numbers_are_left_alone(others):
    answerer = open_answerer(others["vilt"])
    state = torch.get_rng_state()
    answer(answerer, QUESTIONS)
    assert torch.equal(state, torch.get_rng_state())
