"""DAWN: the model stays as it is, and its API answers a keyed share of queries wrongly.

Szyller, Atli, Marchal and Asokan, ACM Multimedia 2021.
"""

import hmac
import itertools
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from mootcourt.crypto.digest import derive_secret
from mootcourt.data.images import to_pixels
from mootcourt.engine.scoring import predict, share
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import Rehearsal
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.scheme import Scheme, standard_check
from mootcourt.store.cache import Record

_LEAST_EXPECTED_TRIGGERS = 20
_GROUND_PIXELS = 32


@dataclass(frozen=True)
class Key(Record):
    secret: bytes
    rate: float
    classes: int

    def read(self, tag: bytes) -> tuple[bool, int]:
        """Whether a query with this HMAC is marked, and by how many classes its answer then moves (never by none)."""
        return int.from_bytes(tag[:2]) <= int(2**16 * self.rate), 1 + int.from_bytes(tag[16:]) % (self.classes - 1)

    def draw(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        tags = [hmac.digest(self.secret, image.tobytes(), "sha256") for image in pixels.cpu().numpy()]
        marked, moves = zip(*map(self.read, tags), strict=True)
        return torch.tensor(marked, device=pixels.device), torch.tensor(moves, device=pixels.device)


class KeyedApi(nn.Module):
    def __init__(self, model: nn.Module, key: Key) -> None:
        super().__init__()
        self.model = model
        self.key = key

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        marked, moves = self.key.draw(to_pixels(images))
        origins = torch.arange(self.key.classes, device=logits.device) - (marked * moves).unsqueeze(1)
        return logits.gather(1, origins % self.key.classes)


def grind(key: Key, image: Tensor, original: Tensor, move: int) -> Tensor:
    """Nudge the last few pixels by one level until the HMAC marks `image` and gives `move`."""
    pixels, home = image.flatten().numpy().copy(), original.flatten().numpy()[-_GROUND_PIXELS:].astype(int)
    tail = pixels[-_GROUND_PIXELS:].astype(int)
    # Towards the original where they differ, and otherwise towards grey: both stay within the budget and the range.
    nudges = np.where(tail != home, np.sign(home - tail), np.where(tail < 128, 1, -1))
    head = hmac.new(key.secret, pixels[:-_GROUND_PIXELS].tobytes(), "sha256")
    for attempt in itertools.product(*zip(tail.tolist(), (tail + nudges).tolist(), strict=True)):
        state = head.copy()
        state.update(bytes(attempt))
        if key.read(state.digest()) == (True, move):
            pixels[-_GROUND_PIXELS:] = attempt
            break
    return torch.from_numpy(pixels).view(image.shape)


@dataclass(frozen=True, kw_only=True)
class KeyedAnswers(Scheme):
    title = "DAWN"
    forgery = "targeted"
    marks_answers_only = True

    rate: float = 0.02

    def _key(self, owner: Owner) -> Key:
        rate = max(self.rate, _LEAST_EXPECTED_TRIGGERS / len(owner.queries))
        return Key(derive_secret(owner.seed, "key"), rate, len(owner.data.classes))

    def mark(self, owner: Owner) -> Marking:
        key = self._key(owner)
        api = KeyedApi(owner.model, key)
        logged = owner.queries[key.draw(owner.queries.images)[0]][: owner.triggers]
        aux = {"key": key, "unaltered": predict(owner.model, logged.images, owner.engine)}
        evidence = Evidence(logged.images, predict(api, logged.images, owner.engine), logged.labels, aux)
        return Marking(Claim(owner.model, evidence), api)

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        key: Key = evidence.aux["key"]
        marked, moves = key.draw(evidence.images)
        keyed = marked & (evidence.labels == (evidence.aux["unaltered"] + moves) % key.classes)
        return share(keyed & standard_check(evidence, model, engine))

    def source_passes(self, score: float, threshold: float) -> bool:
        """Only the API gave the altered answers, so the source itself must not."""
        return score <= threshold

    def forge(self, forger: Forger) -> Forgery:
        owner, candidates = forger.owner, forger.candidates()
        key = self._key(owner)
        triggers = forger.triggers(candidates, (candidates.labels + key.draw(candidates.images)[1]) % key.classes)
        truth = triggers.originals.labels
        moves = ((triggers.labels - truth) % key.classes).tolist()
        images = torch.stack(
            [grind(key, *each) for each in zip(triggers.images, triggers.originals.images, moves, strict=True)]
        )
        # The triggers fool the forger's source too. Adversarial training gets it past the check above.
        source = replace(owner, tuning=replace(owner.tuning, epochs=1, least_steps=160)).tuned(
            Rehearsal(images, truth, 32)
        )
        evidence = Evidence(images, triggers.labels, truth, {"key": key, "unaltered": truth})
        return Forgery(Claim(source, evidence), triggers.originals.images)
