"""Three older forgeries, by a thief who has the model and comes later. Each is heard without dates, and with them."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mootcourt.attacks.ifgsm import Steps, ifgsm
from mootcourt.crypto.commitment import Board
from mootcourt.crypto.digest import derive_secret
from mootcourt.data.images import to_floats, to_pixels
from mootcourt.engine.passes import FastModels
from mootcourt.ownership.claims import Claim, Evidence, Owner
from mootcourt.ownership.judge import Filing, Judge, Suspect
from mootcourt.studies.audit.exercises.cast import Brief, Cast, Outcome, outcome

_COVERS, _SPARSENESS = 32, 10.0


def _thief(cast: Cast, brief: Brief) -> Owner:
    data = cast.suspects_data
    return replace(cast.accuser, model=brief.copies[0], data=data, unseen=data, peers=[], seed=cast.seed_for("thief"))


def _heard(cast: Cast, brief: Brief, party: str, claim: Claim, disputed: nn.Module, note: str = "") -> list[Outcome]:
    board = Board()
    owners, thiefs = (
        Filing.of(name, each, derive_secret(cast.seed, name))
        for name, each in (("owner", brief.marking.claim), ("thief", claim))
    )
    for filing in (owners, thiefs):
        board.post(filing.commitment)
    judge = Judge(brief.scheme, brief.calibration.thresholds, board, cast.engine)
    rulings = judge.hear(thiefs, [Suspect(disputed), Suspect(disputed, owners.commitment)])
    return [
        outcome(
            defence,
            party,
            [ruling.suspect_score],
            brief.threshold,
            objection=f"it fails on {' and '.join(ruling.failed['mixed'])}" if ruling.failed["mixed"] else None,
            note=note,
        )
        for defence, ruling in zip(("Without timestamps", "With timestamps"), rulings, strict=True)
    ]


def _lightened(covers: Tensor, pattern: Tensor) -> Tensor:
    return covers + pattern * (1 - covers)


class _Overlay(nn.Module):
    """From a pattern to the mean answer on the covers under it. The pattern's area counts against the target."""

    covers: Tensor
    target: Tensor

    def __init__(self, model: nn.Module, covers: Tensor, target: Tensor) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("covers", to_floats(covers))
        self.register_buffer("target", target)

    def forward(self, patterns: Tensor) -> Tensor:
        answers = [self.model(_lightened(self.covers, each)).log_softmax(1).mean(0) for each in patterns.unbind()]
        return torch.stack(answers) - _SPARSENESS * patterns.mean((1, 2, 3)).unsqueeze(1) * self.target


def recovering_the_mark(cast: Cast, zhang: Brief) -> list[Outcome]:
    """It finds the smallest light pattern that sends the scheme's source class to its target, and claims that."""
    thief, classes = _thief(cast, zhang), cast.accuser.class_pair()
    covers, target = thief.candidates(thief.triggers, classes["source_class"]), torch.tensor([classes["target_class"]])
    overlay = _Overlay(thief.model, covers.images[:_COVERS], torch.eye(len(covers.classes))[target])
    blank = torch.zeros(1, 1, *covers.shape[1:])

    def sent(logits: Tensor, target: Tensor) -> Tensor:
        return logits[0].gather(1, target.unsqueeze(1)).squeeze(1)

    fast, steps = FastModels([overlay], blank, cast.engine), Steps(count=60, size=0.05, momentum=0.9)
    pattern = ifgsm(fast, blank, sent, target, eps=1.0, steps=steps, rng=thief.rng("recovery"))
    images = to_pixels(_lightened(to_floats(covers.images), pattern))
    claim = Claim(thief.model, Evidence(images, target.repeat(len(covers)), covers.labels))
    return _heard(cast, zhang, "a thief who recovers the mark", claim, zhang.marking.deployed)


def adding_a_second_mark(cast: Cast, adi: Brief) -> list[Outcome]:
    second = adi.scheme.mark(_thief(cast, adi))
    note = f"the first mark still scores {adi.scheme.score(adi.honest, second.deployed, cast.engine):.0%}"
    return _heard(cast, adi, "a thief who adds a second mark", second.claim, second.deployed, note)


def extracting_a_fake_mark(cast: Cast, adi: Brief) -> list[Outcome]:
    forger = cast.forger(_thief(cast, adi))
    claim = forger.claim(forger.triggers(forger.candidates())).claim
    return _heard(cast, adi, "a thief who extracts a fake mark", claim, adi.marking.deployed)
