"""A short timed trial that picks the precision, layout and batch size for a model on this machine."""

import math
import platform
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.engine.folding import Folded
from mootcourt.engine.passes import FastModels
from mootcourt.engine.settings import Engine, one_thread
from mootcourt.errors import InputError, first_line
from mootcourt.store.cache import Cache
from mootcourt.store.versions import cache_key

_PIXELS_IN_A_BATCH = 64 * 32 * 32
_LEAST_COSINE = 0.8  # between a candidate's gradient and the fp32 one
_TURNS, _NOISE, _CLEAR_GAIN = 4, 1.12, 1.5
_HEAVY_SECONDS = 0.02  # A model this slow for one image on one core is judged at a glance, and only on its precision.
_PONDEROUS_SECONDS = 0.4  # Beside this, building kernels takes no time, so its first pass is timing enough.
_SECONDS_PER_CHOICE = 1.0
# A study's figures depend on the choice, so there timing noise must not be enough to change it.
_LEAST_GAIN, _LEAST_GAIN_IN_A_STUDY = 1.02, 1.2


def tune(
    models: Sequence[nn.Module | Folded],
    images: Tensor,
    device: str,
    precision: str = "auto",
    *,
    least_gain: float = _LEAST_GAIN,
    brief: bool = False,
) -> Engine:
    """Change one setting at a time, and keep each change that works and is `least_gain` times faster.

    A `brief` trial settles only the precision.
    """
    models = [Folded.of(model, images, device) for model in models]
    cores = torch.get_num_threads() if device == "cpu" else 1
    for_one_core = max(2, min(256, _PIXELS_IN_A_BATCH // math.prod(images.shape[2:])))
    batch, glance = for_one_core * min(4, cores), min(4, for_one_core)
    first_seconds: dict[Engine, float] = {}

    def first_pass(engine: Engine) -> tuple[FastModels, Tensor]:
        fast, started = FastModels(models, images, engine), time.perf_counter()
        slopes = _gradient(fast, images[:glance]).cpu()
        first_seconds[engine] = (time.perf_counter() - started) / len(slopes)
        return fast, slopes.flatten()

    def usable(engine: Engine) -> FastModels | None:
        try:
            fast, slopes = first_pass(engine)
        except RuntimeError:  # The model insists on a type or a layout.
            return None
        cosine = functional.cosine_similarity(slopes, reference, 0, 1e-30)
        return fast if cosine >= _LEAST_COSINE or not reference.any() else None

    def at_a_glance(*rivals: FastModels) -> list[float]:
        firsts = [first_seconds[each.engine] for each in rivals]
        ponderous = device == "cpu" and firsts[-1] * cores > _PONDEROUS_SECONDS
        return firsts if ponderous else _seconds_per_image(list(rivals), images, glance)

    try:
        best, reference = first_pass(Engine(device=device, batch_size=batch))
    except RuntimeError:
        try:
            best, reference = first_pass(Engine(device=device, batch_size=batch, channels_last=False))
        except RuntimeError as error:
            raise InputError(f"the model gives no gradients for these images: {first_line(error)}") from error
    if precision == "bf16":
        asked = replace(best.engine, precision=precision)
        if not (found := usable(asked) or usable(replace(asked, channels_last=False))):
            raise InputError(f"this model does not give usable gradients in {precision}")
        best = found

    changes: list[dict[str, Any]] = [{"precision": "bf16"}] * (precision == "auto")
    heavy = device == "cpu" and at_a_glance(best)[0] * cores > _HEAVY_SECONDS
    if device != "cpu":
        changes += [{"channels_last": False}, {"batch_size": batch * 4}, {"batch_size": batch * 16}]
    elif not heavy and not brief:
        changes += [{"channels_last": False}, {"lanes": cores, "batch_size": for_one_core}]
        changes += [{"batch_size": for_one_core // 2}, {"batch_size": batch * 2}]
    for change in changes:
        engine = replace(best.engine, **change)
        if engine == best.engine or not (rival := usable(engine)):
            continue
        # A glance at a few images settles the large differences, such as emulated bf16, at little cost.
        new, old = at_a_glance(rival, best)
        # It is smaller than a batch, so it cannot speak for a batch's size.
        clearly_faster = "precision" in change and old / new >= _CLEAR_GAIN
        if not (heavy or clearly_faster) and new < 3 * old:
            new, old = _seconds_per_image([rival, best], images, deciding_gain=least_gain)
        if old / new >= least_gain:
            best = rival
    return best.engine


def _gradient(fast: FastModels, images: Tensor) -> Tensor:
    return fast.gradient(images, lambda logits: logits[..., 0].sum(0))[1]


def _seconds_per_image(
    rivals: list[FastModels], images: Tensor, count: int | None = None, deciding_gain: float | None = None
) -> list[float]:
    """Each one's best time, on a full batch by default.

    They take turns, so that other load hits all alike, and take more while the first's gain is near `deciding_gain`.
    """
    best = [math.inf] * len(rivals)
    deadline = time.perf_counter() + _SECONDS_PER_CHOICE
    for turn in range(_TURNS):
        for number, fast in enumerate(rivals):
            batch = images[torch.arange(count or fast.engine.batch_size * fast.engine.lanes) % len(images)]
            started = time.perf_counter()
            with suppress(torch.OutOfMemoryError):
                _gradient(fast, batch).cpu()  # The copy waits for a GPU to finish.
                best[number] = min(best[number], (time.perf_counter() - started) / len(batch))
        close = deciding_gain and deciding_gain / _NOISE < best[1] / best[0] < deciding_gain * _NOISE
        if turn and (time.perf_counter() > deadline or not close):  # The first turn also builds kernels.
            break
    return best


def _outline(model: nn.Module) -> list[object]:
    """All that speed depends on. Quantized copies of one model differ only in numbers, and so share a trial."""
    return [re.sub(r"Quantizer\(.*\)", "Quantizer", repr(model)), [tuple(each.shape) for each in model.parameters()]]


def kept_engine(
    models: Sequence[nn.Module | Folded], images: Tensor, device: str, precision: str, cache: Cache, brief: bool = True
) -> Engine:
    """The trial's choice for the present threads. It is made once and cached, so a later run repeats this one.

    On one core, no setting but the precision was ever found to gain a fifth.
    """
    folded = [Folded.of(model, images, device) for model in models]
    processor = torch.cuda.get_device_name(device) if device != "cpu" else torch.backends.cpu.get_cpu_capability()
    machine = platform.machine(), processor, device, torch.get_num_threads()
    outlines = [_outline(each.model) for each in folded]
    key = cache_key(kept_engine, outlines, tuple(images.shape[1:]), precision, brief, machine)
    try:
        engine: Engine = cache.load(key)
    except KeyError:
        engine = tune(folded, images, device, precision, least_gain=_LEAST_GAIN_IN_A_STUDY, brief=brief)
        cache.save(key, engine)
    return replace(engine, checkpoints=cache)


def study_engine(models: Sequence[nn.Module], images: Tensor, device: str, precision: str, cache: Cache) -> Engine:
    """For a study's jobs, which have one thread each."""
    with one_thread():
        return kept_engine(models, images, device, precision, cache)
