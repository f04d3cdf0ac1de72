"""The league's jobs: every theft and every generic forgery, against one scheme."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn

from mootcourt.court.schemes import own_tilt
from mootcourt.data.images import LabelledImages
from mootcourt.engine.estimate import effort
from mootcourt.engine.jobs import Bundle, Job
from mootcourt.engine.scoring import paired_gain, predict, real_logits, share
from mootcourt.engine.settings import Engine
from mootcourt.errors import UnmeasurableError
from mootcourt.models.conventions import in_order_of
from mootcourt.ownership.claims import Marking
from mootcourt.ownership.forgeries import filed_like
from mootcourt.ownership.forging import Triggers
from mootcourt.ownership.judge import Ruling
from mootcourt.ownership.scheme import Scheme, standard_check
from mootcourt.ownership.thefts.catalogue import NEW_MODELS, QUANTIZERS, THEFTS
from mootcourt.ownership.thefts.thief import Thief
from mootcourt.store.cache import Record
from mootcourt.studies.audit import steps
from mootcourt.studies.audit.plan import Plan, SchemePlan, jobs_of

ALL_THEFTS = THEFTS | {"own tilt": own_tilt}


@dataclass(frozen=True, eq=False)
class Stolen(Record):
    model: nn.Module | None  # None if the theft failed
    accuracy: float | None
    failure: str | None = None


@dataclass(frozen=True)
class Chase(Record):
    """What became of one theft."""

    accuracy: float | None
    failure: str | None
    ruling: Ruling | None


@dataclass(frozen=True)
class GenericHearing(Record):
    rulings: list[Ruling]
    standard: list[float]  # the same suspects' scores under the paper's one check


def thief_of(victim: Marking | nn.Module, **means: object) -> Thief:
    weights, deployed = steps.weights_and_api(victim)
    return Thief(weights=weights, deployed=deployed, **means)  # type: ignore[arg-type]


def rob(theft: Callable[[Thief], nn.Module], thief: Thief, test: LabelledImages) -> Stolen:
    try:
        model = theft(thief)
    except UnmeasurableError as error:
        return Stolen(None, None, str(error))
    logits = real_logits(model, test.images, thief.engine)
    # The thief's own users know the order of its classes.
    return Stolen(model, share(logits[:, in_order_of(logits, test.labels)].argmax(1) == test.labels))


def chase(
    scheme: Scheme, calibration: steps.Calibration, marking: Marking, thefts: list[Stolen], engine: Engine, seed: int
) -> list[Chase]:
    models = [each.model for each in thefts if each.model is not None]
    rulings = iter(steps.rulings(scheme, calibration, marking.claim, models, engine, seed))
    return [Chase(each.accuracy, each.failure, None if each.model is None else next(rulings)) for each in thefts]


def exact_copy(marking: Marking) -> Stolen:
    return Stolen(marking.deployed, None)


def hear_generic(
    scheme: Scheme,
    calibration: steps.Calibration,
    marking: Marking,
    source: nn.Module,
    sets: list[Triggers],
    suspects: list[nn.Module],
    engine: Engine,
    seed: int,
) -> list[GenericHearing]:
    claims = (filed_like(marking.claim.evidence, each.claim_on(source)).claim for each in sets)
    return [
        GenericHearing(
            steps.rulings(scheme, calibration, claim, suspects, engine, seed),
            [share(standard_check(claim.evidence, suspect, engine)) for suspect in suspects],
        )
        for claim in claims
    ]


def cost(source: nn.Module, marking: Marking, test: LabelledImages, engine: Engine) -> tuple[float, float]:
    """The accuracy lost, and half the width of its interval."""
    return paired_gain(*(predict(each, test.images, engine) == test.labels for each in (marking.deployed, source)))


@dataclass(frozen=True)
class Fixtures:
    """One scheme's jobs. `chases` has the exact copy, then `thefts`, then `widths`."""

    thefts: list[str]
    widths: list[tuple[str, int]]
    chases: Job[list[Chase]]
    forgeries: list[str]
    generic: Job[list[GenericHearing]]
    cost: Job[tuple[float, float]]


def fixtures(plan: Plan, own: SchemePlan) -> Fixtures:
    preset, accuser, engine, test = plan.preset, plan.accuser, plan.engine, plan.parts["test"]
    marking, source, salts = own.honest.claim, accuser.source.job, plan.seed_for("salts")

    def stolen(name: str, theft: Callable[[Thief], nn.Module]) -> Job[Stolen]:
        means = {
            "victim": source if own.scheme.deploys_model_as_is else marking,
            "own": accuser.holdings.queries,
            "public": accuser.holdings.data,
            "tuning": preset.thefts[0],
            "training": preset.training,
            "architectures": (preset.source, preset.thiefs_other),
            "engine": engine,
            "seed": plan.seed_for("theft", name),
        }
        job = Job("stealing", rob, theft, Bundle(thief_of, means), test)
        if theft in NEW_MODELS:
            return job.taking(
                effort("training", preset.source, engine, preset.training.images_seen(len(accuser.holdings.data)))
            )
        # The others train for about as long as a plain fine-tuning does, on average.
        return job.taking(
            effort("training", source, engine, preset.thefts[0].images_seen(len(accuser.holdings.queries)))
        )

    widths = [(kind, bits) for kind, each in preset.widths.items() for bits in each]
    thefts = {name: stolen(name, theft) for name, theft in ALL_THEFTS.items()}
    rounded = [stolen(kind, partial(QUANTIZERS[kind], bits=bits)) for kind, bits in widths]  # type: ignore[call-arg]
    exact = own.copies[0].job if own.scheme.marks_answers_only else None
    copy = Bundle(Stolen, {"model": exact, "accuracy": None}) if exact else Bundle(exact_copy, {"marking": marking})
    generic = plan.generic_triggers if own.scheme.takes_any_triggers else {}
    court = own.argument, own.calibration, marking
    return Fixtures(
        thefts=list(thefts),
        widths=widths,
        chases=Job("judging", chase, *court, [copy, *thefts.values(), *rounded], engine, salts),
        forgeries=list(generic),
        generic=Job(
            "judging", hear_generic, *court, source, list(generic.values()), jobs_of(plan.innocents), engine, salts
        ),
        cost=Job("judging", cost, source, marking, test, engine),
    )
