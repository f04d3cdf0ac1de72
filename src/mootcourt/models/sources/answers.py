"""A remote model's answers on disk, so that a stopped run does not pay for them twice."""

import hashlib
import json
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

# Scores, a label, or None where the service found nothing to classify.
Answer = list[float] | str | int | None

WITNESSES = 16


def key_of(query: bytes) -> bytes:
    return hashlib.sha256(query).digest()


class AnswerBook:
    """It also keeps a few whole queries, to ask again: the model behind an address can change."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._create()
        except sqlite3.DatabaseError:  # It is only a cache.
            self.forget()

    def _create(self) -> None:
        self._run("CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, answer TEXT) WITHOUT ROWID")
        self._run("CREATE TABLE IF NOT EXISTS witnesses (key BLOB PRIMARY KEY, query BLOB)")

    def _run(self, statement: str, values: Sequence[object] = ()) -> list[tuple[bytes, str]]:
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        self._create()

    def look_up(self, keys: Sequence[bytes]) -> dict[bytes, Answer]:
        rows = self._run(f"SELECT key, answer FROM answers WHERE key IN ({','.join('?' * len(keys))})", keys)
        return {key: json.loads(answer) for key, answer in rows}

    def witnesses(self) -> list[tuple[bytes, Answer]]:
        rows = self._run("SELECT query, answer FROM witnesses JOIN answers USING (key)")
        return [(query, json.loads(answer)) for query, answer in rows]

    def add(self, answers: Mapping[bytes, Answer]) -> None:
        """By query. Those with the lowest digests, an even sample of all, are the witnesses."""
        keyed = sorted((key_of(query), query) for query in answers)
        with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.executemany(
                "REPLACE INTO answers VALUES (?, ?)", [(key, json.dumps(answers[query])) for key, query in keyed]
            )
            database.executemany("REPLACE INTO witnesses VALUES (?, ?)", keyed[:WITNESSES])
            database.execute(
                "DELETE FROM witnesses WHERE key NOT IN (SELECT key FROM witnesses ORDER BY key LIMIT ?)", [WITNESSES]
            )
