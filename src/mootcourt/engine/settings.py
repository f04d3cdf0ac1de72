"""How passes and training run on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from mootcourt.errors import InputError, look_up
from mootcourt.store.cache import Cache, Record

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True, kw_only=True)
class Engine(Record):
    device: str = "cpu"
    precision: str = "fp32"
    channels_last: bool = True
    batch_size: int = 64  # of forward and gradient passes; a recipe sets its own
    lanes: int = 1  # batches run at once, on one core each
    checkpoints: Cache | None = field(default=None, compare=False)

    @property
    def dtype(self) -> torch.dtype:
        return PRECISIONS[self.precision]

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format


def choose_precision(name: str) -> str:
    return look_up("precision", name, {known: known for known in ("auto", *PRECISIONS)})


def choose_device(name: str) -> str:
    """Resolve `auto`, and check any other choice."""
    name = name.lower()
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    usable = [
        "cpu",
        *["cuda"] * torch.cuda.is_available(),
        *(f"cuda:{gpu}" for gpu in range(torch.cuda.device_count())),
    ]
    if name not in usable:
        raise InputError(f"the device {name!r} is not available; choose from auto, {', '.join(usable)}")
    return name


@contextmanager
def one_thread() -> Iterator[None]:
    """Sums then run in a fixed order, so results do not depend on the number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
