"""Parquet files in Hugging Face's layout: a column of encoded pictures and a column of labels."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mootcourt.data.readers import pictures
from mootcourt.data.readers.arrays import label_names
from mootcourt.data.readers.section import Section, check_size, reading
from mootcourt.errors import InputError

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")
_UNLABELLED = -1  # Hugging Face's mark for a withheld label


def read_parquet(path: Path, split: str, max_side: int) -> Iterator[Section]:
    with reading(path), pq.ParquetFile(path) as file:
        image_column, label_column, classes = _columns(file.schema_arrow, path)
        check_size(file.metadata.num_rows * 8, path)
        images, labels, size, row = [], [], 0, 0
        for batch in file.iter_batches(batch_size=256, columns=[image_column, label_column]):
            for cell, label in zip(batch[image_column].to_pylist(), batch[label_column].to_pylist(), strict=True):
                row += 1
                if classes and label == _UNLABELLED:
                    continue
                content = cell["bytes"] if isinstance(cell, dict) else cell
                if content is None or label is None:
                    raise InputError(f"row {row} of {path} has no {'label' if label is None else 'image bytes'}")
                with reading(f"row {row} of {path}"):
                    images.append(pictures.decode(io.BytesIO(content), max_side))
                labels.append(label)
                size += images[-1].nbytes
            check_size(size, path)
        yield Section(images, label_names(np.array(labels), classes, str(path)), split, classes)


def _holds_pictures(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _columns(schema: pa.Schema, path: Path) -> tuple[str, str, list[str]]:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    declared = {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
    images = [field.name for field in schema if _holds_pictures(field.type)]
    labels = [name for name in schema.names if name.lower() in _LABEL_COLUMNS] or list(declared)
    if len(images) != 1 or len(labels) != 1:
        raise InputError(f"{path} needs one column of encoded images and one named 'label'; it has {schema.names}")
    return images[0], labels[0], declared.get(labels[0], [])
