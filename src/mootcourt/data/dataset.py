"""From a path or arrays to labelled images of one shape. Labels are read at once, and images as they are needed."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mootcourt.data import images as stored
from mootcourt.data.framing import Frame
from mootcourt.data.images import LabelledImages
from mootcourt.data.readers.arrays import from_arrays
from mootcourt.data.readers.forms import read_path
from mootcourt.data.readers.section import Pixels, Section
from mootcourt.errors import InputError, reading

Array = NDArray[Any] | Tensor
DataSource = str | os.PathLike[str] | tuple[Array, Array | list[int] | list[str]]

SAMPLE = Path(__file__).with_name("sample.npz")
MIN_SIDE = 8


@dataclass(frozen=True)
class Dataset:
    name: str
    data: LabelledImages
    is_test: Tensor  # which images the files themselves set aside for testing


@dataclass(frozen=True)
class Listing:
    """A data set whose images have not been read."""

    name: str
    labels: Tensor
    classes: tuple[str, ...]
    is_test: Tensor
    sections: Sequence[Section]

    def __len__(self) -> int:
        return len(self.labels)

    def test_rows(self) -> Tensor:
        """The test split, or all rows where there is none."""
        return (self.is_test | ~self.is_test.any()).nonzero()[:, 0]

    def load(self, frame: Frame, rows: Tensor | None = None) -> Dataset:
        rows = torch.arange(len(self)) if rows is None else rows
        ascending, places = rows.sort()
        pictures = map(frame.fit, self._read(ascending, frame.side))
        first, size = [], 0
        for picture in pictures:  # As many as may be held in memory settle the shape of all.
            first.append(picture)
            if (size := size + picture.nbytes) > stored.IN_MEMORY:
                break
        frame = frame.settled_by(first)
        assert frame.size
        if min(frame.size) < MIN_SIDE:
            raise InputError(
                f"the images in {self.name} are {frame.size[1]}×{frame.size[0]}; "
                f"the smallest usable size is {MIN_SIDE}×{MIN_SIDE}"
            )
        images = stored.allocate(len(rows), (frame.channels or 1, *frame.size))
        channels_last = images.numpy().transpose(0, 2, 3, 1)
        for place, picture in zip(places.tolist(), chain(first, pictures), strict=True):
            channels_last[place] = frame.fit(picture)
        return Dataset(self.name, LabelledImages(images, self.labels[rows], self.classes), self.is_test[rows])

    def _read(self, ascending: Tensor, side: int) -> Iterator[Pixels]:
        for section in self.sections:
            count = len(section.labels)
            yield from section.read(ascending[(ascending >= 0) & (ascending < count)].tolist(), side)
            ascending = ascending - count


def open_dataset(source: DataSource | None, *, max_side: int = 224) -> Dataset:
    """Read all of `source`. Larger images are cropped to a square and shrunk to `max_side`."""
    return list_dataset(source).load(Frame(max_side=max_side))


def list_dataset(source: DataSource | None) -> Listing:
    """The default is the bundled sample. A path may end in `#COLUMN`, to say where a table has its labels."""
    if isinstance(source, tuple | list) and len(source) == 2:
        with reading("the arrays"):
            images, labels = (np.asarray(part.detach().cpu() if torch.is_tensor(part) else part) for part in source)
        return _listing("arrays", [from_arrays(images, labels, "the arrays")])
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"data must be a path or a pair (images, labels), not a {type(source).__name__}")
    path, column = SAMPLE if source is None else Path(source).expanduser(), ""
    if not path.exists() and "#" in path.name:
        start, _, column = str(path).rpartition("#")
        path = Path(start)
    if source == "" or not path.exists():
        raise InputError(f"no such file or folder: {str(source)!r}")
    with reading(path):
        sections = list(read_path(path, column))
    return _listing("Fashion-MNIST sample" if source is None else path.resolve().name, sections)


def _natural_order(name: str) -> tuple[int, int, str]:
    return (0, int(name), name) if re.fullmatch(r"-?[0-9]{1,18}", name) else (1, 0, name)


def _labels(sections: list[Section]) -> list[str]:
    """`Cat` in one split is `cat` in another, unless some split has both."""
    labels = [label for section in sections for label in section.labels]
    names = [{*section.labels, *section.classes} for section in sections]
    if any(len({name.casefold() for name in own}) < len(own) for own in names):
        return labels
    spelling = {label.casefold(): label for label in reversed(labels)}
    return [spelling[label.casefold()] for label in labels]


def _listing(name: str, sections: list[Section]) -> Listing:
    labels = _labels(sections)
    if not labels:
        raise InputError(f"found no labelled images in {name}")
    declared = [label for section in sections for label in section.classes]
    classes = tuple(dict.fromkeys([*declared, *sorted(set(labels), key=_natural_order)]))
    position = {label: index for index, label in enumerate(classes)}
    is_test = torch.cat([torch.full((len(section.labels),), section.is_test) for section in sections])
    return Listing(name, torch.tensor([position[label] for label in labels]), classes, is_test, sections)


def require_classes(data: LabelledImages) -> None:
    if int((data.class_sizes() > 0).sum()) < 2:
        raise InputError(f"need at least 2 classes, but every image is {data.classes[int(data.labels[0])]!r}")
