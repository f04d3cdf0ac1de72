"""The papers' networks on one device: forging on ten WRN-28-10s, and what the `paper` presets would take."""

import argparse
import logging

from common import CIFAR, SHARED, seconds

import mootcourt
from mootcourt.data.dataset import open_dataset
from mootcourt.models.architectures import build
from mootcourt.ownership.claims import Owner
from mootcourt.ownership.forging import Attack, Forger
from mootcourt.studies.audit.presets import PAPER


class _FirstJobError(Exception):
    """The study has given its estimate, and is about to start."""


def stop_at_the_first_job(done, total, activity):
    if total:
        raise _FirstJobError


def forging(device, models, triggers):
    """The time does not depend on the weights, so the networks are untrained."""
    data = open_dataset(CIFAR / "test-00000-of-00001.parquet").data[: 2 * triggers]
    source, *peers = (build(PAPER.source, data.shape, 10, seed) for seed in range(models))
    engine = mootcourt.accelerate([source, *peers], data.images, device=device).engine
    owner = Owner(
        model=source,
        data=data,
        unseen=data,
        peers=peers,
        queries=data,
        triggers=triggers,
        tuning=PAPER.tuning,
        engine=engine,
        seed=0,
    )
    attack = Attack(candidates=triggers, steps=PAPER.attack.steps)
    taken = seconds(lambda: Forger(owner, attack, 16 / 255).triggers(data[:triggers]))
    print(f"{triggers} triggers in {attack.steps.count} steps on {models} of {PAPER.source}: {taken:.1f} s; {engine}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--triggers", type=int, default=100)
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mootcourt").setLevel(logging.INFO)
    forging(options.device, options.models, options.triggers)
    if options.device == "cpu":
        studies = [(mootcourt.transfer, SHARED / "data/mnist")]
    else:
        trained = mootcourt.train(PAPER.source, CIFAR, epochs=5, flip=True, device=options.device)
        print(f"{PAPER.source}, 5 epochs: {trained.accuracy:.1%} right in {trained.seconds:.0f} s")
        studies = [(mootcourt.audit, CIFAR), (mootcourt.transfer, CIFAR), (mootcourt.transfer, SHARED / "data/mnist")]
    for study, data in studies:
        print(f"{study.__name__} --preset paper on {data.name}:", flush=True)
        try:
            study(data=data, preset="paper", device=options.device, progress=stop_at_the_first_job)
        except _FirstJobError:
            continue


if __name__ == "__main__":
    main()
