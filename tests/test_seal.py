"""The seal's mathematics and the judge's rules, on made-up models whose behaviour is known."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch
from scipy.stats import binom

from mootcourt.court import draw, findings, tilt
from mootcourt.court.evidence import Evidence, Pledge
from mootcourt.court.fingerprint import Fingerprint
from mootcourt.court.reference import Reading
from mootcourt.court.ruling import Case, Side, rule
from mootcourt.court.timestamps import Moment
from mootcourt.court.workshop import SCHEMES
from mootcourt.crypto.digest import generator

IMAGES, FEATURES, CLASSES = 3000, 64, 10
LOGITS = 2 * torch.randn(IMAGES, CLASSES, generator=generator(0, "logits"))
TRUTH = torch.multinomial(LOGITS.softmax(1), 1, generator=generator(0, "truth"))[:, 0]
NOW = datetime(2026, 5, 1, tzinfo=UTC)


def noise(name, width=CLASSES):
    return torch.randn(IMAGES, width, generator=generator(0, name))


class Owner:
    def __init__(self, name, original=LOGITS, minute=None):
        pledge = Pledge(
            owner=name,
            name=name,
            classes=[*"abcdefghij"],
            shape=[1, 8, 8],
            model="",
            features=FEATURES,
            strength=1.0,
            triggers=0,
            trigger_sets=[],
        )
        dates = [] if minute is None else [Moment(NOW + timedelta(minutes=minute), timedelta(minutes=1), "")]
        self.evidence = Evidence(
            pledge=pledge,
            commitment="",
            seed=name.encode(),
            model=b"",
            deployed=name,
            triggers={},
            registry_index=None,
            dates=dates,
        )
        self.reading = Reading(noise(name, FEATURES), original.unsqueeze(1))
        self.marked = self.reading.logits + tilt.shift(self.reading.features, self.evidence.signs(), 1.0)
        self.mark = self.marked - original

    def side(self, suspect):
        return Side(self.evidence, None, self.reading, findings.Testimony(suspect, {}))


def outcome(accuser, suspect, defence=None, **more):
    rest = {
        "suspect_digest": "x",
        "suspect_near_chance": False,
        "suspect_since": None,
        "fingerprint": None,
        "fingerprint_answers": None,
    }
    return rule(
        Case(accuser=accuser.side(suspect), defence=defence and defence.side(suspect), truth=TRUTH, **rest | more)
    ).outcome


def labels_only(logits):
    return torch.eye(CLASSES)[logits.argmax(1)] + 0 * logits


def test_thresholds_in_closed_form():
    assert draw.tilt_threshold(2**64) == pytest.approx(10.79, abs=0.005)
    assert [draw.trigger_threshold(*sizes, 2**64) for sizes in ((100, 10), (400, 10), (1000, 10), (400, 2))] == [
        53,
        116,
        213,
        303,
    ]
    assert draw.match_chances(100, 10)[30] == pytest.approx(binom.sf(29, 100, 0.1))


def test_three_triggers_can_never_convince_and_the_chance_is_stated():
    assert draw.match_chances(3, 10)[3] == pytest.approx(0.001)
    assert draw.trigger_threshold(3, 10, 1) == 4


def test_the_registrys_entries_share_one_false_rate():
    counted = 2_000_000
    sizes = np.arange(1, counted + 1)
    shares = 1 / (draw.tries(0) / math.log(2) ** 2 * sizes * np.log(sizes + 1) ** 2)
    assert shares[-1] == pytest.approx(1 / draw.tries(counted - 1))
    assert 0.99 < shares.sum() + 1 / (3.39 * math.log(counted)) <= 1  # The rest is under its integral.


def test_the_draw_is_even_and_follows_all_of_its_inputs():
    seeds = {draw.seed_of(*inputs) for inputs in ((b"a", b""), (b"b", b""), (b"a", b"signed"))}
    assert len(seeds) == 3
    labels = draw.trigger_labels(seed := seeds.pop(), 1, 4000, 3)
    assert labels.bincount().sub(4000 / 3).abs().max() < 150
    assert abs(float((labels == draw.trigger_labels(seed, 2, 4000, 3)).float().mean()) - 1 / 3) < 0.04


@pytest.mark.parametrize("from_scores", [False, True])
def test_an_accuser_who_holds_the_suspect_gains_nothing(from_scores):
    """Its features are the suspect's own quirks, which would win under any scheme that let it choose the answers."""
    quirks = noise("quirks", FEATURES)
    suspect = LOGITS + quirks[:, :CLASSES]
    related = tilt.correlations(Reading(quirks, LOGITS.unsqueeze(1)), TRUTH, suspect, from_scores=from_scores)
    assert tilt.score(related, related.sign()) > 5
    scores = torch.tensor([tilt.score(related, draw.signs(b"%d" % n, FEATURES, CLASSES)) for n in range(4000)])
    for rate in (0.1, 0.01):
        assert rate / 50 < (scores >= draw.tilt_threshold(1, rate)).float().mean() <= rate
    assert float(scores.std()) == pytest.approx(1, abs=0.05)


def test_an_exact_copy_reaches_the_root_of_the_number_of_free_signs():
    owner = Owner("a")
    assert owner.side(owner.marked).in_suspect(TRUTH)[1].score == pytest.approx(math.sqrt(FEATURES * 9), rel=0.04)


def test_one_claim():
    owner, shuffle = Owner("a", minute=0), torch.randperm(CLASSES, generator=generator(0))
    for copy in (owner.marked, labels_only(owner.marked), owner.marked[:, shuffle], 3 * owner.marked + noise("tuning")):
        assert outcome(owner, copy) == "derived"
    for innocent in (LOGITS, labels_only(LOGITS), LOGITS + noise("other"), Owner("b").marked):
        assert outcome(owner, innocent) == "not-shown"
    assert outcome(owner, noise("lost"), suspect_near_chance=True) == "inconclusive"
    assert outcome(owner, owner.marked, suspect_since=NOW - timedelta(days=9)) == "inconclusive"
    assert outcome(owner, owner.marked, suspect_since=NOW + timedelta(days=9)) == "derived"


def test_a_suspect_that_hardly_answers_is_not_cleared():
    owner = Owner("a")
    for answered in (0, 60):
        answers = labels_only(owner.marked).index_fill(0, torch.arange(answered, IMAGES), torch.nan)
        assert outcome(owner, answers) == "inconclusive"


def test_a_thief_who_marks_the_stolen_model_loses_both_ways_whatever_the_clocks_say():
    owner = Owner("owner", minute=100)
    thief = Owner("thief", owner.marked, minute=0)
    assert outcome(owner, thief.marked, thief) == "derived"
    assert outcome(thief, owner.marked, owner) == "not-shown"
    assert outcome(thief, thief.marked, owner) == "not-shown"


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [((0, 3), "derived"), ((3, 0), "not-shown"), ((0, 2), "inconclusive"), ((0, None), "inconclusive")],
)
def test_a_suspect_with_both_marks_goes_by_the_clocks(minutes, expected):
    first, second = Owner("a", minute=minutes[0]), Owner("b", minute=minutes[1])
    assert outcome(first, LOGITS + first.mark + second.mark, second) == expected


def test_an_older_claim_to_some_other_model_is_no_defence():
    owner = Owner("a", minute=100)
    assert outcome(owner, owner.marked, Owner("b", minute=0)) == "derived"


def fingerprint(*matches):
    jurors = torch.stack([torch.arange(100) < each for each in matches]).long()
    return Fingerprint(images=torch.zeros(100), targets=torch.ones(100).long(), jurors=jurors)


@pytest.mark.parametrize(
    ("panel", "score", "expected"),
    [
        ((10, 12, 14, 12), 61, "related"),
        ((10, 12, 14, 12), 60, "not-shown"),
        ((60, 62, 64, 62), 80, "not-shown"),
        ((0, 50, 20, 40), 100, "inconclusive"),
    ],
)
def test_a_fingerprint_must_pass_the_limit_and_the_floor_and_never_gives_derived(panel, score, expected):
    owner, answers = Owner("a"), (torch.arange(100) < score).long()
    owner.evidence = replace(owner.evidence, pledge=replace(owner.evidence.pledge, features=0))
    assert outcome(owner, LOGITS, fingerprint=fingerprint(*panel), fingerprint_answers=answers) == expected
    assert outcome(owner, LOGITS) == "inconclusive"


def test_the_limit_is_students_prediction_bound():
    assert fingerprint(10, 12, 14, 12).limit() == pytest.approx(
        0.12 + 10.2145 * math.sqrt(8 / 3) / 100 * 1.25**0.5, abs=1e-4
    )


def test_a_suspect_with_one_more_class_is_still_found():
    owner = Owner("owner")
    widened = torch.cat([owner.marked.amin(1, keepdim=True) - 1, owner.marked], 1)
    assert outcome(owner, widened) == "derived"


def test_the_default_seal_has_triggers_only_where_images_are_small():
    assert [SCHEMES["sealed"].for_images((3, side, side)).triggers for side in (32, 64, 224)] == [True, True, False]
    assert SCHEMES["both"].for_images((3, 224, 224)).triggers
