"""A model as its source describes it, before it has seen any image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import nn

from mootcourt.data.framing import Frame
from mootcourt.errors import InputError
from mootcourt.models.card import MAX_SIDE, Card
from mootcourt.models.graph.module import Graph
from mootcourt.models.served import Runtime

MAX_FILE_BYTES = 2**31 - 1  # what protobuf and FlatBuffers can address

Dims = tuple[int | None, ...]


@dataclass(frozen=True, kw_only=True)
class Opened:
    name: str
    form: str
    digest: str
    runtime: Runtime | nn.Module
    lower: Callable[[Sequence[int]], Graph] | None = None  # takes the shape of one input
    dims: Dims | None = None  # of one input, where the source declares them
    card: Card = field(default_factory=Card)
    stated_by: str = "the model"  # who gave the card's scale, if it has one
    frame: Frame = field(default_factory=Frame)
    quantization: str = "none"
    may_shuffle_classes: bool = False  # as a thief might

    def as_suspect(self) -> "Opened":
        """A judge only questions it, so no copy of it is made."""
        return replace(self, lower=None, may_shuffle_classes=True)

    def inputs(self) -> dict[str, tuple[int | None, int | None, int | None]]:
        """For each layout that the declared input could have: its channels, height and width."""
        dims = self.dims or (None, None, None)
        if len(dims) == 1:
            shapes = dict.fromkeys(("NCHW", "NHWC"), self._unflattened(dims[0]))
        elif len(dims) == 2:
            shapes = {"NCHW": (1, *dims)}
        elif len(dims) == 3:
            shapes = {"NCHW": (dims[0], dims[1], dims[2]), "NHWC": (dims[2], dims[0], dims[1])}
        else:
            shapes = {}
        fitting = {
            layout: shape
            for layout, shape in shapes.items()
            if shape[0] in (1, 3, None)
            and all(side is None or 3 < side <= MAX_SIDE for side in shape[1:])
            and (len(dims) == 2 or self.card.layout in (None, layout))
        }
        if not fitting:
            shown = "×".join(str(size or "any") for size in dims)
            raise InputError(
                f"{self.name} takes inputs shaped N×{shown}, which are not {self.card.layout or 'grey or RGB'} images "
                f"of at most {MAX_SIDE} pixels a side"
            )
        size = self.card.size or (None, None)
        if self.card.size and any(shape[1] and shape[1:] != size for shape in fitting.values()):
            raise InputError(f"{self.name} has a fixed input size, which is not {size[0]}×{size[1]}")
        return {layout: (shape[0], shape[1] or size[0], shape[2] or size[1]) for layout, shape in fitting.items()}

    def _unflattened(self, length: int | None) -> tuple[int | None, int | None, int | None]:
        if length is None:
            return None, None, None
        for channels in (1, 3):
            height, width = self.card.size or (round((length / channels) ** 0.5),) * 2
            if channels * height * width == length:
                return channels, height, width
        return 0, 0, 0


def read_model_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than 2 GiB")
    return path.read_bytes()
