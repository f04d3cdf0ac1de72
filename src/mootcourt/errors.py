"""The failures that a user can act on. Each message is one line that names the cause."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Bad usage or input. Exit code 2."""


class UnmeasurableError(RuntimeError):
    """The input was valid, but no honest figure can be given for it. Exit code 3."""


class NotApplicableError(UnmeasurableError):
    """One part of a study cannot be run on these models or images. The message says why, and the other parts go on."""


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Name the file in any failure. Decoders raise many unrelated types on damaged input."""
    try:
        yield
    except (InputError, UnmeasurableError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {what}: {cause}") from error


def optional(module: str, extra: str) -> ModuleType:
    """Import a library that only an extra installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'this needs {error.name}; run: {sys.executable} -m pip install "mootcourt[{extra}]"'
        ) from None


def look_up(kind: str, name: str, known: Mapping[str, T]) -> T:
    """Find `name` in any letter case, or say which names exist."""
    typed = name.strip().lower()
    if typed in known:
        return known[typed]
    hint = "".join(f" (did you mean {match!r}?)" for match in get_close_matches(typed, known, n=1))
    raise InputError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(known)}")


def require_count(name: str, value: int, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
    if most and value > most:
        raise InputError(f"{name} can be at most {most}, not {value}")
