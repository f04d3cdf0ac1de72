"""What a user states about a model: in options, or in a small file beside it."""

import math
import re
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from mootcourt.data.dataset import MIN_SIDE
from mootcourt.errors import InputError, look_up, reading

MAX_SIDE = 4096
_MAX_BYTES = 2**22
_NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?"
_FOR_FILES = ("range", "mean", "std", "channel_order", "layout", "size", "classes", "output")


@dataclass(frozen=True, kw_only=True)
class Card:
    """None leaves a setting to the model's file, or to a search. docs/models.md describes each."""

    range: tuple[float, ...] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str | None = None
    layout: str | None = None
    size: tuple[int, int] | None = None
    classes: tuple[str, ...] | None = None
    output: str | None = None
    max_queries: int | None = None
    timeout: float | None = None
    batch: int | None = None

    @classmethod
    def of(cls, **typed: Any) -> "Card":
        """From values as people type them."""
        settings = {}
        for key, value in typed.items():
            name = look_up("model setting", key.replace("-", "_"), {name: name for name in _PARSERS})
            if value is not None:
                settings[name] = _PARSERS[name](name, value)
        return cls(**settings)

    @classmethod
    def beside(cls, model: Path) -> "Card":
        """`model.onnx.toml` describes `model.onnx`."""
        path = Path(f"{model.absolute()}.toml")
        if not path.is_file():
            return cls()
        with reading(path):
            typed = {key.lower().replace("-", "_"): value for key, value in tomllib.loads(_text(path)).items()}
        try:
            for key in typed:
                look_up("setting", key, dict.fromkeys(_FOR_FILES))
            if _names_a_file(classes := typed.get("classes", "")):
                typed["classes"] = path.with_name(Path(classes).name)
            return cls.of(**typed)
        except InputError as error:
            raise InputError(f"in {path}: {error}") from None

    @property
    def states_scale(self) -> bool:
        return any((self.range, self.mean, self.std))

    def over(self, base: "Card") -> "Card":
        """Range, mean and deviation only make sense together, so any one of them replaces all three."""
        if self.states_scale:
            base = replace(base, range=None, mean=None, std=None)
        return replace(base, **{each.name: own for each in fields(self) if (own := getattr(self, each.name))})


def _text(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than {_MAX_BYTES // 2**20} MiB")
    return path.read_text("utf-8-sig")


def _numbers(name: str, value: Any, counts: Sequence[int], example: str) -> tuple[float, ...]:
    text = " ".join(map(str, value)) if hasattr(value, "__iter__") and not isinstance(value, str) else str(value)
    parts = re.split(r"\s*(?:[,;x×\s]|\.\.)\s*", text.lower().strip("[]() "))
    numbers = tuple(float(part) for part in parts if re.fullmatch(_NUMBER, part))
    if len(numbers) != len(parts) or len(numbers) not in counts or not all(map(math.isfinite, numbers)):
        raise InputError(f"cannot read the {name} {value!r}: write it like {example}")
    return numbers


def _range(name: str, value: Any) -> tuple[float, ...]:
    low, high = _numbers(
        name, re.sub(r"(?<=[0-9])-(?=[0-9])", ",", value) if isinstance(value, str) else value, [2], "0,255"
    )
    if low >= high:
        raise InputError(f"a range runs from low to high, not from {low:g} to {high:g}")
    return low, high


def _positive(name: str, numbers: tuple[float, ...], *, whole: bool = False) -> Any:
    if min(numbers) <= 0 or (whole and any(number % 1 for number in numbers)):
        raise InputError(f"{name} must be {'a whole number ' * whole}above 0, not {min(numbers):g}")
    return tuple(map(int, numbers)) if whole else numbers


def _size(name: str, value: Any) -> tuple[int, int]:
    sides = _positive(name, _numbers(name, value, [1, 2], "224, or 160x120 for height and width"), whole=True)
    if not MIN_SIDE <= min(sides) <= max(sides) <= MAX_SIDE:
        raise InputError(f"an image's side runs from {MIN_SIDE} to {MAX_SIDE} pixels, not {value!r}")
    return sides[0], sides[-1]


def _names_a_file(value: object) -> bool:
    return isinstance(value, Path) or (isinstance(value, str) and value.lower().endswith(".txt"))


def _classes(name: str, value: Any) -> tuple[str, ...]:
    if _names_a_file(value):
        with reading(value):
            value = _text(Path(value).expanduser()).strip().splitlines()
    listed = value.split(",") if isinstance(value, str) else value if hasattr(value, "__iter__") else []
    names = tuple(str(each).strip() for each in listed)
    if len(names) < 2 or not all(names):
        raise InputError("classes are two names or more, none blank: in a list, or one a line in a .txt file")
    return names


def _choice(*known: str) -> Callable[[str, Any], str]:
    return lambda name, value: look_up(name.replace("_", " "), str(value), {each.lower(): each for each in known})


def _count(name: str, value: Any) -> Any:
    return _positive(name, _numbers(name, value, [1], "100"), whole=True)[0]


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "range": _range,
    "mean": lambda name, value: _numbers(name, value, [1, 3], "0.5, or 0.485,0.456,0.406"),
    "std": lambda name, value: _positive(name, _numbers(name, value, [1, 3], "0.5, or 0.229,0.224,0.225")),
    "channel_order": _choice("RGB", "BGR"),
    "layout": _choice("NCHW", "NHWC"),
    "size": _size,
    "classes": _classes,
    "output": _choice("logits", "probabilities", "labels"),
    "max_queries": _count,
    "timeout": lambda name, value: _positive(name, _numbers(name, value, [1], "30"))[0],
    "batch": _count,
}
