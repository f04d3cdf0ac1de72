"""Model files: our copy's agreement with the runtime, PGD at 2/255, and gradients beside the same network in torch."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
from common import CIFAR, SHARED, published_resnet20, seconds
from torch import nn

import mootcourt
from mootcourt.api.given import load_for
from mootcourt.data.dataset import list_dataset
from mootcourt.models.layers import Residual, conv, pooled_head
from mootcourt.models.opening import open_model
from mootcourt.models.post_training import quantize

RESNET, TINY, TINY_INT8 = (
    SHARED / "models" / name for name in ("resnet20.onnx", "pretrainedResnet.tflite", "pretrainedResnet_quant.tflite")
)


def mlperf_resnet():
    """The network in the LiteRT files, with other weights."""
    layers = [conv(3, 16)]
    for inputs, outputs, stride in ((16, 16, 1), (16, 32, 2), (32, 64, 2)):
        body = nn.Sequential(conv(inputs, outputs, 3, stride), conv(outputs, outputs, activation=nn.Identity))
        layers += [Residual(body, nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else None), nn.ReLU()]
    return nn.Sequential(*layers, pooled_head(64, 10)).eval()


def files(folder, images):
    """Each file, with its network in torch. For an int8 file that is our own 8-bit copy."""
    import zoo

    resnet, tiny = published_resnet20().eval(), mlperf_resnet()
    found = {
        "ONNX float": (RESNET, resnet),
        "LiteRT float": (TINY, tiny),
        "LiteRT int8": (TINY_INT8, quantize(tiny, 8, images)),
    }
    rounded = quantize(resnet, 8, images)
    for form in ("QDQ", "QOperator", "dynamic"):
        found[f"ONNX {form}"] = zoo.quantize(RESNET, form, images, folder / f"{form}.onnx"), rounded
    return found


def quality(name, path):
    found, attacked = mootcourt.inspect(path, CIFAR), mootcourt.attack(path, CIFAR, "pgd", eps="2/255", limit=400)
    print(
        f"{name:15} agreement {found.given[0].agreement}  PGD {attacked.succeeded} of {attacked.attempted}", flush=True
    )


def speed(name, path, native, listing):
    loaded = load_for([open_model(path)], listing, listing.test_rows()[::20])
    data, precision = loaded.dataset.data, "fp32" if loaded.models[0].needs_fp32() else "auto"
    rivals = [mootcourt.accelerate(each, data.images, precision=precision) for each in (loaded.models[0].model, native)]
    rounds = [
        [seconds(lambda fast=fast: fast.cross_entropy_gradient(data.images, data.labels)) for fast in rivals]
        for _ in range(3)
    ]
    ours, theirs = (len(data) / median(times) for times in zip(*rounds, strict=True))
    print(f"{name:15} gradients {ours:,.0f} a second, against {theirs:,.0f} in torch: {ours / theirs:.2f}x", flush=True)


def main():
    wanted, listing = sys.argv[1:] or ("quality", "speed", "transfer"), list_dataset(CIFAR)
    images = load_for([open_model(RESNET)], listing, torch.arange(0, 50_000, 250)).dataset.data.images
    with tempfile.TemporaryDirectory() as folder:
        for name, (path, native) in files(Path(folder), images).items():
            if "quality" in wanted:
                quality(name, path)
            if "speed" in wanted:
                speed(name, path, native, listing)
        if "transfer" in wanted:
            command = [
                sys.executable,
                "-m",
                "mootcourt",
                "transfer",
                TINY,
                TINY_INT8,
                "--data",
                CIFAR,
                "--out",
                f"{folder}/out",
            ]
            environment = {**os.environ, "MOOTCOURT_CACHE": f"{folder}/cache"}
            taken = seconds(lambda: subprocess.run(command, env=environment, capture_output=True, check=True))
            print(f"transfer between the LiteRT files: {taken:.0f} s")


if __name__ == "__main__":
    main()
