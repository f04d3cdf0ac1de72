"""Small networks that learn from a model's answers, as a thief's would."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import derive_seed
from mootcourt.engine.executors import Local
from mootcourt.engine.jobs import Job, Progress, Runner
from mootcourt.engine.lessons import Imitation, by_row
from mootcourt.engine.recipes import Recipe, recipe_for
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train
from mootcourt.models.architectures import build
from mootcourt.store.cache import Cache

MOST_PIXELS = 25_000 * 32 * 32
LARGEST_SIDE = 64


def small_recipe(images: Tensor, *, mirror: bool) -> Recipe:
    return replace(recipe_for(None, by_row(images).shape, len(images)), flip=mirror, least_steps=300)


def _student(
    architecture: str, images: Tensor, chances: Tensor, recipe: Recipe, engine: Engine, seed: int
) -> nn.Module:
    data = by_row(images)
    student = build(architecture, data.shape, chances.shape[1], derive_seed(seed, "weights"))
    return train(student, data, recipe, engine, seed, Imitation(chances))


def student_jobs(
    architectures: Sequence[str], images: Tensor, chances: Tensor, engine: Engine, seed: int, *, mirror: bool
) -> list[Job[nn.Module]]:
    """Each learns from other images, where there are enough."""
    count, jobs = MOST_PIXELS // (images.shape[2] * images.shape[3]), []
    for number, architecture in enumerate(architectures):
        rows = (torch.arange(min(count, len(images))) + number * count) % len(images)
        recipe = small_recipe(images[:count], mirror=mirror)
        arguments = architecture, images[rows], chances[rows], recipe, engine, derive_seed(seed, "student", number)
        jobs.append(Job("training", _student, *arguments))
    return jobs


def can_be_taught(images: Tensor, classes: int) -> bool:
    """Whether a small network could learn the task from these images, in about a minute."""
    return (
        max(images.shape[2:]) <= LARGEST_SIDE and min(len(images), MOST_PIXELS // images[0, 0].numel()) >= 100 * classes
    )


def run_privately(jobs: Sequence[Job[nn.Module]], workers: int, progress: Progress) -> list[nn.Module]:
    """What comes from the court's secret seeds never enters the lasting cache."""
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Cache(Path(folder)), Local(workers), progress)
        runner.run(jobs)
        return [runner.result(job) for job in jobs]
