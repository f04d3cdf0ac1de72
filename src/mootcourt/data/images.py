"""Labelled images. Stored pixels are 8-bit, N×C×H×W; models and attacks see floats in [0,1]."""

import math
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mootcourt.crypto.digest import digest
from mootcourt.errors import InputError
from mootcourt.store.cache import Cache, Record

Shape = tuple[int, int, int]  # channels, height, width


IN_MEMORY = 2**30  # bytes of pixels in one set


def allocate(count: int, shape: Shape) -> Tensor:
    """Room for 8-bit images. A large set gets a nameless file, whose pages the system reads as they are needed."""
    size = count * math.prod(shape)
    if size <= IN_MEMORY:
        return torch.empty((count, *shape), dtype=torch.uint8)
    folder = Cache.default().made_folder()  # The temporary folder is often memory itself.
    if size > shutil.disk_usage(folder).free:
        raise InputError(f"the images need {size / 2**30:,.1f} GiB in {folder}, which has less free")
    with tempfile.TemporaryFile(dir=folder) as file:
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=(count, *shape)))


def to_floats(images: Tensor) -> Tensor:
    return images.float() / 255 if images.dtype == torch.uint8 else images


def a_few(images: Tensor, most: int) -> Tensor:
    """For a check that any of them would pass or fail. Large images are dear, so one of those does."""
    return images[: max(1, min(most, 2**16 // images.shape[2:].numel()))]


def to_pixels(images: Tensor) -> Tensor:
    return (images * 255).round().clamp(0, 255).to(torch.uint8)


def wrong_labels(labels: Tensor, classes: int, rng: torch.Generator) -> Tensor:
    return (labels + torch.randint(1, classes, labels.shape, generator=rng)) % classes


@dataclass(frozen=True, eq=False)
class LabelledImages(Record):
    images: Tensor
    labels: Tensor  # positions in `classes`
    classes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "LabelledImages":
        # A slice is copied, because a pickled view carries all of its parent's pixels.
        rows = torch.arange(len(self))[rows]
        images = torch.index_select(self.images, 0, rows, out=allocate(len(rows), self.shape))
        return LabelledImages(images, self.labels[rows], self.classes)

    def __add__(self, other: "LabelledImages") -> "LabelledImages":
        images = torch.cat([self.images, other.images], out=allocate(len(self) + len(other), self.shape))
        return LabelledImages(images, torch.cat([self.labels, other.labels]), self.classes)

    @property
    def shape(self) -> Shape:
        _, channels, height, width = self.images.shape
        return channels, height, width

    @cached_property
    def content_digest(self) -> str:
        return digest((self.images, self.labels, self.classes))

    def class_sizes(self) -> Tensor:
        return self.labels.bincount(minlength=len(self.classes))

    def without_empty_classes(self) -> "LabelledImages":
        present, labels = self.labels.unique(return_inverse=True)
        return LabelledImages(self.images, labels, tuple(self.classes[label] for label in present))

    def relabelled(self, labels: Tensor) -> "LabelledImages":
        return replace(self, labels=labels)

    def wrong_labels(self, rng: torch.Generator) -> Tensor:
        return wrong_labels(self.labels, len(self.classes), rng)

    def sample(self, count: int, rng: torch.Generator) -> "LabelledImages":
        """Up to `count` images, in random order."""
        return self[torch.randperm(len(self), generator=rng)[:count]]
