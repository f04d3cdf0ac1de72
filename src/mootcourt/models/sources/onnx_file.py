"""ONNX files, run by onnxruntime."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mootcourt.errors import InputError, first_line, reading
from mootcourt.models.card import Card
from mootcourt.models.graph.module import in_fixed_batches
from mootcourt.models.sources.opened import MAX_FILE_BYTES, Opened, read_model_file
from mootcourt.models.sources.rehearsal import rehearse
from mootcourt.store.cache import Record

_RANGES = {"uint8": (0, 255), "int8": (-128, 127)}


@lru_cache(maxsize=8)
def _session(content: bytes, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors still arrive, as exceptions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Torch needs the cores in between.
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class OnnxRuntime(Record):
    content: bytes
    input: str = "images"
    output: str = "logits"
    dtype: str = "float32"
    batch: int | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        return in_fixed_batches(self._run, inputs, self.batch or len(inputs))

    def _run(self, inputs: Tensor) -> Tensor:
        if self.dtype in _RANGES:
            inputs = inputs.round().clamp(*_RANGES[self.dtype])
        feed = {self.input: np.ascontiguousarray(inputs.numpy(), self.dtype)}
        try:
            (outputs,) = _session(self.content, torch.get_num_threads()).run([self.output], feed)
        except Exception as error:  # Its errors share no base class.
            raise RuntimeError(first_line(error)) from error
        return torch.from_numpy(outputs.astype(np.float32))


def open_onnx(path: Path) -> Opened:
    with reading(path):
        return from_content(read_model_file(path), path.name, path.parent)


def from_content(content: bytes, name: str, folder: Path | None = None, *, ours: bool = False) -> Opened:
    """Only a file with a `folder` may keep tensors in other files. One that is `ours` was exported just now."""
    import onnx.inliner

    from mootcourt.models.graph.onnx_reader import lower

    model = onnx.load_model_from_string(content)
    if _take_in_tensors(model, name, folder):
        content = model.SerializeToString()
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    outputs = [each for each in model.graph.output if _dtype(each).kind in "fiu"]
    if len(inputs) != 1 or not outputs:
        raise ValueError(
            f"a classifier has one input and an output of numbers; it has {len(inputs)} and {len(outputs)}"
        )
    output = max(outputs, key=lambda each: _dtype(each).kind == "f")
    batch, *dims = [
        size.dim_value if size.dim_value > 0 else None for size in inputs[0].type.tensor_type.shape.dim
    ] or [None]
    if (batch or 1) > 1024:
        raise ValueError(f"its batch is fixed at {batch} images; the limit is 1,024")

    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    operators = {node.op_type for node in model.graph.node}
    # A dynamic scale spans the batch. One image at a time, an answer depends on that image alone.
    alone = 1 if any(each.startswith("DynamicQuantize") for each in operators) else None
    runtime = OnnxRuntime(content, inputs[0].name, output.name, _dtype(inputs[0]).name, batch or alone)
    if not ours:
        rehearse("onnxruntime", content)
    _session(content, torch.get_num_threads())
    gives_labels = _dtype(output).kind != "f" and "ArgMax" in operators
    card = Card.of(range=_RANGES.get(runtime.dtype), output="labels" if gives_labels else None)
    for entry in model.metadata_props:
        with suppress(ValueError, TypeError):  # Other tools give these keys other meanings.
            if entry.key == "input_range":
                card = Card.of(range=entry.value).over(card)
            elif entry.key == "classes" and isinstance(names := json.loads(entry.value), list):
                card = Card.of(classes=names).over(card)
    return Opened(
        name=name,
        form="ONNX",
        digest=hashlib.sha256(content).hexdigest(),
        runtime=runtime,
        lower=partial(lower, model, runtime.input, runtime.output, batch=batch),
        dims=tuple(dims) or None,
        card=card,
        quantization=_quantization(operators),
    )


def _dtype(declared: Any) -> np.dtype[Any]:
    import onnx

    kind = declared.type.tensor_type.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(kind) if kind else np.dtype(object)


def _quantization(operators: set[str]) -> str:
    for form, start in (("dynamic", "DynamicQuantize"), ("QOperator", "QLinear"), ("QDQ", "QuantizeLinear")):
        if any(each.startswith(start) for each in operators):
            return form
    return "simulated" if "Round" in operators else "weights only" if "DequantizeLinear" in operators else "none"


def _tensors(message: Any) -> Iterator[Any]:
    """All of them, in attributes, functions and nested graphs too."""
    if message.DESCRIPTOR.name in ("TensorProto", "SparseTensorProto"):
        yield message
    if message.DESCRIPTOR.name != "TensorProto":
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if hasattr(value, "DESCRIPTOR") else value:
                    yield from _tensors(child)


def _take_in_tensors(model: Any, name: str, folder: Path | None) -> bool:
    """Check each tensor's size, and read external ones ourselves, so that the runtime opens no file."""
    import onnx

    total, changed = 0, False
    for tensor in _tensors(model):
        sparse, count = hasattr(tensor, "indices"), math.prod(tensor.dims)
        kind = np.dtype("f4") if sparse else onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if min(tensor.dims, default=0) < 0 or (total := total + count * kind.itemsize) > MAX_FILE_BYTES:
            raise InputError(f"{name} claims a tensor shaped {list(tensor.dims)}; all together may take 2 GiB")
        if sparse:
            continue
        if tensor.external_data or tensor.data_location:
            tensor.raw_data, changed = _external(tensor, count * kind.itemsize, name, folder), True
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        listed = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type)))
        packed = 1 if kind.kind in "biufO" else 4  # Types under a byte wide share bytes.
        if packed * (listed + len(tensor.raw_data) // kind.itemsize) < count:
            raise InputError(f"the tensor {tensor.name!r} claims {count:,} values, more than {name} holds for it")
    return changed


def _external(tensor: Any, size: int, name: str, folder: Path | None) -> bytes:
    place = {entry.key: entry.value for entry in tensor.external_data}
    location = place.get("location", "").removeprefix("./")
    if folder is None or "\\" in location or location != Path(location).name or (folder / location).is_symlink():
        raise InputError(f"{name} keeps weights in {location!r}; only plain files in the model's own folder are read")
    if not (path := folder / location).is_file():
        raise InputError(f"{name} keeps its weights in {location!r}, which is not beside it")
    start, length = int(place.get("offset", 0)), int(place.get("length", size))
    if min(start, length) < 0 or length > size or start + length > path.stat().st_size:
        raise InputError(f"the tensor {tensor.name!r} of {name} claims more bytes than {location} holds for it")
    with path.open("rb") as file:
        file.seek(start)
        return bytes(file.read(length))
