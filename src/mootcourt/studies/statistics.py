"""Spread and intervals."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

_Z = 1.959964  # for 95%


def sd(values: Sequence[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def mean(values: Sequence[float | None]) -> float | None:
    """Of those that were measured."""
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None


def wilson(hits: int, count: int) -> list[float]:
    """The 95% Wilson interval of a share."""
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return [0.0 if hits == 0 else centre - half, 1.0 if hits == count else centre + half]


def prediction_interval(shares: Sequence[float]) -> list[float]:
    """Where one more share from the same population falls, 95 times in 100."""
    from scipy.special import stdtrit

    half = float(stdtrit(len(shares) - 1, 0.975)) * stdev(shares) * math.sqrt(1 + 1 / len(shares))
    return [max(0.0, fmean(shares) - half), min(1.0, fmean(shares) + half)]


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float | None:
    from scipy.stats import spearmanr

    return float(spearmanr(first, second).statistic) if min(len(set(first)), len(set(second))) > 1 else None
