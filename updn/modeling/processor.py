"""Turn questions, with photos or region features, into a model's inputs."""

import itertools
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    BatchFeature,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
    ProcessorMixin,
    SiglipTextConfig,
    SiglipTextModel,
)
from transformers.utils import cached_file

from updn.configuration.origin import (
    EXTRACTOR_FOLDER,
    WORDS_FILE,
    Origin,
    describe_origin,
    extractor_files,
    is_extracted,
)
from updn.errors import UpdnError
from updn.modeling.extractors import RegionExtractor, Tower
from updn.modeling.photos import Photo
from updn.modeling.plugins import hub_options
from updn.modeling.pretrained import load_whole
from updn.modeling.shipping import PROCESSOR_CODE, export_code, push_saved, shipped_name

# Words as GloVe splits them ("is n't", "man 's"). Punctuation is dropped.
_WORD = Regex(r"n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\w+?(?=n't\b)|\w+")
_SPLITTER = pre_tokenizers.Split(_WORD, "removed", invert=True)
_NORMALIZER = normalizers.Sequence(
    [
        normalizers.Replace(Regex("[’‘`´]"), "'"),
        normalizers.NFKC(),
        normalizers.BertNormalizer(strip_accents=False, lowercase=True),
    ]
)


def split_words(text: str) -> list[str]:
    return [word for word, _ in _SPLITTER.pre_tokenize_str(_NORMALIZER.normalize_str(text))]


def word_tokenizer(words: Iterable[str]) -> Any:
    """A tokenizer whose ids are the two special words, then `words` in order."""
    pad, unknown = "[PAD]", "[UNK]"
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys([pad, unknown, *words]))}
    backend = Tokenizer(models.WordLevel(vocabulary, unknown))
    backend.normalizer, backend.pre_tokenizer = _NORMALIZER, _SPLITTER
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=pad, unk_token=unknown)


MAX_QUESTION_CHARACTERS = 10_000
_LOADED = ("_backend", "extractor", "text_tower")  # What a processor loads when it is first needed.


class Tokens(NamedTuple):
    """Questions as a model's inputs."""

    inputs: dict[str, Tensor]  # Each (questions, length), padded on the right.
    tables: dict[str, Tensor]  # For an input that holds row numbers, the table to look them up in.
    cut: np.ndarray  # The share of each question's tokens that is beyond what the model reads.
    unknown: np.ndarray  # The share of each question's tokens that the model does not know.

    def take(self, rows: Tensor | slice, length: int | None = None) -> dict[str, Tensor]:
        """The inputs for some of the questions, with their padding made to end at `length` if that is given."""
        taken = {name: values[rows] for name, values in self.inputs.items()}
        if length:
            taken = {name: nn.functional.pad(values, (0, length - values.shape[1])) for name, values in taken.items()}
        return {name: self.tables[name][ids] if name in self.tables else ids for name, ids in taken.items()}


def reading_note(cut: float, unknown: float) -> str:
    """What a model missed of a question, if anything."""
    notes = []
    if cut:
        notes.append(f"The question is too long for the model, which did not read {cut:.0%} of it.")
    if unknown:
        notes.append(f"The model does not know {unknown:.0%} of the question's words.")
    return " ".join(notes)


class UpdnProcessor(ProcessorMixin):
    """The extractor that `feature_origin` names is fetched, at its pinned revision, when the first photo arrives."""

    def __init__(self, tokenizer: Any, max_question_length: int = 14, feature_origin: Origin | None = None):
        super().__init__(tokenizer)
        self.max_question_length = max_question_length
        self.feature_origin = feature_origin
        self.device = torch.device("cpu")
        # The model or store that holds a bundled extractor, and the options to fetch it with.
        self.bundle: tuple[str, dict[str, Any]] = ("", {})
        self.cache: Any = None  # An `updn.cache.Cache` for what is slow to compute, where updn loaded the model.

    def __call__(
        self,
        images: Photo | Sequence[Photo] | None = None,
        text: str | Sequence[str] | None = None,
        *,
        visual_feats: Any = None,
        visual_pos: Any = None,
        return_tensors: str = "pt",
        padding: bool | str = True,
        truncation: bool = True,
        max_length: int | None = None,
    ) -> BatchFeature:
        """Pair each question with one image, or all of them with a single image.

        Args:
            images: Photos, as PIL images, paths, file contents or arrays.
            visual_feats, visual_pos: In place of photos, each image's (regions, width) features and
                (regions, 4) boxes. The numbers of regions may differ.
            padding: "max_length" pads or cuts to `max_length`, by default the most that the model reads.
        """
        if text is None or (images is None) == (visual_feats is None):
            raise UpdnError("Pass `text`, and either `images` or `visual_feats`.")
        questions = [text] if isinstance(text, str) else list(text)
        length = (max_length or self.max_question_length) if padding == "max_length" else None
        inputs = self.tokenize(questions).take(slice(None), length)
        boxes: list[Tensor] | None
        if images is not None:
            features, boxes = self._extract(list(images) if isinstance(images, list | tuple) else [images])
        else:
            features, boxes = _per_image(visual_feats), None if visual_pos is None else _per_image(visual_pos)
        if not questions or len(features) not in (1, len(questions)):
            raise UpdnError(f"Got {len(questions)} questions and {len(features)} images. Pass one image, or one each.")
        if boxes is not None and [(len(one), 4) for one in features] != [one.shape for one in boxes]:
            raise UpdnError("visual_pos must hold one box of four numbers for each region.")
        mask = [torch.ones(len(one), dtype=torch.long) for one in features]
        visual = {"visual_feats": features, "visual_pos": boxes, "visual_attention_mask": mask}
        for name, parts in visual.items():
            if parts is not None:
                padded = pad_sequence(parts, batch_first=True)
                inputs[name] = padded.expand(len(questions), *padded.shape[1:])
        return BatchFeature(inputs, tensor_type=return_tensors)

    def tokenize(self, questions: Sequence[str]) -> Tokens:
        """An empty question is one unknown token."""
        for question in questions:
            if not isinstance(question, str) or len(question) > MAX_QUESTION_CHARACTERS:
                raise UpdnError(f"A question must be text of at most {MAX_QUESTION_CHARACTERS:,} characters.")
        backend = self._backend
        unknown = self.tokenizer.unk_token_id
        backend.enable_truncation(self.max_question_length)
        nothing = backend.encode("").ids  # The special tokens alone.
        rows, cut = [], []
        for start in range(0, len(questions), 10_000):  # Encodings are large, so few are held at once.
            for encoding in backend.encode_batch_fast(questions[start : start + 10_000]):
                rows.append(encoding.ids if len(encoding) > len(nothing) else [*nothing[:1], unknown, *nothing[1:]])
                cut.append(sum(len(rest) - len(nothing) for rest in encoding.overflowing))
        ids, mask = _padded(rows, self.tokenizer.pad_token_id)
        read = mask.sum(1) - len(nothing)
        lost = np.array(cut)
        inputs = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}
        return Tokens(inputs, {}, lost / (read + lost), (mask & (ids == unknown)).sum(1) / read)

    def to(self, device: str | torch.device) -> Self:
        """Read photos on `device` from now on."""
        if self.device != torch.device(device):
            self.device = torch.device(device)
            for name in _LOADED:
                self.__dict__.pop(name, None)
        return self

    @cached_property
    def _backend(self) -> Tokenizer:
        backend = Tokenizer.from_str(self.tokenizer.backend_tokenizer.to_str())
        backend.no_padding()
        backend.encode_special_tokens = True  # "[SEP]" in a question is text.
        return backend

    @cached_property
    def extractor(self) -> RegionExtractor:
        """The vision model that turns a photo into the features that the model knows."""
        origin = self.feature_origin
        if origin is None or not is_extracted(origin):
            trained_on = describe_origin(origin) if origin else "features of unknown origin"
            raise UpdnError(
                f"This model was trained on {trained_on}, which can't be extracted from a photo here. "
                "Pass such features as `visual_feats`, or train on a store made from photos."
            )
        return RegionExtractor(origin, self.extractor_folder(), self.device)

    def extractor_folder(self) -> Path | None:
        """Where the extractor's files are, if it is a bundled one."""
        origin = self.feature_origin or {}
        if not origin.get("bundled"):
            return None
        source, options = self.bundle
        paths = [cached_file(source, f"{EXTRACTOR_FOLDER}/{name}", **options) for name in extractor_files(origin)]
        return Path(paths[0]).parent

    def _extract(self, photos: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        keys = [photo if isinstance(photo, str | os.PathLike | bytes) else id(photo) for photo in photos]
        distinct = dict(zip(keys, photos, strict=True))
        pixels = [self.extractor.pixels(photo) for photo in distinct.values()]
        regions = dict(zip(distinct, self.extractor(pixels), strict=True))
        return [regions[key][0].float() for key in keys], [regions[key][1] for key in keys]

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask", "visual_feats", "visual_pos", "visual_attention_mask"]

    def to_dict(self) -> dict[str, Any]:
        """The saved fields alone. The inherited method would first copy the whole extractor."""
        return {
            "max_question_length": self.max_question_length,
            "feature_origin": self.feature_origin,
            "auto_map": {"AutoProcessor": shipped_name(type(self))},
            "processor_class": type(self).__name__,
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _LOADED}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        source = os.fspath(pretrained_model_name_or_path)
        processor = super().from_pretrained(source, **kwargs)
        source = str(Path(source).resolve()) if Path(source).is_dir() else source
        processor.bundle = (source, hub_options(kwargs))
        return processor

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> Any:
        folder = Path(save_directory)
        files = super().save_pretrained(str(folder))
        export_code(PROCESSOR_CODE, folder)
        target = folder / EXTRACTOR_FOLDER
        bundled = self.extractor_folder()
        if bundled and bundled.resolve() != target.resolve():
            target.mkdir(exist_ok=True)
            for name in extractor_files(self.feature_origin or {}):
                shutil.copyfile(bundled / name, target / name)
        if push_to_hub:
            self.push_to_hub(**{"repo_id": folder.name} | kwargs)
        return files

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Upload the processor alone, privately unless `private=False`."""
        return push_saved([self], repo_id, **options)


def _padded(rows: list[list[int]], padding: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of ids as one array, and its mask."""
    lengths = np.array(list(map(len, rows)), np.int64)
    mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
    ids = np.full(mask.shape, padding)
    ids[mask] = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    return ids, mask


def _per_image(arrays: Any) -> list[Tensor]:
    """One fp32 matrix for each image, from a single matrix, a stack or a list of them."""
    if len(arrays) and np.ndim(arrays[0]) == 1:
        arrays = [arrays]
    return [(one if isinstance(one, Tensor) else torch.from_numpy(np.array(one))).float() for one in arrays]


PROMPT = "a photo of {}."
BATCH_SIZE = 32


class TextTower(Tower):
    """The text model."""

    def _load(self, source: str, revision: str | None) -> Any:
        fields = PreTrainedConfig.get_config_dict(source, revision=revision)[0].get("text_config", {})
        self.tokenizer = PreTrainedTokenizerFast.from_pretrained(source, revision=revision, config=PreTrainedConfig())
        # SigLIP uses neither token, and its config's defaults for them draw a warning.
        config = SiglipTextConfig.from_dict(fields | {"bos_token_id": None, "eos_token_id": None})
        return load_whole(SiglipTextModel.from_pretrained, source, config=config, revision=revision)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """(texts, width) unit vectors, in fp16 on the CPU."""
        found = []
        length = self.model.config.max_position_embeddings
        for start in range(0, len(texts), BATCH_SIZE):
            prompts = [PROMPT.format(text.lower()) for text in texts[start : start + BATCH_SIZE]]
            # SigLIP was trained on padding to the full length, and with no mask.
            ids = self.tokenizer(prompts, padding="max_length", max_length=length, truncation=True).input_ids
            with self._autocast():
                found.append(self.model(torch.tensor(ids, device=self.device)).pooler_output.float())
        return nn.functional.normalize(torch.cat(found)).half().cpu()


class GroundedProcessor(UpdnProcessor):
    """It keeps the embeddings of the training words. The text tower is fetched when another word first arrives."""

    # Until a new model has read its texts, or a saved one's are loaded.
    words: dict[str, int] = {}  # Each word's row of `vectors`.
    vectors = torch.zeros(0, dtype=torch.float16)
    centre = torch.zeros(())  # What all texts have in common.

    @cached_property
    def text_tower(self) -> TextTower:
        return TextTower(self.feature_origin or {}, self.extractor_folder(), self.device)

    def from_tower(self, texts: Sequence[str]) -> Tensor:
        """The text tower's own embeddings. It is not loaded if the cache has them all."""
        if self.cache is None:
            return self.text_tower(texts)

        def compute(new: list[str]) -> list[bytes]:
            return [vector.tobytes() for vector in self.text_tower(new).numpy()]

        scope = f"{(self.feature_origin or {})['revision']} {PROMPT}"
        vectors = self.cache.values(scope, texts, compute, BATCH_SIZE, "embedding words")
        return torch.from_numpy(np.stack([np.frombuffer(vector, np.float16) for vector in vectors]))

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Words or answers as centred unit vectors, (texts, width)."""
        new = [text for text in texts if text not in self.words]
        vectors = torch.cat([self.vectors.float(), self.from_tower(new).float()]) if new else self.vectors
        rows = self.words | {text: row for row, text in enumerate(new, len(self.words))}
        return nn.functional.normalize(vectors[[rows[text] for text in texts]].float() - self.centre)

    def tokenize(self, questions: Sequence[str]) -> Tokens:
        """A question with no word has one vector of zeros.

        Any word counts. New ones are reported as unknown only where they are most of a question, as in another
        language: the model then has little to tell it what is asked.
        """
        tokens = super().tokenize(questions)
        asked = [split_words(question)[: self.max_question_length] for question in questions]
        rows = {word: row for row, word in enumerate(dict.fromkeys(itertools.chain.from_iterable(asked)), 1)}
        ids, mask = _padded([[rows[word] for word in words] or [0] for words in asked], 0)
        inputs = tokens.inputs | {"word_embeds": torch.from_numpy(ids), "word_mask": torch.from_numpy(mask).long()}
        table = nn.functional.pad(self.embed(list(rows)), (0, 0, 1, 0))
        is_known = np.array([False, *(word in self.words for word in rows)])
        new = 1 - is_known[ids].sum(1) / mask.sum(1)
        return Tokens(inputs, {"word_embeds": table}, tokens.cut, new * (new > 0.5))

    @property
    def model_input_names(self) -> list[str]:
        return [*super().model_input_names, "word_embeds", "word_mask"]

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        processor = super().from_pretrained(pretrained_model_name_or_path, **kwargs)
        source, options = processor.bundle
        with safe_open(cached_file(source, WORDS_FILE, **options), "pt") as saved:
            processor.words = {word: row for row, word in enumerate(json.loads(saved.metadata()["words"]))}
            processor.vectors = saved.get_tensor("vectors")
            processor.centre = saved.get_tensor("centre")
        return processor

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> Any:
        Path(save_directory).mkdir(parents=True, exist_ok=True)
        tensors = {"vectors": self.vectors, "centre": self.centre}
        save_file(tensors, Path(save_directory, WORDS_FILE), {"words": json.dumps(list(self.words))})
        return super().save_pretrained(save_directory, push_to_hub, **kwargs)
