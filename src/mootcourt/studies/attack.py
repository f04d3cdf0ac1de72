"""One attack on one model."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mootcourt.attacks.catalogue import Method
from mootcourt.attacks.run import Adversarial, distortion, run_attack
from mootcourt.attacks.victim import Goal, Victim
from mootcourt.crypto.digest import generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import Progress
from mootcourt.errors import UnmeasurableError
from mootcourt.models.conventions import NO_ANSWER
from mootcourt.models.given import Given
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
    unanswered: int  # images that a remote model gave no answer for, before or after; they count nowhere else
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
    given: Given,
    victim: Victim,
    data: LabelledImages,
    known_answers: Tensor,
    method: Method,
    settings: Settings,
    inputs: Inputs,
    progress: Progress,
) -> AttackResult:
    started = time.perf_counter()
    answers = victim.real.completed(known_answers, data.images)
    right, examined = answers == data.labels, int((answers != NO_ANSWER).sum())
    chosen = data[right & (data.labels != settings.target) if isinstance(settings.target, int) else right]
    if not len(chosen):
        raise UnmeasurableError(f"{settings.model} gets none of the {len(data):,} images right that could be attacked")

    if settings.target is None:
        goal = Goal(chosen.labels)
    elif isinstance(settings.target, int):
        goal = Goal(torch.full_like(chosen.labels, settings.target), targeted=True)
    else:
        goal = Goal(chosen.wrong_labels(generator(settings.seed, "targets")), targeted=True)
    found = run_attack(method, victim, chosen.images, goal, settings.seed, progress)
    answered = found.answers != NO_ANSWER
    if not answered.any():
        raise UnmeasurableError(f"{settings.model} gave no answer for any of the {len(chosen):,} attacked images")
    if not answered.all():
        chosen, goal = chosen[answered], goal[answered]
        found = Adversarial(
            found.images[answered], found.answers[answered], found.success[answered], found.perturbation
        )
    seconds = time.perf_counter() - started
    return AttackResult(
        settings=settings,
        inputs=inputs,
        engine=describe(victim.fast.engine),
        given=[given.described()],
        examined=examined,
        unanswered=len(data) - examined + int((~answered).sum()),
        clean_accuracy=int(right.sum()) / examined,
        attempted=len(chosen),
        succeeded=int(found.success.sum()),
        success_interval=wilson(int(found.success.sum()), len(chosen)),
        distortion=distortion(found.images, chosen.images, found.success),
        seconds=seconds,
        seconds_by_stage={"crafting": seconds},
        exhibits={"examples": Examples(chosen, found, goal.labels)},
    )
