"""Images and labels as arrays, in memory or in a `.npz` file."""

import math
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mootcourt.data.readers.section import Pixels, Section, check_size
from mootcourt.errors import InputError, reading

_KEY_PAIRS = [
    (images.format(split), labels.format(split), split)
    for split in ("train", "val", "valid", "test")
    for images, labels in (("x_{}", "y_{}"), ("{}_x", "{}_y"), ("{}_images", "{}_labels"))
] + [("images", "labels", ""), ("x", "y", "")]
_FLOAT_NOISE = 1e-4


def read_npz(path: Path, file_split: str = "") -> Iterator[Section]:
    with reading(path):
        with zipfile.ZipFile(path) as members:
            check_size(sum(member.file_size for member in members.infolist()), path)
        with np.load(path, allow_pickle=False) as archive:
            keys = {key.lower(): key for key in archive.files}
            pairs = [pair for pair in _KEY_PAIRS if pair[0] in keys]
            if not pairs or any(labels not in keys for _, labels, _ in pairs):
                raise InputError(
                    f"{path} needs the arrays 'images' and 'labels', or 'x_train' and 'y_train'; it has {archive.files}"
                )
            classes = archive[keys["classes"]].astype(str).tolist() if "classes" in keys else []
            for images, labels, split in pairs:
                yield from_arrays(archive[keys[images]], archive[keys[labels]], str(path), split or file_split, classes)


def from_arrays(
    images: NDArray[Any], labels: NDArray[Any], origin: str, split: str = "", classes: Sequence[str] = ()
) -> Section:
    if not images.size:
        raise InputError(f"{origin} holds no images")
    pixels = _eight_bit(_channels_last(images, origin), origin)
    names = label_names(labels, classes, origin)
    if len(names) != len(pixels):
        raise InputError(f"{origin} has {len(pixels):,} images but {len(names):,} labels")
    return Section(lambda rows, side: (pixels[row] for row in rows), names, split, classes)


def _channels_last(images: NDArray[Any], origin: str) -> NDArray[Any]:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4:
        first, last = images.shape[1] in (1, 3), images.shape[3] in (1, 3)
        if first != last:
            return images.transpose(0, 2, 3, 1) if first else images
    raise InputError(
        f"cannot tell the layout of images shaped {images.shape} in {origin}: "
        "expected N×H×W, or N×H×W×C or N×C×H×W with 1 or 3 channels"
    )


def _eight_bit(images: NDArray[Any], origin: str) -> Pixels:
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind not in "biuf":
        raise InputError(f"the images in {origin} are of type {images.dtype}, not numbers")
    low, high = float(images.min()), float(images.max())
    if math.isnan(low) or math.isnan(high):
        raise InputError(f"the images in {origin} contain NaN")
    if low >= -_FLOAT_NOISE and high <= 1 + _FLOAT_NOISE:
        return np.asarray(np.rint(images.astype(np.float32) * 255), dtype=np.uint8)
    if low >= -_FLOAT_NOISE and high <= 255 + _FLOAT_NOISE:
        rounded = np.rint(images)
        if np.abs(images - rounded).max() <= _FLOAT_NOISE:
            return np.asarray(rounded, dtype=np.uint8)
    raise InputError(
        f"the pixels in {origin} run from {low:.4g} to {high:.4g}: give whole numbers in 0..255 or floats in [0,1] "
        "(undo any normalisation with images * std + mean, and declare it for the model, with --mean and --std)"
    )


def label_names(labels: NDArray[Any], classes: Sequence[str], origin: str) -> list[str]:
    """Each label as text: its class's name where `classes` gives one, and otherwise itself."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"the labels in {origin} are shaped {labels.shape}: expected one class for each image")
    if labels.dtype.kind not in "biuf":
        return [name.strip() for name in labels.astype(str).tolist()]
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.rint(labels))).all():
        raise InputError(f"the labels in {origin} are not all whole numbers or names")
    if len(set(classes)) < len(classes):
        raise InputError(f"{origin} gives two classes the name {Counter(classes).most_common(1)[0][0]!r}")
    numbers = [int(label) for label in labels.tolist()]
    if classes and (stray := [number for number in numbers if not 0 <= number < len(classes)]):
        raise InputError(f"{origin} names {len(classes)} classes but has the label {stray[0]}")
    return [classes[number] if classes else str(number) for number in numbers]
