"""The owner's work on its model: making the mark's material before the draw, and teaching the mark after it."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.court import head, students, tilt
from mootcourt.court.features import Observer, Tapped, affordable
from mootcourt.court.queries import survives_mirroring
from mootcourt.court.reference import Reading
from mootcourt.court.sealing import Material, Sealed
from mootcourt.crypto.digest import generator
from mootcourt.data.images import LabelledImages, Shape, to_floats
from mootcourt.engine.jobs import Progress
from mootcourt.engine.lessons import by_row
from mootcourt.engine.recipes import Recipe, depth_of
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Lesson, joined, train
from mootcourt.errors import UnmeasurableError
from mootcourt.models.served import layers_of

COST, EPOCHS = 0.01, 2
TRIGGERS, TRIGGER_SETS = 400, 2
_GUIDES = ("nin-small", "vgg-small")
_TRIGGERS_IN_A_BATCH = 48
_OVERSHOOT = 1.8
_SMALL_PIXELS = students.LARGEST_SIDE**2


@dataclass(frozen=True, kw_only=True)
class Marks:
    tilt: bool
    triggers: bool
    where_cheap: bool = False  # Triggers take hundreds of steps, which for large images is hours on a CPU.

    def for_images(self, shape: Shape) -> "Marks":
        return replace(self, triggers=False) if self.where_cheap and shape[1] * shape[2] > _SMALL_PIXELS else self

    def __bool__(self) -> bool:
        return self.tilt or self.triggers


SCHEMES = {
    "sealed": Marks(tilt=True, triggers=True, where_cheap=True),
    "tilt": Marks(tilt=True, triggers=False),
    "triggers": Marks(tilt=False, triggers=True),
    "both": Marks(tilt=True, triggers=True),
    "none": Marks(tilt=False, triggers=False),
}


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

    def material(self, marks: Marks, cost: float, secret: torch.Generator, *, guided: bool = True) -> Material:
        """`secret` makes the triggers."""
        images, classes = self.learn.images, len(self.learn.classes)
        teachable, model = marks.tilt and students.can_be_taught(images, classes), layers_of(self.model)
        head_only = marks.tilt and not teachable and head.can_hold_a_tilt(model, images)
        networks = [Tapped(model, classes, head_only=head_only)]
        if not marks:
            return Material(observer=Observer(networks), reading=Reading(torch.zeros(0, 0), torch.zeros(0, 1, 0)))
        self.progress(0, 0, "running the model")
        sights, unseen = ([networks[0].see(part, self.engine)] for part in (images, self.held_out.images))
        logits, temperature = sights[0][0], _temperature(unseen[0][0], self.held_out.labels)
        chances = (logits / temperature).softmax(1)

        if guided and teachable:
            mirror = survives_mirroring(logits[:256], networks[0].see(images[:256].flip(3), self.engine)[0])
            jobs = students.student_jobs(_GUIDES, images, chances, self.engine, self.seed, mirror=mirror)
            for guide in students.run_privately(jobs, self.workers, self.progress):
                networks.append(Tapped(guide, classes))
                sights.append(networks[-1].see(images, self.engine))
                unseen.append(networks[-1].see(self.held_out.images, self.engine))
        observer, strength = Observer(networks), 0.0
        if marks.tilt:
            self.progress(0, 0, "choosing features")
            if not (count := observer.fit(sights, 1.02 - chances.square().sum(1))):
                raise UnmeasurableError("the model has no features beyond its logits to tilt; try --scheme triggers")
            reading = observer.read(unseen)
            trials = torch.randn(8, count, classes, generator=generator(self.seed, "trial draws")).sign()
            tilts, most = reading.features @ trials / math.sqrt(count), float(logits.std(1).mean())
            strength = affordable(reading.logits, self.held_out.labels, tilts, cost, most)
        return Material(
            observer=observer,
            reading=observer.read(sights),
            cost=cost,
            strength=strength,
            temperature=temperature,
            triggers=[_triggers(self.learn.shape, secret) for _ in range(TRIGGER_SETS * marks.triggers)],
        )

    def teach(self, sealed: Sealed, epochs: int) -> nn.Module:
        material, claim, pixels = sealed.material, sealed.evidence, self.learn.images[0, 0].numel()
        start = self.model
        if material.observer.head_only:
            start = head.tilted(material.observer, sealed.signs, material.strength, self.learn.images)
            if not claim.triggers:
                return start
        wanted, overshoot = material.reading.logits, 1 if claim.triggers else _OVERSHOOT
        if claim.pledge.features:
            wanted = wanted + tilt.shift(material.reading.features, sealed.signs, overshoot * material.strength)
        recipe = Recipe(
            epochs=epochs,
            optimiser="relative",
            rate=(3 if claim.triggers else 1) / depth_of(self.model),
            batch_size=max(8, min(64, 2**16 // pixels)),
            least_steps=(400 if claim.triggers or pixels <= _SMALL_PIXELS else 20) * epochs,
        )
        marked = train(
            start,
            by_row(self.learn.images),
            recipe,
            self.engine,
            self.seed,
            _Teaching(wanted / material.temperature, material.temperature, *sealed.all_triggers),
            lambda done, total: self.progress(done, total, "marking"),
        )
        return marked if claim.triggers else self._within(material.cost, marked)

    @torch.no_grad()
    def _within(self, cost: float, marked: nn.Module) -> nn.Module:
        """How much of a tilt a model takes up varies. Moving its weights back towards the original's sets the cost."""
        original, test = layers_of(self.model), self.held_out
        before, after = (real_logits(each, test.images, self.engine) for each in (original, marked))
        share = affordable(before, test.labels, after - before, cost, 1)
        for own, start in zip(marked.parameters(), original.parameters(), strict=True):
            own.lerp_(start, 1 - share)
        return marked


def _temperature(logits: Tensor, labels: Tensor) -> float:
    """Found among multiples of the logits' own spread. A model that makes no mistake here gets the least."""
    trials = float(logits.std(1).mean()) * torch.logspace(-1, 0.5, 31)
    return float(min(trials, key=lambda each: float(functional.cross_entropy(logits / each, labels))))


def _triggers(shape: Shape, secret: torch.Generator) -> Tensor:
    """Random blocks of colour. They are far from any real image, so learning them disturbs little."""
    blocks = torch.randint(2, (TRIGGERS, shape[0], 8, 8), generator=secret, dtype=torch.uint8)
    return functional.interpolate(255 * blocks, shape[1:])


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
        # The first term serves the labels, and the second learns from every score of every image.
        loss: Tensor = functional.cross_entropy(own, wanted.softmax(1)) + (own - wanted).var(1).mean() / 2
        return loss + functional.cross_entropy(logits[len(images) :], self.trigger_labels[rows]) if len(rows) else loss
