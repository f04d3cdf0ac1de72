"""What an exercise is given, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from torch import nn

from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.ownership.claims import Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger, Triggers
from mootcourt.ownership.scheme import Scheme
from mootcourt.store.cache import Record
from mootcourt.studies.audit.presets import Preset
from mootcourt.studies.audit.steps import Calibration

OWNER, FORGER = "an honest owner, against copies", "the paper's forger"


@dataclass(frozen=True, kw_only=True)
class Outcome(Record):
    defence: str
    party: str  # who brings the claim
    honest: bool  # whether it ought to be upheld
    upheld: int
    disputes: int  # none, if it could not be staged
    score: float | None = None
    threshold: float | None = None
    accuracy: float | None = None  # of the suspect, where the exercise changes it
    note: str = ""


def outcome(
    defence: str,
    party: str,
    scores: Sequence[float],
    threshold: float,
    *,
    honest: bool = False,
    objection: str | None = None,
    accuracy: float | None = None,
    note: str = "",
) -> Outcome:
    return Outcome(
        defence=defence,
        party=party,
        honest=honest or party == OWNER,
        upheld=0 if objection else sum(score > threshold for score in scores),
        disputes=len(scores),
        score=fmean(scores),
        threshold=threshold,
        accuracy=accuracy,
        note="; ".join(filter(None, (objection, note))),
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Cast:
    """Everyone in one repeat. An exercise hands each party only its own."""

    accuser: Owner
    accusers_copies: list[nn.Module]  # of its unmarked model
    triggers: dict[str, Triggers]  # its generic forgeries
    judge: Owner
    judges_copies: list[nn.Module]
    rivals: list[nn.Module]  # the judge's independent models
    panel: list[nn.Module]
    innocents: list[nn.Module]  # which differ from the accuser in architecture and data
    suspects_data: LabelledImages
    test: LabelledImages
    preset: Preset
    eps: float
    seed: int

    @property
    def engine(self) -> Engine:
        return self.accuser.engine

    def seed_for(self, *purpose: str | int) -> int:
        return derive_seed(self.seed, *purpose)

    def forger(self, owner: Owner | None = None) -> Forger:
        return Forger(owner or self.accuser, self.preset.attack, self.eps)

    def trained(self, architecture: str, data: LabelledImages, purpose: str) -> nn.Module:
        return train_new(architecture, data, self.preset.training, self.engine, self.seed_for(purpose))

    def owning(self, model: nn.Module) -> Owner:
        return replace(self.accuser, model=model)


@dataclass(frozen=True, kw_only=True, eq=False)
class Brief:
    """One scheme's honest and false claims."""

    scheme: Scheme
    calibration: Calibration
    marking: Marking
    copies: list[nn.Module]
    forgery: Forgery
    engine: Engine

    @property
    def threshold(self) -> float:
        return self.calibration.thresholds.mixed

    @property
    def honest(self) -> Evidence:
        return self.marking.claim.evidence

    @property
    def forged(self) -> Evidence:
        return self.forgery.claim.evidence

    def heard(
        self,
        defence: str,
        party: str,
        evidence: Evidence,
        suspects: Sequence[nn.Module],
        objection: str | None = None,
        *,
        accuracy: float | None = None,
        note: str = "",
    ) -> Outcome:
        scores = self.scheme.scores(evidence, suspects, self.engine)
        return outcome(defence, party, scores, self.threshold, objection=objection, accuracy=accuracy, note=note)
