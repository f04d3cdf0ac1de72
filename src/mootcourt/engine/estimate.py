"""How long a study will take, from a measured step of each kind that it takes on each of its networks."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import Effort, Job, Step, StepKind
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import RealModel
from mootcourt.engine.settings import Engine, one_thread
from mootcourt.engine.training import train, train_new
from mootcourt.models.architectures import build
from mootcourt.models.served import answers_only

# In passes times the cube of an image's side, as larger images go with deeper networks. Less takes a few minutes.
LONG = 4 * 10**10
_SECONDS_TO_MEASURE, _TURNS = 0.5, 3

log = logging.getLogger("mootcourt")


def training_job(
    architecture: str, data: LabelledImages, recipe: Recipe, engine: Engine, seed: int, bits: int | None = None
) -> Job[Any]:
    job = Job("training", train_new, architecture, data, recipe, engine, seed, *[bits] * (bits is not None))
    batched = replace(engine, batch_size=recipe.batch_size)
    return job.taking(effort("training", architecture, batched, recipe.images_seen(len(data)), bits=bits))


def effort(
    kind: StepKind, model: str | nn.Module | Job[Any], engine: Engine, *passes: int, bits: int | None = None
) -> Effort:
    """`passes` is a count, or the least and the most. A job stands for the network that it works on."""
    if isinstance(model, Job):
        step = replace(model.efforts[0].step, kind=kind, engine=engine)
    else:
        step = Step(kind, model, False, engine)
    return Effort(step if bits is None else replace(step, quantized=True), min(passes), max(passes))


@one_thread()
def seconds_per_image(step: Step, data: LabelledImages) -> float:
    """In a full batch. Where that would take long, a line through two smaller batches gives it."""
    seconds, full = _timer(step, data), max(2, min(len(data), step.engine.batch_size))
    size, taken, slope = 2, seconds(data[:2]), 0.0
    while size < full and (size == 2 or taken < _SECONDS_TO_MEASURE):
        larger = min(full, 4 * size)
        longer = seconds(data[:larger])
        size, taken, slope = larger, longer, max(0, longer - taken) / (larger - size)
    return (taken + slope * (full - size)) / full


def _timer(step: Step, data: LabelledImages) -> Callable[[LabelledImages], float]:
    """A function that times a step on a batch. The first, which builds kernels, does not count."""
    model, engine = step.network, replace(step.engine, checkpoints=None)
    if isinstance(model, str):
        model = build(model, data.shape, len(data.classes), bits=4 if step.quantized else None)
    once: Callable[[torch.Tensor], object] | None = None
    if step.kind == "answer" or answers_only(model):
        once = RealModel(model, engine)
    elif step.kind != "training":
        fast = FastModels([model], data.images, engine)
        once = fast.logits if step.kind == "query" else partial(fast.gradient, loss=lambda logits: logits[0, :, 0])
    recipe = Recipe(epochs=_TURNS, rate=0.0, optimiser="nesterov" if isinstance(step.network, str) else "relative")

    def seconds(batch: LabelledImages) -> float:
        ends: list[float] = []
        if once:
            for _ in range(_TURNS):
                once(batch.images)
                ends.append(time.perf_counter())
        else:
            whole = replace(recipe, batch_size=len(batch))
            train(model, batch, whole, engine, 0, on_epoch=lambda *_: ends.append(time.perf_counter()))
        return min(end - start for start, end in pairwise(ends))

    return seconds


def announce(pending: Sequence[Job[Any]], data: LabelledImages, side_by_side: int | None) -> None:
    """Log an estimate, if much work is left. `side_by_side` is unknown for a cluster."""
    least: Counter[Step] = Counter()
    most: Counter[Step] = Counter()
    # A server's time is left out: measuring it would spend the user's queries.
    for each in (each for job in pending if not job.asks_a_server for each in job.efforts):
        least[each.step] += each.least
        most[each.step] += each.most
    if most.total() * data.images[0, 0].numel() ** 1.5 < LONG or not log.isEnabledFor(logging.INFO):
        return
    hours = dict.fromkeys(most, 0.0)
    for step in +most:
        with suppress(RuntimeError, ValueError):  # A step that a user's model cannot take is for its job to report.
            hours[step] = seconds_per_image(step, data) / 3600 / (side_by_side or 1)
    low, high = (sum(count * hours[step] for step, count in counts.items()) for counts in (least, most))
    if high < 1.5 * low:
        length = f"about {_spoken((low + high) / 2)}"
    else:
        length = f"from {_spoken(low)} to {_spoken(high)}, by how soon the attacks succeed"
    who = "the work that is left takes" if side_by_side else "one worker like this machine would take"
    waits = " Waiting for a server comes on top." * any(job.asks_a_server for job in pending)
    log.info("From a measured step, %s %s.%s", who, length, waits)


def _spoken(hours: float) -> str:
    return f"{max(1, hours * 60):.0f} min" if hours < 2 else f"{hours:,.0f} h"
