"""Small inputs that have broken other tools. Each test is one reported situation."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from packaging.requirements import Requirement
from PIL import Image
from torch import nn

import mootcourt
from mootcourt import InputError, UnmeasurableError
from mootcourt.crypto.digest import digest
from mootcourt.data.dataset import open_dataset
from mootcourt.data.splits import training_and_test
from mootcourt.engine.scoring import accuracy, predict
from mootcourt.engine.settings import Engine
from mootcourt.ownership.schemes.backdoor import Backdoor

ROOT = Path(__file__).parents[1]
INT8 = ROOT / "tests/models/vgg-int8.tflite"
GREY = torch.full((1, 1, 8, 8), 128, dtype=torch.uint8)


@pytest.fixture
def by_brightness(linear):
    """Class 1 is brighter than `level`, with `gain` logits for each level of the mean."""
    return lambda level, gain=1.0: linear(
        torch.stack([torch.zeros(64), torch.full((64,), gain * 255 / 64)]), [gain * level, 0]
    )


def test_a_change_under_half_a_level_still_holds_once_saved(by_brightness, tmp_path):
    model = by_brightness(128.01)
    assert mootcourt.attack(model, (GREY, [0]), "ddn", out=tmp_path, precision="fp32").succeeded == 1
    reloaded = torch.tensor(np.asarray(Image.open(tmp_path / "images/00000.png")))
    assert predict(model, reloaded[None, None], Engine()) == 1


def test_normalised_images_are_refused_with_their_range_and_the_remedy(owner, tested):
    with pytest.raises(InputError, match=r"run from -0.4242 to 2.821.*--mean and --std"):
        mootcourt.attack(owner.model, ((tested[0] / 255 - 0.1307) / 0.3081, tested[1]), "fgsm")


def test_float_noise_is_accepted_and_a_real_violation_is_not():
    images = torch.zeros(1, 1, 8, 8)
    assert not open_dataset((images - 3e-8, [0])).data.images.any()
    with pytest.raises(InputError, match=r"run from -0\.01"):
        open_dataset((images - 0.01, [0]))


def test_no_budget_leaves_the_images_and_the_accuracy(owner, parts, tested):
    result = mootcourt.attack(owner.model, tested, "pgd", eps=0)
    assert torch.equal(result.examples.adversarial.images, result.examples.originals.images)
    assert (result.succeeded, result.clean_accuracy) == (0, accuracy(owner.model, parts["test"], Engine()))


def test_jsma_on_a_photograph_makes_no_table_of_pairs(linear):
    weights = torch.randn(2, 3 * 224 * 224, generator=torch.Generator().manual_seed(0))
    black = torch.zeros(1, 3, 224, 224, dtype=torch.uint8)
    with torch.profiler.profile(profile_memory=True) as profile:
        assert mootcourt.attack(linear(weights, [20.0, 0]), (black, [0]), "jsma", precision="fp32").succeeded == 1
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 2**26


@pytest.mark.filterwarnings("ignore")
def test_a_torch_int8_model_is_explained_and_serves_as_a_target_and_for_queries(owner, tested):
    int8 = torch.ao.quantization.quantize_dynamic(owner.model, {nn.Linear})
    with pytest.raises(UnmeasurableError, match=r"cannot differentiate.*square need none.*a target"):
        mootcourt.attack(int8, tested, "fgsm")
    assert mootcourt.attack(int8, tested, "boundary", steps=10, limit=10).succeeded >= 5
    own, other = (
        mootcourt.transfer([owner.model, int8], tested, attacks="fgsm", jobs=1).attacks["fgsm"].adversarial_accuracy[0]
    )
    assert other == pytest.approx(own, abs=0.1)


def test_gradients_that_only_reach_a_dynamic_scale_are_dead(owner, tested):
    class Dynamic(nn.Module):
        def forward(self, x):
            scale = (x + torch.rand_like(x) / 1e4).amax((1, 2, 3), keepdim=True) / 255
            return (x / scale).round() * scale

    for study in (mootcourt.attack, mootcourt.transfer):
        with pytest.raises(UnmeasurableError, match="gradients are zero"):
            study(nn.Sequential(Dynamic(), owner.model), tested)


def test_no_dependency_has_an_upper_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [
        *project["dependencies"],
        *(each for extra in project["optional-dependencies"].values() for each in extra),
    ]
    assert {bound.operator for each in wanted for bound in Requirement(each).specifier} == {">="}


def test_either_layout_is_read_and_an_ambiguous_one_is_asked_about():
    images = np.random.default_rng(0).integers(0, 256, (2, 3, 32, 32), dtype=np.uint8)
    for given in (images, images.transpose(0, 2, 3, 1)):
        assert np.array_equal(open_dataset((given, [0, 1])).data.images, images)
    with pytest.raises(InputError, match="cannot tell the layout"):
        open_dataset((images[..., :3], [0, 1]))


def test_carlini_wagners_failures_are_flagged_and_left_out_of_the_sizes(by_brightness):
    images = torch.cat([0 * GREY, GREY + 71])
    result = mootcourt.attack(by_brightness(200), (images, [0, 0]), "cw", steps=3, searches=1, confidence=0)
    assert result.examples.adversarial.success.tolist() == [False, True]
    assert result.distortion["linf"] < 3 / 255


def test_one_output_is_the_pair_of_zero_and_it(linear):
    model = linear(torch.full((1, 64), 255 / 64), [-130])
    assert [
        mootcourt.attack(model, (GREY, [0]), "fgsm", eps=eps, precision="fp32").succeeded for eps in ("1/255", "3/255")
    ] == [0, 1]


def test_an_int8_litert_file_is_a_source_and_a_target(owner, tested):
    rows = mootcourt.transfer([INT8, owner.model], tested, attacks="fgsm", jobs=1).attacks["fgsm"].adversarial_accuracy
    assert rows[0][0] < rows[1][0] < 1
    assert rows[1][1] < rows[0][1] < 1


def test_the_universal_perturbation_is_returned_within_its_own_bound(owner, tested):
    found = mootcourt.attack(
        owner.model, tested, "uap", eps="60/255", inner_eps="20/255", limit=64
    ).examples.adversarial
    assert 20 < found.perturbation.abs().max() <= 60
    others = owner.unseen
    moved = (others.images + found.perturbation).clamp(0, 255).to(torch.uint8)
    assert (predict(owner.model, moved, Engine()) == others.labels).float().mean() < 0.5


def test_a_model_in_training_mode_is_attacked_in_evaluation_mode_and_left_so(owner, tested):
    model = nn.Sequential(nn.Dropout(0.9), nn.BatchNorm2d(1, 1e-12)).append(owner.peers[0])
    model.training = model[0].training = model[1].training = True
    before, result = digest(model), mootcourt.attack(model, tested, "fgsm", limit=100)
    assert (digest(model), model[0].training) == (before, True)
    assert result.clean_accuracy == mootcourt.attack(owner.peers[0], tested, "fgsm", limit=100).clean_accuracy


def test_boundary_starts_from_other_images_when_noise_gives_no_start(by_brightness):
    result = mootcourt.attack(by_brightness(10), (torch.cat([GREY, 0 * GREY]), [1, 0]), "boundary", steps=5)
    assert result.succeeded == 2


def test_queries_attack_the_deployed_file_itself(tested):
    result = mootcourt.attack(INT8, tested, "boundary", steps=30, limit=30)
    found, labels = result.examples.adversarial, result.examples.originals.labels
    assert result.clean_accuracy == mootcourt.inspect(INT8, tested, limit=30).clean_accuracy
    assert mootcourt.inspect(mootcourt.Model(INT8, range=(0, 1)), (found.images, labels)).clean_accuracy == 0


def test_images_that_were_already_wrong_are_no_successes(by_brightness):
    images, labels = torch.cat([GREY - 90, GREY + 90]).repeat(5, 1, 1, 1), [1, 0, 1, 1] + [0, 1] * 3
    result = mootcourt.attack(by_brightness(128), (images, labels), "fgsm", eps=0)
    assert (result.succeeded, result.attempted) == (0, 7)


def test_the_same_image_under_two_names_is_never_on_both_sides(tested):
    images, labels = (torch.cat([each, each]) for each in tested)
    learn, test = training_and_test(open_dataset((images, labels)), 0)
    assert (
        len({digest(image) for part in (learn, test) for image in part.images})
        == len(learn) + len(test)
        == len(images) // 2
    )


def test_a_model_that_drops_an_answer_is_refused(owner, tested):
    class Short(nn.Module):
        def forward(self, logits):
            return logits[:9]

    with pytest.raises(InputError, match=r"output is shaped \(9, 10\)"):
        mootcourt.inspect(nn.Sequential(owner.model, Short()), tested)


def test_the_same_inputs_rebuild_the_same_triggers_and_model(owner):
    first, second = (Backdoor().mark(owner).claim for _ in range(2))
    assert digest(first) == digest(second)
