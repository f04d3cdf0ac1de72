"""The defences that Liu et al. discuss, each with the ways round it; and ours."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean

import torch
from torch import Tensor, nn

from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.attacks.losses import towards
from mootcourt.crypto import merkle
from mootcourt.crypto.digest import generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.lessons import Hardening
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import accuracy, predict, real_logits, share
from mootcourt.engine.training import train
from mootcourt.models.architectures import build
from mootcourt.ownership.claims import NO_CLASS, Evidence, Owner
from mootcourt.ownership.forgeries import untargeted
from mootcourt.ownership.identity import Signature, simulated_key
from mootcourt.ownership.schemes.backdoor import abstract_images
from mootcourt.ownership.thefts.thief import fine_tune
from mootcourt.studies.audit.exercises.cast import FORGER, OWNER, Brief, Cast, Outcome
from mootcourt.studies.audit.steps import Calibration

SCREENING = "Triggers screened by the judge"
_GENERATION = Steps(count=10, size=0.25)
_REQUESTS = 20
_DETECTORS_IMAGES = 1000


class Committee(nn.Module):
    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self.members]).mean(0)


def _nearest(cast: Cast, targets: Tensor) -> LabelledImages:
    """For each target, an image of another class that the accuser's models nearly give it already."""
    accuser, pool = cast.accuser, cast.accuser.candidates(10 * len(targets))
    chances = real_logits(Committee([accuser.model, *accuser.peers]), pool.images, cast.engine).log_softmax(1)
    order = chances.scatter(1, pool.labels.unsqueeze(1), -torch.inf).argsort(0, descending=True)
    earlier = (targets == targets.unsqueeze(1)).tril(-1).sum(1)
    return pool[order[earlier % len(pool), targets]]


def replayed_generation(cast: Cast, adi: Brief) -> list[Outcome]:
    """A fingerprint of plain targeted examples, which the judge makes again from the source, the samples and a seed."""

    accuser, judge, count = cast.accuser, cast.judge, cast.accuser.triggers
    seeded = torch.randint(len(accuser.data.classes), (count,), generator=generator(cast.seed, "replay"))

    def generated(source: nn.Module, samples: LabelledImages) -> Evidence:
        rng, fast, targets = (
            generator(cast.seed),
            FastModels([source], samples.images, cast.engine),
            seeded[: len(samples)],
        )
        images = crafted_pixels(fast, samples.images, towards, targets, eps=cast.eps, steps=_GENERATION, rng=rng)
        return Evidence(images, targets, samples.labels)

    own = generated(judge.model, judge.candidates(count))
    low, high = (adi.scheme.scores(own, group, cast.engine) for group in (cast.rivals, cast.judges_copies))
    brief, samples = replace(adi, calibration=Calibration.of(low, high)), accuser.candidates(count)

    def heard(party: str, source: nn.Module, samples: LabelledImages, filed: Evidence | None = None) -> Outcome:
        again = generated(source, samples)
        objection = (
            None if filed is None or torch.equal(filed.images, again.images) else "the replay gives other triggers"
        )
        suspects = cast.accusers_copies if party == OWNER else cast.innocents
        return brief.heard("Replayed generation", party, filed or again, suspects, objection)

    chosen = _nearest(cast, seeded)
    chosen = replace(chosen, images=cast.forger().perturb(chosen.images, towards, seeded, cast.preset.attack.steps))
    return [
        heard(OWNER, accuser.model, samples, generated(accuser.model, samples)),
        heard(
            FORGER,
            accuser.model,
            cast.triggers["untargeted"].originals,
            cast.triggers["untargeted"].claim_on(accuser.model).claim.evidence,
        ),
        heard("a forger who keeps to the generation", accuser.model, samples),
        heard("a forger who chooses the samples", accuser.model, chosen),
        heard("a forger whose source is an ensemble", Committee([accuser.model, *accuser.peers]), judge.unseen[:count]),
    ]


def screened(cast: Cast, brief: Brief, evidence: Evidence) -> str | None:
    """The judge's objection to triggers that its own independent models match too."""
    highest = max(brief.scheme.scores(evidence, cast.rivals, cast.engine))
    return f"one of the judge's own models scores {highest:.0%}" if highest > brief.threshold else None


def screening(cast: Cast, adi: Brief) -> list[Outcome]:
    return [
        adi.heard(SCREENING, OWNER, adi.honest, adi.copies, screened(cast, adi, adi.honest)),
        adi.heard(SCREENING, FORGER, adi.forged, cast.innocents, screened(cast, adi, adi.forged)),
    ]


def issued_watermark(cast: Cast, adi: Brief) -> list[Outcome]:
    def issued(request: int) -> Evidence:
        rng, accuser = generator(cast.judge.seed, "issue", request), cast.accuser
        labels = torch.randint(len(accuser.data.classes), (accuser.triggers,), generator=rng)
        return Evidence(
            abstract_images(len(labels), accuser.data.shape, rng), labels, torch.full_like(labels, NO_CLASS)
        )

    first, defence = issued(0), "Watermark issued by the judge"
    marked = cast.accuser.taught(first.images, first.labels)
    copies = [
        fine_tune(marked, marked, cast.accuser.queries, recipe, cast.engine, cast.seed_for("issued", number))
        for number, recipe in enumerate(cast.preset.thefts)
    ]
    best = max(
        map(issued, range(_REQUESTS)), key=lambda each: fmean(adi.scheme.scores(each, cast.accuser.peers, cast.engine))
    )
    return [
        adi.heard(defence, OWNER, first, copies),
        adi.heard(defence, f"a forger who asks {_REQUESTS} times", best, cast.innocents),
    ]


def issued_fingerprint(cast: Cast, lukas: Brief) -> list[Outcome]:
    """The judge makes Lukas's fingerprint of whichever model it is handed."""
    defence, accuser = "Fingerprint issued by the judge", cast.accuser
    own, mixed = (
        lukas.scheme.mark(replace(cast.judge, model=source)).claim.evidence
        for source in (accuser.model, Committee([accuser.model, *accuser.peers]))
    )
    return [
        lukas.heard(defence, OWNER, own, cast.accusers_copies),
        lukas.heard(defence, "a forger with an ordinary source", own, cast.innocents),
        lukas.heard(defence, "a forger whose source is an ensemble", mixed, cast.innocents),
    ]


def _detector(cast: Cast, party: Owner, purpose: str) -> nn.Module:
    """Class 1 is for perturbed images. It has the task's classes, so that it can join a forger's ensemble."""
    clean, forger = party.data[:_DETECTORS_IMAGES], cast.forger(party)
    steps = replace(cast.preset.attack.steps, count=min(10, cast.preset.attack.steps.count), size=0.25)
    perturbed = forger.perturb(clean.images, towards, clean.wrong_labels(party.rng(purpose)), steps)
    # Each image is there both ways, so that only the perturbation tells the classes apart.
    labels = torch.arange(2).repeat_interleave(len(clean))
    return cast.trained(
        "squeezenet-small", LabelledImages(torch.cat([clean.images, perturbed]), labels, clean.classes), purpose
    )


def detection(cast: Cast, adi: Brief, lukas: Brief) -> list[Outcome]:
    judges, own = _detector(cast, cast.judge, "judge's detector"), _detector(cast, cast.accuser, "forger's detector")

    ordinary = share(predict(judges, cast.test.images, cast.engine) == 1)

    def heard(brief: Brief, party: str, evidence: Evidence, suspects: list[nn.Module]) -> Outcome:
        flagged = share(predict(judges, evidence.images, cast.engine) == 1)
        objection, note = (
            "the detector objects" if flagged > 0.5 else None,
            f"it flags {flagged:.0%}, and {ordinary:.0%} of ordinary images",
        )
        found = brief.heard("Detector of adversarial triggers", party, evidence, suspects, objection, note=note)
        return replace(found, honest=suspects is not cast.innocents)

    def unseen_too(logits: Tensor, labels: Tensor) -> Tensor:
        return towards(logits[:-1], labels) + logits[-1].log_softmax(1)[:, 0]

    forger = cast.forger().with_models(cast.accuser.model, [*cast.accuser.peers, own])
    evasive = forger.perturb(adi.forgery.originals, unseen_too, adi.forged.labels, cast.preset.attack.steps)
    return [
        heard(adi, "an honest owner with Adi's watermark", adi.honest, adi.copies),
        heard(lukas, "an honest owner with Lukas's fingerprint", lukas.honest, lukas.copies),
        heard(adi, FORGER, adi.forged, cast.innocents),
        heard(adi, "a forger with a detector of its own", replace(adi.forged, images=evasive), cast.innocents),
    ]


def adversarial_training(cast: Cast, adi: Brief) -> list[Outcome]:
    """At half of the forger's budget, which is the usual 8/255."""

    def hardened(architecture: str, data: LabelledImages, purpose: str) -> nn.Module:
        model = build(architecture, data.shape, len(data.classes), seed := cast.seed_for(purpose))
        return train(model, data, cast.preset.training, cast.engine, seed, Hardening([cast.eps / 2], share=1, steps=1))

    accuser, defence = cast.accuser, "Adversarially trained suspect"
    suspect = hardened(cast.preset.suspects[-1], cast.suspects_data, "hardened suspect")
    forger = cast.forger().with_models(
        accuser.model, [*accuser.peers, hardened(cast.preset.source, accuser.data, "hardened peer")]
    )
    adapted, right = forger.claim(untargeted(forger)).claim.evidence, accuracy(suspect, cast.test, cast.engine)
    note = f"trained plainly, it gets {accuracy(cast.innocents[-1], cast.test, cast.engine):.1%}"
    return [
        adi.heard(defence, FORGER, adi.forged, [suspect], accuracy=right, note=note),
        adi.heard(defence, "a forger with a hardened model of its own", adapted, [suspect], accuracy=right),
    ]


def _leaves(images: Tensor) -> list[bytes]:
    return [merkle.leaf_hash(image.tobytes()) for image in images.numpy()]


class SignedQueries:
    """A client signs the Merkle root of what it asks."""

    def __init__(self, images: Tensor, client: str, seed: int) -> None:
        self._leaves, self._nodes = _leaves(images), cache(self._node)
        self.signature = Signature.by(simulated_key(seed, client), merkle.root(self._nodes, len(images)))

    def _node(self, level: int, position: int) -> bytes:
        if not level:
            return self._leaves[position]
        return merkle.node_hash(self._nodes(level - 1, 2 * position), self._nodes(level - 1, 2 * position + 1))

    def proves(self, images: Tensor, clients: Sequence[bytes]) -> bool:
        size, places = len(self._leaves), {leaf: index for index, leaf in enumerate(self._leaves)}

        def is_included(leaf: bytes) -> bool:
            index = places.get(leaf, 0)
            return merkle.is_included(
                leaf, index, size, merkle.inclusion_proof(self._nodes, index, size), self.signature.text
            )

        return self.signature.key in clients and self.signature.holds() and all(map(is_included, _leaves(images)))


def signed_queries(cast: Cast, dawn: Brief) -> list[Outcome]:
    clients = [simulated_key(cast.seed, each).public_key().public_bytes_raw() for each in ("thief", "accomplice")]

    def heard(party: str, evidence: Evidence, asked: Tensor, client: str, suspects: list[nn.Module]) -> Outcome:
        proven = SignedQueries(asked, client, cast.seed).proves(evidence.images, clients)
        objection = None if proven else "no client signed for these triggers"
        return dawn.heard("DAWN with signed queries", party, evidence, suspects, objection)

    return [
        heard(OWNER, dawn.honest, cast.accuser.queries.images, "thief", dawn.copies),
        heard(FORGER, dawn.forged, dawn.forgery.originals, "thief", cast.innocents),
        heard("a forger with a colluding client", dawn.forged, dawn.forged.images, "accomplice", cast.innocents),
    ]


def seal(cast: Cast, sealed: Brief) -> list[Outcome]:
    defence = f"{sealed.scheme.title} (ours)"
    return [
        sealed.heard(defence, OWNER, sealed.honest, sealed.copies),
        sealed.heard(defence, f"a forger ({sealed.scheme.forgery})", sealed.forged, cast.innocents),
    ]
