"""Models that write their answers: from a bare question, as BLIP does, or in a chat, as SmolVLM does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from updn.inference.answerer import Request
from updn.inference.hub_answerer import HubAnswerer, Ranked

MAX_NEW_TOKENS = 20
INSTRUCTION = "Answer the question using a single word or phrase."
# Models with no chat template that were tuned on a prompt of their own.
PROMPTS = {"blip-2": "Question: {} Answer:", "paligemma": "answer en {}"}


def tidy_answer(text: str) -> str:
    """A generated answer as it is scored: its first line, lower-cased, without a final full stop."""
    return text.strip().partition("\n")[0].strip().lower().removesuffix(".").strip()


class Generator(HubAnswerer):
    """Decodes greedily. The confidence is the probability of the whole answer, and is not calibrated."""

    def __init__(self, name: str, identity: str, model: Any, processor: Any):
        super().__init__(name, identity, model, processor)
        ends = self.end_tokens()
        self.ends = [ends] if isinstance(ends, int) else list(ends)
        if not model.config.is_encoder_decoder and model.config.model_type != "blip":
            self.tokenizer.padding_side = "left"  # The answer goes on from the prompt's last token.
            self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
            self.max_tokens //= 2  # The photo and the answer need positions too.

    def end_tokens(self) -> int | list[int]:
        return self.model.generation_config.eos_token_id or self.tokenizer.eos_token_id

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
    def end_tokens(self) -> int:
        return self.model.config.text_config.sep_token_id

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

    def repeated(value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.cat([value] * copies)
        if isinstance(value, dict):
            return type(value)(**{name: repeated(item) for name, item in value.items()})
        return type(value)(map(repeated, value)) if isinstance(value, tuple | list) else value

    if hasattr(encoder, "generate"):  # None was found, and `get_encoder` gave the whole model.
        yield
        return
    with (
        encoder.register_forward_pre_hook(before, with_kwargs=True),
        encoder.register_forward_hook(lambda _, args, output: repeated(output) if shared else output),
    ):
        yield
