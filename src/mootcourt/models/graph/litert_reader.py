"""Lowers a LiteRT graph. A quantized tensor is held as its real values, rounded where the file rounds them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from mootcourt.errors import InputError, first_line
from mootcourt.models.graph.builder import Builder, NoGraphError, Value, constant
from mootcourt.models.graph.module import Graph
from mootcourt.models.graph.operators import same_padding

# From LiteRT's schema.
TYPES = {0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 9: "i1", 10: "f8"}
_SAME = 0
_FUSED: dict[int, tuple[str, dict[str, float]]] = {
    1: ("Relu", {}),
    2: ("Clip", {"min": -1, "max": 1}),
    3: ("Clip", {"min": 0, "max": 6}),
    4: ("Tanh", {}),
}
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_AS_IN_ONNX = {
    **{name.upper(): name for name in ("Abs", "Add", "Div", "Elu", "Exp", "Log", "Mul", "Neg", "Pow", "PRelu")},
    **{name.upper(): name for name in ("Relu", "Round", "Sqrt", "Sub", "Tanh", "Tile", "Shape")},
    "BROADCAST_TO": "Expand",
    "HARD_SWISH": "HardSwish",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
}


def lower(model: Any, content: bytes, names: Sequence[str], output: int, shapes: Mapping[int, list[int]]) -> Graph:
    """`model` is the unpacked file, `names` names its operator codes, and `shapes` has its tensors' in a real run."""
    graph = model.subgraphs[0]
    wanted, nodes = {output}, []
    for node in reversed(graph.operators):
        if wanted & set(node.outputs):
            name = names[node.opcodeIndex]
            inputs = list(node.inputs[:1] if name in _RESHAPES else node.inputs)  # `shapes` has the second.
            wanted |= set(inputs)
            nodes.append((name, inputs, node))
    batch, *shape = graph.tensors[graph.inputs[0]].shape.tolist()
    reader = _Reader(shape, batch)
    if unknown := {name for name, _, _ in nodes if name not in (*reader.rules, *_RESHAPES)}:
        raise NoGraphError(f"its operator {', '.join(sorted(unknown))} is unknown to mootcourt")

    values = {graph.inputs[0]: reader.as_stored(reader.input, graph.tensors[graph.inputs[0]])}
    for name, inputs, node in reversed(nodes):
        try:
            operands = [
                None if at < 0 else values.get(at) or _constant(model, content, graph.tensors[at]) for at in inputs
            ]
            result: Any = graph.tensors[node.outputs[0]]
            if name in _RESHAPES:
                made = reader.apply("Reshape", operands[0], constant(shapes[node.outputs[0]]))
            else:
                made = reader.rules[name](node.builtinOptions, *operands)
            if fused := getattr(node.builtinOptions, "fusedActivationFunction", 0):
                made = reader.apply(_FUSED[fused][0], made, **_FUSED[fused][1])
            values[node.outputs[0]] = made if name in _RESHAPES else reader.as_stored(made, result)
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise NoGraphError(f"its {name} has a form unknown to mootcourt ({first_line(error)})") from error
    return reader.finish(values[output])


def is_quantized(tensor: Any) -> bool:
    whole = TYPES.get(tensor.type, "f")[0] in "iu"
    return whole and tensor.quantization is not None and tensor.quantization.scale is not None


def _constant(model: Any, content: bytes, tensor: Any) -> Value:
    buffer = model.buffers[tensor.buffer]
    stored = content[buffer.offset : buffer.offset + buffer.size] if buffer.offset > 1 else buffer.data
    array = np.frombuffer(stored, TYPES[tensor.type]).reshape(() if tensor.shape is None else tensor.shape)
    if not is_quantized(tensor):
        return constant(array.copy())
    along = [
        -1 if axis == min(tensor.quantization.quantizedDimension, array.ndim - 1) else 1 for axis in range(array.ndim)
    ]
    scale, zero = (values.reshape(along) for values in (tensor.quantization.scale, tensor.quantization.zeroPoint))
    return constant((array - zero) * scale)


class _Reader(Builder):
    """Each rule takes an operator's options, and then its operands."""

    def __init__(self, shape: Sequence[int], batch: int) -> None:
        super().__init__(shape, batch)
        apply = self.apply

        def renamed(name: str, options: object, *operands: Value) -> Value:
            return apply(name, *operands)

        def reduced(name: str, options: Any, x: Value, axes: Value) -> Value:
            return apply(name, x, axes, keepdims=int(options.keepDims))

        self.rules: dict[str, Callable[..., Value]] = {
            **{ours: partial(renamed, theirs) for ours, theirs in _AS_IN_ONNX.items()},
            **dict.fromkeys(("CAST", "DEQUANTIZE", "QUANTIZE"), lambda _, x: x),
            "ARG_MAX": lambda _, x, axis: apply("ArgMax", x, axis=int(axis.tensor), keepdims=0),
            "AVERAGE_POOL_2D": partial(self._pool, True),
            "BATCH_MATMUL": self._matmul,
            "CONCATENATION": lambda options, *parts: apply("Concat", *parts, axis=options.axis),
            "CONV_2D": partial(self._conv, (0, 3, 1, 2)),
            "DEPTHWISE_CONV_2D": partial(self._conv, (3, 0, 1, 2)),
            "FULLY_CONNECTED": self._dense,
            "GATHER": lambda options, x, indices: apply("Gather", x, indices, axis=options.axis),
            "GELU": lambda options, x: apply("Gelu", x, approximate="tanh" if options.approximate else "none"),
            "LEAKY_RELU": lambda options, x: apply("LeakyRelu", x, alpha=options.alpha),
            "MAX_POOL_2D": partial(self._pool, False),
            "MEAN": partial(reduced, "ReduceMean"),
            "PACK": lambda options, *parts: apply(
                "Concat", *(apply("Unsqueeze", part, axes=[options.axis]) for part in parts), axis=options.axis
            ),
            "PAD": self._pad,
            "PADV2": self._pad,
            "REDUCE_MAX": partial(reduced, "ReduceMax"),
            "RELU6": lambda _, x: apply("Clip", x, min=0, max=6),
            "RELU_0_TO_1": lambda _, x: apply("Clip", x, min=0, max=1),
            "RSQRT": lambda _, x: apply("Pow", x, constant(-0.5)),
            "SLICE": lambda _, x, starts, sizes: self._slice(x, starts, sizes),
            "SOFTMAX": lambda options, x: apply(
                "Softmax", x if options.beta == 1 else apply("Mul", x, constant(options.beta))
            ),
            "SQUARE": lambda _, x: apply("Pow", x, constant(2.0)),
            "SQUARED_DIFFERENCE": lambda _, a, b: apply("Pow", apply("Sub", a, b), constant(2.0)),
            "STRIDED_SLICE": self._strided_slice,
            "SUM": partial(reduced, "ReduceSum"),
            "TRANSPOSE": lambda _, x, order: apply("Transpose", x, perm=order.tensor.tolist()),
        }

    def as_stored(self, value: Value, tensor: Any) -> Value:
        if not value.live or not is_quantized(tensor):
            return value
        limits, held = np.iinfo(TYPES[tensor.type]), tensor.quantization
        return self.rounded(value, held.scale.item(), held.zeroPoint.item(), limits.min, limits.max)

    def _spatial(self, options: Any, x: Value, reach: Sequence[int], work: Callable[..., Value]) -> Value:
        x, strides = self.apply("Transpose", x, perm=[0, 3, 1, 2]), [options.strideH, options.strideW]
        pads = same_padding(x.shape[2:], reach, strides) if options.padding == _SAME else [0] * 4
        return self.apply("Transpose", work(x, strides=strides, pads=pads), perm=[0, 2, 3, 1])

    def _conv(self, order: Sequence[int], options: Any, x: Value, weight: Value, bias: Value | None = None) -> Value:
        kernel, gaps = weight.tensor.permute(*order), [options.dilationHFactor, options.dilationWFactor]
        reach = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape[2:], gaps, strict=True)]
        group = x.shape[3] // kernel.shape[1]
        work = partial(self.convolve, weight=kernel, bias=bias.tensor if bias else None, dilations=gaps, group=group)
        return self._spatial(options, x, reach, work)

    def _pool(self, mean: bool, options: Any, x: Value) -> Value:
        size = [options.filterHeight, options.filterWidth]
        work = partial(self.apply, "pool", mean=mean, size=size, ceil=False, count_pads=False)
        return self._spatial(options, x, size, work)

    def _dense(self, options: Any, x: Value, weight: Value, bias: Value | None = None) -> Value:
        if not options.keepNumDims:
            x = self.apply("Reshape", x, constant([-1, weight.shape[1]]))
        return self.dense(x, weight.tensor, bias.tensor if bias else None)

    def _matmul(self, options: Any, *pair: Value) -> Value:
        def turned(x: Value) -> Value:
            *leading, rows, columns = range(len(x.shape))
            return self.apply("Transpose", x, perm=[*leading, columns, rows])

        wanted = zip(pair, (options.adjX, options.adjY), strict=True)
        return self.apply("MatMul", *(turned(x) if turn else x for x, turn in wanted))

    def _pad(self, options: object, x: Value, pads: Value, value: Value | None = None) -> Value:
        return self.apply("Pad", x, constant(pads.tensor.T.flatten()), value)

    def _slice(self, x: Value, starts: Value, sizes: Value) -> Value:
        # An axis that is kept whole stays so for any batch.
        whole = (sizes.tensor < 0) | (sizes.tensor == torch.tensor(x.shape))
        return self.apply("Slice", x, starts, constant(torch.where(whole, 2**31 - 1, starts.tensor + sizes.tensor)))

    def _strided_slice(self, options: Any, x: Value, starts: Value, ends: Value, steps: Value) -> Value:
        if options.ellipsisMask or options.newAxisMask:
            raise ValueError("it adds or skips axes")
        spans = []
        dropped: list[int] = []
        for axis, (start, end, step) in enumerate(
            zip(*(each.tensor.tolist() for each in (starts, ends, steps)), strict=True)
        ):
            start, end = (
                None if mask >> axis & 1 else at for mask, at in ((options.beginMask, start), (options.endMask, end))
            )
            if options.shrinkAxisMask >> axis & 1:
                end, dropped = (start or 0) + 1 or None, [*dropped, axis]
            spans.append((start, end, step))
        sliced = self.apply(
            "Slice", x, **dict(zip(("starts", "ends", "steps"), map(list, zip(*spans, strict=True)), strict=True))
        )
        return self.apply("Squeeze", sliced, axes=dropped) if dropped else sliced
