"""Attacks by name, with checked settings."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from mootcourt.attacks import bounded, decisions, minimal, saliency, universal
from mootcourt.attacks.budget import parse_budget, whole_budget
from mootcourt.errors import InputError, look_up, require_count

# Each takes (victim, images, goal, rng), and its settings by keyword.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "fgsm": bounded.fgsm,
    "pgd": bounded.pgd,
    "mi-di": bounded.momentum_diversity,
    "jsma": saliency.jsma,
    "uap": universal.uap,
    "cw": minimal.carlini_wagner,
    "ddn": minimal.ddn,
    "boundary": decisions.boundary,
    "hopskipjump": decisions.hop_skip_jump,
    "square": bounded.square,
}
_WITHOUT_GRADIENTS = {"boundary": "labels", "hopskipjump": "labels", "square": "scores"}
_UAP_DEFAULTS = {"inner": "fgsm", "inner_eps": 0.01}
_SHARES = ("theta", "gamma", "fooling_rate")


@dataclass(frozen=True)
class Method:
    """An attack with every setting spelled out."""

    name: str
    settings: Mapping[str, Any]

    @property
    def eps(self) -> float | None:
        """The L∞ budget. Attacks that minimise a distance have none."""
        return self.settings.get("eps")

    @property
    def needs(self) -> str:
        """The level of access."""
        return _WITHOUT_GRADIENTS.get(self.settings.get("inner", self.name), "gradients")

    @property
    def reads_only_slopes(self) -> bool:
        """Whether it never asks what the model decides. Any step moves a quantized model's rounding, as bf16 does."""
        return self.name in ("fgsm", "pgd", "mi-di") and not self.settings.get("stop_early")

    def passes(self, values: int) -> tuple[int, int]:
        """The least and the most through the model, for an image of so many values. They serve to estimate time."""
        steps = self.settings.get("steps", 1)
        match self.name:
            case "jsma":
                return 1, int(self.settings["gamma"] * values / 2) * math.ceil(1 / self.settings["theta"])
            case "uap":
                return 2, steps * (2 + method(self.settings["inner"]).passes(values)[1])
            case "cw":
                return steps, steps * (2 * self.settings["searches"] - 1)
            case "hopskipjump":
                return (sum(round(100 * math.sqrt(number + 1)) for number in range(steps)),) * 2
        return 1 if self.name == "square" or self.settings.get("stop_early") else steps, steps

    def bound(self) -> Callable[..., Tensor]:
        settings = dict(self.settings)
        if self.name == "uap":
            step = settings.pop("inner_eps")
            inner = method(settings["inner"])
            settings["inner"] = Method(
                inner.name, {**inner.settings, **({} if inner.eps is None else {"eps": step})}
            ).bound()
        return partial(FUNCTIONS[self.name], **settings)


def alternatives(access: Sequence[str]) -> str:
    *others, last = (name for name, level in _WITHOUT_GRADIENTS.items() if level in access)
    return f"{', '.join(others)} and {last} need none, and in `transfer` it can be a target"


def defaults(name: str) -> dict[str, Any]:
    parameters = inspect.signature(look_up("attack", name, FUNCTIONS)).parameters.values()
    own = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    return own | (_UAP_DEFAULTS if name == "uap" else {})


def method(name: str, /, **settings: Any) -> Method:
    name = name.strip().lower()
    chosen = defaults(name)
    for key, value in settings.items():
        if key not in chosen:
            raise InputError(f"{name} has no setting {key!r}; its settings are {', '.join(chosen)}")
        chosen[key] = _checked(key, value, chosen[key])
    return Method(name, chosen)


def _checked(key: str, value: Any, default: Any) -> Any:
    if key == "eps":
        return whole_budget(value, may_be_zero=True)
    if key == "inner_eps":
        return parse_budget(value)
    if key == "inner":
        return look_up("inner attack", value, {name: name for name in FUNCTIONS if name != "uap"})
    if isinstance(default, bool):
        return look_up(f"value of {key}", str(value), {"true": True, "false": False})
    try:
        value = type(default)(value) if isinstance(value, str) else value
    except ValueError:
        raise InputError(f"{key} must be a number like {default}, not {value!r}") from None
    if isinstance(default, int):
        require_count(key, value)
        return value
    if key in _SHARES and not 0 < value <= 1:
        raise InputError(f"{key} is a share, above 0 and at most 1, not {value}")
    if not 0 <= value < math.inf:
        raise InputError(f"{key} must be at least 0, not {value}")
    return float(value)
