"""`mootcourt.inspect`."""

import operator
import time
from dataclasses import replace

import torch

from mootcourt.api.given import are_costly, device_for, load_for
from mootcourt.api.keys import Location
from mootcourt.api.output import free_folder, save_study
from mootcourt.crypto.digest import generator
from mootcourt.data.dataset import DataSource, list_dataset
from mootcourt.data.splits import at_most
from mootcourt.engine.jobs import Progress, no_progress
from mootcourt.engine.settings import Engine, choose_device
from mootcourt.errors import require_count
from mootcourt.models.alignment import fit, frame_for, noise_probe
from mootcourt.models.opening import ModelSource, open_model
from mootcourt.studies.inspection import InspectResult, Settings, run
from mootcourt.studies.records import Inputs

IMAGES, COSTLY_IMAGES = 2000, 200


def inspect(
    model: ModelSource,
    data: DataSource | None = None,
    *,
    limit: int | None = None,
    seed: int = 0,
    out: Location | None = None,
    device: str = "auto",
    progress: Progress = no_progress,
) -> InspectResult:
    """Find out how a model takes its images, what it gives, and what can be done with it.

    Args:
        model: As in `attack`.
        data: Labelled images, to find the input convention and the accuracy. There is no default.
        limit: How many test images to draw: 2,000, or 200 if they are large or the model is remote.
        out: A folder for `result.json` and `report.html`.

    The other arguments are those of `audit`.
    """
    started = time.perf_counter()
    if limit is not None:
        require_count("limit", limit)
    device = choose_device(device)
    progress(0, 0, "opening the model")
    opened = open_model(model)
    if data is None:
        probe = noise_probe(frame_for([opened]))
        fitted = fit([opened], probe, torch.arange(0))
        (given,), images = fitted.models, replace(probe[:0], classes=fitted.classes)
        inputs, known = Inputs.none(), images.labels
    else:
        listing = list_dataset(data)
        most = limit or (COSTLY_IMAGES if are_costly([opened]) else IMAGES)
        progress(0, 0, "reading images")
        loaded = load_for([opened], listing, at_most(most, listing.test_rows(), generator(seed, "images")))
        (given,), images = loaded.models, loaded.dataset.data
        device = device_for([given], images.images, device)
        inputs, known = Inputs.of(listing.name, len(listing), images, {"test": images}), loaded.known_answers(given)
    settings = Settings(model=given.name, model_digest=given.identity, limit=limit, seed=operator.index(seed))
    folder = free_folder(out, "inspect", inputs, settings)
    progress(0, 0, "scoring")
    result = run(given, images, known, settings, inputs, Engine(device=device, channels_last=False), started)
    if folder:
        save_study(folder, result)
    return result
