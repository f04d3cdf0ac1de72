"""What every reader yields, and the limits that they share."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mootcourt.errors import InputError

Pixels = NDArray[np.uint8]  # H×W×C

MAX_BYTES = 8 * 2**30
LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")
_TEST_WORDS = frozenset({"test", "testing", "t10k", "val", "valid", "validation"})


@dataclass(frozen=True)
class Section:
    """The labels of one file or split, and a way to its images."""

    # Takes ascending rows, and the side beyond which no detail will be used.
    read: Callable[[Sequence[int], int], Iterable[Pixels]]
    labels: Sequence[str]
    split: str = ""
    classes: Sequence[str] = ()  # in order, where the file declares them

    @property
    def is_test(self) -> bool:
        return bool(_words(self.split) & _TEST_WORDS)


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]", name.lower()))


def names_a_split(name: str) -> bool:
    return bool(_words(name) & {"train", "training", *_TEST_WORDS})


def check_size(size: int, what: object) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{what} would take {size / 2**30:,.1f} GiB in memory; the limit is {MAX_BYTES // 2**30} GiB")
