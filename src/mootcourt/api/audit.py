"""`mootcourt.audit`."""

import operator
from collections.abc import Sequence
from pathlib import Path

from mootcourt.api.options import MAX_REPEATS, names, workers, writable_cache
from mootcourt.api.output import Destination, npz, require_free, save_study
from mootcourt.attacks.budget import whole_budget
from mootcourt.data.dataset import DataSource, open_dataset
from mootcourt.engine.jobs import Progress, Runner, no_progress
from mootcourt.engine.settings import choose_device, choose_precision
from mootcourt.engine.trial import study_engine
from mootcourt.errors import InputError, look_up, require_count
from mootcourt.models.architectures import build
from mootcourt.studies.audit.presets import PAPER_SCHEMES, PRESETS, fitted
from mootcourt.studies.audit.result import AuditResult, Settings
from mootcourt.studies.audit.run import prepare, run


def audit(
    data: DataSource | None = None,
    *,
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
    material = prepare(open_dataset(data, max_side=sizes.max_side), sizes, settings)
    folder = None if out is None else Path(out).expanduser()
    if folder:
        require_free(folder, "audit", material.inputs, settings)

    progress(0, 0, "timing this machine")
    example = material.parts[0]["test"]
    sizes = fitted(sizes, example.shape)
    probes = [build(architecture, example.shape, len(example.classes)) for architecture in sizes.trial]
    engine = study_engine(probes, example.images, device, settings.precision, cache)
    result = run(material, sizes, settings, engine, Runner(cache, jobs, progress))
    if folder:
        from mootcourt.report.page import page

        arrays = {
            f"{name}.{part}": values for name, each in result.exhibits.items() for part, values in vars(each).items()
        }
        save_study(folder, result, settings, {"report.html": page(result), "forged.npz": npz(arrays)})
    return result
