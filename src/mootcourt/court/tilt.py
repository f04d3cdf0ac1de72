"""The test for a tilt. Its every input but the signs is independent of the draw, unless the suspect has learnt it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from mootcourt.court.reference import Reading

_DEEPEST_LOGIT = 40  # below the highest; the logarithm of a probability of zero says no more than that


def best_mixture(opinions: Tensor, labels: Tensor) -> Callable[[Tensor], Tensor]:
    """The weighted sum of `opinions`, plus a bias for each class, that best predicts `labels`. Gives probabilities."""
    spread = opinions.std((0, 2), correction=0).clamp(min=1e-9)
    weights, bias = (torch.zeros(size, requires_grad=True) for size in opinions.shape[1:])

    def mixed(given: Tensor) -> Tensor:
        return torch.einsum("g,igk->ik", weights / spread, given) + bias

    def loss() -> Tensor:
        optimiser.zero_grad()
        # The penalty keeps the weights finite when the labels are one opinion's own.
        penalty = (weights.square().sum() / 100 + bias.square().sum()) / len(labels)
        (total := functional.cross_entropy(mixed(opinions), labels) + penalty).backward()
        return total

    optimiser = torch.optim.LBFGS([weights, bias], max_iter=60, line_search_fn="strong_wolfe")
    optimiser.step(loss)
    return lambda given: mixed(given).detach().softmax(1)


def correlations(reading: Reading, truth: Tensor, answers: Tensor, *, from_scores: bool) -> Tensor:
    """A: how each feature goes with each class, in the part of the answers that the reference does not explain."""
    answered = ~answers.isnan().any(1)
    reading, answers, classes = reading[answered], answers[answered], answers.shape[1]
    if not len(answers):
        return torch.zeros(reading.features.shape[1], classes)
    known = torch.cat([reading.opinions, functional.one_hot(truth[answered], classes).unsqueeze(1)], 1)
    if from_scores:
        surprise = _unexplained((answers - answers.amax(1, keepdim=True)).clamp(min=-_DEEPEST_LOGIT), known)
    else:
        said = answers.argmax(1)
        surprise = functional.one_hot(said, classes) - best_mixture(known, said)(known)
    return reading.features.double().T @ surprise.double()


def _unexplained(logits: Tensor, known: Tensor) -> Tensor:
    def centred(values: Tensor) -> Tensor:
        values = values - values.mean(-1, keepdim=True)
        return values - values.mean(0)

    logits, known = centred(logits.double()), centred(known.double())
    gram, moments = torch.einsum("igk,ihk->gh", known, known), torch.einsum("igk,ik->g", known, logits)
    return logits - torch.einsum("g,igk->ik", torch.linalg.pinv(gram, hermitian=True) @ moments, known)


def score(correlations: Tensor, signs: Tensor) -> float:
    size = float(correlations.norm())
    return float((correlations * signs).sum()) / size if 0 < size < torch.inf else 0.0


def shift(features: Tensor, signs: Tensor, strength: float) -> Tensor:
    """What a marked model is taught to add to its logits."""
    return strength * features @ signs / math.sqrt(len(signs))
