"""The entry point: its commands, and how failures become exit codes."""

import sys
from typing import Annotated, NoReturn

import typer

from mootcourt import InputError, UnmeasurableError, __version__
from mootcourt.cli import court, models, studies
from mootcourt.engine.process import tune_process
from mootcourt.report.wording import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(studies.audit)
app.command()(studies.transfer)
app.command()(studies.attack)
app.command()(models.inspect)
app.command()(models.train)
for command in (
    court.keygen,
    court.claim,
    court.disclose,
    court.judge,
    court.verify,
    court.panel,
    court.compare,
    court.serve,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mootcourt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """What transferable adversarial examples can do to ownership claims and to quantized models."""


def _fail(message: str, code: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    sys.exit(code)


def main() -> None:
    tune_process()
    try:
        app(prog_name="mootcourt")
    except (InputError, OSError) as error:
        _fail(f"error: {error}", 2)
    except UnmeasurableError as error:
        _fail(f"could not be measured: {error}", 3)
