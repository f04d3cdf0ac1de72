import copy
import time
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune

import mootcourt
from mootcourt import InputError, UnmeasurableError
from mootcourt.crypto.digest import digest
from mootcourt.data.images import to_floats
from mootcourt.engine import training, trial
from mootcourt.engine.folding import fold
from mootcourt.engine.passes import FastModels
from mootcourt.engine.recipes import Recipe, recipe_for
from mootcourt.engine.scoring import accuracy, real_logits
from mootcourt.engine.settings import Engine, one_thread
from mootcourt.engine.training import train, train_new
from mootcourt.models.architectures import build, seeded
from mootcourt.models.quantizers import weighted_layers
from mootcourt.models.sources.modules import LogitsOf
from mootcourt.ownership.schemes.blind import Hiding
from mootcourt.store.cache import Cache


def plain_gradient(model, images, labels):
    images = images.clone().requires_grad_()
    return torch.autograd.grad(functional.cross_entropy(model(images.clone()), labels, reduction="sum"), images)[0]


class Through(torch.autograd.Function):
    forward, backward = staticmethod(lambda ctx, values: values.sign()), staticmethod(lambda ctx, slope: slope)


class Awkward(nn.Module):
    """Each `trap` is a way in which folding or working in place could change the function."""

    def __init__(self, trap):
        super().__init__()
        self.trap = trap
        self.conv, self.norm, self.head = nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Linear(32, 3)
        self.norm.running_mean += 1
        if trap == "hook":
            self.norm.register_forward_hook(lambda layer, inputs, output: -output)

    def forward(self, x):
        if self.trap == "input in place":
            x.sub_(0.5)
        y = self.conv(x)
        match self.trap:
            case "reused output":
                y = functional.relu(y) + self.norm(y) + y
            case "shared convolution":
                y = self.conv(self.norm(y))
            case "branch":
                y = self.norm(y) if x.sum() > -1e9 else y
            case "branch on a value":
                y = self.norm(y) if x[0, 0, 0, 0].item() >= 0 else y
            case "branch on the batch":
                y = self.norm(y) if x.shape[0] > 1 else y
            case "checks its input":
                assert x.ndim == 4
                assert y.shape[1] == 2
                y = self.norm(y).relu()
            case "broadcast":
                y = self.conv(x.mean((2, 3), keepdim=True)) + y
            case "no_grad":
                with torch.no_grad():
                    step = y.sign() - y
                y = y + (y + step)
            case "own backward":
                y = y + Through.apply(y)
            case "own backward for one class":
                logits = self.head(y.flatten(1)[:, :32])
                return torch.cat([Through.apply(logits[:, :1]), logits[:, 1:]], 1)
            case "float constant":
                y = self.norm(y).float()
            case _:
                y = self.norm(y).relu()
        return self.head(
            y[:, :, ::2, ::2].contiguous().view(-1, 32) if self.trap != "view" else y.view(-1, 128)[:, :32]
        )


TRAPS = [
    "reused output",
    "shared convolution",
    "branch",
    "checks its input",
    "broadcast",
    "hook",
    "input in place",
    "view",
    "no_grad",
    "own backward",
    "own backward for one class",
    "float constant",
]


@pytest.mark.parametrize("trap", TRAPS)
def test_gradients_are_autograds_on_awkward_models(trap):
    with seeded(0):
        model, images, labels = Awkward(trap).eval(), torch.rand(5, 2, 8, 8), torch.arange(5) % 3
    before = images.clone()
    found = mootcourt.accelerate(model, images, precision="fp32").cross_entropy_gradient(images, labels)
    torch.testing.assert_close(found, plain_gradient(model, images, labels))
    assert torch.equal(images, before)


@pytest.mark.parametrize(
    ("trap", "folded"),
    [("checks its input", True), ("branch", False), ("branch on a value", False), ("branch on the batch", False)],
)
def test_only_a_path_that_every_batch_takes_is_rewritten(trap, folded):
    assert isinstance(fold(Awkward(trap).eval(), torch.rand(2, 2, 8, 8)), torch.fx.GraphModule) == folded


def test_a_hub_resnet_loses_its_batch_norm():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model = LogitsOf(transformers.ResNetForImageClassification(config))
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fold(model, torch.rand(2, 3, 32, 32)).modules())


def test_a_model_that_flattens_with_view_is_fused_in_silence_and_can_be_trained(capfd):
    model, images = Awkward("view").eval(), torch.rand(60, 2, 8, 8)
    assert FastModels([model], images, Engine(channels_last=True)).logits(images).shape == (1, 60, 3)
    mootcourt.accelerate(Awkward("float constant"), images)
    assert capfd.readouterr() == ("", "")
    colour = nn.Sequential(nn.Conv2d(3, 2, 1), model)
    assert mootcourt.train(colour, (torch.rand(60, 3, 8, 8), torch.arange(60) % 3), epochs=1).test_images == 6


def test_a_model_that_cannot_run_in_bf16_stays_in_fp32():
    model, images = Awkward("float constant").eval(), torch.rand(5, 2, 8, 8)
    assert mootcourt.accelerate(model, images).engine.precision == "fp32"
    with pytest.raises(InputError, match="bf16"):
        mootcourt.accelerate(model, images, precision="bf16")


@pytest.mark.parametrize(("batch_size", "lanes", "count"), [(4, 1, 10), (3, 2, 10), (64, 2, 1)])
def test_an_ensemble_gives_one_answer_an_image_at_any_batch_size(batch_size, lanes, count, owner):
    models, data = [owner.model, *owner.peers], owner.unseen[:count]
    images, threads = to_floats(data.images), torch.get_num_threads()
    fast = FastModels(models, images, Engine(batch_size=batch_size, lanes=lanes))
    expected = sum(plain_gradient(model, images, data.labels) for model in models)
    found = fast.cross_entropy_gradient(images, data.labels)
    assert (found - expected).norm() < 0.02 * expected.norm()  # Ties in max pooling may break differently.
    torch.testing.assert_close(fast.logits(images), torch.stack([m(images) for m in models]), atol=1e-3, rtol=1e-3)
    assert torch.get_num_threads() == threads
    with pytest.raises(InputError, match="came with"):
        fast.cross_entropy_gradient(images, data.labels.repeat(2))


def test_bf16_gradients_point_the_same_way(owner):
    images, labels = to_floats(owner.unseen.images[:16]), (owner.unseen.labels[:16] + 1) % 10
    found = FastModels([owner.model], images, Engine(precision="bf16")).cross_entropy_gradient(images, labels)
    assert (
        functional.cosine_similarity(found.flatten(1), plain_gradient(owner.model, images, labels).flatten(1)).mean()
        > 0.85
    )


def test_an_accelerated_model_does_not_follow_later_training(linear):
    model, images = linear(torch.eye(4)), torch.rand(3, 1, 2, 2)
    fast = mootcourt.accelerate(model, images, precision="fp32")
    model[1].weight.data.zero_()
    torch.testing.assert_close(fast.logits(images)[0], images.flatten(1))


def test_the_callers_model_is_never_changed(parts):
    data = parts["test"][:32]
    model = nn.Sequential(build("vgg-small", data.shape, 10), nn.Dropout()).train()
    before = digest(model), [weight.stride() for weight in model.parameters()]
    with torch.no_grad():
        fast = mootcourt.accelerate(model, data.images)
        assert torch.equal(*(fast.cross_entropy_gradient(data.images, data.labels) for _ in range(2)))
    assert torch.equal(*(real_logits(model, data.images, Engine()) for _ in range(2)))
    train(model, data, Recipe(epochs=1, flip=True), Engine(), 0)
    assert (digest(model), [weight.stride() for weight in model.parameters()]) == before
    assert all(layer.training for layer in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(("bf16_cost", "chosen"), [(0.66, "bf16"), (6.0, "fp32")])
def test_the_trial_follows_the_clock_and_a_study_keeps_its_choice(bf16_cost, chosen, monkeypatch, tmp_path):
    clock, gradient = [0.0], trial._gradient

    def timed(fast, images):
        clock[0] += 1e-4 * len(images) * (bf16_cost if fast.engine.precision == "bf16" else 1)
        return gradient(fast, images)

    monkeypatch.setattr(trial, "_gradient", timed)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    arguments = [build("lenet-small", (1, 8, 8), 2)], torch.rand(8, 1, 8, 8), "cpu", "auto", Cache(tmp_path)
    assert trial.study_engine(*arguments).precision == chosen
    bf16_cost = 1 / bf16_cost
    assert trial.study_engine(*arguments).precision == chosen


def test_a_batch_that_does_not_fit_in_memory_is_not_chosen_on_a_glance(monkeypatch):
    clock, gradient = [0.0], trial._gradient

    def timed(fast, images):
        if len(images) > 256:
            raise torch.OutOfMemoryError
        clock[0] += 1e-4 * len(images) * (0.5 if fast.engine.batch_size > 256 else 1)
        return gradient(fast, images)

    monkeypatch.setattr(trial, "_gradient", timed)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    with one_thread():
        assert trial.tune([build("lenet-small", (1, 8, 8), 2)], torch.rand(8, 1, 8, 8), "cpu").batch_size == 256


def test_training_learns_and_repeats_with_its_seed(parts):
    data, recipe = parts["owner"][:400], Recipe(epochs=4, batch_size=32, shift=1, flip=True)
    first, again, other = (train_new("lenet-small", data, recipe, Engine(), seed) for seed in (1, 1, 2))
    assert accuracy(first, parts["test"], Engine()) > 0.55
    assert digest(first) == digest(again) != digest(other)


def test_only_a_short_run_of_a_published_recipe_changes_its_schedule():
    published = recipe_for("resnet20-preact", (3, 32, 32), 50_000)
    assert published.lasting(21) == replace(published, epochs=21)
    assert [published.lasting(20).rate_at(share) for share in (0.1, 0.2, 1)] == pytest.approx([0.125, 0.25, 0])


def test_a_last_batch_of_one_image_is_avoided(parts):
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 10), nn.BatchNorm1d(10))
    assert train(model, parts["owner"][:33], Recipe(epochs=1, batch_size=32), Engine(), 0)[2].num_batches_tracked == 2


def test_divergence_is_an_error(parts, linear):
    with pytest.raises(UnmeasurableError, match="diverged"):
        train(linear(torch.zeros(10, 784)), parts["owner"], Recipe(epochs=1, rate=1e30), Engine(), 0)


def test_interrupted_training_resumes_to_the_same_weights(parts, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    data, recipe = parts["owner"][:96], Recipe(epochs=3, batch_size=32, shift=1)
    model = nn.Sequential(build("lenet-small", data.shape, 10), nn.Dropout(0.1))
    lesson = Hiding(data[:8], data.labels[:8].roll(1), 4, 1.0, 0)  # It has weights and optimisers of its own.
    unbroken = train(model, data, recipe, Engine(), 0, copy.deepcopy(lesson))

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    engine, epochs = Engine(checkpoints=Cache(tmp_path)), []
    with pytest.raises(KeyboardInterrupt):
        train(model, data, recipe, engine, 0, copy.deepcopy(lesson), interrupt)
    resumed = train(model, data, recipe, engine, 0, lesson, lambda done, total: epochs.append(done))
    assert epochs == [3]
    assert digest(resumed) == digest(unbroken)
    assert not list(tmp_path.iterdir())


class Keeping(nn.Sequential):
    def forward(self, images):
        self.seen = {"logits": [super().forward(images)]}
        return self.seen["logits"][0]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["keeps its features", "pruned", "scripted"])
def test_modules_that_torch_will_not_copy_or_freeze_are_attacked_as_the_plain_one_is(kind, owner, tested):
    plain = copy.deepcopy(owner.peers[0])
    if kind == "pruned":
        model = copy.deepcopy(plain)
        for each in (plain, model):
            prune.l1_unstructured(weighted_layers(each)[0], "weight", 0.2)
        prune.remove(weighted_layers(plain)[0], "weight")
    else:
        model = Keeping(plain) if kind == "keeps its features" else torch.jit.trace(plain, torch.rand(2, 1, 28, 28))
    model(torch.rand(2, 1, 28, 28))
    found, expected = (mootcourt.attack(each, tested, limit=30, precision="fp32") for each in (model, plain))
    assert (found.attempted, found.succeeded) == (expected.attempted, expected.succeeded) != (0, 0)
    assert mootcourt.transfer([model, plain], tested, attacks="fgsm", images=10, jobs=1).worst
