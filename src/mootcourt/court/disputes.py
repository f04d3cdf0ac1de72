"""How many disputes each accuser has brought. Each is one more try at the judge, and one more look at its panel."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from mootcourt.errors import InputError, reading

MOST = 20


def count_dispute(store: Path, accuser: str, commitment: str, most: int) -> int:
    """Record one more, and return its number."""
    store.mkdir(0o700, parents=True, exist_ok=True)
    with reading(path := store / "disputes.sqlite"), closing(sqlite3.connect(path, timeout=30)) as database, database:
        database.execute("BEGIN IMMEDIATE")
        database.execute("CREATE TABLE IF NOT EXISTS disputes (accuser TEXT, commitment TEXT, time TEXT)")
        (earlier,) = database.execute("SELECT count(*) FROM disputes WHERE accuser = ?", [accuser]).fetchone()
        if earlier >= most:
            raise InputError(
                f"this accuser has brought {earlier} disputes, and the limit is {most}; see --max-disputes"
            )
        database.execute("INSERT INTO disputes VALUES (?, ?, ?)", [accuser, commitment, datetime.now(UTC).isoformat()])
    return int(earlier) + 1
