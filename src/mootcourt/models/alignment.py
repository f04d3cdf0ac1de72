"""One image size and one order of classes for all the models of a run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mootcourt.crypto.digest import generator
from mootcourt.data.framing import Frame
from mootcourt.data.images import LabelledImages
from mootcourt.errors import InputError
from mootcourt.models import classes
from mootcourt.models.fitting import CHECKED, Fitting
from mootcourt.models.given import Given
from mootcourt.models.sources.opened import Opened

_LEAST_PROBE, _MOST_PROBE, _PROBE_PIXELS = 32, 1024, 2**22


def frame_for(models: Sequence[Opened], max_side: int | None = None) -> Frame:
    """Images take the size of the first model that has one. The others resize them for themselves."""
    shapes = [next(iter(model.inputs().values())) for model in models]
    channels = max((shape[0] or 0 for shape in shapes), default=0) or None
    for model, (_, height, width) in zip(models, shapes, strict=True):
        if height and width:
            return replace(model.frame, size=(height, width), channels=channels)
    return Frame(max_side=max_side or min(model.frame.max_side for model in models), channels=channels)


def probe_size(frame: Frame) -> int:
    """Enough images to tell conventions apart, at a cost that suits their size."""
    return max(
        _LEAST_PROBE, min(_MOST_PROBE, _PROBE_PIXELS // (3 * min(frame.side, 224) ** 2) if frame.size else CHECKED)
    )


def noise_probe(frame: Frame) -> LabelledImages:
    """Stands in where there is no data. It has no classes."""
    shape = frame.channels or 3, *(frame.size or (224, 224))
    images = torch.randint(256, (8, *shape), generator=generator(0, "probe"), dtype=torch.uint8)
    return LabelledImages(images, torch.zeros(len(images), dtype=torch.long), ())


@dataclass(frozen=True)
class Fitted:
    models: list[Given]
    classes: tuple[str, ...]  # of the models' logits
    labels: Tensor  # for each class of the data, its position among those

    def relabelled(self, data: LabelledImages) -> LabelledImages:
        return LabelledImages(data.images, self.labels[data.labels], self.classes)


def fit(models: Sequence[Opened], probe: LabelledImages, present: Tensor, *, narrowed: Sequence[bool] = ()) -> Fitted:
    """Give all models one order of classes: the first model's. `present` lists the classes that have images.

    With `narrowed`, the order is that of `present`. A model marked True loses its other outputs, and one marked False
    has them as one last class.
    """
    fittings = [Fitting(model, probe) for model in models]
    known = next((each.count for each in fittings if each.count), 0)
    wanted, owns = [probe.classes[at] for at in present], []
    for each in fittings:
        each.width = each.width or max(known, each.count_from_data() * (not known))
        # A quantized file often has lost the names that its float sibling has.
        names = each.names or next((other.names for other in fittings if len(other.names) == each.count), ())
        own = torch.zeros(len(probe.classes), dtype=torch.long)
        if wanted:
            own[present] = torch.tensor(classes.positions(wanted, probe.classes, names, each.count, each.opened.name))
        each.names = names
        owns.append(own)

    labels, first = owns[0].clone(), fittings[0]
    if narrowed:
        labels[present] = torch.arange(len(present))
        given = [
            each.finish(own, own[present].tolist(), rest=not only)
            for each, own, only in zip(fittings, owns, narrowed, strict=True)
        ]
        return Fitted(given, tuple(wanted), labels)
    if other := next((each for each in fittings if each.count != first.count), None):
        raise InputError(f"{first.opened.name} has {first.count} classes, and {other.opened.name} {other.count}")
    given = []
    for each, own in zip(fittings, owns, strict=True):
        matched = dict(zip(labels[present].tolist(), own[present].tolist(), strict=True))
        others = iter(sorted({*range(each.count)} - {*matched.values()}))
        columns = [matched[at] if at in matched else next(others, 0) for at in range(each.count)]
        given.append(each.finish(own if wanted else None, columns, rest=False))
    by_order = len(probe.classes) == first.count and torch.equal(labels[present], present)
    return Fitted(given, first.names or (probe.classes if by_order else tuple(map(str, range(first.count)))), labels)
