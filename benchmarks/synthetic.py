"""Generated data with VQAv2's shape: its question lengths, shared openings, soft answers and feature sizes."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from shapes import ANSWERS, LENGTHS, OPENINGS, QUESTIONS_PER_IMAGE, REGIONS, WIDTH, WORDS, vocabulary

from updn.data.features.store import Regions, writing_store


def _zipf(random: np.random.Generator, kinds: int, size: tuple[int, ...]) -> np.ndarray:
    weights = 1 / np.arange(2, kinds + 2)
    return random.choice(kinds, size, p=weights / weights.sum())


def questions(count: int, seed: int = 0) -> list[dict]:
    """Records with ten answers each. Past its opening a question is random, so it repeats less than real ones."""
    random = np.random.default_rng(seed)
    lengths = random.choice(len(LENGTHS), count, p=LENGTHS / LENGTHS.sum()) + 3
    shares = np.array(list(OPENINGS.values()))
    openings = random.choice(list(OPENINGS), count, p=shares / shares.sum())
    words = _zipf(random, WORDS, (count, 14))
    answers = np.where(random.random((count, 10)) < 0.7, *(_zipf(random, ANSWERS, (count, n)) for n in (1, 10)))
    answers[:ANSWERS] = np.arange(ANSWERS)[:count, None]  # So that even a small set has many answers to choose from.
    records = []
    for row in range(count):
        opening = openings[row].split()[: lengths[row] - 1]
        text = opening + [f"w{word}" for word in words[row, : lengths[row] - len(opening)]]
        records.append(
            {
                "question_id": row,
                "image_id": row // QUESTIONS_PER_IMAGE,
                "question": " ".join(text) + "?",
                "answers": [f"a{answer}" for answer in answers[row]],
            }
        )
    return records


def write_questions(path: Path, count: int) -> None:
    path.write_text("".join(json.dumps(record) + "\n" for record in questions(count)))


def write_official(folder: Path, count: int, images: int | None = None) -> None:
    """The same questions as a pair of official VQAv2 files, spread over `images` if that is given."""
    records = questions(count)
    for row, record in enumerate(records if images else ()):
        record["image_id"] = row * images // count
    asked = [{name: record[name] for name in ("image_id", "question", "question_id")} for record in records]
    (folder / "v2_OpenEnded_mscoco_train2014_questions.json").write_text(json.dumps({"questions": asked}))
    with (folder / "v2_mscoco_train2014_annotations.json").open("w") as stream:
        for row, record in enumerate(records):
            votes = enumerate(record["answers"], 1)
            annotation = {
                "question_type": " ".join(record["question"].split()[:1]),
                "multiple_choice_answer": record["answers"][0],
                "answers": [{"answer": text, "answer_confidence": "yes", "answer_id": i} for i, text in votes],
                "image_id": record["image_id"],
                "answer_type": "other",
                "question_id": record["question_id"],
            }
            stream.write((", " if row else '{"annotations": [') + json.dumps(annotation))
        stream.write("]}")


def write_store(path: Path, images: int) -> None:
    random = np.random.default_rng(0)
    pool = random.standard_normal((4096, WIDTH), np.float32).clip(min=0).astype(np.float16)
    boxes = np.sort(random.random((REGIONS, 2, 2), np.float32), axis=1).reshape(REGIONS, 4)
    with writing_store(path) as writer:
        for image in range(images):
            start = random.integers(len(pool) - REGIONS)
            writer.add(str(image), "generated", str(image), Regions(pool[start : start + REGIONS], boxes))
        writer.finish({"name": "generated", "width": WIDTH})


def write_bert(path: Path) -> None:
    """BERT-base with random weights, and a piece for each word."""
    from transformers import BertConfig, BertModel, BertTokenizer

    BertModel(BertConfig()).save_pretrained(path)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", *vocabulary()]
    BertTokenizer(vocab={piece: index for index, piece in enumerate(pieces)}).save_pretrained(path)


def write_siglip(path: Path) -> None:
    """The default extractor's vision tower with random weights, beside a text tower of no size."""
    from transformers import BertTokenizer, SiglipConfig, SiglipImageProcessorPil, SiglipModel

    SiglipModel(SiglipConfig(text_config={"num_hidden_layers": 1, "vocab_size": 100})).save_pretrained(path)
    BertTokenizer().save_pretrained(path)  # Without a tokenizer, it would give no shared space.
    SiglipImageProcessorPil().save_pretrained(path)


def write_photos(path: Path, count: int) -> None:
    """JPEGs of COCO's usual size."""
    path.mkdir()
    for number in range(count):
        noise = np.random.default_rng(number).integers(0, 256, (30, 40, 3), np.uint8)
        Image.fromarray(noise).resize((640, 480), Image.Resampling.BICUBIC).save(path / f"{number}.jpg")
