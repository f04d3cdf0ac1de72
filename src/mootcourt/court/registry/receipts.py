"""What the registry hands back for a commitment, and how anyone checks it."""

import base64
import hashlib
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import rfc8785

from mootcourt.crypto import merkle
from mootcourt.crypto.signing import PublicKey, is_signed, open_note, parse_public
from mootcourt.errors import InputError, reading

_MAX_REPLY_BYTES = 2**16


@dataclass(frozen=True, kw_only=True)
class Receipt:
    index: int
    time: str
    signature: str  # hex; it goes into the draw
    checkpoint: str
    proof: list[str]  # base64

    def check(self, commitment: str, key: PublicKey) -> None:
        entry = entry_of(commitment, self.time)
        if not is_signed(key, bytes.fromhex(self.signature), to_sign(self.index, entry)):
            raise ValueError("it is not signed by this registry")
        size, root = read_checkpoint(self.checkpoint, key)
        if not merkle.is_included(
            merkle.leaf_hash(entry), self.index, size, [*map(base64.b64decode, self.proof)], root
        ):
            raise ValueError("its proof does not lead to its checkpoint")
        datetime.fromisoformat(self.time)


def log_name(key: PublicKey) -> str:
    return f"mootcourt-registry/{hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]}"


def entry_of(commitment: str, time: str) -> bytes:
    return rfc8785.dumps({"commitment": commitment, "time": time})


def to_sign(index: int, entry: bytes) -> bytes:
    return b"mootcourt receipt 1\0" + index.to_bytes(8) + entry


def read_checkpoint(note: str, key: PublicKey) -> tuple[int, bytes]:
    _, size, root, *_ = open_note(key, log_name(key), note).splitlines()
    return int(size), base64.b64decode(root)


class Registry:
    """A client. It sends nothing but a commitment."""

    def __init__(self, address: str) -> None:
        self._address = address.rstrip("/")
        with reading("the registry's key"):
            self.key = parse_public(self._ask("GET", "key"))

    def _ask(self, method: str, path: str, **options: Any) -> bytes:
        import httpx

        try:
            with httpx.stream(method, f"{self._address}/{path}", timeout=30, **options) as reply:
                if not reply.is_success:
                    raise InputError(f"the registry answers with status {reply.status_code}")
                return next(reply.iter_bytes(_MAX_REPLY_BYTES), b"")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise InputError(f"cannot reach the registry: {type(error).__name__}") from None

    def register(self, commitment: str) -> Receipt:
        with reading("the registry's receipt"):
            receipt = Receipt(**json.loads(self._ask("POST", "entries", json={"commitment": commitment})))
            receipt.check(commitment, self.key)
        return receipt
