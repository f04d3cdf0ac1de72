"""The models in a transfer study: those of the matrix, and the controls, which are targets only."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from torch import nn

from mootcourt.attacks.catalogue import Method
from mootcourt.crypto.digest import derive_seed
from mootcourt.data.images import LabelledImages
from mootcourt.engine.estimate import effort, training_job
from mootcourt.engine.jobs import Job
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.models.post_training import quantize
from mootcourt.models.quantizers import FLOAT_BITS
from mootcourt.models.served import ACCESS
from mootcourt.studies.transfer.presets import POST_TRAINING_BITS

CALIBRATION_IMAGES = 500

Kind = Literal["given", "float", "dorefa", "post-training", "retrained", "layout"]


@dataclass(frozen=True, eq=False)
class Entrant:
    name: str
    family: str  # the model or architecture that it is a version of
    kind: Kind
    bits: int | None
    model: Job[nn.Module] | nn.Module
    engine: Engine  # to craft on it
    access: Sequence[str] = ACCESS  # It is a source for the attacks that need no more.
    needs_fp32: bool = False  # to decide as the real model does

    def engine_for(self, method: Method) -> Engine:
        exact = self.needs_fp32 and not method.reads_only_slopes
        return replace(self.engine, precision="fp32") if exact else self.engine


@dataclass(frozen=True)
class Lineup:
    models: list[Entrant]
    controls: list[Entrant]


def trained(
    recipes: dict[str, Recipe],
    widths: Sequence[int],
    controlled: Sequence[str],
    data: LabelledImages,
    engine: Engine,
    seed: int,
) -> Lineup:
    """Each architecture in float and at each width, and the controls of some; every one trained from scratch."""
    lineup = Lineup([], [])
    exact = replace(engine, precision="fp32")  # bf16's rounding would move activations between levels.
    for family, recipe in recipes.items():
        versions: list[tuple[str, Kind, int | None]] = [
            ("float", "float", None),
            *((f"{bits}-bit", "dorefa", bits) for bits in widths),
        ]
        if family in controlled:
            versions += [("retrained", "retrained", None), ("quantized layout", "layout", FLOAT_BITS)]
        entrants = []
        for label, kind, bits in versions:
            job = training_job(family, data, recipe, engine, derive_seed(seed, family, label), bits)
            entrants.append(
                Entrant(f"{family} {label}", family, kind, bits, job, exact if kind == "dorefa" else engine)
            )
        for bits in POST_TRAINING_BITS:
            job = Job("training", quantize, entrants[0].model, bits, data.images[:CALIBRATION_IMAGES].clone())
            job.taking(effort("answer", family, exact, CALIBRATION_IMAGES, bits=bits))
            entrants.append(Entrant(f"{family} post-training {bits}-bit", family, "post-training", bits, job, exact))
        lineup.models.extend(entrants[: 1 + len(widths)])
        lineup.controls.extend(entrants[1 + len(widths) :])
    return lineup
