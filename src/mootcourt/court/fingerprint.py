"""The judge's own fingerprint of an unmarked model: a lead, never a proof.

Conferrable examples (Lukas, Zhang and Kerschbaum, 2021), from the judge's images and its secret seed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev

import torch
from torch import Tensor, nn

from mootcourt.attacks.budget import doubling
from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.attacks.losses import away_from, log_odds
from mootcourt.court import students
from mootcourt.court.queries import survives_mirroring
from mootcourt.crypto.digest import derive_seed, generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import Fresh, Job, Progress
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe, depth_of
from mootcourt.engine.scoring import predict, share
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train
from mootcourt.models.conventions import NO_ANSWER
from mootcourt.models.served import layers_of
from mootcourt.ownership.thefts.editing import pruned

IMAGES, FLOOR, LEVEL = 200, 0.6, 0.999
REFERENCES, LEAST_JURORS = 4, 4
_BUDGETS = doubling(16 / 255)
# The other terms stop once each reference is right, which leaves examples that reach many independent models. This one
# goes on pushing. More of it loses students too.
_REPULSION = 0.06
_ENOUGH = 0.9
_STEPS = Steps(count=50, size=0.1, momentum=1.0)
_SURROGATES = ("vgg-small", "nin-small", "inception-small", "allconv-small")
_WIDEST_GAP = 0.15
_TRIAL_IMAGES, _LIKENESS_IMAGES = 1000, 64
_PRUNED = 0.5
_BASE_REFERENCES, _BASE_JURORS = 2, 4


@dataclass(frozen=True, kw_only=True)
class Match:
    outcome: str
    reason: str
    score: float | None = None
    limit: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Fingerprint:
    """With an `obstacle`, none could be made."""

    obstacle: str | None = None
    images: Tensor
    targets: Tensor
    jurors: Tensor  # their labels; they are the members that took no part in the making

    def juror_scores(self) -> list[float]:
        return [share(each == self.targets) for each in self.jurors]

    def limit(self) -> float:
        """Where one more independent model would stay under, 999 times in 1,000, were the scores normal."""
        from scipy.special import stdtrit

        scores = self.juror_scores()
        return fmean(scores) + float(stdtrit(len(scores) - 1, LEVEL)) * stdev(scores) * math.sqrt(1 + 1 / len(scores))

    def match(self, answers: Tensor) -> Match:
        if self.obstacle:
            return Match(outcome="inconclusive", reason=self.obstacle)
        score, limit = share(answers == self.targets), self.limit()
        needed = f"it matches {score:.0%} of the fingerprint"
        if limit >= 1:
            outcome, reason = "inconclusive", "the panel's own scores vary too much to set a limit"
        elif score > max(limit, FLOOR):
            outcome, reason = (
                "related",
                f"{needed}, above both the panel's limit of {limit:.0%} and the floor of {FLOOR:.0%}",
            )
        elif share((answers == self.targets) | (answers == NO_ANSWER)) > max(limit, FLOOR):
            outcome, reason = "inconclusive", "it left too many queries unanswered"
        else:
            outcome, reason = "not-shown", f"{needed}, and over {max(limit, FLOOR):.0%} is needed"
        return Match(outcome=outcome, reason=reason, score=score, limit=limit)


def hindered(obstacle: str) -> Fingerprint:
    nothing = torch.zeros(0, dtype=torch.long)
    return Fingerprint(obstacle=obstacle, images=nothing, targets=nothing, jurors=nothing)


@dataclass(frozen=True, kw_only=True, eq=False)
class Bench:
    """What the judge has."""

    panel: Sequence[nn.Module]
    base: nn.Module | None  # a public model that both sides may descend from
    learn: LabelledImages
    test: LabelledImages
    engine: Engine
    workers: int
    seed: int
    progress: Progress

    def _obstacle(self, source: nn.Module) -> str | None:
        if len(self.panel) < REFERENCES + LEAST_JURORS:
            return f"the panel has {len(self.panel)} models, and needs {REFERENCES + LEAST_JURORS}"
        if len(self.test) < IMAGES or not students.can_be_taught(self.learn.images, len(self.learn.classes)):
            return (
                f"a fingerprint needs images of at most 64 pixels: 100 of each class to train on, and {IMAGES} to test"
            )
        trial = self.test[:_TRIAL_IMAGES]
        own, *others = (predict(model, trial.images, self.engine) for model in (source, *self.panel))
        accuracy, typical = share(own == trial.labels), median(share(each == trial.labels) for each in others)
        if accuracy - typical > _WIDEST_GAP:
            return f"the panel is too weak: its middle model gets {typical:.0%} right, and the source {accuracy:.0%}"
        among = median(share(first == second) for at, first in enumerate(others) for second in others[:at])
        if among - (alike := median(share(each == own) for each in others)) > _WIDEST_GAP:
            return (
                f"the panel is unlike the source: it agrees within on {among:.0%}, and with the source on {alike:.0%}"
            )
        return None

    def _tuning(self, model: nn.Module, images: int, epochs: int, rate: float, *purpose: str | int) -> Job[nn.Module]:
        part = self.learn.sample(min(images, len(self.learn) // 2), generator(self.seed, *purpose))
        recipe = Recipe(epochs=epochs, optimiser="relative", rate=rate, batch_size=64, least_steps=100)
        seed = derive_seed(self.seed, *purpose, "order")
        return Job("training", train, Fresh(model), part, recipe, self.engine, seed)  # It may be the user's own code.

    def _derived(self, source: nn.Module) -> list[list[nn.Module]]:
        """Students of the source, tuned copies of it, and fine-tunes of the base."""
        images, fast = self.learn.images, FastModels([source], self.learn.images, self.engine)
        logits = fast.logits(images)[0]
        mirror = survives_mirroring(logits[:256], fast.logits(images[:256].flip(3))[0])
        chances = (2 * logits / logits.std(1).mean()).softmax(1)
        layers, rate = layers_of(source), 1 / max(20, depth_of(source))
        groups = [
            students.student_jobs(_SURROGATES, images, chances, self.engine, self.seed, mirror=mirror),
            [
                self._tuning(layers, 10_000, 1, 4.5 * rate, "tuned"),
                self._tuning(pruned(layers, _PRUNED), 10_000, 1, rate, "pruned"),
            ],
            [
                self._tuning(self.base, 5000, 2, (0.05, 0.2)[number % 2], "base", number)
                for number in range(_BASE_REFERENCES + _BASE_JURORS)
                if self.base is not None
            ],
        ]
        made = iter(students.run_privately([job for group in groups for job in group], self.workers, self.progress))
        return [[next(made) for _ in group] for group in groups]

    def _most_alike_first(self, source: nn.Module) -> list[nn.Module]:
        """By their gradients. An innocent model like the source is the one that a fingerprint must be kept from."""
        trial = self.test[:_LIKENESS_IMAGES]

        def slopes(model: nn.Module) -> Tensor:
            return FastModels([model], trial.images, self.engine).gradient(trial.images, away_from, trial.labels)[1]

        own = slopes(source).flatten(1)
        return sorted(self.panel, key=lambda each: -float(torch.cosine_similarity(slopes(each).flatten(1), own).mean()))

    def fingerprint(self, source: nn.Module) -> Fingerprint:
        if obstacle := self._obstacle(source):
            return hindered(obstacle)
        rng, (taught, tuned, cousins) = generator(self.seed, "fingerprint"), self._derived(source)
        panel, surrogates = self._most_alike_first(source), [*taught, *tuned]
        references = [*panel[:REFERENCES], *cousins[:_BASE_REFERENCES]]
        jurors = [*panel[REFERENCES:], *cousins[_BASE_REFERENCES:]]

        self.progress(0, 0, "crafting")
        drawn = self.test.sample(IMAGES, rng)
        targets, copies = drawn.wrong_labels(rng), 1 + len(surrogates)

        def conferred(logits: Tensor, aims: Tensor) -> Tensor:
            chances, rows = logits.log_softmax(2), torch.arange(len(aims))
            on_target, on_truth = chances[:copies, rows, aims[:, 0]], chances[copies:, rows, aims[:, 1]]
            repelled = -log_odds(logits[copies:], aims[:, 0]).mean(0)
            reached = sum(group.mean(0) for group in on_target.split([1, len(taught), len(tuned)]))
            return reached + on_truth.mean(0) + _REPULSION * repelled

        models = FastModels([source, *surrogates, *references], drawn.images, self.engine)
        aims = torch.stack([targets, drawn.labels], 1)
        for eps in _BUDGETS:
            images = crafted_pixels(models, drawn.images, conferred, aims, eps=eps, steps=_STEPS, rng=rng)
            if (own := share(predict(source, images, self.engine) == targets)) >= _ENOUGH:
                break
        if own <= FLOOR:
            return hindered(f"the source itself matches only {own:.0%} of its fingerprint")
        labels = torch.stack([predict(each, images, self.engine) for each in jurors])
        return Fingerprint(images=images, targets=targets, jurors=labels)
