"""Ed25519 keys, DSSE envelopes, and the signed notes that checkpoints are (C2SP)."""

import base64
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

PrivateKey = Ed25519PrivateKey
PublicKey = Ed25519PublicKey


def private_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())


def public_pem(key: PublicKey) -> bytes:
    return key.public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)


def parse_private(pem: bytes) -> PrivateKey:
    with suppress(ValueError, TypeError):
        if isinstance(key := forms.load_pem_private_key(pem, None), PrivateKey):
            return key
    raise ValueError("it is not an unencrypted Ed25519 private key in PEM, as `mootcourt keygen` writes")


def parse_public(pem: bytes) -> PublicKey:
    with suppress(ValueError):
        if isinstance(key := forms.load_pem_public_key(pem), PublicKey):
            return key
    raise ValueError("it is not an Ed25519 public key in PEM")


def is_signed(key: PublicKey, signature: bytes, message: bytes) -> bool:
    try:
        key.verify(signature, message)
    except InvalidSignature:
        return False
    return True


def encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _to_sign(kind: str, body: bytes) -> bytes:
    return b"DSSEv1 %d %s %d %s" % (len(kind.encode()), kind.encode(), len(body), body)


def _envelope(kind: str, body: bytes, signature: bytes) -> bytes:
    return rfc8785.dumps({"payloadType": kind, "payload": encoded(body), "signatures": [{"sig": encoded(signature)}]})


def enclose(key: PrivateKey, kind: str, payload: Any) -> bytes:
    body = rfc8785.dumps(payload)
    return _envelope(kind, body, key.sign(_to_sign(kind, body)))


def disclose(content: bytes, signer: Callable[[Any], PublicKey]) -> tuple[str, Any]:
    """The type and the payload, in which `signer` finds the key. Only the one spelling that `enclose` gives opens."""
    envelope = json.loads(content)
    kind, body = envelope["payloadType"], base64.b64decode(envelope["payload"])
    signature, payload = base64.b64decode(envelope["signatures"][0]["sig"]), json.loads(body)
    if content != _envelope(kind, body, signature) or not is_signed(signer(payload), signature, _to_sign(kind, body)):
        raise ValueError("its signature does not hold")
    return kind, payload


def _key_id(name: str, key: PublicKey) -> bytes:
    return hashlib.sha256(name.encode() + b"\n\1" + key.public_bytes_raw()).digest()[:4]


def sign_note(key: PrivateKey, name: str, text: str) -> str:
    return f"{text}\n\u2014 {name} {encoded(_key_id(name, key.public_key()) + key.sign(text.encode()))}\n"


def open_note(key: PublicKey, name: str, note: str) -> str:
    """Signatures by other keys, such as witnesses', are passed over."""
    text, _, lines = note.rpartition("\n\n")
    for line in lines.splitlines():
        if (signed := line.removeprefix(f"\u2014 {name} ")) != line:
            signature = base64.b64decode(signed, validate=True)
            if signature[:4] == _key_id(name, key) and is_signed(key, signature[4:], f"{text}\n".encode()):
                return f"{text}\n"
    raise ValueError("its checkpoint is not signed by this registry")
