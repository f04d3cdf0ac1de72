"""Classifiers as ONNX files."""

import json
import logging
import warnings
from collections.abc import Sequence

import torch
from torch import nn

from mootcourt.data.images import Shape
from mootcourt.models.layers import frozen_copy


def to_onnx(model: nn.Module, shape: Shape, classes: Sequence[str], outputs: Sequence[str] = ("logits",)) -> bytes:
    """One self-contained file, from `images` (N×C×H×W in [0,1]) to `logits`, with the class names in its metadata."""
    import onnx

    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # It warns that torchvision is absent.
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                frozen_copy(model),
                (torch.zeros(2, *shape),),
                input_names=["images"],
                output_names=outputs,
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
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
