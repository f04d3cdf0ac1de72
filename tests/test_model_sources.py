"""Hub models, the user's own code, and files that must be refused."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import zoo
from conftest import needs
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper
from PIL import Image
from safetensors.torch import save_file
from test_graphs import LITERT, floats, graph_of

import mootcourt
from mootcourt import InputError, UnmeasurableError
from mootcourt.api.given import as_onnx, load_for
from mootcourt.data.dataset import list_dataset
from mootcourt.data.images import to_floats
from mootcourt.engine.scoring import accuracy, real_logits
from mootcourt.engine.settings import Engine
from mootcourt.models.opening import open_model
from mootcourt.models.sources import hub, rehearsal

CODE = """
from mootcourt.models.architectures import build

def make():
    return build("vgg-small", (1, 28, 28), 10)

def broken():
    raise KeyError("inside")
"""


class Payload:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return self.mark.touch, ()


@pytest.fixture
def code(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "mine", raising=False)


@pytest.mark.parametrize("model", ["py:mine:make:w.safetensors", "py:./mine.py:make:w.pth"])
def test_own_code_takes_weights_as_people_save_them(model, code, owner, parts, tested):
    weights = {key: each.contiguous() for key, each in owner.model.state_dict().items()}
    save_file(weights, "w.safetensors")
    torch.save({"epoch": 3, "state_dict": {f"module.{key}": each for key, each in weights.items()}}, "w.pth")
    found = mootcourt.inspect(model, tested)
    assert (found.clean_accuracy, found.access[-1]) == (accuracy(owner.model, parts["test"], Engine()), "layers")


def test_own_code_reaches_the_workers(code, owner, tested):
    Path("mine.py").write_text(
        CODE + "\nimport torch\nclass Net(torch.nn.Sequential): pass\ndef net(): return Net(*make())"
    )
    torch.save(owner.model.state_dict(), "w.pt")
    result = mootcourt.transfer("py:mine:net:w.pt", tested, bits=8, attacks="fgsm", images=20, jobs=2)
    assert result.clean_accuracy[1] > 0.6


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("py:mine", "py:MODULE:FUNCTION"),
        ("py:absent:make", "No module named 'absent'"),
        ("py:mine:broken", "KeyError: 'inside'"),
        ("py:mine:make:other.pt", "does not fit the model.*Missing key"),
        ("py:mine:make:evil.pt", "could run code"),
        ("py:mine:make:script.pt", "could run code"),
        *((name, "can run code.*torch.onnx.export") for name in ("evil.pt", "evil.pkl", "evil.PT2", "script.pt")),
        ("evil.onnx", "cannot read"),
        ("evil.tflite", "does not start like a LiteRT file"),
        ("folder", "no model.safetensors"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_nothing_in_a_file_is_ever_run(model, cause, code, tested):
    mark = Path("ran").absolute()
    for name in ("evil.pkl", "evil.PT2", "evil.onnx", "evil.tflite"):
        Path(name).write_bytes(pickle.dumps(Payload(mark)))
    Path("folder").mkdir()
    Path("folder/config.json").write_text('{"model_type": "resnet"}')
    for name in ("evil.pt", "folder/pytorch_model.bin"):
        torch.save({"weight": Payload(mark)}, name)
    torch.save({"weight": torch.ones(2)}, "other.pt")
    torch.jit.script(torch.nn.ReLU()).save("script.pt")
    with pytest.raises(InputError, match=cause):
        mootcourt.inspect(model, tested)
    assert not mark.exists()


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_hub_models_get_the_pixels_that_their_own_processor_makes(name, shared):
    from transformers import AutoModelForImageClassification
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    try:
        folder = hub.download(name)
    except InputError:
        needs(False, "the Hugging Face hub")
    files, labels = zip(
        *(line.split(",") for line in (shared / "data/photos/labels.csv").read_text().split()[1:4]), strict=True
    )
    opened, pictures = (
        open_model(f"hf:{name}"),
        [Image.open(shared / "data/photos" / file).convert("RGB") for file in files],
    )
    listing = list_dataset(shared / "data/photos")
    listing = type(listing)(**{**vars(listing), "labels": listing.labels[:3], "is_test": listing.is_test[:3]})
    loaded = load_for([opened], listing, torch.arange(3))
    inputs = AutoImageProcessor.from_pretrained(folder, backend="pil")(pictures, return_tensors="pt")
    with torch.no_grad():
        expected = AutoModelForImageClassification.from_pretrained(folder)(**inputs).logits
    found = real_logits(loaded.models[0].model, loaded.dataset.data.images, Engine())
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert loaded.dataset.data.labels.tolist() == [*map(int, labels)]
    assert found.argmax(1)[0] == int(labels[0])
    assert loaded.models[0].facts.access[-1] == "layers"


@pytest.fixture
def tiny_vit(tmp_path):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(**sizes, image_size=16, patch_size=8, id2label={0: "tabby, tabby cat", 1: "Dog"})
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
    settings = {
        "image_processor_type": "ViTImageProcessor",
        "size": 16,
        "image_mean": [0.4] * 3,
        "image_std": [0.2] * 3,
    }
    (tmp_path / "vit/preprocessor_config.json").write_text(json.dumps(settings))
    return tmp_path / "vit"


def test_a_hub_folder_becomes_an_onnx_file_with_the_same_gradients(tiny_vit):
    images = np.random.default_rng(0).integers(0, 256, (6, 20, 24), dtype=np.uint8)
    loaded = load_for([open_model(tiny_vit)], list_dataset((images, ["dog", "Tabby_cat"] * 3)), torch.arange(6))
    (original,), data = loaded.models, loaded.dataset.data
    assert (data.shape, data.labels.tolist(), original.facts.std) == ((3, 16, 16), [1, 0] * 3, [0.2] * 3)
    exported, inputs = as_onnx(original, loaded.probe), to_floats(data.images).requires_grad_()
    assert exported.facts.no_gradients_because is None
    ours, theirs = (torch.autograd.grad(each.model(inputs)[:, 0].sum(), inputs)[0] for each in (exported, original))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("file", ["config.json", "preprocessor_config.json"])
def test_code_in_a_hub_folder_is_never_run(file, tiny_vit, tmp_path):
    (tiny_vit / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    kinds = dict.fromkeys(["AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor"], "evil.Thing")
    settings = json.loads((tiny_vit / file).read_text()) | {"auto_map": kinds}
    (tiny_vit / file).write_text(json.dumps(settings))
    assert mootcourt.inspect(tiny_vit).classes == 2
    (tiny_vit / file).write_text(json.dumps(settings | {"model_type": "evil", "image_processor_type": "Thing"}))
    with pytest.raises(InputError, match="code"):
        mootcourt.inspect(tiny_vit)
    assert not (tmp_path / "ran").exists()


def dense(path, change=lambda tensor: None):
    nodes = [helper.make_node("Flatten", ["x"], ["f"]), helper.make_node("MatMul", ["f", "w"], ["y"])]
    model = graph_of(nodes, {"w": floats(240, 3)})
    change(model.graph.initializer[0])
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def outside(location, **place):
    def change(tensor):
        onnx.external_data_helper.set_external_data(tensor, location, **place)
        tensor.ClearField("raw_data")

    return change


def test_external_weights_beside_the_model_are_read_and_digested(tmp_path):
    path, digests = dense(tmp_path / "m.onnx", outside("m.data")), set()
    for factor in (1, 2):
        (tmp_path / "m.data").write_bytes((factor * floats(240, 3)).tobytes())
        digests.add((opened := open_model(path)).digest)
        np.testing.assert_allclose(
            opened.runtime(torch.ones(1, 3, 8, 10))[0], factor * floats(240, 3).sum(0), rtol=1e-5
        )
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (outside("../secret"), "only plain files in the model's own folder"),
        (outside("/secret"), "only plain files"),
        (outside("link"), "only plain files"),
        (outside("absent"), "not beside it"),
        (outside("short"), "claims more bytes than short holds"),
        (outside("short", offset=2**40, length=4), "claims more bytes"),
        (lambda tensor: tensor.dims.append(1000), "claims 720,000 values, more than m.onnx holds"),
        (lambda tensor: tensor.dims.append(2**40), "all together may take 2 GiB"),
    ],
)
def test_tensors_that_reach_outside_or_overclaim_are_refused(change, cause, tmp_path):
    path = dense(tmp_path / "model/m.onnx", change)
    (tmp_path / "secret").write_bytes(floats(240, 3).tobytes())
    path.with_name("link").symlink_to(tmp_path / "secret")
    path.with_name("short").write_bytes(b"1234")
    with pytest.raises(InputError, match=cause):
        open_model(path)


def test_a_tensor_in_an_attribute_cannot_reach_outside_either(tmp_path):
    outside("../secret")(tensor := onnx.numpy_helper.from_array(floats(10), "c"))
    nodes = [helper.make_node("Constant", [], ["c"], value=tensor), helper.make_node("Add", ["x", "c"], ["y"])]
    onnx.save(graph_of(nodes, {}), tmp_path / "m.onnx")
    with pytest.raises(InputError, match="only plain files"):
        open_model(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("shape", "cause"), [(("n", 3, 90_000, 90_000), "at most 4096 pixels"), (("n", 5, 8, 10), "not grey or RGB")]
)
def test_inputs_that_are_not_images_are_refused(shape, cause, tmp_path):
    onnx.save(graph_of([helper.make_node("GlobalMaxPool", ["x"], ["y"])], {}, shape), tmp_path / "m.onnx")
    with pytest.raises(InputError, match=cause):
        mootcourt.inspect(tmp_path / "m.onnx")


def test_a_file_that_never_finishes_is_refused(tmp_path, monkeypatch):
    def value(name, kind):
        return helper.make_tensor_value_info(name, kind, None)

    kinds, steps = (
        onnx.TensorProto,
        [helper.make_node("Neg", ["a"], ["b"]), helper.make_node("Identity", ["go"], ["on"])],
    )
    counter, go = (helper.make_tensor_value_info(*each, []) for each in (("i", kinds.INT64), ("go", kinds.BOOL)))
    body = helper.make_graph(
        steps, "body", [counter, go, value("a", kinds.FLOAT)], [value("on", kinds.BOOL), value("b", kinds.FLOAT)]
    )
    loop = helper.make_node("Loop", ["n", "yes", "x"], ["y"], body=body)
    onnx.save(graph_of([loop], {"n": 2**62, "yes": True}), tmp_path / "m.onnx")
    monkeypatch.setattr(rehearsal, "SECONDS", 1)
    with pytest.raises(InputError, match="takes it over 1 s"):
        open_model(tmp_path / "m.onnx")


def test_custom_litert_operators_are_refused(tmp_path):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model, builder = schema.ModelT.InitFromPackedBuf(LITERT[0].read_bytes()), flatbuffers.Builder()
    code = model.operatorCodes[0]
    code.customCode, code.builtinCode, code.deprecatedBuiltinCode = "FlexReadFile", 32, 32
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "m.tflite").write_bytes(builder.Output())
    with pytest.raises(InputError, match="custom operator FlexReadFile"):
        open_model(tmp_path / "m.tflite")


@pytest.fixture(scope="module")
def whole_files(owner, tmp_path_factory):
    path = zoo.export(owner.peers[0], torch.rand(2, 1, 28, 28), tmp_path_factory.mktemp("whole") / "m.onnx")
    return {".onnx": path.read_bytes(), ".tflite": LITERT[0].with_stem("vgg-int8").read_bytes()}


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
@settings(max_examples=25)
@given(share=st.floats(0, 0.999), at=st.integers(-600, 600), change=st.integers(0, 255))
def test_damage_gives_one_line_or_a_model_never_a_crash(suffix, share, at, change, whole_files, tmp_path_factory):
    content, path = bytearray(whole_files[suffix]), tmp_path_factory.mktemp("damaged") / f"m{suffix}"
    content[at] ^= change  # Both formats keep their structure at their ends.
    path.write_bytes(content if change else content[: int(share * len(content))])
    try:
        outcome = mootcourt.inspect(path).classes > 0 and change
    except (InputError, UnmeasurableError) as error:
        outcome = "\n" not in str(error)
    assert outcome
