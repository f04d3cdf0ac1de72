"""Pure, seeded jobs whose results are cached by a digest of their inputs and of the code."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from typing import Any, Generic, TypeVar

from mootcourt.engine.executors import InProcess, local_executor
from mootcourt.engine.settings import one_thread
from mootcourt.store.cache import Cache
from mootcourt.store.versions import cache_key

T = TypeVar("T")

# Called with the steps done, their total, and what is under way.
Progress = Callable[[int, int, str], None]


def no_progress(done: int, total: int, activity: str) -> None:
    pass


class Job(Generic[T]):
    """A call to make later. An argument that is a job, or a list of jobs, stands for their results."""

    def __init__(self, stage: str, function: Callable[..., T], *arguments: Any) -> None:
        self.stage = stage
        self.function = function
        self.arguments = arguments
        self.content_digest = cache_key(function, arguments)

    def _items(self) -> Iterator[Any]:
        for argument in self.arguments:
            yield from argument if isinstance(argument, list) else [argument]

    def inputs(self) -> Iterator["Job[Any]"]:
        return (item for item in self._items() if isinstance(item, Job))

    @property
    def asks_a_server(self) -> bool:
        """Such a job runs in this process, which keeps the credentials and counts the queries."""
        return any(getattr(item, "is_remote", False) for item in self._items())


class _LostResultError(Exception):
    """A finished job's cache entry has since been damaged or removed."""


def _execute(function: Callable[..., T], arguments: list[Any]) -> tuple[T, float]:
    started = time.perf_counter()
    with one_thread():
        return function(*arguments), time.perf_counter() - started


class Runner:
    """Runs whatever the cache lacks, `workers` jobs at a time."""

    def __init__(self, cache: Cache, workers: int, progress: Progress = no_progress) -> None:
        self._cache = cache
        self._workers = workers
        self._progress = progress
        self._jobs: dict[str, Job[Any]] = {}
        self._seconds: dict[str, float] = {}

    def run(self, goals: Iterable[Job[Any]]) -> None:
        """Finish `goals`, the earlier ones first."""
        for goal in goals:
            self._add(goal)
        while len(self._seconds) < len(self._jobs):
            workers = min(self._workers, len(self._jobs) - len(self._seconds))
            with suppress(_LostResultError), local_executor(workers) as executor:
                self._drain(executor)

    def result(self, job: Job[T]) -> T:
        while True:
            self.run([job])
            with suppress(_LostResultError):
                value: T = self._load(job)
                return value

    def seconds(self, job: Job[Any]) -> float:
        """How long a finished job took, whenever it ran."""
        return self._seconds[job.content_digest]

    def seconds_by_stage(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for job in self._jobs.values():
            totals[job.stage] = totals.get(job.stage, 0.0) + self.seconds(job)
        return totals

    def _add(self, job: Job[Any]) -> None:
        key = job.content_digest
        if key not in self._jobs:
            for earlier in job.inputs():
                self._add(earlier)
            self._jobs[key] = job
            with suppress(KeyError):  # The time is a small entry of its own, written last: a receipt.
                self._seconds[key] = self._cache.load(f"{key}.seconds")

    def _load(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._load(item) for item in argument]
        if not isinstance(argument, Job):
            return argument
        try:
            return self._cache.load(argument.content_digest)
        except KeyError:
            self._seconds.pop(argument.content_digest, None)
            raise _LostResultError from None

    def _drain(self, executor: Executor) -> None:
        waiting = [job for key, job in self._jobs.items() if key not in self._seconds]
        running: dict[Future[tuple[Any, float]], Job[Any]] = {}
        while waiting or running:
            ready = [job for job in waiting if all(earlier.content_digest in self._seconds for earlier in job.inputs())]
            for job in ready[: self._workers - len(running)]:
                waiting.remove(job)
                self._progress(len(self._seconds), len(self._jobs), job.stage)
                place = InProcess() if job.asks_a_server else executor
                running[place.submit(_execute, job.function, self._load(list(job.arguments)))] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                self._save(running.pop(future), *future.result())
        self._progress(len(self._seconds), len(self._jobs), "done")

    def _save(self, job: Job[Any], value: object, seconds: float) -> None:
        key = job.content_digest
        self._cache.save(key, value)
        try:
            self._cache.load(key)
        except KeyError:  # Left alone, this would be taken for a lost result and be computed without end.
            raise TypeError(
                f"the result of {job.function.__qualname__} is not plain data that the cache can hold"
            ) from None
        self._cache.save(f"{key}.seconds", seconds)
        self._seconds[key] = seconds
