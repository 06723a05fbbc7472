"""Open and check everything that a run reads, before any training starts."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from updn.configuration.origin import DEFAULT_EXTRACTOR, describe_origin, is_extracted, require_origin
from updn.data.features import cached_features
from updn.data.holdout import holdout_images
from updn.data.questions import Tables, load_tables
from updn.data.remote import OFFICIAL_FILES
from updn.data.rows import has_answers
from updn.data.store import FeatureStore
from updn.errors import UpdnError
from updn.modeling.extractor import extractor_origin
from updn.training.settings import Settings

logger = logging.getLogger(__name__)

HOLDOUT = "holdout"


@dataclass
class Splits:
    train: pa.Table
    scored: Tables  # Scored once, at the end.
    sources: dict[str, str]  # The data set that each scored split is from.
    held_images: list[str]

    def hold_out(self, share: float, data: str) -> None:
        self.held_images = holdout_images(self.train, share)
        if self.held_images:
            held = is_held(self.train, self.held_images)
            self.scored = {HOLDOUT: self.train.filter(held)} | self.scored
            self.sources[HOLDOUT] = data
            self.train = self.train.filter(pc.invert(held))


def is_held(table: pa.Table, images: Sequence[str]) -> Any:
    return pc.is_in(table["image_id"], pa.array(images, pa.string()))


def training_split(tables: Tables) -> str | None:
    return "train" if "train" in tables else next(iter(tables)) if len(tables) == 1 else None


def read_splits(settings: Settings) -> Splits:
    data = str(settings.data)
    tables = load_tables(data, settings.column)
    name = training_split(tables)
    if name is None:
        raise UpdnError(f"{data} has no train split, only {', '.join(tables)}.")
    if not has_answers(tables[name]):
        raise UpdnError(
            f"{tables[name]['where'][0]}: no answer to train on. If the answers are in a column with an unusual "
            "name, pass --column answers=NAME; if they are in an annotations file, put it beside the questions."
        )
    splits = Splits(tables.pop(name), {}, {}, [])
    openings = splits.train["question_type"].unique().to_pylist()
    extra = [(source, load_tables(source, settings.column, openings)) for source in settings.eval_data]
    for source, found in [(data, tables), *extra]:
        for split, table in found.items():
            if not has_answers(table):
                logger.info("Passing over the %s split of %s: it has no answers.", split, source)
            elif split != "train" or len(found) == 1:
                # A split whose name is taken, or would mislead, gets its data set's name.
                own = re.sub(r"[^\w-]+", "-", public_name(source).partition(".")[0])
                names = [split] * (split != "train") + [f"{own}-{split}", f"{own}-{split}-{len(splits.scored)}"]
                unique = next(name for name in names if name not in splits.scored)
                splits.scored[unique], splits.sources[unique] = table, source
    return splits


def open_features(
    features: str | Path | None,
    images: str | Path | None,
    data: Sequence[str | Path],
    processor: Any = None,
    columns: Mapping[str, str] | None = None,
) -> FeatureStore:
    """The store, or else the cached features of `images` or of the photos that come with the data.

    With a saved model's `processor`, they must be the features that the model knows.
    """
    origin = processor.feature_origin if processor else None
    if features:
        store = FeatureStore(features)
        require_origin(origin, store.origin)
        return store
    if origin and not is_extracted(origin):
        raise UpdnError(f"The model was trained on {describe_origin(origin)}. Pass such a store as --features.")
    sources = [images] if images else [_photo_source(source) for source in data]
    folder = processor.extractor_folder() if processor else None
    return cached_features(list(dict.fromkeys(sources)), origin or extractor_origin(DEFAULT_EXTRACTOR), folder, columns)


def _photo_source(data: str | Path) -> str | Path:
    """Where a data set keeps its own photos: inside it or, for a single file, in `images` beside it."""
    path = Path(data).expanduser()
    if path.is_file() and path.suffix.lower() not in (".parquet", ".zip"):
        path = path.parent if path.stem == "metadata" else path.parent / "images"
        if path.is_dir():
            return path
    elif path.exists() or str(data) not in OFFICIAL_FILES:
        return data
    raise UpdnError(f"{data} comes with no photos. Pass --features STORE or --images DIR.")


def public_name(source: str | Path) -> str:
    """A Hub name as it is, and of a local path only the last part."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else str(source)
