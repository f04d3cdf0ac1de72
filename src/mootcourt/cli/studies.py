"""The commands that run studies."""

from pathlib import Path
from typing import Annotated

from typer import Option

import mootcourt
from mootcourt.cli.common import Data, Device, Precision, Seed, working


def audit(
    out: Annotated[Path, Option(help="A folder for result.json, report.html and forged.npz.")],
    data: Data = None,
    scheme: Annotated[
        list[str] | None,
        Option(help="adi, jia, li-b, dawn, lukas, di, di-blind-walk or all; may be repeated. Default: the first six."),
    ] = None,
    preset: Annotated[str, Option(help="quick, standard or paper.")] = "quick",
    eps: Annotated[str, Option(help="The most that the forger may change a pixel.")] = "16/255",
    repeats: Annotated[int, Option(help="Run everything this many times, on new parts and models.")] = 1,
    seed: Seed = 0,
    jobs: Annotated[int | None, Option(help="Processes side by side. Default: one a core, up to 8.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Can a false ownership claim win? Does a true one survive theft?"""
    from rich.console import Console

    from mootcourt.report.terminal import audit_summary
    from mootcourt.studies.audit.presets import PAPER_SCHEMES

    with working() as progress:
        result = mootcourt.audit(
            data,
            schemes=scheme or PAPER_SCHEMES,
            preset=preset,
            eps=eps,
            repeats=repeats,
            seed=seed,
            out=out,
            device=device,
            precision=precision,
            jobs=jobs,
            progress=progress,
        )
    Console(highlight=False).print(audit_summary(result))
    print(f"\nReport: {out / 'report.html'}")
