"""One attack on one model."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mootcourt.attacks.catalogue import Method
from mootcourt.attacks.run import Adversarial, distortion, run_attack
from mootcourt.attacks.victim import Goal, Victim
from mootcourt.crypto.digest import generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import Progress
from mootcourt.engine.scoring import share
from mootcourt.engine.settings import Engine
from mootcourt.errors import UnmeasurableError
from mootcourt.store.cache import Record
from mootcourt.studies.records import Inputs, StudyResult, describe
from mootcourt.studies.statistics import wilson


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str
    model_digest: str
    attack: str
    attack_settings: dict[str, Any]
    target: int | str | None  # a class's position, or "random"
    limit: int | None
    seed: int
    precision: str


@dataclass(frozen=True, eq=False)
class Examples(Record):
    originals: LabelledImages
    adversarial: Adversarial
    goal: Tensor  # the labels to leave or, if targeted, to reach


@dataclass(frozen=True, kw_only=True)
class AttackResult(StudyResult):
    study: str = "attack"
    settings: Settings
    examined: int
    clean_accuracy: float  # on the examined images
    attempted: int  # those of them that the model got right, other than any of the target class
    succeeded: int
    success_interval: list[float]
    distortion: dict[str, float] | None

    @property
    def examples(self) -> Examples:
        found: Examples = self.exhibits["examples"]
        return found


def run(
    model: nn.Module,
    data: LabelledImages,
    method: Method,
    settings: Settings,
    inputs: Inputs,
    engine: Engine,
    progress: Progress,
) -> AttackResult:
    started = time.perf_counter()
    rng = generator(settings.seed, "images")
    if settings.limit and settings.limit < len(data):  # Files are often sorted by class.
        data = data[torch.randperm(len(data), generator=rng)[: settings.limit].sort().values]
    victim = Victim(model, data.images, engine)
    right = victim.real(data.images).argmax(1) == data.labels
    chosen = data[right & (data.labels != settings.target) if isinstance(settings.target, int) else right]
    if not len(chosen):
        raise UnmeasurableError(f"{settings.model} gets none of the {len(data):,} images right that could be attacked")

    if settings.target is None:
        goal = Goal(chosen.labels)
    elif isinstance(settings.target, int):
        goal = Goal(torch.full_like(chosen.labels, settings.target), targeted=True)
    else:
        goal = Goal(chosen.wrong_labels(rng), targeted=True)
    found = run_attack(method, victim, chosen.images, goal, settings.seed, progress)
    seconds = time.perf_counter() - started
    return AttackResult(
        settings=settings,
        inputs=inputs,
        engine=describe(engine),
        examined=len(data),
        clean_accuracy=share(right),
        attempted=len(chosen),
        succeeded=int(found.success.sum()),
        success_interval=wilson(int(found.success.sum()), len(chosen)),
        distortion=distortion(found.images, chosen.images, found.success),
        seconds=seconds,
        seconds_by_stage={"crafting": seconds},
        exhibits={"examples": Examples(chosen, found, goal.labels)},
    )
