import copy
from dataclasses import replace

import pytest
import torch
import zoo
from torch import nn

import mootcourt
from mootcourt import InputError
from mootcourt.crypto.digest import digest
from mootcourt.engine.recipes import recipe_for
from mootcourt.engine.scoring import accuracy, predict, share
from mootcourt.engine.settings import Engine
from mootcourt.models.architectures import build, seeded
from mootcourt.models.layers import Residual
from mootcourt.models.post_training import quantize
from mootcourt.models.quantizers import activation, dorefa_weights, settle_weights, weighted_layers


@pytest.mark.parametrize(
    ("name", "float_count", "quantized_count"),
    [
        ("mnist-a", 414_170, 414_170),
        ("mnist-b", 836_522, 836_522),
        ("mnist-c", 1_722_698, 1_722_698),
        ("resnet20-preact", 269_722, 270_394),
        ("resnet32-preact", 464_154, 465_274),
        ("resnet44-preact", 658_586, 660_154),
        ("cifar-a", 4_495_306, 4_498_314),
    ],
)
def test_the_papers_parameter_counts(name, float_count, quantized_count):
    shape = (1, 28, 28) if name.startswith("mnist") else (3, 32, 32)
    for bits, count in ((None, float_count), (2, quantized_count), (32, quantized_count)):
        model = build(name, shape, 10, bits=bits)
        assert sum(weight.numel() for weight in model.parameters()) == count
        assert model(torch.rand(2, *shape)).shape == (2, 10)


@pytest.mark.parametrize("tracked", [False, True])
def test_activations_round_to_even_and_pass_gradients_inside_the_range(tracked):
    values = torch.tensor([-0.2, 0.1, 0.4, 0.5, 0.6, 0.9, 1.3], requires_grad=tracked)
    assert activation(1)(values).tolist() == [0, 0, 0, 0, 1, 1, 1]
    torch.testing.assert_close(activation(2)(values), torch.tensor([0, 0, 1, 2, 2, 3, 3]) / 3)
    if tracked:
        assert torch.autograd.grad(activation(2)(values).sum(), values)[0].tolist() == [0, 1, 1, 1, 1, 1, 0]


def test_dorefa_weights_in_closed_form():
    weights = torch.tensor([-2.0, -0.1, 0.0, 0.3, 1.6], requires_grad=True)
    binary = dorefa_weights(weights, 1)
    torch.testing.assert_close(binary, 0.8 * torch.tensor([-1.0, -1, 1, 1, 1]))
    assert torch.autograd.grad(binary.sum(), weights)[0].tolist() == [1] * 5
    torch.testing.assert_close(dorefa_weights(weights, 2), torch.tensor([-3, -1, 1, 1, 3]) / 3)
    smooth = weights.tanh() / weights.tanh().abs().max()
    torch.testing.assert_close(dorefa_weights(weights, 16), smooth, atol=2e-5, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), weights) for each in (dorefa_weights(weights, 2), smooth))
    )


@pytest.mark.parametrize("name", ["mnist-a", "vgg-small"])
def test_settling_keeps_the_function_and_spares_the_outer_layers(name):
    model, images = build(name, (1, 28, 28), 10, bits=2), torch.rand(3, 1, 28, 28)
    before = model(images)
    first, *inner, last = (layer.weight.unique().numel() for layer in weighted_layers(settle_weights(model)))
    assert torch.equal(model(images), before)
    assert max(inner) <= 4 < min(first, last)


def test_the_papers_decay_reaches_only_the_hidden_dense_layer():
    model = build("mnist-a", (1, 28, 28), 10, bits=4)
    decayed, rest = recipe_for("mnist-a", (1, 28, 28), 1).optimiser_for(model).param_groups
    assert ([weight.shape for weight in decayed["params"]], decayed["weight_decay"]) == ([(512, 784)], 1e-5)
    assert (len(rest["params"]), rest["weight_decay"]) == (11, 0)


def test_post_training_quantization_by_hand(linear):
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(2, 2, bias=False), linear(torch.tensor([[1.0, 0.4], [0, 0]]), [0.6, 0.3])
    )
    model[1].weight.data = torch.eye(2)
    # The second layer's input spans 0 to 0.75, so at 2 bits its step is 0.25; its weights become (1, 0).
    copy = quantize(model, 2, torch.tensor([[0.75, 0.0], [0.1, 0.2]]).view(2, 1, 1, 2))
    images = torch.tensor([[0.3, 0.7], [0.9, 0.0]]).view(2, 1, 1, 2).requires_grad_()
    torch.testing.assert_close(copy(images), torch.tensor([[0.25 + 0.5, 0.3], [0.75 + 0.5, 0.3]]))
    assert torch.autograd.grad(copy(images)[:, 0].sum(), images)[0].flatten().tolist() == [1, 0, 0, 0]


def test_post_training_quantization_of_a_real_model(owner, parts):
    owner = replace(owner, model=owner.peers[0])
    before, test = digest(owner.model), parts["test"]
    fine, coarse = (quantize(owner.model, bits, owner.data.images[:200]) for bits in (8, 2))
    assert digest(owner.model) == before
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fine.modules())
    assert share(predict(fine, test.images, Engine()) == predict(owner.model, test.images, Engine())) > 0.98
    assert accuracy(coarse, test, Engine()) < accuracy(fine, test, Engine())
    assert all(channel.unique().numel() <= 3 for layer in weighted_layers(coarse) for channel in layer.weight)
    with pytest.raises(InputError, match="2 to 8 bits"):
        quantize(owner.model, 1, test.images)


def test_a_norm_is_not_folded_into_a_convolution_that_others_read():
    with seeded(0):
        model, images = build("resnet20-preact", (1, 8, 8), 3), torch.rand(32, 1, 8, 8)
        shared = nn.Sequential(nn.Conv2d(1, 2, 3), Residual(nn.BatchNorm2d(2)), nn.Flatten())
    for each in (model, shared):
        for _ in range(30):
            each.train()(images)
        expected = each.eval()(images)
        assert (quantize(each, 8, images)(images) - expected).norm() < 0.1 * expected.norm()


def test_dorefa_training_learns(parts, tmp_path):
    data = parts["owner"]
    trained = mootcourt.train("vgg-small", (data.images, data.labels), bits=1, epochs=4, out=tmp_path / "m.onnx")
    assert trained.accuracy > 0.5
    assert weighted_layers(trained.model)[1].weight.unique().numel() == 2
    with pytest.raises(InputError, match="from 1 to 16"):
        mootcourt.train("vgg-small", bits=0)


@pytest.mark.parametrize(("attack", "stops"), [("fgsm", {}), ("pgd", {"stop_early": False}), ("pgd", {}), ("ddn", {})])
@pytest.mark.parametrize("form", ["QDQ", "8 bits", "3 bits", "signs of its own"])
def test_only_slopes_of_a_finely_quantized_model_may_be_in_bf16(
    attack, stops, form, owner, tested, tmp_path, monkeypatch
):
    asked = []
    monkeypatch.setattr("mootcourt.api.given.kept_engine", lambda *given: asked.append(given[3]) or Engine())
    if form == "QDQ":
        source = zoo.export(owner.peers[0], torch.rand(2, 1, 28, 28), tmp_path / "m.onnx")
        model = zoo.quantize(source, form, tested[0][:64], tmp_path / "q.onnx")
    elif form == "signs of its own":
        weighted_layers(model := copy.deepcopy(owner.peers[0]))[1].register_forward_pre_hook(signs_through)
    else:
        model = quantize(owner.peers[0], int(form[0]), tested[0])
    mootcourt.attack(model, tested, attack, limit=4, **stops)
    assert asked == ["auto" if form in ("QDQ", "8 bits") and (stops or attack == "fgsm") else "fp32"]


def signs_through(layer, given):
    return given[0] - given[0].detach() + given[0].detach().sign()
