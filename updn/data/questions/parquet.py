"""Read Parquet files, leaving embedded images unread unless they are needed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from updn.data.features.feature_files import Item
from updn.data.files import SourceFile
from updn.data.images import image_key
from updn.data.questions.columns import match_columns, require_columns, text_of
from updn.errors import UpdnError, brief


@contextmanager
def _opened(file: SourceFile) -> Iterator[tuple[Any, list[str], list[str]]]:
    """The file, its text columns and its image columns."""
    with file.open() as stream:
        try:
            table = pq.ParquetFile(stream)
            images = [field.name for field in table.schema_arrow if _holds_images(field.type)]
            yield table, [name for name in table.schema_arrow.names if name not in images], images
        except pa.ArrowException as error:
            raise UpdnError(f"{file.label}: not a whole Parquet file ({brief(error)}).") from error


def _holds_images(kind: Any) -> bool:
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return binary or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _rows(file: SourceFile, table: Any, names: list[str], batch_size: int) -> Iterator[tuple[str, dict[str, Any]]]:
    records = (record for batch in table.iter_batches(batch_size, columns=names) for record in batch.to_pylist())
    for number, record in enumerate(records, 1):
        yield f"{file.label}, row {number}", record


def _content(image: Any) -> bytes | None:
    return image["bytes"] if isinstance(image, dict) else image


def _name(image: Any) -> str | None:
    """What stands for an image that has no id: a hash of its content or, if it is not embedded, its path."""
    content = _content(image)
    return f"image-{xxhash.xxh3_128_hexdigest(content)}" if content else image and image.get("path")


def parquet_records(file: SourceFile, columns: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    with _opened(file) as (table, texts, images):
        by_content = bool(images) and "image_id" not in match_columns(texts, columns)
        found = require_columns(texts + images if by_content else texts, columns, file.label)
        names = list(dict.fromkeys(name for matching in found.values() for name in matching))
        for where, record in _rows(file, table, names, 64 if by_content else 10_000):
            if by_content:
                record[found["image_id"][0]] = _name(record[found["image_id"][0]])
            yield where, record


def embedded_photos(file: SourceFile, columns: Mapping[str, str]) -> Iterator[Item]:
    """The photos in a file, under the ids that its questions get. One repeated in each row comes once."""
    with _opened(file) as (table, texts, images):
        if not images:
            raise UpdnError(f"{file.label} holds no images. Pass --features STORE or --images FOLDER.")
        ids = match_columns(texts, columns).get("image_id", [])
        column = match_columns(images, columns).get("image_id", images)[0]
        seen = set()
        for where, record in _rows(file, table, [*ids, column], 64):
            name = record[ids[0]] if ids else _name(record[column])
            item = Item(where, image_key(text_of(name, "image_id")), _content(record[column]) or b"")
            if item.stamp not in seen:
                seen.add(item.stamp)
                yield item
