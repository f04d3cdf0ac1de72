"""How a model wants its images, and how it gives its answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.data.images import Shape
from mootcourt.errors import InputError
from mootcourt.models.card import Card
from mootcourt.store.cache import Record

NO_ANSWER = -1
_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as Pillow uses
_TINY = 1e-30


@dataclass(frozen=True, kw_only=True)
class Convention(Record):
    """The model takes (pixels on `range` − `mean`) / `std`. Those two are in its own channel order."""

    range: tuple[float, ...] = (0, 1)
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    channel_order: str = "RGB"
    layout: str = "NCHW"

    def __str__(self) -> str:
        def listed(numbers: Sequence[float]) -> str:
            return ",".join(f"{number:.4g}" for number in numbers)

        scaled = any(self.mean) or set(self.std) != {1}
        normalised = f", mean {listed(self.mean)}, std {listed(self.std)}" * scaled
        return f"{self.layout}, {self.channel_order}, range {listed(self.range)}{normalised}"


_PLAIN = [Convention(), Convention(range=(0, 255)), Convention(range=(-1, 1))]
_GREY = [Convention(mean=(0.1307,), std=(0.3081,)), Convention(mean=(0.286,), std=(0.353,))]  # MNIST, Fashion-MNIST
_COLOUR = [
    Convention(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),  # ImageNet
    Convention(mean=(0.4914, 0.4822, 0.4465), std=(0.247, 0.2435, 0.2616)),  # CIFAR-10
    Convention(mean=(0.4914, 0.4822, 0.4465), std=(0.2023, 0.1994, 0.201)),  # the same, as often miscalculated
    Convention(range=(0, 255), mean=(103.939, 116.779, 123.68), channel_order="BGR"),  # Caffe, and Keras's VGG
    Convention(range=(0, 255), mean=(123.68, 116.779, 103.939)),
    Convention(channel_order="BGR"),
    Convention(range=(0, 255), channel_order="BGR"),
]


def candidates(card: Card, channels: int, layouts: Sequence[str]) -> list[Convention]:
    """The common conventions that agree with `card`, the likeliest first."""
    if not card.states_scale:
        scales = _PLAIN + (_COLOUR if channels == 3 else _GREY)
    elif max(len(card.mean or ()), len(card.std or ())) > channels:
        raise InputError("the model takes grey images, so its mean and std are one number each")
    else:
        on_bytes = max(map(abs, (*(card.mean or ()), *(card.std or ()), 0))) > 1
        scales = [
            Convention(range=card.range or (0, 255 if on_bytes else 1), mean=card.mean or (0,), std=card.std or (1,))
        ]
    found = (
        replace(scale, layout=layout, channel_order=card.channel_order or scale.channel_order)
        for layout in layouts
        for scale in scales
    )
    return list(dict.fromkeys(found))


class Prepare(nn.Module):
    """From images shaped `given`, in [0,1], to a model's own input. `flat` is its shape if that is not an image's."""

    scale: Tensor
    shift: Tensor
    luma: Tensor

    def __init__(self, convention: Convention, given: Shape, wanted: Shape, flat: Sequence[int] = ()) -> None:
        super().__init__()
        self.convention, self.given, self.wanted, self.flat = convention, given, wanted, tuple(flat)
        (low, high), mean, std = convention.range, torch.tensor(convention.mean), torch.tensor(convention.std)
        self.register_buffer("scale", ((high - low) / std).view(-1, 1, 1))
        self.register_buffer("shift", ((low - mean) / std).view(-1, 1, 1))
        self.register_buffer("luma", torch.tensor(_LUMA).view(3, 1, 1))
        self.scales = bool((self.scale != 1).any() or self.shift.any())

    def extra_repr(self) -> str:
        return f"{self.convention}, {self.given} to {self.wanted}, flat={self.flat}"

    def forward(self, images: Tensor) -> Tensor:
        if self.given[1:] != self.wanted[1:]:
            images = functional.interpolate(images.float(), self.wanted[1:], mode="bilinear", antialias=True).to(
                images.dtype
            )
        if self.given[0] > self.wanted[0]:
            images = (images * self.luma).sum(1, keepdim=True)
        elif self.given[0] < self.wanted[0]:
            images = images.expand(-1, 3, -1, -1)
        if self.convention.channel_order == "BGR":
            images = images.flip(1)
        if self.scales:
            images = images * self.scale + self.shift
        if self.convention.layout == "NHWC":
            images = images.permute(0, 2, 3, 1)
        return images.reshape(-1, *self.flat) if self.flat else images


class AsLogits(nn.Module):
    """Margins and gradients need logits. A binary classifier's one logit z becomes the pair (0, z).

    `columns` picks and orders the classes. With `rest`, one more stands for all that it leaves out.
    """

    order: Tensor

    def __init__(self, kind: str, width: int, columns: Sequence[int] = (), *, rest: bool = False) -> None:
        """`width` counts the model's outputs or, where it gives labels, its classes."""
        super().__init__()
        self.kind, self.width = kind, width
        every = list(range(max(2, width)))
        self.columns = [] if list(columns) == every else list(columns)
        self.rest = sorted({*every} - {*columns}) if rest and self.columns else []
        self.register_buffer("order", torch.tensor([*self.columns, *self.rest], dtype=torch.long))

    def extra_repr(self) -> str:
        return f"{self.kind}, {self.width}, {self.columns}, {self.rest}"

    def forward(self, outputs: Tensor) -> Tensor:
        if self.kind == "labels":
            outputs = self._one_hot(outputs.reshape(-1, 1))
        outputs = outputs.reshape(-1, self.width)
        if self.width == 1:
            outputs = torch.cat([0 * outputs if self.kind == "logits" else 1 - outputs, outputs], 1)
        logits = outputs if self.kind == "logits" else (outputs.clamp(min=0) + _TINY).log()
        if not self.columns:
            return logits

        ordered, kept = logits.index_select(1, self.order), len(self.columns)
        return torch.cat([ordered[:, :kept], ordered[:, kept:].amax(1, keepdim=True)], 1) if self.rest else ordered

    def _one_hot(self, labels: Tensor) -> Tensor:
        if len(stray := labels[(labels < 0) | (labels >= self.width) | (labels % 1 > 0)]):
            raise InputError(
                f"a model answered {float(stray[0]):g}, with {self.width} classes known; give all with --classes"
            )
        return (labels == torch.arange(self.width)) + 0 * labels  # A query with no answer stays NaN.


def labels_of(logits: Tensor) -> Tensor:
    """The first of the highest. A row that holds NaN is no answer, and never a label."""
    return logits.argmax(1).masked_fill_(logits.isnan().any(1), NO_ANSWER)


def hits_by_class(answers: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """For each class that has answered images: how many are right, and how many there are."""
    sizes = truth[answers != NO_ANSWER].bincount()
    return truth[answers == truth].bincount(minlength=len(sizes))[sizes > 0], sizes[sizes > 0]


def in_order_of(answers: Tensor, expected: Tensor) -> Tensor:
    """The columns of `answers` in the order that agrees best with the labels `expected`."""
    from scipy.optimize import linear_sum_assignment

    said, classes = labels_of(answers), answers.shape[1]
    pairs = (expected * classes + said)[(said != NO_ANSWER) & (expected < classes)]
    counts = pairs.bincount(minlength=classes**2).view(classes, classes) + 1.5 * torch.eye(classes)
    return torch.from_numpy(linear_sum_assignment(counts.numpy(), maximize=True)[1])


def output_kind(outputs: Tensor) -> str:
    """`logits` or `probabilities`, from rows of scores."""
    outputs = outputs[~outputs.isnan().any(1)]
    if not ((outputs >= 0) & (outputs <= 1)).all():
        return "logits"
    in_bytes = not (outputs * 256 % 1).any()  # An int8 softmax loses all that lies under 1/512.
    sum_to_one = ((outputs.sum(1) - 1).abs() <= (0.75 if in_bytes else 0.05)).all()
    return "probabilities" if outputs.shape[1] == 1 or sum_to_one else "logits"
