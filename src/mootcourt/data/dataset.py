"""From a path or arrays to labelled images of one shape."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mootcourt.data.images import LabelledImages
from mootcourt.data.readers import pictures
from mootcourt.data.readers.arrays import from_arrays, read_npz
from mootcourt.data.readers.folders import files_below, read_folders
from mootcourt.data.readers.idx import IMAGES_NAME, read_idx
from mootcourt.data.readers.section import Pixels, Section, check_size, reading
from mootcourt.errors import InputError

Array = NDArray[Any] | torch.Tensor
DataSource = str | os.PathLike[str] | tuple[Array, Array | list[int] | list[str]]

SAMPLE = Path(__file__).with_name("sample.npz")
MIN_SIDE = 8


@dataclass(frozen=True)
class Dataset:
    name: str
    data: LabelledImages
    is_test: torch.Tensor  # which images the files themselves set aside for testing


def open_dataset(source: DataSource | None, *, max_side: int = 224) -> Dataset:
    """Read `source`, or the bundled sample. Larger images are cropped to a square and shrunk to `max_side`."""
    if isinstance(source, tuple | list) and len(source) == 2:
        with reading("the arrays"):
            images, labels = (np.asarray(part.detach().cpu() if torch.is_tensor(part) else part) for part in source)
        return _assemble("arrays", [from_arrays(images, labels, "the arrays")], max_side)
    if not isinstance(source, str | os.PathLike | None):
        raise InputError(f"data must be a path or a pair (images, labels), not a {type(source).__name__}")
    path = SAMPLE if source is None else Path(source).expanduser()
    if source == "" or not path.exists():
        raise InputError(f"no such file or folder: {str(source)!r}")
    with reading(path):
        sections = list(_read(path, max_side))
    return _assemble("Fashion-MNIST sample" if source is None else path.resolve().name, sections, max_side)


def _read(path: Path, max_side: int) -> Iterator[Section]:
    files = list(files_below(path)) if path.is_dir() else [path]
    forms = {
        "Parquet": [file for file in files if file.suffix.lower() == ".parquet"],
        # A download often leaves a file both packed and unpacked.
        "IDX": list(
            {str(file).removesuffix(".gz"): file for file in files if IMAGES_NAME.fullmatch(file.name)}.values()
        ),
        ".npz": [file for file in files if file.suffix.lower() == ".npz"],
        "class folders": [
            file for file in files if file.suffix.lower() in pictures.SUFFIXES and path in file.parents[1:]
        ],
    }
    found = [form for form, members in forms.items() if members]
    if len(found) > 1:
        raise InputError(f"{path} holds both {found[0]} and {found[1]}; name the file or folder to read")
    if not found and not path.is_dir():
        raise InputError(f"{path} is not a folder, a .parquet or .npz file, or an IDX images file")
    if not found or forms["class folders"]:
        yield from read_folders(path, max_side)
    for file in forms["Parquet"]:
        from mootcourt.data.readers.parquet import read_parquet

        yield from read_parquet(file, str(file.relative_to(path)), max_side)
    for file in forms["IDX"]:
        yield from read_idx(file)
    for file in forms[".npz"]:
        yield from read_npz(file, str(file.relative_to(path)))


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


def _assemble(name: str, sections: list[Section], max_side: int) -> Dataset:
    labels = _labels(sections)
    if not labels:
        raise InputError(f"found no labelled images in {name}")
    present = set(labels)
    declared = [label for section in sections for label in section.classes]
    classes = tuple(dict.fromkeys([*declared, *sorted(present, key=_natural_order)]))
    position = {label: index for index, label in enumerate(classes)}
    images = _stack([pictures.within(image, max_side) for section in sections for image in section.images], name)
    data = LabelledImages(images, torch.tensor([position[label] for label in labels]), classes)
    return Dataset(name, data, torch.cat([torch.full((len(s.labels),), s.is_test) for s in sections]))


def _stack(images: list[Pixels], name: str) -> torch.Tensor:
    if len({image.shape[:2] for image in images}) > 1:
        side = median_low(min(image.shape[:2]) for image in images)
        images = [image if image.shape[:2] == (side, side) else pictures.square(image, side) for image in images]
    height, width, _ = images[0].shape
    if min(height, width) < MIN_SIDE:
        raise InputError(
            f"the images in {name} are {width}×{height}; the smallest usable size is {MIN_SIDE}×{MIN_SIDE}"
        )
    channels = max(image.shape[2] for image in images)
    check_size(len(images) * channels * height * width, name)
    stacked = np.empty((len(images), channels, height, width), np.uint8)
    for row, image in enumerate(images):
        stacked[row] = image.transpose(2, 0, 1)  # Grey spreads over three channels where any image has colour.
    return torch.from_numpy(stacked)


def require_classes(data: LabelledImages) -> None:
    if int((data.class_sizes() > 0).sum()) < 2:
        raise InputError(f"need at least 2 classes, but every image is {data.classes[int(data.labels[0])]!r}")
