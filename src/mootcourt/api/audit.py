"""`mootcourt.audit`."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace

import torch

from mootcourt.api.given import Models, as_data, device_for, load_for, open_models
from mootcourt.api.keys import Location
from mootcourt.api.options import MAX_REPEATS, names, study_workers, writable_cache
from mootcourt.api.output import free_folder, npz, save_study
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
from mootcourt.models.given import Given
from mootcourt.models.opening import ModelSource
from mootcourt.models.served import ACCESS
from mootcourt.ownership.scheme import Scheme
from mootcourt.studies.audit.exercises.catalogue import GROUPS
from mootcourt.studies.audit.plan import SHARES, Guests, Scope
from mootcourt.studies.audit.presets import ALIASES, PAPER_SCHEMES, PRESETS, Preset, fitted
from mootcourt.studies.audit.result import AuditResult, Settings
from mootcourt.studies.audit.run import prepare, run

_CONTROLS = ("di", "di-blind-walk")
_LONGEST_NAME = 60
_READ_WHOLE = 10  # A set up to this many times a preset's size is read whole, so that its order has no effect.


def audit(
    data: DataSource | None = None,
    *,
    source: ModelSource | None = None,
    suspects: Models = (),
    schemes: str | Scheme | Sequence[str | Scheme] = PAPER_SCHEMES,
    league: bool | None = None,
    exercises: str | Sequence[str] | None = None,
    preset: str = "quick",
    eps: float | str = "16/255",
    repeats: int = 1,
    seed: int = 0,
    out: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = no_progress,
) -> AuditResult:
    """Try honest and false ownership claims under each scheme, before the judge of Liu et al.

    Args:
        data: A path, or a pair of arrays or tensors `(images, labels)`. The default is the bundled sample.
        source: Your own model, as in `attack`, for the accuser to own. The default is to train one.
        suspects: Your own models or services, which the accuser never sees, to accuse beside those that are trained.
        schemes: Names, such as `adi` and `li-b`, or `all`; and any `Scheme` of yours. The default is the paper's six.
        league: Try every theft and forgery too, and rank the schemes. The default is yes for `all` or for your own.
        exercises: `countermeasures`, `opponents`, `quantized`, `white-box`, `timestamps`, `all` or `none`. The
            default is all of them for all schemes, and otherwise none.
        preset: `quick`, `standard` or `paper`.
        eps: The most that the forger may change a pixel, as a fraction of the range.
        repeats: How many times to run everything, each time with new parts, models and thresholds.
        seed: Fixes every random choice.
        out: A folder for `result.json`, `report.html` and `forged.npz`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: For training and crafting: `fp32`, `bf16`, or `auto` for whichever is faster here.
        jobs: How many processes work side by side. It has no effect on the figures.
        cluster: The address of a Dask scheduler, or its scheduler file, to work there instead.
        progress: Called with the number of jobs done, their total, and the stage under way.

    Raises:
        InputError: Before any training, for bad settings or data, or if `out` holds other work.
        UnmeasurableError: If a model learns no more than chance, so that no verdict would mean anything.
    """
    sizes = look_up("preset", preset, PRESETS)
    published, own = _chosen(schemes, sizes)
    everything = len(published) == len(sizes.schemes)
    groups = names(
        "exercise", ("all" if everything else "none") if exercises is None else exercises, GROUPS, {"none": []}
    )
    settings = Settings(
        preset=preset.strip().lower(),
        schemes=[*published, *own],
        league=everything or bool(own) if league is None else bool(league),
        exercises=[group for group in GROUPS if group in groups],
        eps=whole_budget(eps, may_be_zero=False),
        repeats=repeats,
        seed=operator.index(seed),
        precision=choose_precision(precision),
    )
    require_count("repeats", repeats, MAX_REPEATS)
    device = choose_device(device)
    study_workers(jobs, cluster, device)  # Checked now, before the images are read.
    cache = writable_cache()

    progress(0, 0, "reading images")
    listing = list_dataset(data)
    dataset, guests = _load(source, suspects, listing, sizes, seed)
    allowed, refused = _for_suspects(published, own, guests, sizes)
    settings = replace(
        settings,
        schemes=list(allowed),
        source=guests.source.identity if guests.source else None,
        suspects=[each.identity for each in guests.suspects],
    )
    material = prepare(dataset, len(listing), sizes, settings, guests)
    folder = free_folder(out, "audit", material.inputs, settings)

    progress(0, 0, "timing this machine")
    example = material.parts[0]["test"]
    sizes = fitted(sizes, example.shape, len(example.classes))
    allowed = {name: sizes.schemes.get(name, scheme) for name, scheme in allowed.items()}
    probes = [build(architecture, example.shape, len(example.classes)) for architecture in sizes.trial]
    device = device_for(guests.all(), example.images, device)
    engine = study_engine(probes, example.images, device, settings.precision, cache)
    runner = Runner(cache, study_workers(jobs, cluster, device), progress)
    scope = Scope(schemes=allowed, eps=settings.eps, league=settings.league, exercises=settings.exercises)
    result = run(material, sizes, scope, settings, refused, engine, runner)
    if folder:
        from mootcourt.report.page import scheme_pages

        arrays = {
            f"{name}.{part}": values for name, each in result.exhibits.items() for part, values in vars(each).items()
        }
        save_study(folder, result, {"forged.npz": npz(arrays), **scheme_pages(result)})
    return result


def _load(
    source: ModelSource | None, suspects: Models, listing: Listing, preset: Preset, seed: int
) -> tuple[Dataset, Guests]:
    owned, accused = open_models([] if source is None else [source]), open_models(suspects)
    rows, rng = torch.arange(len(listing)), generator(seed, "images")
    if preset.only_classes and {*preset.only_classes} <= {*listing.classes}:
        rows = rows[torch.isin(listing.labels, torch.tensor([*map(listing.classes.index, preset.only_classes)]))]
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


def _chosen(asked: str | Scheme | Sequence[str | Scheme], preset: Preset) -> tuple[list[str], dict[str, Scheme]]:
    """The names of those that we have, in their usual order; and the user's own, by the names that we give them."""
    listed = asked if isinstance(asked, Sequence) and not isinstance(asked, str) else [asked]
    own: dict[str, Scheme] = {}
    for each in (each for each in listed if not isinstance(each, str)):
        if not isinstance(each, Scheme) or not isinstance(getattr(each, "title", None), str):
            raise InputError(
                f"a scheme is a name, or an instance of a `mootcourt.Scheme` with a `title`; {each!r} is neither"
            )
        look_up("access", each.needs, dict.fromkeys(ACCESS))
        # It names a file, and a key of the result.
        name = re.sub(r"[^a-z0-9]+", "-", each.title.lower()).strip("-")[:_LONGEST_NAME] or "yours"
        if name in own or name in preset.schemes:
            raise InputError(f"two schemes would be called {name!r}; give yours another title")
        own[name] = each
    typed = names("scheme", [each for each in listed if isinstance(each, str)], list(preset.schemes), ALIASES)
    if not typed and not own:
        raise InputError("name at least one scheme")
    return [name for name in preset.schemes if name in typed], own


def _obstacle(scheme: Scheme, suspects: Sequence[Given]) -> str | None:
    for each in suspects:
        if scheme.needs not in each.facts.access:
            return f"it needs {scheme.needs}, which {each.name} does not give"
        if scheme.sends_floats:
            return f"its triggers are not 8-bit images, so {each.name} cannot be asked"
    return None


def _for_suspects(
    published: list[str], own: dict[str, Scheme], guests: Guests, preset: Preset
) -> tuple[dict[str, Scheme], dict[str, str]]:
    """Those that can run, and why the others cannot.

    Honest Dataset Inference is the control for a given suspect, so one form of it that all allow always runs.
    """
    obstacles = {name: _obstacle(scheme, guests.suspects) for name, scheme in (preset.schemes | own).items()}
    wanted, controls = {*published, *own}, [name for name in _CONTROLS if not obstacles[name]]
    if guests.suspects and not wanted & {*controls}:
        wanted.add(controls[0])
    return (
        {name: scheme for name, scheme in (preset.schemes | own).items() if name in wanted and not obstacles[name]},
        {name: reason for name, reason in obstacles.items() if name in wanted and reason},
    )
