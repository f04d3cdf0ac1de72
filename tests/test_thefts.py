"""Each theft does what its name says; and the marks that need weights."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn

from mootcourt import NotApplicableError
from mootcourt.crypto.digest import digest, generator
from mootcourt.data.images import to_floats
from mootcourt.data.mixing import cut_and_mixed
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import predict, real_logits, share
from mootcourt.engine.settings import Engine
from mootcourt.models.architectures import build
from mootcourt.models.quantizers import weighted_layers
from mootcourt.ownership.thefts import disguises, editing
from mootcourt.ownership.thefts.catalogue import THEFTS
from mootcourt.ownership.thefts.thief import Thief
from mootcourt.ownership.white_box.weights import CODES, BitKey

ENGINE = Engine()


@pytest.fixture(scope="module")
def thief(owner):
    short = Recipe(epochs=1, rate=0.02, batch_size=32)
    return Thief(
        weights=owner.model,
        deployed=owner.model,
        own=owner.data[:400],
        public=owner.data[:400],
        tuning=short,
        training=short,
        architectures=("vgg-small", "lenet-small"),
        engine=ENGINE,
        seed=1,
    )


def changed(first, second):
    return [
        not torch.equal(*(each.weight for each in pair))
        for pair in zip(*map(weighted_layers, (first, second)), strict=True)
    ]


@pytest.mark.parametrize(("name", "layers"), [("FTAL", 6), ("FTLL", 1), ("RTAL", 6), ("RTLL", 1)])
def test_tuning_changes_all_layers_or_the_last_and_never_the_victim(name, layers, thief):
    before = digest(thief.weights)
    assert changed(THEFTS[name](thief), thief.weights) == [False] * (6 - layers) + [True] * layers
    assert digest(thief.weights) == before


@pytest.mark.parametrize("name", ["distillation", "retraining", "other architecture", "knockoff"])
def test_extraction_reads_neither_weights_nor_labels(name, thief):
    unlabelled = thief.own.relabelled(torch.zeros_like(thief.own.labels))
    assert digest(THEFTS[name](replace(thief, weights=None, own=unlabelled, public=unlabelled))) == digest(
        THEFTS[name](thief)
    )


def test_pruning_zeroes_the_smaller_half_of_each_layer(thief):
    for own, old in zip(*map(weighted_layers, (THEFTS["pruning"](thief), thief.weights)), strict=True):
        assert share(own.weight.flatten() == 0) == pytest.approx(0.5, abs=0.01)
        assert old.weight[own.weight == 0].abs().max() <= old.weight[own.weight != 0].abs().min()


def test_fine_pruning_keeps_a_twenty_fifth_of_the_units(thief):
    (mask,) = (layer for layer in THEFTS["fine-pruning"](thief).modules() if isinstance(layer, editing.Mask))
    assert (len(mask.kept), mask.kept.sum()) == (256, 11)


def test_weight_quantization_leaves_32_levels(thief):
    untuned = THEFTS["weight quantization"](replace(thief, tuning=replace(thief.tuning, rate=0.0)))
    assert max(len(layer.weight.unique()) for layer in weighted_layers(untuned)) == 32


@pytest.mark.parametrize("architecture", ["vgg-small", "resnet20", "inception-small"])
def test_permuted_neurons_compute_the_same(architecture):
    model, images = build(architecture, (3, 32, 32), 10), torch.rand(16, 3, 32, 32, generator=generator(0))
    reordered = editing.permuted(model, images[:4], generator(1))
    assert sum(changed(model, reordered)) >= 6
    torch.testing.assert_close(reordered(images), model(images))


def test_int8_export_answers_from_a_quantized_file(thief, parts):
    model, images = THEFTS["int8 export"](thief), parts["test"].images
    assert share(predict(model, images, ENGINE) == predict(thief.weights, images, ENGINE)) > 0.95
    assert len(real_logits(model, images, ENGINE).unique()) <= 256


def test_changes_to_queries_agree_with_pillow_and_scipy(parts):
    pixels = parts["test"].images[:1]
    Image.fromarray(pixels[0, 0].numpy()).save(file := io.BytesIO(), "JPEG", quality=65)
    images = to_floats(pixels).requires_grad_()
    assert np.array_equal((255 * disguises.Jpeg()(images)[0, 0]).detach().round(), Image.open(file))
    blurred = gaussian_filter(images[0, 0].detach(), 0.5, radius=1, mode="nearest")
    np.testing.assert_allclose(disguises.Blur()(images)[0, 0].detach(), blurred, atol=1e-6)
    assert len((squeezed := disguises.FourBits()(images)).unique()) <= 16
    assert torch.autograd.grad(squeezed.sum(), images)[0].unique().tolist() == [1]


def test_the_filter_spares_ordinary_queries_and_misleads_odd_ones(thief, parts):
    noise = torch.randint(256, (50, 1, 28, 28), generator=generator(0), dtype=torch.uint8)
    model = THEFTS["query filter"](thief)
    ordinary, odd = (
        share(predict(model, each, ENGINE) == predict(thief.weights, each, ENGINE))
        for each in (parts["test"].images, noise)
    )
    assert (ordinary > 0.95, odd) == (True, 0)


def test_cutmix_pastes_one_box():
    images = torch.arange(200, dtype=torch.uint8).view(-1, 1, 1, 1).expand(-1, 3, 30, 30)
    pasted = (cut_and_mixed(images, generator(0)) != images)[:, 0]
    assert torch.equal(pasted.sum((1, 2)), pasted.any(1).sum(1) * pasted.any(2).sum(1))
    assert 0.2 < pasted.float().mean() < 0.35


def test_any_one_or_two_licence_codes_have_an_and_of_their_own():
    assert len({tuple((CODES[first] & CODES[second]).tolist()) for first in range(7) for second in range(7)}) == 7 + 21


def test_a_model_with_no_convolution_cannot_take_uchidas_mark():
    with pytest.raises(NotApplicableError, match="no convolution"):
        BitKey.drawn(nn.Linear(4, 2), generator(0))
