"""One model's description, with its accuracy."""

import time
from dataclasses import dataclass, replace

from torch import Tensor

from mootcourt.data.images import LabelledImages
from mootcourt.engine.scoring import RealModel, predict
from mootcourt.engine.settings import Engine
from mootcourt.models.conventions import NO_ANSWER
from mootcourt.models.given import Given
from mootcourt.models.served import layers_of
from mootcourt.studies.records import Inputs, StudyResult, describe
from mootcourt.studies.statistics import wilson

_COMPARED = 2000  # images; our copy is several times slower than an int8 runtime


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str
    model_digest: str
    limit: int | None
    seed: int


@dataclass(frozen=True, kw_only=True)
class InspectResult(StudyResult):
    study: str = "inspect"
    settings: Settings
    classes: int
    access: list[str]
    examined: int  # images that got an answer
    unanswered: int
    clean_accuracy: float | None
    accuracy_interval: list[float] | None
    near_chance: bool
    agreement: float | None  # of our copy's labels with the runtime's


def run(
    given: Given,
    data: LabelledImages,
    known_answers: Tensor,
    settings: Settings,
    inputs: Inputs,
    engine: Engine,
    started: float,
) -> InspectResult:
    examined, right, agreement = 0, 0, given.facts.agreement
    if len(data):
        answers = RealModel(given.model, engine).completed(known_answers, data.images)
        examined, right = int((answers != NO_ANSWER).sum()), int((answers == data.labels).sum())
        if agreement:
            copied = predict(layers_of(given.model), data.images[:_COMPARED], engine)
            agreement = [int((copied == answers[:_COMPARED]).sum()), len(copied)]
    seconds = time.perf_counter() - started
    return InspectResult(
        settings=settings,
        inputs=inputs,
        engine=describe(engine),
        given=[replace(given.described(), agreement=agreement)],
        classes=given.facts.classes,
        access=given.facts.access,
        examined=examined,
        unanswered=len(data) - examined,
        clean_accuracy=right / examined if examined else None,
        accuracy_interval=wilson(right, examined) if examined else None,
        near_chance=given.near_chance is not None,
        agreement=agreement[0] / agreement[1] if agreement else None,
        seconds=seconds,
        seconds_by_stage={"scoring": seconds},
    )
