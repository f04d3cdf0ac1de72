"""What transferable adversarial examples can do to ownership claims and to quantized models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mootcourt.errors import InputError, NotApplicableError, UnmeasurableError

if TYPE_CHECKING:
    from mootcourt.api.accelerate import accelerate
    from mootcourt.api.attack import attack
    from mootcourt.api.audit import audit
    from mootcourt.api.claim import Seal, claim, disclose, seal
    from mootcourt.api.inspect import inspect
    from mootcourt.api.judge import judge
    from mootcourt.api.keys import keygen, serve
    from mootcourt.api.panel import compare, panel
    from mootcourt.api.record import verify
    from mootcourt.api.train import Trained, train
    from mootcourt.api.transfer import transfer
    from mootcourt.engine.passes import FastModels
    from mootcourt.engine.training import Lesson
    from mootcourt.models.opening import Model
    from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
    from mootcourt.ownership.forging import Forger
    from mootcourt.ownership.scheme import Scheme
    from mootcourt.studies.attack import AttackResult
    from mootcourt.studies.audit.result import AuditResult
    from mootcourt.studies.court import ClaimResult, CompareResult, PanelResult, Verdict, Verification
    from mootcourt.studies.inspection import InspectResult
    from mootcourt.studies.transfer.result import TransferResult

__version__ = "0.3.0"
__all__ = [
    "AttackResult",
    "AuditResult",
    "Claim",
    "ClaimResult",
    "CompareResult",
    "Evidence",
    "FastModels",
    "Forger",
    "Forgery",
    "InputError",
    "InspectResult",
    "Lesson",
    "Marking",
    "Model",
    "NotApplicableError",
    "Owner",
    "PanelResult",
    "Scheme",
    "Seal",
    "Trained",
    "TransferResult",
    "UnmeasurableError",
    "Verdict",
    "Verification",
    "accelerate",
    "attack",
    "audit",
    "claim",
    "compare",
    "disclose",
    "inspect",
    "judge",
    "keygen",
    "panel",
    "seal",
    "serve",
    "train",
    "transfer",
    "verify",
]

# Imported on first use, so that `mootcourt --help` does not wait for torch.
_MODULES = {
    "api.accelerate": ["accelerate"],
    "api.attack": ["attack"],
    "api.audit": ["audit"],
    "api.claim": ["Seal", "claim", "disclose", "seal"],
    "api.inspect": ["inspect"],
    "api.judge": ["judge"],
    "api.keys": ["keygen", "serve"],
    "api.panel": ["compare", "panel"],
    "api.record": ["verify"],
    "api.train": ["Trained", "train"],
    "api.transfer": ["transfer"],
    "engine.passes": ["FastModels"],
    "engine.training": ["Lesson"],
    "models.opening": ["Model"],
    "ownership.claims": ["Claim", "Evidence", "Forgery", "Marking", "Owner"],
    "ownership.forging": ["Forger"],
    "ownership.scheme": ["Scheme"],
    "studies.attack": ["AttackResult"],
    "studies.audit.result": ["AuditResult"],
    "studies.court": ["ClaimResult", "CompareResult", "PanelResult", "Verdict", "Verification"],
    "studies.inspection": ["InspectResult"],
    "studies.transfer.result": ["TransferResult"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mootcourt' has no attribute {name!r}")
    return getattr(import_module(f"mootcourt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
