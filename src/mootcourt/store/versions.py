"""The version of the code behind a cached value."""

from functools import cache
from pathlib import Path
from typing import Any

import torch

from mootcourt.crypto.digest import digest, qualified_name

# Imports point towards the start of this list, so code depends only on its own layer and the earlier ones.
LAYERS = (
    "crypto",
    "store",
    "data",
    "models",
    "engine",
    "attacks",
    "ownership",
    "court",
    "studies",
    "report",
    "api",
    "cli",
)

_PACKAGE = Path(__file__).parent.parent


@cache
def layer_version(layer: str) -> str:
    folders = LAYERS[: LAYERS.index(layer) + 1]
    sources = [path.read_bytes() for folder in folders for path in sorted((_PACKAGE / folder).rglob("*.py"))]
    return digest((str(torch.__version__), sources))


def _versioned_name(definition: Any) -> str:
    package, layer, *_ = qualified_name(definition).split(".")
    return qualified_name(definition) + (layer_version(layer) if package == "mootcourt" else "")


def cache_key(*inputs: object) -> str:
    """A digest of `inputs` and of all our code that the functions and classes among them can reach."""
    return digest(inputs, identify=_versioned_name)
