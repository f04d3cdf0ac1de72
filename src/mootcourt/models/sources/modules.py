"""Torch modules: given in Python, or made by the user's own function."""

import sys
import warnings
import zipfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import digest
from mootcourt.errors import InputError, first_line, reading
from mootcourt.models.architectures import seeded
from mootcourt.models.card import Card
from mootcourt.models.copies import frozen_view, moved
from mootcourt.models.quantizers import Quantizer
from mootcourt.models.sources.opened import Opened

CONVERT = (
    "If you trust it, load it yourself, and save it with torch.onnx.export(...), or its state_dict() with "
    "safetensors.torch.save_file(...) for use as py:MODULE:FUNCTION:WEIGHTS"
)
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("module.", "_orig_mod.", "model.")


class LogitsOf(nn.Module):
    """For a model that returns its logits among other things."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        outputs = self.model(images)
        if isinstance(outputs, Mapping):
            return outputs["logits"]
        return outputs[0] if isinstance(outputs, tuple | list) else outputs


def has_integer_kernels(model: nn.Module) -> bool:
    """Whether torch's own quantization has converted it."""
    return any(".quantized" in type(layer).__module__ for layer in model.modules())


def open_module(module: nn.Module, name: str, form: str, card: Card) -> Opened:
    module = moved(frozen_view(module), "cpu")
    rounds = has_integer_kernels(module) or any(isinstance(layer, Quantizer) for layer in module.modules())
    quantization = "in its layers" if rounds else "none"
    return Opened(name=name, form=form, digest=digest(module), runtime=module, card=card, quantization=quantization)


def open_code(source: str) -> Opened:
    """`MODULE:FUNCTION[:WEIGHTS]`. The module is a name that Python finds from here, or a `.py` file."""
    place, function, weights = [*source.split(":", 2), "", ""][:3]
    if not place or not function:
        raise InputError(f"write your own model as py:MODULE:FUNCTION or py:MODULE:FUNCTION:WEIGHTS, not py:{source}")
    file = Path(place).expanduser()
    folder, name = (file.parent, file.stem) if place.endswith(".py") else (Path(), place)
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))  # It stays, so that workers find the module too.
    try:
        module = import_module(name)
        if place.endswith(".py") and not file.samefile(module.__file__ or ""):
            raise ImportError(f"another module has the name {name}")
        with seeded(0):
            model = getattr(module, function)()
    except Exception as error:  # The user's code can fail in any way.
        raise InputError(f"py:{place}:{function} failed: {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(model, nn.Module):
        raise InputError(f"py:{place}:{function} must return a torch.nn.Module, not a {type(model).__name__}")
    if not weights:
        return open_module(LogitsOf(model), function, "code", Card())
    path = Path(weights).expanduser()
    _load(model, _read_weights(path), path)
    return open_module(LogitsOf(model), path.name, "code", Card.beside(path))


def _read_weights(path: Path) -> Any:
    from safetensors.torch import load_file

    if not path.is_file():
        raise InputError(f"no such weights file: {str(path)!r}")
    if path.suffix.lower() == ".safetensors":
        with reading(path):
            return load_file(path)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(each.file_size for each in archive.infolist()) > 2 * path.stat().st_size:
                    raise ValueError("torch never compresses")
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Torch's own message advises loading it unsafely.
        raise InputError(f"{path} is damaged, or holds more than weights and could run code. {CONVERT}") from error


def _load(model: nn.Module, saved: Any, path: Path) -> None:
    if isinstance(saved, Mapping):
        saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), saved)
    if not isinstance(saved, Mapping) or not all(isinstance(key, str) for key in saved):
        raise InputError(f"{path} holds no state_dict")
    for prefix in _PREFIXES:
        if saved.keys() - model.state_dict().keys() and all(key.startswith(prefix) for key in saved):
            saved = {key.removeprefix(prefix): value for key, value in saved.items()}
    try:
        model.load_state_dict(saved)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model: {' '.join(str(error).split())[:300]}") from error
