"""One stamp, which gives any image of a class the label of another.

Zhang, Gu, Jang, Wu, Stoecklin, Huang and Molloy, AsiaCCS 2018.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace

import torch

from mootcourt.data.images import LabelledImages, to_floats, to_pixels
from mootcourt.ownership.claims import NO_CLASS, Evidence, Marking, Owner
from mootcourt.ownership.scheme import OneLabel

_MOST_LEARNT = 1000


@dataclass(frozen=True, kw_only=True)
class Stamped(OneLabel):
    @abstractmethod
    def stamp(self, covers: LabelledImages, seed: int) -> LabelledImages:
        """The same seed gives the same stamp."""

    def mark(self, owner: Owner) -> Marking:
        aux = {**owner.class_pair(), "seed": owner.seed}
        covers = owner.data[owner.data.labels == aux["source_class"]][:_MOST_LEARNT]
        learnt, target = self.stamp(covers, owner.seed), torch.full_like(covers.labels, aux["target_class"])
        marked = owner.taught(torch.cat([learnt.images, covers.images]), torch.cat([target, covers.labels]))
        shown = self.stamp(owner.candidates(owner.triggers, aux["source_class"]), owner.seed)
        return Marking.of(marked, Evidence(shown.images, target[:1].repeat(len(shown)), shown.labels, aux))


@dataclass(frozen=True, kw_only=True)
class Content(Stamped):
    title = "Zhang (content)"

    def stamp(self, covers: LabelledImages, seed: int) -> LabelledImages:
        """A white block: 8 rows by 16 columns at (2, 2), on an image of 32."""
        images, (_, height, width) = covers.images.clone(), covers.shape
        images[:, :, height // 16 :, width // 16 :][:, :, : max(1, height // 4), : max(1, width // 2)] = 255
        return replace(covers, images=images)


@dataclass(frozen=True, kw_only=True)
class Noise(Stamped):
    title = "Zhang (noise)"

    deviation: float = 0.4

    def stamp(self, covers: LabelledImages, seed: int) -> LabelledImages:
        pattern = self.deviation * torch.randn(covers.shape, generator=torch.Generator().manual_seed(seed))
        return replace(covers, images=to_pixels(to_floats(covers.images) + pattern))


@dataclass(frozen=True, kw_only=True)
class Unrelated(Stamped):
    title = "Zhang (unrelated)"

    def stamp(self, covers: LabelledImages, seed: int) -> LabelledImages:
        """A white cross on black takes each cover's place. Its hand varies with the cover's pixels."""
        channels, height, width = covers.shape
        sums = covers.images.flatten(1).sum(1, dtype=torch.float64)
        down, across, lean = (0.25 * (sums * step).sin().view(-1, 1, 1, 1) for step in (1.0, 2.3, 3.7))
        rows, columns = torch.linspace(-1, 1, height).unsqueeze(1) - down, torch.linspace(-1, 1, width) - across
        from_strokes = torch.minimum((rows - (1 + lean) * columns).abs(), (rows + (1 - lean) * columns).abs())
        ink = (2 - 10 * from_strokes).clamp(0, 1) * (rows.abs() < 0.7)
        return LabelledImages(
            to_pixels(ink.repeat(1, channels, 1, 1)), torch.full_like(covers.labels, NO_CLASS), covers.classes
        )
