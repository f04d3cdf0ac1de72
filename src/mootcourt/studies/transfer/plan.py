"""The transfer study as a graph of jobs. Each source's examples are crafted once and scored on every target."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mootcourt.attacks.budget import levels
from mootcourt.attacks.catalogue import Method
from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages
from mootcourt.engine.estimate import effort
from mootcourt.engine.jobs import Job
from mootcourt.engine.settings import Engine
from mootcourt.studies.transfer import steps
from mootcourt.studies.transfer.lineup import Entrant, Lineup
from mootcourt.studies.transfer.presets import BUDGET_FACTORS, CONFIDENCES
from mootcourt.studies.transfer.result import Settings

Grid = list[list[Job[steps.Tally | None]]]  # by row of a matrix, and then by repeat

_SWEPT_BUDGETS = ("fgsm", "pgd", "mi-di")


@dataclass(frozen=True)
class AttackPlan:
    crafted: list[list[Job[steps.Crafted | None]]]
    summaries: list[Job[tuple[int, int, dict[str, float] | None]]]
    scores: Grid
    noise: Grid
    variants: dict[str, Grid]


@dataclass(frozen=True)
class SweepPlan:
    setting: str
    values: list[float]
    scores: Grid


class Plan:
    def __init__(self, lineup: Lineup, test: LabelledImages, settings: Settings, device: str) -> None:
        self._sources, self._test, self._settings = lineup.models, test, settings
        self._explains = not settings.matrices_only
        self._engine = Engine(device=device, channels_last=False)  # plain enough for any model
        self._draws = [steps.Draw(settings.images, repeat, settings.repeats) for repeat in range(settings.repeats)]
        self.targets = [*lineup.models, *lineup.controls]
        self._attacked = min(settings.images, len(test) // settings.repeats)
        self.answers = {
            each: Job("scoring", steps.answer, each.model, test, self._engine).taking(
                effort("answer", each.model, self._engine, len(test))
            )
            for each in self.targets
        }
        methods = [Method(name, own) for name, own in settings.attacks.items()]
        self.attacks = {method.name: self._attack(method) for method in methods}
        swept = [method for method in methods if method.name in (*_SWEPT_BUDGETS, "cw") and self._explains]
        self.sweeps = {method.name: self._sweep(method) for method in swept}
        compared = [each.model for each in self._sources if self._explains]
        self.cosines = Job("explaining", steps.gradient_cosines, compared, test, self._engine)
        # Each quantized model meets the first attack's examples, as made on the first model of its family.
        first = {each.family: self._craft(methods[0], each, self._draws[0]) for each in reversed(self._sources)}
        self.shifts = {
            each.name: Job("explaining", steps.quantization_shift, each.model, first[each.family], test)
            for each in self.targets
            if each.kind in ("dorefa", "post-training") and self._explains
        }

    def goals(self) -> Iterator[Job[Any]]:
        yield from self.answers.values()
        # The long jobs go first, so that the short ones fill the gaps at the end.
        yield from (job for attack in self.attacks.values() for row in attack.crafted for job in row)
        grids = [
            grid
            for attack in self.attacks.values()
            for grid in (attack.scores, attack.noise, *attack.variants.values())
        ]
        yield from (
            job for grid in (*grids, *(sweep.scores for sweep in self.sweeps.values())) for row in grid for job in row
        )
        yield from (job for attack in self.attacks.values() for job in attack.summaries)
        yield self.cosines
        yield from self.shifts.values()

    def _craft(self, method: Method, source: Entrant, draw: steps.Draw) -> Job[steps.Crafted | None]:
        if method.needs not in source.access:
            return Job("crafting", steps.nothing)
        seed = derive_seed(self._settings.seed, method.name, source.name, draw.repeat)
        engine = source.engine_for(method)
        job = Job("crafting", steps.craft, method, source.model, self.answers[source], self._test, draw, engine, seed)
        passes = (self._attacked * count for count in method.passes(math.prod(self._test.shape)))
        return job.taking(effort("gradient" if method.needs == "gradients" else "query", source.model, engine, *passes))

    def _score(
        self, step: Callable[..., steps.Tally | None], crafted: Job[Any], targets: Sequence[Entrant], *more: object
    ) -> Job[steps.Tally | None]:
        models, answers = [each.model for each in targets], [self.answers[each] for each in targets]
        job = Job("scoring", step, crafted, models, answers, self._test, self._engine, *more)
        return job.taking(*(effort("answer", each, self._engine, self._attacked) for each in models if crafted.efforts))

    def _attack(self, method: Method) -> AttackPlan:
        crafted = [[self._craft(method, source, draw) for draw in self._draws] for source in self._sources]
        seed = derive_seed(self._settings.seed, "noise")
        return AttackPlan(
            crafted=crafted,
            summaries=[Job("scoring", steps.summarise, repeats, self._test) for repeats in crafted],
            scores=[
                [self._score(steps.score, each, self.targets, source) for each in repeats]
                for source, repeats in enumerate(crafted)
            ],
            noise=[
                [self._score(steps.score_noise, repeats[0], self._sources, seed)]
                for repeats in crafted
                if self._explains
            ],
            variants=self._universal_controls(method) if method.name == "uap" and self._explains else {},
        )

    def _universal_controls(self, method: Method) -> dict[str, Grid]:
        def held_out(method: Method) -> Grid:
            return [
                [
                    self._score(
                        steps.score_held_out,
                        self._craft(method, source, draw),
                        self._sources,
                        self.answers[source],
                        draw,
                    )
                    for draw in self._draws
                ]
                for source in self._sources
            ]

        controls = {"held_out": held_out(method)}
        if fgsm := self._settings.attacks.get("fgsm"):
            controls["held_out_at_fgsm_budget"] = held_out(_with(method, "eps", fgsm["eps"]))
        return controls

    def _sweep(self, method: Method) -> SweepPlan:
        if method.eps is None:
            setting, values = "confidence", sorted({*CONFIDENCES, method.settings["confidence"]})
        else:
            setting, values = "eps", sorted({levels(min(1, method.eps * factor)) / 255 for factor in BUDGET_FACTORS})
        crafted = [self._craft(_with(method, setting, value), self._sources[0], self._draws[0]) for value in values]
        return SweepPlan(setting, values, [[self._score(steps.score, each, self.targets, 0)] for each in crafted])


def _with(method: Method, setting: str, value: float) -> Method:
    return replace(method, settings={**method.settings, setting: value})
