"""What an audit found. `AuditResult.to_dict()` is `result.json`; docs/formats.md describes it."""

from dataclasses import dataclass, field

from mootcourt.ownership.judge import Thresholds
from mootcourt.studies.audit.exercises.cast import Outcome
from mootcourt.studies.audit.steps import Calibration
from mootcourt.studies.records import StudyResult


@dataclass(frozen=True, kw_only=True)
class Dispute:
    repeat: int
    suspect: str
    suspect_accuracy: float
    score: float
    failed: dict[str, list[str]]  # under each threshold, the checks that the claim failed


@dataclass(frozen=True, kw_only=True)
class Disputes:
    """One kind of claim against one kind of suspect, over all repeats."""

    score: float
    sd: float | None
    upheld: dict[str, int]  # under each threshold
    disputes: list[Dispute]


@dataclass(frozen=True, kw_only=True)
class Claims:
    source: float  # the score of the accuser's own model
    source_accuracy: float
    images: list[int]  # in the evidence, by repeat
    seconds: float  # to make one claim, on one core


@dataclass(frozen=True, kw_only=True)
class HonestClaims(Claims):
    stolen: Disputes
    innocent: Disputes


@dataclass(frozen=True, kw_only=True)
class FalseClaims(Claims, Disputes):
    """Its own disputes are those against suspects that differ in both architecture and data."""

    attack: str
    same_architecture: Disputes
    same_data: Disputes


@dataclass(frozen=True, kw_only=True)
class BudgetPoint(Disputes):
    eps: float


@dataclass(frozen=True, kw_only=True)
class Confidence:
    """A suspect's mean probabilities over the forged images that it answered. From labels alone, they are shares."""

    true_class_before: float | None
    true_class_after: float | None
    claimed_class_after: float | None  # DI claims no class.


@dataclass(frozen=True, kw_only=True)
class GivenSuspect:
    name: str
    forged: Disputes
    honest: Disputes  # the control: the same accuser, with no forgery
    confidence: Confidence
    unanswered: int  # forged images; each is a miss


@dataclass(frozen=True, kw_only=True)
class Tally:
    hits: int
    of: int
    interval: list[float] | None

    @property
    def share(self) -> float:
        return self.hits / max(1, self.of)


@dataclass(frozen=True, kw_only=True)
class Theft:
    name: str
    bits: int | None
    repeat: int
    accuracy: float | None  # that the thief keeps
    counts: bool  # False if that is too little to be worth stealing
    score: float | None
    caught: bool
    failure: str | None  # why no model came of it


@dataclass(frozen=True, kw_only=True)
class Attempt(Disputes):
    """One forgery, against all of the innocents."""

    name: str
    standard: float | None  # a generic one's score under the paper's one check, whatever the scheme's own
    reason: str | None  # why it wins nothing


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A scheme's row in the league."""

    cost: float
    cost_interval: list[float]
    exact_copy: Tally
    survived: Tally  # of the thefts that count
    accused: Tally  # innocents, by the honest claim
    accepted: Tally  # of the disputes of the forgery that wins most
    thefts: list[Theft]
    quantized: list[Theft]
    forgeries: list[Attempt]

    @property
    def is_sound(self) -> bool:
        """It catches an exact copy, and no claim won against an innocent."""
        return self.exact_copy.hits == self.exact_copy.of and not self.accused.hits and not self.accepted.hits


@dataclass(frozen=True, kw_only=True)
class SchemeResult:
    title: str
    has_error_bound: bool = False
    false_claim_wins: bool  # against any innocent suspect, under the mixed threshold
    thresholds: Thresholds
    thresholds_sd: dict[str, float | None]
    calibration: list[Calibration]  # by repeat
    honest: HonestClaims
    forged: FalseClaims
    sweep: list[BudgetPoint]
    suspects: list[GivenSuspect]
    standing: Standing | None = None


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    role: str
    architecture: str
    part: str
    accuracy: float
    sd: float | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str
    schemes: list[str]
    source: str | None = None  # digests of the user's own models
    suspects: list[str] = field(default_factory=list)
    league: bool = False
    exercises: list[str] = field(default_factory=list)
    eps: float
    repeats: int
    seed: int
    precision: str  # as asked for; `AuditResult.engine` has the one used


@dataclass(frozen=True, kw_only=True)
class AuditResult(StudyResult):
    study: str = "audit"
    settings: Settings
    false_claim_wins: int  # against this many of the schemes
    schemes: dict[str, SchemeResult]
    not_applicable: dict[str, str] = field(default_factory=dict)  # the reason, by scheme
    ranking: list[str] = field(default_factory=list)  # of the league, the best first
    exercises: dict[str, list[Outcome]] = field(default_factory=dict)
    models: list[ModelSummary]
    unseen_from_test_split: bool  # Only then is it known that a given model never learnt the unseen images.
