"""What all remote models share: batches, retries, a budget, and answers kept for a resumed run."""

import io
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mootcourt.crypto.digest import digest
from mootcourt.errors import InputError, UnmeasurableError
from mootcourt.models.classes import is_number, plain
from mootcourt.models.sources.answers import Answer, AnswerBook, key_of
from mootcourt.store.cache import Cache

TIMEOUT = 30.0
PAUSES = (0.25, 1.0, 4.0)  # before each further attempt
_MOST_FAILURES_IN_A_ROW = 3  # batches


class QueryError(RuntimeError):
    """`passing` if waiting may help; `of_the_images` if a smaller batch may."""

    def __init__(self, message: str, *, passing: bool, of_the_images: bool) -> None:
        super().__init__(message)
        self.passing, self.of_the_images = passing, of_the_images


class Service(Protocol):
    identity: str  # with no secret in it
    dtype: str
    batch: int
    max_queries: int

    def ask(self, inputs: NDArray[Any]) -> list[Answer]: ...


@dataclass
class Queries:
    """Counts of images."""

    sent: int = 0  # with each further attempt
    from_cache: int = 0
    failed: int = 0
    nothing_found: int = 0


class Remote:
    is_remote = True

    def __init__(self, service: Service, name: str, batch: int | None, max_queries: int | None) -> None:
        self._service, self._name = service, name
        self._batch, self._budget = batch or service.batch, max_queries or service.max_queries
        self._book = AnswerBook(Cache.default().made_folder() / f"{digest(service.identity)}.answers")
        self._checked = False
        self._failures_in_a_row, self._last_failure = 0, ""
        self._working_shapes: set[tuple[int, ...]] = set()
        self._width = 0
        self.classes: Sequence[str] = ()  # to place labels that come as names
        self.gives_labels = self.gives_names = False
        self.queries = Queries()

    def __deepcopy__(self, memo: object) -> "Remote":
        return self  # There is one budget.

    def __call__(self, inputs: Tensor) -> Tensor:
        if not self._checked:
            self._drop_stale_answers()
        whole = np.issubdtype(self._service.dtype, np.integer)
        queries = [_packed(each) for each in (inputs.round() if whole else inputs).numpy().astype(self._service.dtype)]
        keys = [*map(key_of, queries)]
        answers = self._book.look_up(keys)
        self.queries.from_cache += sum(key in answers for key in keys)
        pending = [query for key, query in dict(zip(keys, queries, strict=True)).items() if key not in answers]
        while pending:
            size = min(self._batch, max(1, self._budget - self.queries.sent))
            self._book.add(found := self._ask(pending[:size], PAUSES))
            answers |= {key_of(query): answer for query, answer in found.items()}
            pending, self._failures_in_a_row = pending[size:], 0 if found else self._failures_in_a_row + 1
            if not answers and inputs.shape[1:] not in self._working_shapes:
                self._failures_in_a_row = 0
                raise RuntimeError(self._last_failure)
            if self._failures_in_a_row * size >= _MOST_FAILURES_IN_A_ROW * max(size, 4):
                raise UnmeasurableError(f"{self._name} keeps failing ({self._last_failure}); run again to resume")
        self._working_shapes.add(inputs.shape[1:])
        self.queries.failed += sum(key not in answers for key in keys)
        self.queries.nothing_found += sum(answers.get(key, 0) is None for key in keys)
        return self._rows([answers.get(key) for key in keys])

    def _ask(self, queries: list[bytes], pauses: Sequence[float]) -> dict[bytes, Answer]:
        """Those that fail are left out."""
        if self.queries.sent + len(queries) > self._budget:
            raise UnmeasurableError(
                f"the budget of {self._budget:,} queries to {self._name} is spent; its answers are kept, "
                "so run again to go on, or raise --max-queries"
            )
        self.queries.sent += len(queries)
        try:
            answers = self._service.ask(np.stack([np.load(io.BytesIO(query)) for query in queries]))
        except QueryError as error:
            self._last_failure = str(error)
            if error.passing and pauses:
                time.sleep(pauses[0])
                return self._ask(queries, pauses[1:])
            if not error.of_the_images or len(queries) == 1:
                return {}
            half, before = -(-len(queries) // 2), self._batch
            found = self._ask(queries[:half], ()) | self._ask(queries[half:], ())
            self._batch = min(self._batch, half) if len(found) == len(queries) else before  # It was only too large.
            return found
        if len(answers) != len(queries):
            raise InputError(f"{self._name} gave {len(answers)} answers for {len(queries)} images")
        return dict(zip(queries, answers, strict=True))

    def _drop_stale_answers(self) -> None:
        by_shape: dict[int, list[tuple[bytes, Answer]]] = {}
        for query, answer in self._book.witnesses():
            by_shape.setdefault(hash(query[:128]), []).append((query, answer))  # The header holds the shape.
        for earlier in by_shape.values():
            for start in range(0, len(earlier), self._batch):
                then = dict(earlier[start : start + self._batch])
                if not (now := self._ask(list(then), PAUSES)) and len(by_shape) == 1:
                    raise UnmeasurableError(
                        f"{self._name} fails on queries that it once answered ({self._last_failure}); "
                        f"if its input has changed, delete {self._book.path}"
                    )
                if not all(_alike(then[query], answer) for query, answer in now.items()):
                    self._book.forget()
        self._checked = True

    def _rows(self, answers: list[Answer]) -> Tensor:
        self.gives_labels |= any(isinstance(answer, str | int) for answer in answers)
        rows = [
            answer if answer is None or isinstance(answer, list) else [self._position(answer)] for answer in answers
        ]
        widths = {len(row) for row in rows if row} | ({self._width} - {0})
        if len(widths) > 1:
            raise InputError(f"{self._name} gave {min(widths)} scores for one image and {max(widths)} for another")
        self._width = max(widths, default=0)
        return torch.tensor([row or [torch.nan] * max(1, self._width) for row in rows], dtype=torch.float32)

    def _position(self, label: str | int) -> float:
        names = [*map(plain, self.classes)] if isinstance(label, str) else []
        if isinstance(label, str) and plain(label) in names and not all(map(is_number, names)):
            self.gives_names = True
            return names.index(plain(label))
        if isinstance(label, str) and not is_number(label):
            raise InputError(
                f"{self._name} answered {label[:80]!r}, which is not a known class; give all with --classes"
            )
        return int(label)


def _packed(array: NDArray[Any]) -> bytes:
    content = io.BytesIO()
    np.save(content, np.ascontiguousarray(array))
    return content.getvalue()


def _alike(then: Answer, now: Answer) -> bool:
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return np.allclose(then, now, rtol=1e-2, atol=1e-3)  # A server's sums may run in another order.
    return then == now
