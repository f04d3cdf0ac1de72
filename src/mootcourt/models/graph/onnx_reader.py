"""Lowers an ONNX graph: float, QDQ, QOperator or dynamically quantized."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from mootcourt.errors import InputError, first_line
from mootcourt.models.graph.builder import Builder, NoGraphError, Value, constant
from mootcourt.models.graph.module import Graph
from mootcourt.models.graph.operators import OPERATORS, same_padding

_DOMAINS = ("", "ai.onnx", "com.microsoft")
_FOUR_BITS = {"int4": (-8, 7), "uint4": (0, 15)}


def lower(model: onnx.ModelProto, input_name: str, output_name: str, shape: Sequence[int], batch: int | None) -> Graph:
    reader = _Reader(shape, batch, max(each.version for each in model.opset_import if each.domain in _DOMAINS[:2]))
    wanted, nodes = {output_name}, []
    for node in reversed(model.graph.node):
        if wanted & set(node.output):
            wanted |= set(node.input) - {""}
            nodes.append(node)
    if unknown := {node.op_type for node in nodes if node.domain not in _DOMAINS or not reader.rule(node.op_type)}:
        raise NoGraphError(f"its operator {', '.join(sorted(unknown))} is unknown to mootcourt")

    values = {tensor.name: reader.tensor(tensor) for tensor in model.graph.initializer} | {input_name: reader.input}
    for node in reversed(nodes):
        try:
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            attributes = {key: each.decode() if isinstance(each, bytes) else each for key, each in attributes.items()}
            if node.op_type == "Split":
                attributes["num_outputs"] = len(node.output)
            made = reader.rule(node.op_type)(*(values[name] if name else None for name in node.input), **attributes)
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise NoGraphError(f"its {node.op_type} has a form unknown to mootcourt ({first_line(error)})") from error
        values |= zip(node.output, made if isinstance(made, list) else [made], strict=False)
    return reader.finish(values[output_name])


def _tensor(value: Value | None) -> Tensor | None:
    return value.tensor if value else None


def _pads(x: Value, size: Sequence[int], strides: Sequence[int], pads: Sequence[int], auto_pad: str) -> list[int]:
    if auto_pad.startswith("SAME"):
        return same_padding(x.shape[2:], size, strides, lower=auto_pad == "SAME_LOWER")
    return list(pads)


class _Reader(Builder):
    def __init__(self, shape: Sequence[int], batch: int | None, opset: int) -> None:
        super().__init__(shape, batch)
        self._bounds: dict[Value, tuple[int, int]] = {}  # of the zero points whose type torch lacks
        self._rules: dict[str, Callable[..., Any]] = {
            "AveragePool": partial(self._pool, mean=True),
            "BatchNormalization": self._batch_norm,
            "Cast": lambda x, to, saturate=1: self.cast(x, _TYPES[to]),
            "CastLike": lambda x, like, saturate=1: self.cast(x, like.samples[0].dtype),
            "Constant": self._constant,
            "ConstantOfShape": self._filled,
            "Conv": self._conv,
            "ConvInteger": lambda x, w, xz=None, wz=None, **how: self._conv(*self._centred(x, xz, w, wz, 0), **how),
            "DequantizeLinear": self._dequantize,
            "Dropout": lambda x, *settings, **named: x,
            "DynamicQuantizeLinear": self._quantize_dynamically,
            "Gemm": self._gemm,
            "Identity": lambda x: x,
            "MatMul": self._matmul,
            "MatMulInteger": lambda a, b, az=None, bz=None: self._matmul(*self._centred(a, az, b, bz, -1)),
            "MaxPool": partial(self._pool, mean=False),
            "QGemm": self._quantized_gemm,
            "QLinearConcat": self._quantized_concat,
            "QLinearConv": self._quantized_conv,
            "QuantizeLinear": self._quantize,
            "Softmax": lambda x, axis=1 if opset < 13 else -1, opset=0: self.apply("Softmax", x, axis=axis),
            "Split": self._split,
        }
        for name in ("Add", "Mul", "MatMul", "AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu", "Softmax"):
            self._rules[f"QLinear{name}"] = partial(self._between_quantizers, name)

    def rule(self, name: str) -> Any:
        return self._rules.get(name) or (name in OPERATORS and partial(self.apply, name))

    def tensor(self, proto: onnx.TensorProto) -> Value:
        array = onnx.numpy_helper.to_array(proto)
        value = constant(array.copy() if array.dtype.kind in "biuf" else array.astype(np.float32))
        if array.dtype.name in _FOUR_BITS:
            self._bounds[value] = _FOUR_BITS[array.dtype.name]
        return value

    def _constant(self, **named: Any) -> Value:
        (value,) = named.values()
        return self.tensor(value) if isinstance(value, onnx.TensorProto) else constant(value)

    def _filled(self, shape: Value, value: onnx.TensorProto | None = None) -> Value:
        return self.apply("ConstantOfShape", shape, value=self.tensor(value).tensor.tolist() if value else [0.0])

    def _conv(
        self,
        x: Value,
        weight: Value,
        bias: Value | None = None,
        *,
        strides: Sequence[int] = (1, 1),
        pads: Sequence[int] = (0, 0, 0, 0),
        dilations: Sequence[int] = (1, 1),
        group: int = 1,
        auto_pad: str = "",
        kernel_shape: object = None,
    ) -> Value:
        reach = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilations, strict=True)]
        pads = _pads(x, reach, strides, pads, auto_pad)
        return self.convolve(
            x, weight.tensor, _tensor(bias), strides=strides, pads=pads, dilations=dilations, group=group
        )

    def _pool(self, x: Value, *, mean: bool, kernel_shape: list[int], **how: Any) -> Value:
        if set(how.get("dilations", [1])) != {1}:
            raise ValueError("it is dilated")
        strides = how.get("strides", [1, 1])
        return self.apply(
            "pool",
            x,
            mean=mean,
            size=kernel_shape,
            strides=strides,
            pads=_pads(x, kernel_shape, strides, how.get("pads", [0] * 4), how.get("auto_pad", "")),
            ceil=bool(how.get("ceil_mode")),
            count_pads=bool(how.get("count_include_pad")),
        )

    def _gemm(self, a: Value, b: Value, c: Value | None = None, **how: Any) -> Value:
        weight = how.get("alpha", 1) * (b.tensor if how.get("transB") else b.tensor.T)
        bias = how.get("beta", 1) * c.tensor.flatten().expand(len(weight)) if c else None
        return self.dense(self.apply("Transpose", a) if how.get("transA") else a, weight, bias)

    def _matmul(self, a: Value, b: Value) -> Value:
        has_weights = a.live and not b.live and len(b.shape) == 2
        return self.dense(a, b.tensor.T, None) if has_weights else self.apply("MatMul", a, b)

    def _batch_norm(self, x: Value, scale: Value, shift: Value, mean: Value, variance: Value, **how: Any) -> Value:
        norm = (nn.BatchNorm2d if len(x.shape) == 4 else nn.BatchNorm1d)(x.shape[1], how.get("epsilon", 1e-5))
        norm.running_mean, norm.running_var = mean.tensor, variance.tensor
        return self.layer(norm, x, scale.tensor, shift.tensor)

    def _split(self, x: Value, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[Value]:
        sizes = split.tensor.tolist() if isinstance(split, Value) else split
        edges = accumulate(sizes or [-(-x.shape[axis] // num_outputs)] * num_outputs, initial=0)
        return [self.apply("Slice", x, starts=[start], ends=[end], axes=[axis]) for start, end in pairwise(edges)]

    def _along(self, x: Value, axis: int, values: Value | None) -> Value:
        """A scale or a zero point, as floats that broadcast over `x`."""
        if values and values.live:
            return values
        floats = values.tensor.float() if values else torch.zeros(())
        trailing = [1] * (len(x.shape) - 1 - axis % max(1, len(x.shape)))
        return constant(floats.reshape(()) if floats.numel() == 1 else floats.reshape(len(floats), *trailing))

    def _quantize(self, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, **how: Any) -> Value:
        if not (bounds := zero and self._bounds.get(zero)):
            limits = torch.iinfo(zero.tensor.dtype if zero else _TYPES[how.get("output_dtype") or 2])
            bounds = limits.min, limits.max
        settings = self._along(x, axis, scale), self._along(x, axis, zero)
        return self.apply("quantize", x, *settings, lowest=bounds[0], highest=bounds[1])

    def _dequantize(self, whole: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, **_: Any) -> Value:
        settings = self._along(whole, axis, scale), self._along(whole, axis, zero)
        numbers = [each.plain(0) for each in (*whole.inputs[1:], *settings) if each and not each.shape]
        if whole.operator == "quantize" and len(numbers) == 4 and numbers[:2] == numbers[2:]:
            return self.rounded(whole.source, *numbers[:2], **whole.attributes)
        return self.apply("dequantize", self.cast(whole, torch.float32), *settings)

    def _quantize_dynamically(self, x: Value) -> list[Value]:
        span = self.apply("byte range", x)
        scale, zero = self.apply("byte scale", span), self.apply("byte zero", span)
        return [self.apply("Add", self.apply("byte steps", x, scale, zero), zero), scale, zero]

    def _centred(self, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, axis: int) -> list[Value]:
        return [
            self.apply("Sub", self.cast(whole, torch.float32), self._along(whole, axis, zero))
            for whole, zero in ((x, x_zero), (w, w_zero))
        ]

    def _between_quantizers(self, name: str, *inputs: Any, channels_last: int = 0, **how: Any) -> Value:
        """Each operand comes with its scale and zero point, and the result's two come last."""
        if channels_last:
            raise ValueError("it is channels-last")
        operands = [self._dequantize(*inputs[at : at + 3], axis=-1) for at in range(0, len(inputs) - 2, 3)]
        return self._quantize(self.rule(name)(*operands, **how), *inputs[-2:])

    def _quantized_concat(self, scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
        return self._between_quantizers("Concat", *inputs, scale, zero, axis=axis)

    def _real_bias(self, bias: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
        return bias and constant(bias.tensor.double() * x_scale.tensor * w_scale.tensor)

    def _quantized_conv(self, *inputs: Any, **how: Any) -> Value:
        x, weight, result, (bias,) = inputs[:3], inputs[3:6], inputs[6:8], inputs[8:] or [None]
        real = self._dequantize(*x), self._dequantize(*weight, axis=0), self._real_bias(bias, x[1], weight[1])
        return self._quantize(self._conv(*real, **how), *result)

    def _quantized_gemm(self, *inputs: Any, **how: Any) -> Value:
        a, b, (bias,), result = inputs[:3], inputs[3:6], inputs[6:7] or [None], inputs[7:]
        weight = self._dequantize(*b, axis=0 if how.get("transB") else 1)
        made = self._gemm(
            self._dequantize(*a), weight, self._real_bias(bias, a[1], b[1]), **how, beta=how.get("alpha", 1)
        )
        return self._quantize(made, *result) if result else made


_TYPES = {
    getattr(onnx.TensorProto, name.upper()): getattr(torch, name)
    for name in ("bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "bfloat16", "float", "double")
}
