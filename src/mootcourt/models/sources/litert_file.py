"""LiteRT (TensorFlow Lite) files, run by LiteRT."""

import hashlib
import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mootcourt.errors import InputError, first_line, optional, reading
from mootcourt.models.card import Card
from mootcourt.models.graph.builder import NoGraphError
from mootcourt.models.graph.litert_reader import TYPES, is_quantized, lower
from mootcourt.models.graph.module import in_fixed_batches
from mootcourt.models.graph.operators import MAX_ELEMENTS
from mootcourt.models.sources.opened import Opened, read_model_file
from mootcourt.models.sources.rehearsal import rehearse
from mootcourt.store.cache import Record


def _unallocated(content: bytes) -> Any:
    """With one thread: idle ones would spin on the cores that torch needs."""
    return optional("ai_edge_litert.interpreter", "litert").Interpreter(model_content=content, num_threads=1)


@lru_cache(maxsize=8)
def _interpreter(content: bytes) -> Any:
    interpreter = _unallocated(content)
    interpreter.allocate_tensors()
    return interpreter, interpreter.get_input_details()[0], interpreter.get_output_details()


def _shapes(content: bytes) -> dict[int, list[int]]:
    """A file leaves some open until it runs, and a delegate would hide them."""
    litert = optional("ai_edge_litert.interpreter", "litert")
    plain = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=plain)
    try:
        interpreter.allocate_tensors()
        interpreter.invoke()
    except RuntimeError as error:
        raise NoGraphError(f"it runs only in a delegate ({first_line(error)})") from error
    return {each["index"]: each["shape"].tolist() for each in interpreter.get_tensor_details()}


@dataclass(frozen=True)
class LiteRuntime(Record):
    """Takes and gives real values, whatever the types at the file's ends."""

    content: bytes
    output: int
    batch: int

    def __call__(self, inputs: Tensor) -> Tensor:
        interpreter, entrance, exits = _interpreter(self.content)
        scale, zero = entrance["quantization"]
        if np.issubdtype(entrance["dtype"], np.integer):
            limits = np.iinfo(entrance["dtype"])
            inputs = ((inputs / (scale or 1)).round() + zero).clamp(limits.min, limits.max)

        def run(batch: Tensor) -> Tensor:
            interpreter.set_tensor(entrance["index"], batch.numpy().astype(entrance["dtype"], order="C"))
            interpreter.invoke()
            return torch.from_numpy(interpreter.get_tensor(self.output).astype(np.float32))

        outputs = in_fixed_batches(run, inputs, self.batch)
        scale, zero = next(each["quantization"] for each in exits if each["index"] == self.output)
        return (outputs - zero) * scale if scale else outputs


def open_litert(path: Path) -> Opened:
    schema = optional("ai_edge_litert.schema_py_generated", "litert")
    with reading(path):
        content = read_model_file(path)
        if content[4:8] != b"TFL3":
            raise ValueError("it does not start like a LiteRT file")
        rehearse("LiteRT", content)
        _unallocated(content)  # This verifies every offset and length, before Python follows any.
        model = schema.ModelT.InitFromPackedBuf(content)
        known = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}
        names = [known.get(max(each.builtinCode, each.deprecatedBuiltinCode), "?") for each in model.operatorCodes]
        if custom := [each.customCode.decode() for each in model.operatorCodes if each.customCode]:
            raise InputError(f"{path} needs the custom operator {custom[0]}, which is outside code and is never loaded")
        graph = model.subgraphs[0]
        for tensor in (tensor for each in model.subgraphs for tensor in each.tensors if tensor.shape is not None):
            if math.prod(tensor.shape.tolist()) > MAX_ELEMENTS:
                raise ValueError(
                    f"it claims a tensor shaped {tensor.shape.tolist()}; the limit is {MAX_ELEMENTS:,} values"
                )
        if len(graph.inputs) != 1:
            raise ValueError(f"a classifier has one input, and it has {len(graph.inputs)}")
        _interpreter(content)

        def has_scores(index: int) -> bool:
            return TYPES[graph.tensors[index].type][0] == "f" or is_quantized(graph.tensors[index])

        entrance, output = graph.tensors[graph.inputs[0]], int(max(graph.outputs, key=has_scores))
        batch, *dims = entrance.shape.tolist()
        takes_bytes = TYPES[entrance.type] == "u1" and not is_quantized(entrance)
        return Opened(
            name=path.name,
            form="LiteRT",
            digest=hashlib.sha256(content).hexdigest(),
            runtime=LiteRuntime(content, output, batch),
            lower=lambda shape: lower(model, content, names, output, _shapes(content)),
            dims=tuple(dims),
            card=Card.of(range=(0, 255) if takes_bytes else None, output=None if has_scores(output) else "labels"),
            quantization=_quantization(graph),
        )


def _quantization(graph: Any) -> str:
    made = [graph.tensors[index] for node in graph.operators for index in node.outputs]
    if kinds := [tensor.type for tensor in made if is_quantized(tensor)]:
        return np.dtype(TYPES[mode(kinds)]).name
    return "dynamic" if any(map(is_quantized, graph.tensors)) else "none"
