"""Options that several public functions share, as people type them."""

import secrets
from collections.abc import Mapping, Sequence

from mootcourt.api.output import require_writable
from mootcourt.engine.cluster import Cluster
from mootcourt.engine.executors import Local, Workers, default_workers
from mootcourt.errors import InputError, look_up, require_count
from mootcourt.store.cache import Cache

MAX_REPEATS = 100


def _items(asked: object) -> list[str]:
    listed = asked if isinstance(asked, Sequence) and not isinstance(asked, str) else [asked]
    return [item for each in listed for item in str(each).replace(",", " ").split()]


def names(
    kind: str, asked: str | Sequence[str], known: Sequence[str], aliases: Mapping[str, list[str]] | None = None
) -> list[str]:
    """One name or several, in a list or between commas, or `all`. Repeats count once."""
    meanings = {name: [name] for name in known} | dict(aliases or {}) | {"all": list(known)}
    return list(dict.fromkeys(name for item in _items(asked) for name in look_up(kind, item, meanings)))


def bit_widths(asked: str | int | Sequence[int], allowed: range) -> list[int]:
    items = _items(asked)
    if stray := [item for item in items if item not in map(str, allowed)]:
        raise InputError(f"bit widths here run from {allowed[0]} to {allowed[-1]}, so {stray[0]!r} is not one")
    return sorted(set(map(int, items)))


def secret_seed(seed: int | None) -> int:
    return secrets.randbits(60) if seed is None else seed


def workers(jobs: int | None, device: str) -> int:
    if jobs is None:
        return default_workers(device)
    require_count("jobs", jobs)
    return jobs


def study_workers(jobs: int | None, cluster: str | None, device: str) -> Workers:
    if cluster is None:
        return Local(workers(jobs, device))
    if jobs is not None:
        raise InputError("--jobs counts local processes, so it does not go with --cluster")
    return Cluster(cluster.strip())


def writable_cache() -> Cache:
    cache = Cache.default()
    require_writable(cache.folder)
    return cache
