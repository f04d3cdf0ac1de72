"""Our two sealed marks, as schemes that an audit can try beside the published ones.

They run the court's own steps, without its files and signatures. A study's salt and triggers come from its seed.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from mootcourt.attacks.losses import towards
from mootcourt.court import draw, evidence, tilt
from mootcourt.court.findings import Testimony, findings
from mootcourt.court.hearing import FOR_THE_CLASS_ORDER
from mootcourt.court.queries import Queries, choose
from mootcourt.court.reference import Reading
from mootcourt.court.sealing import QUERIES, Material, Sealed
from mootcourt.court.workshop import COST, EPOCHS, SCHEMES, TRIGGERS, Marks, Workshop
from mootcourt.crypto.digest import derive_secret, digest
from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.jobs import no_progress
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine
from mootcourt.models.served import batch_size
from mootcourt.ownership.claims import NO_CLASS, Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import Scheme
from mootcourt.ownership.thefts.thief import Thief

_THIEFS_COST = 0.02


def workshop_of(owner: Owner) -> Workshop:
    return Workshop(
        model=owner.model,
        learn=owner.data,
        held_out=owner.unseen,
        engine=owner.engine,
        workers=1,
        seed=owner.seed,
        progress=no_progress,
    )


def opened(filed: Evidence) -> evidence.Evidence:
    """The judge makes the draw again from all that is filed. The labels in it count for nothing."""
    aux, sets = filed.aux, [filed.images, *filed.aux["kept_back"]] * bool(len(filed.images))
    pledge = evidence.Pledge(
        owner="",
        name="",
        classes=list(aux["classes"]),
        shape=list(filed.images.shape[1:]),
        model=digest(aux["observer"]),
        features=aux["features"],
        strength=aux["strength"],
        triggers=len(filed.images),
        trigger_sets=[*map(digest, sets)],
    )
    return evidence.Evidence(
        pledge=pledge,
        commitment=evidence.sha256(opening := pledge.opening(aux["salt"])),
        seed=draw.seed_of(opening, b""),
        model=b"",
        deployed="",
        triggers=dict(enumerate(sets, 1)),
        registry_index=None,
        dates=[],
    )


def salted(filed: Evidence, seed: int, attempt: int) -> Evidence:
    return replace(filed, aux={**filed.aux, "salt": derive_secret(seed, "salt", attempt)})


def _filed(material: Material, data: LabelledImages, seed: int) -> Evidence:
    images, *kept_back = material.triggers or [data.images[:0].clone()]
    aux = {
        "observer": material.observer,
        "features": material.reading.features.shape[1],
        "strength": material.strength,
        "classes": data.classes,
        "kept_back": kept_back,
    }
    nothing = torch.full((len(images),), NO_CLASS)
    filed = salted(Evidence(images, nothing, nothing, aux), seed, 0)
    return replace(filed, labels=opened(filed).trigger_labels(1)) if len(images) else filed


def _marked(shop: Workshop, material: Material) -> Marking:
    filed = _filed(material, shop.learn, shop.seed)
    return Marking.of(shop.teach(Sealed(material=material, evidence=opened(filed)), EPOCHS), filed)


def reader_of(filed: Evidence) -> Callable[[Tensor], Reading]:
    @torch.no_grad()
    def read(images: Tensor) -> Reading:
        rows = [filed.aux["observer"](to_floats(each))[1] for each in images.split(batch_size(images.shape[1:]))]
        return Reading.unpacked(torch.cat(rows), filed.aux["features"], len(filed.aux["classes"]))

    return read


@dataclass(frozen=True, kw_only=True, eq=False)
class SealedMark(Scheme):
    """A score is the strongest test's, as a share of twice what the offline threshold asks."""

    marks: ClassVar[Marks]

    pool: LabelledImages | None = None  # the judge's

    def with_judges_images(self, pool: LabelledImages) -> Self:
        return replace(self, pool=pool)

    def threshold(self) -> float:
        return 0.5 - 1e-9  # To reach the court's threshold is enough.

    def mark(self, owner: Owner) -> Marking:
        shop = workshop_of(owner)
        return _marked(shop, shop.material(self.marks, COST, owner.rng("triggers")))

    def pledged(self, owner: Owner) -> Evidence:
        """A valid claim, whose mark no model has been taught."""
        material = workshop_of(owner).material(self.marks, COST, owner.rng("triggers"))
        return _filed(material, owner.data, owner.seed)

    def source_passes(self, score: float, threshold: float) -> bool:
        """The court's judge has only the unmarked model, and asks nothing of it."""
        return True

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        return self.scores(evidence, [model], engine)[0]

    def scores(self, evidence: Evidence, models: Sequence[nn.Module], engine: Engine) -> list[float]:
        return self.scores_of_each([evidence], models, engine)

    def scores_of_each(self, claims: Sequence[Evidence], models: Iterable[nn.Module], engine: Engine) -> list[float]:
        """For each model, its highest under any of `claims`, which differ only in their salts."""
        asked, drawn, scores = self.queries(claims[0]), [*map(opened, claims)], []
        for model in models:
            shown = {1: real_logits(model, claims[0].images, engine)} if drawn[0].triggers else {}
            testimony = Testimony(real_logits(model, asked.images, engine), shown)
            tests = [test for each in drawn for test in findings(each, asked.reading, asked.truth, testimony)]
            best = max(test.score / test.threshold for test in tests)
            scores.append(max(0.0, min(1.0, best / 2)))
        return scores

    def queries(self, filed: Evidence) -> Queries:
        assert self.pool is not None
        if self.marks.tilt:
            return choose(self.pool, reader_of(filed), QUERIES)
        return choose(self.pool[: 3 * FOR_THE_CLASS_ORDER], reader_of(filed), FOR_THE_CLASS_ORDER)


@dataclass(frozen=True, kw_only=True, eq=False)
class SealedTilt(SealedMark):
    title = "Sealed tilt"
    forgery = "grinding"
    takes_any_triggers = False
    marks = SCHEMES["tilt"]

    tries: int = 64

    def ground(self, filed: Evidence, owner: Owner, models: Sequence[nn.Module], tries: int) -> Evidence:
        """The salt, of so many, whose draw best fits `models` on the accuser's own images."""
        asked = choose(owner.data, reader_of(filed), QUERIES // 3)
        answers = (real_logits(each, asked.images, owner.engine) for each in models)
        related = torch.stack(
            [tilt.correlations(asked.reading, asked.truth, each, from_scores=True) for each in answers]
        )
        claims = (salted(filed, owner.seed, attempt) for attempt in range(tries))
        return max(claims, key=lambda each: tilt.score(related.sum(0), opened(each).signs()))

    def forge(self, forger: Forger) -> Forgery:
        """No image is the accuser's to choose, so it tries salts until the draw suits its own independent models."""
        owner = forger.owner
        filed = self.ground(self.pledged(owner), owner, owner.peers, self.tries)
        return Forgery(Claim(owner.model, filed), filed.images)


@dataclass(frozen=True, kw_only=True, eq=False)
class SealedTriggers(SealedMark):
    title = "Sealed triggers"
    forgery = "targeted"
    marks = SCHEMES["triggers"]

    def forge(self, forger: Forger) -> Forgery:
        """Draw labels for ordinary images, and attack towards them. The changed images then draw other labels."""
        owner = forger.owner
        clean = owner.data[torch.arange(TRIGGERS) % len(owner.data)]
        filed = replace(self.pledged(owner), images=clean.images, truth=clean.labels)
        labels = opened(filed).trigger_labels(1)
        images = forger.perturb(clean.images, towards, labels, forger.attack.steps)
        return Forgery(Claim(owner.model, replace(filed, images=images, labels=labels)), clean.images)


def own_tilt(thief: Thief) -> nn.Module:
    """A thief who knows this design marks the stolen model with a stronger tilt of its own."""
    held_out = len(thief.own) // 5
    shop = Workshop(
        model=thief.copy(),
        learn=thief.own[held_out:],
        held_out=thief.own[:held_out],
        engine=thief.engine,
        workers=1,
        seed=thief.seed,
        progress=no_progress,
    )
    material = shop.material(SCHEMES["tilt"], _THIEFS_COST, thief.rng(), guided=False)
    return _marked(shop, material).deployed
