"""What every study's result holds."""

import platform
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from mootcourt import __version__
from mootcourt.data.images import LabelledImages
from mootcourt.engine.settings import Engine
from mootcourt.models.given import Description

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Inputs:
    name: str
    digest: str
    images: int
    shape: list[int]
    classes: list[str]
    parts: dict[str, int]
    duplicates_dropped: int = 0

    @classmethod
    def none(cls) -> "Inputs":
        return cls(name="no data", digest="none", images=0, shape=[], classes=[], parts={})

    @classmethod
    def of(
        cls, name: str, images: int, data: LabelledImages, parts: dict[str, LabelledImages], duplicates: int = 0
    ) -> "Inputs":
        """`data` holds those of the set's `images` that were read."""
        return cls(
            name=name,
            digest=data.content_digest,
            images=images - duplicates,
            shape=list(data.shape),
            classes=list(data.classes),
            parts={name: len(part) for name, part in parts.items()},
            duplicates_dropped=duplicates,
        )


def _versions() -> dict[str, str]:
    return {"mootcourt": __version__, "torch": str(torch.__version__), "python": platform.python_version()}


def describe(engine: Engine) -> dict[str, Any]:
    return {name: getattr(engine, name) for name in ("device", "precision", "channels_last", "batch_size")}


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    format: int = FORMAT
    study: str
    settings: Any
    inputs: Inputs
    given: list[Description] = field(default_factory=list)  # the user's own models
    versions: dict[str, str] = field(default_factory=_versions)
    engine: dict[str, Any]
    seconds: float  # of work over all jobs, whether done now or found in the cache
    seconds_by_stage: dict[str, float]
    exhibits: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)  # images, for the page

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        record = asdict(replace(self, exhibits={}))
        del record["exhibits"]
        return record
