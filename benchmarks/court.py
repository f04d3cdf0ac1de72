"""Seals ResNet-20, steals it in several ways, and judges the copies and some innocents, at the offline threshold.

The owner has CIFAR-10's training images and 2,000 of its test images; the judge has the other 8,000. The thieves use
the training images too. Work that is already in the folder is kept.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
from common import CIFAR, SHARED

import mootcourt
from mootcourt.court import draw, hearing, queries, tilt
from mootcourt.court.evidence import Trust, read_files
from mootcourt.data.dataset import open_dataset
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train, train_new
from mootcourt.models.export import to_onnx
from mootcourt.models.opening import open_model

MODELS = SHARED / "models"
DRAWS = 10_000


def deal(folder):
    dataset = open_dataset(CIFAR)
    learn, test = (
        dataset.data[~dataset.is_test],
        dataset.data[dataset.is_test].sample(10_000, torch.Generator().manual_seed(0)),
    )
    owners = {
        "x_train": learn.images,
        "y_train": learn.labels,
        "x_val": test.images[:2000],
        "y_val": test.labels[:2000],
    }
    np.savez(folder / "owner.npz", classes=learn.classes, **owners)
    np.savez(folder / "judge.npz", classes=learn.classes, images=test.images[2000:], labels=test.labels[2000:])
    return learn, test[2000:]


def thefts(folder, learn):
    marked = open_model(folder / "marked.onnx").lower(learn.shape)
    engine = mootcourt.accelerate(marked, learn.images).engine

    def answered(data):
        return data.relabelled(FastModels([marked], data.images, engine).logits(data.images)[0].argmax(1))

    tuning = Recipe(epochs=2, rate=0.05)
    return {
        "tuned on its answers": lambda: train(marked, answered(learn[::5]), tuning, engine, 0),
        "tuned on true labels": lambda: train(marked, learn[::5], tuning, engine, 0),
        "extracted to allconv-small": lambda: train_new(
            "allconv-small", answered(learn), Recipe(epochs=10, shift=2, flip=True), engine, 7
        ),
    }


def false_rates(folder, innocents, judges):
    """For each innocent, the share of fresh draws that pass at loose levels, and the highest score."""
    party = hearing.admit("accuser", read_files(folder / "evidence"), Trust())
    asked, pledge = queries.choose(judges, party.reference, 9300), party.evidence.pledge
    signs = torch.stack([draw.signs(os.urandom(32), pledge.features, 10) for _ in range(DRAWS)]).flatten(1).double()
    scores = []
    for model in innocents:
        answers = FastModels([model], asked.images, Engine()).logits(asked.images)[0]
        for from_scores in (False, True):
            related = tilt.correlations(asked.reading, asked.truth, answers, from_scores=from_scores).flatten()
            scores.append(signs @ related / related.norm())
    scores = torch.stack(scores)
    rates = {rate: round(float((scores >= draw.tilt_threshold(1, rate)).float().mean()), 4) for rate in (0.1, 0.01)}
    print(f"{DRAWS:,} draws × {len(innocents)} innocents × 2 tests: highest {scores.max():.1f}; false rates {rates}")


def main():
    import zoo

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("runs/court"))
    parser.add_argument("--innocent", type=Path, nargs="*", default=[], help="more ONNX files that take [0,1]")
    options = parser.parse_args()
    (folder := options.folder).mkdir(parents=True, exist_ok=True)
    learn, judges = deal(folder)
    if not (folder / "evidence").exists():
        mootcourt.keygen(folder / "key")
        places = {"out": folder / "private", "deploy": folder / "marked.onnx"}
        claimed = mootcourt.claim(MODELS / "resnet20.onnx", folder / "owner.npz", folder / "key", **places)
        print(f"claim: {claimed.seconds:.0f} s")
        mootcourt.disclose(folder / "private", out=folder / "evidence")

    suspects = {
        "unmarked original": MODELS / "resnet20.onnx",
        "resnet32": MODELS / "resnet32.onnx",
        "marked": folder / "marked.onnx",
    }
    for name, steal in thefts(folder, learn).items():
        if not (path := suspects.setdefault(name, folder / f"{name}.onnx")).exists():
            path.write_bytes(to_onnx(steal(), learn.shape, learn.classes))
    suspects["tuned on its answers, int8"] = zoo.quantize(
        suspects["tuned on its answers"], "QDQ", learn.images[::250], folder / "int8.onnx"
    )
    for name, path in suspects.items():
        verdict = mootcourt.judge(folder / "evidence", path, folder / "judge.npz")
        right = mootcourt.inspect(path, folder / "judge.npz", limit=len(judges)).clean_accuracy
        scores = " / ".join(f"{test.score:.1f}" for test in verdict.tests)
        print(f"{name:28} {right:.1%} right  {scores}  {verdict.outcome}  {verdict.seconds:.0f} s", flush=True)
    files = [MODELS / "resnet20.onnx", MODELS / "resnet32.onnx", *options.innocent]
    false_rates(folder, [open_model(path).lower(learn.shape) for path in files], judges)


if __name__ == "__main__":
    main()
