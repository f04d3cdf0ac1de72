"""`mootcourt.panel` and `mootcourt.compare`: the judge's own fingerprint."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from torch import nn

from mootcourt.api.given import Models, device_for, load_parts, open_models, training_engine
from mootcourt.api.keys import Location
from mootcourt.api.options import secret_seed, workers, writable_cache
from mootcourt.api.output import require_empty, save_study
from mootcourt.court import fingerprint, students
from mootcourt.court import panel as panels
from mootcourt.court.evidence import sha256
from mootcourt.court.fingerprint import Bench, Match
from mootcourt.data.dataset import DataSource
from mootcourt.data.images import LabelledImages
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.engine.scoring import accuracy, real_logits
from mootcourt.engine.settings import Engine, choose_device, choose_precision
from mootcourt.errors import InputError, require_count
from mootcourt.models.conventions import in_order_of, labels_of
from mootcourt.models.export import to_onnx
from mootcourt.models.given import Given
from mootcourt.models.opening import ModelSource, open_model
from mootcourt.models.served import layers_of
from mootcourt.store.files import write_new
from mootcourt.studies.court import Compared, CompareResult, CompareSettings, PanelResult
from mootcourt.studies.records import describe

LEARN, TEST = 50_000, 2000
_FOR_THE_CLASS_ORDER = 300


def private_engine(data: LabelledImages, device: str, precision: str) -> Engine:
    return replace(training_engine(data, device, choose_precision(precision), writable_cache()), checkpoints=None)


def panel(
    models: Models = (),
    data: DataSource | None = None,
    *,
    out: Location,
    size: int | None = None,
    flip: bool | None = None,
    seed: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    progress: Progress = no_progress,
) -> PanelResult:
    """Gather models that are independent of every party, for `compare` and `judge`. Keep them from accusers.

    Args:
        models: Any that you have already.
        size: Train more, up to this many. The default is 12, or no more than those given.
        flip: Mirror half of the training images. The default is yes for colour, and no for grey.
        out: A new folder.
        seed: The default comes from the operating system.
    """
    require_empty(folder := Path(out).expanduser())
    opened, device = open_models(models), choose_device(device)
    require_count("size", size := (len(opened) or panels.SIZE) if size is None else size, panels.MAX_SIZE)
    if size < len(opened):
        raise InputError(f"{len(opened)} models do not fit in a panel of {size}")
    seed = secret_seed(seed)
    progress(0, 0, "reading images")
    loaded, learn, test, _ = load_parts(opened, data, LEARN * (size > len(opened)), TEST, seed, max_side=64)
    members: list[tuple[str, nn.Module]] = []
    for each in loaded.models:
        each.require_skill()
        each.require("layers", "a panel", "leave it out")
        members.append((each.name, layers_of(each.model)))
    engine = Engine(device=(device := device_for(loaded.models, test.images, device)))
    if size > len(members):
        if not students.can_be_taught(learn.images, len(learn.classes)):
            raise InputError("training a panel needs images of at most 64 pixels, and 100 of each class")
        engine = private_engine(learn, device, precision)
        planned = panels.training_jobs(
            size - len(members), learn, engine, seed, mirror=learn.shape[0] == 3 if flip is None else flip
        )
        members += zip(
            planned, students.run_privately(list(planned.values()), workers(jobs, device), progress), strict=True
        )

    listed = []
    for number, (name, model) in enumerate(members, 1):
        progress(number - 1, size, "writing")
        write_new(
            folder / panels.member_file(number), content := to_onnx(model, test.shape, test.classes), private=True
        )
        listed.append(panels.Member(name=name, digest=sha256(content), accuracy=accuracy(model, test, engine)))
    result = PanelResult(
        format=panels.FORMAT, classes=list(test.classes), shape=list(test.shape), test_images=len(test), members=listed
    )
    write_new(folder / panels.INDEX, json.dumps(asdict(result), indent=1).encode(), private=True)
    return result


def bench_of(
    source: Given,
    members: Sequence[Given],
    base: Given | None,
    learn: LabelledImages,
    test: LabelledImages,
    device: str,
    precision: str,
    jobs: int | None,
    seed: int,
    progress: Progress,
) -> Bench:
    for each in filter(None, (source, base, *members)):
        each.require("layers", "a fingerprint", "only a suspect may lack them")
    return Bench(
        panel=[each.model for each in members if not each.near_chance],
        base=base.model if base else None,
        learn=learn,
        test=test,
        engine=private_engine(test, device, precision),
        workers=workers(jobs, device),
        seed=seed,
        progress=progress,
    )


def compare(
    source: ModelSource,
    suspects: Models,
    *,
    panel: Location,
    data: DataSource,
    base: ModelSource | None = None,
    out: Location | None = None,
    seed: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    progress: Progress = no_progress,
) -> CompareResult:
    """Is each suspect related to an unmarked source? That is a lead: it has no direction and no dependable error rate.

    Args:
        panel: A folder from `panel`.
        data: The judge's own labelled images.
        base: A public model that both sides may have been fine-tuned from.
        out: A new folder for `result.json` and `report.html`.
        seed: The default comes from the operating system.
    """
    started, device, seed = time.perf_counter(), choose_device(device), secret_seed(seed)
    if folder := None if out is None else Path(out).expanduser():
        require_empty(folder)
    if not (accused := [each.as_suspect() for each in open_models(suspects)]):
        raise InputError("name at least one suspect")
    bases, members = open_models([] if base is None else [base]), panels.open_panel(Path(panel).expanduser())
    progress(0, 0, "reading images")
    loaded, learn, test, inputs = load_parts([open_model(source), *accused, *bases, *members], data, LEARN, TEST, seed)
    own, *rest = loaded.models
    device = device_for(loaded.models, test.images, device)
    given, ancestor, seated = (
        rest[: len(accused)],
        rest[len(accused)] if bases else None,
        rest[len(accused) + len(bases) :],
    )
    own.require_skill()
    bench = bench_of(own, seated, ancestor, learn, test, device, precision, jobs, seed, progress)
    made, plain = bench.fingerprint(own.model), test[:_FOR_THE_CLASS_ORDER]

    def matched(suspect: Given) -> Match:
        if made.obstacle or suspect.near_chance:
            return Match(outcome="inconclusive", reason=made.obstacle or f"{suspect.near_chance}; check how it is fed")
        order = in_order_of(real_logits(suspect.model, plain.images, bench.engine), plain.labels)
        return made.match(labels_of(real_logits(suspect.model, made.images, bench.engine)[:, order]))

    compared = [Compared(name=each.name, **vars(matched(each))) for each in given]
    seconds = time.perf_counter() - started
    result = CompareResult(
        settings=CompareSettings(
            source=own.identity,
            suspects=[each.identity for each in given],
            panel=[each.digest for each in members],
            base=ancestor.identity if ancestor else None,
        ),
        inputs=inputs,
        engine=describe(bench.engine),
        given=[each.described() for each in (own, *given)],
        suspects=compared,
        images=len(made.targets),
        floor=fingerprint.FLOOR,
        panel_scores=made.juror_scores(),
        seconds=seconds,
        seconds_by_stage={"comparing": seconds},
    )
    if folder:
        save_study(folder, result)
    return result
