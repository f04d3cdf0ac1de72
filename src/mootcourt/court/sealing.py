"""Commits to a mark's material, has that dated, and draws the mark's answers."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import rfc8785
import torch
from torch import Tensor

from mootcourt.court import evidence
from mootcourt.court.evidence import Evidence, Pledge, Trust
from mootcourt.court.features import Observer
from mootcourt.court.findings import Finding, Testimony, findings
from mootcourt.court.queries import choose
from mootcourt.court.reference import OUTPUTS, Reading, Reference
from mootcourt.court.registry.receipts import Registry
from mootcourt.court.students import LARGEST_SIDE
from mootcourt.court.timestamps import request_stamp
from mootcourt.crypto.signing import PrivateKey, public_pem
from mootcourt.data.images import LabelledImages
from mootcourt.models.export import to_onnx

QUERIES = 9000


@dataclass(frozen=True, kw_only=True, eq=False)
class Material:
    """All that the mark is made of, before it has any answers."""

    observer: Observer
    reading: Reading  # of the images to learn from
    cost: float = 0.0  # the accuracy that the tilt may take
    strength: float = 0.0
    temperature: float = 1.0  # at which the model's confidence is about its accuracy
    triggers: Sequence[Tensor] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Sealed:
    """A mark's material, and its draw."""

    material: Material
    evidence: Evidence

    @cached_property
    def all_triggers(self) -> tuple[Tensor, Tensor]:
        claim = self.evidence
        images = [torch.zeros(0, *claim.pledge.shape, dtype=torch.uint8), *claim.triggers.values()]
        return torch.cat(images), torch.cat(
            [torch.zeros(0, dtype=torch.long), *map(claim.trigger_labels, claim.triggers)]
        )

    @cached_property
    def signs(self) -> Tensor:
        return self.evidence.signs()


@dataclass(frozen=True, kw_only=True, eq=False)
class Committed(Sealed):
    """With the files that prove it."""

    files: dict[str, bytes]
    sign: Callable[[bytes], bytes]  # takes the deployed file

    def try_on(self, marked: Callable[[Tensor], Tensor], pool: LabelledImages) -> list[Finding]:
        """As a judge would."""
        claim, pledge = self.evidence, self.evidence.pledge
        reference = Reference(claim.model, pledge.image_shape, pledge.features, len(pledge.classes))
        # Further views only help the test from labels, and large images make them dear.
        views = pledge.features and max(pledge.shape[1:]) <= LARGEST_SIDE
        asked = choose(pool, reference, QUERIES if views else len(pool))
        testimony = Testimony(marked(asked.images), {number: marked(each) for number, each in claim.triggers.items()})
        return findings(claim, asked.reading, asked.truth, testimony)


def commit(
    material: Material, example: LabelledImages, key: PrivateKey, name: str, tsa: str | None, registry: Registry | None
) -> Committed:
    files = {evidence.MODEL: to_onnx(material.observer, example.shape, example.classes, OUTPUTS)}
    sets = {evidence.trigger_file(number): each.numpy().tobytes() for number, each in enumerate(material.triggers, 1)}
    pledge = Pledge(
        owner=key.public_key().public_bytes_raw().hex(),
        name=name,
        classes=list(example.classes),
        shape=list(example.shape),
        model=evidence.sha256(files[evidence.MODEL]),
        features=material.reading.features.shape[1],
        strength=material.strength,
        triggers=len(material.triggers[0]) if sets else 0,
        trigger_sets=[*map(evidence.sha256, sets.values())],
    )
    salt, files = os.urandom(32), files | sets
    commitment = evidence.sha256(pledge.opening(salt))
    if tsa:
        files[evidence.STAMP] = request_stamp(commitment, tsa)
    if registry:
        files[evidence.RECEIPT] = rfc8785.dumps(asdict(registry.register(commitment)))

    def sign(deployed: bytes) -> bytes:
        return evidence.signed_claim(key, pledge, salt, files, deployed)

    # The owner gets the draw by the judge's own path, so the two cannot differ.
    trust = Trust(registry_key=public_pem(registry.key) if registry else None)
    opened = evidence.open_evidence({**files, evidence.CLAIM: sign(b"")}, trust)
    return Committed(material=material, evidence=opened, files=files, sign=sign)
