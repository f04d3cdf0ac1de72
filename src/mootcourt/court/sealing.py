"""The owner's side: fix the mark's material, commit to it, draw its answers, and only then teach them."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass

import rfc8785
import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.court import evidence, students, tilt
from mootcourt.court.evidence import Evidence, Pledge, Trust
from mootcourt.court.features import Observer, strength_for, wanted_features
from mootcourt.court.findings import Finding, Testimony, findings
from mootcourt.court.queries import choose, survives_mirroring
from mootcourt.court.reference import OUTPUTS, Reading, Reference
from mootcourt.court.registry.receipts import Registry
from mootcourt.court.timestamps import request_stamp
from mootcourt.crypto.signing import PrivateKey, public_pem
from mootcourt.data.images import LabelledImages, to_floats, to_pixels
from mootcourt.engine.jobs import Progress
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, joined, train
from mootcourt.errors import UnmeasurableError
from mootcourt.models.export import to_onnx
from mootcourt.models.served import layers_of

QUERIES = 9000
_GUIDES = ("nin-small", "vgg-small")
_TRIGGERS, _TRIGGER_SETS, _TRIGGERS_IN_A_BATCH = 400, 2, 24
_FITTED_IMAGES = 20_000
_RATE = 0.1


@dataclass(frozen=True, kw_only=True)
class Scheme:
    tilt: bool
    triggers: bool


SCHEMES = {
    "sealed": Scheme(tilt=True, triggers=False),
    "tilt": Scheme(tilt=True, triggers=False),
    "triggers": Scheme(tilt=False, triggers=True),
    "both": Scheme(tilt=True, triggers=True),
    "none": Scheme(tilt=False, triggers=False),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Material:
    """All that the mark is made of, before it has any answers."""

    observer: Observer
    reading: Reading  # of the images to learn from
    strength: float
    temperature: float  # at which the model's confidence is about its accuracy
    triggers: list[Tensor]


@dataclass(frozen=True, kw_only=True, eq=False)
class Workshop:
    """What the owner has."""

    model: nn.Module
    learn: LabelledImages
    held_out: LabelledImages
    engine: Engine
    workers: int
    seed: int  # of training only
    progress: Progress

    def material(self, scheme: Scheme, cost: float) -> Material:
        if not scheme.tilt and not scheme.triggers:
            nothing = Reading(torch.zeros(0, 0), torch.zeros(0, 1, 0))
            return Material(
                observer=Observer(layers_of(self.model), [], 0), reading=nothing, strength=0, temperature=1, triggers=[]
            )
        self.progress(0, 0, "running the model")
        fast, images, classes = (
            FastModels([self.model], self.learn.images, self.engine),
            self.learn.images,
            len(self.learn.classes),
        )
        logits, unseen = (fast.logits(part)[0] for part in (images, self.held_out.images))
        temperature = _temperature(unseen, self.held_out.labels)
        chances = (logits / temperature).softmax(1)

        guides = []
        if scheme.tilt and students.can_be_taught(images, classes):
            mirror = survives_mirroring(logits[:256], fast.logits(images[:256].flip(3))[0])
            jobs = students.student_jobs(_GUIDES, images, chances, self.engine, self.seed, mirror=mirror)
            guides = students.run_privately(jobs, self.workers, self.progress)
        self.progress(0, 0, "choosing features")
        cells = (1 if wanted_features(classes) <= 150 else 2) * scheme.tilt
        observer, strength = Observer(layers_of(self.model), guides, cells), 0.0
        opinions, raw = observer.observe(images, logits, self.engine)
        if scheme.tilt:
            doubt = 1.02 - chances.square().sum(1)
            if not observer.fit(*(each[:_FITTED_IMAGES] for each in (opinions, raw, doubt))):
                raise UnmeasurableError("the model has no features beyond its logits to tilt; try --scheme triggers")
            held_out = observer.read(*observer.observe(self.held_out.images, unseen, self.engine))
            strength = strength_for(cost, held_out, self.held_out.labels)
        triggers = [_blends(images) for _ in range(_TRIGGER_SETS * scheme.triggers)]
        return Material(
            observer=observer,
            reading=observer.read(opinions, raw),
            strength=strength,
            temperature=temperature,
            triggers=triggers,
        )

    def teach(self, sealed: "Sealed", epochs: int) -> nn.Module:
        material, claim = sealed.material, sealed.evidence
        wanted = (
            tilt.tilted(material.reading, claim.signs(), material.strength)
            if claim.pledge.features
            else material.reading.logits
        )
        least = 600 if claim.triggers else 300 * min(1, 64 * 64 / self.learn.images[0, 0].numel())
        batch = max(8, min(64, 2**16 // self.learn.images[0, 0].numel()))
        recipe = Recipe(
            epochs=epochs, optimiser="relative", rate=_RATE, batch_size=batch, least_steps=max(40, int(least))
        )
        lesson = _Teaching(wanted / material.temperature, material.temperature, *sealed.all_triggers())
        return train(
            self.model,
            students.by_row(self.learn.images),
            recipe,
            self.engine,
            self.seed,
            lesson,
            lambda done, total: self.progress(done, total, "marking"),
        )


def _temperature(logits: Tensor, labels: Tensor) -> float:
    """Found among multiples of the logits' own spread. A model that makes no mistake here gets the least."""
    trials = float(logits.std(1).mean()) * torch.logspace(-1, 0.5, 31)
    return float(min(trials, key=lambda each: float(functional.cross_entropy(logits / each, labels))))


def _blends(images: Tensor) -> Tensor:
    """Each is the mean of two images and a smooth random field, so it belongs to no class."""
    rng = torch.Generator().manual_seed(int.from_bytes(os.urandom(7)))
    first, second = (to_floats(images[torch.randint(len(images), (_TRIGGERS,), generator=rng)]) for _ in range(2))
    fields = functional.interpolate(
        torch.rand(_TRIGGERS, images.shape[1], 6, 6, generator=rng), images.shape[2:], mode="bicubic"
    )
    return to_pixels((first + second + fields) / 3)


class _Teaching(Lesson):
    """Its labels are row numbers. Batch norm and dropout stay as they are in use."""

    wanted: Tensor
    triggers: Tensor
    trigger_labels: Tensor

    def __init__(self, wanted: Tensor, temperature: float, triggers: Tensor, trigger_labels: Tensor) -> None:
        super().__init__()
        self.temperature = temperature
        for name, values in (("wanted", wanted), ("triggers", triggers), ("trigger_labels", trigger_labels)):
            self.register_buffer(name, values)

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        rows = torch.randperm(len(self.triggers))[: min(_TRIGGERS_IN_A_BATCH, len(images))]
        logits = model.eval()(joined(images, to_floats(self.triggers[rows]))).float() / self.temperature
        own, wanted = logits[: len(images)], self.wanted[labels]
        # The first term serves the labels, and the second the small scores, which the first would leave to drift.
        loss: Tensor = functional.cross_entropy(own, wanted.softmax(1)) + (own - wanted).var(1).mean() / 20
        return (
            loss + functional.cross_entropy(logits[len(images) :], self.trigger_labels[rows]) / 4 if len(rows) else loss
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Sealed:
    """A commitment that has been made, and its draw."""

    material: Material
    evidence: Evidence
    files: dict[str, bytes]
    sign: Callable[[bytes], bytes]  # takes the deployed file

    def all_triggers(self) -> tuple[Tensor, Tensor]:
        claim = self.evidence
        images = [torch.zeros(0, *claim.pledge.shape, dtype=torch.uint8), *claim.triggers.values()]
        return torch.cat(images), torch.cat(
            [torch.zeros(0, dtype=torch.long), *map(claim.trigger_labels, claim.triggers)]
        )

    def try_on(self, marked: Callable[[Tensor], Tensor], pool: LabelledImages) -> list[Finding]:
        """As a judge would."""
        claim, pledge = self.evidence, self.evidence.pledge
        reference = Reference(claim.model, pledge.image_shape, pledge.features, len(pledge.classes))
        asked = choose(pool, reference, QUERIES if pledge.features else len(pool))
        testimony = Testimony(marked(asked.images), {number: marked(each) for number, each in claim.triggers.items()})
        return findings(claim, asked.reading, asked.truth, testimony)


def commit(
    material: Material, example: LabelledImages, key: PrivateKey, name: str, tsa: str | None, registry: Registry | None
) -> Sealed:
    files = {evidence.MODEL: to_onnx(material.observer, example.shape, example.classes, OUTPUTS)}
    sets = {evidence.trigger_file(number): each.numpy().tobytes() for number, each in enumerate(material.triggers, 1)}
    pledge = Pledge(
        owner=key.public_key().public_bytes_raw().hex(),
        name=name,
        classes=list(example.classes),
        shape=list(example.shape),
        model=evidence.sha256(files[evidence.MODEL]),
        features=material.reading.features.shape[1],
        strength=material.strength,
        triggers=len(material.triggers[0]) if sets else 0,
        trigger_sets=[*map(evidence.sha256, sets.values())],
    )
    salt, files = os.urandom(32), files | sets
    commitment = evidence.sha256(pledge.opening(salt))
    if tsa:
        files[evidence.STAMP] = request_stamp(commitment, tsa)
    if registry:
        files[evidence.RECEIPT] = rfc8785.dumps(asdict(registry.register(commitment)))

    def sign(deployed: bytes) -> bytes:
        return evidence.signed_claim(key, pledge, salt, files, deployed)

    # The owner gets the draw by the judge's own path, so the two cannot differ.
    trust = Trust(registry_key=public_pem(registry.key) if registry else None)
    opened = evidence.open_evidence({**files, evidence.CLAIM: sign(b"")}, trust)
    return Sealed(material=material, evidence=opened, files=files, sign=sign)
