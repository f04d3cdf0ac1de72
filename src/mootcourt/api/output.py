"""Output folders and files. Earlier work in them is never overwritten."""

import io
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mootcourt.api.keys import Location
from mootcourt.data.readers.folders import visible
from mootcourt.errors import InputError
from mootcourt.store.files import atomic_write
from mootcourt.studies.records import FORMAT, Inputs, StudyResult


def require_writable(folder: Path) -> None:
    """Fail before the work, not after it. Creates nothing."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is not a folder")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"cannot write in {nearest}: {error.strerror}") from None


def require_empty(folder: Path) -> None:
    """For what could not be made again."""
    require_writable(folder)
    if folder.exists() and (entries := visible(folder)):
        raise InputError(
            f"{folder} already holds {entries[0].name!r}, and is never overwritten; choose an empty or new folder"
        )


def require_new_onnx(path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise InputError(f"the model is written as ONNX, so its name must end in .onnx, not {path.name!r}")
    if os.path.lexists(path):
        raise InputError(f"{path} already exists; choose another name or remove it")
    require_writable(path.parent)


def free_folder(out: Location | None, study: str, inputs: Inputs, settings: Any) -> Path | None:
    if out is None:
        return None
    require_free(folder := Path(out).expanduser(), study, inputs, settings)
    return folder


def require_free(folder: Path, study: str, inputs: Inputs, settings: Any) -> None:
    """The folder must be new, empty, or hold the result of the same study on the same data and settings."""
    require_writable(folder)
    if not folder.exists() or not (entries := visible(folder)):
        return
    try:
        record = json.loads((folder / "result.json").read_bytes())
        earlier = {
            "study": record["study"],
            "format": record["format"],
            "data": record["inputs"]["digest"],
            **record["settings"],
        }
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{folder} holds other work ({entries[0].name!r}); choose an empty or new folder") from None
    present = {"study": study, "format": FORMAT, "data": inputs.digest, **asdict(settings)}
    # A setting that an earlier version lacked is empty by default.
    if differing := [key for key, value in present.items() if earlier.get(key, value and None) != value]:
        what = (
            f"an earlier {earlier['study']}" if "study" in differing else f"a result with other {', '.join(differing)}"
        )
        raise InputError(f"{folder} holds {what}; choose an empty or new folder")


def save_study(folder: Path, result: StudyResult, others: Mapping[str, bytes] | None = None) -> None:
    from mootcourt.report.page import page

    require_free(folder, result.study, result.inputs, result.settings)  # Again, since hours may have passed.
    # The result goes first: it marks the folder as this study's, should the rest be cut short.
    with atomic_write(folder / "result.json") as file:
        file.write(json.dumps(result.to_dict(), indent=1, allow_nan=False).encode())
    for name, content in {"report.html": page(result), **(others or {})}.items():
        with atomic_write(folder / name, durable=False) as file:
            file.write(content)


def npz(tensors: Mapping[str, Tensor]) -> bytes:
    """With images as N×H×W×C."""
    arrays: dict[str, Any] = {
        name: (each.permute(0, 2, 3, 1) if each.ndim == 4 else each).numpy() for name, each in tensors.items()
    }
    content = io.BytesIO()
    np.savez(content, **arrays)
    return content.getvalue()
