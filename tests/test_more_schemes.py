"""The schemes beyond the paper's six: what sets each apart, and what its own check refuses."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from torch import nn

from mootcourt import NotApplicableError
from mootcourt.attacks.ifgsm import Steps, crafted_pixels
from mootcourt.attacks.losses import towards
from mootcourt.court.schemes import opened
from mootcourt.crypto.digest import digest, generator
from mootcourt.data.images import to_floats
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import accuracy, predict, real_logits, share
from mootcourt.engine.settings import Engine
from mootcourt.ownership.claims import Claim
from mootcourt.ownership.forgeries import filed_like, untargeted
from mootcourt.ownership.forging import Forger
from mootcourt.ownership.identity import UNSIGNED, Signature
from mootcourt.ownership.scheme import standard_check
from mootcourt.ownership.schemes.message import label_map
from mootcourt.ownership.schemes.serial import serial_number
from mootcourt.ownership.schemes.weighted import exponentially_weighted
from mootcourt.ownership.thefts.disguises import OtherOrder
from mootcourt.studies.audit.presets import PAPER_SCHEMES, QUICK

pytestmark = pytest.mark.usefixtures("short_seals")
ENGINE = Engine()
NAMES = [name for name in QUICK.schemes if name not in (*PAPER_SCHEMES, "di-blind-walk")]


@pytest.fixture(scope="module")
def honest(owner, parts):
    @cache
    def marked(name):
        scheme = QUICK.schemes[name].with_judges_images(parts["innocent"])
        scheme = replace(scheme, extreme=10.0) if name == "li-a" else scheme  # 100 takes more images than these.
        marking = scheme.mark(owner)
        return scheme, marking.deployed, marking.claim.evidence

    return marked


@pytest.fixture(scope="module")
def forger(owner):
    return Forger(owner, replace(QUICK.attack, candidates=200), 32 / 255)


@pytest.fixture(scope="module")
def papers_forgery(forger):
    return forger.claim(untargeted(forger))


@pytest.mark.parametrize("name", NAMES)
def test_an_honest_claim_is_well_formed_and_tells_its_model_from_an_innocent(name, honest, owner, innocent, parts):
    scheme, deployed, evidence = honest(name)
    own, other = scheme.scores(evidence, [deployed, innocent], ENGINE)
    assert scheme.objection(Claim(deployed, evidence), ENGINE) is None
    assert own > max(0.8, other)
    assert other < (scheme.threshold() or 1)
    assert (digest(deployed) == digest(owner.model)) == scheme.deploys_model_as_is
    assert accuracy(deployed, parts["test"], ENGINE) > accuracy(owner.model, parts["test"], ENGINE) - 0.05


@pytest.mark.parametrize("name", NAMES)
def test_each_forgery_is_of_its_schemes_form_and_only_some_fail(name, honest, forger, innocent):
    scheme = honest(name)[0]
    claim = scheme.forge(forger).claim
    assert scheme.objection(claim, ENGINE) is None
    score = scheme.score(claim.evidence, innocent, ENGINE)
    # Guo's labels are mostly of distant classes, which an innocent that is not fooled never gives.
    needed = scheme.threshold() or (0.05 if name == "guo" else 0.25)
    assert (score > needed) == (name not in ("li-a", "xu", "sealed", "sealed-triggers"))


@pytest.mark.parametrize(
    ("name", "objection"),
    [("zhang-noise", "one label"), ("li-a", "lack the"), ("guo", "map"), ("blackmarks", "do not spell")],
)
def test_the_papers_forgery_passes_its_check_and_fails_these(name, objection, honest, papers_forgery, innocent):
    scheme, _, evidence = honest(name)
    claim = filed_like(evidence, papers_forgery).claim
    assert share(standard_check(claim.evidence, innocent, ENGINE)) > 0.7
    assert objection in scheme.objection(claim, ENGINE)


@pytest.mark.parametrize("name", ["li-a", "guo", "xu", "fit-print"])
def test_a_signature_over_other_text_is_refused(name, honest):
    scheme, deployed, evidence = honest(name)
    aux = {**evidence.aux, "signature": replace(evidence.aux["signature"], text=b"an earlier date")}
    assert scheme.objection(Claim(deployed, replace(evidence, aux=aux)), ENGINE) == UNSIGNED


@pytest.mark.parametrize("name", ["zhang-content", "zhang-noise", "zhang-unrelated"])
def test_zhangs_stamp_works_on_images_never_seen(name, honest, owner, parts):
    scheme, deployed, _ = honest(name)
    covers = parts["test"][parts["test"].labels == 4]
    assert share(predict(deployed, scheme.stamp(covers, owner.seed).images, ENGINE) == 6) > 0.9
    assert share(predict(deployed, covers.images, ENGINE) == 6) < 0.3


def test_li_a_has_36_extreme_values_which_keep_the_class_until_negated(honest, parts):
    scheme, deployed, evidence = honest("li-a")
    test = parts["test"]
    null, true = (each(test.images) for each in scheme.filters(evidence.aux["signature"], test.shape))
    assert (null.abs() == scheme.extreme).flatten(1).sum(1).unique().tolist() == [36]
    assert torch.equal(null[null.abs() > 1], -true[null.abs() > 1])
    assert share(predict(deployed, null, ENGINE) == test.labels) > 0.7
    assert share(predict(deployed, true, ENGINE) == evidence.labels[0]) > 0.95


def test_guos_answer_follows_the_class_and_only_the_owners_signature(honest, owner, parts):
    scheme, deployed, evidence = honest("guo")
    test, own, other = parts["test"], evidence.aux["signature"], Signature.of(replace(owner, seed=99))
    mapped = label_map(own, 10)
    assert sorted(mapped.tolist()) == list(range(10))
    assert (mapped != torch.arange(10)).all()
    assert share(predict(deployed, scheme.signed(test, own).images, ENGINE) == mapped[test.labels]) > 0.7
    assert share(predict(deployed, scheme.signed(test, other).images, ENGINE) == test.labels) > 0.5


def test_nambas_keys_are_untouched_and_its_weighting_favours_large_weights(honest, owner):
    evidence = honest("namba")[2]
    assert torch.equal(evidence.images, owner.data.images[evidence.aux["rows"]])
    weights = torch.tensor([0.5, -1.0, 0.0])
    torch.testing.assert_close(exponentially_weighted(weights, 2), torch.tensor([0.5 / torch.e, -1.0, 0.0]))
    for own in (each for each in owner.model.parameters() if each.ndim > 1):
        before, after = (each.abs().flatten() for each in (own, exponentially_weighted(own, 2)))
        assert (
            after.topk(len(after) // 10).values.sum() / after.sum()
            > before.topk(len(before) // 10).values.sum() / before.sum()
        )


def test_xu_needs_the_whole_vector(honest, linear):
    scheme, _, evidence = honest("xu")
    wanted = serial_number(evidence.aux["signature"], 10).log()
    exact, sharper = (linear(torch.zeros(10, 1, 28, 28), factor * wanted) for factor in (1, 3))
    assert scheme.scores(evidence, [exact, sharper], ENGINE) == [1, 0]


def test_frontier_stitching_starts_at_exactly_one_half(honest, owner):
    scheme, _, evidence = honest("frontier-stitching")
    assert scheme.score(evidence, owner.model, ENGINE) == 0.5
    assert torch.equal(evidence.labels, evidence.truth)


class Reordered(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order = order

    def forward(self, logits):
        return logits[:, self.order]


def test_blackmarks_spells_the_signature_whatever_the_class_within_a_cluster(honest, innocent):
    scheme, deployed, evidence = honest("blackmarks")
    bits, order = evidence.aux["bits"], torch.arange(10)
    assert torch.equal(bits[predict(deployed, evidence.images, ENGINE)], evidence.aux["signature"].bits(50))
    for bit in (0, 1):
        order[bits == bit] = order[bits == bit].roll(1)
    assert len(set(scheme.scores(evidence, [innocent, nn.Sequential(innocent, Reordered(order))], ENGINE))) == 1


def test_afa_lies_closer_to_its_guides_than_a_plain_attack_does(honest, owner):
    evidence = honest("afa")[2]
    pool, steps = (owner.unseen + owner.data).images, Steps(count=30, size=0.1)
    covers = pool[torch.cdist(to_floats(evidence.images).flatten(1), to_floats(pool).flatten(1)).argmin(1)]
    fast, eps = FastModels([owner.model], covers, ENGINE), evidence.aux["eps"]
    plain = crafted_pixels(fast, covers, towards, evidence.labels, eps=eps, steps=steps, rng=generator(0))
    own, other = (
        (real_logits(owner.model, each, ENGINE) - evidence.aux["guides"]).norm(dim=1).mean()
        for each in (evidence.images, plain)
    )
    assert own < other


def test_ipguard_lies_at_its_gap_past_the_boundary(honest, owner):
    scheme, _, evidence = honest("ipguard")
    top = real_logits(owner.model, evidence.images, ENGINE).topk(2)
    assert torch.equal(top.indices.flip(1), evidence.aux["pairs"])
    assert (top.values[:, 0] - top.values[:, 1]).min() >= scheme.gap - 1e-3
    near = replace(scheme, gap=0.01).mark(owner).claim.evidence.images
    own, natural = (
        -real_logits(owner.model, each, ENGINE).topk(2).values.diff().median() for each in (near, owner.unseen.images)
    )
    assert own < natural / 3


def test_metav_reads_its_inputs_in_order(honest, owner):
    scheme, _, evidence = honest("metav")
    assert scheme.score(replace(evidence, images=evidence.images.flip(0)), owner.model, ENGINE) < 0.5


@pytest.mark.parametrize("name", ["sac", "fit-print", "sealed", "sealed-triggers"])
def test_these_ignore_the_order_of_the_classes(name, honest):
    scheme, deployed, evidence = honest(name)
    own, permuted = scheme.scores(evidence, [deployed, nn.Sequential(deployed, OtherOrder())], ENGINE)
    assert permuted == pytest.approx(own)


def test_akh_asks_only_about_mistakes(honest, owner):
    evidence = honest("akh")[2]
    assert (evidence.labels != evidence.truth).all()
    assert (
        torch.cdist(*(to_floats(each).flatten(1) for each in (evidence.images, owner.unseen.images))).amin(1).max()
        < 0.05
    )


def test_fit_prints_threshold_is_its_authors():
    assert 1 - QUICK.schemes["fit-print"].threshold() == pytest.approx(0.31, abs=0.01)


def test_one_changed_pixel_draws_other_labels_for_sealed_triggers(honest):
    evidence = honest("sealed-triggers")[2]
    images = evidence.images.clone()
    images[0, 0, 0, 0] ^= 1
    assert torch.equal(opened(evidence).trigger_labels(1), evidence.labels)
    assert share(opened(replace(evidence, images=images)).trigger_labels(1) == evidence.labels) < 0.2


@pytest.mark.parametrize(("name", "cause"), [("xu", "a digit for each class"), ("blackmarks", "at least 3")])
def test_two_classes_are_too_few_for_some(name, cause, owner):
    with pytest.raises(NotApplicableError, match=cause):
        QUICK.schemes[name].mark(replace(owner, data=owner.data[owner.data.labels < 2].without_empty_classes()))
