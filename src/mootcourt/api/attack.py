"""`mootcourt.attack`."""

import operator
from typing import Any

from mootcourt.api.given import crafting_engine, device_for, load_for
from mootcourt.api.keys import Location
from mootcourt.api.options import writable_cache
from mootcourt.api.output import free_folder, npz, save_study
from mootcourt.attacks.catalogue import alternatives, method
from mootcourt.attacks.victim import Victim
from mootcourt.crypto.digest import generator
from mootcourt.data.dataset import DataSource, list_dataset
from mootcourt.data.splits import at_most
from mootcourt.engine.folding import Folded
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.engine.settings import choose_device, choose_precision
from mootcourt.errors import InputError, require_count
from mootcourt.models.opening import ModelSource, open_model
from mootcourt.studies.attack import AttackResult, Settings, run
from mootcourt.studies.records import Inputs

_PASSES_WORTH_A_TRIAL = 100_000  # Below this, only the choice of precision repays its time.


def attack(
    model: ModelSource,
    data: DataSource | None = None,
    attack: str = "pgd",
    *,
    target: int | str | None = None,
    limit: int | None = None,
    seed: int = 0,
    out: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = no_progress,
    **settings: Any,
) -> AttackResult:
    """Attack the images that a model gets right. The result's `examples` holds the 8-bit outcome for each.

    Args:
        model: A module from N×C×H×W floats in [0,1] to logits, a file, a name such as `hf:OWNER/NAME`, an
            address, or a `Model`. docs/models.md lists them.
        data: As in `audit`. Where it has a test split, only that is used.
        attack: `fgsm`, `pgd`, `mi-di`, `jsma`, `uap`, `cw`, `ddn`, `boundary`, `hopskipjump` or `square`.
        target: A class to aim for, by name or position; or `random`, for a wrong class drawn for each image.
        limit: Examine this many images, drawn at random.
        out: A folder for `result.json`, `report.html`, `adversarial.npz` and a PNG of each image.
        **settings: The attack's own, such as `eps="8/255"` and `steps=20`. docs/attacks.md lists them.

    The other arguments are those of `audit`.
    """
    chosen = method(attack, **settings)
    if limit is not None:
        require_count("limit", limit)
    if chosen.name == "uap" and target == "random":
        raise InputError("one perturbation cannot aim each image at its own class; give uap one target")
    device, precision, cache = choose_device(device), choose_precision(precision), writable_cache()

    progress(0, 0, "reading images")
    opened, listing = open_model(model), list_dataset(data)
    loaded = load_for([opened], listing, at_most(limit, listing.test_rows(), generator(seed, "images")))
    (given,), images = loaded.models, loaded.dataset.data
    given.require_skill()
    if chosen.eps != 0:
        given.require(chosen.needs, chosen.name, alternatives(given.facts.access))
    inputs = Inputs.of(listing.name, len(listing), images, {"test": images})
    asked = Settings(
        model=given.name,
        model_digest=given.identity,
        attack=chosen.name,
        attack_settings=dict(chosen.settings),
        target=_position(target, images.classes),
        limit=limit,
        seed=operator.index(seed),
        precision=precision,
    )
    folder = free_folder(out, "attack", inputs, asked)

    progress(0, 0, "timing this machine")
    device = device_for([given], images.images, device)
    folded, exact = Folded(given.model, images.images, device), given.needs_fp32(only_slopes=chosen.reads_only_slopes)
    brief = len(images) * chosen.settings.get("steps", 1) < _PASSES_WORTH_A_TRIAL
    engine = crafting_engine(folded, exact, images.images, device, precision, cache, brief=brief)
    victim = Victim(folded, images.images, engine)
    result = run(given, victim, images, loaded.known_answers(given), chosen, asked, inputs, progress)
    if folder:
        save_study(folder, result, _files(result))
    return result


def _position(target: int | str | None, classes: tuple[str, ...]) -> int | str | None:
    if target is None or target == "random":
        return target
    for names in (
        [name.casefold() for name in classes] if isinstance(target, str) else [],
        list(map(str, range(len(classes)))),
    ):
        if (typed := str(target).strip().casefold()) in names:
            return names.index(typed)
    raise InputError(
        f"unknown target {target!r}; choose random, a number below {len(classes)}, or one of {', '.join(classes[:20])}"
    )


def _files(result: AttackResult) -> dict[str, bytes]:
    from mootcourt.report.page import png

    originals, found = result.examples.originals, result.examples.adversarial
    arrays = {"images": found.images, "originals": originals.images, "labels": originals.labels}
    arrays |= {"success": found.success, "answers": found.answers}
    if result.settings.target is not None:
        arrays["targets"] = result.examples.goal
    if found.perturbation is not None:
        arrays["perturbation"] = found.perturbation.permute(1, 2, 0)
    pictures = {f"images/{row:05}.png": png(image) for row, image in enumerate(found.images)}
    return {"adversarial.npz": npz(arrays), **pictures}
