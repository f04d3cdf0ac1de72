"""Kills the registry 50 times under 16 clients, and counts the acknowledged entries that it lost."""

import random
import secrets
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import common  # noqa: F401
import httpx
from servers import registry

from mootcourt.court.registry.log import Log

KILLS, CLIENTS = 50, 16


def post(address, receipts):
    with suppress(httpx.HTTPError), httpx.Client(base_url=address, verify=False) as client:
        while True:
            reply = client.post("entries", json={"commitment": (commitment := secrets.token_hex(32))})
            receipts[commitment] = reply.raise_for_status().json()


def main():
    receipts = {}
    with tempfile.TemporaryDirectory() as store:
        for _ in range(KILLS):
            with ThreadPoolExecutor(CLIENTS) as clients, registry(store, "--rate", "100000") as address:
                for _ in range(CLIENTS):
                    clients.submit(post, address, receipts)
                time.sleep(random.uniform(0.15, 0.35))
        log = Log(Path(store))
        kept = sum(
            each["index"] < len(log) and log.receipt(each["index"]).signature == each["signature"]
            for each in receipts.values()
        )
    print(f"{len(receipts):,} entries acknowledged over {KILLS} kills; {len(receipts) - kept} lost")


if __name__ == "__main__":
    main()
