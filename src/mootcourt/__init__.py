"""Audit model-ownership schemes against false claims made of transferable adversarial examples."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mootcourt.errors import InputError, UnmeasurableError

if TYPE_CHECKING:
    from mootcourt.api.accelerate import accelerate
    from mootcourt.api.audit import audit
    from mootcourt.api.train import Trained, train
    from mootcourt.engine.passes import FastModels
    from mootcourt.studies.audit.result import AuditResult

__version__ = "0.1.0"
__all__ = ["AuditResult", "FastModels", "InputError", "Trained", "UnmeasurableError", "accelerate", "audit", "train"]

# Imported on first use, so that `mootcourt --help` does not wait for torch.
_HOMES = {
    "AuditResult": "studies.audit.result",
    "FastModels": "engine.passes",
    "Trained": "api.train",
    "accelerate": "api.accelerate",
    "audit": "api.audit",
    "train": "api.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mootcourt' has no attribute {name!r}")
    return getattr(import_module(f"mootcourt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
