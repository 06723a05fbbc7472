"""Find the features for a model and its data: a store, or photos extracted into the cache."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from updn.configuration.origin import DEFAULT_EXTRACTOR, describe_origin, is_extracted, require_origin
from updn.data.features.building import cached_features
from updn.data.features.store import FeatureStore
from updn.data.questions.remote import OFFICIAL_FILES
from updn.errors import UpdnError
from updn.modeling.vision.extractor import extractor_origin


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
