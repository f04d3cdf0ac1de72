"""Questions the suspect, and turns the transcript into a case."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

import torch
from torch import Tensor

from mootcourt.court.evidence import Evidence, Files, InvalidClaimError, Trust, open_evidence
from mootcourt.court.findings import Testimony
from mootcourt.court.fingerprint import Fingerprint
from mootcourt.court.queries import Queries, choose
from mootcourt.court.reference import Reading, Reference, open_reference
from mootcourt.court.ruling import Case, Side
from mootcourt.data.images import LabelledImages
from mootcourt.models.conventions import Convention, Prepare, in_order_of, labels_of
from mootcourt.models.sources.opened import Opened

QUERIES = 10_000
POOL_FOR_EACH_QUERY = 2
_SPARE = 700  # for finding how to feed the suspect, and for a fingerprint
FOR_THE_CLASS_ORDER = 500

# Named arrays: all that was asked, and all that was answered. docs/formats.md lists them.
Transcript = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Party:
    role: str
    evidence: Evidence
    reference: Reference
    model: Opened

    def trigger_keys(self) -> dict[int, str]:
        return {number: f"{self.role}.triggers-{number}" for number in self.evidence.triggers}


def admit(role: str, files: Files, trust: Trust) -> Party:
    try:
        evidence = open_evidence(files, trust)
        return Party(role, evidence, *open_reference(evidence))
    except InvalidClaimError as error:
        raise InvalidClaimError(f"in the {role}'s claim, {error}") from None


def question(
    suspect: Callable[[Tensor], Tensor],
    parties: list[Party],
    pool: LabelledImages,
    fingerprint: Fingerprint | None,
    budget: int,
) -> tuple[Transcript, Queries]:
    """The accuser is the first party."""
    triggers = {
        key: party.evidence.triggers[number] for party in parties for number, key in party.trigger_keys().items()
    }
    left = max(FOR_THE_CLASS_ORDER, budget - _SPARE - sum(map(len, triggers.values())))
    if not any(party.evidence.pledge.features for party in parties):
        left, pool = FOR_THE_CLASS_ORDER, pool[: 3 * FOR_THE_CLASS_ORDER]
    asked = choose(pool, parties[0].reference, left)
    transcript = {"images": asked.images, "truth": asked.truth, "answers": suspect(asked.images)}
    for key, images in triggers.items():
        transcript[key] = suspect(
            Prepare(Convention(), (images.shape[1], images.shape[2], images.shape[3]), pool.shape)(images / 255)
        )
    if fingerprint and not fingerprint.obstacle:
        parts = {name: getattr(fingerprint, name) for name in ("images", "targets", "jurors")}
        transcript |= {
            f"fingerprint.{name}": each for name, each in {**parts, "answers": suspect(fingerprint.images)}.items()
        }
    return transcript, asked


def case_of(
    transcript: Transcript,
    parties: list[Party],
    reading: Reading | None,
    *,
    suspect_digest: str,
    suspect_near_chance: bool,
    suspect_since: datetime | None,
    obstacle: str | None,
) -> Case:
    """`reading` is the accuser's reference on the transcript's images, if it is at hand."""
    sides = []
    for party, known in zip(parties, (reading, None), strict=False):
        triggers = {number: transcript[key] for number, key in party.trigger_keys().items()}
        own = known or party.reference(transcript["images"])
        sides.append(Side(party.evidence, party.reference, own, Testimony(transcript["answers"], triggers)))
    fingerprint, answers = None, None
    if obstacle or "fingerprint.images" in transcript:
        nothing = torch.zeros(0, transcript["answers"].shape[1])
        parts = {
            name: transcript.get(f"fingerprint.{name}", nothing) for name in ("images", "targets", "jurors", "answers")
        }
        order = in_order_of(transcript["answers"], sides[0].reading.logits.argmax(1))
        answers = labels_of(parts.pop("answers")[:, order])
        fingerprint = Fingerprint(**parts, obstacle=obstacle)
    return Case(
        accuser=sides[0],
        defence=sides[1] if len(sides) > 1 else None,
        truth=transcript["truth"],
        suspect_digest=suspect_digest,
        suspect_near_chance=suspect_near_chance,
        suspect_since=suspect_since,
        fingerprint=fingerprint,
        fingerprint_answers=answers,
    )
