"""Options and progress display that the commands share."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Option

DATA_FORMS = "Class folders, a CSV of files and labels, Parquet, IDX, .npz, CIFAR-10 or CelebA."

Data = Annotated[
    Path | None,
    Option(help=f"{DATA_FORMS} Default: the bundled Fashion-MNIST sample.", show_default=False),
]
Jobs = Annotated[int | None, Option(help="Processes side by side. Default: one a core, up to 8.")]
Seed = Annotated[int, Option(help="Fixes every random choice.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="fp32, bf16, or auto for whichever is faster here.")]


@contextmanager
def working() -> Iterator[Callable[[int, int, str], None]]:
    """Yield a callback that shows progress on standard error."""
    from rich import progress
    from rich.console import Console

    (log := logging.getLogger("mootcourt")).setLevel(logging.INFO)
    log.handlers, log.propagate = [_Notes()], False
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    columns = progress.TextColumn("{task.description:<19}"), progress.BarColumn(), progress.MofNCompleteColumn()
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda done, total, activity: bar.update(task, completed=done, total=total or None, description=activity)


def show(summary: object, out: Path | None) -> None:
    from rich.console import Console

    Console(highlight=False).print(summary)
    if out:
        print(f"\nReport: {out / 'report.html'}")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # Looked up now, since a progress bar redirects it.


class _ProgressLines:
    """For logs: a line at each tenth of the work."""

    def __init__(self) -> None:
        self._tenths = -1

    def __call__(self, done: int, total: int, activity: str) -> None:
        if total and 10 * done // total != self._tenths:
            self._tenths = 10 * done // total
            print(f"{done}/{total} {activity}", file=sys.stderr, flush=True)
