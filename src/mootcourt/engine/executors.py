"""Where jobs run: in this process, or side by side in local ones. `cluster` has a third place."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from mootcourt.engine.process import tune_process
from mootcourt.errors import UnmeasurableError

T = TypeVar("T")

_MOST_WORKERS_BY_DEFAULT = 8  # Each holds its own copy of torch, about 0.7 GB.


def default_workers(device: str) -> int:
    from loky import cpu_count  # Unlike the standard library's, it honours a container's quota.

    return min(int(cpu_count()), _MOST_WORKERS_BY_DEFAULT) if device == "cpu" else 1


class InProcess(Executor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


def _start_worker(parent: int) -> None:
    def leave_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    tune_process()
    if os.name == "posix":
        threading.Thread(target=leave_with_parent, daemon=True).start()


class Workers(Protocol):
    def start(self, jobs: int) -> AbstractContextManager[tuple[Executor, int]]:
        """An executor for that many jobs, and how many it runs at once."""


@dataclass(frozen=True)
class Local:
    count: int

    @contextmanager
    def start(self, jobs: int) -> Iterator[tuple[Executor, int]]:
        with _local_executor(count := min(self.count, jobs)) as executor:
            yield executor, count


@contextmanager
def _local_executor(workers: int) -> Iterator[Executor]:
    if workers == 1:
        yield InProcess()
        return
    # Unlike multiprocessing, loky does not run the user's script again in each worker.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        workers, initializer=_start_worker, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
    )
    try:
        with warnings.catch_warnings():
            # loky replaces a worker whose memory has grown. No job is lost by that.
            warnings.filterwarnings("ignore", "A worker .* while some jobs")
            yield pool
    except BrokenExecutor as error:
        raise UnmeasurableError(
            "a worker died, perhaps out of memory; run again with fewer --jobs to resume"
        ) from error
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    finally:
        pool.shutdown()
