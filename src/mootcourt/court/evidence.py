"""A claim on disk. The owner's private folder and the evidence for one dispute have the same form."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import rfc8785
import torch
from torch import Tensor

from mootcourt.court import draw
from mootcourt.court.registry.receipts import Receipt, log_name
from mootcourt.court.timestamps import Moment, check_stamp
from mootcourt.crypto import signing
from mootcourt.data.images import Shape
from mootcourt.errors import InputError, first_line

KIND = "application/vnd.mootcourt.claim.v1+json"
CLAIM, MODEL, STAMP, RECEIPT = "claim.json", "model.onnx", "stamp.der", "receipt.json"
MAX_NAME, MAX_SETS, MAX_TRIGGERS, MAX_FEATURES, MAX_CLASSES = 200, 16, 4000, 2048, 25_000
_MAX_BYTES = {CLAIM: 2**22, STAMP: 2**20, RECEIPT: 2**16}
_MAX_OTHER_BYTES = 2**31
_TRIGGER_FILE = re.compile(r"triggers-([1-9][0-9]?)\.bin")
_REGISTRY_ACCURACY = timedelta(minutes=1)

Files = Mapping[str, bytes]


class InvalidClaimError(InputError):
    """The message names the part."""


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def trigger_file(number: int) -> str:
    return f"triggers-{number}.bin"


@dataclass(frozen=True, kw_only=True)
class Pledge:
    """All that is fixed before the draw. Nothing else may enter a test."""

    owner: str  # the public key, in hex
    name: str
    classes: list[str]
    shape: list[int]
    model: str  # the digest of the unmarked model, with its preprocessing and its features
    features: int  # none without a tilt
    strength: float
    triggers: int  # in each set
    trigger_sets: list[str]  # digests

    def __post_init__(self) -> None:
        counts = {"features": MAX_FEATURES, "triggers": MAX_TRIGGERS}
        in_order = (
            all(type(getattr(self, name)) is int and 0 <= getattr(self, name) <= most for name, most in counts.items())
            and all(type(each) is list for each in (self.classes, self.shape, self.trigger_sets))
            and all(type(each) is str for each in (self.name, self.model, *self.classes, *self.trigger_sets))
            and all(type(size) is int for size in self.shape)
            and len(self.name) <= MAX_NAME
            and 2 <= len(self.classes) <= MAX_CLASSES
            and len(self.shape) == 3
            and len(self.trigger_sets) <= MAX_SETS
            and bool(self.trigger_sets) == bool(self.triggers)
            and 0 <= self.strength < 1e9
        )
        if not in_order:
            raise ValueError("a field is of the wrong type, or past its limit")

    @property
    def image_shape(self) -> Shape:
        return self.shape[0], self.shape[1], self.shape[2]

    @property
    def tests(self) -> int:
        """Each is one more try: the tilt from labels and from scores, and whichever set the accuser discloses."""
        return 2 * bool(self.features) + len(self.trigger_sets)

    def opening(self, salt: bytes) -> bytes:
        return b"mootcourt claim 1\0" + salt + rfc8785.dumps(asdict(self))


@dataclass(frozen=True)
class Trust:
    """The judge's own choice of authorities, in PEM."""

    tsa_roots: bytes | None = None
    registry_key: bytes | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence:
    """A claim whose every part has been checked."""

    pledge: Pledge
    commitment: str
    seed: bytes
    model: bytes
    deployed: str  # the digest of the marked model
    triggers: dict[int, Tensor]  # by the number of their set
    registry_index: int | None  # only where the judge trusts the registry
    dates: list[Moment]  # from trusted sources; the earliest first

    @property
    def attempts(self) -> float:
        return draw.tries(self.registry_index) * max(1, self.pledge.tests)

    def signs(self) -> Tensor:
        return draw.signs(self.seed, self.pledge.features, len(self.pledge.classes))

    def trigger_labels(self, number: int) -> Tensor:
        return draw.trigger_labels(self.seed, number, self.pledge.triggers, len(self.pledge.classes))


def signed_claim(key: signing.PrivateKey, pledge: Pledge, salt: bytes, files: Files, deployed: bytes) -> bytes:
    proofs = {name: sha256(files[name]) for name in (STAMP, RECEIPT) if name in files}
    payload = {"pledge": asdict(pledge), "salt": salt.hex(), "proofs": proofs, "deployed": sha256(deployed)}
    return signing.enclose(key, KIND, payload)


def read_files(folder: Path) -> dict[str, bytes]:
    """The parts of a claim, and nothing else that lies there. One past its limit is read as empty, and so fails."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; a claim is the folder that `claim` or `disclose` wrote")
    named = [
        path
        for path in folder.iterdir()
        if path.name in (CLAIM, MODEL, STAMP, RECEIPT) or _TRIGGER_FILE.fullmatch(path.name)
    ]
    if not named:
        raise InputError(f"{folder} holds no {CLAIM}; a claim is the folder that `claim` or `disclose` wrote")
    # A link could bring one of the judge's own files into the record.
    return {
        path.name: path.read_bytes() if path.stat().st_size <= _MAX_BYTES.get(path.name, _MAX_OTHER_BYTES) else b""
        for path in sorted(named)
        if path.is_file() and not path.is_symlink()
    }


@contextmanager
def checking(part: str) -> Iterator[None]:
    """The content is a stranger's, so it can fail in any way."""
    try:
        yield
    except InvalidClaimError:
        raise
    except Exception as error:
        plain = type(error) is ValueError or type(error).__module__.startswith(("tsp_client", "mootcourt"))
        raise InvalidClaimError(
            f"{part} is invalid: {first_line(error)[:200] if plain else 'it is malformed'}"
        ) from None


def _vouched(files: Files, name: str, digest: str) -> bytes:
    if name not in files:
        raise InvalidClaimError(f"{name} is missing")
    if sha256(files[name]) != digest:
        raise InvalidClaimError(f"{name} is not the file that the claim vouches for")
    return files[name]


def open_evidence(files: Files, trust: Trust) -> Evidence:
    def owner(payload: Any) -> signing.PublicKey:
        return signing.PublicKey.from_public_bytes(bytes.fromhex(payload["pledge"]["owner"]))

    if CLAIM not in files:
        raise InvalidClaimError(f"{CLAIM} is missing")
    with checking(CLAIM):
        kind, payload = signing.disclose(files[CLAIM], owner)
        if kind != KIND:
            raise ValueError("it is of a type or version that this mootcourt cannot read")
        pledge, salt, proofs = Pledge(**payload["pledge"]), bytes.fromhex(payload["salt"]), dict(payload["proofs"])
        if len(salt) != 32 or pledge.owner != owner(payload).public_bytes_raw().hex():
            raise ValueError("its salt or its key is malformed")
        opening, deployed = pledge.opening(salt), bytes.fromhex(payload["deployed"]).hex()
    commitment, model = sha256(opening), _vouched(files, MODEL, pledge.model)

    dates: list[Moment] = []
    signature, index = b"", None
    if STAMP in proofs or STAMP in files:
        with checking(STAMP):
            dates += filter(
                None, [check_stamp(_vouched(files, STAMP, proofs.get(STAMP, "")), commitment, trust.tsa_roots)]
            )
    if RECEIPT in proofs or RECEIPT in files:
        with checking(RECEIPT):
            receipt = Receipt(**json.loads(_vouched(files, RECEIPT, proofs.get(RECEIPT, ""))))
            signature = bytes.fromhex(receipt.signature)
            if trust.registry_key:
                receipt.check(commitment, key := signing.parse_public(trust.registry_key))
                index = receipt.index
                dates.append(Moment(datetime.fromisoformat(receipt.time), _REGISTRY_ACCURACY, log_name(key)))
    return Evidence(
        pledge=pledge,
        commitment=commitment,
        seed=draw.seed_of(opening, signature),
        model=model,
        deployed=deployed,
        triggers=_triggers(files, pledge),
        registry_index=index,
        dates=sorted(dates, key=lambda moment: moment.time),
    )


def _triggers(files: Files, pledge: Pledge) -> dict[int, Tensor]:
    sets = {}
    for number in sorted(int(found[1]) for name in files if (found := _TRIGGER_FILE.fullmatch(name))):
        with checking(name := trigger_file(number)):
            pixels = np.frombuffer(_vouched(files, name, pledge.trigger_sets[number - 1]), np.uint8)
            sets[number] = torch.tensor(pixels).view(pledge.triggers, *pledge.shape)
    if pledge.trigger_sets and not sets:
        raise InvalidClaimError(f"{trigger_file(1)}, or another set of triggers, is missing")
    return sets
