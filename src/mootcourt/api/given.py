"""The user's own models, and their images made to fit."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import generator
from mootcourt.data.dataset import Dataset, DataSource, Listing, list_dataset
from mootcourt.data.framing import Frame
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import class_by_class
from mootcourt.engine.folding import Folded
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine
from mootcourt.engine.trial import kept_engine, study_engine
from mootcourt.errors import InputError, first_line
from mootcourt.models.alignment import fit, frame_for, probe_size
from mootcourt.models.architectures import build
from mootcourt.models.conventions import NO_ANSWER
from mootcourt.models.export import to_onnx
from mootcourt.models.given import Given
from mootcourt.models.opening import ModelSource, open_model
from mootcourt.models.served import Served, answers_only
from mootcourt.models.sources.modules import has_integer_kernels
from mootcourt.models.sources.onnx_file import from_content
from mootcourt.models.sources.opened import Opened
from mootcourt.models.sources.remote import Remote
from mootcourt.store.cache import Cache
from mootcourt.studies.records import Inputs

Models = ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource]

_LARGE_SIDE = 64

log = logging.getLogger("mootcourt")


def open_models(models: Models) -> list[Opened]:
    """One model, several, or a mapping from their names."""
    if isinstance(models, Mapping):
        return [open_model(source, name) for name, source in models.items()]
    opened = [*map(open_model, models if isinstance(models, Sequence) and not isinstance(models, str) else [models])]
    uses = Counter(each.name for each in opened)
    return [
        replace(each, name=f"{each.name} ({number})") if uses[each.name] > 1 else each
        for number, each in enumerate(opened, 1)
    ]


def are_costly(models: Sequence[Opened]) -> bool:
    """Whether each image takes so much time or money that a default should use fewer."""
    return max(frame_for(models).size or [0]) > _LARGE_SIDE or any(isinstance(each.runtime, Remote) for each in models)


@dataclass(frozen=True)
class Loaded:
    models: list[Given]
    dataset: Dataset  # labelled by the positions of the models' logits
    probe: LabelledImages
    places_in_probe: Tensor  # of the dataset's images; past its end for those that it lacks

    def known_answers(self, given: Given) -> Tensor:
        """For the dataset's images: what the model said while it was fitted, or else `NO_ANSWER`."""
        said = torch.cat([given.first_answers, torch.tensor([NO_ANSWER])])
        return said[self.places_in_probe.clamp(max=len(said) - 1)]


def load_for(
    models: Sequence[Opened], listing: Listing, rows: Tensor, max_side: int | None = None, narrowed: Sequence[bool] = ()
) -> Loaded:
    """Read `rows` at the models' size, and fit the models on a few test images of each class."""
    frame, tested = frame_for(models, max_side), listing.test_rows()
    probed = tested[class_by_class(listing.labels[tested], generator(0, "probe"))[: probe_size(frame)]]
    loaded, count = listing.load(frame, torch.cat([rows, probed])), len(rows)
    data, probe = (
        LabelledImages(loaded.data.images[part], loaded.data.labels[part], listing.classes)
        for part in (slice(count), slice(count, None))
    )
    fitted = fit(models, probe, listing.labels.unique(), narrowed=narrowed)
    dataset = Dataset(listing.name, fitted.relabelled(data), loaded.is_test[:count])
    places = torch.full((len(listing),), len(probed)).index_copy_(0, probed, torch.arange(len(probed)))
    return Loaded(fitted.models, dataset, fitted.relabelled(probe), places[rows])


def load_parts(
    models: Sequence[Opened],
    data: DataSource | None,
    most_to_learn: int,
    most_to_test: int,
    seed: int,
    max_side: int | None = None,
) -> tuple[Loaded, LabelledImages, LabelledImages, Inputs]:
    """Shuffled images to learn from, and others to test on: the data's test split, or else up to a fifth of it.

    The counts are for images of 32 pixels, and shrink for larger ones.
    """
    listing, rng = list_dataset(data), generator(seed, "parts")
    frame = frame_for(models, max_side) if models else Frame(max_side=max_side or 224)
    shrink = max(1, math.prod(frame.size or (32, 32)) // 32**2)
    most_to_learn, most_to_test = (min(most, max(1000, most // shrink)) for most in (most_to_learn, most_to_test))
    rows = torch.randperm(len(listing), generator=rng)
    is_test = listing.is_test[rows]
    if not most_to_learn:  # Any image will do, and the test split's come first.
        learn, test = rows[:0], torch.cat([rows[is_test], rows[~is_test]])[:most_to_test]
    else:
        if is_test.all() or not is_test.any():
            is_test = torch.arange(len(rows)) < min(most_to_test, -(-len(rows) // 5))
        learn, test = rows[~is_test][:most_to_learn], rows[is_test][:most_to_test]
    if models:
        loaded = load_for(models, listing, torch.cat([learn, test]), max_side)
    else:
        dataset = listing.load(frame, torch.cat([learn, test]))
        loaded = Loaded([], dataset, dataset.data[:0], torch.zeros_like(dataset.data.labels))
    images = loaded.dataset.data
    parts = {"training": images[: len(learn)], "test": images[len(learn) :]}
    return loaded, parts["training"], parts["test"], Inputs.of(listing.name, len(listing), images, parts)


def as_onnx(given: Given, probe: LabelledImages) -> Given:
    """The model as one ONNX file from our images to our logits. Unlike its own code, that is plain data."""
    content = to_onnx(given.model, probe.shape, probe.classes)
    return fit([from_content(content, given.name, ours=True)], probe, probe.labels.unique()).models[0]


def as_data(given: Given, probe: LabelledImages) -> Given:
    return given if isinstance(given.model, Served) else as_onnx(given, probe)


def device_for(models: Sequence[Given], images: Tensor, device: str) -> str:
    """`device`, unless one of the user's modules runs only on a CPU."""
    for each in models if device != "cpu" else ():
        if not isinstance(each.model, Served) and (fault := _fault_on(device, each.model, images)):
            log.warning("%s does not run on %s (%s), so the work stays on the CPU.", each.name, device, fault)
            return "cpu"
    return device


def _fault_on(device: str, model: nn.Module, images: Tensor) -> str | None:
    if has_integer_kernels(model):
        return "torch's quantized layers are made for CPUs"
    try:
        real_logits(model, images[:2], Engine(device=device))
    except (RuntimeError, TypeError) as error:
        return first_line(error)
    return None


def training_engine(data: LabelledImages, device: str, precision: str, cache: Cache) -> Engine:
    """The trial runs a ResNet: on the small networks, bf16's gain is too near the timing noise to repeat."""
    return study_engine([build("resnet20", data.shape, len(data.classes))], data.images, device, precision, cache)


def crafting_engine(
    model: nn.Module | Folded,
    exact: bool,
    images: Tensor,
    device: str,
    precision: str,
    cache: Cache,
    *,
    brief: bool = True,
) -> Engine:
    """For the present threads. Left to choose, it keeps an `exact` model in fp32."""
    model = Folded.of(model, images, device)
    with suppress(InputError):  # Without gradients there is no trial, but there are still attacks by queries.
        if not answers_only(model.model):
            return kept_engine(
                [model], images, device, "fp32" if exact and precision == "auto" else precision, cache, brief
            )
    return Engine(device=device, channels_last=False)
