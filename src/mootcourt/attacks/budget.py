"""Budgets, and the one place where an attack's output becomes valid images."""

import math
import re

import torch
from torch import Tensor

from mootcourt.data.images import to_pixels
from mootcourt.errors import InputError


def parse_budget(budget: float | str) -> float:
    """A fraction of the pixel range, given as a number or as text such as `8/255`."""
    try:
        numerator, slash, denominator = str(budget).partition("/")
        value = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"cannot read the budget {budget!r}: write it like 8/255 or 0.03") from None
    if re.fullmatch(r"\s*[0-9]+(\.0*)?\s*", str(budget)) and 1 <= value <= 255:
        raise InputError(f"a budget is a fraction of the pixel range: did you mean {value:g}/255?")
    if not 0 <= value <= 1:
        raise InputError(f"a budget is a fraction of the pixel range, from 0 to 1, not {budget}")
    return value


def doubling(eps: float, count: int = 3) -> list[float]:
    """Budgets to try in turn. Small grey images need more than photographs do."""
    return [min(1.0, eps * 2**number) for number in range(count)]


def levels(eps: float) -> int:
    """The whole 8-bit levels that fit in a budget."""
    return math.floor(eps * 255 + 1e-6)


def whole_budget(budget: float | str, *, may_be_zero: bool) -> float:
    """`budget`, rounded down to whole levels."""
    asked = parse_budget(budget)
    if not levels(asked) and (asked or not may_be_zero):
        raise InputError(f"a budget of {budget} cannot change an 8-bit pixel; the least is 1/255")
    return levels(asked) / 255


def valid_images(crafted: Tensor, originals: Tensor, eps: float) -> Tensor:
    """Round `crafted` to 8-bit images that differ from the 8-bit `originals` by at most `eps` in every pixel."""
    centre = originals.to(torch.int16)
    return to_pixels(crafted).to(torch.int16).clamp(centre - levels(eps), centre + levels(eps)).to(torch.uint8)
