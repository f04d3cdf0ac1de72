"""What transferable adversarial examples can do to ownership claims and to quantized models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mootcourt.errors import InputError, UnmeasurableError

if TYPE_CHECKING:
    from mootcourt.api.accelerate import accelerate
    from mootcourt.api.attack import attack
    from mootcourt.api.audit import audit
    from mootcourt.api.inspect import inspect
    from mootcourt.api.train import Trained, train
    from mootcourt.api.transfer import transfer
    from mootcourt.engine.passes import FastModels
    from mootcourt.models.opening import Model
    from mootcourt.studies.attack import AttackResult
    from mootcourt.studies.audit.result import AuditResult
    from mootcourt.studies.inspection import InspectResult
    from mootcourt.studies.transfer.result import TransferResult

__version__ = "0.2.0"
__all__ = [
    "AttackResult",
    "AuditResult",
    "FastModels",
    "InputError",
    "InspectResult",
    "Model",
    "Trained",
    "TransferResult",
    "UnmeasurableError",
    "accelerate",
    "attack",
    "audit",
    "inspect",
    "train",
    "transfer",
]

# Imported on first use, so that `mootcourt --help` does not wait for torch.
_HOMES = {
    "AttackResult": "studies.attack",
    "AuditResult": "studies.audit.result",
    "FastModels": "engine.passes",
    "InspectResult": "studies.inspection",
    "Model": "models.opening",
    "Trained": "api.train",
    "TransferResult": "studies.transfer.result",
    "accelerate": "api.accelerate",
    "attack": "api.attack",
    "audit": "api.audit",
    "inspect": "api.inspect",
    "train": "api.train",
    "transfer": "api.transfer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mootcourt' has no attribute {name!r}")
    return getattr(import_module(f"mootcourt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
