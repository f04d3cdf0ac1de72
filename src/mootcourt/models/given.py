"""A user's model, ready for use, and all that was found out about it."""

from dataclasses import dataclass, replace

from torch import Tensor, nn

from mootcourt.errors import InputError, UnmeasurableError
from mootcourt.models.sources.remote import Queries, Remote

NOT_SOUGHT = "it is only questioned"


@dataclass(frozen=True, kw_only=True)
class Description:
    """docs/formats.md describes it."""

    name: str
    form: str
    digest: str
    shape: list[int]
    layout: str
    range: list[float]
    mean: list[float]
    std: list[float]
    channel_order: str
    convention_from: str | None  # None where nothing said, and there were no images to try
    conventions_tried: dict[str, list[int]]  # for each, the images right and the images tried
    output: str
    classes: int
    quantization: str
    access: list[str]
    no_gradients_because: str | None
    agreement: list[int] | None  # the images on which our copy gives the runtime's label, and the images tried
    queries: Queries | None = None


@dataclass(frozen=True)
class Given:
    model: nn.Module  # from images in [0,1] to logits
    facts: Description
    identity: str  # a digest of the model and of how it is fed and read
    remote: Remote | None
    near_chance: str | None
    has_dead_gradients: bool
    rounds_coarsely: bool  # to 3 bits or fewer
    first_answers: Tensor  # to the first images of the probe

    @property
    def name(self) -> str:
        return self.facts.name

    def needs_fp32(self, *, only_slopes: bool = False, bits: int | None = None) -> bool:
        """Whether bf16 would harm an attack on it, or on its copy of that many `bits`.

        bf16 moves a quantized model's activations between levels. That changes its decisions, but its gradients
        serve as well unless it has under 4 bits.
        """
        if self.rounds_coarsely or bits in (2, 3):
            return True
        return not only_slopes and (bool(bits) or self.facts.quantization != "none")

    def described(self) -> Description:
        """With the queries so far."""
        return replace(self.facts, queries=replace(self.remote.queries)) if self.remote else self.facts

    def require_skill(self) -> None:
        """A model that ignores its input resists every attack and every claim."""
        if self.near_chance:
            raise UnmeasurableError(
                f"{self.name} cannot be studied: {self.near_chance}. Check the images (without --data, they are "
                "Fashion-MNIST), their labels and the order of its classes, and state its input with --range, "
                "--mean and --std; `mootcourt inspect` shows what was tried"
            )

    def require(self, level: str, user: str, alternatives: str) -> None:
        if level in self.facts.access:
            return
        reason = "it gives only labels" if level == "scores" else self.facts.no_gradients_because
        # A torch model that has no gradients is a finding. A file or a server that has none is a wrong request.
        kind = UnmeasurableError if self.has_dead_gradients or self.facts.form in ("module", "code") else InputError
        raise kind(f"{user} needs {level}, and {self.name} has none, as {reason}; {alternatives}")
