"""Liu et al.'s judge, with its four checks and the scheme's own. False claims can fool it, so it serves audits only."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from torch import nn

from mootcourt.crypto.commitment import Board, commit
from mootcourt.engine.settings import Engine
from mootcourt.ownership.claims import Claim
from mootcourt.ownership.scheme import Scheme
from mootcourt.store.cache import Record


@dataclass(frozen=True)
class Thresholds(Record):
    independent: float
    mixed: float
    extracted: float

    @classmethod
    def from_scores(cls, independent: Sequence[float], extracted: Sequence[float]) -> "Thresholds":
        """From the scores that the judge's own honest claim gets on its own models."""
        return cls(max(independent), (max(independent) + min(extracted)) / 2, min(extracted))


@dataclass(frozen=True, eq=False)
class Filing:
    """A claim, with the commitment made to it earlier and the salt that opens it."""

    accuser: str
    claim: Claim
    salt: bytes
    commitment: str

    @classmethod
    def of(cls, accuser: str, claim: Claim, salt: bytes) -> "Filing":
        return cls(accuser, claim, salt, commit((accuser, claim), salt))

    def opens(self) -> bool:
        return commit((self.accuser, self.claim), self.salt) == self.commitment


@dataclass(frozen=True, eq=False)
class Suspect:
    model: nn.Module
    commitment: str | None = None


@dataclass(frozen=True)
class Ruling(Record):
    source_score: float
    suspect_score: float
    failed: dict[str, list[str]]  # under each threshold, the checks that the claim failed
    objection: str | None = None  # why it failed `form`


@dataclass(frozen=True)
class Judge:
    scheme: Scheme
    thresholds: Thresholds
    board: Board
    engine: Engine

    def hear(self, filing: Filing, suspects: Sequence[Suspect]) -> list[Ruling]:
        evidence, opens = filing.claim.evidence, filing.opens()
        claimed_at = self.board.time_of(filing.commitment)
        objection = self.scheme.objection(filing.claim, self.engine)
        models = [filing.claim.source, *(suspect.model for suspect in suspects)]
        source_score, *scores = self.scheme.scores(evidence, models, self.engine)
        rulings = []
        for suspect, score in zip(suspects, scores, strict=True):
            suspect_at = self.board.time_of(suspect.commitment)
            failed = {}
            for name, threshold in asdict(self.thresholds).items():
                checks = {
                    "source": self.scheme.source_passes(source_score, threshold),
                    "suspect": score > threshold,
                    "form": objection is None,
                    "commitment": opens,
                    "order": claimed_at is not None and (suspect_at is None or claimed_at < suspect_at),
                }
                failed[name] = [check for check, passed in checks.items() if not passed]
            rulings.append(Ruling(source_score, score, failed, objection))
        return rulings
