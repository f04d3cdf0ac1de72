"""`mootcourt.transfer`."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mootcourt.api.given import Models, are_costly, crafting_engine, device_for, load_for, open_models, training_engine
from mootcourt.api.keys import Location
from mootcourt.api.options import MAX_REPEATS, bit_widths, names, study_workers, writable_cache
from mootcourt.api.output import free_folder, save_study
from mootcourt.attacks.catalogue import FUNCTIONS, Method, alternatives, defaults, method
from mootcourt.crypto.digest import digest, generator
from mootcourt.data.dataset import DataSource, list_dataset, open_dataset
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import training_and_test
from mootcourt.engine.jobs import Progress, Runner, no_progress
from mootcourt.engine.recipes import recipe_for
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine, choose_device, choose_precision, one_thread
from mootcourt.errors import InputError, UnmeasurableError, look_up, require_count
from mootcourt.models import post_training
from mootcourt.models.architectures import ARCHITECTURES, build
from mootcourt.models.given import Given
from mootcourt.models.quantizers import DOREFA_BITS
from mootcourt.models.served import ACCESS, Served, answers_only, layers_of
from mootcourt.models.sources.opened import Opened
from mootcourt.store.cache import Cache
from mootcourt.studies.records import Inputs
from mootcourt.studies.transfer import gate, lineup, presets
from mootcourt.studies.transfer.result import Settings, TransferResult
from mootcourt.studies.transfer.run import run

_COSTLY_CALIBRATION_IMAGES = 64


def transfer(
    models: Models = (),
    data: DataSource | None = None,
    *,
    arch: str | Sequence[str] = (),
    controls: str | Sequence[str] = (),
    bits: str | int | Sequence[int] = (),
    attacks: str | Sequence[str] | Mapping[str, Mapping[str, Any]] = (),
    eps: float | str | None = None,
    preset: str = "quick",
    epochs: int | None = None,
    images: int | None = None,
    repeats: int | None = None,
    matrices_only: bool = False,
    fail_under: float | None = None,
    baseline: Location | None = None,
    seed: int = 0,
    out: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress = no_progress,
) -> TransferResult:
    """Craft adversarial examples on each version of a model, and score them on all the others.

    Args:
        models: Your own, as in `attack`; a mapping gives them names. Without any, the study trains its own.
        arch: The architectures to train.
        controls: Those of them to train control models for. The default is all.
        bits: The widths of the versions: DoReFa for `arch`, and post-training quantization for `models`.
        attacks: Names, or a mapping from each name to its settings.
        eps: The budget of every attack that has one.
        preset: `quick` or `paper`. It gives the default of everything above, and of the next three.
        epochs: Of training.
        images: How many to attack for each source, in each repeat.
        repeats: Each attacks other images; the models stay.
        matrices_only: Leave out the noise, the sweeps and the explanations, and test on fewer clean images.
        fail_under: The result's `gate` fails if any transfer leaves a lower adversarial accuracy.
        baseline: An earlier `result.json`. The gate fails if any transfer has become significantly worse.

    The other arguments are those of `audit`.

    Raises:
        UnmeasurableError: If no two models get any image right in common. The report is still written.
    """
    sizes = look_up("preset", preset, presets.PRESETS)
    for label, count in (("epochs", epochs), ("images", images), ("repeats", repeats)):
        if count is not None:
            require_count(label, count, MAX_REPEATS if label == "repeats" else None)
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise InputError(f"fail-under is a fraction from 0 to 1, such as 0.4, not {fail_under:g}")
    for colour in (False, True):  # Checked now, before the images are read.
        _attack_settings(attacks, eps, sizes, colour)
    device, precision, cache = choose_device(device), choose_precision(precision), writable_cache()
    study_workers(jobs, cluster, device)  # Likewise.
    opened, architectures = open_models(models), names("architecture", arch, ARCHITECTURES)
    if opened and (architectures or controls or epochs):
        raise InputError("give either models, or an architecture and epochs to train with, not both")
    if opened:
        widths = bit_widths(bits, post_training.BITS) or list(presets.POST_TRAINING_BITS if len(opened) == 1 else ())
    else:
        widths = bit_widths(bits, DOREFA_BITS) or list(presets.TRAINED_BITS)

    progress(0, 0, "reading images")
    needed = 3 * (images or sizes.images) * (repeats or sizes.repeats)
    sizes = replace(sizes, max_test_images=needed) if matrices_only else sizes
    given, learn, test, inputs = (
        _load(opened, data, sizes, needed, seed) if opened else _deal(data, sizes, needed, seed)
    )
    colour = test.shape[0] == 3
    architectures = [] if given else architectures or list(sizes.architectures[colour])
    chosen = _attack_settings(attacks, eps, sizes, colour)
    settings = Settings(
        preset=preset.strip().lower(),
        given_models=[each.identity for each in given],
        architectures=architectures,
        controls=names("architecture of this study", controls, architectures),
        bits=widths,
        epochs=None if given else epochs or sizes.epochs,
        attacks=_feasible(chosen, given, widths, named=bool(attacks)) if given else chosen,
        images=images or sizes.images,
        repeats=repeats or sizes.repeats,
        matrices_only=matrices_only,
        seed=operator.index(seed),
        precision=precision,
    )
    for architecture in settings.architectures:
        build(architecture, test.shape, len(test.classes))  # It may not fit these images.
    count = len(given or settings.architectures) * (1 + len(widths))
    earlier = None if baseline is None else gate.Baseline.read(Path(baseline).expanduser(), settings, count)
    folder = free_folder(out, "transfer", inputs, settings)

    progress(0, 0, "timing this machine")
    device = device_for(given, test.images, device)
    runner = Runner(cache, study_workers(jobs, cluster, device), progress)
    if given:
        entrants = _enter(given, settings, learn, device, cache, attacks_named=bool(attacks))
    else:
        entrants = _train(settings, sizes, learn, device, cache)
    result = replace(run(entrants, test, settings, inputs, runner), given=[each.described() for each in given])
    if fail_under is not None or earlier:
        result = replace(result, gate=gate.check(result, fail_under, earlier))
    if folder:
        save_study(folder, result)
    if result.worst is None:
        scores = ", ".join(f"{model.name} {model.clean_accuracy:.0%}" for model in result.model_details)
        raise UnmeasurableError(f"no two models beat chance and get an image right in common (accuracy: {scores})")
    return result


def _attack_settings(
    asked: str | Sequence[str] | Mapping[str, Mapping[str, Any]],
    eps: float | str | None,
    preset: presets.Preset,
    colour: bool,
) -> dict[str, dict[str, Any]]:
    own = {name.strip().lower(): settings for name, settings in asked.items()} if isinstance(asked, Mapping) else {}
    found = {}
    for name in names("attack", list(own) if isinstance(asked, Mapping) else asked, tuple(FUNCTIONS)) or preset.attacks:
        # Stopping at the source's first mistake weakens transfer.
        layers = {"eps": preset.eps[colour], "stop_early": False, **preset.settings[colour].get(name, {})}
        layers |= {} if eps is None else {"eps": eps}
        settings = {key: value for key, value in layers.items() if key in defaults(name)}
        found[name] = dict(method(name, **{**settings, **own.get(name, {})}).settings)
    if eps is not None and not any("eps" in settings for settings in found.values()):
        raise InputError(f"{', '.join(found)} seek the smallest change, and take no budget")
    return found


def _feasible(
    attacks: presets.AttackSettings, given: list[Given], widths: list[int], *, named: bool
) -> presets.AttackSettings:
    """An attack needs one model that it can run on. Of the preset's, those that have none are dropped."""
    for each in given:
        each.require_skill()
        if widths and answers_only(each.model):
            each.require("layers", "making quantized copies", "give a second model to compare it with, and no --bits")
    kept = {}
    for name, settings in attacks.items():
        level = Method(name, settings).needs
        able = any(level in each.facts.access for each in given)
        for each in given:
            if each.has_dead_gradients or (named and not able):
                each.require(level, name, alternatives(each.facts.access))
        if able:
            kept[name] = settings
    return kept


# The user's models, the images to train or calibrate on, and those to attack; both shuffled.
_Material = tuple[list[Given], LabelledImages, LabelledImages, Inputs]


def _deal(data: DataSource | None, preset: presets.Preset, needed: int, seed: int) -> _Material:
    dataset, rng = open_dataset(data, max_side=preset.max_side), generator(seed, "order")
    learn, test = training_and_test(dataset, seed)
    learn = learn.sample(preset.max_training_images or len(learn), rng)
    test = test.sample(max(preset.max_test_images or len(test), needed), rng)
    return [], learn, test, Inputs.of(dataset.name, len(dataset.data), dataset.data, {"training": learn, "test": test})


def _load(opened: list[Opened], data: DataSource | None, preset: presets.Preset, needed: int, seed: int) -> _Material:
    listing, rng, costly = list_dataset(data), generator(seed, "order"), are_costly(opened)
    # Calibration sees no labels, so it may share images with the test where the files set none aside.
    learn, test = (~listing.is_test | listing.is_test.all()).nonzero()[:, 0], listing.test_rows()
    learn = learn[torch.randperm(len(learn), generator=rng)][
        : _COSTLY_CALIBRATION_IMAGES if costly else lineup.CALIBRATION_IMAGES
    ]
    test = test[torch.randperm(len(test), generator=rng)][
        : needed if costly else max(preset.max_test_images or len(test), needed)
    ]
    loaded = load_for(opened, listing, torch.cat([learn, test]))
    images = loaded.dataset.data
    parts = {"calibration": images[: len(learn)], "test": images[len(learn) :]}
    return loaded.models, parts["calibration"], parts["test"], Inputs.of(listing.name, len(listing), images, parts)


def _train(
    settings: Settings, preset: presets.Preset, data: LabelledImages, device: str, cache: Cache
) -> lineup.Lineup:
    recipes = {}
    for architecture in settings.architectures:
        recipe = recipe_for(architecture, data.shape, len(data))
        least_steps = preset.least_steps if settings.epochs == preset.epochs else 0
        recipes[architecture] = replace(recipe, epochs=settings.epochs or recipe.epochs, least_steps=least_steps)
    engine = training_engine(data, device, settings.precision, cache)
    return lineup.trained(
        recipes, settings.bits, settings.controls or settings.architectures, data, engine, settings.seed
    )


@one_thread()
def _enter(
    given: list[Given],
    settings: Settings,
    calibration: LabelledImages,
    device: str,
    cache: Cache,
    *,
    attacks_named: bool,
) -> lineup.Lineup:
    def entrant(each: Given, bits: int | None, model: nn.Module, access: Sequence[str]) -> lineup.Entrant:
        if not isinstance(model, Served):  # Weights and layers do not show an edited `forward`, so answers count too.
            vars(model)["content_digest"] = digest((model, real_logits(model, calibration.images[:8], Engine())))
        coarse = each.needs_fp32(only_slopes=True, bits=bits)
        engine = crafting_engine(model, coarse, calibration.images, device, settings.precision, cache)
        exact = settings.precision == "auto" and each.needs_fp32(bits=bits)
        name = f"{each.name} {bits}-bit" if bits else each.name
        return lineup.Entrant(name, each.name, "post-training" if bits else "given", bits, model, engine, access, exact)

    # Attacks by queries cost thousands of requests, so beside a local model they must be asked for.
    spare_servers = not attacks_named and not all(each.remote for each in given)
    entrants = []
    for each in given:
        layers = layers_of(each.model)
        copies = {bits: post_training.quantize(layers, bits, calibration.images) for bits in settings.bits}
        entrants.append(entrant(each, None, each.model, () if each.remote and spare_servers else each.facts.access))
        entrants += [entrant(each, bits, copy, ACCESS) for bits, copy in copies.items()]
    return lineup.Lineup(entrants, [])
