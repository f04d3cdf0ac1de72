"""Seals a model, steals it in many ways, and judges the copies and 20 innocents at the offline threshold.

The owner has the training images and 2,000 test images; the judge has the other 8,000, and the training images for its
panel. Thieves and innocents use the training images too. Work that is already in the folder is kept.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from common import CIFAR, SHARED, seconds

import mootcourt
from mootcourt.court import draw, hearing, queries, tilt
from mootcourt.court.evidence import Trust, read_files
from mootcourt.court.findings import Testimony, findings
from mootcourt.court.panel import open_panel
from mootcourt.court.schemes import own_tilt
from mootcourt.court.workshop import COST
from mootcourt.data.dataset import open_dataset
from mootcourt.engine.executors import Local
from mootcourt.engine.jobs import Job, Runner
from mootcourt.engine.process import tune_process
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import real_logits, share
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.models.conventions import in_order_of
from mootcourt.models.export import to_int8, to_onnx
from mootcourt.models.opening import open_model
from mootcourt.ownership.thefts.catalogue import THEFTS
from mootcourt.ownership.thefts.thief import Thief
from mootcourt.store.cache import Cache

MODELS = SHARED / "models"
DATA = {"cifar": CIFAR, "fashion": Path("/usr/share/datasets/fashion-mnist")}
PARTS = ("verdicts", "copies", "innocents")
DRAWS, INNOCENTS, KEPT_WITHIN = 10_000, 20, 0.03


def own_answers(thief):
    return thief.tuned(thief.copy(), thief.answered(thief.own))


def soft_answers(thief):
    return THEFTS["distillation"](replace(thief, architectures=thief.architectures[::-1]))


# Those that train a new model from less than the source's answers on its own kind of images end far less accurate.
STEALING = {name: theft for name, theft in THEFTS.items() if name not in ("knockoff", "retraining")}
STEALING |= {"own tilt": own_tilt, "own answers": own_answers, "soft answers": soft_answers}
AS_FILES = (
    "own answers",
    "FTAL",
    "RTAL",
    "pruning",
    "label smoothing",
    "transfer learning",
    "distillation",
    "other architecture",
)


class Case:
    def __init__(self, folder, data, cost, scheme):
        self.cost, self.scheme, self.prefix = cost, scheme, f"{cost}-{scheme}"
        self.folder, self.runner = folder, Runner(Cache(folder / "cache"), Local(2))
        dataset = open_dataset(DATA[data])
        self.learn = dataset.data[~dataset.is_test][:50_000]
        test = dataset.data[dataset.is_test].sample(10_000, torch.Generator().manual_seed(0))
        self.test, mirror = test[2000:], data == "cifar"
        for name, held in (("owner", test[:2000]), ("panel", self.test)):
            parts = {
                "x_train": self.learn.images,
                "y_train": self.learn.labels,
                "x_val": held.images,
                "y_val": held.labels,
            }
            np.savez(folder / f"{name}.npz", classes=test.classes, **parts)
        np.savez(folder / "judge.npz", classes=test.classes, images=self.test.images, labels=self.test.labels)
        self.engine = mootcourt.accelerate(
            open_model(MODELS / "resnet20.onnx").lower((3, 32, 32)), torch.rand(256, 3, 32, 32)
        ).engine
        self.engine = Engine(precision=self.engine.precision)
        self.training = Recipe(epochs=10 if mirror else 5, shift=2, flip=mirror)
        self.original, self.others = MODELS / "resnet20.onnx", [MODELS / "resnet32.onnx"]
        if data != "cifar":
            self.original, self.others = (
                self.files({"original": self.trained("squeezenet-small", self.learn, 1)})["original"],
                [],
            )

    def trained(self, architecture, data, seed):
        return Job("training", train_new, architecture, data, self.training, self.engine, seed)

    def files(self, jobs):
        paths = {name: self.folder / f"{name}.onnx" for name in jobs}
        missing = {name: job for name, job in jobs.items() if not paths[name].exists()}
        self.runner.run(missing.values())
        for name, job in missing.items():
            paths[name].write_bytes(to_onnx(self.runner.result(job), self.learn.shape, self.learn.classes))
        return paths

    def seal(self):
        """Gives the marked model and the evidence."""
        if not (key := self.folder / "key").exists():
            mootcourt.keygen(key)
        private, marked, evidence = (
            self.folder / f"{self.prefix}-{name}" for name in ("private", "marked.onnx", "evidence")
        )
        if not evidence.exists():
            made = mootcourt.claim(
                self.original,
                self.folder / "owner.npz",
                key,
                out=private,
                deploy=marked,
                cost=self.cost,
                scheme=self.scheme,
            )
            print(f"claim: {made.seconds:.0f} s", flush=True)
            mootcourt.disclose(private, out=evidence)
        return marked, evidence

    def thefts(self, marked, names):
        model = open_model(marked).lower(self.learn.shape)
        thief = Thief(
            weights=model,
            deployed=model,
            own=self.learn[::5],
            public=self.learn,
            tuning=Recipe(epochs=2, rate=0.05),
            training=self.training,
            architectures=("lenet-small", "allconv-small"),
            engine=self.engine,
            seed=7,
        )
        return {name: Job("stealing", STEALING[name], thief) for name in names}

    def int8(self, source):
        (path := self.folder / f"{self.prefix}-int8.onnx").write_bytes(
            to_int8(source.read_bytes(), self.learn.images[:256] / 255)
        )
        return path

    def verdicts(self, evidence, suspects):
        for name, path in suspects.items():
            with tempfile.TemporaryDirectory() as out:
                verdict = mootcourt.judge(evidence, path, self.folder / "judge.npz", out=out)
                replay = mootcourt.verify(out).problems or "replayed"
            right = mootcourt.inspect(path, self.folder / "judge.npz", limit=len(self.test)).clean_accuracy
            scores = " / ".join(f"{test.score:.1f}" for test in verdict.tests)
            print(
                f"{name:28} {right:.1%} right  {scores}  {verdict.outcome}  {verdict.seconds:.0f} s  {replay}",
                flush=True,
            )


def done_when(case):
    """Through the public functions, with each suspect as a file."""
    marked, evidence = case.seal()
    stolen = case.files(
        {
            f"{case.prefix}-{name}": job
            for name, job in case.thefts(marked, ["own answers", "other architecture", "soft answers"]).items()
        }
    )
    int8 = case.int8(stolen[f"{case.prefix}-own answers"])
    others = {path.name: path for path in case.others}
    case.verdicts(
        evidence, {"original": case.original, **others, "marked": marked, **stolen, "own answers, int8": int8}
    )


def copies(case, party, asked, marked, names):
    jobs = case.thefts(marked, names)
    case.runner.run(jobs.values())
    models = {"marked": open_model(marked).lower(case.learn.shape)} | {
        name: case.runner.result(job) for name, job in jobs.items()
    }
    rows = {}
    for name, model in models.items():
        logits, answers = (real_logits(model, each, Engine()) for each in (case.test.images, asked.images))
        right = share(logits[:, in_order_of(logits, case.test.labels)].argmax(1) == case.test.labels)
        shown = {number: real_logits(model, each, Engine()) for number, each in party.evidence.triggers.items()}
        rows[name] = right, findings(party.evidence, asked.reading, asked.truth, Testimony(answers, shown))
        print(f"{name:28} {right:.1%} right  " + " / ".join(f"{test.score:.1f}" for test in rows[name][1]), flush=True)
    kept = [
        tests for name, (right, tests) in rows.items() if name != "marked" and right >= rows["marked"][0] - KEPT_WITHIN
    ]
    from_labels = sum(any(test.found and not test.needs_scores for test in tests) for tests in kept)
    from_any = sum(any(test.found for test in tests) for tests in kept)
    print(f"of {len(kept)} copies within 3 points, derived from labels: {from_labels}; with scores: {from_any}")


def false_rates(party, asked, innocents):
    """The share of fresh draws that pass at loose levels, and the highest score."""
    shape = party.evidence.pledge.features, len(party.evidence.pledge.classes)
    signs = torch.stack([draw.signs(os.urandom(32), *shape) for _ in range(DRAWS)]).flatten(1).double()
    scores = []
    for model in innocents:
        answers = real_logits(model, asked.images, Engine())
        for from_scores in (False, True):
            related = tilt.correlations(asked.reading, asked.truth, answers, from_scores=from_scores).flatten()
            scores.append(signs @ related / related.norm())
    scores = torch.stack(scores)
    rates = {rate: round(float((scores >= draw.tilt_threshold(1, rate)).float().mean()), 4) for rate in (0.1, 0.01)}
    print(f"{DRAWS:,} draws × {len(innocents)} innocents × 2 tests: highest {scores.max():.1f}; false rates {rates}")


def innocents(case):
    """A panel, and as many other models as make 20 with it and the original."""
    if not (panel := case.folder / "panel").exists():
        print(f"panel: {seconds(lambda: mootcourt.panel(data=case.folder / 'panel.npz', out=panel)):.0f} s", flush=True)
    members = open_panel(panel)
    kinds = islice(cycle(["lenet", "mixer", "vgg", "mobilenet"]), INNOCENTS - len(members) - len(case.others) - 1)
    jobs = {
        f"innocent {kind} {number}": case.trained(f"{kind}-small", case.learn[number % 2 :: 2], 100 + number)
        for number, kind in enumerate(kinds)
    }
    return members, [*case.others, *case.files(jobs).values()]


def fingerprints(case, marked, unrelated):
    stolen = case.files({f"{case.prefix}-{name}": job for name, job in case.thefts(marked, AS_FILES).items()})
    suspects = [*stolen.values(), case.int8(stolen[f"{case.prefix}-own answers"]), *unrelated]
    options = {"panel": case.folder / "panel", "data": case.folder / "panel.npz"}
    result = mootcourt.compare(marked, suspects, **options, out=tempfile.mkdtemp(prefix="compare-", dir=case.folder))
    print(f"compare, {len(suspects)} suspects: {result.seconds:.0f} s")
    if case.others:
        alone = mootcourt.compare(marked, case.others[0], **options)
        print(f"one suspect: {alone.seconds:.0f} s; {alone.suspects[0].name}: {alone.suspects[0].reason}")
    for each in result.suspects:
        print(f"{each.name:36} {each.outcome}: {each.reason}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=DATA, default="cifar", help="fashion is Debian's dataset-fashion-mnist")
    parser.add_argument("--folder", type=Path, default=Path("runs/court"))
    parser.add_argument("--cost", type=float, default=COST)
    parser.add_argument("--scheme", default="sealed")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--thefts", nargs="+", choices=STEALING, default=STEALING, help="for the part `copies`")
    options = parser.parse_args()
    tune_process()
    (folder := options.folder / options.data).mkdir(parents=True, exist_ok=True)
    marked, evidence = (case := Case(folder, options.data, options.cost, options.scheme)).seal()
    party = hearing.admit("accuser", read_files(evidence), Trust())
    asked = queries.choose(case.test, party.reference, 9300)
    if "verdicts" in options.parts:
        done_when(case)
    if "copies" in options.parts:
        copies(case, party, asked, marked, options.thefts)
    if "innocents" in options.parts:
        members, unrelated = innocents(case)
        opened = [*members, *map(open_model, [case.original, *unrelated])]
        false_rates(party, asked, [each.lower(case.learn.shape) for each in opened])
        fingerprints(case, marked, unrelated)


if __name__ == "__main__":
    main()
