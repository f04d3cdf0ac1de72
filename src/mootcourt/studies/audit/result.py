"""What an audit found. `AuditResult.to_dict()` is `result.json`; docs/formats.md describes it."""

from dataclasses import dataclass

from mootcourt.ownership.judge import Thresholds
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
class SchemeResult:
    title: str
    false_claim_wins: bool  # against any innocent suspect, under the mixed threshold
    thresholds: Thresholds
    thresholds_sd: dict[str, float | None]
    calibration: list[Calibration]  # by repeat
    honest: HonestClaims
    forged: FalseClaims
    sweep: list[BudgetPoint]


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
    models: list[ModelSummary]
