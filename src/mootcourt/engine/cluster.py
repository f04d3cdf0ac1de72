"""Jobs on a Dask cluster. Its workers get their inputs with each job, so they need no shared disk."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mootcourt.engine.process import tune_process
from mootcourt.errors import InputError, UnmeasurableError, first_line, optional
from mootcourt.store.versions import LAYERS, layer_version

_SECONDS_TO_CONNECT, _SECONDS_FOR_A_WORKER = 15, 600
_LEAST_IN_FLIGHT = 16  # More than the workers, so that each has its next inputs on the way and latecomers find work.


def _prepare_worker() -> str:
    tune_process()
    return layer_version(LAYERS[-1])


@dataclass(frozen=True)
class Cluster:
    address: str  # of the scheduler, or the path of its scheduler file

    def __post_init__(self) -> None:
        optional("distributed", "cluster")
        if not self._is_file and not self.address.startswith(("tcp://", "tls://")):
            raise InputError(f"a cluster is tcp://HOST:PORT, tls://HOST:PORT or a scheduler file, not {self.address!r}")

    @property
    def _is_file(self) -> bool:
        return Path(self.address).is_file()

    def _connect(self) -> Any:
        place = {"scheduler_file" if self._is_file else "address": self.address}
        try:
            return optional("distributed", "cluster").Client(**place, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"cannot reach the scheduler at {self.address}: {first_line(error)}") from None

    @contextmanager
    def start(self, jobs: int) -> Iterator[tuple[Executor, int]]:
        """Dask runs a dead worker's jobs again elsewhere. They are pure, so that changes no figure."""
        distributed = optional("distributed", "cluster")
        with self._connect() as client:
            try:
                client.wait_for_workers(1, timeout=_SECONDS_FOR_A_WORKER)
                # Results are cached under our code's version, so no other code may make them.
                if strays := [
                    each for each, found in client.run(_prepare_worker).items() if found != layer_version(LAYERS[-1])
                ]:
                    raise InputError(f"the worker {strays[0]} has another version of mootcourt or of torch")
                if max(threads := client.nthreads().values()) > 1:  # Jobs seed torch's one global generator.
                    raise InputError("start each worker with --nthreads 1, and use --nworkers for more")
                yield client.get_executor(pure=False), max(_LEAST_IN_FLIGHT, 2 * len(threads))
            except (distributed.KilledWorker, CancelledError, TimeoutError, distributed.comm.CommClosedError) as error:
                raise UnmeasurableError(f"the cluster failed ({first_line(error)}); run again to resume") from error
