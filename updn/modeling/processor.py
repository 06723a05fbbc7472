"""Turn questions, with photos or region features, into a model's inputs."""

import itertools
import os
import shutil
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature, PreTrainedTokenizerFast, ProcessorMixin
from transformers.utils import cached_file

from updn.configuration.origin import EXTRACTOR_FOLDER, Origin, describe_origin, extractor_files, is_extracted
from updn.errors import UpdnError
from updn.modeling.extractors import RegionExtractor, extractor_class
from updn.modeling.hub import push_saved
from updn.modeling.photos import Photo
from updn.modeling.shipping import export_code, shipped_name

SPECIAL_WORDS = ("[PAD]", "[UNK]")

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
    pad, unknown = SPECIAL_WORDS
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys([*SPECIAL_WORDS, *words]))}
    backend = Tokenizer(models.WordLevel(vocabulary, unknown))
    backend.normalizer, backend.pre_tokenizer = _NORMALIZER, _SPLITTER
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=pad, unk_token=unknown)


MAX_QUESTION_CHARACTERS = 10_000
_HUB_OPTIONS = ("cache_dir", "local_files_only", "token", "revision")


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
    notes = [f"The question is too long for the model, which did not read {cut:.0%} of it."] * bool(cut)
    return " ".join(notes + [f"The model does not know {unknown:.0%} of the question's words."] * bool(unknown))


class UpdnProcessor(ProcessorMixin):
    """The extractor that `feature_origin` names is fetched, at its pinned revision, when the first photo arrives."""

    def __init__(self, tokenizer: Any, max_question_length: int = 14, feature_origin: Origin | None = None):
        super().__init__(tokenizer)
        self.max_question_length, self.feature_origin = max_question_length, feature_origin
        self.device = torch.device("cpu")
        self.auto_map = {"AutoProcessor": shipped_name(type(self))}
        # The model or store that holds a bundled extractor, and the options to fetch it with.
        self.bundle: tuple[str, dict[str, Any]] = ("", {})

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
        backend, unknown = self._backend, self.tokenizer.unk_token_id
        backend.enable_truncation(self.max_question_length)
        nothing, rows, cut = backend.encode("").ids, [], []
        for start in range(0, len(questions), 10_000):  # Encodings are large, so few are held at once.
            for encoding in backend.encode_batch_fast(questions[start : start + 10_000]):
                rows.append(encoding.ids if len(encoding) > len(nothing) else [*nothing[:1], unknown, *nothing[1:]])
                cut.append(sum(len(rest) - len(nothing) for rest in encoding.overflowing))
        lengths = np.array(list(map(len, rows)), np.int64)
        mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
        ids = np.full(mask.shape, self.tokenizer.pad_token_id)
        ids[mask] = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
        inputs = {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}
        read, lost = lengths - len(nothing), np.array(cut)
        return Tokens(inputs, {}, lost / (read + lost), (mask & (ids == unknown)).sum(1) / read)

    def to(self, device: str | torch.device) -> Self:
        """Read photos on `device` from now on."""
        if self.device != torch.device(device):
            self.device = torch.device(device)
            self.__dict__.pop("extractor", None)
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
        if not (origin := self.feature_origin or {}).get("bundled"):
            return None
        source, options = self.bundle
        paths = [cached_file(source, name, subfolder=EXTRACTOR_FOLDER, **options) for name in extractor_files(origin)]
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
        fields = {name: getattr(self, name) for name in ("max_question_length", "feature_origin", "auto_map")}
        return fields | {"processor_class": type(self).__name__}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_backend", "extractor")}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        source = os.fspath(pretrained_model_name_or_path)
        processor = super().from_pretrained(source, **kwargs)
        source = str(Path(source).resolve()) if Path(source).is_dir() else source
        processor.bundle = (source, {name: kwargs[name] for name in _HUB_OPTIONS if name in kwargs})
        return processor

    def save_pretrained(self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any) -> Any:
        files = super().save_pretrained(os.fspath(save_directory))
        export_code(type(self), save_directory, [extractor_class(self.feature_origin).__module__])
        target, folder = Path(save_directory) / EXTRACTOR_FOLDER, self.extractor_folder()
        if folder is not None and folder.resolve() != target.resolve():
            target.mkdir(exist_ok=True)
            for name in extractor_files(self.feature_origin or {}):
                shutil.copyfile(folder / name, target / name)
        if push_to_hub:
            self.push_to_hub(**{"repo_id": Path(save_directory).name} | kwargs)
        return files

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Upload the processor alone, privately unless `private=False`."""
        return push_saved([self], repo_id, **options)


def _per_image(arrays: Any) -> list[Tensor]:
    """One fp32 matrix for each image, from a single matrix, a stack or a list of them."""
    if len(arrays) and np.ndim(arrays[0]) == 1:
        arrays = [arrays]
    return [(one if isinstance(one, Tensor) else torch.from_numpy(np.array(one))).float() for one in arrays]
