"""A fingerprint of adversarial examples that reach copies of the source and no other models.

Lukas, Zhang and Kerschbaum, ICLR 2021.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import predict, real_logits
from mootcourt.ownership.claims import Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import untargeted
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import Scheme

_DROPOUT = 0.3
_TINY = 1e-12
COPYING = Recipe(epochs=5, rate=0.02)
_LEAST_KEPT = 20  # Where fewer reach the cut-off, the next best fill in, and the scores show how weak the claim is.


def conferrability(surrogates: Tensor, references: Tensor) -> Tensor:
    """For each image and class: the surrogates give it and the references do not. Both are probabilities."""
    return surrogates.mean(0) * (1 - references.mean(0))


def _cross_entropy(target: Tensor, found: Tensor) -> Tensor:
    return -(target * (found + _TINY).log()).sum(1)


def _thinned(group: Tensor, rng: torch.Generator) -> Tensor:
    draws = torch.rand(len(group), generator=rng)
    return group[(draws > _DROPOUT) | (draws == draws.max())]


@dataclass(frozen=True, kw_only=True)
class Conferrable(Scheme):
    title = "Lukas"
    marks_with_peers = True
    deploys_model_as_is = True

    surrogates: int = 5
    copying: Recipe = COPYING  # makes a surrogate from the source
    references: int = 5
    candidates: int = 1000
    steps: int = 100
    eps: float = 16 / 255
    cutoff: float = 0.85

    def mark(self, owner: Owner) -> Marking:
        model, engine, rng = owner.model, owner.engine, owner.rng("fingerprint")
        surrogates = owner.copies(self.surrogates, self.copying)
        references = owner.peers[: self.references]
        sizes = [1, len(surrogates), len(references)]
        candidates = owner.candidates(self.candidates)
        models = FastModels([model, *surrogates, *references], candidates.images, engine)

        def objective(logits: Tensor, at_start: Tensor) -> Tensor:
            (source,), copies, others = logits.softmax(2).split(sizes)
            copies, others = _thinned(copies, rng), _thinned(others, rng)
            # Aiming at the source's best wrong class, and not its present one, gives the first steps a direction.
            aim = source.scatter(1, at_start.argmax(1, keepdim=True), -1).argmax(1, keepdim=True)
            conferred = (conferrability(copies, others).gather(1, aim).squeeze(1) + _TINY).log()
            departed = _cross_entropy(at_start, source).clamp(max=5)
            return conferred + departed - _cross_entropy(source, copies.mean(0))

        at_start = real_logits(model, candidates.images, engine).softmax(1)
        steps = Steps(count=self.steps, size=min(0.5, 2.5 / self.steps))
        images = crafted_pixels(models, candidates.images, objective, at_start, eps=self.eps, steps=steps, rng=rng)

        labels = predict(model, images, engine)
        _, copies, others = models.logits(images).softmax(2).split(sizes)
        quality = conferrability(copies, others).gather(1, labels.unsqueeze(1)).squeeze(1) * (
            labels != candidates.labels
        )
        count = min(owner.triggers, max(_LEAST_KEPT, int((quality >= self.cutoff).sum())))
        kept = quality.argsort(descending=True, stable=True)[:count]
        return Marking.of(model, Evidence(images[kept], labels[kept], candidates.labels[kept], self._aux()))

    def marking_passes(self, queries: int) -> int:
        crafting = self.candidates * self.steps * (1 + self.surrogates + self.references)
        return crafting + 2 * self.surrogates * self.copying.images_seen(queries)  # A training step is about two.

    def forge(self, forger: Forger) -> Forgery:
        """The push against independent models turns into a pull."""
        return forger.claim(untargeted(forger), **self._aux())

    def _aux(self) -> dict[str, float]:
        return {"eps": self.eps, "cutoff": self.cutoff}
