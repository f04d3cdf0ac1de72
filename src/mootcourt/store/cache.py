"""Values on disk, by key. Reading an entry never runs code from it."""

import hashlib
import io
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mootcourt.store.files import atomic_write

_CHECKSUM_BYTES = 32


class Record:
    """Marks a dataclass as plain data, which the cache may rebuild."""


def _descendants(base: type) -> Iterator[type]:
    children: list[type] = base.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def _plain_classes() -> list[Any]:
    # Other modules stay out: some, like torch.fx's and torch.jit's, compile their state when they are rebuilt.
    layers = (kind for kind in _descendants(nn.Module) if kind.__module__.startswith(("torch.nn.modules", "mootcourt")))
    return [*layers, *_descendants(Record)]


@dataclass(frozen=True)
class Cache:
    folder: Path

    @classmethod
    def default(cls) -> "Cache":
        """The folder that `MOOTCOURT_CACHE` names, or else the user's cache folder."""
        if chosen := os.environ.get("MOOTCOURT_CACHE"):
            return cls(Path(chosen).expanduser().absolute())
        from platformdirs import user_cache_path

        return cls(user_cache_path("mootcourt"))

    def here(self) -> "Cache":
        """On a machine that lacks this folder, such as a cluster's worker, that machine's own cache."""
        return self if self.folder.is_dir() else self.default()

    def made_folder(self) -> Path:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Entries hold the user's images.
        return self.folder

    def load(self, key: str) -> Any:
        """Raises KeyError when the entry is absent, damaged or holds more than data."""
        try:
            content = (self.folder / key).read_bytes()
            checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(body).digest() == checksum:
                with torch.serialization.safe_globals(_plain_classes()):
                    return torch.load(io.BytesIO(body), map_location="cpu", weights_only=True)
        except (FileNotFoundError, pickle.UnpicklingError):
            pass
        raise KeyError(key)

    def save(self, key: str, value: object) -> None:
        body = io.BytesIO()
        torch.save(value, body)
        with atomic_write(self.made_folder() / key, durable=False) as file:  # The checksum catches a power cut.
            file.write(hashlib.sha256(body.getbuffer()).digest())
            file.write(body.getbuffer())

    def discard(self, key: str) -> None:
        (self.folder / key).unlink(missing_ok=True)
