"""Each attack against a plane, where the answer is known; then the wrapper and `mootcourt.attack` on real models."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import mootcourt
from mootcourt import InputError, UnmeasurableError
from mootcourt.attacks.catalogue import FUNCTIONS, method
from mootcourt.attacks.run import distortion, noise_like, run_attack
from mootcourt.attacks.victim import Goal, Victim
from mootcourt.crypto.digest import digest, generator
from mootcourt.data.images import to_floats
from mootcourt.engine.scoring import predict
from mootcourt.engine.settings import Engine
from mootcourt.models.export import to_onnx

W = torch.randn(1, 1, 8, 8, generator=generator(0))
GREY = torch.full((1, 1, 8, 8), 128, dtype=torch.uint8)


@pytest.fixture
def on_plane(linear):
    """Attacks GREY, where class 0 leads by `margin` and the lead's gradient is W. Gives the change and the success."""

    def run(name, margin, targeted=False, copies=1, **settings):
        model = linear(torch.cat([W, 0 * W]), [margin - float((W * to_floats(GREY)).sum()), 0])
        images, goal = GREY.repeat(copies, 1, 1, 1), Goal(torch.full((copies,), int(targeted)), targeted)
        found = run_attack(method(name, **settings), Victim(model, GREY, Engine()), images, goal, 0)
        return (found.images.float() - 128)[:1] / 255, bool(found.success.all())

    return run


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(("name", "settings"), [("fgsm", {}), ("pgd", {"stop_early": False})])
def test_sign_attacks_flip_the_label_exactly_when_the_budget_allows(name, settings, targeted, on_plane):
    reach = 20 / 255 * float(W.abs().sum())
    for share, flips in ((0.99, True), (1.01, False)):
        change, success = on_plane(name, share * reach, targeted, eps="20/255", **settings)
        torch.testing.assert_close(change, -20 / 255 * W.sign())
        assert success == flips


@pytest.mark.parametrize(("name", "share"), [("square", 0.6), ("mi-di", 0.6), ("pgd", 0.9)])
def test_other_bounded_attacks_come_near_that_limit_and_never_pass_it(name, share, on_plane):
    reach = 20 / 255 * float(W.abs().sum())
    assert on_plane(name, share * reach, eps="20/255")[1]
    assert not on_plane(name, 1.01 * reach, eps="20/255")[1]


def test_jsma_raises_the_most_helpful_pixels_until_the_target_wins(linear):
    model, black = linear(torch.cat([0 * W, W]), [8.0, 0]), 0 * GREY
    best = W.flatten().sort(descending=True)
    needed = 2 * (1 + int((best.values.cumsum(0)[1::2] <= 8).cumprod(0).sum()))

    def attack(gamma):
        chosen = method("jsma", theta=1, gamma=gamma)
        return run_attack(chosen, Victim(model, black, Engine()), black, Goal(torch.tensor([1]), True), 0)

    assert attack(1).success
    assert set(attack(1).images.flatten().nonzero()[:, 0].tolist()) == set(best.indices[:needed].tolist())
    short = attack((needed - 1) / 64)
    assert not short.success
    assert short.images.count_nonzero() == needed - 2


def test_uap_moves_against_the_weights_only_when_its_inner_step_can_win(on_plane):
    step = 10 / 255 * float(W.abs().sum())
    change, success = on_plane("uap", 0.5 * step, copies=4, eps="30/255", inner_eps="10/255")
    assert success
    torch.testing.assert_close(change, -10 / 255 * W.sign())
    assert not on_plane("uap", 1.1 * step, copies=4, eps="30/255", inner_eps="10/255")[0].any()
    assert on_plane("uap", 1.1 * step, copies=4, eps="40/255", inner="ddn")[1]


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(
    ("name", "settings", "slack"),
    [
        ("cw", {"confidence": 0}, 1.03),
        ("cw", {"confidence": 2}, 1.03),
        ("ddn", {}, 1.03),
        ("boundary", {"grain": 1, "steps": 2000}, 1.1),
        ("hopskipjump", {}, 1.1),
    ],
    ids=str,
)
def test_minimal_attacks_reach_the_distance_to_the_plane(name, settings, slack, targeted, on_plane):
    change, success = on_plane(name, 1.0, targeted, copies=30, **settings)
    assert success
    assert 1 <= change.norm() / ((1 + settings.get("confidence", 0)) / W.norm()) <= slack


@pytest.mark.parametrize("name", ["cw", "ddn", "boundary", "hopskipjump"])
def test_a_distance_under_one_level_still_ends_adversarial_after_rounding(name, on_plane):
    assert on_plane(name, 0.01, copies=8, **({"confidence": 0} if name == "cw" else {}))[1]


@pytest.mark.parametrize("name", ["fgsm", "pgd", "mi-di", "uap", "square"])
def test_a_budget_of_zero_changes_nothing(name, on_plane):
    change, success = on_plane(name, 0.01, eps=0)
    assert not change.any()
    assert not success


def test_boundary_starts_from_other_images_and_fails_image_by_image(linear):
    # All noise is class 0; only nearly black images are class 1, and nothing is class 2.
    model = linear(torch.stack([torch.ones(64), torch.zeros(64), torch.zeros(64)]), [-3, 0, -9])
    images = torch.cat([GREY, 0 * GREY, GREY])
    found = run_attack(
        method("boundary", steps=20), Victim(model, images, Engine()), images, Goal(torch.tensor([1, 0, 2]), True), 0
    )
    assert found.success.tolist() == [True, True, False]
    assert torch.equal(found.images[2], images[2])


def test_noise_has_the_same_size_as_the_attack():
    originals = 255 * torch.randint(2, (3, 1, 8, 8), generator=generator(1), dtype=torch.uint8)
    sizes = torch.randint(60, originals.shape, generator=generator(2), dtype=torch.uint8)
    crafted = torch.where(originals > 0, originals - sizes, sizes)
    noisy, everyone = noise_like(crafted, originals, 0), torch.ones(3, dtype=torch.bool)
    assert not torch.equal(noisy, crafted)
    for norm in ("l0", "l2", "linf"):
        assert distortion(noisy, originals, everyone)[norm] == pytest.approx(
            distortion(crafted, originals, everyone)[norm]
        )


SHORT = {
    "boundary": {"steps": 100},
    "hopskipjump": {"steps": 2},
    "square": {"eps": 0.2, "steps": 200},
    "cw": {},
    "ddn": {"steps": 40},
    "jsma": {"theta": 1, "gamma": 0.2},
    "uap": {"eps": 0.5, "inner_eps": 0.1},
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_success_is_what_the_real_model_says_of_the_saved_pixels(name, owner):
    data, before, settings = owner.unseen[:24], digest(owner.model), SHORT.get(name, {"eps": 0.2})
    result = mootcourt.attack(owner.model, (data.images, data.labels), name, **settings)
    originals, found = result.examples.originals, result.examples.adversarial
    assert result.attempted == int((predict(owner.model, data.images, Engine()) == data.labels).sum())
    assert torch.equal(found.success, predict(owner.model, found.images, Engine()) != originals.labels)
    assert result.succeeded == found.success.sum() >= 0.6 * result.attempted
    assert (found.images.int() - originals.images).abs().max() <= 255 * settings.get("eps", 1)
    assert digest(owner.model) == before


def test_saved_files_agree_with_each_other(owner, tmp_path):
    data, path, out = owner.unseen[:40], tmp_path / "m.onnx", tmp_path / "out"
    path.write_bytes(to_onnx(owner.model, data.shape, data.classes))
    names = [
        data.classes[label].upper() for label in data.labels
    ]  # Sorted, they are in another order than the outputs.
    result = mootcourt.attack(path, (data.images, names), "pgd", eps=0.3, target="bag", limit=20, out=out)
    with np.load(out / "adversarial.npz") as saved:
        assert saved["images"].shape == saved["originals"].shape == (result.attempted, 28, 28, 1)
        assert saved["success"].tolist() == (saved["answers"] == 8).tolist()
        assert 8 not in saved["labels"]
        assert np.array_equal(Image.open(out / "images/00001.png"), saved["images"][1, :, :, 0])
    assert result.examined == 20
    assert result.succeeded > result.attempted / 2 > 5
    assert json.loads((out / "result.json").read_text()) == result.to_dict()
    with pytest.raises(InputError, match="other attack_settings"):
        mootcourt.attack(path, (data.images, names), "pgd", eps=0.1, target="bag", limit=20, out=out)


def test_numeric_labels_are_output_positions_even_when_some_are_absent(owner):
    data = owner.unseen[torch.isin(owner.unseen.labels, torch.tensor([1, 8]))]
    assert mootcourt.attack(owner.model, (data.images, data.labels), "fgsm").clean_accuracy > 0.8


@pytest.mark.parametrize("head", [nn.Identity(), nn.Sigmoid()], ids=["logit", "probability"])
def test_a_single_output_is_a_binary_classifier(head, linear):
    model = nn.Sequential(linear(W, [1.2 - float((W * to_floats(GREY)).sum())]), head)
    result = mootcourt.attack(model, (GREY, [1]), "ddn", precision="fp32")
    assert result.distortion["l2"] == pytest.approx(1.2 / float(W.norm()), rel=0.05)


def test_a_softmax_head_does_not_make_a_model_look_robust(owner):
    data = owner.unseen.images[:8], owner.unseen.labels[:8]
    plain, squashed = (
        mootcourt.attack(m, data, "cw") for m in (owner.model, nn.Sequential(owner.model, nn.Softmax(1)))
    )
    assert squashed.succeeded == plain.attempted
    assert squashed.distortion["l2"] == pytest.approx(plain.distortion["l2"], rel=0.15)


class Blunt(nn.Module):
    def __init__(self, blunt):
        super().__init__()
        self.blunt = blunt

    def forward(self, images):
        return self.blunt(images * 255) / 255


@pytest.mark.parametrize("blunt", [torch.round, torch.detach])
def test_dead_gradients_are_an_error_and_queries_still_work(blunt, owner):
    model, data = nn.Sequential(Blunt(blunt), owner.model), (owner.unseen.images[:8], owner.unseen.labels[:8])
    with pytest.raises(UnmeasurableError, match=r"(gradients are zero|cannot differentiate).*square need none"):
        mootcourt.attack(model, data, "pgd")
    assert mootcourt.attack(model, data, "square", eps=0.3, steps=100).succeeded


def test_nothing_to_attack_is_not_zero_percent(linear):
    with pytest.raises(UnmeasurableError, match="none of the 1 images"):
        mootcourt.attack(linear(torch.cat([W, 0 * W]), [99, 0]), (GREY, [1]), "fgsm")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"eps": 8}, "did you mean 8/255"),
        ({"eps": 0.001}, "cannot change an 8-bit pixel"),
        ({"attack": "cw", "eps": 0.1}, "cw has no setting 'eps'"),
        ({"attack": "jsma", "gamma": 10}, "gamma is a share"),
        ({"attack": "cw", "confidence": "high"}, "must be a number"),
        ({"attack": "uap", "inner": "uap"}, "unknown inner attack"),
        ({"steps": 0}, "at least 1"),
        ({"target": "zebra"}, "unknown target"),
        ({"data": (GREY.repeat(1, 3, 1, 1), [0])}, r"images shaped \(3, 8, 8\)"),
        ({"data": (GREY, [5])}, "2 outputs"),
        ({"model": __file__}, "not an .onnx or .tflite file"),
    ],
)
def test_bad_input_names_its_cause(options, cause, linear):
    with pytest.raises(InputError, match=cause):
        mootcourt.attack(**{"model": linear(torch.cat([W, -W])), "data": (GREY, [0]), **options})
