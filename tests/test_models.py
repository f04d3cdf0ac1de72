import json

import onnx
import pytest
import torch

import mootcourt
from mootcourt import InputError
from mootcourt.data.images import to_floats
from mootcourt.engine.folding import fold
from mootcourt.engine.fusing import FusedConv, supports
from mootcourt.models.architectures import ARCHITECTURES, build
from mootcourt.models.export import to_onnx
from mootcourt.models.sources.onnx_file import OnnxRuntime

SMALL = [name for name in ARCHITECTURES if name.endswith("-small")]


@pytest.mark.parametrize(
    ("name", "side", "classes", "parameters"),
    [
        ("resnet20", 32, 10, 269_722),
        ("resnet18", 224, 1000, 11_689_512),
        ("resnet34", 224, 1000, 21_797_672),
        ("resnet18", 32, 10, 11_173_962),
        ("wrn-28-10", 32, 10, 36_479_194),
        ("vgg13", 32, 10, 9_413_066),
    ],
)
def test_published_parameter_counts(name, side, classes, parameters):
    model = build(name, (3, side, side), classes)
    assert sum(weight.numel() for weight in model.parameters()) == parameters
    assert model(torch.rand(1, 3, side, side)).shape == (1, classes)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 31), (1, 28, 28), (3, 75, 50)], ids=str)
@pytest.mark.parametrize("name", [*SMALL, "resnet20", "resnet18", "resnet20-preact"])
def test_any_image_shape_runs_folds_and_fuses(name, shape):
    model, images = build(name, shape, 3), torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    model.train()(images)  # so that batch norm has something to fold
    folded = fold(model.eval(), images, fused=True)
    assert any(isinstance(layer, FusedConv) for layer in folded.modules()) == supports(torch.float32)
    images.requires_grad_()
    torch.testing.assert_close(folded(images), model(images), atol=1e-4, rtol=1e-3)
    found, expected = (torch.autograd.grad(each(images)[:, 0].sum(), images)[0] for each in (folded, model))
    assert (found - expected).norm() < 0.02 * expected.norm()  # A value at a ReLU's kink may fall on either side.


def test_building_is_seeded_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (next(build("lenet-small", (1, 8, 8), 2, seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["resnet20", "lenet-small", "mobilenet-small"])
def test_onnxruntime_agrees_at_any_batch_size(name, sample):
    model, images = build(name, sample.shape, 10), sample.images[:65]
    found = OnnxRuntime(to_onnx(model, sample.shape, sample.classes))(to_floats(images))
    torch.testing.assert_close(found, model(to_floats(images)), atol=1e-4, rtol=1e-3)


def test_train_writes_a_model_that_works_on_new_images(parts, tmp_path):
    path, data = tmp_path / "new/model.onnx", parts["owner"]
    trained = mootcourt.train("vgg-small", (data.images, data.labels), epochs=3, out=path)
    assert (trained.training_images, trained.test_images) == (1350, 150)
    assert (
        OnnxRuntime(path.read_bytes())(to_floats(parts["test"].images)).argmax(1) == parts["test"].labels
    ).float().mean() > 0.65
    assert json.loads({each.key: each.value for each in onnx.load(path).metadata_props}["classes"]) == list(
        "0123456789"
    )
    assert b"site-packages" not in path.read_bytes()
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(InputError, match="already exists"):
        mootcourt.train("vgg-small", out=path)


def test_train_takes_a_module_and_leaves_it_alone(parts, linear):
    model, data = linear(torch.zeros(10, 784)), parts["owner"]
    assert mootcourt.train(model, (data.images, data.labels), epochs=3).accuracy > 0.5
    assert not model[1].weight.any()
    with pytest.raises(InputError, match="the data has 10 classes"):
        mootcourt.train(linear(torch.zeros(4, 784)), (data.images, data.labels))


def test_a_model_trained_channels_last_is_written_without_gathers():
    model = build("resnet20", (3, 32, 32), 10).to(memory_format=torch.channels_last)
    operators = {
        node.op_type for node in onnx.load_model_from_string(to_onnx(model, (3, 32, 32), "abcdefghij")).graph.node
    }
    assert not operators & {"Gather", "GatherND", "Range"}
