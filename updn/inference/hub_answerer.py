"""Answerers for other people's models in Transformers. They take a photo at a time, with all its questions."""

import json
import logging
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import xxhash
from PIL import Image

from updn.cache import Cache
from updn.data.predictions import Predictions
from updn.devices import memory_advice
from updn.errors import UpdnError, brief
from updn.inference.answerer import Answerer, Request, label_places, rows_by_image, usable
from updn.inference.image_sources import Images, Labelled
from updn.modeling.photos import open_photo
from updn.modeling.pipeline import best_first

logger = logging.getLogger(__name__)

Ranked = list[tuple[str, float]]  # One question's answers with their scores, best first.

_AT_ONCE = 16  # Questions about one photo.
_NO_LIMIT = 1 << 20


class HubAnswerer(Answerer):
    """`identity` changes whenever the model's answers could."""

    coco_pretrained = True  # Most ready VQA models are, and their files don't say.

    def __init__(self, name: str, identity: str, model: Any, processor: Any):
        self.name = name
        self.identity = identity
        self.model = model
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.parameters = model.num_parameters()
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or _NO_LIMIT
        self.max_tokens = min(positions, self.tokenizer.model_max_length)

    @abstractmethod
    def rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        """The best answers to a few questions about one photo."""

    def width(self, request: Request) -> int:
        """How many answers `rank` gives to each question."""
        return 1

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Predictions:  # noqa: B008
        """A long job saves each answer as it comes, so that it can be resumed."""
        predictions = Predictions.blank(len(questions), self.width(request))
        texts = questions["question"].to_pylist()
        ids = rows_by_image(questions)
        cache = Cache("answers" if request.progress else None)
        for photo, rows in usable(map(_opened, images.photos(ids)), ids, images, predictions.faults, request.progress):
            readable, *unread = zip(*(self._readable(texts[row]) for row in rows), strict=True)
            pixels = xxhash.xxh3_128_hexdigest(photo.tobytes(), seed=photo.width)
            scope = json.dumps([self.identity, self.width(request), request.among, pixels])
            values = cache.values(scope, readable, partial(self._ranked_as_json, photo, request), _AT_ONCE)
            ranked = np.array(list(map(json.loads, values)), object)
            predictions.fill(rows, Predictions(ranked[..., 0], ranked[..., 1], unread=np.transpose(unread)))
        if cache.reused:
            logger.info(f"Reused {cache.reused:,} answers from earlier work.")
        return predictions

    def _ranked_as_json(self, photo: Image.Image, request: Request, questions: Sequence[str]) -> list[bytes]:
        try:
            with torch.no_grad(), memory_advice("Pass --device cpu, or free the GPU of other work."):
                return [json.dumps(ranked).encode() for ranked in self.rank(photo, questions, request)]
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


class Classifier(HubAnswerer):
    """A model that scores a fixed list of answers, such as ViLT."""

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
