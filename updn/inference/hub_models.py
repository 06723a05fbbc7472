"""Answerers for other people's models in Transformers: those that classify, generate or chat."""

import json
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import transformers
import xxhash
from accelerate.utils import recursively_apply
from PIL import Image
from torch import Tensor, nn
from transformers import AutoModelForImageTextToText, AutoModelForVisualQuestionAnswering, AutoProcessor
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING_NAMES,
)
from transformers.utils import cached_file

from updn.cache import Cache
from updn.data.inputs import Images
from updn.data.photos import PhotoFile
from updn.data.predictions import Predictions
from updn.devices import memory_advice, resolve_precision
from updn.errors import UpdnError, attempt, brief
from updn.inference.answerer import Answerer, Request, label_places, usable
from updn.inference.shortcuts import DTYPES
from updn.metrics.accuracy import rows_by_label
from updn.modeling.photos import open_photo
from updn.modeling.pipeline import best_first
from updn.modeling.pretrained import fetching, load_whole

logger = logging.getLogger(__name__)

Ranked = list[tuple[str, float]]  # One question's answers with their scores, best first.

_AT_ONCE = 16  # Questions about one photo.
_NO_LIMIT = 1 << 20


@dataclass(eq=False, repr=False)
class HubAnswerer(Answerer):
    name: str
    identity: str  # It changes whenever the model's answers could.
    model: Any
    processor: Any

    coco_pretrained = True  # Most ready VQA models are, and their files don't say.

    def __post_init__(self) -> None:
        self.tokenizer = self.processor.tokenizer
        self.parameters = self.model.num_parameters()
        positions = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or _NO_LIMIT
        self.max_tokens = min(positions, self.tokenizer.model_max_length)

    @abstractmethod
    def rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        """The best answers to a few questions about one photo."""

    def answer(self, questions: pa.Table, images: Images, request: Request = Request()) -> Predictions:  # noqa: B008
        """A long job saves each answer as it comes, so that it can be resumed."""
        labels = self.reachable()
        width = min(request.top_k, len(label_places(labels, request.among))) if labels else 1
        predictions = Predictions.blank(len(questions), width)
        texts = questions["question"].to_pylist()
        ids = rows_by_label(questions["image_id"])
        cache = Cache("answers" if request.progress else None)
        opened = (attempt(_open, photo) for photo in images.photos(ids))
        for photo, rows in usable(opened, ids, images, predictions.faults, request.progress):
            readable, *unread = zip(*(self._readable(texts[row]) for row in rows), strict=True)
            pixels = xxhash.xxh3_128_hexdigest(photo.tobytes(), seed=photo.width)
            scope = json.dumps([self.identity, width, request.among, pixels])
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


def _open(photo: PhotoFile) -> Image.Image:
    return open_photo(photo.read(), photo.where)


class Classifier(HubAnswerer):
    """A model that scores a fixed list of answers, such as ViLT."""

    def reachable(self) -> list[str]:
        return [label for _, label in sorted(self.model.config.id2label.items())]

    def rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        allowed = label_places(self.reachable(), request.among)
        inputs = self.inputs(images=[photo] * len(questions), text=list(questions), truncation=True)
        with torch.random.fork_rng(devices=[]):  # ViLT shuffles its patches.
            logits = self.model(**inputs).logits
        logits = logits[:, list(allowed)].float()
        best = best_first(logits, request.top_k)
        names = list(allowed.values())
        return [
            [(names[index], score) for index, score in zip(indices, scores, strict=True)]
            for indices, scores in zip(best.tolist(), logits.gather(1, best).sigmoid().tolist(), strict=True)
        ]


MAX_NEW_TOKENS = 20
INSTRUCTION = "Answer the question using a single word or phrase."
# Models with no chat template that were tuned on a prompt of their own.
PROMPTS = {"blip-2": "Question: {} Answer:", "paligemma": "answer en {}"}


def tidy_answer(text: str) -> str:
    """A generated answer as it is scored: its first line, lower-cased, without a final full stop."""
    return text.strip().partition("\n")[0].strip().lower().removesuffix(".").strip()


class Generator(HubAnswerer):
    """Decodes greedily. The confidence is the probability of the whole answer, and is not calibrated."""

    def __post_init__(self) -> None:
        super().__post_init__()
        ends = self.model.generation_config.eos_token_id or self.tokenizer.eos_token_id
        if self.model.config.model_type == "blip":
            ends = self.model.config.text_config.sep_token_id
        elif not self.model.config.is_encoder_decoder:
            self.tokenizer.padding_side = "left"  # The answer goes on from the prompt's last token.
            self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
            self.max_tokens //= 2  # The photo and the answer need positions too.
        self.ends = np.ravel(ends).tolist()

    def prompted(self, photo: Image.Image, questions: Sequence[str]) -> Any:
        prompt = PROMPTS.get(self.model.config.model_type, "{}")
        return self.inputs(images=[photo] * len(questions), text=list(map(prompt.format, questions)))

    def generate(self, inputs: Any, **options: Any) -> Any:
        return self.model.generate(**inputs, **options)

    def rank(self, photo: Image.Image, questions: Sequence[str], request: Request) -> list[Ranked]:
        allowed = self._spellings(request.among) if request.among else {}
        with _encoding_once(self.model.get_encoder(modality="image"), len(questions)):
            output = self.generate(
                self.prompted(photo, questions),
                max_new_tokens=max(map(len, allowed), default=MAX_NEW_TOKENS) + 1,
                prefix_allowed_tokens_fn=self._only(list(allowed)) if allowed else None,
                do_sample=False,
                num_beams=1,
                output_logits=True,
                return_dict_in_generate=True,
            )
        tokens = output.sequences[:, -len(output.logits) :]
        chances = torch.stack(output.logits, 1).float().softmax(-1).take_along_dim(tokens[..., None], 2)[..., 0]
        ranked = []
        for ids, chance in zip(tokens.tolist(), chances, strict=True):
            length = next((place for place, token in enumerate(ids) if token in self.ends), len(ids))
            text = tidy_answer(self.tokenizer.decode(ids[:length], skip_special_tokens=True))
            ranked.append([(allowed.get(tuple(ids[:length]), text), chance[: length + 1].prod().item())])
        return ranked

    def _spellings(self, among: Sequence[str]) -> dict[tuple[int, ...], str]:
        """The tokens of each way in which the model might write an allowed answer."""
        return {
            tuple(self.tokenizer(space + cased + stop, add_special_tokens=False)["input_ids"]): answer
            for answer in reversed(among)
            for cased in (answer, answer.lower(), answer.capitalize())
            for space in ("", " ")
            for stop in ("", ".")
        }

    def _only(self, spellings: list[tuple[int, ...]]) -> Callable[[int, Tensor], list[int]]:
        """For `generate`: the tokens that may come next, if the answer is to be one of `spellings`."""
        following: dict[tuple[int, ...], list[int]] = {}
        for ids in spellings:
            for place in range(len(ids) + 1):
                following.setdefault(ids[:place], []).extend(ids[place : place + 1] or self.ends)
        starts: dict[int, int] = {}
        return lambda row, ids: following.get(tuple(ids[starts.setdefault(row, len(ids)) :].tolist()), self.ends)


class Blip(Generator):
    def generate(self, inputs: Any, **options: Any) -> Any:
        # In Transformers, BLIP's decoder attends to padding, so a longer question would change the others' answers.
        padding = (1 - inputs["attention_mask"][:, None, None].to(self.model.dtype)) * torch.finfo(self.model.dtype).min

        def masked(_: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
            return args, kwargs | {"encoder_attention_mask": padding}

        with ExitStack() as hooks:
            for layer in self.model.text_decoder.bert.encoder.layer:
                hooks.enter_context(layer.crossattention.self.register_forward_pre_hook(masked, with_kwargs=True))
            return super().generate(inputs, **options)


class Chat(Generator):
    def prompted(self, photo: Image.Image, questions: Sequence[str]) -> Any:
        chats = [
            [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": f"{text}\n{INSTRUCTION}"}]}]
            for text in questions
        ]
        prompts = self.processor.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        begun = bool(self.tokenizer.bos_token) and prompts[0].startswith(self.tokenizer.bos_token)
        return self.inputs(
            images=[[photo]] * len(questions), text=prompts, add_special_tokens=not begun, **self._tiling(photo)
        )

    def _tiling(self, photo: Image.Image) -> dict[str, Any]:
        """SmolVLM and its kin enlarge any photo to 17 tiles. Use as many as the photo has pixels for."""
        settings = self.processor.image_processor
        if not (getattr(settings, "do_image_splitting", False) and getattr(settings, "max_image_size", None)):
            return {}
        tile = settings.max_image_size["longest_edge"]
        return {"size": {"longest_edge": min(settings.size["longest_edge"], -(-max(photo.size) // tile) * tile)}}


@contextmanager
def _encoding_once(encoder: nn.Module, copies: int) -> Iterator[None]:
    """Have a vision encoder compute one of the `copies` of a photo in its batch, and repeat the result."""
    shared = False

    def before(_: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        nonlocal shared
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        shared = copies > 1 and all(one.ndim and torch.equal(one, repeated(first(one))) for one in tensors)
        return (tuple(map(first, args)), {k: first(v) for k, v in kwargs.items()}) if shared else (args, kwargs)

    def first(value: Any) -> Any:
        return value[: len(value) // copies] if isinstance(value, Tensor) else value

    def repeated(tensor: Tensor) -> Tensor:
        return torch.cat([tensor] * copies)

    if hasattr(encoder, "generate"):  # None was found, and `get_encoder` gave the whole model.
        yield
        return
    with (
        encoder.register_forward_pre_hook(before, with_kwargs=True),
        encoder.register_forward_hook(
            lambda _, args, output: recursively_apply(repeated, output) if shared else output
        ),
    ):
        yield


_AUTO_CLASSES = {
    AutoModelForVisualQuestionAnswering: MODEL_FOR_VISUAL_QUESTION_ANSWERING_MAPPING_NAMES,
    AutoModelForImageTextToText: MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}


def open_hub_model(
    source: str, config: dict[str, Any], device: torch.device, precision: str | None, trust_remote_code: bool
) -> HubAnswerer:
    precision = resolve_precision(precision or "auto", device)
    with fetching(source):
        model_type = config.get("model_type")
        code = config.get("auto_map", {})
        auto = next((one for one, types in _AUTO_CLASSES.items() if model_type in types or one.__name__ in code), None)
        if auto is None:
            raise UpdnError(f"{source} is a {model_type!r} model, which does not answer questions about photos.")
        if model_type not in _AUTO_CLASSES[auto] and not trust_remote_code:
            raise UpdnError(f"{source} comes with code of its own. If you trust it, pass --trust-remote-code.")
        processor = AutoProcessor.from_pretrained(source, trust_remote_code=trust_remote_code)
        folder = Path(cached_file(source, "config.json")).parent
    model = load_whole(auto.from_pretrained, source, dtype=DTYPES[precision], trust_remote_code=trust_remote_code)
    model.to(device)
    kind: type[HubAnswerer]
    if not hasattr(model, "generate"):
        kind = Classifier
    elif model_type == "blip":
        kind = Blip
    else:
        kind = Chat if getattr(processor, "chat_template", None) else Generator
    if Path(source).is_dir():
        files = sorted((file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.iterdir())
        name, content = folder.resolve().name, repr(files)
    else:
        name, content = source, folder.name  # A Hub snapshot's folder is named by its commit.
    return kind(name, f"{content} {device.type} {precision} {transformers.__version__}", model, processor)
