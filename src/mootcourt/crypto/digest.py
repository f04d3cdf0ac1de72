"""Content digests of the values that studies pass around, and seeds derived from them."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn


def qualified_name(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def digest(value: object, *, identify: Callable[[Any], str] = qualified_name) -> str:
    """SHA-256 of a tree of scalars, tensors, containers, dataclasses, modules and functions.

    `identify` turns a class or function into text. A value with a `content_digest` attribute stands for that digest.
    Dataclass fields with `compare=False` are left out.
    """
    state = hashlib.sha256()
    for token in _tokens(value, identify):
        # The length prefix keeps ("ab", "c") apart from ("a", "bc").
        state.update(len(token).to_bytes(8, "little"))
        state.update(token)
    return state.hexdigest()


def _tokens(value: object, identify: Callable[[Any], str]) -> Iterator[bytes | memoryview]:
    children: list[object] = []
    if hasattr(value, "content_digest"):
        yield f"digest:{value.content_digest}".encode()
    elif value is None or isinstance(value, bool | int | float | str | bytes | torch.dtype):
        yield f"{type(value).__name__}:{value!a}".encode()
    elif isinstance(value, torch.Tensor):
        yield f"tensor:{value.dtype}:{tuple(value.shape)}".encode()
        value = value.dequantize() if value.is_quantized else value
        yield value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
    elif isinstance(value, list | tuple):
        yield f"sequence:{len(value)}".encode()
        children = list(value)
    elif isinstance(value, Mapping):
        yield f"mapping:{len(value)}".encode()
        children = [(key, value[key]) for key in sorted(value)]
    elif isinstance(value, nn.Module):
        yield f"module:{identify(type(value))}".encode()
        children = [repr(value), value.state_dict(), dict(value.named_buffers())]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield f"record:{identify(type(value))}".encode()
        children = [{field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}]
    elif isinstance(value, partial):
        yield b"partial"
        children = [value.func, value.args, value.keywords]
    elif callable(value):
        yield f"function:{identify(value)}".encode()
    else:
        raise TypeError(f"cannot digest a {type(value).__name__}")
    for child in children:
        yield from _tokens(child, identify)


def derive_seed(seed: int, *purpose: str | int) -> int:
    """An unrelated seed for each purpose, so that no two parties or steps share a random stream."""
    return int(digest((seed, *purpose))[:15], 16)


def derive_secret(seed: int, *purpose: str | int) -> bytes:
    """32 repeatable bytes. For simulated parties in studies only: real keys come from the operating system."""
    return bytes.fromhex(digest(("secret", seed, *purpose)))


def generator(seed: int, *purpose: str | int) -> torch.Generator:
    return torch.Generator().manual_seed(derive_seed(seed, *purpose))
