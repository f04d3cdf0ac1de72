"""One seal, tested on one model."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mootcourt.court import draw, tilt
from mootcourt.court.evidence import Evidence
from mootcourt.court.reference import Reading
from mootcourt.models.conventions import NO_ANSWER, in_order_of, labels_of


@dataclass(frozen=True, kw_only=True)
class Finding:
    test: str
    score: float  # for triggers, the number that match
    threshold: float
    images: int
    found: bool
    error_bound: float  # the chance that a model which never learnt the mark scores so high, in any of the tries

    @property
    def is_of_triggers(self) -> bool:
        return self.test.startswith("triggers")

    @property
    def needs_scores(self) -> bool:
        return self.test.endswith("scores")

    def __str__(self) -> str:
        return f"{self.test}: {round(self.score, 1):g}, where {round(self.threshold, 1):g} is needed"


@dataclass(frozen=True, eq=False)
class Testimony:
    """A model's logits on the judge's images, and on each set of triggers."""

    answers: Tensor
    triggers: dict[int, Tensor]

    @property
    def answered(self) -> int:
        return int((labels_of(self.answers) != NO_ANSWER).sum())

    @property
    def has_scores(self) -> bool:
        """Labels alone come as logits with two values."""
        return len(self.answers[:100].nan_to_num(0).unique()) > 2


def findings(evidence: Evidence, reading: Reading, truth: Tensor, testimony: Testimony) -> list[Finding]:
    pledge, attempts, found = evidence.pledge, evidence.attempts, []
    # A thief can shuffle the classes, or add more.
    order = in_order_of(testimony.answers, reading.logits.argmax(1))[: len(pledge.classes)]
    if pledge.features:
        for test in ("tilt, from labels", "tilt, from scores")[: 1 + testimony.has_scores]:
            related = tilt.correlations(reading, truth, testimony.answers[:, order], from_scores="scores" in test)
            score = tilt.score(related, evidence.signs())
            found.append(
                _finding(
                    test, score, draw.tilt_threshold(attempts), testimony.answered, attempts * draw.tilt_chance(score)
                )
            )
    for number, answers in testimony.triggers.items():
        matches = int((labels_of(answers[:, order]) == evidence.trigger_labels(number)).sum())  # No answer is a miss.
        sizes = pledge.triggers, len(pledge.classes)
        chance = draw.match_chances(*sizes)[matches]
        found.append(
            _finding(
                f"triggers, set {number}",
                matches,
                draw.trigger_threshold(*sizes, attempts),
                pledge.triggers,
                attempts * chance,
            )
        )
    return found


def _finding(test: str, score: float, threshold: float, images: int, chance: float) -> Finding:
    bound = min(1.0, max(chance, torch.finfo(torch.float64).tiny))
    return Finding(
        test=test, score=score, threshold=threshold, images=images, found=score >= threshold, error_bound=bound
    )


def any_found(tests: list[Finding]) -> bool:
    return any(each.found for each in tests)


def strongest(tests: list[Finding]) -> Finding:
    return max(tests, key=lambda each: (-each.error_bound, each.score / each.threshold))


def could_be_found(evidence: Evidence, reading: Reading, truth: Tensor, testimony: Testimony) -> bool:
    """Whether a perfect copy would have been caught, from as many answers of the same kind."""
    pledge = evidence.pledge
    ideal = reading.logits + (tilt.shift(reading.features, evidence.signs(), pledge.strength) if pledge.features else 0)
    triggers = {
        number: torch.eye(len(pledge.classes))[evidence.trigger_labels(number)] + 0 * answers
        for number, answers in testimony.triggers.items()
    }
    tests = findings(evidence, reading, truth, Testimony(ideal + 0 * testimony.answers, triggers))
    return any_found([each for each in tests if testimony.has_scores or not each.needs_scores])
