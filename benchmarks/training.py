"""Time to an accuracy: `mootcourt.train` beside a plain PyTorch loop with a DataLoader and the paper's recipe.

The plain loop runs the recipe's first epochs, and its best accuracy is the goal. Ours gets the fewest epochs that
reach it, from an empty cache, and is charged for reading the data, its trial and its test.
"""

import os
import tempfile
import time

import numpy as np
import torch
from common import CIFAR, SHARED
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import mootcourt
from mootcourt.data.dataset import open_dataset
from mootcourt.engine.process import tune_process
from mootcourt.engine.recipes import recipe_for
from mootcourt.engine.scoring import accuracy
from mootcourt.engine.settings import Engine
from mootcourt.models.architectures import build

CASES = (
    ("mnist-a", SHARED / "data/mnist", 60_000, 3),
    ("resnet20-preact", CIFAR, 10_000, 3),
    ("cifar-a", CIFAR, 10_000, 3),
)


def plain(architecture, learn, test, epochs):
    """The best accuracy after any epoch, and the seconds of training up to it."""
    model, recipe = build(architecture, learn.shape, 10), recipe_for(architecture, learn.shape, len(learn))
    if recipe.optimiser == "adam":
        optimiser = torch.optim.Adam(model.parameters(), recipe.rate, eps=recipe.adam_epsilon)
    else:
        optimiser = torch.optim.SGD(model.parameters(), recipe.rate, momentum=0.9, weight_decay=recipe.weight_decay)
    loader, taken, points = (
        DataLoader(TensorDataset(learn.images / 255, learn.labels), recipe.batch_size, shuffle=True),
        0,
        [],
    )
    for _ in range(epochs):
        started = time.perf_counter()
        for images, labels in loader:
            if recipe.flip:
                images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images)
            optimiser.zero_grad()
            functional.cross_entropy(model.train()(images), labels).backward()
            optimiser.step()
        taken += time.perf_counter() - started
        points.append((accuracy(model, test, Engine()), taken))
    return max(points)


def main():
    tune_process()
    torch.manual_seed(0)
    for architecture, path, count, epochs in CASES:
        dataset, rng = open_dataset(path), torch.Generator().manual_seed(0)
        learn, test = dataset.data[~dataset.is_test].sample(count, rng), dataset.data[dataset.is_test].sample(2000, rng)
        goal, theirs = plain(architecture, learn, test, epochs)
        for own_epochs in range(1, 2 * epochs + 1):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["MOOTCOURT_CACHE"] = folder
                np.savez(
                    f"{folder}/d.npz",
                    x_train=learn.images,
                    y_train=learn.labels,
                    x_test=test.images,
                    y_test=test.labels,
                )
                ours = mootcourt.train(architecture, f"{folder}/d.npz", epochs=own_epochs)
            if ours.accuracy >= goal:
                break
        print(
            f"{architecture}: plain {goal:.1%} in {theirs:.1f} s; ours {ours.accuracy:.1%} in {ours.seconds:.1f} s "
            f"({own_epochs} epochs): {theirs / ours.seconds:.1f} times as fast",
            flush=True,
        )


if __name__ == "__main__":
    main()
