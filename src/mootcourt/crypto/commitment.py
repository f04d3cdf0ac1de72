"""Salted commitments, and a board that fixes their order in time."""

import hashlib
from dataclasses import dataclass, field

from mootcourt.crypto.digest import digest

SALT_BYTES = 32


def commit(content: object, salt: bytes) -> str:
    """Binds to `content`, and hides it until the salt is shown."""
    if len(salt) != SALT_BYTES:
        raise ValueError(f"a salt has {SALT_BYTES} bytes, not {len(salt)}")
    return hashlib.sha256(b"mootcourt commitment 1\0" + salt + bytes.fromhex(digest(content))).hexdigest()


@dataclass
class Board:
    """An append-only list of commitments. A commitment's position is its timestamp."""

    _entries: list[str] = field(default_factory=list)

    def post(self, commitment: str) -> None:
        self._entries.append(commitment)

    def time_of(self, commitment: str | None) -> int | None:
        """When `commitment` was first posted, if ever."""
        return self._entries.index(commitment) if commitment in self._entries else None
