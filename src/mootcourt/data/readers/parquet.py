"""Parquet files in Hugging Face's layout: a column of encoded pictures and a column of labels."""

import io
import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mootcourt.data.readers import pictures
from mootcourt.data.readers.arrays import label_names
from mootcourt.data.readers.section import LABEL_COLUMNS, Pixels, Section, check_size
from mootcourt.errors import InputError, reading

_UNLABELLED = -1  # Hugging Face's mark for a withheld label


def read_parquet(path: Path, split: str) -> Iterator[Section]:
    with reading(path), pq.ParquetFile(path) as file:
        image_column, label_column, classes = _columns(file.schema_arrow, path)
        check_size(file.metadata.num_rows * 8, path)
        labels = file.read([label_column])[label_column].to_pylist()
    if None in labels:
        raise InputError(f"row {labels.index(None) + 1} of {path} has no label")
    kept = [row for row, label in enumerate(labels) if not (classes and label == _UNLABELLED)]

    def read(rows: Sequence[int], side: int) -> Iterator[Pixels]:
        for row, cell in _cells(path, image_column, [kept[row] for row in rows]):
            with reading(f"row {row + 1} of {path}"):
                if (content := cell["bytes"] if isinstance(cell, dict) else cell) is None:
                    raise ValueError("it has no image bytes")
                yield pictures.decode(io.BytesIO(content), side)

    yield Section(read, label_names(np.array([labels[row] for row in kept]), classes, str(path)), split, classes)


def _cells(path: Path, column: str, rows: list[int]) -> Iterator[tuple[int, Any]]:
    """Only the row groups that hold `rows` are read."""

    def between(start: int, count: int) -> list[int]:
        return rows[bisect_left(rows, start) : bisect_left(rows, start + count)]

    with reading(path), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        found = 0
        for group, (start, size) in enumerate(zip(accumulate(sizes, initial=0), sizes, strict=False)):
            for batch in file.iter_batches(256, [group], [column]) if between(start, size) else ():
                if wanted := between(start, len(batch)):
                    yield from zip(wanted, batch[column].take(np.array(wanted) - start).to_pylist(), strict=True)
                start, found = start + len(batch), found + len(wanted)
        if found != len(rows):
            raise ValueError("it has fewer images than labels")


def _holds_pictures(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _columns(schema: pa.Schema, path: Path) -> tuple[str, str, list[str]]:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    declared = {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
    images = [field.name for field in schema if _holds_pictures(field.type)]
    labels = [name for name in schema.names if name.lower() in LABEL_COLUMNS] or list(declared)
    if len(images) != 1 or len(labels) != 1:
        raise InputError(f"{path} needs one column of encoded images and one named 'label'; it has {schema.names}")
    return images[0], labels[0], declared.get(labels[0], [])
