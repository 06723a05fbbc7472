"""Embed words and answers with the text half of the model that made the features."""

import itertools
import json
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedTokenizerFast, SiglipTextConfig, SiglipTextModel
from transformers.utils import cached_file

from updn.configuration.origin import WORDS_FILE, Origin
from updn.modeling.extractors import has_bf16
from updn.modeling.pretrained import fetching, load_whole
from updn.modeling.processor import Tokens, UpdnProcessor, split_words

PROMPT = "a photo of {}."
BATCH_SIZE = 32


class TextTower:
    """The text model that `origin` names. `folder` holds its files if it is a bundled one."""

    def __init__(self, origin: Origin, folder: Path | None, device: torch.device):
        source, revision = (str(folder), None) if folder else (origin["name"], origin["revision"])
        with fetching(source):
            fields = PreTrainedConfig.get_config_dict(source, revision=revision)[0].get("text_config", {})
            self.tokenizer = PreTrainedTokenizerFast.from_pretrained(
                source, revision=revision, config=PreTrainedConfig()
            )
        # SigLIP uses neither token, and its config's defaults for them draw a warning.
        config = SiglipTextConfig.from_dict(fields | {"bos_token_id": None, "eos_token_id": None})
        self.model = load_whole(SiglipTextModel.from_pretrained, source, config=config, revision=revision)
        self.model.to(device).eval()
        self.bf16 = has_bf16(device)
        for module in self.model.modules():
            if self.bf16 and isinstance(module, nn.Linear):
                module.bfloat16()

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """(texts, width) unit vectors, in fp16 on the CPU."""
        found, device, length = [], self.model.device, self.model.config.max_position_embeddings
        for start in range(0, len(texts), BATCH_SIZE):
            prompts = [PROMPT.format(text.lower()) for text in texts[start : start + BATCH_SIZE]]
            # SigLIP was trained on padding to the full length, and with no mask.
            ids = self.tokenizer(prompts, padding="max_length", max_length=length, truncation=True).input_ids
            with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
                found.append(self.model(torch.tensor(ids, device=device)).pooler_output.float())
        return nn.functional.normalize(torch.cat(found)).half().cpu()


Embed = Callable[[Sequence[str]], Tensor]


class GroundedProcessor(UpdnProcessor):
    """It keeps the embeddings of the training words. The text tower is fetched when another word first arrives."""

    def __init__(self, tokenizer: Any, max_question_length: int = 14, feature_origin: Origin | None = None):
        super().__init__(tokenizer, max_question_length, feature_origin)
        width = (feature_origin or {}).get("shared", 0)
        self.words: dict[str, int] = {}  # Each word's row of `vectors`.
        self.vectors = torch.zeros(0, width, dtype=torch.float16)
        self.centre = torch.zeros(width)  # What all texts have in common.
        self.cache: Callable[[Sequence[str], Embed], Tensor] | None = None  # Stands between texts and the tower.

    @cached_property
    def text_tower(self) -> TextTower:
        return TextTower(self.feature_origin or {}, self.extractor_folder(), self.device)

    def to(self, device: str | torch.device) -> Self:
        if self.device != torch.device(device):
            self.__dict__.pop("text_tower", None)
        return super().to(device)

    def from_tower(self, texts: Sequence[str]) -> Tensor:
        """The text tower's own embeddings."""
        return self.cache(texts, lambda new: self.text_tower(new)) if self.cache else self.text_tower(texts)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Words or answers as centred unit vectors, (texts, width)."""
        rows = torch.tensor([self.words.get(text, -1) for text in texts], dtype=torch.long)
        vectors = self.vectors.new_zeros(len(texts), len(self.centre))
        vectors[rows >= 0] = self.vectors[rows[rows >= 0]]
        if new := [text for text in texts if text not in self.words]:
            vectors[rows < 0] = self.from_tower(new)
        return nn.functional.normalize(vectors.float() - self.centre)

    def tokenize(self, questions: Sequence[str]) -> Tokens:
        """A question with no word has one vector of zeros.

        Any word counts. New ones are reported as unknown only where they are most of a question, as in another
        language: the model then has little to tell it what is asked.
        """
        tokens = super().tokenize(questions)
        asked = [split_words(question)[: self.max_question_length] for question in questions]
        words = list(itertools.chain.from_iterable(asked))
        rows = {word: row for row, word in enumerate(dict.fromkeys(words), 1)}
        lengths = np.array(list(map(len, asked)), np.int64)
        places = np.arange(lengths.max(initial=1))
        ids = np.zeros((len(asked), len(places)), np.int64)
        ids[places < lengths[:, None]] = [rows[word] for word in words]
        mask = torch.from_numpy(places < lengths[:, None].clip(min=1)).long()
        inputs = tokens.inputs | {"word_embeds": torch.from_numpy(ids), "word_mask": mask}
        table = nn.functional.pad(self.embed(list(rows)), (0, 0, 1, 0))
        new = 1 - np.array([False, *(word in self.words for word in rows)])[ids].sum(1) / lengths.clip(min=1)
        return Tokens(inputs, {"word_embeds": table}, tokens.cut, new * (new > 0.5))

    @property
    def model_input_names(self) -> list[str]:
        return [*super().model_input_names, "word_embeds", "word_mask"]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "text_tower"}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        processor = super().from_pretrained(pretrained_model_name_or_path, **kwargs)
        source, options = processor.bundle
        with safe_open(cached_file(source, WORDS_FILE, **options), "pt") as saved:
            processor.words = {word: row for row, word in enumerate(json.loads(saved.metadata()["words"]))}
            processor.vectors, processor.centre = saved.get_tensor("vectors"), saved.get_tensor("centre")
        return processor

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> Any:
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        tensors = {"vectors": self.vectors, "centre": self.centre}
        save_file(tensors, Path(save_directory, WORDS_FILE), {"words": json.dumps(list(self.words))})
        return super().save_pretrained(save_directory, push_to_hub, **kwargs)
