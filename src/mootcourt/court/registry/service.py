"""The registry over HTTP."""

import json
import re
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from mootcourt.court.registry.log import Log
from mootcourt.court.registry.receipts import Receipt

MAX_BODY_BYTES = 1024


def _limiter(rate: int) -> Any:
    """At most `rate` requests from one address in each second."""
    counts: Counter[tuple[int, str]] = Counter()

    async def admit(request: Request) -> None:
        now = int(time.monotonic())
        if counts and next(iter(counts))[0] != now:
            counts.clear()
        counts[key := (now, request.client.host if request.client else "")] += 1
        if counts[key] > rate:
            raise HTTPException(429, f"over {rate} requests in a second", {"Retry-After": "1"})

    return Depends(admit)


async def _commitment(request: Request) -> str:
    # A page in a browser cannot send this type to another site unasked.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send application/json")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY_BYTES:
            raise HTTPException(413, f"a request has at most {MAX_BODY_BYTES} bytes")
    with suppress(ValueError, RecursionError):
        match json.loads(body):
            case {"commitment": str(commitment), **rest} if not rest and re.fullmatch("[0-9a-f]{64}", commitment):
                return commitment
    raise HTTPException(422, 'send {"commitment": 64 lower-case hexadecimal digits}, and nothing else')


def application(log: Log, rate: int) -> FastAPI:
    app = FastAPI(title="mootcourt registry", docs_url=None, redoc_url=None, dependencies=[_limiter(rate)])

    def require_within(low: int, high: int) -> None:
        if not 0 <= low < high <= len(log):
            raise HTTPException(404, f"the log has {len(log)} entries")

    @app.post("/entries")
    async def append(request: Request) -> Receipt:
        return await run_in_threadpool(log.append, await _commitment(request))

    @app.get("/entries/{index}")
    def entry(index: int) -> dict[str, str]:
        require_within(index, index + 1)
        return log.entry(index)

    @app.get("/key", response_class=PlainTextResponse)
    def key() -> str:
        return log.public_pem.decode()

    @app.get("/checkpoint", response_class=PlainTextResponse)
    def checkpoint() -> str:
        return log.checkpoint(len(log))

    @app.get("/proofs/inclusion")
    def inclusion(index: int, size: int) -> list[str]:
        require_within(index, size)
        return log.inclusion(index, size)

    @app.get("/proofs/consistency")
    def consistency(old: int, new: int) -> list[str]:
        require_within(old - 1, new)
        return log.consistency(old, new)

    return app
