"""Grounding, on a tiny random SigLIP."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import ANSWERS, TINY, photo, records, tiny_model, write_jsonl
from safetensors.torch import load_file

import updn
from updn.factory.creation import load_model
from updn.factory.families import EMBEDDINGS_CACHE
from updn.factory.fine_tuning import with_new_answers
from updn.modeling.extractors import RegionExtractor, extractor_origin
from updn.modeling.processor import TextTower

SECRET = "wolfeschlegel"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, checkpoints):
    """A run with no variant named, where one image's question has a word of its own."""
    root, rows = tmp_path_factory.mktemp("grounded"), records(range(80))
    rows[0]["question"] = f"What color is the {SECRET}?"
    data = write_jsonl(root / "train.jsonl", rows)
    updn.train(data=data, features=checkpoints / "shared", output=root / "run", batch_size=16, set=TINY)
    return root / "run"


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The texts that reach the text tower, with an empty cache."""
    texts, call = [], TextTower.__call__
    monkeypatch.setenv("UPDN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(TextTower, "__call__", lambda tower, new: texts.extend(new) or call(tower, new))
    return texts


def test_the_first_region_is_siglips_own_embedding_of_the_photo(checkpoints):
    folder = checkpoints / "siglip"
    extractor = RegionExtractor(extractor_origin(str(folder)), folder)
    pixels = [extractor.pixels(photo(image)) for image in (0, 1)]
    extractor.batch_size = 2
    features, boxes = extractor(pixels)[1]
    vision = transformers.SiglipModel.from_pretrained(folder).vision_model
    output = vision(pixels[1][None])
    corner = vision.head(output.last_hidden_state[:, [10, 11, 22, 23]])  # The top right 2 × 2 of 12 × 12 patches.
    assert (
        torch.cosine_similarity(features[[0, 6], 64:].float(), torch.cat([output.pooler_output, corner])).min() > 0.999
    )
    assert features.shape == (37, 128) and boxes[0].tolist() == [0, 0, 1, 1]
    assert boxes[6].tolist() == pytest.approx([5 / 6, 0, 1, 1 / 6])


def test_a_siglip_without_its_tokenizer_gives_plain_features(checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints / "siglip", tmp_path / "siglip", ignore=shutil.ignore_patterns("tokenizer*"))
    origin = extractor_origin(str(folder))
    extractor = RegionExtractor(origin, folder)
    assert "shared" not in origin and extractor([extractor.pixels(photo(0))])[0][0].shape == (36, 128)


def test_it_is_the_default_and_learns_to_see(trained):
    record = json.loads((trained / "results.json").read_text())
    assert record["variant"] == "grounded" and record["splits"]["holdout"]["by_answer_type"]["other"] == 100


def test_it_needs_the_shared_space(options, tmp_path):
    for asked in {"variant": "grounded"}, {"set": {"grounded": True}}:
        with pytest.raises(updn.UpdnError, match=r"shared image-text space.*--extractor google/siglip2"):
            updn.train(**options | asked, output=tmp_path / "run")


def test_only_an_unknown_word_loads_the_text_tower_and_only_once(trained, embedded):
    model, processor = load_model(trained)
    processor(text="What color is the BALL?", images=photo(0))
    assert "text_tower" not in vars(processor)
    questions = ["what color is the zebra", "what color is the unicorn"]
    logits = model(**processor(text=questions, images=photo(0))).logits
    assert not torch.allclose(*logits) and not processor.tokenize(questions).unknown.any()
    again = load_model(trained)[1]
    assert torch.equal(model(**again(text=questions, images=photo(0))).logits, logits)
    assert embedded == ["zebra", "unicorn"] and "text_tower" not in vars(again)


def test_a_question_of_mostly_new_words_is_reported(trained):
    tokens = load_model(trained)[1].tokenize(
        ["Welche Farbe hat der Ball?", "这张床是什么颜色的", "?", "is the zebra red"]
    )
    assert tokens.unknown.tolist() == [0.6, 1, 1, 0]  # "hat" and "ball" are known.


def test_a_word_of_one_image_is_not_saved(trained):
    processor = load_model(trained)[1]
    assert "ball" in processor.words and SECRET not in processor.words
    assert not [path for path in trained.iterdir() if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert len(load_file(trained / "words.safetensors")["vectors"]) == len(processor.words)


def test_a_new_answer_is_scored_by_its_text_and_changes_no_other(checkpoints):
    model, processor = tiny_model("grounded", checkpoints)
    inputs = processor(text=["what color is the ball"] * 2, images=[photo(0), photo(1)])
    wider = with_new_answers(model, processor, ["crimson", "sky blue"])
    logits = wider(**inputs).logits
    torch.testing.assert_close(logits[:, :-2], model(**inputs).logits)
    torch.testing.assert_close(wider.head.answer_vectors[-1:], processor.embed(["sky blue"]))
    assert list(model.config.id2label.values()) == ANSWERS and not torch.allclose(logits[:, -1], logits[:, -2])


def test_the_command_takes_new_answers(trained, checkpoints, cli):
    asked = trained, checkpoints / "photos" / "0.png", "What color is the ball?"
    shown = cli("ask", *asked, "--answers", "Red,green,turquoise")
    assert "turquoise" in shown and shown.index("Red") < shown.index("green")


def test_fine_tuning_keeps_the_old_words_and_adds_the_new(trained, checkpoints, tmp_path):
    rows = [{"image_id": n, "question": "Which shade is the kite?", "answer": "dark"} for n in range(4)]
    data = write_jsonl(tmp_path / "train.jsonl", rows)
    updn.train(init=trained, data=data, features=checkpoints / "shared", output=tmp_path / "run", learning_rate=1e-9)
    (old, old_processor), (new, processor) = load_model(trained), load_model(tmp_path / "run")
    assert {"kite", *old_processor.words} <= set(processor.words)
    before, after = (
        model(**own(text="What color is the ball?", images=photo(0))).logits[0]
        for model, own in ((old, old_processor), (new, processor))
    )
    places = [new.config.label2id[answer] for answer in old.config.id2label.values()]
    torch.testing.assert_close(after[places], before, atol=1e-3, rtol=0)


@pytest.mark.parametrize("variant", ["grounded", "gat+grounded"])
def test_it_exports(variant, checkpoints):
    model, processor = tiny_model(variant, checkpoints)
    example, other = (
        dict(processor(text=questions, images=list(map(photo, range(len(questions)))), padding="max_length"))
        for questions in (["what color is the ball", "is it red"], ["how many", "", "is the zebra here"])
    )
    batch = torch.export.Dim("batch")
    program = torch.export.export(model, (), example, dynamic_shapes={name: {0: batch} for name in example})
    torch.testing.assert_close(program.module()(**other).logits, model(**other).logits)


def test_it_runs_with_its_weights_in_half_precision(checkpoints):
    model, processor = tiny_model("grounded", checkpoints)
    inputs = processor(text="what color is the ball", images=photo(0))
    expected = model(**inputs).logits
    torch.testing.assert_close(model.half()(**inputs).logits, expected, atol=0.3, rtol=0)


def test_the_cache_keeps_towers_apart_and_survives_damage(trained, embedded, tmp_path, caplog):
    first, other = load_model(trained)[1], load_model(trained)[1]
    vectors = first.from_tower([SECRET])
    assert torch.equal(first.from_tower(["ox", SECRET, "ox"])[1:2], vectors) and embedded == [SECRET, "ox"]
    other.feature_origin["revision"] = "another"
    other.from_tower(["ox"])
    assert embedded == [SECRET, "ox", "ox"]
    file = tmp_path / "cache" / f"{EMBEDDINGS_CACHE}.sqlite"
    assert SECRET.encode() not in file.read_bytes()
    file.write_bytes(np.arange(999).tobytes())
    assert torch.equal(first.from_tower([SECRET]), vectors) and file.name in caplog.text


def test_a_model_that_can_not_score_new_answers_stays_as_it_is(checkpoints):
    model, processor = tiny_model("gru", checkpoints)
    assert with_new_answers(model, processor, ["crimson"]) is model and model.config.num_labels == len(ANSWERS)
