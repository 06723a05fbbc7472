"""A slow model's answers, kept as they come, so that an interrupted job goes on where it stopped."""

import json
import logging
import sqlite3
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
import xxhash
from PIL import Image

from updn.cache import cache_folder
from updn.devices import memory_advice
from updn.errors import UpdnError, brief
from updn.inference.answerer import Answerer, Answers, Request, label_places, rows_by_image, usable
from updn.inference.image_sources import Images, Labelled
from updn.modeling.photos import open_photo
from updn.modeling.pipeline import best_first

MEMORY_VERSION = 1

Ranked = list[tuple[str, float]]


class Memory:
    """Answers by the hash of their photo's pixels and their question. With no `job`, nothing goes to disk.

    Args:
        job: Everything else that the answers depend on, as JSON.
    """

    def __init__(self, job: object):
        self.recalled, self._photo, self._path = 0, b"", ":memory:"
        if job is not None:
            folder = cache_folder() / "answers"
            folder.mkdir(parents=True, exist_ok=True)
            self._path = str(folder / f"{xxhash.xxh3_128_hexdigest(json.dumps([MEMORY_VERSION, job]).encode())}.db")

    def __enter__(self) -> Self:
        try:
            self._database = sqlite3.connect(self._path, timeout=60)
            self._database.execute("CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, ranked TEXT)")
        except sqlite3.Error as error:
            raise self._error(error) from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.Error):
            raise self._error(error) from error

    def _error(self, error: sqlite3.Error) -> UpdnError:
        return UpdnError(f"Could not use the saved answers in {self._path} ({brief(error)}). It is safe to delete.")

    def _key(self, question: str) -> bytes:
        return xxhash.xxh3_128_digest(self._photo + question.encode())

    def recall(self, photo: Image.Image, questions: Iterable[str]) -> dict[str, Ranked]:
        """Turn to a photo, and give the answers that it has already."""
        self._photo = xxhash.xxh3_128_digest(photo.tobytes(), seed=photo.width)
        query = "SELECT ranked FROM answers WHERE key = ?"
        rows = {text: self._database.execute(query, [self._key(text)]).fetchone() for text in questions}
        known = {text: json.loads(row[0]) for text, row in rows.items() if row}
        self.recalled += len(known)
        return known

    def keep(self, answers: dict[str, Ranked]) -> dict[str, Ranked]:
        """Save answers about the photo of the last `recall`."""
        with self._database:
            rows = [(self._key(text), json.dumps(ranked)) for text, ranked in answers.items()]
            self._database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)
        return answers


logger = logging.getLogger(__name__)

_AT_ONCE = 16  # Questions about one photo.
_NO_LIMIT = 1 << 20


class OtherAnswerer(Answerer):
    """`identity` changes whenever the model's answers could."""

    coco_pretrained = True  # Most ready VQA models are, and their files don't say.

    def __init__(self, name: str, identity: str, model: Any, processor: Any):
        self.name, self.identity, self.model, self.processor = name, identity, model, processor
        self.tokenizer, self.parameters = processor.tokenizer, model.num_parameters()
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or _NO_LIMIT
        self.max_tokens = min(positions, self.tokenizer.model_max_length)

    @abstractmethod
    def rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        """The best answers to a few questions about one photo."""

    def width(self, request: Request) -> int:
        """How many answers `rank` gives to each question."""
        return 1

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Answers:  # noqa: B008
        answers = Answers.blank(len(questions), self.width(request))
        assert answers.scores is not None
        texts = questions["question"].to_pylist()
        ids = rows_by_image(questions)
        opened = map(_opened, images.photos(ids))
        job = [self.identity, self.width(request), request.among] if request.progress else None
        with Memory(job) as memory:
            for photo, rows in usable(opened, ids, images, answers, request):
                read = {}
                for row in rows:
                    read[row], answers.cut[row], answers.unknown[row] = self._readable(texts[row])
                known = memory.recall(photo, read.values())
                new = [text for text in dict.fromkeys(read.values()) if text not in known]
                for start in range(0, len(new), _AT_ONCE):
                    batch = new[start : start + _AT_ONCE]
                    known |= memory.keep(dict(zip(batch, self._rank(photo, batch, request), strict=True)))
                for row, text in read.items():
                    answers.ranked[row], answers.scores[row] = zip(*known[text], strict=True)
            if memory.recalled:
                logger.info("Reused %s answers from earlier work.", f"{memory.recalled:,}")
        return answers

    def _rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        try:
            with torch.no_grad(), memory_advice("Pass --device cpu, or free the GPU of other work."):
                return self.rank(photo, questions, request)
        except UpdnError:
            raise
        except Exception as error:  # Each model and processor raises its own kinds.
            raise UpdnError(f"{self.name} could not answer {questions[0][:80]!r} ({brief(error)}).") from error

    def _readable(self, question: str) -> tuple[str, float, float]:
        """As much of a question as the model takes, the share that is cut, and the share of unknown tokens."""
        for token in self.tokenizer.get_added_vocab():  # "<image>" in a question is text.
            if len(token.strip()) > 1 and token in question:
                question = question.replace(token, f"{token[0]} {token[1:]}")
        ids = np.array(self.tokenizer(question, add_special_tokens=False, verbose=False)["input_ids"])
        room = self.max_tokens - self.tokenizer.num_special_tokens_to_add()
        unknown = float(np.mean(ids[:room] == self.tokenizer.unk_token_id)) if len(ids) else 0.0
        if len(ids) <= room:
            return question, 0.0, unknown
        return self.tokenizer.decode(ids[:room]), 1 - room / len(ids), unknown

    def inputs(self, **contents: Any) -> Any:
        return self.processor(**contents, padding=True, return_tensors="pt").to(self.model.device, self.model.dtype)


def _opened(labelled: Labelled) -> Image.Image | UpdnError:
    label, photo = labelled
    try:
        return photo if isinstance(photo, UpdnError) else open_photo(photo() if callable(photo) else photo, label)
    except UpdnError as error:
        return error


class Classifier(OtherAnswerer):
    def reachable(self) -> list[str]:
        return [label for _, label in sorted(self.model.config.id2label.items())]

    def width(self, request: Request) -> int:
        return min(request.top_k, len(label_places(self.reachable(), request.among)))

    def rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        labels = self.reachable()
        places = label_places(labels, request.among)
        inputs = self.inputs(images=[photo] * len(questions), text=list(questions), truncation=True)
        with torch.random.fork_rng(devices=[]):  # ViLT shuffles its patches.
            logits = self.model(**inputs).logits
        logits = logits[:, places].float()
        best = best_first(logits, min(request.top_k, len(places)))
        names = request.among or labels
        return [
            [(names[index], score) for index, score in zip(indices, scores, strict=True)]
            for indices, scores in zip(best.tolist(), logits.gather(1, best).sigmoid().tolist(), strict=True)
        ]
