"""From whatever names a model to the source that opens it."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from mootcourt.data.framing import Frame
from mootcourt.errors import InputError
from mootcourt.models.card import MAX_SIDE, Card
from mootcourt.models.copies import frozen_copy
from mootcourt.models.sources import hub, modules
from mootcourt.models.sources.litert_file import open_litert
from mootcourt.models.sources.onnx_file import open_onnx
from mootcourt.models.sources.opened import Opened
from mootcourt.models.sources.rekognition import open_rekognition

_FILES = {".onnx": open_onnx, ".tflite": open_litert, ".litert": open_litert}
_PROGRAMS = (
    ".pt",
    ".pth",
    ".th",
    ".pt2",
    ".ptl",
    ".jit",
    ".torchscript",
    ".ckpt",
    ".bin",
    ".pkl",
    ".pickle",
    ".joblib",
)


class Model:
    """A model with what you know of it, such as `Model("m.onnx", mean=0.5, std=0.5)`. See docs/models.md."""

    def __init__(self, source: nn.Module | str | os.PathLike[str], **settings: Any) -> None:
        self.source, self.card = source, Card.of(**settings)


ModelSource = Model | nn.Module | str | os.PathLike[str]


def open_model(model: ModelSource, name: str | None = None) -> Opened:
    model = model if isinstance(model, Model) else Model(model)
    opened = _stated(_open(model.source, model.card), model.card, "the options")
    return replace(opened, name=name or opened.name)


def _stated(opened: Opened, card: Card, by: str) -> Opened:
    return replace(opened, card=card.over(opened.card), stated_by=by if card.states_scale else opened.stated_by)


def _open(source: object, card: Card) -> Opened:
    if isinstance(source, nn.Module):
        opened = modules.open_module(
            frozen_copy(source), type(source).__name__, "module", Card(range=(0, 1), layout="NCHW")
        )
        return replace(opened, frame=Frame(max_side=MAX_SIDE))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a torch.nn.Module, a path or an address, not a {type(source).__name__}")
    # Only text can name code or a service, so a path from a folder's listing is always just a file.
    if isinstance(source, str) and (named := re.fullmatch(r"(?is)\s*(https?|hf|py|rekognition):(.*?)\s*", source)):
        match named[1].lower():
            case "hf":
                return hub.open_hub(hub.download(named[2].removeprefix("//")), named[2])
            case "py":
                return modules.open_code(named[2])
            case "rekognition":
                return open_rekognition(named[2], card)
        from mootcourt.models.sources.inference_protocol import open_endpoint

        return open_endpoint(source.strip(), card)

    path = Path(source).expanduser()
    if source == "" or not (path.is_file() or path.is_dir()):
        raise InputError(f"no such model file: {str(source)!r}")
    beside, suffix = Card.beside(path), path.suffix.lower()
    if path.is_dir():
        opened = hub.open_hub(path, path.resolve().name)
    elif suffix in _FILES:
        opened = _FILES[suffix](path)
    elif suffix in _PROGRAMS:
        raise InputError(
            f"{path} is not opened, since a pickle, TorchScript or .pt2 file can run code. {modules.CONVERT}. "
            "A checkpoint of weights alone can be WEIGHTS as it is"
        )
    elif suffix == ".safetensors":
        raise InputError(f"{path} holds only weights; name its folder, or your code as py:MODULE:FUNCTION:{path}")
    else:
        raise InputError(f"{path} is not an .onnx or .tflite file; export it as one, or use py:MODULE:FUNCTION")
    return _stated(opened, beside, f"{path.name}.toml")
