"""The model under attack, and what the attack wants of it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from mootcourt.attacks.losses import lead
from mootcourt.data.images import to_floats, to_pixels
from mootcourt.engine.folding import Folded
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import RealModel
from mootcourt.engine.settings import Engine
from mootcourt.models.conventions import NO_ANSWER, labels_of
from mootcourt.models.served import answers_only

_SETTLING_FACTORS = (1.0, 1.01, 1.025, 1.05, 1.1, 1.2, 1.4, 2.0)


@dataclass(frozen=True, eq=False)
class Goal:
    """To leave `labels`, or, if targeted, to reach them; by a margin of `confidence` in the logits."""

    labels: Tensor
    targeted: bool = False
    confidence: float = 0.0

    def __getitem__(self, rows: Tensor | slice) -> "Goal":
        return replace(self, labels=self.labels[rows])

    def shortfall(self, logits: Tensor) -> Tensor:
        """Positive until the goal is reached."""
        return (-1 if self.targeted else 1) * lead(logits, self.labels) + self.confidence

    def reached(self, logits: Tensor) -> Tensor:
        return self.shortfall(logits) < 0 if self.confidence else self.met_by(labels_of(logits))

    def met_by(self, answers: Tensor) -> Tensor:
        return ((answers == self.labels) == self.targeted) & (answers != NO_ANSWER)


class Victim:
    """A model's fast copy, for searching, beside the real one, for deciding."""

    def __init__(self, model: nn.Module | Folded, example: Tensor, engine: Engine) -> None:
        folded = Folded.of(model, example, engine.device)
        self.fast = FastModels([folded], example, engine)
        self.real = RealModel(folded.model, engine)
        self._has_copy = not answers_only(folded.model)

    def logits(self, images: Tensor) -> Tensor:
        return self.fast.logits(images)[0] if self._has_copy else self.real(images)

    def shortfall_gradient(self, images: Tensor, goal: Goal) -> tuple[Tensor, Tensor]:
        logits, slope = self.fast.gradient(
            images, lambda logits, own: replace(goal, labels=own).shortfall(logits[0]), goal.labels
        )
        return goal.shortfall(logits[0]), slope

    def settle(self, images: Tensor, crafted: Tensor, goal: Goal) -> Tensor:
        """Round `crafted` to 8 bits, lengthening each change just until the real model agrees that it reaches the goal.

        A minimal attack ends on the boundary of the fast copy, where rounding alone would undo half of its successes.
        """
        settled = crafted.clone()
        unsure = (crafted != images).flatten(1).any(1).nonzero()[:, 0]
        for factor in _SETTLING_FACTORS:
            if not len(unsure):
                break
            tried = rounded(images[unsure].lerp(crafted[unsure], factor))
            reached = goal[unsure].reached(self.real(tried))
            settled[unsure[reached]] = tried[reached]
            unsure = unsure[~reached]
        return settled


def rounded(images: Tensor) -> Tensor:
    return to_floats(to_pixels(images))


def per_image(values: Tensor) -> Tensor:
    """One value an image, shaped to multiply a batch."""
    return values.view(-1, 1, 1, 1)


def length(changes: Tensor) -> Tensor:
    size: Tensor = torch.linalg.vector_norm(changes, dim=(1, 2, 3), keepdim=True)
    return size


def unit(changes: Tensor) -> Tensor:
    return changes / length(changes).clamp(min=1e-30)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2, 3), keepdim=True)
