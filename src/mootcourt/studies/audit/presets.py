"""How large an audit is. docs/audit.md states the same counts."""

from dataclasses import dataclass, field, replace

from mootcourt.attacks.distances import BlindWalk, MinGD
from mootcourt.attacks.ifgsm import Steps
from mootcourt.court.schemes import SealedTilt, SealedTriggers
from mootcourt.data.images import Shape
from mootcourt.engine.recipes import CONSTANT, THIRDS, Recipe
from mootcourt.ownership.forging import Attack
from mootcourt.ownership.scheme import Scheme
from mootcourt.ownership.schemes import stamped
from mootcourt.ownership.schemes.backdoor import Backdoor
from mootcourt.ownership.schemes.blind import BlindWatermark
from mootcourt.ownership.schemes.boundary import NearBoundary
from mootcourt.ownership.schemes.clustered import Clustered
from mootcourt.ownership.schemes.conferrable import COPYING, Conferrable
from mootcourt.ownership.schemes.correlation import Correlation
from mootcourt.ownership.schemes.entangled import Entangled
from mootcourt.ownership.schemes.frontier import Frontier
from mootcourt.ownership.schemes.imitation import GuidedLogits
from mootcourt.ownership.schemes.keyed_answers import KeyedAnswers
from mootcourt.ownership.schemes.margins import LabelOnlyMargins, Margins
from mootcourt.ownership.schemes.message import Message
from mootcourt.ownership.schemes.mistakes import Mistakes
from mootcourt.ownership.schemes.null_embedding import NullEmbedding
from mootcourt.ownership.schemes.serial import Serial
from mootcourt.ownership.schemes.targeted import TargetedPrint
from mootcourt.ownership.schemes.verifier import MetaVerifier
from mootcourt.ownership.schemes.weighted import Weighted

PAPER_SCHEMES = ("adi", "jia", "li-b", "dawn", "lukas", "di")
# With their authors' settings.
SCHEMES: dict[str, Scheme] = {
    "adi": Backdoor(),
    "jia": Entangled(),
    "li-b": BlindWatermark(),
    "dawn": KeyedAnswers(),
    "lukas": Conferrable(),
    "di": Margins(),
    "di-blind-walk": LabelOnlyMargins(),
    "zhang-content": stamped.Content(),
    "zhang-noise": stamped.Noise(),
    "zhang-unrelated": stamped.Unrelated(),
    "li-a": NullEmbedding(),
    "guo": Message(),
    "namba": Weighted(),
    "xu": Serial(),
    "frontier-stitching": Frontier(),
    "blackmarks": Clustered(),
    "afa": GuidedLogits(),
    "ipguard": NearBoundary(),
    "metav": MetaVerifier(),
    "sac": Correlation(),
    "akh": Mistakes(),
    "fit-print": TargetedPrint(),
    "sealed": SealedTilt(),
    "sealed-triggers": SealedTriggers(),
}
ALIASES = {"zhang": ["zhang-content", "zhang-noise", "zhang-unrelated"], "zhao": ["afa"], "tilt": ["sealed"]}


@dataclass(frozen=True, kw_only=True)
class Preset:
    max_side: int
    max_images: int | None
    only_classes: tuple[str, ...] = ()  # where the data has them all
    source: str
    peers: tuple[str, ...]  # the accuser's other models
    suspects: tuple[str, ...]  # architectures that the accuser never uses
    judge_peers: tuple[str, ...]
    judge_independents: tuple[str, ...]
    # The timed trial runs these. On the small networks, bf16's gain is too near the timing noise to repeat.
    trial: tuple[str, ...] = ("resnet20",)
    training: Recipe
    tuning: Recipe
    thefts: tuple[Recipe, ...]
    queries: int | None  # how many of the source's training images a thief has labelled
    thiefs_other: str = "allconv-small"  # the architecture that a thief extracts into
    # Bits, for the league's quantized suspects.
    widths: dict[str, tuple[int, ...]] = field(
        default_factory=lambda: {"post-training": (8, 6, 4, 3, 2), "DoReFa": (4, 2, 1)}
    )
    triggers: int = 100
    attack: Attack
    sweep: tuple[int, ...]  # budgets, in 255ths
    schemes: dict[str, Scheme]


def _shortened(copying: Recipe, steps: int) -> dict[str, Scheme]:
    """For marking that lasts a few hundred steps, where the authors train for tens of epochs."""
    return SCHEMES | {
        "li-a": NullEmbedding(longer=2),
        "guo": Message(longer=2),
        "afa": GuidedLogits(steps=steps),
        "ipguard": NearBoundary(steps=5 * steps),
        "metav": MetaVerifier(copies=2, copying=copying, steps=2 * steps),
        "fit-print": TargetedPrint(copies=2, copying=copying, steps=steps),
    }


def _thefts(*rates: float, batch_size: int = 128) -> tuple[Recipe, ...]:
    return tuple(
        Recipe(epochs=5, rate=rate, schedule=CONSTANT, batch_size=batch_size, least_steps=100) for rate in rates
    )


def _transferring(count: int, size: float) -> Steps:
    return Steps(count=count, size=size, momentum=1.0, shift=1, blur=0.7)


_QUICK_COPYING = Recipe(epochs=2, rate=0.02, batch_size=64)

QUICK = Preset(
    max_side=32,
    max_images=12_600,
    source="vgg-small",
    peers=("lenet-small", "nin-small", "allconv-small"),
    suspects=("densenet-small", "squeezenet-small", "inception-small"),
    judge_peers=("lenet-small", "nin-small"),
    judge_independents=("vgg-small", "lenet-small", "nin-small"),
    training=Recipe(epochs=7, batch_size=64, least_steps=200),
    tuning=Recipe(epochs=1, rate=0.05, batch_size=64, least_steps=160),
    thefts=_thefts(0.01, 0.02, batch_size=64),
    queries=1500,
    attack=Attack(
        candidates=500, scouting=Steps(count=2, size=0.6, momentum=1.0, blur=0.7), steps=_transferring(10, 0.25)
    ),
    sweep=(8, 16, 32),
    schemes=_shortened(_QUICK_COPYING, 30)
    | {
        "li-b": BlindWatermark(pull=3.0, tuning=Recipe(epochs=1, batch_size=64, least_steps=240)),
        "namba": Weighted(longer=2),
        "xu": Serial(longer=2),
        "lukas": Conferrable(surrogates=2, copying=_QUICK_COPYING, references=2, candidates=200, steps=12),
        "di": Margins(images=300, embedding=MinGD(directions=2, steps=4, stride=40)),
        "di-blind-walk": LabelOnlyMargins(images=300, embedding=BlindWalk(directions=4, steps=5, stride=8)),
    },
)

STANDARD = Preset(
    max_side=32,
    max_images=60_000,
    source="vgg-small",
    peers=("lenet-small", "nin-small", "allconv-small", "inception-small", "mixer-small"),
    suspects=("resnet20", "mobilenet-small", "densenet-small"),
    judge_peers=("lenet-small", "nin-small", "allconv-small"),
    judge_independents=("vgg-small", "squeezenet-small", "inception-small", "lenet-small"),
    training=Recipe(epochs=14, shift=2, least_steps=600),
    tuning=Recipe(epochs=4, rate=0.05, shift=2, least_steps=300),
    thefts=_thefts(0.01, 0.02, batch_size=64),
    queries=5000,
    attack=Attack(
        candidates=1000, scouting=Steps(count=4, size=0.375, momentum=1.0, blur=0.7), steps=_transferring(30, 0.1875)
    ),
    sweep=(2, 4, 8, 16),
    schemes=_shortened(COPYING, 50)
    | {
        "li-b": BlindWatermark(pull=5.0, tuning=Recipe(epochs=8, shift=2, least_steps=600)),
        "lukas": Conferrable(surrogates=3, references=3, candidates=300, steps=30),
        "di": Margins(images=500, embedding=MinGD(directions=3, steps=6, stride=10)),
        "di-blind-walk": LabelOnlyMargins(images=500, embedding=BlindWalk(directions=4, steps=10, stride=5)),
    },
)

PAPER = Preset(
    max_side=224,
    max_images=None,
    # Of ImageNet: goldfish, vulture, box turtle, clumber, tabby, cheetah, bassoon, cliff dwelling, wing and dough.
    only_classes=tuple(
        f"n0{number}"
        for number in (1443537, 1616318, 1669191, 2101556, 2123045, 2130308, 2804610, 3042490, 4592741, 7860988)
    ),
    source="wrn-28-10",
    peers=("wrn-28-10",) * 10,
    suspects=("resnet34",),
    judge_peers=("wrn-28-10",) * 5,
    judge_independents=("wrn-28-10", "resnet34", "resnet18", "vgg13"),
    trial=("wrn-28-10",) * 11,
    training=Recipe(epochs=60, schedule=THIRDS, shift=4, flip=True),
    tuning=Recipe(epochs=60, schedule=THIRDS, shift=4, flip=True),
    thefts=_thefts(0.01, 0.03, 0.1),
    queries=None,
    thiefs_other="resnet34",
    widths={"post-training": (8, 6, 4, 3, 2), "DoReFa": (8, 4, 2, 1)},
    attack=Attack(candidates=1000, steps=Steps(count=100, size=1.5 / 16)),
    sweep=(2, 4, 8, 16),
    schemes=SCHEMES,
)

_PAPER_ON_LARGE_IMAGES = replace(
    PAPER,
    source="resnet18",
    peers=("resnet18",) * 8,
    suspects=("vgg13",),
    judge_peers=("resnet18",) * 5,
    judge_independents=("resnet18", "resnet34", "vgg13"),
    thiefs_other="vgg13",
    trial=("resnet18",) * 9,
    training=replace(PAPER.training, rate=0.01),
    tuning=replace(PAPER.tuning, rate=0.01),
    thefts=_thefts(0.001, 0.003, 0.01),
    attack=Attack(candidates=500, steps=Steps(count=50, size=1.5 / 16)),
    schemes=SCHEMES | {"jia": Entangled(kappa=23.0)},
)

_PAPER_ON_FACES = replace(
    _PAPER_ON_LARGE_IMAGES,
    training=replace(PAPER.training, epochs=10),
    tuning=replace(PAPER.tuning, epochs=10),
    thefts=PAPER.thefts,
    schemes=SCHEMES | {"adi": Backdoor(triggers_in_a_batch=2), "jia": Entangled(kappa=0.23)},
)

PRESETS = {"quick": QUICK, "standard": STANDARD, "paper": PAPER}


def fitted(preset: Preset, shape: Shape, classes: int) -> Preset:
    """The paper has settings for CIFAR-10, for ImageNet, and for one attribute of CelebA."""
    if preset is not PAPER or max(shape[1:]) <= 64:
        return preset
    return _PAPER_ON_FACES if classes == 2 else _PAPER_ON_LARGE_IMAGES
