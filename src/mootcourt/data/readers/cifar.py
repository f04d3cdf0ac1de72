"""CIFAR-10's binary version, packed or unpacked."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from mootcourt.data.readers.arrays import from_arrays
from mootcourt.data.readers.section import Section, check_size
from mootcourt.errors import InputError, reading

ARCHIVES = (".tar", ".tar.gz", ".tgz")
BATCH_NAME = re.compile(r"(data_batch_[0-9]+|test_batch)(\.bin)?", re.IGNORECASE)
_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_RECORD_BYTES = 1 + 3 * 32 * 32


def read_batch(path: Path) -> Section:
    check_size(path.stat().st_size, path)
    return _section(path.read_bytes(), path.name, str(path))


def read_archive(path: Path) -> Iterator[Section]:
    batches, size = {}, 0
    with reading(path), tarfile.open(path, "r|*") as archive:  # Nothing is written to disk.
        for member in archive:
            check_size(size := size + member.size, path)
            name = PurePosixPath(member.name).name
            if member.isfile() and BATCH_NAME.fullmatch(name) and (file := archive.extractfile(member)):
                batches[name] = _section(file.read(), name, f"{name} in {path}")
    if not batches:
        raise InputError(f"{path} is not CIFAR-10's binary archive; unpack any other, and name the folder")
    yield from (batches[name] for name in sorted(batches))


def _section(content: bytes, name: str, origin: str) -> Section:
    if not name.lower().endswith(".bin"):
        raise InputError(f"{origin} is a pickle, which could run code; download CIFAR-10's binary version")
    if len(content) % _RECORD_BYTES:
        raise InputError(f"{origin} is cut short, or is not CIFAR-10: a record has {_RECORD_BYTES:,} bytes")
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    return from_arrays(records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0], origin, name, _CLASSES)
