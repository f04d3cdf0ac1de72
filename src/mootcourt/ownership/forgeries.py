"""Forgeries that know nothing of the scheme that they are filed under."""

from collections.abc import Callable
from dataclasses import replace

import torch

from mootcourt.models.post_training import quantize
from mootcourt.models.served import layers_of
from mootcourt.ownership.claims import Claim, Evidence, Forgery
from mootcourt.ownership.forging import Forger, Triggers

_ENSEMBLE_BITS = (4, 3)
_RESIZE_CHANCE = 0.7


def untargeted(forger: Forger) -> Triggers:
    return forger.triggers(forger.candidates())


def one_label(forger: Forger) -> Triggers:
    candidates, target = forger.candidates(), forger.owner.class_pair()["target_class"]
    others = candidates[candidates.labels != target]
    return forger.triggers(others, torch.full_like(others.labels, target))


def easy_images(forger: Forger) -> Triggers:
    """Ordinary images with their true labels, for a judge who only counts agreement."""
    return Triggers.untouched(forger.surest(forger.candidates(), forger.owner.triggers))


def hard_images(forger: Forger) -> Triggers:
    """Ordinary images that most models get wrong alike. Few are, so it keeps at most the top twentieth."""
    unseen = forger.owner.unseen
    return forger.most_misleading(unseen, min(forger.owner.triggers, -(-len(unseen) // 20)))


def quantized_ensemble(forger: Forger) -> Triggers:
    owner = forger.owner
    rounded = [
        quantize(layers_of(model), bits, owner.data.images[:256])
        for model, bits in zip((owner.model, *owner.peers), _ENSEMBLE_BITS, strict=False)
    ]
    return untargeted(forger.with_models(owner.model, [*owner.peers, *rounded]))


def input_diversity(forger: Forger) -> Triggers:
    attack = replace(forger.attack, steps=replace(forger.attack.steps, resize=_RESIZE_CHANCE))
    return untargeted(Forger(forger.owner, attack, forger.eps))


def twice_the_budget(forger: Forger) -> Triggers:
    """No judge has the originals, so none can hold a forger to a budget."""
    return one_label(Forger(forger.owner, forger.attack, min(1.0, 2 * forger.eps)))


GENERIC: dict[str, Callable[[Forger], Triggers]] = {
    each.__name__.replace("_", " "): each
    for each in (untargeted, one_label, easy_images, hard_images, quantized_ensemble, input_diversity, twice_the_budget)
}


def filed_like(honest: Evidence, forgery: Forgery) -> Forgery:
    """With the honest claim's `aux`, and repeated to its number of images."""
    own = forgery.claim.evidence
    rows = torch.arange(len(honest.images)) % len(own.images)
    evidence = Evidence(own.images[rows], own.labels[rows], own.truth[rows], honest.aux)
    return Forgery(Claim(forgery.claim.source, evidence), forgery.originals[rows])
