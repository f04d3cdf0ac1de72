"""The commands that make and describe models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mootcourt
from mootcourt.cli.common import DATA_FORMS, Data, Device, Precision, Seed, show, working
from mootcourt.cli.model_options import FORMS, Described, with_model_options


@with_model_options
def inspect(
    described: Described,
    model: Annotated[str, Argument(help=FORMS)],
    data: Annotated[Path | None, Option(help=DATA_FORMS)] = None,
    limit: Annotated[int | None, Option(help="Test images to draw. Default: 2,000, or 200 if they are costly.")] = None,
    out: Annotated[Path | None, Option(help="A folder for result.json and report.html.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Show a model's input, its output and its accuracy."""
    from mootcourt.report.terminal import inspect_summary

    with working() as progress:
        result = mootcourt.inspect(
            described(model), data, limit=limit, seed=seed, out=out, device=device, progress=progress
        )
    show(inspect_summary(result), out)


def train(
    arch: Annotated[str, Option(help="Such as vgg-small, resnet20, resnet18 or wrn-28-10.")],
    out: Annotated[Path, Option(help="A new .onnx file.")],
    data: Data = None,
    bits: Annotated[int | None, Option(help="Train with DoReFa at this width, from 1 to 16.")] = None,
    epochs: Annotated[int | None, Option(help="Default: the published recipe's, or else 10.")] = None,
    flip: Annotated[
        bool | None, Option(help="Mirror half of the images: good for photographs, bad for digits.")
    ] = None,
    max_side: Annotated[int, Option(help="Larger images are cropped to a square and shrunk to this.")] = 224,
    seed: Seed = 0,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train a classifier and write it as ONNX."""
    with working() as progress:
        trained = mootcourt.train(
            arch,
            data,
            bits=bits,
            epochs=epochs,
            flip=flip,
            max_side=max_side,
            seed=seed,
            out=out,
            device=device,
            precision=precision,
            progress=progress,
        )
    print(f"Trained on {trained.training_images:,} images in {trained.seconds:.0f} s.")
    print(f"Accuracy: {trained.accuracy:.1%} of {trained.test_images:,} test images.")
    print(f"Model: {out}")
