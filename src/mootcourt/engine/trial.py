"""A short timed trial that picks the precision, layout and batch size for a model on this machine."""

import math
import platform
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.engine.passes import FastModels
from mootcourt.engine.settings import PRECISIONS, Engine, one_thread
from mootcourt.errors import InputError, look_up
from mootcourt.store.cache import Cache
from mootcourt.store.versions import cache_key

_PIXELS_IN_A_BATCH = 64 * 32 * 32
_LEAST_COSINE = 0.8  # between a candidate's gradient and the plain fp32 one
_ROUNDS = 3
_SECONDS_PER_CHOICE = 1.0
# A study's figures depend on the choice, so there timing noise must not be enough to change it.
_LEAST_GAIN, _LEAST_GAIN_IN_A_STUDY = 1.02, 1.25


def tune(
    models: Sequence[nn.Module], images: Tensor, device: str, precision: str = "auto", *, least_gain: float = _LEAST_GAIN
) -> Engine:
    """Change one setting at a time, and keep each change that works and is `least_gain` times faster."""
    precisions = look_up("precision", precision, {"auto": list(PRECISIONS)} | {name: [name] for name in PRECISIONS})
    batch = max(2, min(256, _PIXELS_IN_A_BATCH // math.prod(images.shape[2:])))
    plain = Engine(device=device, channels_last=False, batch_size=batch)
    reference = _gradient(FastModels(models, images, plain), images[:4])

    def usable(engine: Engine) -> FastModels | None:
        try:
            fast = FastModels(models, images, engine)
            cosine = functional.cosine_similarity(_gradient(fast, images[:4]).flatten(), reference.flatten(), 0, 1e-30)
        except RuntimeError:  # The model insists on a type or a layout.
            return None
        return fast if cosine >= _LEAST_COSINE or not reference.any() else None

    start = replace(plain, precision=precisions[0])
    best = usable(replace(start, channels_last=True)) or usable(start)
    if best is None:
        raise InputError(f"this model does not give usable gradients in {precisions[0]}")

    changes: list[dict[str, Any]] = [{"precision": name} for name in precisions[1:]]
    changes += [{"channels_last": False}]
    if device == "cpu":
        changes += [{"lanes": torch.get_num_threads()}, {"batch_size": batch // 2}, {"batch_size": batch * 2}]
    else:
        changes += [{"batch_size": batch * 4}, {"batch_size": batch * 16}]
    for change in changes:
        engine = replace(best.engine, **change)
        if engine != best.engine and (rival := usable(engine)) and _gain(rival, best, images) >= least_gain:
            best = rival
    return best.engine


def _gradient(fast: FastModels, images: Tensor) -> Tensor:
    return fast.gradient(images, lambda logits: logits[..., 0].sum(0))[1]


def _gain(rival: FastModels, best: FastModels, images: Tensor) -> float:
    """How many times faster `rival` is. They take turns, so that other load on the machine hits both."""
    seconds: tuple[list[float], list[float]] = [], []
    deadline = time.perf_counter() + _SECONDS_PER_CHOICE
    for _ in range(_ROUNDS):
        for fast, times in zip((rival, best), seconds, strict=True):
            batch = images[torch.arange(fast.engine.batch_size * fast.engine.lanes) % len(images)]
            started = time.perf_counter()
            try:
                _gradient(fast, batch).cpu()  # The copy waits for a GPU to finish.
            except torch.OutOfMemoryError:
                return 0.0
            times.append((time.perf_counter() - started) / len(batch))
        if len(seconds[0]) > 1 and time.perf_counter() > deadline:  # The first round also builds kernels.
            break
    return min(seconds[1]) / min(seconds[0])


def study_engine(model: nn.Module, images: Tensor, device: str, precision: str, cache: Cache) -> Engine:
    """The trial's choice for single-threaded jobs. It is made once and cached, so a resumed study keeps it."""
    processor = torch.cuda.get_device_name(device) if device != "cpu" else torch.backends.cpu.get_cpu_capability()
    key = cache_key(study_engine, repr(model), tuple(images.shape[1:]), device, precision, platform.machine(), processor)
    try:
        engine: Engine = cache.load(key)
    except KeyError:
        with one_thread():
            engine = tune([model], images, device, precision, least_gain=_LEAST_GAIN_IN_A_STUDY)
        cache.save(key, engine)
    return replace(engine, checkpoints=cache)
