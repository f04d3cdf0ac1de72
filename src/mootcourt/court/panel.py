"""The judge's independent models, on disk."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

from torch import nn

from mootcourt.court.evidence import sha256
from mootcourt.court.students import MOST_PIXELS, small_recipe
from mootcourt.crypto.digest import derive_seed, generator
from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import Job
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.errors import InputError, reading
from mootcourt.models.sources.onnx_file import from_content
from mootcourt.models.sources.opened import Opened, read_model_file

FORMAT = 1
INDEX = "panel.json"
SIZE, MAX_SIZE = 12, 200
_SMALL = ("vgg", "nin", "inception", "allconv", "densenet", "squeezenet")
_ARCHITECTURES = ("resnet20", *(f"{name}-small" for name in _SMALL))


@dataclass(frozen=True, kw_only=True)
class Member:
    name: str
    digest: str
    accuracy: float


def member_file(number: int) -> str:
    return f"member-{number}.onnx"


def training_jobs(
    count: int, data: LabelledImages, engine: Engine, seed: int, *, mirror: bool
) -> dict[str, Job[nn.Module]]:
    """By name. Each member has its own seed, and its own half of the images."""
    jobs, size = {}, min(-(-len(data) // 2), MOST_PIXELS // data.images[0, 0].numel())
    for number, architecture in enumerate(islice(cycle(_ARCHITECTURES), count), 1):
        part = data.sample(size, generator(seed, "member's images", number))
        recipe = small_recipe(part.images, mirror=mirror)
        jobs[f"{architecture} ({number})"] = Job(
            "training", train_new, architecture, part, recipe, engine, derive_seed(seed, "member", number)
        )
    return jobs


def open_panel(folder: Path) -> list[Opened]:
    with reading(folder / INDEX):
        if (folder / INDEX).stat().st_size > 2**22:
            raise ValueError("it is larger than 4 MiB")
        index = json.loads((folder / INDEX).read_bytes())
        if index["format"] != FORMAT:
            raise ValueError("a later mootcourt wrote it")
        members: Sequence[Member] = [Member(**each) for each in index["members"][:MAX_SIZE]]
    opened = []
    for number, member in enumerate(members, 1):
        with reading(path := folder / member_file(number)):
            if sha256(content := read_model_file(path)) != member.digest:
                raise InputError(f"{path} is not the model that {INDEX} lists")
            opened.append(replace(from_content(content, path.name), name=str(member.name)))
    return opened
