"""ONNX files that `mootcourt train` wrote: onnxruntime gives their answers, and a copy in torch their gradients."""

import hashlib
import json
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.images import Shape, to_floats
from mootcourt.data.readers.section import check_size, reading
from mootcourt.errors import InputError
from mootcourt.models.quantizers import round_through


def _layer(operator: str, weight: Tensor, bias: Tensor | None = None, **attributes: Any) -> nn.Module:
    """Layers with weights become torch's own, which post-training quantization knows."""
    layer: nn.Conv2d | nn.Linear
    if operator == "Conv":
        groups, size = attributes.get("group", 1), (weight.shape[2], weight.shape[3])
        strides, pads = attributes["strides"], attributes["pads"][:2]
        layer = nn.Conv2d(weight.shape[1] * groups, len(weight), size, strides, pads, groups=groups, device="meta")
    else:
        layer = nn.Linear(weight.shape[1], len(weight), device="meta")
    layer.weight = nn.Parameter(weight, False)
    layer.register_parameter("bias", None if bias is None else nn.Parameter(bias, False))
    return layer


def _pool(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pool(x: Tensor, *, kernel_shape: Any, strides: Any, pads: Any, ceil_mode: int = 0, **_: Any) -> Tensor:
        return function(x, kernel_shape, strides, pads[:2], ceil_mode=bool(ceil_mode))

    return pool


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any, steps: Any) -> Tensor:
    spans = {axis: slice(*span) for axis, *span in zip(axes, starts, ends, steps, strict=True)}
    return x[tuple(spans.get(axis, slice(None)) for axis in range(x.ndim))]


def _pad(x: Tensor, pads: Any, value: Any = None, **_: Any) -> Tensor:
    return functional.pad(x, [pad for axis in reversed(range(x.ndim)) for pad in pads[axis :: x.ndim]])


def _concat(*parts: Any, axis: int) -> Any:
    return torch.cat(parts, axis) if isinstance(parts[0], Tensor) else [size for part in parts for size in part]


def _batch_norm(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float, **_: Any
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, shift, eps=epsilon)


# Each covers the forms that our own exports take. Whole-number tensors, which only describe shapes, are lists.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "AveragePool": _pool(functional.avg_pool2d),
    "BatchNormalization": _batch_norm,
    "Clip": functional.hardtanh,
    "Concat": _concat,
    "Div": torch.div,
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "MaxPool": _pool(functional.max_pool2d),
    "Mul": torch.mul,
    "Pad": _pad,
    "ReduceMean": lambda x, axes, keepdims=1, **_: x.mean(axes, bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape(shape),
    "Round": round_through,
    "Shape": lambda x, start=0, end=None: list(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Sub": torch.sub,
}
_LAYERS = ("Conv", "Gemm")


@lru_cache(maxsize=8)
def _session(content: bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Torch needs the cores in between.
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def onnx_logits(content: bytes, images: Tensor) -> Tensor:
    session = _session(content, torch.get_num_threads())
    batches = (session.run(None, {"images": to_floats(batch).cpu().numpy()})[0] for batch in images.split(64))
    return torch.cat([torch.from_numpy(logits) for logits in batches])


class Graph(nn.Module):
    def __init__(self, graph: Any) -> None:
        import onnx

        super().__init__()
        arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.layers = nn.ModuleList()
        self._nodes = []
        for node in graph.node:
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
            inputs = list(node.input)
            if node.op_type in _LAYERS:
                self.layers.append(
                    _layer(node.op_type, *(torch.tensor(arrays[name]) for name in inputs[1:]), **attributes)
                )
                inputs, attributes = inputs[:1], {}
            self._nodes.append((node.op_type, inputs, node.output[0], attributes))
        used = {name: arrays[name] for _, inputs, _, _ in self._nodes for name in inputs if name in arrays}
        self._plain = {
            name: array.tolist() for name, array in used.items() if array.dtype.kind != "f" or not array.ndim
        }
        self._names = [name for name in used if name not in self._plain]
        self.constants = nn.ParameterList(nn.Parameter(torch.tensor(used[name]), False) for name in self._names)

    def forward(self, images: Tensor) -> Tensor:
        values = {"": None, "images": images, **self._plain, **dict(zip(self._names, self.constants, strict=True))}
        layers = iter(self.layers)
        for operator, inputs, output, attributes in self._nodes:
            function = next(layers) if operator in _LAYERS else _OPERATORS[operator]
            values[output] = function(*(values[name] for name in inputs), **attributes)
        logits: Tensor = values["logits"]
        return logits


class OnnxModel(nn.Module):
    def __init__(self, path: Path) -> None:
        import onnx

        super().__init__()
        with reading(path):
            check_size(path.stat().st_size, path)
            self.content = path.read_bytes()
            proto = onnx.load_model_from_string(self.content)
            metadata = {entry.key: entry.value for entry in proto.metadata_props}
            # Our files have none of these, and each could make the runtime open another file.
            outside = [*proto.functions, *proto.graph.sparse_initializer]
            outside += [tensor for tensor in proto.graph.initializer if tensor.external_data]
            if outside or metadata.get("input_range") != "0,1":
                raise InputError(f"{path} was not written by `mootcourt train`; other ONNX files are not supported yet")
            operators = {node.op_type for node in proto.graph.node}
            if unknown := operators - {*_OPERATORS, *_LAYERS}:
                raise InputError(f"{path} uses the operator {min(unknown)}, which is not supported yet")

            self.content_digest = hashlib.sha256(self.content).hexdigest()
            self.rounds = "Round" in operators
            self.classes = tuple(map(str, json.loads(metadata["classes"])))
            channels, height, width = (dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim[1:])
            self.shape: Shape = channels, height, width
            self.graph = Graph(proto.graph)
            _session(self.content, torch.get_num_threads())

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.graph(images)
        return logits
