"""How long a study will take, from a measured training step of each of its networks."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import Effort, Job
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine, one_thread
from mootcourt.engine.training import train, train_new
from mootcourt.models.architectures import build

LONG = 2 * 10**9  # pixels through a network; less takes a few minutes at most
_SECONDS_TO_MEASURE = 0.3

log = logging.getLogger("mootcourt")


def training_job(
    architecture: str, data: LabelledImages, recipe: Recipe, engine: Engine, seed: int, bits: int | None = None
) -> Job[Any]:
    job = Job("training", train_new, architecture, data, recipe, engine, seed, *[bits] * (bits is not None))
    return job.taking(Effort(architecture, recipe.images_seen(len(data)), quantized=bits is not None))


def seconds_per_image(architecture: str, quantized: bool, data: LabelledImages, engine: Engine) -> float:
    """Batches double until a step takes long enough to time, so that a huge network on a CPU costs only seconds."""
    model = build(architecture, data.shape, len(data.classes), bits=4 if quantized else None)

    def seconds(size: int, steps: int) -> float:
        started = time.perf_counter()
        train(model, data[:size], Recipe(epochs=steps, rate=0.0, batch_size=size), replace(engine, checkpoints=None), 0)
        return time.perf_counter() - started

    size = 4
    with one_thread():
        while seconds(size, 1) < _SECONDS_TO_MEASURE and 2 * size <= min(len(data), 128):
            size *= 2
        # The difference leaves out copying the model and building its kernels.
        steps = 8 if (once := seconds(size, 1)) < _SECONDS_TO_MEASURE else 1
        return max(seconds(size, 1 + steps) - once, once / 10) / steps / size


def announce(pending: Sequence[Job[Any]], data: LabelledImages, engine: Engine, side_by_side: int | None) -> None:
    """Log an estimate, if much work is left. `side_by_side` is unknown for a cluster."""
    images: Counter[tuple[str, bool]] = Counter()
    for effort in (job.effort for job in pending if job.effort):
        images[effort.architecture, effort.quantized] += effort.images
    if images.total() * data.images[0, 0].numel() < LONG or not log.isEnabledFor(logging.INFO):
        return
    seconds = sum(count * seconds_per_image(*network, data, engine) for network, count in images.items())
    minutes = seconds / 60 / (side_by_side or 1)
    length = f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:,.0f} h"
    where = "" if side_by_side else " for one worker like this machine"
    log.info("From a measured step, the training that is left takes about %s%s. Attacks come on top.", length, where)
