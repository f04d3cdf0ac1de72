"""The commands that run studies."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import mootcourt
from mootcourt.cli.common import Data, Device, Jobs, Precision, Seed, show, working
from mootcourt.cli.model_options import FORMS, Described, with_model_options

_SCHEMES = (
    "adi, jia, li-b, dawn, lukas, di, di-blind-walk, zhang, li-a, guo, namba, xu, frontier-stitching, blackmarks, afa, "
    "ipguard, metav, sac, akh, fit-print, sealed, sealed-triggers"
)
_EXERCISES = "countermeasures, opponents, quantized, white-box, timestamps"
Cluster = Annotated[str | None, Option(help="A Dask scheduler to work on: tcp://HOST:PORT, tls://..., or its file.")]

_ATTACKS = "fgsm, pgd, mi-di, jsma, uap, cw, ddn, boundary, hopskipjump, square"


@with_model_options
def audit(
    described: Described,
    out: Annotated[Path, Option(help="A folder for result.json, report.html and forged.npz.")],
    data: Data = None,
    source: Annotated[str | None, Option("--source", "--model", help="Your own model, for the accuser to own.")] = None,
    suspect: Annotated[list[str] | None, Option(help=f"A model to accuse; may be repeated. {FORMS}")] = None,
    scheme: Annotated[
        list[str] | None,
        Option(help=f"{_SCHEMES}, or all; may be repeated. Default: the first six."),
    ] = None,
    league: Annotated[
        bool | None, Option(help="Try every theft and forgery, and rank the schemes. Default: with all schemes.")
    ] = None,
    exercise: Annotated[
        list[str] | None,
        Option(help=f"{_EXERCISES}, all or none; may be repeated. Default: all with all schemes."),
    ] = None,
    preset: Annotated[str, Option(help="quick, standard or paper.")] = "quick",
    eps: Annotated[str, Option(help="The most that the forger may change a pixel.")] = "16/255",
    repeats: Annotated[int, Option(help="Run everything this many times, on new parts and models.")] = 1,
    seed: Seed = 0,
    jobs: Jobs = None,
    cluster: Cluster = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Can a false ownership claim win? Does a true one survive theft?"""
    from mootcourt.report.terminal import audit_summary
    from mootcourt.studies.audit.presets import PAPER_SCHEMES

    with working() as progress:
        result = mootcourt.audit(
            data,
            source=None if source is None else described(source),
            suspects=[*map(described, suspect or ())],
            schemes=scheme or PAPER_SCHEMES,
            league=league,
            exercises=exercise or None,
            preset=preset,
            eps=eps,
            repeats=repeats,
            seed=seed,
            out=out,
            device=device,
            precision=precision,
            jobs=jobs,
            cluster=cluster,
            progress=progress,
        )
    show(audit_summary(result), out)


@with_model_options
def transfer(
    described: Described,
    out: Annotated[Path, Option(help="A folder for result.json and report.html.")],
    models: Annotated[list[str] | None, Argument(help=f"{FORMS} Without any, it trains its own.")] = None,
    data: Data = None,
    arch: Annotated[list[str] | None, Option(help="An architecture to train; may be repeated.")] = None,
    controls: Annotated[
        list[str] | None, Option(help="Train control models for this architecture only; may be repeated.")
    ] = None,
    bits: Annotated[
        list[str] | None, Option(help="Widths, such as 1,2,4: DoReFa, or post-training for given models.")
    ] = None,
    attack: Annotated[list[str] | None, Option(help=f"{_ATTACKS}, or all; may be repeated.")] = None,
    eps: Annotated[str | None, Option(help="The budget of every attack that has one, such as 8/255.")] = None,
    preset: Annotated[str, Option(help="quick or paper. It sets the other options' defaults.")] = "quick",
    epochs: Annotated[int | None, Option(help="Of training.")] = None,
    images: Annotated[int | None, Option(help="To attack for each source, in each repeat.")] = None,
    repeats: Annotated[int | None, Option(help="Each attacks other images.")] = None,
    matrices_only: Annotated[bool, Option("--matrices-only", help="No noise, sweeps or explanations.")] = False,
    fail_under: Annotated[
        float | None, Option(help="Exit 1 if any transfer leaves less than this share right.")
    ] = None,
    baseline: Annotated[Path | None, Option(help="Exit 1 if any transfer is worse than in this result.json.")] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    cluster: Cluster = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Try examples made on one version of a model on the others."""
    from mootcourt.report.terminal import transfer_summary

    with working() as progress:
        result = mootcourt.transfer(
            [*map(described, models or ())],
            data,
            arch=arch or (),
            controls=controls or (),
            bits=",".join(bits or ()),
            attacks=attack or (),
            eps=eps,
            preset=preset,
            epochs=epochs,
            images=images,
            repeats=repeats,
            matrices_only=matrices_only,
            fail_under=fail_under,
            baseline=baseline,
            seed=seed,
            out=out,
            device=device,
            precision=precision,
            jobs=jobs,
            cluster=cluster,
            progress=progress,
        )
    show(transfer_summary(result), out)
    if result.gate:
        raise Exit({"passed": 0, "failed": 1, "unmeasured": 3}[result.gate.outcome])


@with_model_options
def attack(
    described: Described,
    model: Annotated[str, Argument(help=FORMS)],
    out: Annotated[Path, Option(help="A folder for result.json, report.html, adversarial.npz and PNGs.")],
    data: Data = None,
    attack: Annotated[str, Option(help=f"{_ATTACKS}.")] = "pgd",
    eps: Annotated[str | None, Option(help="The budget, for attacks that have one. Default: 8/255.")] = None,
    steps: Annotated[int | None, Option(help="For attacks that iterate.")] = None,
    setting: Annotated[
        list[str] | None, Option("--set", help="Any other setting of the attack, as NAME=VALUE.")
    ] = None,
    target: Annotated[str | None, Option(help="A class to aim for, or random.")] = None,
    limit: Annotated[int | None, Option(help="Examine this many images, drawn at random.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Run one attack, and save its images."""
    from mootcourt.attacks.catalogue import method
    from mootcourt.report.terminal import attack_summary

    typed: dict[str, Any] = {key: value for key, value in (("eps", eps), ("steps", steps)) if value is not None}
    typed |= {key.strip().replace("-", "_"): value for key, _, value in (each.partition("=") for each in setting or ())}
    settings = method(attack, **typed).settings
    with working() as progress:
        result = mootcourt.attack(
            described(model),
            data,
            attack,
            target=target,
            limit=limit,
            seed=seed,
            out=out,
            device=device,
            precision=precision,
            progress=progress,
            **settings,
        )
    show(attack_summary(result), out)
