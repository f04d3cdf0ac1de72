"""ONNX's operators in torch. Parameters have ONNX's names, so one that an opset moved to an input still arrives.

Whole numbers that describe shapes come as tensors while a graph is built, and as plain numbers when it runs.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mootcourt.errors import InputError
from mootcourt.models.quantizers import round_through

MAX_ELEMENTS = 2**29
_FAR = 2**40  # Exporters write the largest integer for "to the end", which torch warns of.


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, Tensor) else value


def _allowed(sizes: Any) -> Any:
    sizes = _plain(sizes)
    if all(type(size) is int for size in sizes) and math.prod(sizes) > MAX_ELEMENTS:
        raise InputError(f"it asks for a tensor shaped {sizes}; the limit is {MAX_ELEMENTS:,} values")
    return sizes


def _div(a: Any, b: Any) -> Any:
    whole = isinstance(a, Tensor) and not a.is_floating_point()
    return a.div(b, rounding_mode="trunc") if whole else a / b


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if min is None or max is None or not x.is_floating_point():
        return x.clamp(min, max)
    return functional.hardtanh(x, float(min), float(max))


def _reshape(x: Tensor, shape: Any, allowzero: int = 0) -> Tensor:
    kept = not allowzero
    return x.reshape([x.shape[at] if kept and type(n) is int and not n else n for at, n in enumerate(_plain(shape))])


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    axes = _plain(axes)
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _expand(x: Any, shape: Any) -> Tensor:
    x, shape = torch.as_tensor(x), _allowed(shape)
    kept = [-1 if type(n) is int and n == 1 and at >= len(shape) - x.ndim else n for at, n in enumerate(shape)]
    expanded: Tensor = x.expand([*[-1] * (x.ndim - len(shape)), *kept])
    return expanded


def _tile(x: Tensor, repeats: Any) -> Tensor:
    _allowed([size * count for size, count in zip(x.shape, _plain(repeats), strict=True)])
    return x.repeat(_plain(repeats))


def _range(start: Any, limit: Any, delta: Any) -> Tensor:
    start, limit, delta = map(_plain, (start, limit, delta))
    _allowed([(limit - start) // delta] if type(delta) is int else [int((limit - start) / delta)])
    return torch.arange(start, limit, delta)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = _plain(starts), _plain(ends)
    axes, steps = _plain(axes) or range(len(starts)), _plain(steps) or [1] * len(starts)
    spans = {axis % x.ndim: slice(*span) for axis, *span in zip(axes, starts, ends, steps, strict=True)}
    if x.ndim == 4 and x.is_floating_point() and _subsamples(x, spans):
        # A slice's gradient comes back channels-first and slows every layer before it. A pool's keeps the layout.
        return functional.avg_pool2d(x, 1, [spans[axis].step if axis in spans else 1 for axis in (2, 3)])
    for axis, span in spans.items():
        start, stop, step = (
            max(-_FAR, min(each, _FAR)) if type(each) is int else each for each in (span.start, span.stop, span.step)
        )
        x = x[(slice(None),) * axis + (slice(start, stop, step) if step > 0 else [*range(x.shape[axis])[span]],)]
    return x


def _subsamples(x: Tensor, spans: dict[int, slice]) -> bool:
    return all(
        axis > 1 and not span.start and (span.stop or _FAR) >= x.shape[axis] and span.step > 1
        for axis, span in spans.items()
    )


def _gather(x: Any, indices: Any, axis: int = 0) -> Tensor:
    x = torch.as_tensor(x)
    gathered: Tensor = x[(slice(None),) * (axis % x.ndim) + (indices,)]
    return gathered


def _pad(
    x: Tensor, pads: Any, constant_value: Any = None, axes: Any = None, *, mode: str = "constant", value: float = 0
) -> Tensor:
    pads, axes = _plain(pads), _plain(axes) or range(x.ndim)
    by_axis = {axis % x.ndim: pads[at :: len(axes)] for at, axis in enumerate(axes)}
    _allowed([x.shape[axis] + sum(by_axis.get(axis, ())) for axis in range(1, x.ndim)])
    last_first = [pad for axis in reversed(range(x.ndim)) for pad in by_axis.get(axis, (0, 0))]
    if mode != "constant":
        return functional.pad(x, last_first[:4], {"reflect": "reflect", "edge": "replicate"}[mode])
    return functional.pad(x, last_first, value=value if constant_value is None else float(constant_value))


def _pool(
    x: Tensor, *, mean: bool, size: list[int], strides: list[int], pads: list[int], ceil: bool, count_pads: bool
) -> Tensor:
    pool: Any = functional.avg_pool2d if mean else functional.max_pool2d
    if pads[:2] == pads[2:] and all(2 * pad <= extent for pad, extent in zip(pads, size, strict=False)):
        options = {"count_include_pad": count_pads} if mean else {}
        pooled: Tensor = pool(x, size, strides, pads[:2], ceil_mode=ceil, **options)
        return pooled

    def padded_pool(values: Tensor) -> Tensor:
        padded = _pad(values, pads, 0 if mean else -math.inf, [2, 3])
        pooled: Tensor = pool(padded, size, strides, ceil_mode=ceil)
        return pooled

    return padded_pool(x) / padded_pool(torch.ones_like(x[:1, :1])) if mean and not count_pads else padded_pool(x)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if not (axes := _plain(axes)) and noop_with_empty_axes:
            return x
        axes = sorted(axis % x.ndim for axis in ([axes] if type(axes) is int else axes or range(x.ndim)))
        if function is torch.mean and x.ndim == 4 and axes == [2, 3]:  # Its gradient keeps the layout.
            return functional.adaptive_avg_pool2d(x, 1).flatten(3 if keepdims else 1)
        return function(x, dim=axes, keepdim=bool(keepdims))

    return reduced


def _extreme(bound: str) -> Callable[..., Any]:
    def of_two(a: Any, b: Any) -> Any:
        a, b = (a, b) if isinstance(a, Tensor) else (b, a)
        return torch.clamp(a, **{bound: b})

    return lambda *values: reduce(of_two, values)


def _layer_norm(
    x: Tensor, scale: Tensor, shift: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, shift, epsilon)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Any = None, *, scale: Any = None, is_causal: int = 0) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=bool(is_causal), scale=scale)


def _resize(x: Tensor, roi: Any = None, scales: Any = None, sizes: Any = None, **how: Any) -> Any:
    sizes = _plain(sizes) or [int(size * scale) for size, scale in zip(x.shape, _plain(scales), strict=True)]
    size = _allowed(sizes[-2:])
    if how.get("mode", "nearest") == "nearest":
        return functional.interpolate(x, size)
    corners = how.get("coordinate_transformation_mode") == "align_corners"
    return functional.interpolate(x, size, None, f"bi{how['mode']}", corners, antialias=bool(how.get("antialias")))


def _quantize(x: Tensor, scale: Any, zero: Any, *, lowest: int, highest: int) -> Any:
    """Whole numbers, held as floats so that gradients reach them."""
    return (round_through(x / scale) + zero).clamp(lowest, highest)


def _byte_range(x: Tensor) -> Tensor:
    """The lowest value and the scale, of each image alone.

    They are constants to the gradient: through them, only an image's two extremes would move.
    """
    axes = list(range(1, x.ndim))
    low, high = x.detach().amin(axes, keepdim=True).clamp(max=0), x.detach().amax(axes, keepdim=True).clamp(min=0)
    return torch.stack([low, torch.where(high > low, (high - low) / 255, 1)])


def _byte_steps(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Quantized, less the zero point, in three passes."""
    steps = x / scale
    steps.detach().round_().clamp_(-zero, 255 - zero)  # Autograd sees only the division.
    return steps


def _cast(x: Tensor, *, to: str, stays_float: bool) -> Tensor:
    return x + (x.trunc() - x).detach() if stays_float else x.to(getattr(torch, to))


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": operator.add,
    "And": operator.and_,
    "Ceil": lambda x: x + (x.ceil() - x).detach(),
    "Clip": _clip,
    "Div": _div,
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Equal": operator.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": lambda x: x + (x.floor() - x).detach(),
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: functional.hardtanh(x * alpha + beta, 0, 1),
    "HardSwish": functional.hardswish,
    "IsNaN": torch.isnan,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": torch.log,
    "Max": _extreme("min"),
    "Min": _extreme("max"),
    "Mish": functional.mish,
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else a % b,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": torch.logical_not,
    "Or": operator.or_,
    "Pow": operator.pow,
    "PRelu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": round_through,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": operator.sub,
    "Sum": lambda *terms: reduce(operator.add, terms),
    "Swish": lambda x, alpha=1.0: functional.silu(x) if alpha == 1 else x * (alpha * x).sigmoid(),
    "Tanh": torch.tanh,
    "Where": torch.where,
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    "ArgMax": lambda x, axis=0, keepdims=1, select_last_index=0: x.argmax(axis, bool(keepdims)),
    "Attention": _attention,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": lambda shape, value=(0.0,): torch.full(_allowed(shape), value[0]),
    "Expand": _expand,
    "Flatten": lambda x, axis=1: x.reshape(-1, math.prod(x.shape[axis:])),
    "Gather": _gather,
    "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "GlobalMaxPool": lambda x: functional.adaptive_max_pool2d(x, 1),
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: functional.group_norm(x, x.shape[1], w, b, epsilon),
    "LayerNormalization": _layer_norm,
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "LRN": lambda x, size, alpha=1e-4, beta=0.75, bias=1.0: functional.local_response_norm(x, size, alpha, beta, bias),
    "MatMul": torch.matmul,
    "Pad": _pad,
    "Range": _range,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_plain(axes)),
    "Tile": _tile,
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.ndim))]),
    "Unsqueeze": _unsqueeze,
    # Ours, into which the readers lower others.
    "byte range": _byte_range,
    "byte scale": lambda span: span[1],
    "byte steps": _byte_steps,
    "byte zero": lambda span: (-span[0] / span[1]).round().clamp(0, 255),
    "cast": _cast,
    "dequantize": lambda whole, scale, zero: (whole - zero) * scale,
    "pool": _pool,
    "quantize": _quantize,
}


def same_padding(extents: Sequence[int], size: Sequence[int], strides: Sequence[int], lower: bool = False) -> list[int]:
    """Top, left, bottom and right, to give ⌈extent / stride⌉ outputs. An odd one goes last, unless `lower`."""
    totals = [max(0, (-(-n // step) - 1) * step + k - n) for n, k, step in zip(extents, size, strides, strict=True)]
    first = [(total + lower) // 2 for total in totals]
    return [*first, *(total - before for total, before in zip(totals, first, strict=True))]
