"""The unmarked model as the judge runs it: with the tilt's features, and with its guides."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mootcourt.court.evidence import MODEL, Evidence, checking
from mootcourt.data.images import Shape
from mootcourt.models.card import Card
from mootcourt.models.conventions import Convention, Prepare
from mootcourt.models.served import in_chunks
from mootcourt.models.sources.onnx_file import OnnxRuntime, from_content
from mootcourt.models.sources.opened import Opened

OUTPUTS = ("logits", "reading")
MAX_GUIDES = 8
_MAX_NODES = 50_000
_LOOPS = frozenset({"Loop", "Scan", "If", "SequenceMap", "RNN", "LSTM", "GRU"})


@dataclass(frozen=True, eq=False)
class Reading:
    """For each image. It is all fixed before the draw."""

    features: Tensor
    opinions: Tensor  # images × (the model, then its guides) × classes; logits

    @classmethod
    def unpacked(cls, rows: Tensor, features: int, classes: int) -> "Reading":
        return cls(rows[:, :features], rows[:, features:].unflatten(1, (-1, classes)))

    @property
    def logits(self) -> Tensor:
        return self.opinions[:, 0]

    def __getitem__(self, rows: Tensor | slice) -> "Reading":
        return Reading(self.features[rows], self.opinions[rows])

    def __add__(self, other: "Reading") -> "Reading":
        return Reading(torch.cat([self.features, other.features]), torch.cat([self.opinions, other.opinions]))


class Reference:
    def __init__(self, content: bytes, shape: Shape, features: int, classes: int) -> None:
        self._runtime, self._shape, self._sizes = OnnxRuntime(content, output=OUTPUTS[1]), shape, (features, classes)

    def __call__(self, images: Tensor) -> Reading:
        given = images.shape[1], images.shape[2], images.shape[3]
        with checking(MODEL):
            rows = in_chunks(self._runtime, Prepare(Convention(), given, self._shape), images)
            reading = Reading.unpacked(rows, *self._sizes)
            if not 0 < reading.opinions.shape[1] <= 1 + MAX_GUIDES or not (rows.abs() < 1e9).all():
                raise ValueError("its outputs are not what the claim says, or are not finite")
        return reading


def open_reference(evidence: Evidence) -> tuple[Reference, Opened]:
    """The second is the same file as an ordinary classifier."""
    import onnx

    pledge = evidence.pledge
    with checking(MODEL):
        model = onnx.load_model_from_string(evidence.model)
        loops = any(node.op_type in _LOOPS or node.domain for node in model.graph.node)
        if loops or model.functions or len(model.graph.node) > _MAX_NODES:  # The proof needs this; see `draw`.
            raise ValueError(f"it has a loop, an operator outside ONNX's own, or over {_MAX_NODES:,} of them")
        opened = from_content(evidence.model, "the claimed model")
        if opened.dims != pledge.image_shape or opened.card != Card.of(range=(0, 1), classes=pledge.classes):
            raise ValueError("its input or its classes are not what the claim says")
        opened.inputs()
    return Reference(evidence.model, pledge.image_shape, pledge.features, len(pledge.classes)), opened
