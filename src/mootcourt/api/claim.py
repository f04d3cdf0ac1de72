"""`mootcourt.claim`, `mootcourt.seal` and `mootcourt.disclose`: the owner's side."""

import json
import secrets
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from mootcourt.api.given import Loaded, crafting_engine, device_for, load_parts
from mootcourt.api.keys import Location, read_pem
from mootcourt.api.options import secret_seed, workers, writable_cache
from mootcourt.api.output import require_empty, require_new_onnx
from mootcourt.court import evidence, sealing, tilt
from mootcourt.court.findings import any_found, strongest
from mootcourt.court.reference import Reading
from mootcourt.court.registry.receipts import Registry
from mootcourt.court.workshop import COST, EPOCHS, SCHEMES, Workshop
from mootcourt.crypto import signing
from mootcourt.data.dataset import DataSource
from mootcourt.data.images import to_floats
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.engine.scoring import paired_gain, predict, share
from mootcourt.engine.settings import choose_device, choose_precision, one_thread
from mootcourt.errors import InputError, UnmeasurableError, look_up, reading, require_count
from mootcourt.models.alignment import fit
from mootcourt.models.copies import moved
from mootcourt.models.export import to_onnx
from mootcourt.models.opening import ModelSource, open_model
from mootcourt.models.served import in_chunks, layers_of
from mootcourt.models.sources.onnx_file import OnnxRuntime
from mootcourt.store.files import write_new
from mootcourt.studies.court import ClaimResult, ClaimSettings, ClaimSummary
from mootcourt.studies.records import Inputs, describe

_LEARN, _HELD_OUT, _LEAST_IMAGES = 50_000, 5000, 20
_RUINOUS = 0.05


@dataclass(frozen=True, eq=False)
class Seal:
    """A mark that has been drawn and not yet learnt. Add `loss` to your training, and then call `finish`."""

    _sealed: sealing.Committed
    _workshop: Workshop
    _loaded: Loaded
    _settings: ClaimSettings
    _inputs: Inputs
    _started: float

    def loss(self, model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        """In place of `cross_entropy(model(images), labels)`. The logits learn the tilt, plus what fits the labels."""
        material, claim = self._sealed.material, self._sealed.evidence
        triggers, answers = self._sealed.all_triggers
        rows = torch.randperm(len(triggers))[: -(-len(images) // 2)]
        logits = model(torch.cat([images, to_floats(triggers[rows]).to(images)])).float()
        logits = logits if logits.shape[1] > 1 else functional.pad(logits, (1, 0))
        own = logits[: len(images)]
        if claim.pledge.features:
            with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
                seen = moved(material.observer, images.device)(images.float())[1].cpu()
                reading = Reading.unpacked(seen, claim.pledge.features, own.shape[1])
            own = own - tilt.shift(reading.features, self._sealed.signs, material.strength).to(own.device)
        loss = functional.cross_entropy(own, labels)
        return (
            loss + functional.cross_entropy(logits[len(images) :], answers[rows].to(own.device)) if len(rows) else loss
        )

    def finish(self, model: nn.Module, *, out: Location, deploy: Location) -> ClaimResult:
        """Test the trained model, and write what `claim` writes. If the mark is too weak, train on and retry."""
        probe = self._loaded.probe
        marked = fit([open_model(model)], probe, probe.labels.unique()).models[0].model
        return self._hand_over(marked, *_destinations(out, deploy))

    def _teach(self, epochs: int, folder: Path, deploy: Path | None) -> ClaimResult:
        sealed = self._sealed
        marked = (
            self._workshop.teach(sealed, epochs) if sealed.evidence.pledge.tests else layers_of(self._workshop.model)
        )
        return replace(self, _settings=replace(self._settings, epochs=epochs))._hand_over(marked, folder, deploy)

    def _hand_over(self, marked: nn.Module, folder: Path, deploy: Path | None) -> ClaimResult:
        shop, test = self._workshop, self._workshop.held_out
        shop.progress(0, 0, "testing the mark")
        content = to_onnx(marked, test.shape, test.classes)

        def answer(images: Tensor) -> Tensor:
            return in_chunks(OnnxRuntime(content), None, images)

        said = predict(shop.model, test.images, shop.engine), answer(test.images).argmax(1)
        before, after = (each == test.labels for each in said)
        lost, margin = paired_gain(after, before)
        if lost - margin > max(_RUINOUS, 3 * self._settings.cost):
            raise UnmeasurableError(
                f"marking cut the accuracy from {share(before):.1%} to {share(after):.1%}, so nothing was written; "
                "give more images"
            )
        tests = self._sealed.try_on(answer, test) if self._sealed.evidence.pledge.tests else []
        sets = [each for each in tests if each.is_of_triggers]
        # Any set of triggers may be the one that a dispute needs.
        counted = [each for each in tests if each not in sets] + sorted(sets, key=lambda each: each.score)[:1]
        if counted and not any_found(counted):
            raise UnmeasurableError(
                f"the mark is too weak to win on {len(test):,} held-out images ({strongest(counted)}), so nothing was "
                "written; give more images, raise --cost or --epochs, or use --registry, which lowers the threshold"
            )
        seconds = time.perf_counter() - self._started
        result = ClaimResult(
            settings=self._settings,
            inputs=self._inputs,
            engine=describe(shop.engine),
            given=[self._loaded.models[0].facts],
            claim=ClaimSummary.of(replace(self._sealed.evidence, deployed=evidence.sha256(content))),
            stamped=evidence.STAMP in self._sealed.files,
            held_out=len(test),
            accuracy_before=share(before),
            accuracy_after=share(after),
            cost_interval=[lost - margin, lost + margin],
            tests=tests,
            seconds=seconds,
            seconds_by_stage={"marking": seconds},
        )
        _destinations(folder, deploy)  # Again, since minutes have passed.
        record = json.dumps(result.to_dict(), indent=1).encode()
        # The secret goes first: a marked model without it would be a cost for nothing.
        _write_private(
            folder, {**self._sealed.files, evidence.CLAIM: self._sealed.sign(content), "result.json": record}
        )
        if deploy:
            write_new(deploy, content)
        return result


def seal(
    model: ModelSource,
    data: DataSource,
    key: Location,
    *,
    scheme: str = "sealed",
    name: str = "",
    cost: float = COST,
    tsa: str | None = None,
    registry: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    progress: Progress = no_progress,
) -> Seal:
    """Commit to a mark and draw it, for your own training loop to teach. `model` is your model as it stands.

    The arguments are those of `claim`.
    """
    started, marks = time.perf_counter(), look_up("scheme", scheme, SCHEMES)
    if not 0 < cost <= 0.1:
        raise InputError(f"the cost is a share of the accuracy, above 0 and at most 0.1, such as 0.01, not {cost:g}")
    if len(name) > evidence.MAX_NAME or not name.isprintable():
        raise InputError(f"a name is one line of at most {evidence.MAX_NAME} characters")
    with reading(key):
        private = signing.parse_private(read_pem(key))
    device, board = choose_device(device), Registry(registry) if registry else None
    seed = secret_seed(seed)

    progress(0, 0, "reading images")
    loaded, learn, held_out, inputs = load_parts([open_model(model)], data, _LEARN if marks else 0, _HELD_OUT, seed)
    (given,) = loaded.models
    given.require_skill()
    given.require("layers", "a claim", "claim the float model that it was made from")
    if marks and min(len(learn), 4 * len(held_out)) < _LEAST_IMAGES:
        raise InputError(f"too few images to teach a mark: {len(learn)}, with {len(held_out)} held out")
    device = device_for([given], held_out.images, device)
    precision, cache = choose_precision(precision), writable_cache()
    with one_thread():  # as its jobs have
        engine = crafting_engine(given.model, given.needs_fp32(), held_out.images, device, precision, cache)
    shop = Workshop(
        model=given.model,
        learn=learn,
        held_out=held_out,
        engine=replace(engine, checkpoints=None),  # A checkpoint would hold the mark.
        workers=workers(jobs, device),
        seed=seed,
        progress=progress,
    )
    material = shop.material(marks.for_images(learn.shape), cost, torch.Generator().manual_seed(secrets.randbits(63)))
    progress(0, 0, "committing")
    sealed = sealing.commit(material, held_out, private, name, tsa, board)
    return Seal(
        sealed,
        shop,
        loaded,
        ClaimSettings(scheme=scheme.strip().lower(), cost=cost, epochs=None),
        inputs,
        started,
    )


def claim(
    model: ModelSource,
    data: DataSource,
    key: Location,
    *,
    out: Location,
    deploy: Location | None = None,
    scheme: str = "sealed",
    name: str = "",
    cost: float = COST,
    epochs: int = EPOCHS,
    tsa: str | None = None,
    registry: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    progress: Progress = no_progress,
) -> ClaimResult:
    """Mark a model with a seal, and keep what proves it.

    Args:
        model: As in `attack`. It needs layers.
        data: Images like those that the model is for. Its test split, or else a fifth, measures the mark.
        key: A file from `keygen`.
        out: A new folder for the secret. Keep it private, and keep a copy.
        deploy: A new `.onnx` file for the marked model, which is the one to ship.
        scheme: `tilt`, `triggers`, `both`, or `none` to register without marking. `sealed` is both, or the tilt alone
            for images over 64×64.
        name: Yours, for the verdict page.
        cost: The accuracy that the tilt is expected to lose.
        epochs: Of teaching.
        tsa: The address of an RFC 3161 timestamp authority. It sees only a digest.
        registry: The address of a `serve`. It sees only a digest.
        seed: Fixes the order of training. The mark itself always comes from the operating system.

    Raises:
        UnmeasurableError: If the marked model would not win its own dispute. Nothing is written.
    """
    marks = look_up("scheme", scheme, SCHEMES)
    if deploy is None and marks:
        raise InputError("give --deploy, the file for the marked model")
    require_count("epochs", epochs)
    folder, file = _destinations(out, deploy)
    drawn = seal(
        model,
        data,
        key,
        scheme=scheme,
        name=name,
        cost=cost,
        tsa=tsa,
        registry=registry,
        seed=seed,
        device=device,
        precision=precision,
        jobs=jobs,
        progress=progress,
    )
    return drawn._teach(epochs, folder, file)


def disclose(private: Location, *, out: Location, set: int = 1) -> ClaimSummary:
    """Write the evidence for one dispute, which is for the judge alone: it holds the unmarked model and the mark.

    Args:
        private: The folder that `claim` wrote.
        set: Which set of triggers to reveal, if the claim has any. A suspect that has seen a set can unlearn it.
    """
    require_count("set", set)
    require_empty(folder := Path(out).expanduser())
    files = evidence.read_files(Path(private).expanduser())
    opened = evidence.open_evidence(files, evidence.Trust())
    if set not in (opened.triggers or [1]):
        raise InputError(f"there is no set {set}; this claim has {len(opened.triggers)} sets of triggers")
    kept_back = [evidence.trigger_file(number) for number in opened.triggers if number != set]
    _write_private(folder, {name: content for name, content in files.items() if name not in kept_back})
    return ClaimSummary.of(opened)


def _destinations(out: Location, deploy: Location | None) -> tuple[Path, Path | None]:
    require_empty(folder := Path(out).expanduser())
    if deploy is None:
        return folder, None
    require_new_onnx(file := Path(deploy).expanduser())
    if folder.resolve() in file.resolve().parents:
        raise InputError(f"{folder} is secret, and the marked model is to be shipped; put it elsewhere")
    return folder, file


def _write_private(folder: Path, files: evidence.Files) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    for name, content in files.items():
        write_new(folder / name, content, private=True)
