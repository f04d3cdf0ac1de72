"""Pure, seeded jobs whose results are cached by a digest of their inputs and of the code."""

import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Literal, Self, TypeVar

from torch import nn

from mootcourt.engine.executors import InProcess, Local, Workers
from mootcourt.engine.settings import Engine, one_thread
from mootcourt.errors import NotApplicableError
from mootcourt.store.cache import Cache, Record
from mootcourt.store.versions import cache_key

T = TypeVar("T")

# Called with the steps done, their total, and what is under way.
Progress = Callable[[int, int, str], None]


def no_progress(done: int, total: int, activity: str) -> None:
    pass


@dataclass(frozen=True)
class Bundle:
    """As an argument, this stands for `kind(**fields)`. The fields may hold jobs."""

    kind: Callable[..., Any]
    fields: dict[str, Any]


class Fresh:
    """As an argument, this stands for a value whose code we cannot version. What follows from it is never reused."""

    def __init__(self, value: object) -> None:
        self.value, self.content_digest = value, secrets.token_hex()


def _leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | Bundle):
        for item in argument.fields.values() if isinstance(argument, Bundle) else argument:
            yield from _leaves(item)
    else:
        yield argument


# A query goes to a model's fast copy, and an answer comes from the real one.
StepKind = Literal["training", "gradient", "query", "answer"]


@dataclass(frozen=True)
class Step:
    kind: StepKind
    network: str | nn.Module  # an architecture, or the user's model
    quantized: bool
    engine: Engine


@dataclass(frozen=True)
class Effort:
    """How many images go through a step. It serves only to estimate a study's time."""

    step: Step
    least: int
    most: int


class Job(Generic[T]):
    """A call to make later. An argument that is a job, or a list of jobs, stands for their results."""

    def __init__(self, stage: str, function: Callable[..., T], *arguments: Any) -> None:
        assert getattr(function, "__name__", "") != "<lambda>", "a module's lambdas would share one cache key"
        self.stage = stage
        self.function = function
        self.arguments = arguments
        self.content_digest = cache_key(function, arguments)
        leaves = list(_leaves(list(arguments)))
        self.inputs: list[Job[Any]] = [each for each in leaves if isinstance(each, Job)]
        self.is_fresh: bool = any(isinstance(each, Fresh) for each in leaves) or any(
            each.is_fresh for each in self.inputs
        )
        # Such a job runs in this process, which keeps the credentials and counts the queries.
        self.asks_a_server = any(getattr(each, "is_remote", False) for each in leaves)
        self.efforts: tuple[Effort, ...] = ()

    def taking(self, *efforts: Effort) -> Self:
        self.efforts = efforts
        return self


@dataclass(frozen=True)
class _Skipped(Record):
    """The result of a job that raised `NotApplicableError`, and of every job that needs it."""

    reason: str


class _LostResultError(Exception):
    """A finished job's cache entry has since been damaged or removed."""


def _execute(function: Callable[..., T], arguments: list[Any]) -> tuple[T | _Skipped, float]:
    started = time.perf_counter()
    try:
        with one_thread():
            return function(*arguments), time.perf_counter() - started
    except NotApplicableError as error:
        return _Skipped(str(error)), time.perf_counter() - started


class Runner:
    """Runs whatever the cache lacks."""

    def __init__(self, cache: Cache, workers: Workers, progress: Progress = no_progress) -> None:
        self._cache = cache
        self._workers = workers
        self._progress = progress
        self._jobs: dict[str, Job[Any]] = {}
        self._seconds: dict[str, float] = {}
        self._fresh: dict[str, Any] = {}

    @property
    def side_by_side(self) -> int | None:
        return self._workers.count if isinstance(self._workers, Local) else None

    def take_on(self, goals: Iterable[Job[Any]]) -> list[Job[Any]]:
        """Gives all of the jobs that are not yet done."""
        for goal in goals:
            self._add(goal)
        return [job for key, job in self._jobs.items() if key not in self._seconds]

    def run(self, goals: Iterable[Job[Any]] = ()) -> None:
        """Finish `goals` and all that was taken on, the earlier ones first."""
        for goal in goals:
            self._add(goal)
        while left := len(self._jobs) - len(self._seconds):
            with suppress(_LostResultError), self._workers.start(left) as (executor, places):
                self._drain(executor, places)

    def result(self, job: Job[T]) -> T:
        """Raises `NotApplicableError` if the job, or one that it needs, did."""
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
            for earlier in job.inputs:
                self._add(earlier)
            self._jobs[key] = job
            with suppress(KeyError):  # The time is a small entry of its own, written last: a receipt.
                self._seconds[key] = self._cache.load(f"{key}.seconds")

    def _load(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._load(item) for item in argument]
        if isinstance(argument, Bundle):
            return argument.kind(**{name: self._load(item) for name, item in argument.fields.items()})
        if not isinstance(argument, Job):
            return argument.value if isinstance(argument, Fresh) else argument
        key = argument.content_digest
        try:
            value = self._fresh[key] if argument.is_fresh else self._cache.load(key)
        except KeyError:
            self._seconds.pop(key, None)
            raise _LostResultError from None
        if isinstance(value, _Skipped):
            raise NotApplicableError(value.reason)
        return value

    def _drain(self, executor: Executor, places: int) -> None:
        waiting = self.take_on([])
        running: dict[Future[tuple[Any, float]], Job[Any]] = {}
        while waiting or running:
            ready = (job for job in waiting if all(earlier.content_digest in self._seconds for earlier in job.inputs))
            for job in list(islice(ready, places - len(running))):
                waiting.remove(job)
                self._progress(len(self._seconds), len(self._jobs), job.stage)
                try:
                    arguments = self._load(list(job.arguments))
                except NotApplicableError as error:
                    self._save(job, _Skipped(str(error)), 0.0)
                    continue
                running[(InProcess() if job.asks_a_server else executor).submit(_execute, job.function, arguments)] = (
                    job
                )
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                self._save(running.pop(future), *future.result())
        self._progress(len(self._seconds), len(self._jobs), "done")

    def _save(self, job: Job[Any], value: object, seconds: float) -> None:
        key = job.content_digest
        if job.is_fresh:
            self._fresh[key] = value
        else:
            self._cache.save(key, value)
            try:
                self._cache.load(key)
            except KeyError:  # Left alone, this would be taken for a lost result and be computed without end.
                raise TypeError(
                    f"the result of {job.function.__qualname__} is not plain data that the cache can hold"
                ) from None
            self._cache.save(f"{key}.seconds", seconds)
        self._seconds[key] = seconds
