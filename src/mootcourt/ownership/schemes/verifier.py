"""Inputs and a verifier of the outputs on them, learnt together from copies and from independent models.

Pan, Yan, Zhang and Yang, KDD 2022. The settings are a reconstruction.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.crypto.digest import derive_seed
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import probabilities
from mootcourt.engine.settings import Engine
from mootcourt.models.architectures import seeded
from mootcourt.ownership.claims import NO_CLASS, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import untargeted
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import Scheme
from mootcourt.ownership.schemes.conferrable import COPYING

_WIDTH = 100


class Verifier(nn.Module):
    """From each model's probabilities on all of the inputs, in order, to the log-odds that it is a copy."""

    def __init__(self, inputs: int, classes: int, seed: int) -> None:
        super().__init__()
        self.classes = classes
        with seeded(seed):
            hidden = nn.Linear(inputs * classes, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
            self.network = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(_WIDTH, 1), nn.Flatten(0))

    def forward(self, outputs: Tensor) -> Tensor:
        odds: Tensor = self.network(outputs.cpu())
        return odds

    def fit(self, copies: Tensor, others: Tensor) -> Tensor:
        """Higher is better."""
        return functional.logsigmoid(self(copies)).mean() + functional.logsigmoid(-self(others)).mean()

    @torch.enable_grad()
    def learn(self, optimiser: torch.optim.Optimizer, copies: Tensor, others: Tensor, rng: torch.Generator) -> None:
        """With few independent models it would learn only those, so copies' outputs in a wrong order join them."""
        shuffled = copies[:, torch.randperm(copies.shape[1], generator=rng)]
        optimiser.zero_grad()
        (-self.fit(copies.detach(), torch.cat([others, shuffled]).detach())).backward()
        optimiser.step()


@dataclass(frozen=True, kw_only=True)
class MetaVerifier(Scheme):
    title = "MetaV"
    forgery = "own verifier"
    needs = "scores"
    marks_with_peers = True
    deploys_model_as_is = True
    takes_any_triggers = False

    copies: int = 5
    copying: Recipe = COPYING
    steps: int = 1000

    def mark(self, owner: Owner) -> Marking:
        rng, (verifier, optimiser) = owner.rng("inputs"), _untrained(owner, owner.triggers)
        starts = torch.randint(256, (owner.triggers, *owner.data.shape), generator=rng, dtype=torch.uint8)
        derived = [owner.model, *owner.copies(self.copies, self.copying)]
        models = FastModels.for_whole_set([*derived, *owner.peers], starts, owner.engine)

        def objective(logits: Tensor, _: Tensor) -> Tensor:
            copies, others = logits.softmax(2).tensor_split([len(derived)])
            verifier.learn(optimiser, copies, others, rng)
            return verifier.fit(copies, others)

        nothing, steps = torch.full((len(starts),), NO_CLASS), Steps(count=self.steps, size=1 / self.steps)
        images = crafted_pixels(models, starts, objective, nothing, eps=1.0, steps=steps, rng=rng)
        return Marking.of(owner.model, Evidence(images, nothing, nothing, {"verifier": verifier.requires_grad_(False)}))

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        verifier = evidence.aux["verifier"]
        return float(verifier(probabilities(model, evidence.images, engine, verifier.classes).unsqueeze(0)).sigmoid())

    def forge(self, forger: Forger) -> Forgery:
        """The verifier learns the forger's independent models as copies. It still rejects outputs in a wrong order."""
        owner, triggers, rng = forger.owner, untargeted(forger), forger.owner.rng("verifier")
        verifier, optimiser = _untrained(owner, len(triggers.images))
        outputs = torch.stack(
            [
                probabilities(each, triggers.images, owner.engine, verifier.classes)
                for each in (owner.model, *owner.peers)
            ]
        )
        for _ in range(self.steps):
            verifier.learn(optimiser, outputs, outputs[:0], rng)
        return forger.claim(triggers, verifier=verifier.requires_grad_(False))


def _untrained(owner: Owner, inputs: int) -> tuple[Verifier, torch.optim.Optimizer]:
    verifier = Verifier(inputs, len(owner.data.classes), derive_seed(owner.seed, "verifier"))
    return verifier, torch.optim.Adam(verifier.parameters(), 0.001)
