"""The transfer study's jobs."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.attacks.catalogue import Method
from mootcourt.attacks.losses import away_from
from mootcourt.attacks.run import Adversarial, distortion, noise_like, run_attack, shifted
from mootcourt.attacks.victim import Goal, Victim
from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import RealModel, accuracy_of, beats_chance, predict
from mootcourt.engine.settings import Engine
from mootcourt.models.conventions import NO_ANSWER
from mootcourt.models.copies import frozen_copy
from mootcourt.models.quantizers import Quantizer
from mootcourt.store.cache import Record

NOISE_IMAGES = 250
_PROBE_PIXELS = 200 * 3 * 32 * 32


@dataclass(frozen=True, eq=False)
class Answers(Record):
    accuracy: float
    # The test images that the model gets right. None count for a model at chance, which would look robust.
    usable: Tensor


@dataclass(frozen=True)
class Draw:
    """Repeats attack different images. The test part is shuffled already."""

    count: int
    repeat: int = 0
    repeats: int = 1

    def rows(self, usable: Tensor) -> Tensor:
        return usable.nonzero()[: self.count * self.repeats, 0][self.repeat :: self.repeats]

    def spare_rows(self, usable: Tensor) -> Tensor:
        """Images that no repeat attacks."""
        return self.rows(usable & (usable.cumsum(0) > self.count * self.repeats))


@dataclass(frozen=True, eq=False)
class Crafted(Record):
    rows: Tensor  # of the test part
    adversarial: Adversarial


@dataclass(frozen=True)
class Tally(Record):
    """For each target: of the images that it and the source both got right, how many it still does."""

    held: list[int]
    counted: list[int]
    unanswered: list[int]  # and so not counted


def answer(model: nn.Module, test: LabelledImages, engine: Engine) -> Answers:
    answers = predict(model, test.images, engine)
    return Answers(accuracy_of(answers, test.labels), (answers == test.labels) & beats_chance(answers, test.labels))


def nothing() -> Crafted | None:
    """From a source that lacks the access for an attack."""
    return None


def craft(
    method: Method, source: nn.Module, answers: Answers, test: LabelledImages, draw: Draw, engine: Engine, seed: int
) -> Crafted | None:
    rows = draw.rows(answers.usable)
    if not len(rows):
        return None
    victim = Victim(source, test.images, engine)
    return Crafted(rows, run_attack(method, victim, test.images[rows], Goal(test.labels[rows]), seed))


def _tally(
    images: Tensor,
    rows: Tensor,
    targets: list[nn.Module],
    answers: list[Answers],
    test: LabelledImages,
    engine: Engine,
    known: Mapping[int, Tensor],
) -> Tally:
    """`known` has the answers that some targets have given already, by their positions."""
    tally = Tally([], [], [])
    for position, (target, own) in enumerate(zip(targets, answers, strict=True)):
        both = own.usable[rows]
        truth, said = test.labels[rows[both]], known.get(position, torch.full_like(rows, NO_ANSWER))[both]
        said = RealModel(target, engine).completed(said, images[both])
        tally.held.append(int((said == truth).sum()))
        tally.counted.append(int((said != NO_ANSWER).sum()))
        tally.unanswered.append(len(said) - tally.counted[-1])
    return tally


def score(
    crafted: Crafted | None,
    targets: list[nn.Module],
    answers: list[Answers],
    test: LabelledImages,
    engine: Engine,
    source: int,
) -> Tally | None:
    if crafted is None:
        return None
    made = crafted.adversarial
    return _tally(made.images, crafted.rows, targets, answers, test, engine, {source: made.answers})


def score_noise(
    crafted: Crafted | None,
    targets: list[nn.Module],
    answers: list[Answers],
    test: LabelledImages,
    engine: Engine,
    seed: int,
) -> Tally | None:
    if crafted is None:
        return None
    rows = crafted.rows[:NOISE_IMAGES]
    noisy = noise_like(crafted.adversarial.images[:NOISE_IMAGES], test.images[rows], seed)
    return _tally(noisy, rows, targets, answers, test, engine, {})


def score_held_out(
    crafted: Crafted | None,
    targets: list[nn.Module],
    answers: list[Answers],
    test: LabelledImages,
    engine: Engine,
    source: Answers,
    draw: Draw,
) -> Tally | None:
    """A universal perturbation, on images that it was not fitted on."""
    if crafted is None or crafted.adversarial.perturbation is None:
        return None
    rows = draw.spare_rows(source.usable)
    moved = shifted(test.images[rows], crafted.adversarial.perturbation)
    return _tally(moved, rows, targets, answers, test, engine, {})


def summarise(repeats: list[Crafted | None], test: LabelledImages) -> tuple[int, int, dict[str, float] | None]:
    """On the source: the images attempted, the successes, and their sizes."""
    made = [each for each in repeats if each]
    if not made:
        return 0, 0, None
    success, images, answers = (
        torch.cat([getattr(each.adversarial, part) for each in made]) for part in ("success", "images", "answers")
    )
    return (
        int((answers != NO_ANSWER).sum()),
        int(success.sum()),
        distortion(images, test.images[torch.cat([each.rows for each in made])], success),
    )


def _probe_count(test: LabelledImages) -> int:
    return max(8, _PROBE_PIXELS // test.images[0].numel())


def gradient_cosines(models: list[nn.Module], test: LabelledImages, engine: Engine) -> list[list[float | None]]:
    """For each pair, the mean cosine between their input gradients, over images where both have one."""
    if not models:
        return []
    probe = test[: _probe_count(test)]
    slopes = []
    for model in models:
        try:
            slopes.append(FastModels([model], probe.images, engine).gradient(probe.images, away_from, probe.labels)[1])
        except RuntimeError:  # It can still be a target, or a source for attacks by queries.
            slopes.append(torch.zeros(probe.images.shape))
    units = functional.normalize(torch.stack(slopes).flatten(2).nan_to_num(0, 0, 0), dim=2, eps=1e-30)
    alive = units.any(2).float()
    totals, counts = torch.einsum("aid,bid->ab", units, units).tolist(), (alive @ alive.T).tolist()
    return [
        [total / count if count else None for total, count in zip(*row, strict=True)]
        for row in zip(totals, counts, strict=True)
    ]


@torch.no_grad()
def quantization_shift(model: nn.Module, crafted: Crafted | None, test: LabelledImages) -> list[dict[str, float]]:
    """What each activation quantizer, in order, makes of an attack.

    `moved` is the share of activations that land on another level. `gain` is the L2 size of the change after
    rounding over its size before: under 1 the quantizer absorbs the attack, and over 1 it amplifies it.
    """
    if crafted is None:
        return []
    layers: list[dict[str, float]] = []

    def measure(layer: Quantizer, given: tuple[Tensor, ...], made: Tensor) -> None:
        before, after = (torch.sub(*values.chunk(2)) for values in (given[0].clamp(layer.lowest, layer.highest), made))
        layers.append(
            {"moved": float((after != 0).float().mean()), "gain": float(after.norm() / before.norm().clamp(min=1e-30))}
        )

    model, count = frozen_copy(model), _probe_count(test) // 2
    for layer in model.modules():
        if isinstance(layer, Quantizer):
            layer.register_forward_hook(measure)
    model(to_floats(torch.cat([crafted.adversarial.images[:count], test.images[crafted.rows[:count]]])))
    return layers
