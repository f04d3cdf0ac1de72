"""Losses and margins. An ensemble's logits are shaped models × images × classes."""

import torch
from torch import Tensor
from torch.nn import functional


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """log p/(1 − p) of each image's label under each model. Unlike p, it does not round to certainty."""
    chosen = labels.expand(len(logits), -1).unsqueeze(2)
    return logits.gather(2, chosen).squeeze(2) - logits.scatter(2, chosen, -torch.inf).logsumexp(2)


def lead(logits: Tensor, labels: Tensor) -> Tensor:
    """How far each label's logit is ahead of the best other class, for one model."""
    chosen = labels.unsqueeze(1)
    return logits.gather(1, chosen).squeeze(1) - logits.scatter(1, chosen, -torch.inf).amax(1)


def away_from(logits: Tensor, labels: Tensor) -> Tensor:
    """The logarithm of Liu et al.'s loss: the first model's cross-entropy plus the mean of the others'.

    Its gradient points the same way as theirs, and does not vanish once every model is sure of the label.
    """
    against = -log_odds(logits, labels)
    log_entropy = torch.where(against < -15, against, functional.softplus(against.clamp(min=-15)).log())
    weights = logits.new_full((len(logits), 1), 1 / max(1, len(logits) - 1))
    weights[0] = 1
    terms = log_entropy + weights.log()
    # A model that far behind adds nothing, and its denormal gradients would slow the processor down.
    return terms.maximum(terms.detach().amax(0) - 30).logsumexp(0)


def towards(logits: Tensor, labels: Tensor) -> Tensor:
    return -away_from(logits, labels)
