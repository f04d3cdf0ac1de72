"""What the court's commands found. docs/formats.md describes each. None holds a model or a mark."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from mootcourt.court.evidence import Evidence
from mootcourt.court.findings import Finding
from mootcourt.court.fingerprint import Match
from mootcourt.court.panel import Member
from mootcourt.court.ruling import Ruling
from mootcourt.studies.records import StudyResult


@dataclass(frozen=True, kw_only=True)
class Date:
    time: str
    accuracy_seconds: float | None
    vouched_by: str


@dataclass(frozen=True, kw_only=True)
class ClaimSummary:
    name: str  # as the claimant typed it; only the key identifies anyone
    key: str
    commitment: str
    model_digest: str
    deployed_digest: str
    marks: list[str]
    registry_index: int | None
    tries_allowed: float
    dates: list[Date]

    @classmethod
    def of(cls, evidence: Evidence) -> "ClaimSummary":
        pledge = evidence.pledge
        return cls(
            name=pledge.name,
            key=pledge.owner,
            commitment=evidence.commitment,
            model_digest=pledge.model,
            deployed_digest=evidence.deployed,
            marks=[mark for mark, size in (("tilt", pledge.features), ("triggers", pledge.triggers)) if size],
            registry_index=evidence.registry_index,
            tries_allowed=evidence.attempts,
            dates=[
                Date(
                    time=each.time.isoformat(),
                    accuracy_seconds=None if each.accuracy is None else each.accuracy.total_seconds(),
                    vouched_by=each.vouched_by,
                )
                for each in evidence.dates
            ],
        )


@dataclass(frozen=True, kw_only=True)
class ClaimSettings:
    scheme: str
    cost: float
    epochs: int | None


@dataclass(frozen=True, kw_only=True)
class ClaimResult(StudyResult):
    study: str = "claim"
    settings: ClaimSettings
    claim: ClaimSummary
    stamped: bool
    held_out: int  # images, which the next four are measured on
    accuracy_before: float
    accuracy_after: float
    cost_interval: list[float]
    tests: list[Finding]  # on the marked model


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    suspect_since: str | None
    queries: int
    panel: list[str]  # digests
    base: str | None


@dataclass(frozen=True, kw_only=True)
class Verdict(StudyResult, Ruling):
    study: str = "judge"
    settings: JudgeSettings
    judged_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    accuser: ClaimSummary | None = None  # None if it is invalid
    defence: ClaimSummary | None = None
    dispute_number: int | None = None
    suspect_near_chance: bool = False
    asked: int = 0
    unanswered: int = 0


@dataclass(frozen=True, kw_only=True)
class Verification:
    outcome: str  # as recorded
    problems: list[str]  # none if the verdict stands
    suspect_asked_again: bool


@dataclass(frozen=True, kw_only=True)
class PanelResult:
    format: int
    classes: list[str]
    shape: list[int]
    test_images: int
    members: list[Member]


@dataclass(frozen=True, kw_only=True)
class Compared(Match):
    name: str


@dataclass(frozen=True, kw_only=True)
class CompareSettings:
    source: str  # digests
    suspects: list[str]
    panel: list[str]
    base: str | None


@dataclass(frozen=True, kw_only=True)
class CompareResult(StudyResult):
    study: str = "compare"
    settings: CompareSettings
    suspects: list[Compared]
    images: int
    floor: float
    panel_scores: list[float]  # of the members that took no part in making the fingerprint
