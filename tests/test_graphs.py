"""Our copy of a file, against the runtime that really runs it."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import zoo
from onnx import helper, numpy_helper
from torch import nn

import mootcourt
from mootcourt import InputError
from mootcourt.api.given import load_for
from mootcourt.data.dataset import list_dataset
from mootcourt.data.images import to_floats
from mootcourt.engine.folding import fold
from mootcourt.engine.fusing import FusedConv
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import accuracy
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train
from mootcourt.models.architectures import ARCHITECTURES, build, seeded
from mootcourt.models.export import to_onnx
from mootcourt.models.opening import open_model
from mootcourt.models.quantizers import settle_weights
from mootcourt.models.sources.onnx_file import from_content

LITERT = sorted(Path(__file__).with_name("models").glob("*.tflite"))
FORMS = ["QDQ", "QOperator", "dynamic"]


@pytest.fixture(scope="module")
def held_out(sample):
    return sample.images[1::12], sample.labels[1::12]


@pytest.fixture(scope="module")
def trained(sample):
    @cache
    def make(family):
        with seeded(0):
            recipe = Recipe(epochs=3, batch_size=64, optimiser="adam", rate=0.01)
            return train(zoo.FAMILIES[family](), sample[::4], recipe, Engine(), 0)

    return make


def fitted(path, data):
    listing = list_dataset(data)
    return load_for([open_model(path)], listing, torch.arange(8)).models[0]


def assert_attackable(path, data, least_agreement, eps):
    found = mootcourt.inspect(path, data, limit=500)
    assert found.access == ["labels", "scores", "gradients", "layers"], found.given[0].no_gradients_because
    assert found.clean_accuracy > 0.55
    assert found.agreement >= least_agreement
    attacked = mootcourt.attack(path, data, "pgd", eps=eps, limit=60, precision="fp32")
    assert attacked.succeeded >= 0.95 * attacked.attempted
    return found.given[0]


@pytest.mark.parametrize("family", zoo.FAMILIES)
@pytest.mark.parametrize(
    "how",
    [{"dynamo": True}, {"opset_version": 14}, {"opset_version": 17, "any_batch": False}],
    ids=["new exporter", "old exporter", "fixed batch"],
)
def test_float_files_have_the_logits_and_gradients_of_their_networks(family, how, trained, held_out, tmp_path):
    model, images = trained(family), to_floats(held_out[0][:5]).requires_grad_()
    example = torch.rand(2 if how.get("any_batch", True) else 1, 1, 28, 28)
    given = fitted(zoo.export(model, example, tmp_path / "m.onnx", **how), held_out)
    assert given.facts.no_gradients_because is None
    for found in (given.model(images), given.model.answer(images.detach())):
        torch.testing.assert_close(found, model(images), atol=1e-3, rtol=1e-3)
    ours, theirs = (torch.autograd.grad(each(images)[:, 3].sum(), images)[0] for each in (given.model, model))
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("family", "dynamo"), [("vgg", False), ("mobilenet", False), ("efficientnet", True)])
def test_quantized_files_agree_with_onnxruntime_and_can_be_attacked(family, dynamo, form, trained, held_out, tmp_path):
    source = zoo.export(trained(family), torch.rand(2, 1, 28, 28), tmp_path / "m.onnx", dynamo=dynamo)
    path = zoo.quantize(source, form, held_out[0][:200], tmp_path / "q.onnx")
    assert assert_attackable(path, held_out, 0.98, 0.2).quantization == form


@pytest.mark.parametrize("path", LITERT, ids=lambda path: path.stem)
def test_tensorflows_files_agree_with_litert_and_can_be_attacked(path, held_out):
    facts = assert_attackable(path, held_out, 0.998 if "float" in path.stem else 0.97, 0.25)
    assert facts.range == {"mobilenet": [-1, 1], "efficientnet": [0, 255]}.get(path.stem.split("-")[0], [0, 1])
    assert (facts.layout, facts.output) == ("NHWC", "probabilities")
    assert facts.quantization == path.stem.split("-")[1].replace("float", "none").removeprefix("u")


@pytest.mark.parametrize("form", [*FORMS, "LiteRT"])
def test_two_levels_fool_each_int8_form_of_a_published_resnet(form, shared, tmp_path):
    data, path = shared / "data/cifar10-jpeg", shared / "models/pretrainedResnet_quant.tflite"
    if form != "LiteRT":
        images = mootcourt.attack(path, data, "fgsm", eps=0, limit=130).examples.originals.images
        path = zoo.quantize(shared / "models/resnet20.onnx", form, images, tmp_path / "q.onnx")
    assert_attackable(path, data, 0.98, "2/255")


def test_a_dynamic_files_answer_does_not_depend_on_its_batch(trained, held_out, tmp_path):
    source = zoo.export(trained("vgg"), torch.rand(2, 1, 28, 28), tmp_path / "m.onnx")
    model, images = fitted(zoo.quantize(source, "dynamic", None, tmp_path / "q.onnx"), held_out).model, held_out[0]
    dim = images[:1] // 8
    assert torch.equal(model.answer(dim), model.answer(torch.cat([dim, images[:7]]))[:1])


@pytest.mark.parametrize("name", ["resnet20.onnx", "pretrainedResnet.tflite"])
def test_a_files_convolutions_reach_the_fast_kernels(name, shared):
    layers = fitted(shared / "models" / name, shared / "data/cifar10-jpeg").model
    fused = [
        each for each in fold(layers, torch.rand(2, 3, 32, 32), fused=True).modules() if isinstance(each, FusedConv)
    ]
    assert len(fused) == sum(isinstance(each, nn.Conv2d) for each in layers.modules())
    assert sum(each.relu for each in fused) >= len(fused) - 2


@pytest.mark.parametrize("name", ["mobilenet-float", "vgg-int8"])
def test_a_file_can_be_fine_tuned_and_written_back(name, sample, held_out, tmp_path):
    """It learns that two classes have changed places, which the old file cannot know."""
    swap = torch.tensor([0, 8, 2, 3, 4, 5, 6, 7, 1, 9])
    learn, test = (part.relabelled(swap[part.labels]) for part in (sample[::4], sample[1::12]))
    before = fitted(LITERT[0].with_stem(name), held_out).model
    after = train(before, learn, Recipe(epochs=3, rate=0.5, batch_size=64), Engine(), 0)
    (tmp_path / "tuned.onnx").write_bytes(to_onnx(after, sample.shape, sample.classes))
    written = mootcourt.inspect(tmp_path / "tuned.onnx", (test.images, test.labels))
    assert written.clean_accuracy > accuracy(before, test, Engine()) + 0.12
    assert written.agreement > 0.98


OURS = [name for name in ARCHITECTURES if name.endswith("-small")] + ["resnet20", "resnet20-preact", "cifar-a"]


@pytest.mark.parametrize(
    ("name", "bits"), [*((name, None) for name in OURS), ("mnist-a", 2), ("cifar-a", 16), ("vgg-small", 12)]
)
def test_our_files_open_with_the_same_answers_and_gradients(name, bits, sample):
    model, images = settle_weights(build(name, sample.shape, 10, bits=bits)), to_floats(sample.images[:3])
    for _ in range(30):
        model.train()(images)
    opened = from_content(to_onnx(model.eval(), sample.shape, sample.classes), name, ours=True)
    graph, expected = opened.lower(sample.shape), model(images.requires_grad_())
    for found in (graph(images), opened.runtime(images.detach())):
        assert (found - expected).norm() < 0.02 * expected.norm()
    ours, theirs = (torch.autograd.grad(each(images)[:, 0].sum(), images)[0].flatten() for each in (graph, model))
    assert torch.cosine_similarity(ours, theirs, 0, 1e-30) > 0.95
    assert (opened.card.classes, opened.dims) == (sample.classes, sample.shape)


def floats(*shape):
    return np.random.default_rng(len(shape)).uniform(0.5, 1.5, shape).astype("f4")


ONE_NODE = [
    *(
        (name, [], {})
        for name in [
            "Abs",
            "Ceil",
            "Elu",
            "Erf",
            "Exp",
            "Floor",
            "HardSigmoid",
            "HardSwish",
            "LeakyRelu",
            "Mish",
            "Neg",
        ]
    ),
    *((name, [], {}) for name in ["Reciprocal", "Round", "Softplus", "Tanh", "GlobalMaxPool", "LogSoftmax", "Dropout"]),
    *((name, [floats(3, 1, 1)], {}) for name in ["Div", "Max", "Min", "PRelu", "Sum"]),
    ("Gelu", [], {"approximate": "tanh"}),
    ("Clip", [None, np.float32(0.3)], {}),
    ("LRN", [], {"size": 3}),
    ("Conv", [floats(6, 1, 2, 3)], {"group": 3, "auto_pad": "SAME_LOWER", "strides": [2, 1]}),
    ("Conv", [floats(2, 3, 3, 3), floats(2)], {"pads": [0, 1, 2, 1], "dilations": [2, 1]}),
    ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("AveragePool", [], {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [0, 0, 1, 1]}),
    ("AveragePool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "count_include_pad": 1}),
    ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("BatchNormalization", [floats(3)] * 4, {"epsilon": 0.1}),
    ("InstanceNormalization", [floats(3)] * 2, {}),
    ("LayerNormalization", [floats(8, 10)], {"axis": 2}),
    ("Pad", [np.array([1, 2, 0, 3]), None, np.array([2, -1])], {"mode": "reflect"}),
    ("Pad", [np.array([0, 1, 0, 0, 0, 0, 2, 0]), np.float32(7)], {}),
    ("Slice", [np.array(each) for each in ([-1, 1], [-(2**62), 7], [1, 3], [-1, 3])], {}),
    ("Gather", [np.array([2, 0])], {"axis": 1}),
    ("Split", [np.array([3])], {"axis": 1}),
    ("Tile", [np.array([1, 2, 1, 2])], {}),
    ("Reshape", [np.array([0, -1, 5])], {}),
    ("Unsqueeze", [np.array([-1, 1])], {}),
    ("Resize", [None, np.array([1, 1, 2, 2], "f4")], {"mode": "linear"}),
    *((name, [np.array([-1, 1])], {"keepdims": 0}) for name in ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum")),
]


def graph_of(nodes, constants, shape=("n", 3, 8, 10)):
    ends = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, own) for name, own in (("x", shape), ("y", None))
    ]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "g", ends[:1], ends[1:], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


@pytest.mark.parametrize(("name", "operands", "attributes"), ONE_NODE, ids=[case[0] for case in ONE_NODE])
def test_operators_agree_with_onnxruntime(name, operands, attributes):
    constants = {f"c{at}": value for at, value in enumerate(operands) if value is not None}
    inputs = ["x", *(f"c{at}" * (value is not None) for at, value in enumerate(operands))]
    opened = from_content(
        graph_of([helper.make_node(name, inputs, ["y"], **attributes)], constants).SerializeToString(), name, ours=True
    )
    x = 3 * torch.randn(5, 3, 8, 10, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(opened.lower((3, 8, 10))(x).flatten(1), opened.runtime(x), atol=1e-4, rtol=1e-4)


def test_rounding_passes_gradients_up_to_the_ends_of_its_range():
    nodes = [
        helper.make_node(name, [start, "s", "z"], [end])
        for name, start, end in (("QuantizeLinear", "x", "q"), ("DequantizeLinear", "q", "y"))
    ]
    opened = from_content(
        graph_of(nodes, {"s": np.float32(0.5), "z": np.int8(-128)}, ("n", 6)).SerializeToString(), "q"
    )
    x = torch.tensor([[-1, 0, 0.25, 0.75, 127.5, 130]], requires_grad=True)
    found = opened.lower((6,))(x)
    assert found.tolist() == opened.runtime(x.detach()).tolist() == [[0, 0, 0, 1, 127.5, 127.5]]
    assert torch.autograd.grad(found.sum(), x)[0].tolist() == [[0, 1, 1, 1, 1, 0]]


def test_a_file_with_an_unknown_operator_is_still_a_target_and_takes_queries(trained, held_out, tmp_path):
    class Odd(nn.Module):
        def forward(self, logits):
            return (logits / 10).atan()

    plain = zoo.export(trained("vgg"), torch.rand(2, 1, 28, 28), tmp_path / "plain.onnx")
    odd = zoo.export(nn.Sequential(trained("vgg"), Odd()), torch.rand(2, 1, 28, 28), tmp_path / "odd.onnx")
    assert mootcourt.inspect(odd, held_out).access == ["labels", "scores"]
    with pytest.raises(InputError, match=r"pgd needs gradients.*operator Atan is unknown.*square need none"):
        mootcourt.attack(odd, held_out, "pgd")
    assert mootcourt.attack(odd, held_out, "boundary", steps=20, limit=10).succeeded >= 5
    result = mootcourt.transfer([plain, odd], held_out, attacks="fgsm", images=50, fail_under=0, jobs=1)
    (own, other), unmeasured = result.attacks["fgsm"].adversarial_accuracy
    assert (other, unmeasured, result.gate.outcome) == (own, [None, None], "unmeasured")
