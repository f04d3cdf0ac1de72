"""Figures as text."""

from collections.abc import Sequence
from typing import SupportsInt

UNMEASURED = "–"


def percent(value: float | None, sd: float | None = None) -> str:
    return UNMEASURED if value is None else f"{100 * value:.1f}" + ("" if sd is None else f"±{100 * sd:.1f}")


def span(interval: list[float] | None) -> str:
    return UNMEASURED if interval is None else f"{percent(interval[0])} to {percent(interval[1])}"


def number(value: float | None, digits: int = 2) -> str:
    return UNMEASURED if value is None else f"{value:.{digits}f}"


def budget(eps: float) -> str:
    return f"{eps * 255:.3g}/255"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def settings(values: dict[str, object]) -> str:
    return ", ".join(
        f"{key} {budget(value) if key == 'eps' and isinstance(value, float) else value}"
        for key, value in values.items()
    )


def answer(label: SupportsInt, classes: Sequence[str]) -> str:
    return "nothing" if int(label) < 0 else [*classes, "another class"][int(label)]


def printable(text: str) -> str:
    """File and class names can hold line breaks and terminal escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
