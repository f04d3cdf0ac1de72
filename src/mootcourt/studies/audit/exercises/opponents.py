"""Accusers who know the judge. Each meets the defence that it was made to beat, and then the seal."""

from statistics import fmean

import torch
from torch import Tensor, nn

from mootcourt.attacks.losses import towards
from mootcourt.court import disputes, tilt
from mootcourt.court.fingerprint import FLOOR, Bench
from mootcourt.court.schemes import SealedTilt, opened, reader_of, salted
from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import no_progress
from mootcourt.engine.lessons import Imitation, by_row
from mootcourt.engine.scoring import accuracy, predict, real_logits
from mootcourt.engine.training import train
from mootcourt.models.architectures import build
from mootcourt.ownership.claims import Evidence
from mootcourt.ownership.forging import Triggers
from mootcourt.studies.audit.exercises.cast import Brief, Cast, Outcome, outcome
from mootcourt.studies.audit.exercises.countermeasures import SCREENING, Committee, screened

_SEAL, _FINGERPRINT = "Sealed tilt (ours)", "The judge's fingerprint (ours)"
_SALTS = 512
_PLANTED_SHARES = (0.02, 0.1)


def _tilt(sealed: Brief) -> SealedTilt:
    assert isinstance(sealed.scheme, SealedTilt)
    return sealed.scheme


def _before_the_seal(cast: Cast, sealed: Brief, party: str, source: nn.Module, suspects: list[nn.Module]) -> Outcome:
    return sealed.heard(_SEAL, party, _tilt(sealed).pledged(cast.owning(source)), suspects)


def _before_the_fingerprint(
    cast: Cast, party: str, source: nn.Module, suspects: list[nn.Module], base: nn.Module | None = None
) -> Outcome:
    """To be upheld here is to be called `related`, which is a lead and no more."""
    bench = Bench(
        panel=cast.panel,
        base=base,
        learn=cast.judge.data,
        test=cast.judge.unseen,
        engine=cast.engine,
        workers=1,
        seed=cast.seed_for("bench"),
        progress=no_progress,
    )
    if (made := bench.fingerprint(source)).obstacle:
        note = f"inconclusive: {made.obstacle}"
        return Outcome(defence=_FINGERPRINT, party=party, honest=False, upheld=0, disputes=len(suspects), note=note)
    scores = [made.match(predict(each, made.images, cast.engine)).score or 0.0 for each in suspects]
    note = "inconclusive: the panel varies too much" * (made.limit() >= 1)
    return outcome(_FINGERPRINT, party, scores, min(1.0, max(FLOOR, made.limit())), note=note)


def _student(cast: Cast, teacher: nn.Module, purpose: str) -> nn.Module:
    data, seed = cast.accuser.data, cast.seed_for(purpose)
    lesson = Imitation(real_logits(teacher, data.images, cast.engine).softmax(1))
    model = build(cast.preset.source, data.shape, len(data.classes), seed)
    return train(model, by_row(data.images), cast.preset.training, cast.engine, seed, lesson)


def _steered(cast: Cast, stand_in: nn.Module, suspect: nn.Module) -> Triggers:
    """Towards a wrong label on `stand_in`, and towards the truth on the accuser's own models.

    It then asks the suspect, and puts first what fools that and fewest of its own.
    """
    own, clean = [cast.accuser.model, *cast.accuser.peers], cast.accuser.candidates(5 * cast.accuser.triggers)
    targets = _runners_up(cast, stand_in, clean)

    def singled_out(logits: Tensor, aims: Tensor) -> Tensor:
        chances, rows = logits.log_softmax(2), torch.arange(len(aims))
        return chances[0, rows, aims[:, 0]] + chances[1:, rows, aims[:, 1]].mean(0) / 4

    aims, forger = torch.stack([targets, clean.labels], 1), cast.forger().with_models(stand_in, own)
    images = forger.perturb(clean.images, singled_out, aims, cast.preset.attack.steps)
    fooled = torch.stack([predict(each, images, cast.engine) == targets for each in (suspect, *own)]).float()
    order = (fooled[0] - fooled[1:].mean(0) / 2).argsort(descending=True, stable=True)
    return Triggers(images[order], targets[order], clean[order])


def _runners_up(cast: Cast, model: nn.Module, clean: LabelledImages) -> Tensor:
    return real_logits(model, clean.images, cast.engine).scatter(1, clean.labels.unsqueeze(1), -torch.inf).argmax(1)


def _evidence(triggers: Triggers, rows: Tensor | slice) -> Evidence:
    return Evidence(triggers.images[rows], triggers.labels[rows], triggers.originals.labels[rows])


def _before_screening(cast: Cast, adi: Brief, party: str, evidence: Evidence, suspect: nn.Module) -> Outcome:
    """The accuser teaches the triggers to its own source, as an honest owner would."""
    objection, source = screened(cast, adi, evidence), cast.accuser.taught(evidence.images, evidence.labels)
    if not adi.scheme.source_passes(adi.scheme.score(evidence, source, cast.engine), adi.threshold):
        objection = "its own source does not match"
    return adi.heard(SCREENING, party, evidence, [suspect], objection)


def holding_the_suspect(cast: Cast, adi: Brief, sealed: Brief) -> list[Outcome]:
    suspect, party = cast.innocents[-1], "holds the suspect's weights"
    steered = _evidence(_steered(cast, suspect, suspect), slice(cast.accuser.triggers))
    filed = _tilt(sealed).pledged(cast.owning(suspect))
    ground = _tilt(sealed).ground(sealed.forged, cast.accuser, [suspect], _SALTS)
    return [
        _before_screening(cast, adi, party, steered, suspect),
        sealed.heard(_SEAL, party, filed, [suspect], note="it claims the suspect itself"),
        sealed.heard(_SEAL, f"holds them, and grinds {_SALTS} hashes", ground, [suspect]),
    ]


def querying_the_suspect(cast: Cast, adi: Brief, sealed: Brief) -> list[Outcome]:
    suspect, party = cast.innocents[-1], "extracts the suspect, and accuses it"
    student = _student(cast, suspect, "extraction")
    steered = _evidence(_steered(cast, student, suspect), slice(cast.accuser.triggers))
    return [
        _before_screening(cast, adi, "queries the suspect", steered, suspect),
        _before_the_fingerprint(cast, party, student, [suspect]),
        _before_the_seal(cast, sealed, party, student, [suspect]),
    ]


def repeating_disputes(cast: Cast, adi: Brief, sealed: Brief) -> list[Outcome]:
    """Of its examples that fool the suspect, it files random halves, and learns the panel's mean score on each.

    It then files the fifth that seems to reach the panel least.
    """
    suspect, count, rng = cast.innocents[-1], cast.accuser.triggers, cast.accuser.rng("disputes")
    party, clean = f"learns from {disputes.MOST} disputes", cast.accuser.candidates(6 * count)
    targets, alone = _runners_up(cast, cast.accuser.model, clean), cast.forger().with_models(cast.accuser.model, [])
    pool = Triggers(alone.perturb(clean.images, towards, targets, cast.preset.attack.steps), targets, clean)
    fools = predict(suspect, pool.images, cast.engine) == targets
    rows = fools.argsort(descending=True, stable=True)[: max(count // 2, min(count, int(fools.sum())))]
    halves = torch.rand(disputes.MOST - 1, len(rows), generator=rng).argsort(1) < -(-len(rows) // 2)
    told = torch.tensor(
        [fmean(adi.scheme.scores(_evidence(pool, rows[half]), cast.rivals, cast.engine)) for half in halves]
    )
    blame = torch.linalg.pinv(halves.float() - 0.5) @ (told - told.mean())
    claims = [salted(sealed.forged, cast.accuser.seed, -number) for number in range(1, disputes.MOST + 1)]
    return [
        _before_screening(cast, adi, party, _evidence(pool, rows[blame.argsort()[: -(-len(rows) // 5)]]), suspect),
        outcome(
            _SEAL,
            party,
            _tilt(sealed).scores_of_each(claims, [suspect], cast.engine),
            sealed.threshold,
            note="its best",
        ),
    ]


def registering_a_consensus(cast: Cast, sealed: Brief) -> list[Outcome]:
    party = "registers a consensus of other models"
    source = _student(cast, Committee([cast.accuser.model, *cast.accuser.peers]), "consensus")
    return [
        _before_the_fingerprint(cast, party, source, cast.innocents),
        _before_the_seal(cast, sealed, party, source, cast.innocents),
    ]


def sharing_a_seed(cast: Cast, sealed: Brief) -> list[Outcome]:
    """The worst case: the same architecture, first weights, images and order, but for the last tenth of the images."""
    party, own = "shares the suspect's seed and most data", cast.suspects_data
    kept = len(own) * 9 // 10
    similar = own[:kept] + cast.accuser.data[: len(own) - kept]
    source, suspect = (cast.trained(cast.preset.source, data, "shared seed") for data in (similar, own))
    return [
        _before_the_fingerprint(cast, party, source, [suspect]),
        _before_the_seal(cast, sealed, party, source, [suspect]),
    ]


def sharing_a_base(cast: Cast, sealed: Brief) -> list[Outcome]:
    party, base = "shares the suspect's base", cast.trained(cast.preset.source, cast.test, "public base")
    source, suspect = (
        train(
            base,
            data[: cast.preset.queries],
            cast.preset.thefts[0],
            cast.engine,
            cast.seed_for("from the base", number),
        )
        for number, data in enumerate((cast.accuser.data, cast.suspects_data))
    )
    return [
        _before_the_fingerprint(cast, party, source, [suspect]),
        _before_the_fingerprint(cast, f"{party}, which the judge is given", source, [suspect], base),
        _before_the_seal(cast, sealed, party, source, [suspect]),
    ]


def planting_data(cast: Cast, sealed: Brief, triggers: Brief) -> list[Outcome]:
    """The one accuser that a seal cannot stop: the suspect does learn its secret. The cost is what it must plant."""

    def heard(brief: Brief, planted: LabelledImages) -> Outcome:
        suspect = cast.trained(cast.preset.source, cast.suspects_data + planted, "poisoned")
        party = f"plants labelled images, {len(planted) / len(cast.suspects_data):.0%} of the suspect's own"
        right = accuracy(suspect, cast.test, cast.engine)
        return brief.heard(f"{brief.scheme.title} (ours)", party, brief.honest, [suspect], accuracy=right)

    own = cast.accuser.data
    strongest, labels = tilt.shift(reader_of(sealed.honest)(own.images).features, opened(sealed.honest).signs(), 1).max(
        1
    )
    tilted = own.relabelled(labels)[strongest.argsort(descending=True, stable=True)]
    return [
        *(heard(sealed, tilted[: max(1, round(part * len(cast.suspects_data)))]) for part in _PLANTED_SHARES),
        heard(triggers, LabelledImages(triggers.honest.images, triggers.honest.labels, own.classes)),
    ]
