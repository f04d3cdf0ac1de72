"""`mootcourt.audit`."""

import operator
from collections.abc import Sequence
from dataclasses import replace

import torch

from mootcourt.api.given import Models, as_data, load_for, open_models
from mootcourt.api.options import MAX_REPEATS, names, workers, writable_cache
from mootcourt.api.output import Destination, free_folder, npz, save_study
from mootcourt.attacks.budget import whole_budget
from mootcourt.crypto.digest import generator
from mootcourt.data.dataset import Dataset, DataSource, Listing, list_dataset
from mootcourt.data.framing import Frame
from mootcourt.data.splits import at_most, class_by_class
from mootcourt.engine.jobs import Progress, Runner, no_progress
from mootcourt.engine.settings import choose_device, choose_precision
from mootcourt.engine.trial import study_engine
from mootcourt.errors import InputError, look_up, require_count
from mootcourt.models.architectures import build
from mootcourt.models.opening import ModelSource
from mootcourt.studies.audit.plan import SHARES, Guests
from mootcourt.studies.audit.presets import PAPER_SCHEMES, PRESETS, Preset, fitted
from mootcourt.studies.audit.result import AuditResult, Settings
from mootcourt.studies.audit.run import prepare, run

_READ_WHOLE = 10  # A set up to this many times a preset's size is read whole, so that its order has no effect.


def audit(
    data: DataSource | None = None,
    *,
    source: ModelSource | None = None,
    suspects: Models = (),
    schemes: str | Sequence[str] = PAPER_SCHEMES,
    preset: str = "quick",
    eps: float | str = "16/255",
    repeats: int = 1,
    seed: int = 0,
    out: Destination | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    progress: Progress = no_progress,
) -> AuditResult:
    """Try honest and false ownership claims under each scheme, before the judge of Liu et al.

    Args:
        data: A path, or a pair of arrays or tensors `(images, labels)`. The default is the bundled sample.
        source: Your own model, as in `attack`, for the accuser to own. The default is to train one.
        suspects: Your own models or services, which the accuser never sees, to accuse beside those that are trained.
        schemes: Names, such as `adi` and `li-b`, or `all`. The default is the paper's six.
        preset: `quick`, `standard` or `paper`.
        eps: The most that the forger may change a pixel, as a fraction of the range.
        repeats: How many times to run everything, each time with new parts, models and thresholds.
        seed: Fixes every random choice.
        out: A folder for `result.json`, `report.html` and `forged.npz`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: For training and crafting: `fp32`, `bf16`, or `auto` for whichever is faster here.
        jobs: How many processes work side by side. It has no effect on the figures.
        progress: Called with the number of jobs done, their total, and the stage under way.

    Raises:
        InputError: Before any training, for bad settings or data, or if `out` holds other work.
        UnmeasurableError: If a model learns no more than chance, so that no verdict would mean anything.
    """
    sizes = look_up("preset", preset, PRESETS)
    if not (chosen := names("scheme", schemes, list(sizes.schemes))):
        raise InputError("name at least one scheme")
    settings = Settings(
        preset=preset.strip().lower(),
        schemes=[name for name in sizes.schemes if name in chosen],
        eps=whole_budget(eps, may_be_zero=False),
        repeats=repeats,
        seed=operator.index(seed),
        precision=choose_precision(precision),
    )
    require_count("repeats", repeats, MAX_REPEATS)
    device = choose_device(device)
    jobs = workers(jobs, device)
    cache = writable_cache()

    progress(0, 0, "reading images")
    listing = list_dataset(data)
    dataset, guests = _load(source, suspects, listing, sizes, seed)
    settings = replace(
        settings,
        schemes=_for_suspects(settings.schemes, schemes, guests, sizes),
        source=guests.source.identity if guests.source else None,
        suspects=[each.identity for each in guests.suspects],
    )
    material = prepare(dataset, len(listing), sizes, settings, guests)
    folder = free_folder(out, "audit", material.inputs, settings)

    progress(0, 0, "timing this machine")
    example = material.parts[0]["test"]
    sizes = fitted(sizes, example.shape)
    probes = [build(architecture, example.shape, len(example.classes)) for architecture in sizes.trial]
    engine = study_engine(probes, example.images, device, settings.precision, cache)
    result = run(material, sizes, settings, engine, Runner(cache, jobs, progress))
    if folder:
        arrays = {
            f"{name}.{part}": values for name, each in result.exhibits.items() for part, values in vars(each).items()
        }
        save_study(folder, result, {"forged.npz": npz(arrays)})
    return result


def _load(
    source: ModelSource | None, suspects: Models, listing: Listing, preset: Preset, seed: int
) -> tuple[Dataset, Guests]:
    owned, accused = open_models([] if source is None else [source]), open_models(suspects)
    rows, rng = torch.arange(len(listing)), generator(seed, "images")
    if preset.max_images and len(rows) > preset.max_images * (2 if owned or accused else _READ_WHOLE):
        of_each_class = class_by_class(listing.labels, rng)[: 2 * sum(SHARES.values()) * len(listing.classes)]
        rows = torch.cat([of_each_class, at_most(preset.max_images * 3 // 2, rows, rng)]).unique()
    if not owned and not accused:
        return listing.load(Frame(max_side=preset.max_side), rows), Guests()
    loaded = load_for(
        [*owned, *accused], listing, rows, preset.max_side, [*[True] * len(owned), *[False] * len(accused)]
    )
    for each in loaded.models:
        each.require_skill()
    if not owned:
        return loaded.dataset, Guests(None, loaded.models)
    refusal = "layers", "an audit's source", "it can still be a suspect"
    loaded.models[0].require(*refusal)
    (own := as_data(loaded.models[0], loaded.probe)).require(*refusal)  # Its marked copies go through the cache.
    return loaded.dataset, Guests(
        replace(own, facts=loaded.models[0].facts, identity=loaded.models[0].identity), loaded.models[1:]
    )


def _for_suspects(chosen: list[str], typed: str | Sequence[str], guests: Guests, preset: Preset) -> list[str]:
    """Honest Dataset Inference is the control for a given suspect, so one form of it that all allow always runs."""
    if not guests.suspects:
        return chosen
    named = typed is not PAPER_SCHEMES and len(chosen) < len(preset.schemes)
    for name in chosen if named else ():
        for each in guests.suspects:
            each.require(preset.schemes[name].needs, name, "di-blind-walk needs only labels")
    allowed = [
        name
        for name, scheme in preset.schemes.items()
        if all(scheme.needs in each.facts.access for each in guests.suspects)
    ]
    controls = [name for name in allowed if preset.schemes[name].forgery == "margin"]
    wanted = {*chosen} if {*chosen} & {*controls} else {*chosen, controls[0]}
    return [name for name in allowed if name in wanted]
