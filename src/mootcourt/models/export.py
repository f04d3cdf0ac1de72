"""Classifiers as ONNX files."""

import json
import logging
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from mootcourt.data.images import Shape
from mootcourt.errors import InputError
from mootcourt.models.copies import frozen_copy


def to_onnx(model: nn.Module, shape: Shape, classes: Sequence[str], outputs: Sequence[str] = ("logits",)) -> bytes:
    """One self-contained file, from `images` (N×C×H×W in [0,1]) to `logits`, with the class names in its metadata."""
    import onnx

    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # It warns that torchvision is absent.
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                # Channels-last weights would leave gathers in the file, which only restore strides.
                frozen_copy(model).to(memory_format=torch.contiguous_format),  # type: ignore[call-overload]
                (torch.zeros(2, *shape),),
                input_names=["images"],
                output_names=outputs,
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    except RuntimeError as error:
        raise InputError(f"the model cannot be exported as ONNX: {str(error.__cause__ or error)[:200]}") from error
    finally:
        log.setLevel(level)
    assert program is not None
    proto = program.model_proto
    del proto.graph.value_info[:]  # onnxruntime's quantizer rejects some of these shapes.
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    onnx.helper.set_model_props(proto, {"classes": json.dumps(list(classes)), "input_range": "0,1"})
    content: bytes = proto.SerializeToString()
    return content


def to_int8(content: bytes, calibration: Tensor) -> bytes:
    """Our file, as onnxruntime quantizes it. Weights get 7 bits, since processors without VNNI overflow on 8."""
    import onnx
    from onnxruntime.quantization import quantize_static

    batches = ({"images": each.numpy()} for each in calibration.split(64))
    reader, level = SimpleNamespace(get_next=lambda: next(batches, None)), logging.root.manager.disable
    logging.disable(logging.WARNING)  # It advises a step that our files do not need.
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "int8.onnx")
            quantize_static(
                onnx.load_model_from_string(content),
                path,
                reader,
                op_types_to_quantize=["Conv", "Gemm", "MatMul"],
                per_channel=True,
                reduce_range=True,
            )
            return path.read_bytes()
    finally:
        logging.disable(level)
