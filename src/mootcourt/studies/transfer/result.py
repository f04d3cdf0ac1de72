"""What a transfer study found. docs/formats.md describes it. None stands for a figure that could not be measured."""

from dataclasses import dataclass
from typing import Any, Literal

from mootcourt.studies.records import StudyResult


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """Rows are sources and columns are targets."""

    adversarial_accuracy: list[list[float | None]]
    images: list[list[int]]  # that both models got right, over all repeats
    unanswered: list[list[int]]  # such images that a remote target then gave no answer for; not in `images`
    interval: list[list[list[float] | None]]
    sd: list[list[float | None]]  # over repeats


@dataclass(frozen=True, kw_only=True)
class Attribution:
    """Adversarial accuracy under examples made on one architecture's float model."""

    white_box: float
    retrained: float
    quantized: float  # the mean over the DoReFa models
    layout: float | None
    post_training: float | None
    # The parts of `quantized − white_box`.
    from_retraining: float
    from_quantization: float


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """From each source's own family, the adversarial accuracy of a target outside it; and how that fared."""

    estimate: list[float | None]
    interval: list[list[float] | None]
    pairs: int
    mean_error: float | None
    rank_correlation: float | None
    coverage: float | None


@dataclass(frozen=True, kw_only=True)
class AttackFigures(Matrix):
    settings: dict[str, Any]
    row_average: list[float | None]
    row_average_off_diagonal: list[float | None]
    attempted: list[int]
    succeeded: list[int]
    distortion: list[dict[str, float] | None]
    controls: Matrix  # Its columns are the control models.
    noise: Matrix
    variants: dict[str, Matrix]
    attribution: dict[str, Attribution]
    prediction: Prediction


@dataclass(frozen=True, kw_only=True)
class Sweep(Matrix):
    """Examples made on the first model. Its rows are the values of one setting."""

    setting: str
    values: list[float]


@dataclass(frozen=True, kw_only=True)
class ModelDetails:
    name: str
    family: str
    kind: str
    bits: int | None
    clean_accuracy: float
    beats_chance: bool


@dataclass(frozen=True, kw_only=True)
class Pair:
    attack: str
    source: str
    target: str
    adversarial_accuracy: float
    images: int


@dataclass(frozen=True, kw_only=True)
class Gate:
    outcome: Literal["passed", "failed", "unmeasured"]
    reasons: list[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str
    given_models: list[str]  # digests
    architectures: list[str]
    controls: list[str]  # the architectures that have trained controls, unless all have
    bits: list[int]
    epochs: int | None
    attacks: dict[str, dict[str, Any]]
    images: int
    repeats: int
    matrices_only: bool
    seed: int
    precision: str


@dataclass(frozen=True, kw_only=True)
class TransferResult(StudyResult):
    study: str = "transfer"
    settings: Settings
    models: list[str]
    clean_accuracy: list[float]
    model_details: list[ModelDetails]
    controls: list[ModelDetails]
    attacks: dict[str, AttackFigures]
    worst: Pair | None  # the lowest adversarial accuracy between two different models
    sweeps: dict[str, Sweep]
    gradient_cosine: list[list[float | None]]
    quantization_shift: dict[str, list[dict[str, float]]]
    gate: Gate | None = None
