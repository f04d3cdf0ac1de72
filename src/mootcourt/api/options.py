"""Options that several public functions share, as people type them."""

from collections.abc import Sequence

from mootcourt.api.output import require_writable
from mootcourt.engine.executors import default_workers
from mootcourt.errors import InputError, look_up, require_count
from mootcourt.store.cache import Cache

MAX_REPEATS = 100


def _items(asked: object) -> list[str]:
    listed = asked if isinstance(asked, Sequence) and not isinstance(asked, str) else [asked]
    return [item for each in listed for item in str(each).replace(",", " ").split()]


def names(kind: str, asked: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """One name or several, in a list or between commas, or `all`. Repeats count once."""
    meanings = {name: [name] for name in known} | {"all": list(known)}
    return list(dict.fromkeys(name for item in _items(asked) for name in look_up(kind, item, meanings)))


def bit_widths(asked: str | int | Sequence[int], allowed: range) -> list[int]:
    items = _items(asked)
    if stray := [item for item in items if item not in map(str, allowed)]:
        raise InputError(f"bit widths here run from {allowed[0]} to {allowed[-1]}, so {stray[0]!r} is not one")
    return sorted(set(map(int, items)))


def workers(jobs: int | None, device: str) -> int:
    if jobs is None:
        return default_workers(device)
    require_count("jobs", jobs)
    return jobs


def writable_cache() -> Cache:
    cache = Cache.default()
    require_writable(cache.folder)
    return cache
