"""Every command and its Python call, on small inputs and on ten times as many images, each from an empty cache.

A command's time includes start-up. The Python call's begins once torch and mootcourt's function are imported.
A peer is a whole script too. The limit is the time that the further images' passes would take at the fp32 rate of
multiplying matrices, where their number is fixed. `--jobs` times a study in one process and in two.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import CIFAR, SHARED, measure, multiply_rate
from servers import registry
from torch.utils.flop_counter import FlopCounterMode

import mootcourt
from mootcourt.api.given import load_for
from mootcourt.data.dataset import list_dataset, open_dataset
from mootcourt.data.framing import Frame
from mootcourt.models.architectures import build
from mootcourt.models.opening import open_model

HERE, MODELS = Path(__file__).parent, SHARED / "models"
_CALL = """
import json, sys, time, mootcourt
name, first, options, record = json.loads(sys.argv[1])
function, started = getattr(mootcourt, name), time.perf_counter()
try:
    function(*first, **options)
finally:
    open(record, "w").write(str(time.perf_counter() - started))
"""
WAYS = ("command", "Python", "peer")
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
    native = f"py:{HERE / 'common.py'}:published_resnet20"
    cifar, photos, every = inputs.data("cifar", 500 * times), inputs.data("photos", 6 * times), {"limit": 10**6}
    return [
        ("inspect: LiteRT int8, 32, 10", "inspect", [int8], {"data": inputs.data("cifar", 3000 * times), **every}),
        ("inspect: hub ViT, 224, 1,000", "inspect", [vit], {"data": photos, **every}),
        ("attack: native, 32, 10", "attack", [native], {"data": cifar, "out": "@"}),
        ("attack: ONNX, 32, 2", "attack", [inputs.pair], {"data": inputs.data("pair", 500 * times), "out": "@"}),
        ("attack: LiteRT int8, 32, 10", "attack", [int8], {"data": cifar, "out": "@"}),
        (
            "attack: hub ResNet-50, 224, 1,000",
            "attack",
            ["hf:microsoft/resnet-50"],
            {"data": photos, "steps": 10, "out": "@"},
        ),
        ("attack: hub ViT, 224, 1,000", "attack", [vit], {"data": photos, "attack": "fgsm", "out": "@"}),
        (
            "train: native, 28, 10",
            "train",
            ["squeezenet-small"],
            {"data": inputs.data("digits", 5000 * times), "epochs": 3, "out": "@.onnx"},
        ),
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
    if through == "peer":
        more = options.get("attack", "pgd"), options.get("steps", 20), folder / "peer.npz"
        return measure([sys.executable, HERE / "peers.py", name, *first, options["data"], *more], environment)
    flags = [part for key, value in options.items() for part in (f"--{_FLAGS.get(key, key)}", value)]
    leading = [f"--{_FIRST_IS_A_FLAG[name]}"] if name in _FIRST_IS_A_FLAG else []
    return measure([sys.executable, "-m", "mootcourt", name, *leading, *first, *flags], environment)


def has_peer(name, first, options):
    """None takes gradients through a file, or does the work of a study or of the court. Training has its own script."""
    return name == "inspect" or (name == "attack" and first[0].startswith(("py:", "hf:")))


def operations(name, first, options):
    """Those of the passes that the job cannot do without, or 0 where their number depends on the images."""
    if name not in ("train", "inspect") and options.get("attack") != "fgsm":
        return 0
    data = open_dataset(options["data"]).data
    if name == "train":
        model, passes = build(first[0], data.shape, 10), 0.9 * 3 * options["epochs"]
    else:
        opened, passes = open_model(first[0]), 1 if name == "inspect" else 4
        model = load_for([opened], list_dataset(options["data"]), torch.arange(1)).models[0].model
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.eval()(data.images[:1] / 255)
    return counter.get_total_flops() * passes * len(data)


def side_by_side(inputs, folder):
    for name, options in (("audit", {}), ("transfer", {"data": inputs.data("digits", 8000)})):
        one, two = (run(folder, name, [], {**options, "jobs": jobs, "out": "@"}, "command")[0] for jobs in (1, 2))
        print(f"{name}: one job {one:.1f} s, two {two:.1f} s: {one / two:.2f} times as fast", flush=True)


def time_to_serve(folder):
    started = time.perf_counter()
    with registry(folder / "registry"):
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", help="commands; those of the court need the ones before them")
    parser.add_argument("--through", nargs="*", choices=WAYS, default=WAYS)
    parser.add_argument("--jobs", action="store_true")
    options = parser.parse_args()
    rate = multiply_rate(torch.float32)
    print(f"fp32: {rate / 1e9:.0f} GFLOP/s, bf16: {multiply_rate(torch.bfloat16) / 1e9:.0f}")
    print(
        f"--help: {min(measure([sys.executable, '-m', 'mootcourt', '--help'], os.environ)[0] for _ in range(3)):.2f} s"
    )
    with tempfile.TemporaryDirectory() as work:
        print(f"serve, until it listens: {time_to_serve(Path(work)):.1f} s")
        inputs = Inputs(Path(work))
        if options.jobs:
            return side_by_side(inputs, Path(work))
        for (title, *small), (_, *large) in zip(cases(inputs, 1), cases(inputs, 10), strict=True):
            if options.only and small[0] not in options.only:
                continue
            cells = []
            for through in (each for each in options.through if each != "peer" or has_peer(*small)):
                for size, case in (("small", small), ("large", large)):
                    (folder := Path(work, f"{through}-{size}")).mkdir(exist_ok=True)
                    seconds, memory, code = run(folder, *case, through)
                    cells.append(
                        f"{through}, {size}: {seconds:.1f} s, {memory:.1f} GB" + f" (exit {code})" * bool(code)
                    )
            if further := operations(*large) - operations(*small):
                cells.append(f"limit, large less small: {further / rate:.1f} s")
            print(f"{title} | " + " | ".join(cells), flush=True)
    return None


if __name__ == "__main__":
    main()
