"""The signature from which some schemes derive their marks."""

from dataclasses import dataclass

import torch

from mootcourt.crypto import signing
from mootcourt.crypto.digest import derive_secret, generator
from mootcourt.ownership.claims import Owner
from mootcourt.store.cache import Record

UNSIGNED = "the owner's signature does not hold"


def simulated_key(seed: int, party: str) -> signing.PrivateKey:
    return signing.PrivateKey.from_private_bytes(derive_secret(seed, "key", party))


@dataclass(frozen=True)
class Signature(Record):
    key: bytes
    text: bytes
    value: bytes

    @classmethod
    def by(cls, key: signing.PrivateKey, text: bytes) -> "Signature":
        return cls(key.public_key().public_bytes_raw(), text, key.sign(text))

    @classmethod
    def of(cls, owner: Owner) -> "Signature":
        return cls.by(simulated_key(owner.seed, "owner"), b"this model is mine")

    def holds(self) -> bool:
        return signing.is_signed(signing.PublicKey.from_public_bytes(self.key), self.value, self.text)

    def rng(self, purpose: str) -> torch.Generator:
        return generator(int.from_bytes(self.value), purpose)

    def bits(self, count: int) -> torch.Tensor:
        return torch.randint(2, (count,), generator=self.rng("bits"))
