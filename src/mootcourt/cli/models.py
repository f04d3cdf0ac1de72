"""The commands that make models."""

from pathlib import Path
from typing import Annotated

from typer import Option

import mootcourt
from mootcourt.cli.common import Data, Device, Precision, Seed, working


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
