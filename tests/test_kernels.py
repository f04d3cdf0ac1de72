import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from mootcourt.crypto.digest import generator
from mootcourt.engine.passes import FastModels
from mootcourt.engine.scoring import real_logits
from mootcourt.engine.settings import Engine
from mootcourt.models.kernels import QuickKernels
from mootcourt.models.sources.modules import LogitsOf


def one_or_two(low, high):
    return st.integers(low, high) | st.tuples(st.integers(low, high), st.integers(low, high))


@given(one_or_two(2, 4), st.none() | one_or_two(1, 3), one_or_two(0, 1), one_or_two(1, 2), st.booleans())
def test_max_pooling_gives_torchs_own_bits(size, stride, padding, dilation, ceil):
    pool, values = (
        nn.MaxPool2d(size, stride, padding, dilation, ceil_mode=ceil),
        torch.randn(2, 3, 9, 11, generator=generator(0)),
    )
    values[0, 0, 4, 4], values[1, 1] = torch.nan, -torch.inf
    with QuickKernels():
        found = pool(values)
    torch.testing.assert_close(found, pool(values), rtol=0, atol=0, equal_nan=True)
    assert found.is_contiguous()


@pytest.mark.parametrize("more", [{}, {"scale": 0.7}, {"is_causal": True}, {"attn_mask": torch.eye(5) > 0}], ids=str)
def test_attention_keeps_its_variants(more):
    parts = torch.randn(3, 2, 2, 5, 4, generator=generator(0)).requires_grad_()
    with QuickKernels():
        found = functional.scaled_dot_product_attention(*parts, **more)
    torch.testing.assert_close(found, functional.scaled_dot_product_attention(*parts, **more))


@pytest.mark.parametrize("call", ["plain", "transposed", "one bias for all", "by keyword", "under vmap"])
def test_a_wide_dense_layer_is_torchs_own_however_it_is_called(call):
    weights, inputs = torch.randn(2, 128, 128, generator=generator(0)) / 11, torch.rand(2, 128, 128).requires_grad_()
    run = {
        "plain": lambda: functional.linear(inputs, weights[0], weights[1, 0]),
        "transposed": lambda: functional.linear(inputs.mT, weights[0].T),
        "one bias for all": lambda: functional.linear(inputs, weights[0], torch.tensor(2.0)),
        "by keyword": lambda: functional.linear(inputs, weight=weights[0], bias=None),
        "under vmap": lambda: torch.vmap(functional.linear)(inputs, weights),
    }[call]
    with QuickKernels():
        found = run()
    torch.testing.assert_close(found, expected := run())
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in (found, expected)))


def test_a_transformer_has_the_same_logits_and_gradients():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, image_size=32, patch_size=4, num_labels=3)
    model = LogitsOf(transformers.ViTForImageClassification(config)).eval()
    images, labels = torch.rand(6, 3, 32, 32).requires_grad_(), torch.arange(6) % 3
    (slope,) = torch.autograd.grad(functional.cross_entropy(logits := model(images), labels, reduction="sum"), images)
    torch.testing.assert_close(real_logits(model, images.detach(), Engine()), logits)
    torch.testing.assert_close(FastModels([model], images, Engine()).cross_entropy_gradient(images, labels), slope)
