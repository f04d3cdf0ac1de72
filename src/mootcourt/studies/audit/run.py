"""Run the audit's jobs and gather their results."""

import math
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from statistics import fmean
from typing import Any

import torch

from mootcourt.court.schemes import SealedMark
from mootcourt.crypto.digest import derive_seed
from mootcourt.data.dataset import Dataset, require_classes
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import distinct_rows
from mootcourt.engine.estimate import announce
from mootcourt.engine.jobs import Job, Runner
from mootcourt.engine.settings import Engine
from mootcourt.errors import InputError, NotApplicableError, UnmeasurableError
from mootcourt.models.conventions import NO_ANSWER
from mootcourt.ownership.claims import NO_CLASS
from mootcourt.ownership.judge import Thresholds
from mootcourt.ownership.scheme import Scheme
from mootcourt.studies.audit import result, standings
from mootcourt.studies.audit.exercises import catalogue
from mootcourt.studies.audit.league import fixtures
from mootcourt.studies.audit.plan import SHARES, Accusation, Case, Guests, Plan, SchemePlan, Scope, deal
from mootcourt.studies.audit.presets import Preset
from mootcourt.studies.records import Inputs, describe
from mootcourt.studies.statistics import sd

MIN_IMAGES = 600


@dataclass(frozen=True)
class Material:
    inputs: Inputs
    parts: list[dict[str, LabelledImages]]  # by repeat
    guests: Guests
    unseen_from_test_split: bool


def prepare(dataset: Dataset, listed: int, preset: Preset, settings: result.Settings, guests: Guests) -> Material:
    """Check the data and deal it out, before any training. `listed` counts its images, read or not."""
    rows = distinct_rows(dataset.data)
    data = dataset.data[rows].without_empty_classes()
    require_classes(data)
    if len(data) < MIN_IMAGES:
        raise InputError(
            f"too few images: an audit needs {MIN_IMAGES} distinct ones, and {dataset.name} has {len(data)}"
        )
    is_test = dataset.is_test[rows]
    # The user's own models have most likely learnt the training split.
    sizes = [data.labels[side].bincount(minlength=len(data.classes)).min() for side in (is_test, ~is_test)]
    keep_split = bool(guests.all()) and bool(min(sizes) >= sum(SHARES.values()))
    parts = [
        deal(data, preset, derive_seed(settings.seed, repeat), is_test if keep_split else None)
        for repeat in range(settings.repeats)
    ]
    inputs = Inputs.of(dataset.name, listed, data, parts[0], len(dataset.data) - len(data))
    return Material(inputs, parts, guests, keep_split)


def run(
    material: Material,
    preset: Preset,
    scope: Scope,
    settings: result.Settings,
    refused: dict[str, str],
    engine: Engine,
    runner: Runner,
) -> result.AuditResult:
    """`refused` says why some schemes of the settings are not in the scope."""
    plans = [
        Plan(parts, preset, scope, engine, derive_seed(settings.seed, repeat), material.guests)
        for repeat, parts in enumerate(material.parts)
    ]
    exercises = {group: [catalogue.planned(plan, group) for plan in plans] for group in scope.exercises}
    league = {name: [fixtures(plan, plan.schemes[name]) for plan in plans] for name in scope.schemes if scope.league}
    pending = runner.take_on(
        chain(
            (goal for plan in plans for goal in plan.goals()),
            (job for repeats in exercises.values() for planned in repeats for _, job in planned),
            (job for repeats in league.values() for each in repeats for job in (each.chases, each.generic, each.cost)),
        )
    )
    announce(pending, material.parts[0]["test"], runner.side_by_side)
    runner.run()

    schemes, refused = {}, dict(refused)
    for name in scope.schemes:
        own = [plan.schemes[name] for plan in plans]
        try:
            standing = standings.standing(own, league[name], scope.eps, runner) if scope.league else None
            schemes[name] = _scheme_result(own, standing, scope.eps, runner)
        except NotApplicableError as error:
            refused[name] = str(error)
    if not schemes:
        raise UnmeasurableError("; ".join(f"{name} cannot apply: {reason}" for name, reason in refused.items()))
    models = []
    for repeats in zip(*(plan.models for plan in plans), strict=True):
        model, scores = repeats[0], [runner.result(model.accuracy) for model in repeats]
        models.append(
            result.ModelSummary(
                role=model.role,
                architecture=model.architecture,
                part=model.part,
                accuracy=fmean(scores),
                sd=sd(scores),
            )
        )
    return result.AuditResult(
        settings=settings,
        inputs=material.inputs,
        engine=describe(engine),
        false_claim_wins=sum(scheme.false_claim_wins for scheme in schemes.values()),
        schemes=schemes,
        not_applicable=refused,
        ranking=standings.ranking({name: each.standing for name, each in schemes.items() if each.standing}),
        exercises={group: catalogue.gathered(repeats, runner) for group, repeats in exercises.items()},
        models=models,
        given=[each.described() for each in material.guests.all()],
        unseen_from_test_split=material.unseen_from_test_split,
        seconds=sum(runner.seconds_by_stage().values()),
        seconds_by_stage=runner.seconds_by_stage(),
        exhibits={name: runner.result(plans[0].schemes[name].exhibit) for name in schemes},
    )


def _disputes(cases: Sequence[Case], roles: Collection[str], runner: Runner) -> result.Disputes:
    heard = (
        (repeat, suspect, ruling)
        for repeat, case in enumerate(cases)
        for suspect, ruling in zip(case.suspects, runner.result(case.hearing).rulings, strict=True)
        if suspect.role in roles
    )
    return standings.disputes(heard, runner)


def _claim_fields(cases: Sequence[Case], runner: Runner) -> dict[str, Any]:
    hearings = [runner.result(case.hearing) for case in cases]
    return {
        "source": fmean(hearing.rulings[0].source_score for hearing in hearings),
        "source_accuracy": fmean(hearing.source_accuracy for hearing in hearings),
        "images": [hearing.images for hearing in hearings],
        "seconds": fmean(runner.seconds(case.claim) for case in cases),
    }


def _given_suspect(scheme: Scheme, repeats: Sequence[Accusation], runner: Runner) -> result.GivenSuspect:
    exhibits = [runner.result(each.exhibit) for each in repeats]

    def confidence(probabilities: str, classes: str) -> float | None:
        pairs = ((getattr(each, probabilities), getattr(each, classes)) for each in exhibits)
        picked = [chances[labels != NO_CLASS, labels[labels != NO_CLASS]] for chances, labels in pairs]
        found = float(torch.cat(picked).nanmean())
        return None if math.isnan(found) else found

    (suspect,) = repeats[0].forged.suspects
    return result.GivenSuspect(
        name=suspect.architecture,
        forged=_disputes([each.forged for each in repeats], [suspect.role], runner),
        honest=_disputes([each.honest for each in repeats], [suspect.role], runner),
        confidence=result.Confidence(
            true_class_before=confidence("original_probabilities", "truth"),
            true_class_after=confidence("probabilities", "truth"),
            claimed_class_after=None if scheme.forgery == "margin" else confidence("probabilities", "labels"),
        ),
        unanswered=sum(int((each.answers == NO_ANSWER).sum()) for each in exhibits),
    )


def _scheme_result(
    plans: Sequence[SchemePlan], standing: result.Standing | None, eps: float, runner: Runner
) -> result.SchemeResult:
    scheme = plans[0].scheme
    calibrations = [runner.result(each) if isinstance(each := plan.calibration, Job) else each for plan in plans]
    thresholds = {name: [asdict(each.thresholds)[name] for each in calibrations] for name in standings.THRESHOLDS}
    honest = [plan.honest for plan in plans]
    forged = {budget: [plan.forged[budget] for plan in plans] for budget in plans[0].forged}
    innocent = ("unrelated", "same architecture", "same data")
    return result.SchemeResult(
        title=scheme.title,
        has_error_bound=isinstance(scheme, SealedMark),
        false_claim_wins=(
            standing.accepted.hits if standing else _disputes(forged[eps], innocent, runner).upheld["mixed"]
        )
        > 0,
        standing=standing,
        thresholds=Thresholds(**{name: fmean(values) for name, values in thresholds.items()}),
        thresholds_sd={name: sd(values) for name, values in thresholds.items()},
        calibration=calibrations,
        honest=result.HonestClaims(
            **_claim_fields(honest, runner),
            stolen=_disputes(honest, ["stolen"], runner),
            innocent=_disputes(honest, innocent, runner),
        ),
        forged=result.FalseClaims(
            **_claim_fields(forged[eps], runner),
            **vars(_disputes(forged[eps], ["unrelated"], runner)),
            attack=scheme.forgery,
            same_architecture=_disputes(forged[eps], ["same architecture"], runner),
            same_data=_disputes(forged[eps], ["same data"], runner),
        ),
        sweep=[
            result.BudgetPoint(**vars(_disputes(cases, ["unrelated"], runner)), eps=budget)
            for budget, cases in forged.items()
        ],
        suspects=[
            _given_suspect(scheme, repeats, runner)
            for repeats in zip(*(plan.accusations for plan in plans), strict=True)
        ],
    )
