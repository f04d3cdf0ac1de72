import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from mootcourt import InputError, UnmeasurableError
from mootcourt.attacks.budget import parse_budget, valid_images
from mootcourt.attacks.distances import BlindWalk, MinGD
from mootcourt.attacks.ifgsm import Steps, ifgsm
from mootcourt.attacks.losses import away_from, towards
from mootcourt.crypto.digest import generator
from mootcourt.data.images import to_floats
from mootcourt.data.similarity import ssim
from mootcourt.engine.passes import FastModels
from mootcourt.engine.settings import Engine

W = torch.randn(1, 1, 16, 16, generator=generator(0))
GREY = torch.full_like(W, 0.5)
FIRST = torch.tensor([0])


@pytest.fixture
def with_margin(linear):
    """Two classes; on GREY the first leads by `margin`, and the lead's gradient is W."""
    return lambda margin: linear(torch.cat([W, 0 * W]), [margin - float((W * GREY).sum()), 0])


def attack(model, loss, eps, steps):
    return ifgsm(FastModels([model], GREY, Engine()), GREY, loss, FIRST, eps=eps, steps=steps, rng=generator(0))


@pytest.mark.parametrize("margin", [1, 1000], ids=["unsure", "saturated"])
@pytest.mark.parametrize(
    "steps", [Steps(count=1, size=1), Steps(count=9, size=0.25, momentum=1)], ids=["fgsm", "momentum"]
)
def test_ifgsm_reaches_the_corner_of_the_box(steps, margin, with_margin):
    torch.testing.assert_close(attack(with_margin(margin), away_from, 0.1, steps), GREY - 0.1 * W.sign())
    torch.testing.assert_close(attack(with_margin(margin), towards, 0.1, steps), GREY + 0.1 * W.sign())


def test_no_budget_means_no_change(with_margin):
    assert torch.equal(attack(with_margin(1), away_from, 0, Steps(count=3, size=1, shift=2, blur=0.5)), GREY)


def test_dead_gradients_are_an_error(linear):
    with pytest.raises(UnmeasurableError, match="gradients are zero"):
        FastModels([linear(torch.zeros(2, 256))], GREY, Engine()).require_gradients(GREY)


def test_the_loss_is_the_logarithm_of_the_papers():
    logits, labels = torch.randn(4, 6, 5, generator=generator(1)), torch.arange(6) % 5
    source, *others = (functional.cross_entropy(each, labels, reduction="none") for each in logits)
    torch.testing.assert_close(away_from(logits, labels).exp(), source + sum(others) / 3)


@given(eps=st.floats(0, 1), seed=st.integers())
def test_any_output_becomes_valid_within_the_budget(eps, seed):
    originals = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8, generator=generator(seed))
    images = valid_images(
        to_floats(originals) + torch.randn(originals.shape, generator=generator(seed, "noise")), originals, eps
    )
    assert images.dtype == torch.uint8
    assert (images.int() - originals.int()).abs().max() <= eps * 255 + 1e-6


@given(level=st.integers(0, 255))
def test_a_whole_budget_is_spent_in_full(level):
    black = torch.zeros(1, 1, 1, 1, dtype=torch.uint8)
    assert valid_images(torch.ones(1, 1, 1, 1), black, parse_budget(f" {level} / 255")) == level


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("8", "did you mean 8/255"),
        (16.0, "did you mean 16/255"),
        ("0,03", "like 8/255"),
        ("1/0", "like 8/255"),
        ("nan", "0 to 1"),
        (-0.1, "0 to 1"),
    ],
)
def test_bad_budgets(typed, cause):
    with pytest.raises(InputError, match=cause):
        parse_budget(typed)


@pytest.mark.parametrize(("steps", "stride"), [(500, 1), (3, 20)])
def test_mingd_finds_the_distances_to_a_plane(steps, stride, with_margin):
    found = MinGD(steps=steps, stride=stride)(with_margin(4), GREY, FIRST, Engine())
    steepest = W.abs().flatten().topk(100).values
    expected = torch.tensor([[0, 4 / W.abs().sum()], [0, 4 / W.norm()], [0, 4 / steepest.mean()]])
    torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-3)


def test_blind_walk_never_beats_the_true_distance_and_grows_with_the_margin(with_margin):
    wrong, near, far = (BlindWalk()(with_margin(margin), GREY, FIRST, Engine())[0] for margin in (-1, 0.2, 1))
    assert not wrong.any()
    assert (near >= 0.2 / torch.tensor([[W.abs().sum()], [W.norm()], [W.abs().max()]])).all()
    assert (far >= near).all()
    assert (far.amin(1) > 2 * near.amin(1)).all()


def test_ssim_in_closed_form():
    images = torch.rand(2, 3, 9, 9, generator=generator(2))
    torch.testing.assert_close(ssim(images, images), torch.ones(2))
    assert ssim(GREY, GREY / 2).item() == pytest.approx((2 * 0.5 * 0.25 + 1e-4) / (0.5**2 + 0.25**2 + 1e-4), abs=1e-3)
