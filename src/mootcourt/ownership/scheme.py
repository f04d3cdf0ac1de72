"""The one shape of an ownership scheme."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from torch import Tensor, nn

from mootcourt.data.images import LabelledImages
from mootcourt.engine.scoring import predict, share
from mootcourt.engine.settings import Engine
from mootcourt.ownership.claims import Claim, Evidence, Forgery, Marking, Owner
from mootcourt.ownership.forgeries import one_label, untargeted
from mootcourt.ownership.forging import Forger


class Scheme(ABC):
    """A way to claim a model. Only `title` and `mark` have no default."""

    title: ClassVar[str]
    forgery: ClassVar[str] = "untargeted"  # what `forge` does, in a word or two
    needs: ClassVar[str] = "labels"  # the access to a suspect that `score` takes: labels, scores or gradients
    sends_floats: ClassVar[bool] = False  # Its evidence is not 8-bit, so no file or service could be asked.
    marks_with_peers: ClassVar[bool] = False  # whether `mark` needs the owner's other models
    deploys_model_as_is: ClassVar[bool] = False  # Such schemes share their stolen copies.
    marks_answers_only: ClassVar[bool] = False  # Then only a model trained on those answers is a copy.
    takes_any_triggers: ClassVar[bool] = True  # whether other images and labels could stand in its evidence

    @abstractmethod
    def mark(self, owner: Owner) -> Marking:
        """Make an honest claim, and the classifier to deploy. Raise `NotApplicableError` if that cannot be done."""

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        """A fraction for the whole set; higher means closer to the source."""
        return share(standard_check(evidence, model, engine))

    def scores(self, evidence: Evidence, models: Sequence[nn.Module], engine: Engine) -> list[float]:
        return [self.score(evidence, model, engine) for model in models]

    def marking_passes(self, queries: int) -> int:
        """For estimating time: the gradients that `mark` takes, apart from tuning the model to deploy."""
        return 0

    def scoring_passes(self, images: int, classes: int) -> tuple[int, int]:
        """Likewise, the least and the most for one suspect, where the owner has so many unseen images."""
        return 0, 0

    def threshold(self) -> float | None:
        """One that the scheme fixes. Without it, the judge finds one from its own models."""
        return None

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        """Why this is not a claim of the scheme's form, whatever any suspect answers."""
        return None

    def source_passes(self, score: float, threshold: float) -> bool:
        """The judge's check on the accuser's own model."""
        return score > threshold

    def forge(self, forger: Forger) -> Forgery:
        """Make a false claim. One with no `aux` gets that of the accuser's honest claim."""
        return forger.claim(untargeted(forger))

    def with_judges_images(self, pool: LabelledImages) -> Self:
        """For a scheme whose judge asks about images of its own."""
        return self


class OneLabel(Scheme):
    """All of its triggers have one label, which forces a targeted forgery."""

    forgery = "targeted"

    def objection(self, claim: Claim, engine: Engine) -> str | None:
        return "the triggers do not share one label" if len(claim.evidence.labels.unique()) > 1 else None

    def forge(self, forger: Forger) -> Forgery:
        return forger.claim(one_label(forger))


class LabelAgreement(Scheme):
    """Its labels need not be wrong ones."""

    def score(self, evidence: Evidence, model: nn.Module, engine: Engine) -> float:
        return share(predict(model, evidence.images, engine) == evidence.labels)


def standard_check(evidence: Evidence, model: nn.Module, engine: Engine) -> Tensor:
    """For each trigger: the model gives the claimed label, and that label is wrong."""
    return (predict(model, evidence.images, engine) == evidence.labels) & (evidence.labels != evidence.truth)
