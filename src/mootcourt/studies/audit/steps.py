"""The audit's jobs. Each is a pure function, and its arguments are all that its party can see."""

from dataclasses import dataclass

from torch import Tensor, nn

from mootcourt.crypto.commitment import Board, commit
from mootcourt.crypto.digest import derive_secret
from mootcourt.data.images import LabelledImages
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import accuracy, accuracy_of, beats_chance, predict, real_logits
from mootcourt.engine.settings import Engine
from mootcourt.errors import UnmeasurableError
from mootcourt.models.conventions import labels_of
from mootcourt.ownership.claims import Forgery, Marking, Owner
from mootcourt.ownership.forging import Attack, Forger
from mootcourt.ownership.judge import Filing, Judge, Ruling, Suspect, Thresholds
from mootcourt.ownership.scheme import Scheme
from mootcourt.ownership.thefts import fine_tune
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

    def owner(self, model: nn.Module, peers: list[nn.Module], seed: int) -> Owner:
        return Owner(**vars(self), model=model, peers=peers, seed=seed)


@dataclass(frozen=True)
class Calibration(Record):
    """The scores from which the judge fixed its thresholds."""

    independent: list[float]
    extracted: list[float]
    thresholds: Thresholds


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


def mark(scheme: Scheme, holdings: Holdings, model: nn.Module, peers: list[nn.Module], seed: int) -> Marking:
    return scheme.mark(holdings.owner(model, peers, seed))


def forge(
    scheme: Scheme, holdings: Holdings, model: nn.Module, peers: list[nn.Module], attack: Attack, eps: float, seed: int
) -> Forgery:
    return scheme.forge(Forger(holdings.owner(model, peers, seed), attack, eps))


def steal(victim: Marking | nn.Module, queries: LabelledImages, recipe: Recipe, engine: Engine, seed: int) -> nn.Module:
    weights, deployed = (victim.claim.source, victim.deployed) if isinstance(victim, Marking) else (victim, victim)
    return fine_tune(weights, deployed, queries, recipe, engine, seed)


def calibrate(
    scheme: Scheme, marking: Marking, independent: list[nn.Module], extracted: list[nn.Module], engine: Engine
) -> Calibration:
    low, high = (
        [scheme.score(marking.claim.evidence, model, engine) for model in group] for group in (independent, extracted)
    )
    return Calibration(low, high, Thresholds.from_scores(low, high))


def hear(
    scheme: Scheme,
    calibration: Calibration,
    case: Marking | Forgery,
    suspects: list[nn.Module],
    test: LabelledImages,
    engine: Engine,
    seed: int,
) -> Hearing:
    """The accuser commits first, as in the paper's threat model; then each suspect commits to its model."""
    board = Board()
    judge = Judge(scheme, calibration.thresholds, board, engine)
    filing = Filing.of("accuser", case.claim, derive_secret(seed, "accuser"))
    accused = [Suspect(model, commit(model, derive_secret(seed, "suspect", n))) for n, model in enumerate(suspects)]
    for commitment in (filing.commitment, *(suspect.commitment for suspect in accused if suspect.commitment)):
        board.post(commitment)
    served = case.deployed if isinstance(case, Marking) else case.claim.source
    return Hearing(judge.hear(filing, accused), len(case.claim.evidence.images), accuracy(served, test, engine))


def exhibit(forgery: Forgery, suspect: nn.Module, engine: Engine) -> Exhibit:
    evidence = forgery.claim.evidence
    forged, original = (real_logits(suspect, images, engine) for images in (evidence.images, forgery.originals))
    said = labels_of(forged), forged.softmax(1), original.softmax(1)
    return Exhibit(evidence.images, forgery.originals, evidence.labels, evidence.truth, *said)
