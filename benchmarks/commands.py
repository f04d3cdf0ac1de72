"""Every command and its Python call, on small inputs and on ten times as many images, each from an empty cache.

A command's time includes start-up. The Python call's begins once torch and mootcourt's function are imported.
Peers are in the other benchmarks.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import CIFAR, SHARED, measure, multiply_rate

import mootcourt
from mootcourt.data.dataset import list_dataset, open_dataset
from mootcourt.data.framing import Frame

MODELS = SHARED / "models"
_CALL = """
import json, sys, time, mootcourt
name, first, options, record = json.loads(sys.argv[1])
function, started = getattr(mootcourt, name), time.perf_counter()
try:
    function(*first, **options)
finally:
    open(record, "w").write(str(time.perf_counter() - started))
"""
_FLAGS = {"schemes": "scheme", "attacks": "attack"}
_FIRST_IS_A_FLAG = {"train": "arch", "keygen": "out"}


def save(path, data, count):
    rows = torch.randperm(len(data), generator=torch.Generator().manual_seed(1))[torch.arange(count) % len(data)]
    named = {} if len(data.classes) > 20 else {"classes": data.classes}
    np.savez(path, images=data.images[rows], labels=data.labels[rows], **named)
    return str(path)


class Inputs:
    def __init__(self, folder):
        self.folder, cifar = folder, open_dataset(CIFAR).data
        photos = list_dataset(SHARED / "data/photos").load(Frame(size=(224, 224))).data
        numbers = torch.tensor([int(name) for name in photos.classes])[photos.labels]
        self.sets = {
            "digits": open_dataset(SHARED / "data/mnist").data,
            "cifar": cifar,
            "pair": cifar[cifar.labels < 2].without_empty_classes(),
            "photos": type(photos)(photos.images, numbers, tuple(map(str, range(1000)))),
        }
        self.digits, self.pair, self.key = (str(folder / name) for name in ("digits.onnx", "pair.onnx", "key"))
        mootcourt.train("inception-small", self.data("digits", 6000), epochs=3, out=self.digits)
        mootcourt.train("nin-small", self.data("pair", 4000), epochs=3, out=self.pair)
        mootcourt.keygen(self.key)

    def data(self, name, count):
        return save(self.folder / f"{name}-{count}.npz", self.sets[name], count)


def cases(inputs, times):
    """The title, function, leading arguments and options of each. `@` is a new path, and `@NAME` one that is kept."""
    digits, court = inputs.data("digits", 1000 * times), inputs.data("digits", 1500 * times)
    int8, vit = str(MODELS / "pretrainedResnet_quant.tflite"), "hf:google/vit-base-patch16-224"
    cifar, photos = inputs.data("cifar", 300 * times), inputs.data("photos", 8 * times)
    every = {"limit": 10**6}
    return [
        ("inspect: LiteRT int8, 32, 10", "inspect", [int8], {"data": cifar, **every}),
        ("inspect: hub ViT, 224, 1,000", "inspect", [vit], {"data": photos, **every}),
        ("attack: ONNX, 32, 2", "attack", [inputs.pair], {"data": inputs.data("pair", 300 * times), "out": "@"}),
        ("attack: LiteRT int8, 32, 10", "attack", [int8], {"data": cifar, "out": "@", **every}),
        (
            "attack: hub ResNet-50, 224, 1,000",
            "attack",
            ["hf:microsoft/resnet-50"],
            {"data": photos, "out": "@", **every},
        ),
        ("train: native, 28, 10", "train", ["squeezenet-small"], {"data": digits, "epochs": 3, "out": "@.onnx"}),
        ("transfer: ONNX, 28, 10", "transfer", [inputs.digits], {"data": digits, "images": 10 * times, "out": "@"}),
        (
            "audit: native, 32, 2",
            "audit",
            [],
            {"data": inputs.data("pair", 1200 * times), "schemes": "adi", "out": "@"},
        ),
        (
            "claim: ONNX, 28, 10",
            "claim",
            [inputs.digits],
            {"data": court, "key": inputs.key, "out": "@private", "deploy": "@marked.onnx"},
        ),
        ("disclose", "disclose", ["@private"], {"out": "@evidence"}),
        ("judge", "judge", ["@evidence", "@marked.onnx"], {"data": digits, "out": "@verdict"}),
        ("verify", "verify", ["@verdict"], {}),
        ("panel: 8 members", "panel", [], {"data": court, "size": 8, "out": "@panel"}),
        ("compare", "compare", [inputs.digits, "@marked.onnx"], {"panel": "@panel", "data": court, "out": "@"}),
        ("keygen", "keygen", ["@"], {}),
    ]


def run(folder, name, first, options, through):
    def placed(value):
        if not str(value).startswith("@"):
            return value
        return f"{tempfile.mkdtemp(dir=folder)}/new{value[1:]}" if value in ("@", "@.onnx") else str(folder / value[1:])

    first, options = [*map(placed, first)], {key: placed(value) for key, value in options.items()}
    environment = {**os.environ, "MOOTCOURT_CACHE": str(folder / "cache")}
    shutil.rmtree(folder / "cache", ignore_errors=True)
    if through == "Python":
        call = json.dumps([name, first, options, str(folder / "seconds")])
        _, memory, code = measure([sys.executable, "-c", _CALL, call], environment)
        return float((folder / "seconds").read_text()), memory, code
    flags = [part for key, value in options.items() for part in (f"--{_FLAGS.get(key, key)}", value)]
    leading = [f"--{_FIRST_IS_A_FLAG[name]}"] if name in _FIRST_IS_A_FLAG else []
    return measure([sys.executable, "-m", "mootcourt", name, *leading, *first, *flags], environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", help="commands; those of the court need the ones before them")
    parser.add_argument("--through", nargs="*", choices=["command", "Python"], default=["command", "Python"])
    options = parser.parse_args()
    print(", ".join(f"{each}: {multiply_rate(each) / 1e9:.0f} GFLOP/s" for each in (torch.float32, torch.bfloat16)))
    print(
        f"--help: {min(measure([sys.executable, '-m', 'mootcourt', '--help'], os.environ)[0] for _ in range(3)):.2f} s"
    )
    with tempfile.TemporaryDirectory() as work:
        inputs = Inputs(Path(work))
        for small, large in zip(cases(inputs, 1), cases(inputs, 10), strict=True):
            if options.only and small[1] not in options.only:
                continue
            cells = []
            for through in options.through:
                for size, (_, *case) in (("small", small), ("large", large)):
                    (folder := Path(work, f"{through}-{size}")).mkdir(exist_ok=True)
                    seconds, memory, code = run(folder, *case, through)
                    cells.append(
                        f"{through}, {size}: {seconds:.1f} s, {memory:.1f} GB" + f" (exit {code})" * bool(code)
                    )
            print(f"{small[0]} | " + " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
