"""The audit's jobs. Each is a pure function, and its arguments are all that its party can see."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mootcourt.crypto.commitment import Board, commit
from mootcourt.crypto.digest import derive_secret
from mootcourt.data.images import LabelledImages, to_pixels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import accuracy, accuracy_of, beats_chance, predict, real_logits
from mootcourt.engine.settings import Engine
from mootcourt.errors import InputError, NotApplicableError, UnmeasurableError
from mootcourt.models.conventions import labels_of
from mootcourt.ownership.claims import Claim, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import filed_like
from mootcourt.ownership.forging import Attack, Forger, Triggers
from mootcourt.ownership.judge import Filing, Judge, Ruling, Suspect, Thresholds
from mootcourt.ownership.scheme import Scheme
from mootcourt.ownership.thefts.thief import fine_tune
from mootcourt.store.cache import Record


@dataclass(frozen=True, kw_only=True, eq=False)
class Holdings:
    """An owner, before its models are trained."""

    data: LabelledImages
    unseen: LabelledImages
    queries: LabelledImages
    triggers: int
    tuning: Recipe
    engine: Engine


@dataclass(frozen=True)
class Calibration(Record):
    """The scores from which the judge fixed its thresholds."""

    independent: list[float]
    extracted: list[float]
    thresholds: Thresholds

    @classmethod
    def of(cls, independent: list[float], extracted: list[float]) -> "Calibration":
        return cls(independent, extracted, Thresholds.from_scores(independent, extracted))

    @classmethod
    def fixed(cls, threshold: float) -> "Calibration":
        return cls([], [], Thresholds(threshold, threshold, threshold))


@dataclass(frozen=True)
class Hearing(Record):
    rulings: list[Ruling]
    images: int
    source_accuracy: float


@dataclass(frozen=True, eq=False)
class Exhibit(Record):
    """A false claim's images, and what one suspect makes of them."""

    images: Tensor
    originals: Tensor
    labels: Tensor
    truth: Tensor
    answers: Tensor
    probabilities: Tensor  # NaN where a remote suspect gave no answer
    original_probabilities: Tensor


def checked_accuracy(model: nn.Module, name: str, test: LabelledImages, engine: Engine) -> float:
    answers = predict(model, test.images, engine)
    found = accuracy_of(answers, test.labels)
    if not beats_chance(answers, test.labels):
        raise UnmeasurableError(
            f"{name} learnt too little to audit: {found:.0%} right on {len(test):,} test images is no better "
            "than guessing; check the labels, or use more images or a larger preset"
        )
    return found


@contextmanager
def as_obstacle() -> Iterator[None]:
    """What goes wrong with one scheme, such as training that diverges, ends that scheme's row and no other."""
    try:
        yield
    except UnmeasurableError as error:
        raise NotApplicableError(str(error)) from error


def accuracy_of_copy(model: nn.Module, name: str, test: LabelledImages, engine: Engine) -> float:
    try:
        return checked_accuracy(model, name, test, engine)
    except UnmeasurableError:
        raise NotApplicableError(f"after marking and tuning, {name} does no better than guessing") from None


def mark(scheme: Scheme, owner: Owner) -> Marking:
    with as_obstacle():
        marking = scheme.mark(owner)
    if not isinstance(marking, Marking):
        raise InputError(f"{type(scheme).__name__}.mark must return a Marking, not {type(marking).__name__}")
    return marking


def forge(scheme: Scheme, honest: Marking, owner: Owner, attack: Attack, eps: float) -> Forgery:
    forger = Forger(owner, attack, eps)
    with as_obstacle():
        forgery = scheme.forge(forger)
    lacks_aux = honest.claim.evidence.aux and not forgery.claim.evidence.aux
    return filed_like(honest.claim.evidence, forgery) if lacks_aux else forgery


def triggers(make: Callable[[Forger], Triggers], owner: Owner, attack: Attack, eps: float) -> Triggers:
    return make(Forger(owner, attack, eps))


def weights_and_api(victim: Marking | nn.Module) -> tuple[nn.Module, nn.Module]:
    return (victim.claim.source, victim.deployed) if isinstance(victim, Marking) else (victim, victim)


def steal(victim: Marking | nn.Module, queries: LabelledImages, recipe: Recipe, engine: Engine, seed: int) -> nn.Module:
    with as_obstacle():
        return fine_tune(*weights_and_api(victim), queries, recipe, engine, seed)


def calibrate(
    scheme: Scheme, marking: Marking, independent: list[nn.Module], extracted: list[nn.Module], engine: Engine
) -> Calibration:
    return Calibration.of(*(scheme.scores(marking.claim.evidence, group, engine) for group in (independent, extracted)))


def rulings(
    scheme: Scheme, calibration: Calibration, claim: Claim, suspects: list[nn.Module], engine: Engine, seed: int
) -> list[Ruling]:
    """The accuser commits first, as in the paper's threat model; then each suspect commits to its model."""
    board, filing = Board(), Filing.of("accuser", claim, derive_secret(seed, "accuser"))
    accused = [Suspect(model, commit(model, derive_secret(seed, "suspect", n))) for n, model in enumerate(suspects)]
    for commitment in (filing.commitment, *(suspect.commitment for suspect in accused if suspect.commitment)):
        board.post(commitment)
    return Judge(scheme, calibration.thresholds, board, engine).hear(filing, accused)


def hear(
    scheme: Scheme,
    calibration: Calibration,
    case: Marking | Forgery,
    suspects: list[nn.Module],
    test: LabelledImages,
    engine: Engine,
    seed: int,
) -> Hearing:
    served = case.deployed if isinstance(case, Marking) else case.claim.source
    ruled = rulings(scheme, calibration, case.claim, suspects, engine, seed)
    return Hearing(ruled, len(case.claim.evidence.images), accuracy(served, test, engine))


def exhibit(forgery: Forgery, suspect: nn.Module, engine: Engine) -> Exhibit:
    evidence = forgery.claim.evidence
    forged, original = (
        real_logits(suspect, images, engine) if len(images) else torch.zeros(0, 1)
        for images in (evidence.images, forgery.originals)
    )
    shown = to_pixels(evidence.images) if evidence.images.is_floating_point() else evidence.images
    said = labels_of(forged), forged.softmax(1), original.softmax(1)
    return Exhibit(shown, forgery.originals, evidence.labels, evidence.truth, *said)
