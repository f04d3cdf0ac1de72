"""The one shape of an ownership scheme."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from mootcourt.engine.scoring import predict, share
from mootcourt.engine.settings import Engine
from mootcourt.ownership.claims import Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forging import Forger


class Scheme(ABC):
    """Subclasses are frozen dataclasses of settings. Only `mark` has no default."""

    title: ClassVar[str]
    forgery: ClassVar[str] = "untargeted"
    needs: ClassVar[str] = "labels"  # the access to a suspect that `score` takes
    marks_with_peers: ClassVar[bool] = False  # whether `mark` needs the owner's other models
    deploys_model_as_is: ClassVar[bool] = False  # Such schemes share their stolen copies.

    @abstractmethod
    def mark(self, owner: Owner) -> Marking:
        """Make an honest claim, and the classifier to deploy."""

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        """A fraction for the whole set; higher means closer to the source."""
        return share(standard_check(evidence, model, engine))

    def source_passes(self, score: float, threshold: float) -> bool:
        """The judge's check on the accuser's own model."""
        return score > threshold

    def forge(self, forger: Forger) -> Forgery:
        """Make a false claim."""
        return forger.claim(forger.triggers(forger.candidates()))


def standard_check(evidence: Evidence, model: nn.Module, engine: Engine) -> Tensor:
    """For each trigger: the model gives the claimed label, and that label is wrong."""
    return (predict(model, evidence.images, engine) == evidence.labels) & (evidence.labels != evidence.truth)
