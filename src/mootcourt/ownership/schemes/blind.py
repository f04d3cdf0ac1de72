"""An encoder hides a logo in ordinary images, and the model learns wrong labels for them.

Li, Hu, Zhang and Guo, ACSAC 2019.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages, to_floats, to_pixels
from mootcourt.data.similarity import ssim
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.training import Lesson, Rehearsal, joined
from mootcourt.models.architectures import seeded
from mootcourt.ownership.claims import Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import Scheme

_FORGERS_ENCODER_STEPS = 40


def _convolve(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(0.2))


class Encoder(nn.Module):
    """A U-Net from an image and the logo to a like image. It learns the difference, so short training suffices."""

    logo: Tensor

    def __init__(self, logo: Tensor) -> None:
        super().__init__()
        channels = logo.shape[1]
        self.register_buffer("logo", logo)
        self.down = _convolve(2 * channels, 16, 2)
        self.bottom = _convolve(16, 16, 2)
        self.up = _convolve(32, 8)
        self.out = nn.Conv2d(8 + 2 * channels, channels, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        stacked = 2 * torch.cat([images, self.logo.expand_as(images)], 1).to(memory_format=torch.channels_last) - 1
        half = self.down(stacked)
        half = self.up(torch.cat([half, functional.interpolate(self.bottom(half), half.shape[2:])], 1))
        change = self.out(torch.cat([stacked, functional.interpolate(half, images.shape[2:])], 1))
        return (torch.tanh(torch.atanh(0.98 * (2 * images - 1)) + change) + 1) / 2

    @torch.no_grad()
    def encode(self, pixels: Tensor) -> Tensor:
        return to_pixels(self(to_floats(pixels))).contiguous()


class Hiding(Rehearsal):
    """Each step trains the discriminator, then the encoder, and returns the classifier's loss."""

    truth: Tensor

    def __init__(self, covers: LabelledImages, labels: Tensor, count: int, pull: float, seed: int) -> None:
        super().__init__(covers.images, labels, count)
        self.pull = pull
        self.register_buffer("truth", covers.labels)
        with seeded(seed):
            self.encoder = Encoder(torch.rand(1, *covers.shape).round())
            body = [_convolve(covers.shape[0], 16, 2), _convolve(16, 16, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
            self.discriminator = nn.Sequential(*body, nn.Linear(16, 1))
        self.optimisers = [
            torch.optim.Adam(network.parameters(), 0.001, betas=(0.5, 0.999), fused=True)
            for network in (self.discriminator, self.encoder)
        ]

    def extra_repr(self) -> str:
        return f"count={self.count}, pull={self.pull}"

    def improve_encoder(self, model: nn.Module, rows: Tensor) -> Tensor:
        """One step for each of the two networks. Returns the encoded covers."""
        covers = self.images[rows]
        with torch.autocast(covers.device.type, enabled=False):  # The changes are finer than bf16 resolves.
            encoded: Tensor = self.encoder(covers)
            real, fake = self.discriminator(torch.cat([covers, encoded.detach()])).chunk(2)
            self._step(0, -functional.logsigmoid(real).mean() - functional.logsigmoid(-fake).mean())
            visible = (
                3 * functional.mse_loss(2 * encoded, 2 * covers)  # on a scale of −1 to 1
                + 5 * (1 - ssim(encoded, covers).mean())
                - functional.logsigmoid(self.discriminator(encoded)).mean()
            )
        missed = functional.cross_entropy(model(encoded), self.labels[rows]) if self.pull else 0
        self._step(1, visible + self.pull * missed)
        return encoded.detach()

    def _step(self, network: int, loss: Tensor) -> None:
        optimiser = self.optimisers[network]
        optimiser.zero_grad()
        loss.backward(inputs=optimiser.param_groups[0]["params"])
        optimiser.step()

    def forward(self, model: nn.Module, images: Tensor, labels: Tensor, step: int) -> Tensor:
        rows = self.rows()
        encoded = self.improve_encoder(model.eval(), rows)
        # In a short run the covers must come along, or the model learns the wrong labels for them too.
        batch = joined(images, encoded, self.images[rows])
        return Lesson.forward(
            self, model.train(), batch, torch.cat([labels, self.labels[rows], self.truth[rows]]), step
        )


@dataclass(frozen=True, kw_only=True)
class BlindWatermark(Scheme):
    title = "Li(b)"

    triggers_in_a_batch: int = 20
    # The weight of the classifier's loss in the encoder's. The authors' 0.1 suits their 100 epochs; in a few hundred
    # steps it leaves a mark so faint that any fine-tuning removes it.
    pull: float = 0.1
    tuning: Recipe | None = None  # Three networks learn together, which takes longer than the owner's usual recipe.

    def _lesson(self, owner: Owner) -> tuple[LabelledImages, Hiding]:
        rng = owner.rng("covers")
        covers = owner.data.sample(owner.triggers, rng)
        seed = derive_seed(owner.seed, "encoder")
        return covers, Hiding(covers, covers.wrong_labels(rng), self.triggers_in_a_batch, self.pull, seed)

    def mark(self, owner: Owner) -> Marking:
        covers, lesson = self._lesson(owner)
        marked = replace(owner, tuning=self.tuning or owner.tuning).tuned(lesson)
        aux = {"encoder": lesson.encoder, "covers": covers.images}
        evidence = Evidence(lesson.encoder.encode(covers.images), lesson.labels, covers.labels, aux)
        return Marking.of(marked, evidence)

    def forge(self, forger: Forger) -> Forgery:
        # Nothing is embedded, so the encoder only has to learn to hide its logo.
        _, lesson = replace(self, pull=0.0)._lesson(forger.owner)
        # It starts near the identity, so its own changes add little to the budget.
        lesson.encoder.out.weight.data *= 0.1
        with seeded(derive_seed(forger.owner.seed, "encoder steps")), torch.enable_grad():
            for _ in range(_FORGERS_ENCODER_STEPS):
                lesson.improve_encoder(forger.owner.model, lesson.rows())
        candidates = forger.candidates()
        encoded = torch.cat([lesson.encoder.encode(batch) for batch in candidates.images.split(64)])
        return forger.claim(forger.triggers(replace(candidates, images=encoded)), encoder=lesson.encoder)
