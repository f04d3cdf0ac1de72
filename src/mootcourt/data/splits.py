"""Seeded, stratified parts that share no image."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor

from mootcourt.crypto.digest import generator
from mootcourt.data.dataset import Dataset, require_classes
from mootcourt.data.images import LabelledImages
from mootcourt.errors import InputError


def distinct_rows(data: LabelledImages) -> Tensor:
    """One copy of each image, ordered by content, so that neither file names nor file order affect a split."""
    pixels = data.images.contiguous().numpy()
    rows = {hashlib.sha256(pixels[row]).digest(): row for row in data.labels.argsort(descending=True).tolist()}
    return torch.tensor([rows[content] for content in sorted(rows)])


def without_duplicates(data: LabelledImages) -> LabelledImages:
    return data[distinct_rows(data)]


def at_most(count: int | None, rows: Tensor, rng: torch.Generator) -> Tensor:
    """Drawn at random, since files are often sorted by class, and kept in their order."""
    return rows[torch.randperm(len(rows), generator=rng)[:count].sort().values]


def class_by_class(labels: Tensor, rng: torch.Generator) -> Tensor:
    """A random order in which the classes take turns, so that any start of it is balanced."""
    shuffled = torch.randperm(len(labels), generator=rng)
    grouped = shuffled[labels[shuffled].argsort(stable=True)]
    sizes = labels.bincount()
    turns = torch.empty_like(labels)
    turns[grouped] = torch.arange(len(labels)) - (sizes.cumsum(0) - sizes)[labels[grouped]]
    return shuffled[turns[shuffled].argsort(stable=True)]


def split(
    data: LabelledImages, shares: Mapping[str, int], seed: int, *, limit: int | None = None
) -> dict[str, LabelledImages]:
    """Deal every class out in proportion to `shares`, using about `limit` images in all. Each part is shuffled."""
    rng = generator(seed, "split")
    total = sum(shares.values())
    kept = min(1.0, (limit or len(data)) / len(data))
    bounds = torch.tensor(list(shares.values())).cumsum(0)
    order = torch.randperm(len(data), generator=rng)
    by_class = order[data.labels[order].argsort(stable=True)].split(data.class_sizes().tolist())

    dealt: dict[str, list[torch.Tensor]] = {part: [] for part in shares}
    for name, rows in zip(data.classes, by_class, strict=True):
        if not len(rows):  # Named by the file, but absent from it.
            continue
        used = min(len(rows), max(total, round(len(rows) * kept)))
        for part, hand in zip(shares, rows.tensor_split(bounds * used // total), strict=False):
            if not len(hand):
                raise InputError(
                    f"class {name!r} would be missing from the {part} part: "
                    f"it has {len(rows)} distinct images and needs {total}"
                )
            dealt[part].append(hand)
    parts = {part: data[torch.cat(hands)] for part, hands in dealt.items()}
    return {part: images.sample(len(images), rng) for part, images in parts.items()}


def training_and_test(dataset: Dataset, seed: int) -> tuple[LabelledImages, LabelledImages]:
    """The files' own split where they have one, and otherwise nine tenths and a tenth."""
    require_classes(dataset.data)
    if dataset.is_test.all() or not dataset.is_test.any():
        parts = split(without_duplicates(dataset.data), {"test": 1, "training": 9}, seed)
        return parts["training"], parts["test"]
    learn = dataset.data[~dataset.is_test]
    missing = ((learn.class_sizes() == 0) & (dataset.data.class_sizes() > 0)).nonzero()
    if len(missing):
        raise InputError(f"class {learn.classes[missing[0]]!r} is missing from the training part of {dataset.name}")
    return learn, dataset.data[dataset.is_test]
