"""Output folders and files. Earlier work in them is never overwritten."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mootcourt.data.readers.folders import visible
from mootcourt.errors import InputError
from mootcourt.store.files import atomic_write

Destination = str | os.PathLike[str]


def require_writable(folder: Path) -> None:
    """Fail before the work, not after it. Creates nothing."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write in {nearest}: {error.strerror}") from None


def _identity(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "study": record["study"],
        "format": record["format"],
        "data": record["inputs"]["digest"],
        **record["settings"],
    }


def require_free(folder: Path, record: Mapping[str, Any]) -> None:
    """The folder must be new, empty, or hold the result of the same study on the same data and settings."""
    require_writable(folder)
    if not folder.exists() or not (entries := visible(folder)):
        return
    try:
        earlier = _identity(json.loads((folder / "result.json").read_bytes()))
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{folder} holds other work ({entries[0].name!r}); choose an empty or new folder") from None
    if differing := [key for key, value in _identity(record).items() if earlier.get(key) != value]:
        raise InputError(f"{folder} holds a result with other {', '.join(differing)}; choose an empty or new folder")


def save_study(folder: Path, record: Mapping[str, Any], others: Mapping[str, bytes]) -> None:
    require_free(folder, record)  # Again, since hours may have passed.
    # The result goes first: it marks the folder as this study's, should the rest be cut short.
    for name, content in {"result.json": json.dumps(record, indent=1, allow_nan=False).encode(), **others}.items():
        with atomic_write(folder / name) as file:
            file.write(content)
