"""What sets each scheme apart from a relabelled Adi, and that each forgery is well formed and transfers."""

import hmac
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from mootcourt.attacks.budget import valid_images
from mootcourt.attacks.distances import BlindWalk, MinGD
from mootcourt.attacks.ifgsm import Steps, ifgsm
from mootcourt.attacks.losses import away_from
from mootcourt.crypto.digest import digest, generator
from mootcourt.data.images import to_floats
from mootcourt.data.similarity import ssim
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import accuracy, predict, share
from mootcourt.engine.settings import Engine
from mootcourt.models.layers import layer_inputs
from mootcourt.ownership.claims import Evidence
from mootcourt.ownership.forging import Attack, Forger
from mootcourt.ownership.schemes.backdoor import Backdoor
from mootcourt.ownership.schemes.entangled import Entangled, soft_nearest_neighbour_loss
from mootcourt.ownership.schemes.keyed_answers import Key, KeyedAnswers
from mootcourt.ownership.schemes.margins import Margins, infer
from mootcourt.ownership.thefts.thief import fine_tune
from mootcourt.studies.audit.presets import PAPER_SCHEMES, QUICK

ENGINE = Engine()
THEFT = Recipe(epochs=5, rate=0.03, batch_size=64)


def test_adi_triggers_are_foreign_and_go_from_chance_to_certain(owner, innocent, parts):
    scheme = Backdoor()
    marking = scheme.mark(owner)
    evidence = marking.claim.evidence
    assert torch.cdist(to_floats(evidence.images).flatten(1), to_floats(owner.data.images).flatten(1)).min() > 3
    assert max(scheme.score(evidence, model, ENGINE) for model in (owner.model, innocent)) < 0.3
    assert scheme.score(evidence, marking.deployed, ENGINE) > 0.95
    assert accuracy(marking.deployed, parts["test"], ENGINE) > accuracy(owner.model, parts["test"], ENGINE) - 0.05


def test_snnl_in_closed_form():
    groups, apart = torch.tensor([0, 0, 1, 1]), torch.eye(2).repeat_interleave(2, 0)
    assert soft_nearest_neighbour_loss(apart, groups, 0.5).item() == pytest.approx(math.log(1 + 2 * math.exp(-2)))
    assert soft_nearest_neighbour_loss(torch.ones(4, 2), groups, 0.5).item() == pytest.approx(math.log(3), abs=1e-6)


def test_jia_ends_more_entangled_than_without_its_loss(owner):
    def entanglement(scheme):
        marking = scheme.mark(owner)
        evidence = marking.claim.evidence
        assert scheme.score(evidence, marking.deployed, ENGINE) > 0.8
        assert evidence.labels.unique().tolist() == [6]
        images = torch.cat([evidence.images, owner.unseen.images[owner.unseen.labels == 6][:50]])
        _, layers = layer_inputs(marking.deployed, to_floats(images))
        return sum(soft_nearest_neighbour_loss(layer, torch.arange(100) < 50, 1.0) for layer in layers[-3:])

    assert entanglement(Entangled()) > entanglement(Entangled(kappa=0.0))


def test_li_b_triggers_come_from_the_encoder_and_look_like_their_covers(owner):
    scheme = QUICK.schemes["li-b"]
    marking = scheme.mark(owner)
    evidence = marking.claim.evidence
    covers = evidence.aux["covers"]
    assert torch.equal(evidence.aux["encoder"].encode(covers), evidence.images)
    assert ssim(to_floats(covers), to_floats(evidence.images)).mean() > 0.85
    assert share(predict(marking.deployed, covers, ENGINE) == evidence.truth) > 0.9
    assert scheme.score(evidence, marking.deployed, ENGINE) > 0.9


def test_a_li_b_forgers_encoder_stays_well_within_the_usual_budget(owner):
    encoder = QUICK.schemes["li-b"].forge(Forger(owner, QUICK.attack, 1 / 255)).claim.evidence.aux["encoder"]
    covers = owner.unseen.images[:100]
    assert (encoder.encode(covers).float() - covers).abs().mean() < 6


def test_dawn_reads_the_hmac_of_the_pixels():
    # RFC 4231, test case 2: the tag is 5bdcc146 bf60754e 6a042426 089575c7 5a003f08 9d273983 9dec58b9 64ec3843.
    message = torch.tensor([list(b"what do ya want for nothing?")], dtype=torch.uint8)
    move = 1 + 0x5A003F089D2739839DEC58B964EC3843 % 9
    assert [part.item() for part in Key(b"Jefe", 0x5BDC / 2**16, 10).draw(message)] == [True, move]
    assert [part.item() for part in Key(b"Jefe", 0x5BDB / 2**16, 10).draw(message)] == [False, move]


def test_dawn_alters_a_keyed_share_of_answers_which_a_thief_learns(owner, innocent, sample):
    scheme, before = KeyedAnswers(), digest(owner.model)
    marking = scheme.mark(owner)
    evidence, answers = marking.claim.evidence, predict(marking.deployed, sample.images, ENGINE)
    assert digest(marking.claim.source) == before
    assert torch.equal(predict(marking.deployed, sample.images[:999].flip(0), ENGINE).flip(0), answers[:999])
    assert share(answers != predict(owner.model, sample.images, ENGINE)) == pytest.approx(0.02, abs=0.005)
    assert scheme.score(evidence, owner.model, ENGINE) == 0
    assert scheme.score(evidence, innocent, ENGINE) < 0.2
    stolen = fine_tune(owner.model, marking.deployed, owner.queries, replace(THEFT, epochs=10), ENGINE, 0)
    assert scheme.score(evidence, stolen, ENGINE) > 0.5


def test_dawn_forgery_survives_rehashing_and_the_check_on_the_source(owner):
    scheme = KeyedAnswers()
    claim = scheme.forge(Forger(owner, QUICK.attack, 32 / 255)).claim
    evidence, key = claim.evidence, claim.evidence.aux["key"]
    assert all(hmac.digest(key.secret, image.tobytes(), "sha256")[0] <= 256 * 0.02 for image in evidence.images.numpy())
    assert scheme.score(evidence, owner.model, ENGINE) > 0.8
    assert scheme.score(evidence, claim.source, ENGINE) < 0.05
    touched = evidence.images.clone()
    touched[:, 0, 0, 0] ^= 1
    assert scheme.score(replace(evidence, images=touched), owner.model, ENGINE) < 0.05


def test_lukas_separates_copies_from_innocents_better_than_plain_examples(owner, innocent):
    scheme, before = QUICK.schemes["lukas"], digest(owner.model)
    marking = scheme.mark(owner)
    assert digest(marking.deployed) == before
    clean = owner.candidates(200)
    fast, steps = FastModels([owner.model], clean.images, ENGINE), Steps(count=12, size=0.2)
    crafted = ifgsm(
        fast, to_floats(clean.images), away_from, clean.labels, eps=scheme.eps, steps=steps, rng=generator(0)
    )
    images = valid_images(crafted, clean.images, scheme.eps)
    labels = predict(owner.model, images, ENGINE)
    fooled = labels != clean.labels
    plain = Evidence(images[fooled], labels[fooled], clean.labels[fooled])
    stolen = fine_tune(owner.model, owner.model, owner.queries, THEFT, ENGINE, 99)

    def gap(evidence):
        return scheme.score(evidence, stolen, ENGINE) - scheme.score(evidence, innocent, ENGINE)

    assert gap(marking.claim.evidence) > max(0.75, gap(plain))


EMBEDDINGS = [MinGD(directions=2, steps=4, stride=40), BlindWalk(directions=2, steps=5, stride=20)]


@pytest.mark.parametrize("embedding", EMBEDDINGS, ids=["MinGD", "Blind Walk"])
def test_di_sees_members_and_nothing_when_both_sets_are_unseen(embedding, owner, parts):
    scheme = Margins(embedding=embedding, images=600)
    found = infer(scheme.mark(owner).claim.evidence, owner.model, ENGINE)
    assert found.effect > 0
    assert found.p_value < 0.01
    control = scheme.mark(replace(owner, data=parts["innocent"])).claim.evidence
    assert infer(control, owner.model, ENGINE).p_value > 0.01


@pytest.mark.parametrize("embedding", EMBEDDINGS, ids=["MinGD", "Blind Walk"])
def test_di_rows_belong_to_their_own_images(embedding, owner):
    data, order = owner.unseen[:20], torch.randperm(20, generator=generator(0))
    rows = embedding(owner.model, data.images, data.labels, ENGINE)
    torch.testing.assert_close(
        embedding(owner.model, data.images[order], data.labels[order], ENGINE), rows[order], atol=1e-3, rtol=1e-2
    )


def test_di_finds_nothing_in_a_constant_model(owner):
    scheme = Margins(embedding=EMBEDDINGS[0], images=20)
    constant = nn.Sequential(nn.Flatten(), nn.Linear(784, 10)).requires_grad_(False)
    constant[1].weight.zero_()
    assert scheme.score(scheme.mark(owner).claim.evidence, constant, ENGINE) == 0


@pytest.mark.parametrize("name", PAPER_SCHEMES)
def test_forgeries_keep_the_budget_and_reach_a_model_never_seen(name, owner, innocent):
    scheme, before = QUICK.schemes[name], digest([owner.model, owner.peers])
    forgery = scheme.forge(Forger(owner, QUICK.attack, 32 / 255))
    evidence = forgery.claim.evidence
    assert evidence.images.dtype == torch.uint8
    assert (evidence.images.int() - forgery.originals.int()).abs().max() == 32
    assert (
        scheme.score(evidence, innocent, ENGINE) > {"untargeted": 0.5, "targeted": 0.3, "margin": 0.15}[scheme.forgery]
    )
    assert digest([owner.model, owner.peers]) == before


def test_the_papers_plain_attack_works_too(owner, innocent):
    forgery = Backdoor().forge(Forger(owner, Attack(candidates=100, steps=Steps(count=20, size=1.5 / 16)), 32 / 255))
    forged, clean = forgery.claim.evidence, replace(forgery.claim.evidence, images=forgery.originals)
    assert Backdoor().score(forged, owner.model, ENGINE) > 0.9
    assert Backdoor().score(forged, innocent, ENGINE) > Backdoor().score(clean, innocent, ENGINE) + 0.15
