"""Labelled images. Stored pixels are 8-bit, N×C×H×W; models and attacks see floats in [0,1]."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from mootcourt.crypto.digest import digest
from mootcourt.store.cache import Record

Shape = tuple[int, int, int]  # channels, height, width


def to_floats(images: Tensor) -> Tensor:
    return images.float() / 255 if images.dtype == torch.uint8 else images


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
        return LabelledImages(self.images[rows], self.labels[rows], self.classes)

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
