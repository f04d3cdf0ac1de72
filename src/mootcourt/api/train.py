"""`mootcourt.train`."""

import time
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from mootcourt.api.output import Destination, require_writable
from mootcourt.crypto.digest import derive_seed
from mootcourt.data.dataset import DataSource, open_dataset, require_classes
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import split, without_duplicates
from mootcourt.engine import training
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.engine.scoring import accuracy, real_logits, share
from mootcourt.engine.settings import Engine, choose_device, choose_precision
from mootcourt.engine.trial import study_engine
from mootcourt.errors import InputError, look_up, require_count
from mootcourt.models.architectures import ARCHITECTURES, build
from mootcourt.models.export import onnx_logits, to_onnx
from mootcourt.store.cache import Cache
from mootcourt.store.files import atomic_write


@dataclass(frozen=True, kw_only=True)
class Trained:
    model: nn.Module  # from N×C×H×W floats in [0,1] to logits
    classes: tuple[str, ...]
    accuracy: float  # of the ONNX file in onnxruntime, when one was written
    training_images: int
    test_images: int
    seconds: float


def train(
    arch: str | nn.Module,
    data: DataSource | None = None,
    *,
    epochs: int = 10,
    flip: bool = False,
    max_side: int = 224,
    seed: int = 0,
    out: Destination | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = no_progress,
) -> Trained:
    """Train a classifier and measure it on the data's own test split, or else on a tenth that is held back.

    Args:
        arch: An architecture's name, or a module of your own, of which a copy is trained.
        flip: Mirror half of the images. That suits photographs, and harms digits and letters.
        max_side: Larger images are cropped to a square and shrunk to this size.
        out: A new `.onnx` file to write.

    The other arguments are those of `audit`.
    """
    started = time.perf_counter()
    if isinstance(arch, str):
        look_up("architecture", arch, ARCHITECTURES)
    require_count("epochs", epochs)
    require_count("max_side", max_side)
    device, precision, cache = choose_device(device), choose_precision(precision), Cache.default()
    require_writable(cache.folder)
    path = None if out is None else Path(out).expanduser()
    if path:
        _require_new(path)

    progress(0, 0, "reading images")
    learn, test = _parts(data, max_side, seed)
    model = (
        build(arch, learn.shape, len(learn.classes), derive_seed(seed, "weights")) if isinstance(arch, str) else arch
    )
    _require_fit(model, learn)
    progress(0, 0, "timing this machine")
    engine = study_engine([model], learn.images, device, precision, cache)
    recipe = training.Recipe(
        epochs=epochs, shift=min(learn.shape[1:]) // 14, flip=flip, batch_size=min(128, max(16, len(learn) // 40))
    )
    progress(0, epochs, "training")
    model = training.train(
        model, learn, recipe, engine, seed, on_epoch=lambda done, total: progress(done, total, "training")
    )

    if path:
        content = to_onnx(model, learn.shape, learn.classes)
        _require_new(path)
        with atomic_write(path) as file:
            file.write(content)
        measured = share(onnx_logits(content, test.images).argmax(1) == test.labels)
    else:
        measured = accuracy(model, test, engine)
    return Trained(
        model=model,
        classes=learn.classes,
        accuracy=measured,
        training_images=len(learn),
        test_images=len(test),
        seconds=time.perf_counter() - started,
    )


def _require_new(path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise InputError(f"the model is written as ONNX, so its name must end in .onnx, not {path.name!r}")
    if path.exists():
        raise InputError(f"{path} already exists; choose another name or remove it")
    require_writable(path.parent)


def _parts(source: DataSource | None, max_side: int, seed: int) -> tuple[LabelledImages, LabelledImages]:
    dataset = open_dataset(source, max_side=max_side)
    require_classes(dataset.data)
    if dataset.is_test.all() or not dataset.is_test.any():
        parts = split(without_duplicates(dataset.data), {"test": 1, "training": 9}, seed)
        return parts["training"], parts["test"]
    learn = dataset.data[~dataset.is_test]
    missing = ((learn.class_sizes() == 0) & (dataset.data.class_sizes() > 0)).nonzero()
    if len(missing):
        raise InputError(f"class {learn.classes[missing[0]]!r} is missing from the training part of {dataset.name}")
    return learn, dataset.data[dataset.is_test]


def _require_fit(model: nn.Module, data: LabelledImages) -> None:
    try:
        shape = tuple(real_logits(model, data.images[:2], Engine()).shape)
    except RuntimeError as error:
        raise InputError(f"the model cannot take images shaped {data.shape}: {str(error).splitlines()[0]}") from error
    if shape != (2, len(data.classes)):
        raise InputError(f"the model's output is shaped {shape[1:]}, but the data has {len(data.classes)} classes")
