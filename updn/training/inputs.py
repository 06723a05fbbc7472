"""Open the questions and the features that a run reads."""

import logging

import pyarrow as pa

from updn.data.features.opening import open_features
from updn.data.features.store import FeatureStore
from updn.data.questions.splits import Splits, read_splits
from updn.errors import UpdnError
from updn.metrics.references import categories
from updn.modeling.processor import UpdnProcessor
from updn.processes import on_main
from updn.training.settings import Settings

logger = logging.getLogger(__name__)


def open_inputs(settings: Settings, processor: UpdnProcessor | None) -> tuple[Splits, FeatureStore]:
    """`processor` is that of the model to fine-tune, if there is one."""
    data, columns, skip_bad = [str(settings.data), *settings.eval_data], settings.column, settings.skip_bad
    splits = on_main(lambda: read_splits(data[0], data[1:], columns, skip_bad=skip_bad))
    images = {key for table in (splits.train, *splits.scored.values()) for key in categories(table["image_id"])[0]}
    choices = {"extractor": settings.extractor, "device": settings.device, "skip_bad": skip_bad}
    store = open_features(settings.features, settings.images, data, processor, columns, only=images, **choices)  # type: ignore[arg-type]
    if skip_bad:
        leave_out_missing_images(splits, store)
    return splits, store


def leave_out_missing_images(splits: Splits, store: FeatureStore) -> None:
    def kept(name: str, table: pa.Table) -> pa.Table:
        keys, codes = categories(table["image_id"])
        rows = store.rows(keys)
        for key in (key for key, row in zip(keys, rows, strict=True) if row < 0):
            logger.warning("Leaving out the %s questions about %s: %s", name, key, store.why_missing(key))
        if (rows < 0).all():
            raise UpdnError(f"No question of the {name} split has its image.")
        return table.filter(pa.array(rows[codes] >= 0))

    splits.train = kept("train", splits.train)
    splits.scored = {name: kept(name, table) for name, table in splits.scored.items()}
