"""`mootcourt.train`."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from mootcourt.api.keys import Location
from mootcourt.api.options import bit_widths, writable_cache
from mootcourt.api.output import require_new_onnx
from mootcourt.crypto.digest import derive_seed
from mootcourt.data.dataset import DataSource, open_dataset
from mootcourt.data.splits import training_and_test
from mootcourt.engine import training
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.engine.recipes import recipe_for
from mootcourt.engine.scoring import accuracy, share
from mootcourt.engine.settings import choose_device, choose_precision
from mootcourt.engine.trial import study_engine
from mootcourt.errors import InputError, require_count
from mootcourt.models.architectures import architecture_name, build
from mootcourt.models.copies import copied
from mootcourt.models.export import to_onnx
from mootcourt.models.fitting import Fitting
from mootcourt.models.opening import open_model
from mootcourt.models.quantizers import DOREFA_BITS, FLOAT_BITS, quantize_activations, quantize_weights
from mootcourt.models.served import in_chunks
from mootcourt.models.sources.onnx_file import OnnxRuntime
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
    bits: int | None = None,
    epochs: int | None = None,
    flip: bool | None = None,
    max_side: int = 224,
    seed: int = 0,
    out: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = no_progress,
) -> Trained:
    """Train a classifier and measure it on the data's own test split, or else on a tenth that is held back.

    Args:
        arch: An architecture's name, or a module of your own, of which a copy is trained.
        bits: Train with DoReFa, with weights and activations of this width, from 1 to 16.
        epochs: The default is the published recipe's where there is one, and otherwise 10.
        flip: Mirror half of the images. That suits photographs, and harms digits and letters.
        max_side: Larger images are cropped to a square and shrunk to this size.
        out: A new `.onnx` file to write.

    The other arguments are those of `audit`.
    """
    started = time.perf_counter()
    name = architecture_name(arch) if isinstance(arch, str) else None
    if bits is not None:
        bit_widths(bits, DOREFA_BITS)
    if epochs is not None:
        require_count("epochs", epochs)
    require_count("max_side", max_side)
    device, precision, cache = choose_device(device), choose_precision(precision), writable_cache()
    path = None if out is None else Path(out).expanduser()
    if path:
        require_new_onnx(path)

    progress(0, 0, "reading images")
    learn, test = training_and_test(open_dataset(data, max_side=max_side), seed)
    if isinstance(arch, str):
        model: nn.Module = build(arch, learn.shape, len(learn.classes), derive_seed(seed, "weights"), bits)
    else:
        if (outputs := Fitting(open_model(arch, "the model"), learn[:2]).width) != len(learn.classes):
            raise InputError(f"the model has {outputs} outputs, but the data has {len(learn.classes)} classes")
        model = copied(arch)
        quantize_activations(model, bits or FLOAT_BITS)
        quantize_weights(model, bits or FLOAT_BITS)
    progress(0, 0, "timing this machine")
    engine = study_engine([model], learn.images, device, precision, cache)
    recipe = recipe_for(name, learn.shape, len(learn))
    recipe = replace(recipe.lasting(epochs or recipe.epochs), flip=recipe.flip if flip is None else flip)
    progress(0, recipe.epochs, "training")
    model = training.train(
        model, learn, recipe, engine, seed, on_epoch=lambda done, total: progress(done, total, "training")
    )

    if path:
        content = to_onnx(model, learn.shape, learn.classes)
        require_new_onnx(path)
        with atomic_write(path) as file:
            file.write(content)
        logits = in_chunks(OnnxRuntime(content), None, test.images)
        measured = share(logits.argmax(1) == test.labels)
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
