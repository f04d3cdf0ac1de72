"""How large a transfer study is. docs/transfer.md states the same counts."""

from dataclasses import dataclass
from typing import Any

AttackSettings = dict[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Preset:
    """Pairs hold the choice for grey images, and then for colour."""

    max_side: int
    max_training_images: int | None
    max_test_images: int | None
    architectures: tuple[tuple[str, ...], tuple[str, ...]]
    epochs: int | None  # The default is each recipe's own.
    least_steps: int
    images: int  # attacked for each source, in each repeat
    repeats: int
    attacks: tuple[str, ...]
    eps: tuple[float, float]
    settings: tuple[AttackSettings, AttackSettings]  # where they differ from an attack's defaults and `eps`


TRAINED_BITS = (1, 2, 4, 8, 12, 16)
POST_TRAINING_BITS = (4, 8)
BUDGET_FACTORS = (0.25, 0.5, 1, 2)
CONFIDENCES = (0.0, 5.0, 15.0, 30.0)

PRESETS = {
    "quick": Preset(
        max_side=32,
        max_training_images=10_000,
        max_test_images=2000,
        architectures=(("mnist-a",), ("vgg-small",)),
        epochs=5,
        least_steps=300,
        images=100,
        repeats=1,
        attacks=("fgsm", "pgd", "mi-di", "jsma", "uap", "cw", "boundary"),
        eps=(0.1, 8 / 255),
        settings=(
            {
                "jsma": {"theta": 1.0, "gamma": 0.1},
                "uap": {"eps": 0.2, "inner_eps": 0.05, "steps": 10},
                "cw": {"searches": 3},
            },
            {"uap": {"eps": 16 / 255, "steps": 10}, "cw": {"searches": 3}},
        ),
    ),
    # Their Table 2. One iteration of their Boundary attack is 40 queries.
    "paper": Preset(
        max_side=224,
        max_training_images=None,
        max_test_images=None,
        architectures=(
            ("mnist-a", "mnist-b", "mnist-c"),
            ("resnet20-preact", "resnet32-preact", "resnet44-preact", "cifar-a"),
        ),
        epochs=None,
        least_steps=0,
        images=1000,
        repeats=3,
        attacks=("fgsm", "mi-di", "jsma", "uap", "cw", "boundary"),
        eps=(0.25, 0.05),
        settings=(
            {
                "jsma": {"theta": 1.0, "gamma": 0.1},
                "uap": {"eps": 0.6, "inner_eps": 0.1},
                "cw": {"steps": 25},
                "boundary": {"steps": 600, "grain": 1},
            },
            {
                "jsma": {"theta": 0.3, "gamma": 0.05},
                "uap": {"eps": 0.1, "inner_eps": 0.01},
                "cw": {"steps": 25},
                "boundary": {"steps": 480, "grain": 1},
            },
        ),
    ),
}
