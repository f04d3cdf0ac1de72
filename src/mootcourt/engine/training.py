"""The one training loop. Marks and thefts are lessons given to it."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages, to_floats
from mootcourt.engine.folding import in_layout
from mootcourt.engine.passes import as_written
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.errors import UnmeasurableError
from mootcourt.models.architectures import build, seeded
from mootcourt.models.copies import copied, moved
from mootcourt.models.quantizers import settle_weights
from mootcourt.models.served import layers_of
from mootcourt.store.cache import Cache
from mootcourt.store.versions import cache_key

CHECKPOINT_SECONDS = 20.0


class Lesson(nn.Module):
    """The loss of one step. Subclasses add batches or terms, and keep what they learn in parameters and buffers.

    A lesson with networks of its own steps them in `forward`, and lists their optimisers so that they are saved.
    Random draws use torch's global generators, which the loop seeds.
    """

    def __init__(self) -> None:
        super().__init__()
        self.optimisers: list[torch.optim.Optimizer] = []

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        return functional.cross_entropy(model(images), labels)


class Rehearsal(Lesson):
    """Adds `count` of the given images to every batch, without augmentation."""

    images: Tensor
    labels: Tensor

    def __init__(self, images: Tensor, labels: Tensor, count: int) -> None:
        super().__init__()
        self.register_buffer("images", to_floats(images))
        self.register_buffer("labels", labels)
        self.count = min(count, len(labels))

    def extra_repr(self) -> str:
        return f"count={self.count}"

    def rows(self) -> Tensor:
        return torch.randperm(len(self.labels))[: self.count]

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        rows = self.rows()
        return super().forward(model, joined(images, self.images[rows]), torch.cat([labels, self.labels[rows]]), step)


def joined(batch: Tensor, *extra: Tensor) -> Tensor:
    """`batch` followed by more images, in the layout of `batch`."""
    layout = torch.channels_last if batch.stride(1) == 1 else torch.contiguous_format
    return torch.cat([batch, *extra]).to(memory_format=layout)


def train(
    model: nn.Module,
    data: LabelledImages,
    recipe: Recipe,
    engine: Engine,
    seed: int,
    lesson: Lesson | None = None,
    on_epoch: Callable[[int, int], None] = lambda done, total: None,
) -> nn.Module:
    """Train a copy of `model` and return it on the CPU, in evaluation mode. The lesson changes in place."""
    lesson = Lesson() if lesson is None else lesson
    checkpoints = engine.checkpoints and engine.checkpoints.here()
    key = cache_key(train, model, data, recipe, engine, seed, lesson)
    engine = as_written(layers_of(model), data.images, engine)
    model = in_layout(moved(copied(layers_of(model)), engine.device), engine).train()
    if recipe.optimiser == "relative":  # It serves the user's models, which are kept frozen.
        model.requires_grad_(True)
    lesson.to(engine.device).train()
    optimiser = recipe.optimiser_for(model)
    stateful: list[Any] = [model, lesson, optimiser, *lesson.optimisers]
    images, labels = data.images.to(engine.device), data.labels.to(engine.device)
    epochs, steps = recipe.epochs_for(len(data)), recipe.steps_in_epoch(len(data))
    mixed = torch.autocast(torch.device(engine.device).type, torch.bfloat16, enabled=engine.precision == "bf16")
    repeatable = torch.backends.cudnn.flags(enabled=True, deterministic=True)

    saved_at = time.monotonic()
    with repeatable, torch.enable_grad():
        for epoch in range(_resume(checkpoints, key, stateful), epochs):
            # Seeding each epoch afresh makes a resumed run repeat an unbroken one exactly.
            with seeded(derive_seed(seed, "epoch", epoch), engine.device):
                for step, (batch, answers) in enumerate(_batches(images, labels, recipe), epoch * steps):
                    for group in optimiser.param_groups:
                        group["lr"] = group.get("scale", 1) * recipe.rate_at((step + 0.5) / (epochs * steps))
                    with mixed:
                        loss = lesson(model, batch.to(memory_format=engine.layout), answers, step)
                    optimiser.zero_grad()
                    loss.backward()
                    optimiser.step()
            if not loss.isfinite():
                raise UnmeasurableError(f"training diverged in epoch {epoch + 1} at a rate of {recipe.rate}")
            if checkpoints and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                checkpoints.save(key, (epoch + 1, [part.state_dict() for part in stateful]))
                saved_at = time.monotonic()
            on_epoch(epoch + 1, epochs)

    if checkpoints:
        checkpoints.discard(key)
    optimiser.zero_grad()
    lesson.cpu().eval()
    return moved(settle_weights(model), "cpu").eval()


def train_new(
    architecture: str, data: LabelledImages, recipe: Recipe, engine: Engine, seed: int, bits: int | None = None
) -> nn.Module:
    model = build(architecture, data.shape, len(data.classes), derive_seed(seed, "weights"), bits)
    return train(model, data, recipe, engine, seed)


def _resume(checkpoints: Cache | None, key: str, stateful: list[Any]) -> int:
    """Restore the last checkpoint, if there is one, and return the number of epochs that it covers."""
    epochs, states = 0, []
    if checkpoints:
        with suppress(KeyError):
            epochs, states = checkpoints.load(key)
    for part, state in zip(stateful, states, strict=False):
        part.load_state_dict(state)
    return epochs


def _batches(images: Tensor, labels: Tensor, recipe: Recipe) -> Iterator[tuple[Tensor, Tensor]]:
    # Batches of equal size: a last one of a single image would break batch norm.
    for rows in torch.randperm(len(labels)).to(labels.device).tensor_split(recipe.steps_in_epoch(len(labels))):
        batch = images[rows]
        if recipe.flip:
            batch[::2] = batch[::2].flip(3)  # The order is random, so this is a random half.
        batch = to_floats(batch)
        if recipe.shift:
            down, across = torch.randint(-recipe.shift, recipe.shift + 1, (2,)).tolist()
            batch = functional.pad(batch, (across, -across, down, -down), mode="replicate")
        yield batch, labels[rows]
