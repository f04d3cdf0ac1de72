"""The user's own models, and their images made to fit."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from mootcourt.data.dataset import Dataset, DataSource, open_dataset
from mootcourt.data.images import LabelledImages
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine
from mootcourt.engine.trial import study_engine
from mootcourt.errors import InputError, first_line
from mootcourt.models.layers import frozen_copy
from mootcourt.models.onnx_graph import OnnxModel
from mootcourt.models.quantizers import Quantizer
from mootcourt.store.cache import Cache

ModelSource = nn.Module | str | os.PathLike[str]

_NO_LIMIT = 2**16
_PROBES = 8


@dataclass(frozen=True)
class Given:
    name: str
    model: nn.Module


class _AsLogits(nn.Module):
    """Margins and gradients need logits. A binary classifier's one logit z becomes the pair (0, z)."""

    def __init__(self, probabilities: bool) -> None:
        super().__init__()
        self.probabilities = probabilities

    def forward(self, outputs: Tensor) -> Tensor:
        outputs = outputs.reshape(len(outputs), -1)
        if outputs.shape[1] == 1:
            outputs = torch.cat([1 - outputs if self.probabilities else torch.zeros_like(outputs), outputs], 1)
        return (outputs + 1e-30).log() if self.probabilities else outputs


def open_model(source: ModelSource, name: str | None = None) -> Given:
    if isinstance(source, nn.Module):
        return Given(name or type(source).__name__, frozen_copy(source).cpu())
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a torch.nn.Module or a path, not a {type(source).__name__}")
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"no such model file: {str(source)!r}")
    if path.suffix.lower() != ".onnx":
        raise InputError(f"{path} is not an .onnx file; in Python, pass any other model as a torch.nn.Module")
    return Given(name or path.name, OnnxModel(path))


def open_for(models: Sequence[Given], source: DataSource | None) -> tuple[list[Given], Dataset]:
    """The images at the models' size, labelled by the positions of the models' outputs."""
    files = [each.model for each in models if isinstance(each.model, OnnxModel)]
    dataset = open_dataset(source, max_side=max(files[0].shape[1:]) if files else _NO_LIMIT)
    outputs = [probe(each.model, each.name, dataset.data) for each in models]
    counts = {max(2, each.shape[1]) for each in outputs}
    if len(counts) > 1 or len({file.classes for file in files}) > 1:
        raise InputError("the models do not have the same classes")
    data = _aligned(dataset.data, counts.pop(), files[0].classes if files else ())
    return [_with_logits(*each) for each in zip(models, outputs, strict=True)], replace(dataset, data=data)


def probe(model: nn.Module, name: str, data: LabelledImages) -> Tensor:
    """The model's outputs, one row an image, on a few of the images and on their negatives."""
    if isinstance(model, OnnxModel) and model.shape != data.shape:
        raise InputError(f"{name} takes images shaped {model.shape}, and these are {data.shape}")
    images = data.images[:: -(-len(data) // _PROBES)]
    images = torch.cat([images, 255 - images])
    try:
        outputs = real_logits(model, images, Engine())
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{name} does not map images shaped {data.shape} to logits: {first_line(error)}") from error
    if outputs.ndim > 2 or len(outputs) != len(images) or not outputs.isfinite().all():
        raise InputError(
            f"{name} must give one row of finite logits an image, but its output is {tuple(outputs.shape)}"
        )
    return outputs.reshape(len(images), -1)


def _with_logits(given: Given, outputs: Tensor) -> Given:
    binary = outputs.shape[1] == 1
    in_range = bool(((outputs >= 0) & (outputs <= 1)).all())
    probabilities = in_range and (binary or bool(((outputs.sum(1) - 1).abs() < 1e-3).all()))
    if isinstance(given.model, OnnxModel) or not (binary or probabilities):
        return given
    return replace(given, model=nn.Sequential(given.model, _AsLogits(probabilities)))


def _aligned(data: LabelledImages, outputs: int, named: tuple[str, ...]) -> LabelledImages:
    present = data.without_empty_classes()
    numbered = tuple(map(str, range(outputs)))
    for spelling in (named, tuple(name.casefold() for name in named), numbered):
        position = {name: index for index, name in enumerate(spelling)}
        found = [position.get(name, position.get(name.casefold())) for name in present.classes]
        if None not in found:
            return LabelledImages(data.images, torch.tensor(found)[present.labels], named or numbered)
    if len(data.classes) == outputs and named in ((), numbered):
        return data
    if named:
        stray = next(name for name in present.classes if name not in named)
        raise InputError(f"the model has no class {stray!r}; its classes are {', '.join(named[:20])}")
    raise InputError(
        f"the model has {outputs} outputs, and the data {len(data.classes)} classes that are not output numbers"
    )


def crafting_engine(model: nn.Module, images: Tensor, device: str, precision: str, cache: Cache) -> Engine:
    if precision == "auto" and any(
        isinstance(layer, Quantizer) or getattr(layer, "rounds", False) for layer in model.modules()
    ):
        precision = "fp32"  # bf16's rounding would move activations between levels.
    with suppress(InputError):  # Without gradients there is no trial, but there are still attacks by queries.
        return study_engine([model], images, device, precision, cache)
    return Engine(device=device, channels_last=False)


def single_attack_engine(model: nn.Module, images: Tensor, device: str, precision: str, cache: Cache) -> Engine:
    """The trial times one core. Outside a study, all of them share each batch."""
    engine = crafting_engine(model, images, device, precision, cache)
    return (
        replace(engine, batch_size=engine.batch_size * min(4, torch.get_num_threads())) if device == "cpu" else engine
    )
