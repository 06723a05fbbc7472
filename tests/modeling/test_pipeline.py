"""The processor and the pipeline."""

import base64

import pytest
import torch
from datasets import Dataset
from helpers import color_of, photo, tiny_model
from transformers import pipeline
from transformers.pipelines.pt_utils import KeyDataset

from updn import UpdnError
from updn.modeling.pipeline import best_first
from updn.modeling.processor import split_words

QUESTION = "What color is the ball?"


@pytest.fixture(scope="module")
def vqa(run):
    return pipeline("updn-vqa", model=str(run), device="cpu")


def best(results):
    return [answers[0]["answer"] for answers in results]


def test_words_are_split_as_glove_splits_them():
    assert (
        split_words("What’s the MAN's T-shirt?  Isn't it 'red'") == "what 's the man 's t shirt is n't it red".split()
    )


@pytest.mark.parametrize(("variant", "special"), [("gru", 0), ("bert", 2)])
def test_empty_unknown_long_and_special_questions(variant, special, checkpoints):
    _, processor = tiny_model(variant, checkpoints)
    tokens = processor.tokenize(["", "zebra", "red " * 30, "red [PAD] [SEP]", "red " * 14])
    ids, lengths = tokens.inputs["input_ids"], tokens.inputs["attention_mask"].sum(1)
    assert tokens.unknown[[0, 1, 2, 4]].tolist() == [1, 1, 0, 0]
    assert torch.equal(ids[0], ids[1]) and lengths[0] == 1 + special
    assert lengths[2] == processor.max_question_length and tokens.cut.tolist() == pytest.approx(
        [0, 0, 1 - (lengths[2].item() - special) / 30, 0, 0]
    )
    assert processor.tokenizer.pad_token_id not in ids[3, : lengths[3]]


def test_one_question(vqa, world):
    path = world.photos / "61.png"
    answers = vqa(image=photo(61), question=QUESTION)
    assert len(answers) == 5 and answers[0]["answer"] == color_of(61) and set(answers[0]) == {"answer", "score"}
    logits = vqa.model(**vqa.processor(text=[QUESTION], images=[photo(61)])).logits
    assert answers[0]["score"] == pytest.approx(vqa.model.confidence(logits).max().item())
    for image in path, str(path), base64.b64encode(path.read_bytes()).decode():
        assert vqa(image, QUESTION, top_k=2) == vqa({"image": image, "question": QUESTION})[:2] == answers[:2]


def test_a_url(vqa, world, hub):
    hub.plain["/photo.png"] = (world.photos / "61.png").read_bytes()
    assert vqa(f"{hub.url}/photo.png", QUESTION) == vqa(photo(61), QUESTION)
    with pytest.raises(UpdnError, match="Could not get the photo"):
        vqa(f"{hub.url}/gone.png", QUESTION)


@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_many_questions(vqa, batch_size):
    photos, colors = [photo(n) for n in (60, 61, 62)], [color_of(n) for n in (60, 61, 62)]
    rows = [{"image": one, "question": QUESTION} for one in photos]
    for inputs in rows, (row for row in rows), Dataset.from_list(rows):
        assert best(vqa(inputs, batch_size=batch_size)) == colors
    assert best(vqa(KeyDataset(Dataset.from_list(rows), "image"), QUESTION, batch_size=batch_size)) == colors
    assert best(vqa(photos[0], [QUESTION] * 2, batch_size=batch_size)) == colors[:1] * 2
    assert best(vqa(image=photos, question=[QUESTION] * 2, batch_size=batch_size)) == colors * 2


def test_bad_calls_are_explained(vqa, checkpoints):
    with pytest.raises(UpdnError, match="question is empty"):
        vqa(photo(0), " ? ")
    with pytest.raises(UpdnError, match="not topk"):
        vqa(photo(0), QUESTION, topk=1)
    with pytest.raises(UpdnError, match='"question"'):
        vqa(photo(0))
    with pytest.raises(UpdnError, match="3 questions and 2 images"):
        vqa.processor(text=["a", "b", "c"], images=[photo(0), photo(1)])
    with pytest.raises(UpdnError, match=r"imported 'bottom-up' features .* can't be extracted from a photo"):
        tiny_model("gru", checkpoints)[1](text="what", images=photo(0))


def test_an_answer_says_what_the_model_did_not_read(vqa):
    assert "does not know 20% of" in vqa(photo(0), "What color is the okapi?")[0]["note"]
    assert "did not read 50%" in vqa(photo(0), "what color " * 256)[0]["note"]
    assert "note" not in vqa(photo(0), "what color " * 100)[0]


def test_tied_answers_come_in_one_order_for_any_top_k():
    logits = torch.randint(3, (20, 500)).float()
    for top_k in 1, 5, 600:
        assert torch.equal(best_first(logits, top_k), logits.argsort(dim=1, descending=True, stable=True)[:, :top_k])
