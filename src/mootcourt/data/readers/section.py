"""What every reader yields, and the limits that they share."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mootcourt.errors import InputError

Pixels = NDArray[np.uint8]

MAX_BYTES = 8 * 2**30
_TEST_WORDS = frozenset({"test", "testing", "t10k", "val", "valid", "validation"})


@dataclass(frozen=True)
class Section:
    """The images of one file or split."""

    images: Sequence[Pixels] | Pixels  # each H×W×C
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


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Name the file in any failure. Decoders raise many unrelated types on damaged input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {what}: {cause}") from error
