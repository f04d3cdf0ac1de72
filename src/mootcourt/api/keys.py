"""`mootcourt.keygen` and `mootcourt.serve`. Neither needs torch."""

import os
from pathlib import Path

from mootcourt.crypto import signing
from mootcourt.errors import InputError, optional, reading, require_count
from mootcourt.store.files import write_new

Location = str | os.PathLike[str]

_MAX_PEM_BYTES = 2**22


def keygen(out: Location) -> str:
    """Write a new Ed25519 key that only you can read, with its public half beside it. Returns that half, in hex."""
    path, key = Path(out).expanduser(), signing.PrivateKey.generate()
    for each in (path, public := Path(f"{path}.pub")):
        if os.path.lexists(each):
            raise InputError(f"{each} already exists, and a key is never overwritten")
    write_new(path, signing.private_pem(key), private=True)
    write_new(public, signing.public_pem(key.public_key()))
    return key.public_key().public_bytes_raw().hex()


def read_pem(location: Location) -> bytes:
    with reading(location), Path(location).expanduser().open("rb") as file:
        return file.read(_MAX_PEM_BYTES)


def serve(store: Location, *, host: str = "127.0.0.1", port: int = 8750, rate: int = 100) -> None:
    """Run the registry until it is stopped.

    Args:
        store: A folder for its key and its log. Judges need `registry.pub` from there.
        rate: The most requests in a second from one address.
    """
    require_count("rate", rate)
    require_count("port", port, 65535)
    optional("fastapi", "registry")
    uvicorn = optional("uvicorn", "registry")
    from mootcourt.court.registry.log import Log
    from mootcourt.court.registry.service import application

    app = application(Log(Path(store).expanduser()), rate)
    uvicorn.run(app, host=host, port=port, access_log=False, limit_concurrency=1000, timeout_keep_alive=5)
