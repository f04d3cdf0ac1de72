"""From evidence and answers to an outcome. It is pure, so a replay runs the same code on the stored answers."""

from dataclasses import dataclass, field
from datetime import datetime

from torch import Tensor

from mootcourt.court.evidence import Evidence, sha256
from mootcourt.court.findings import Finding, Testimony, any_found, could_be_found, findings, strongest
from mootcourt.court.fingerprint import Fingerprint, Match
from mootcourt.court.reference import Reading, Reference
from mootcourt.court.timestamps import Moment


@dataclass(frozen=True, eq=False)
class Side:
    """A party with a valid claim, and what the suspect model made of that claim's queries."""

    evidence: Evidence
    reference: Reference
    reading: Reading
    suspect: Testimony

    def in_suspect(self, truth: Tensor) -> list[Finding]:
        return findings(self.evidence, self.reading, truth, self.suspect)

    def in_original_of(self, other: "Side", truth: Tensor) -> list[Finding]:
        triggers = {number: other.reference(each).logits for number, each in self.evidence.triggers.items()}
        return findings(self.evidence, self.reading, truth, Testimony(other.reading.logits, triggers))


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    accuser: Side
    defence: Side | None
    truth: Tensor
    suspect_digest: str
    suspect_near_chance: bool
    suspect_since: datetime | None
    fingerprint: Fingerprint | None
    fingerprint_answers: Tensor | None


@dataclass(frozen=True, kw_only=True)
class Ruling:
    outcome: str
    reason: str
    error_bound: float | None = None  # only for `derived`
    tests: list[Finding] = field(default_factory=list)  # of the accuser's seal in the suspect
    cross_tests: dict[str, list[Finding]] = field(default_factory=dict)  # where both sides hold claims
    fingerprint: Match | None = None


def rule(case: Case) -> Ruling:
    tests = case.accuser.in_suspect(case.truth)
    if not any_found(tests):
        return _without_a_seal(case, tests)
    cross: dict[str, list[Finding]] = {}
    objection = _from_the_date(case) or (_from_the_other_claim(case, case.defence, cross) if case.defence else None)
    if objection:
        return Ruling(outcome=objection[0], reason=objection[1], tests=tests, cross_tests=cross)
    best = strongest(tests)
    reason = f"the suspect has learnt the accuser's sealed mark ({best})"
    return Ruling(outcome="derived", reason=reason, error_bound=best.error_bound, tests=tests, cross_tests=cross)


def _from_the_date(case: Case) -> tuple[str, str] | None:
    dates = case.accuser.evidence.dates
    if case.suspect_since and dates and case.suspect_since.date() < dates[0].time.date():
        return (
            "inconclusive",
            "the suspect carries the mark, yet is said to be older than the claim; check that date and that model",
        )
    return None


def _earlier(first: list[Moment], second: list[Moment]) -> bool:
    """A party's earliest stamp is its best, so `first` must come before all of `second`."""
    return bool(second) and any(all(own.is_before(other) for other in second) for own in first)


def _from_the_other_claim(case: Case, defence: Side, cross: dict[str, list[Finding]]) -> tuple[str, str] | None:
    accuser, theirs = case.accuser, defence.evidence
    cross["the accuser's mark in the suspect's original"] = ours_in_theirs = accuser.in_original_of(defence, case.truth)
    cross["the suspect's mark in the accuser's original"] = theirs_in_ours = defence.in_original_of(accuser, case.truth)
    cross["the suspect's mark in the suspect"] = theirs_in_suspect = defence.in_suspect(case.truth)
    if any_found(theirs_in_ours):
        return "not-shown", "the accuser's own unmarked model carries the other side's mark, so it is not the origin"
    covers_suspect = any_found(theirs_in_suspect) or case.suspect_digest in (theirs.deployed, sha256(theirs.model))
    if any_found(ours_in_theirs) or not covers_suspect or _earlier(accuser.evidence.dates, theirs.dates):
        return None
    if _earlier(theirs.dates, accuser.evidence.dates):
        return "not-shown", "the suspect answers to both claims, and the other side's is the earlier"
    return "inconclusive", "the suspect answers to both claims, and no trusted clocks put them in order"


def _without_a_seal(case: Case, tests: list[Finding]) -> Ruling:
    side, match = case.accuser, None
    if case.fingerprint and case.fingerprint_answers is not None:
        match = case.fingerprint.match(case.fingerprint_answers)
    if match and (match.outcome == "related" or not tests):
        outcome, reason = match.outcome, match.reason
    elif not tests:
        outcome, reason = "inconclusive", "the claim has no seal, so it needs a fingerprint; give a panel"
    elif case.suspect_near_chance:
        outcome, reason = "inconclusive", "the suspect is near chance on the judge's images; check how it is fed"
    elif not could_be_found(side.evidence, side.reading, case.truth, side.suspect):
        outcome, reason = (
            "inconclusive",
            f"{side.suspect.answered:,} answers are too few to show even an exact copy's mark",
        )
    else:
        best = strongest(tests)
        outcome = "not-shown"
        reason = f"the accuser's mark was not found ({best})"
    return Ruling(outcome=outcome, reason=reason, tests=tests, fingerprint=match)
