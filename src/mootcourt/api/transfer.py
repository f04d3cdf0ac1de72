"""`mootcourt.transfer`."""

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from mootcourt.api.given import Given, ModelSource, crafting_engine, open_for, open_model
from mootcourt.api.options import MAX_REPEATS, bit_widths, names, workers, writable_cache
from mootcourt.api.output import Destination, require_free, save_study
from mootcourt.attacks.catalogue import FUNCTIONS, defaults, method
from mootcourt.crypto.digest import digest, generator
from mootcourt.data.dataset import Dataset, DataSource, open_dataset
from mootcourt.data.images import LabelledImages
from mootcourt.data.splits import training_and_test
from mootcourt.engine.jobs import Progress, Runner, no_progress
from mootcourt.engine.recipes import recipe_for
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine, choose_device, choose_precision, one_thread
from mootcourt.engine.trial import study_engine
from mootcourt.errors import InputError, UnmeasurableError, look_up, require_count
from mootcourt.models import post_training
from mootcourt.models.architectures import ARCHITECTURES, build
from mootcourt.models.onnx_graph import OnnxModel
from mootcourt.models.quantizers import DOREFA_BITS
from mootcourt.store.cache import Cache
from mootcourt.studies.records import Inputs
from mootcourt.studies.transfer import gate, lineup, presets
from mootcourt.studies.transfer.result import Settings, TransferResult
from mootcourt.studies.transfer.run import run


def transfer(
    models: ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource] = (),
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
    fail_under: float | None = None,
    baseline: Destination | None = None,
    seed: int = 0,
    out: Destination | None = None,
    device: str = "auto",
    precision: str = "auto",
    jobs: int | None = None,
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
    runner = Runner(cache, workers(jobs, device), progress)
    given, architectures = _open_models(models), names("architecture", arch, ARCHITECTURES)
    if given and (architectures or controls or epochs):
        raise InputError("give either models, or an architecture and epochs to train with, not both")
    if given:
        widths = bit_widths(bits, post_training.BITS) or list(presets.POST_TRAINING_BITS if len(given) == 1 else ())
    else:
        widths = bit_widths(bits, DOREFA_BITS) or list(presets.TRAINED_BITS)

    progress(0, 0, "reading images")
    given, dataset = open_for(given, data) if given else ([], open_dataset(data, max_side=sizes.max_side))
    attacked = (images or sizes.images) * (repeats or sizes.repeats)
    learn, test = _parts(dataset, bool(given), sizes, attacked, seed)
    colour = test.shape[0] == 3
    architectures = [] if given else architectures or list(sizes.architectures[colour])
    settings = Settings(
        preset=preset.strip().lower(),
        given_models=[digest(each.model) for each in given],
        architectures=architectures,
        controls=names("architecture of this study", controls, architectures) or architectures,
        bits=widths,
        epochs=None if given else epochs or sizes.epochs,
        attacks=_attack_settings(attacks, eps, sizes, colour),
        images=images or sizes.images,
        repeats=repeats or sizes.repeats,
        seed=operator.index(seed),
        precision=precision,
    )
    for architecture in settings.architectures:
        build(architecture, test.shape, len(test.classes))  # It may not fit these images.
    inputs = Inputs.of(dataset, dataset.data, {"calibration" if given else "training": learn, "test": test})
    count = len(given or settings.architectures) * (1 + len(widths))
    earlier = None if baseline is None else gate.Baseline.read(Path(baseline).expanduser(), settings, count)
    folder = None if out is None else Path(out).expanduser()
    if folder:
        require_free(folder, "transfer", inputs, settings)

    progress(0, 0, "timing this machine")
    entrants = _enter(given, settings, learn, device, cache) if given else _train(settings, sizes, learn, device, cache)
    result = run(entrants, test, settings, inputs, runner)
    if fail_under is not None or earlier:
        result = replace(result, gate=gate.check(result, fail_under, earlier))
    if folder:
        from mootcourt.report.page import page

        save_study(folder, result, settings, {"report.html": page(result)})
    if result.worst is None:
        scores = ", ".join(f"{model.name} {model.clean_accuracy:.0%}" for model in result.model_details)
        raise UnmeasurableError(f"no two models beat chance and get an image right in common (accuracy: {scores})")
    return result


def _open_models(models: ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource]) -> list[Given]:
    if isinstance(models, Mapping):
        return [open_model(source, name) for name, source in models.items()]
    given = [
        open_model(source)
        for source in ([models] if isinstance(models, str) or not isinstance(models, Sequence) else models)
    ]
    uses = Counter(each.name for each in given)
    return [
        replace(each, name=f"{each.name} ({number})") if uses[each.name] > 1 else each
        for number, each in enumerate(given, 1)
    ]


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


def _parts(
    dataset: Dataset, given: bool, preset: presets.Preset, attacked: int, seed: int
) -> tuple[LabelledImages, LabelledImages]:
    """The images to train or calibrate on, and those to attack; both shuffled."""
    data, is_test = dataset.data, dataset.is_test
    if not given:
        learn, test = training_and_test(dataset, seed)
    else:  # Calibration sees no labels, so it may share images with the test where the files set none aside.
        learn, test = (data[~is_test], data[is_test]) if is_test.any() and not is_test.all() else (data, data)
    rng, most = generator(seed, "order"), lineup.CALIBRATION_IMAGES if given else preset.max_training_images
    return learn.sample(most or len(learn), rng), test.sample(
        max(preset.max_test_images or len(test), 3 * attacked), rng
    )


def _train(
    settings: Settings, preset: presets.Preset, data: LabelledImages, device: str, cache: Cache
) -> lineup.Lineup:
    recipes = {}
    for architecture in settings.architectures:
        recipe = recipe_for(architecture, data.shape, len(data))
        least_steps = preset.least_steps if settings.epochs == preset.epochs else 0
        recipes[architecture] = replace(recipe, epochs=settings.epochs or recipe.epochs, least_steps=least_steps)
    # On the small networks, bf16's gain is too near the timing noise for the choice to repeat.
    engine = study_engine(
        [build("resnet20", data.shape, len(data.classes))], data.images, device, settings.precision, cache
    )
    return lineup.trained(recipes, settings.bits, settings.controls, data, engine, settings.seed)


def _enter(
    given: list[Given], settings: Settings, calibration: LabelledImages, device: str, cache: Cache
) -> lineup.Lineup:
    def entrant(name: str, family: str, bits: int | None, model: nn.Module) -> lineup.Entrant:
        with one_thread():  # Weights and layers do not show an edited `forward`, so the cache also keys on its answers.
            vars(model)["content_digest"] = digest((model, real_logits(model, calibration.images[:8], Engine())))
        engine = crafting_engine(model, calibration.images, device, settings.precision, cache)
        return lineup.Entrant(name, family, "post-training" if bits else "given", bits, model, engine)

    entrants = []
    for each in given:
        layers = each.model.graph if isinstance(each.model, OnnxModel) else each.model
        with one_thread():
            copies = {bits: post_training.quantize(layers, bits, calibration.images) for bits in settings.bits}
        entrants.append(entrant(each.name, each.name, None, each.model))
        entrants += [entrant(f"{each.name} {bits}-bit", each.name, bits, copy) for bits, copy in copies.items()]
    return lineup.Lineup(entrants, [])
