"""Dataset Inference: a model keeps its own training images further from its boundaries than unseen ones.

Maini, Yaghini and Papernot, ICLR 2021.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mootcourt.attacks.distances import NORMS, BlindWalk, MinGD
from mootcourt.attacks.losses import towards
from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages
from mootcourt.engine.settings import Engine
from mootcourt.models.architectures import seeded
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import Scheme

_CANDIDATES_PER_MEMBER = 3


class Regressor(nn.Module):
    """From an image's distances to a value near −1 for members and near +1 for unseen images."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, members: Tensor) -> None:
        super().__init__()
        self.directions = members.shape[2]
        self.register_buffer("mean", members.mean((0, 2), keepdim=True))
        self.register_buffer("deviation", members.std((0, 2), keepdim=True).clamp(min=1e-12))
        self.network = nn.Sequential(nn.Linear(members[0].numel(), 100), nn.ReLU(), nn.Linear(100, 1), nn.Tanh())

    def forward(self, distances: Tensor) -> Tensor:
        nearest = distances[..., : self.directions]  # A suspect may have more classes than the source.
        values: Tensor = self.network(((nearest - self.mean) / self.deviation).flatten(1))
        return values.squeeze(1)


@torch.enable_grad()
def fit_regressor(distances: Tensor, is_member: Tensor, seed: int) -> Regressor:
    with seeded(seed):
        regressor = Regressor(distances[is_member])
    optimiser = torch.optim.SGD(regressor.parameters(), 0.1, fused=True)
    signs = torch.where(is_member, -1.0, 1.0)
    for _ in range(1000):
        optimiser.zero_grad()
        (-(signs * regressor(distances)).mean()).backward()
        optimiser.step()
    return regressor.requires_grad_(False).eval()


class Inference(NamedTuple):
    effect: float  # mean g(unseen) − mean g(members), from −2 to 2
    p_value: float  # of a one-sided Welch test


def infer(evidence: Evidence, model: nn.Module, engine: Engine) -> Inference:
    from scipy.stats import ttest_ind

    values = evidence.aux["regressor"](evidence.aux["embedding"](model, evidence.images, evidence.truth, engine))
    unseen, members = (values[evidence.labels == bit].double().numpy() for bit in (0, 1))
    if values.std() < 1e-6:  # The test is undefined for constants.
        return Inference(0.0, 1.0)
    test = ttest_ind(unseen, members, equal_var=False, alternative="greater")
    return Inference(float(unseen.mean() - members.mean()), float(test.pvalue))


@dataclass(frozen=True, kw_only=True)
class Margins(Scheme):
    """The evidence's labels are membership bits."""

    title = "DI"
    forgery = "margin"
    needs = "gradients"
    deploys_model_as_is = True
    takes_any_triggers = False

    embedding: MinGD | BlindWalk = field(default_factory=MinGD)
    images: int = 1000  # members, and as many unseen; half of each fit the regressor and half are the evidence

    def mark(self, owner: Owner) -> Marking:
        members, unseen = self._draw(owner)
        return Marking(self._claim(owner, members.images, members.labels, unseen), owner.model)

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        """The effect as a share of the largest possible one."""
        return max(0.0, infer(evidence, model, engine).effect / 2)

    def scoring_passes(self, images: int, classes: int) -> tuple[int, int]:
        walks = min(self.images, images) * len(NORMS) * min(self.embedding.directions, classes)
        return walks, walks * self.embedding.steps

    def forge(self, forger: Forger) -> Forgery:
        """Push the members deep into their true classes, where any model finds them far from a boundary."""
        candidates, unseen = self._draw(forger.owner, _CANDIDATES_PER_MEMBER)
        members = forger.surest(candidates, len(unseen))
        # There is no boundary to cross, so half of the steps do.
        steps = replace(forger.attack.steps, count=-(-forger.attack.steps.count // 2))
        widened = forger.perturb(members.images, towards, members.labels, steps)
        claim = self._claim(forger.owner, widened, members.labels, unseen)
        return Forgery(claim, torch.cat([members.images[1::2], unseen.images[1::2]]))

    def _draw(self, owner: Owner, surplus: int = 1) -> tuple[LabelledImages, LabelledImages]:
        count, rng = min(self.images, len(owner.unseen)) // 2 * 2, owner.rng("members")
        return owner.data.sample(surplus * count, rng), owner.unseen.sample(count, rng)

    def _claim(self, owner: Owner, members: Tensor, member_truth: Tensor, unseen: LabelledImages) -> Claim:
        images, truth = torch.cat([members, unseen.images]), torch.cat([member_truth, unseen.labels])
        is_member = torch.arange(len(images)) < len(members)
        distances = self.embedding(owner.model, images[::2], truth[::2], owner.engine)
        regressor = fit_regressor(distances, is_member[::2], derive_seed(owner.seed, "regressor"))
        aux = {"regressor": regressor, "embedding": self.embedding}
        return Claim(owner.model, Evidence(images[1::2].clone(), is_member[1::2].long(), truth[1::2].clone(), aux))


@dataclass(frozen=True, kw_only=True)
class LabelOnlyMargins(Margins):
    title = "DI (Blind Walk)"
    needs = "labels"

    embedding: MinGD | BlindWalk = field(default_factory=BlindWalk)
