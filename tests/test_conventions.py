"""Finding and stating how a model takes its images and orders its classes."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
import torch
import zoo
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from zoo import Apply

import mootcourt
from mootcourt import InputError, Model, UnmeasurableError
from mootcourt.engine.scoring import accuracy
from mootcourt.engine.settings import Engine
from mootcourt.models.card import Card
from mootcourt.models.classes import positions
from mootcourt.models.export import to_onnx


@pytest.fixture
def file(owner, tmp_path):
    """The owner's model in a file whose input needs `undo` to become [0,1], and whose logits go through `finish`."""

    def make(undo=lambda x: x, shape=(1, 28, 28), finish=lambda x: x, dtype=torch.float32, name="m.onnx"):
        model = nn.Sequential(Apply(undo), owner.model, Apply(finish))
        return zoo.export(model, torch.ones(2, *shape, dtype=dtype), tmp_path / name)

    return make


@pytest.fixture(scope="module")
def expected(owner, parts):
    return accuracy(owner.model, parts["test"], Engine())


@pytest.mark.parametrize(
    ("how", "facts"),
    [
        ({"undo": lambda x: x / 255}, {"range": [0, 255], "convention_from": "a search"}),
        (
            {"undo": lambda x: x.permute(0, 3, 1, 2) / 2 + 0.5, "shape": (28, 28, 1)},
            {"range": [-1, 1], "layout": "NHWC"},
        ),
        ({"undo": lambda x: x.reshape(-1, 1, 28, 28), "shape": (784,)}, {"range": [0, 1], "shape": [1, 28, 28]}),
        (
            {"undo": lambda x: x[:, None] / 255, "shape": (28, 28), "dtype": torch.uint8},
            {"convention_from": "the model"},
        ),
        ({"undo": lambda x: x.mean(1, keepdim=True), "shape": (3, 28, 28)}, {"shape": [3, 28, 28], "range": [0, 1]}),
        ({"finish": lambda x: x.softmax(1)}, {"output": "probabilities"}),
        ({"finish": lambda x: (x.argmax(1), x.log_softmax(1))}, {"output": "logits"}),
    ],
    ids=["bytes", "Keras", "flat", "uint8", "colour", "softmax", "two outputs"],
)
def test_the_convention_is_found(how, facts, file, tested, expected):
    found = mootcourt.inspect(file(**how), tested)
    assert {key: vars(found.given[0])[key] for key in facts} == facts
    assert (found.clean_accuracy, found.agreement, found.access[-1]) == (expected, 1, "layers")


def test_a_file_that_only_gives_labels_works(file, tested, expected):
    path = file(finish=lambda x: x.argmax(1))
    assert mootcourt.inspect(path, tested).clean_accuracy == expected
    result = mootcourt.attack(path, tested, "pgd", eps=0.2, limit=20)
    assert result.succeeded == result.attempted > 10


def test_a_wrong_convention_is_near_chance_and_a_card_or_an_option_mends_it(file, tested, expected):
    path = file(lambda x: (x - 1000) / 10)
    assert mootcourt.inspect(path, tested).near_chance
    for study in (mootcourt.attack, mootcourt.transfer, lambda model, data: mootcourt.audit(data, suspects=model)):
        with pytest.raises(UnmeasurableError, match="near chance"):
            study(path, tested)
    path.with_name("m.onnx.toml").write_text("\ufeff# mine\r\nRange = [1000, 1010]\r\n")
    found = mootcourt.inspect(path, tested)
    assert (found.clean_accuracy, found.given[0].convention_from) == (expected, "m.onnx.toml")
    assert mootcourt.inspect(Model(path, range="0,1"), tested).near_chance
    assert mootcourt.inspect(Model(path, range=(0, 1), mean=-100, std=0.1), tested).clean_accuracy == expected


def test_the_command_takes_the_options_and_writes_its_keys(file, tmp_path):
    path = file(lambda x: x / 4 + 0.5, name="<b>m.onnx")
    (tmp_path / "names.txt").write_text("\n".join(mootcourt.data.dataset.open_dataset(None).data.classes) + "\n\n")
    arguments = [
        "--data",
        mootcourt.data.dataset.SAMPLE,
        "--mean",
        "0.5",
        "--std",
        ".25",
        "--classes",
        "names.txt",
        "--out",
        "out",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "mootcourt", "inspect", path, *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "NCHW, RGB, range 0,1, mean 0.5, std 0.25 (from the options)" in done.stdout, done.stderr
    saved = json.loads((tmp_path / "out/result.json").read_text())
    assert (saved["classes"], saved["access"][-1], saved["clean_accuracy"] > 0.7) == (10, "layers", True)
    assert "<b>m" not in (tmp_path / "out/report.html").read_text()


def test_without_images_nothing_is_guessed(file, tmp_path):
    found = mootcourt.inspect(file(), out=tmp_path / "out")
    assert (found.clean_accuracy, found.classes, found.given[0].convention_from) == (None, 10, None)


def test_models_of_other_sizes_and_class_orders_meet_in_one_study(file, owner, tested, expected, tmp_path):
    (tmp_path / "named.onnx").write_bytes(to_onnx(owner.model, owner.data.shape, owner.data.classes))
    larger = file(lambda x: x[:, :, ::3, ::3].roll(0, 1), (1, 84, 84), finish=lambda x: x.flip(1))
    models = [tmp_path / "named.onnx", Model(larger, classes=owner.data.classes[::-1]), file(name="unnamed.onnx")]
    named = tested[0], [owner.data.classes[label].lower() for label in tested[1]]
    result = mootcourt.transfer(models, named, attacks="fgsm", images=30, jobs=1)
    assert result.clean_accuracy == [expected, pytest.approx(expected, abs=0.1), expected]
    assert result.gradient_cosine[0][1] > 0.3


@pytest.mark.parametrize(
    ("present", "names", "found"),
    [
        (["Sea_Lion", "cafe\u0301"], ["CAFÉ", "x", "sea lion"], [2, 0]),
        (["tiger", "Panthera tigris", "tiger cat"], ["tiger cat", "tiger, Panthera tigris"], [1, 1, 0]),
        (["2", "0"], ["a", "b", "c"], [2, 0]),
        (["2", "0"], ["2", "1", "0"], [0, 2]),
        (["b"], [], [1]),
        (["crane"], ["crane, bird", "crane, machine"], "could be output 0 or 1"),
        (["a", "z"], ["a", "b", "c"], "has no class 'z'"),
    ],
)
def test_classes_match_by_name_then_number_then_order(present, names, found):
    arguments = present, ["a", "b", "c"], names, len(names) or 3, "m"
    if isinstance(found, str):
        with pytest.raises(InputError, match=found):
            positions(*arguments)
    else:
        assert positions(*arguments) == found


@pytest.mark.parametrize(
    ("key", "spellings", "value"),
    [
        ("range", ["0,255", "0-255", "0..255", "[0, 255]", (0, 255.0), "0 255"], (0, 255)),
        ("range", ["-1,1", "-1..1", "(-1; 1)"], (-1, 1)),
        ("mean", ["0.5,.4,3e-1", [0.5, 0.4, 0.3]], (0.5, 0.4, 0.3)),
        ("size", ["160x120", "160 × 120", (160, 120)], (160, 120)),
        ("Channel-Order", ["bgr", " BGR"], "BGR"),
    ],
)
def test_settings_as_people_type_them(key, spellings, value):
    assert {getattr(Card.of(**{key: each}), key.lower().replace("-", "_")) for each in spellings} == {value}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mean = '0,5'", "cannot read the mean '0,5'"),
        ("std = 0", "above 0"),
        ("meen = 1", "did you mean 'mean'"),
        ("range = 0, 255", "cannot read .*toml.*line 1"),
        ("size = 32", "fixed input size"),
        ("classes = ['a', 'b']", "10 outputs, but 2 class names"),
        ("classes = '../../names.txt'", "cannot read"),
        ("mean = [1, 2, 3]", "one number each"),
        ("layout = 'NHWC'", "not NHWC images"),
    ],
)
def test_a_bad_card_names_its_cause(text, cause, file, tested):
    (path := file()).with_name("m.onnx.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        mootcourt.inspect(path, tested)


@given(
    st.sampled_from(["range", "mean", "std", "size", "layout", "batch", "timeout", "classes"]),
    st.text("0123456789.,-ex []", max_size=9) | st.floats() | st.lists(st.floats(), max_size=3),
)
def test_any_setting_is_refused_or_finite(key, value):
    with suppress(InputError):
        found = getattr(Card.of(**{key: value}), key)
        assert key == "classes" or torch.tensor(found, dtype=torch.float64).isfinite().all()
