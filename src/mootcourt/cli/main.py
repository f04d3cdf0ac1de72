"""The entry point: its commands, and how failures become exit codes."""

import sys
from typing import Annotated, NoReturn

import typer

from mootcourt import InputError, UnmeasurableError, __version__
from mootcourt.cli import models, studies

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(studies.audit)
app.command()(models.train)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mootcourt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Audit model-ownership schemes against false claims."""


def _fail(message: str, code: int) -> NoReturn:
    # File and class names can hold line breaks and terminal escapes.
    print("".join(char if char.isprintable() else ascii(char)[1:-1] for char in message), file=sys.stderr)
    sys.exit(code)


def main() -> None:
    try:
        app(prog_name="mootcourt")
    except (InputError, OSError) as error:
        _fail(f"error: {error}", 2)
    except UnmeasurableError as error:
        _fail(f"could not be measured: {error}", 3)
