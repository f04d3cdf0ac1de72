"""The registry's log, in SQLite. An entry is on the disk before its receipt leaves."""

import sqlite3
import threading
from datetime import UTC, datetime
from pathlib import Path

from mootcourt.court.registry.receipts import Receipt, entry_of, log_name, to_sign
from mootcourt.crypto import merkle, signing
from mootcourt.errors import InputError, reading
from mootcourt.store.files import atomic_write, write_new

FORMAT = 1
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (position INTEGER PRIMARY KEY, commitment TEXT UNIQUE NOT NULL, time TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS nodes (level INTEGER, position INTEGER, hash BLOB NOT NULL, PRIMARY KEY (level, position));
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Log:
    def __init__(self, folder: Path) -> None:
        secret, entries = folder / "registry.key", folder / "log.sqlite"
        if not entries.exists() and secret.exists() and not secret.stat().st_size:  # A kill during the first start.
            secret.unlink()
        if not secret.exists():
            if entries.exists():
                raise InputError(f"{folder} holds a log but not its key, registry.key; restore it")
            write_new(secret, signing.private_pem(signing.PrivateKey.generate()), private=True)
        with reading(secret):
            self._key = signing.parse_private(secret.read_bytes())
        self.public_pem = signing.public_pem(self._key.public_key())
        with atomic_write(folder / "registry.pub") as file:
            file.write(self.public_pem)
        self._lock = threading.RLock()
        with reading(entries):
            self._database = sqlite3.connect(entries, timeout=30, isolation_level=None, check_same_thread=False)
            if self._one("PRAGMA user_version")[0] > FORMAT:
                raise ValueError("a later mootcourt wrote it")
            self._database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {_TABLES}")

    def _one(self, statement: str, *values: object) -> sqlite3.Row:
        with self._lock:
            row: sqlite3.Row = self._database.execute(statement, values).fetchone()
        return row

    def __len__(self) -> int:
        return int(self._one("SELECT coalesce(max(position) + 1, 0) FROM entries")[0])

    def _node(self, level: int, position: int) -> bytes:
        return bytes(self._one("SELECT hash FROM nodes WHERE level = ? AND position = ?", level, position)[0])

    def append(self, commitment: str) -> Receipt:
        """A commitment gets one entry ever, so asking again is safe, and gives no second draw."""
        with self._lock, self._database:
            self._one("BEGIN IMMEDIATE")
            known = self._one("SELECT position FROM entries WHERE commitment = ?", commitment)
            index = known[0] if known else self._add(commitment)
        return self.receipt(index)

    def _add(self, commitment: str) -> int:
        index, time = len(self), datetime.now(UTC).isoformat(timespec="milliseconds")
        self._one("INSERT INTO entries VALUES (?, ?, ?)", index, commitment, time)
        node, position = merkle.leaf_hash(entry_of(commitment, time)), index
        for level in range(64):
            self._one("INSERT INTO nodes VALUES (?, ?, ?)", level, position, node)
            if position % 2 == 0:
                break
            node, position = merkle.node_hash(self._node(level, position - 1), node), position // 2
        return index

    def entry(self, index: int) -> dict[str, str]:
        commitment, time = self._one("SELECT commitment, time FROM entries WHERE position = ?", index)
        return {"commitment": commitment, "time": time}

    def receipt(self, index: int) -> Receipt:
        entry, size = self.entry(index), len(self)
        return Receipt(
            index=index,
            time=entry["time"],
            signature=self._key.sign(to_sign(index, entry_of(**entry))).hex(),
            checkpoint=self.checkpoint(size),
            proof=self.inclusion(index, size),
        )

    def checkpoint(self, size: int) -> str:
        name, root = log_name(self._key.public_key()), signing.encoded(merkle.root(self._node, size))
        return signing.sign_note(self._key, name, f"{name}\n{size}\n{root}\n")

    def inclusion(self, index: int, size: int) -> list[str]:
        return [*map(signing.encoded, merkle.inclusion_proof(self._node, index, size))]

    def consistency(self, old: int, new: int) -> list[str]:
        return [*map(signing.encoded, merkle.consistency_proof(self._node, old, new))]
