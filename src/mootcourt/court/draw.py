"""The answers that a claim draws, and how many of them chance could give. docs/seal.md has the proof."""

import hashlib
import math

import numpy as np
import torch
from torch import Tensor

FALSE_RATE = 2.0**-20
OFFLINE_TRIES = 2.0**64
# Each step waits on the last, so no model file without a loop can work out the draw that it will cause.
_STEPS = 200_000
_SUM_OF_SHARES = 3.39  # above Σ 1/(n ln²(n+1)), which is 3.3877


def seed_of(opening: bytes, registry_signature: bytes) -> bytes:
    """`opening` is what the commitment is the hash of. The commitment is public, and the seed must not be."""
    return hashlib.pbkdf2_hmac("sha256", opening, b"mootcourt draw 1\0" + registry_signature, _STEPS)


def _uniform(seed: bytes, purpose: str, count: int, choices: int) -> Tensor:
    words = np.frombuffer(hashlib.shake_256(seed + purpose.encode()).digest(8 * count), "<u8")
    return torch.from_numpy((words % np.uint64(choices)).astype(np.int64))


def signs(seed: bytes, features: int, classes: int) -> Tensor:
    return 2.0 * _uniform(seed, "tilt", features * classes, 2).view(features, classes) - 1


def trigger_labels(seed: bytes, number: int, count: int, classes: int) -> Tensor:
    """Over all classes, the true one too: leaving any out would be a choice made after the draw."""
    return _uniform(seed, f"triggers {number}", count, classes)


def tries(registry_index: int | None) -> float:
    """How many draws to allow the accuser.

    Each of a log's entries gets a share of the false rate, and the shares sum to under one however long it grows.
    The log's present size would not do, since the accuser chooses when to stop.
    """
    if registry_index is None:
        return OFFLINE_TRIES
    return _SUM_OF_SHARES * (registry_index + 1) * math.log(registry_index + 2) ** 2


def tilt_threshold(attempts: float, rate: float = FALSE_RATE) -> float:
    return math.sqrt(2 * math.log(attempts / rate))


def tilt_chance(score: float) -> float:
    """Hoeffding's bound on reaching `score` in one draw."""
    return math.exp(-(max(0.0, score) ** 2) / 2)


def match_chances(count: int, classes: int) -> list[float]:
    """For each number up to `count` + 1, the exact chance of that many matches or more."""
    tails = [0]
    for matches in range(count, -1, -1):
        tails.append(tails[-1] + math.comb(count, matches) * (classes - 1) ** (count - matches))
    return [tail / tails[-1] for tail in reversed(tails)]


def trigger_threshold(count: int, classes: int, attempts: float, rate: float = FALSE_RATE) -> int:
    """Above `count` if there are too few triggers for any match to convince."""
    return next(least for least, chance in enumerate(match_chances(count, classes)) if chance * attempts <= rate)
