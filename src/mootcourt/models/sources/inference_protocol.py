"""Models behind the Open Inference Protocol (KServe v2), over HTTP."""

import ipaddress
import json
import math
import os
import time
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray

from mootcourt.crypto.digest import digest
from mootcourt.errors import InputError, first_line, reading
from mootcourt.models.card import Card
from mootcourt.models.sources.answers import Answer
from mootcourt.models.sources.opened import Opened
from mootcourt.models.sources.remote import TIMEOUT, QueryError, Remote

TOKEN_VARIABLE = "MOOTCOURT_API_TOKEN"
MAX_REPLY_BYTES = 2**26
_INPUT_TYPES = {
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
}
_BUSY = (408, 429, 502, 503, 504)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class InferenceProtocol:
    batch = 32
    max_queries = 200_000

    def __init__(self, address: str, timeout: float) -> None:
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL as error:
            raise InputError(f"cannot read the model's address: {error}") from None
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix("/infer").removesuffix("/ready"))
        self.address = str(self._url.copy_with(userinfo=b"", query=None, fragment=None))  # Either may hold a key.
        if "/v2/models/" not in self._url.path:
            raise InputError(f"{self.address} is not a model's address, which is like http://HOST:PORT/v2/models/NAME")
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if (token or url.userinfo) and url.scheme != "https" and not _is_loopback(url.host):
            raise InputError(f"credentials would travel to {url.host} unencrypted; use https")
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{TOKEN_VARIABLE} holds characters that no token has")
        headers = {"Accept-Encoding": "identity", "Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout, self._secrets = timeout, [token, url.password, *url.params.values()]
        self._client = httpx.Client(headers=headers, timeout=timeout, trust_env=not _is_loopback(url.host))

        try:
            metadata = self._request("GET", self._url)
        except QueryError as error:
            raise InputError(f"cannot reach {self.address}: {error}") from None
        with reading(f"the description of {self.address}"):
            # MLServer declares nothing unless its owner did.
            (self._input,) = metadata.get("inputs") or [{"name": "input", "datatype": "FP32", "shape": []}]
            if self._input["datatype"] not in _INPUT_TYPES:
                raise ValueError(f"its input is {self._input['datatype']}, and not one of {', '.join(_INPUT_TYPES)}")
            self.dtype = _INPUT_TYPES[self._input["datatype"]]
            self.fixed_batch, *self.dims = [int(size) if size > 0 else None for size in self._input["shape"]] or [None]
        self.batch = self.fixed_batch or self.batch
        self.identity = digest((str(self._url), json.dumps(metadata, sort_keys=True)))

    def _request(self, method: str, url: httpx.URL, body: bytes | None = None) -> Any:
        deadline, content = time.monotonic() + self._timeout, bytearray()
        try:
            with self._client.stream(method, url, content=body) as reply:
                for chunk in reply.iter_raw():
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        raise InputError(f"{self.address} sent a reply of over {MAX_REPLY_BYTES // 2**20} MiB")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("timed out")
        except httpx.TransportError as error:
            raise QueryError(first_line(error) or type(error).__name__, passing=True, of_the_images=False) from None
        status, said = reply.status_code, content[:2000].decode(errors="replace")
        if status in (401, 403):
            raise InputError(f"{self.address} refuses access ({status}); put a bearer token in {TOKEN_VARIABLE}")
        if status != 200:
            for secret in filter(None, self._secrets):
                said = said.replace(secret, "…")
            message = f"status {status}: {' '.join(said.split())[:200]}"
            raise QueryError(message, passing=status in _BUSY or status == 500, of_the_images=status not in _BUSY)
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise QueryError("its reply is not JSON", passing=True, of_the_images=False) from None

    def ask(self, inputs: NDArray[Any]) -> list[Answer]:
        count, filled = len(inputs), max(len(inputs), self.fixed_batch or 0)
        inputs = np.resize(inputs, (filled, *inputs.shape[1:]))
        tensor = {"name": self._input["name"], "datatype": self._input["datatype"], "shape": inputs.shape}
        body = json.dumps({"inputs": [{**tensor, "data": inputs.ravel().tolist()}]}, separators=(",", ":"))
        reply = self._request("POST", self._url.copy_with(path=f"{self._url.path}/infer"), body.encode())
        with reading(f"the reply of {self.address}"):
            return _answers(reply["outputs"], filled)[:count]


def _answers(outputs: list[dict[str, Any]], count: int) -> list[Answer]:
    """Scores for every class if there are any, else labels, and else a binary classifier's one score."""

    def worth(output: dict[str, Any]) -> int:
        is_float = output["datatype"].startswith("FP")
        return 2 if is_float and math.prod(output["shape"]) > count else 0 if is_float else 1

    output = max(outputs, key=worth)
    values = np.array(output["data"], dtype=object).ravel()
    if not values.size or values.size % count or output["shape"][:1] not in ([count], [-1], []):
        raise ValueError(f"it has {values.size} values shaped {output['shape']} for {count} images")
    rows = values.reshape(count, -1)
    if output["datatype"] == "BYTES":
        return [(row[0] and str(row[0])) or None for row in rows]
    if worth(output) == 1 and rows.shape[1] == 1:
        return [None if label is None else int(label) for label in rows[:, 0]]
    return [row.tolist() if np.isfinite(row).all() else None for row in rows.astype(float)]


def open_endpoint(address: str, card: Card) -> Opened:
    service = InferenceProtocol(address, card.timeout or TIMEOUT)
    return Opened(
        name=service.address,
        form="remote",
        digest=digest(service.address),
        runtime=Remote(service, service.address, service.fixed_batch or card.batch, card.max_queries),
        dims=tuple(service.dims) or None,
        card=Card(range=(0, 255) if "int" in service.dtype else None),
        quantization="unknown",
    )
