"""Which of a model's outputs each class of the data is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence

from mootcourt.errors import InputError


def plain(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFC", name).casefold())).strip()


def is_number(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}", name))


def real_names(names: Sequence[str]) -> tuple[str, ...]:
    """Nothing, if they only count the outputs."""
    placeholders = all(plain(name) in (str(at), f"label {at}") for at, name in enumerate(names))
    return () if placeholders else tuple(names)


# From the strictest. ImageNet's names are lists of synonyms.
_SPELLINGS: tuple[Callable[[str], list[str]], ...] = (
    lambda name: [name],
    lambda name: [plain(name)],
    lambda name: [plain(synonym) for synonym in name.split(",")],
)


def _by_name(wanted: Sequence[str], names: Sequence[str], model: str) -> dict[str, int]:
    found: dict[str, int] = {}
    for spellings in _SPELLINGS:
        index = defaultdict(set)
        for at, name in enumerate(names):
            for spelling in spellings(name):
                index[spelling].add(at)
        for name in wanted:
            if name not in found and (matches := sorted(index.get(spellings(name)[0], ()))):
                if len(matches) > 1:
                    raise InputError(
                        f"{name!r} could be output {matches[0]} or {matches[1]} of {model}; label by number"
                    )
                found[name] = matches[0]
    return found


def positions(
    present: Sequence[str], declared: Sequence[str], names: Sequence[str], count: int, model: str
) -> list[int]:
    """For each class `present` in data that declares `declared`: by name, else by number, else by order."""
    found = _by_name(present, names, model)
    if len(found) == len(present):
        return [found[name] for name in present]
    if all(is_number(name) and int(name) < count for name in present):
        return [int(name) for name in present]
    if names:
        stray = next(name for name in present if name not in found)
        raise InputError(f"{model} has no class {stray!r}; its classes are {', '.join(names[:20])}")
    if len(declared) != count:
        raise InputError(
            f"{model} has {count} outputs, and the data {len(declared)} classes that are not output numbers; "
            "name its outputs with --classes"
        )
    order = {name: at for at, name in enumerate(declared)}
    return [order[name] for name in present]
