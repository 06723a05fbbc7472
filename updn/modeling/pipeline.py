"""The visual question answering pipeline, with the call forms that Transformers 4 had."""

import base64
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from huggingface_hub import get_session
from PIL import Image
from transformers import Pipeline

from updn.errors import UpdnError, brief
from updn.modeling.processor import reading_note

HUB_TASK = "visual-question-answering"  # Only a repository's own code can have this name.
_LOADING = {"dtype", "padding", "truncation"}  # Transformers passes these on, and they change nothing here.


def best_first(logits: torch.Tensor, top_k: int) -> torch.Tensor:
    """The places of each row's highest logits. Of equal ones the first leads, where `topk` would depend on k."""
    if top_k < 1:
        raise UpdnError("top_k must be at least 1.")
    left = logits.clone()
    best = []
    for _ in range(min(top_k, logits.shape[1])):
        best.append(left.max(1, keepdim=True).indices)
        left.scatter_(1, best[-1], -torch.inf)
    return torch.cat(best, 1)


class UpdnPipeline(Pipeline):
    """Answers questions about photos. Its three steps each work on a whole batch."""

    _load_processor = True
    _load_tokenizer = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __call__(self, image: Any = None, question: Any = None, **kwargs: Any) -> Any:
        """Return a list of `{"answer", "score"}` for one question, and one such list for each of several.

        A photo is a PIL image, path, URL or base64 text. With several of both, each question is asked of each photo.
        Without `question`, `image` is a dict with "image" and "question", or a list, generator or data set of them.
        Where the model cut a question or does not know some of its words, each answer also has a "note".
        """
        image = kwargs.pop("inputs", image)
        if image is None:
            raise UpdnError("Pass `image` and `question`.")
        one_photo = isinstance(image, str | os.PathLike | bytes | Image.Image | np.ndarray | Mapping)
        photos = [image] if one_photo else image
        if question is None:
            rows = iter(photos)
        else:
            questions = [question] if isinstance(question, str) else question
            photos = list(photos) if isinstance(photos, Iterator) and len(questions) > 1 else photos
            rows = ({"image": photo, "question": text} for text in questions for photo in photos)
        results = self._run(rows, **kwargs)
        if one_photo and (question is None or isinstance(question, str)):
            return next(results)
        lazy = question is None and not isinstance(photos, list | tuple)
        return results if lazy else list(results)

    def _run(self, rows: Iterator[Any], batch_size: int | None = None, **kwargs: Any) -> Iterator[Any]:
        before, _, after = self._sanitize_parameters(**kwargs)
        while batch := list(itertools.islice(rows, batch_size or self._batch_size or 32)):
            yield from self.run_single(batch, self._preprocess_params | before, {}, self._postprocess_params | after)

    def _sanitize_parameters(self, top_k: int | None = None, timeout: float | None = None, **others: object) -> tuple:
        unknown = others.keys() - _LOADING
        if unknown:
            raise UpdnError(f"The pipeline takes top_k, batch_size and timeout, not {', '.join(sorted(unknown))}.")
        return {"timeout": timeout} if timeout else {}, {}, {} if top_k is None else {"top_k": top_k}

    def preprocess(self, rows: Iterable[Any], timeout: float = 60) -> dict[str, Any]:
        if not all(isinstance(row, Mapping) and "image" in row and "question" in row for row in rows):
            raise UpdnError('Pass `image` and `question`, or rows that have both an "image" and a "question".')
        questions, photos = ([row[name] for row in rows] for name in ("question", "image"))
        if not all(isinstance(question, str) and any(map(str.isalnum, question)) for question in questions):
            raise UpdnError('The question is empty. Ask something such as "What color is the bus?".')
        fetched = {text: _fetch(text, timeout) for text in {photo for photo in photos if isinstance(photo, str)}}
        photos = [fetched[photo] if isinstance(photo, str) else photo for photo in photos]
        notes = list(map(reading_note, *self.processor.tokenize(questions)[2:]))
        return {"inputs": dict(self.processor.to(self.device)(text=questions, images=photos)), "notes": notes}

    def _forward(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"logits": self.model(**batch["inputs"]).logits, "notes": batch["notes"]}

    def postprocess(self, batch: dict[str, Any], top_k: int = 5) -> list[list[dict[str, Any]]]:
        best = best_first(batch["logits"], top_k)
        labels = self.model.config.id2label
        scores = self.model.confidence(batch["logits"], best).tolist()
        notes = [{"note": note} if note else {} for note in batch["notes"]]
        return [
            [{"answer": labels[index], "score": score} | note for index, score in zip(*row, strict=True)]
            for *row, note in zip(best.tolist(), scores, notes, strict=True)
        ]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        return self.model.push_to_hub(repo_id, processor=self.processor, **options)


def _fetch(text: str, timeout: float) -> str | bytes:
    """The content behind a URL or base64 text. Anything else is a path."""
    try:
        if text.startswith(("http://", "https://")):
            return get_session().get(text, timeout=timeout, follow_redirects=True).raise_for_status().content
        encoded = re.fullmatch(r"(?:data:image/[\w.+-]+;base64,)?([A-Za-z0-9+/\n]{64,}={0,2})\n?", text)
        return base64.b64decode(encoded[1]) if encoded and not os.path.exists(text) else text  # noqa: PTH110
    except Exception as error:  # The HTTP client's errors share no base that it exports.
        raise UpdnError(f"Could not get the photo {text[:200]} ({brief(error)}).") from error
