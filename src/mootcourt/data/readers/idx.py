"""MNIST's IDX files, plain or gzipped."""

import gzip
import math
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mootcourt.data.readers.arrays import from_arrays
from mootcourt.data.readers.section import Pixels, Section, check_size
from mootcourt.errors import InputError, reading

IMAGES_NAME = re.compile(r"(.*)images([-._])idx[34][-._]ubyte(\.gz)?", re.IGNORECASE)
_UNSIGNED_BYTES = b"\0\0\x08"


def read_idx(path: Path) -> Iterator[Section]:
    """Read an images file with the labels file beside it."""
    name = IMAGES_NAME.fullmatch(path.name)
    assert name
    wanted = re.compile(re.escape(name[1]) + r"labels[-._]idx1[-._]ubyte(\.gz)?", re.IGNORECASE)
    labels = [other for other in sorted(path.parent.iterdir()) if wanted.fullmatch(other.name) and other.is_file()]
    if not labels:
        raise InputError(f"{path} has no labels file beside it, such as {name[1]}labels{name[2]}idx1-ubyte")
    yield from_arrays(_read_array(path), _read_array(labels[0]), str(path), name[1])


def _read_array(path: Path) -> Pixels:
    with reading(path), gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:3] != _UNSIGNED_BYTES:
            raise ValueError("it does not start like an IDX file of unsigned bytes")
        shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
        size = math.prod(shape)
        check_size(size, path)
        body = file.read(size + 1)
        if len(body) != size:
            raise ValueError(
                f"its header promises {size:,} bytes, but it holds {'fewer' if len(body) < size else 'more'}"
            )
        return np.frombuffer(body, np.uint8).reshape(shape)
