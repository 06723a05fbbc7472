"""Read Parquet files, leaving embedded images unread unless they are needed."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from updn.data.files import SourceFile
from updn.data.image_names import image_keys
from updn.data.tables.columns import Fields
from updn.data.tables.readers.sheet import Sheet, id_text
from updn.errors import UpdnError, brief

Image = dict[str, Any] | bytes | None  # As `datasets` stores one, or its bare content.

_IMAGES_AT_ONCE = 64


class EmbeddedPhoto(NamedTuple):
    where: str
    key: str
    content: bytes


@contextmanager
def _opened(file: SourceFile) -> Iterator[tuple[pq.ParquetFile, list[str], list[str]]]:
    """The file, its text columns and its image columns."""
    with file.open() as stream:
        try:
            table = pq.ParquetFile(stream)
            texts = [field.name for field in table.schema_arrow if not _holds_bytes(field.type)]
            yield table, texts, [field.name for field in table.schema_arrow if _holds_images(field.type)]
        except pa.ArrowException as error:
            raise UpdnError(f"{file.label}: not a whole Parquet file ({brief(error)}).") from error


def _holds_images(kind: pa.DataType) -> bool:
    binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return binary or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _holds_bytes(kind: pa.DataType) -> bool:
    return _holds_images(kind) or any(_holds_bytes(kind.field(place).type) for place in range(kind.num_fields))


def _images(table: pq.ParquetFile, column: str) -> Iterator[Image]:
    return (image for batch in table.iter_batches(_IMAGES_AT_ONCE, columns=[column]) for image in batch[0].to_pylist())


def _content(image: Image) -> bytes | None:
    return image["bytes"] if isinstance(image, dict) else image


def _name(image: Image) -> str | None:
    """What stands for an image that has no id: a hash of its content or, if it is not embedded, its path."""
    if content := _content(image):
        return f"image-{xxhash.xxh3_128_hexdigest(content)}"
    return image.get("path") if isinstance(image, dict) else None


def _labelled(cells: pa.ChunkedArray, feature: Any) -> pa.ChunkedArray:
    """A column with the names of its classes for their numbers, if `datasets` wrote it as a `ClassLabel`."""
    feature = {"feature": feature[0]} if isinstance(feature, list) and feature else feature
    if not isinstance(feature, dict):
        return cells
    if feature.get("_type") == "ClassLabel" and pa.types.is_integer(cells.type):
        return pa.chunked_array([feature["names"]], pa.string()).take(pc.if_else(pc.less(cells, 0), None, cells))
    if pa.types.is_list(cells.type) and "names" in feature.get("feature", {}):
        lists = cells.combine_chunks()
        names = _labelled(pa.chunked_array([lists.values]), feature["feature"]).combine_chunks()
        return pa.chunked_array([pa.ListArray.from_arrays(lists.offsets, names)])
    return cells


def _texts(file: SourceFile, table: pq.ParquetFile, names: list[str]) -> Sheet:
    features = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features")
    read = table.read(names)
    columns = {name: _labelled(read[name], (features or {}).get(name)) for name in names}
    return Sheet(file.label, "row", np.arange(table.metadata.num_rows) + 1, columns)


def parquet_sheet(file: SourceFile, fields: Fields) -> Sheet:
    with _opened(replace(file, opener=file.seeker or file.opener)) as (table, texts, images):
        sheet = _texts(file, table, texts)
    if "image_id" not in fields.match(texts) and (found := fields.match(images).get("image_id")):
        with _opened(file) as (table, _, _):
            sheet.columns[found[0]] = pa.chunked_array([list(map(_name, _images(table, found[0])))], pa.string())
        sheet.columns = {name: sheet.columns[name] for name in table.schema_arrow.names if name in sheet.columns}
    return sheet


def embedded_photos(file: SourceFile, columns: Mapping[str, str]) -> Iterator[EmbeddedPhoto]:
    """Each row's photo, under the id that its question gets."""
    with _opened(file) as (table, texts, images):
        if not images:
            raise UpdnError(f"{file.label} holds no images. Pass --features STORE or --images FOLDER.")
        named, column = Fields(columns).match(texts).get("image_id"), Fields(columns).match(images).get("image_id")
        sheet = _texts(file, table, named or [])
        ids = id_text(sheet.text(sheet.choose(named, "image_id"))).fill_null("").to_pylist() if named else []
        keys = image_keys(ids)
        for row, image in enumerate(_images(table, (column or images)[0])):
            yield EmbeddedPhoto(sheet.where(row), keys[row] if keys else _name(image) or "", _content(image) or b"")
