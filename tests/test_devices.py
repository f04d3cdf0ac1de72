"""Attacks, studies and the court on CUDA: a real device where there is one, and otherwise a stand-in."""

import copy
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
import zoo
from pretend_cuda import pretend_cuda
from torch import nn

import mootcourt
from mootcourt.attacks.catalogue import FUNCTIONS
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.studies.audit import presets

pytestmark = pytest.mark.filterwarnings("ignore:.*CUDA is not available")  # autocast's
MEAN = torch.full((1, 1, 1), 0.25)


@pytest.fixture(autouse=True)
def cuda():
    with nullcontext() if torch.cuda.is_available() else pretend_cuda() as stand_in:
        yield stand_in
    assert not stand_in or (stand_in.calls and not stand_in.refusals)


@pytest.fixture(scope="module")
def data(sample):
    chosen = sample[torch.isin(sample.labels, torch.tensor([1, 4, 8]))].without_empty_classes()
    return chosen.sample(1500, torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model(data):
    return train_new("lenet-small", data, Recipe(epochs=3, batch_size=32, rate=0.05), Engine(), 0)


class Centred(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.mean = copy.deepcopy(model), MEAN.clone()  # not a buffer

    def forward(self, images):
        return self.model(images - self.mean + 0.25)


class CentredByAGlobal(Centred):
    def forward(self, images):
        return self.model(images - MEAN + 0.25)


class WithZerosOfTheBatchsSize(Centred):
    def forward(self, images):
        return self.model(images) + torch.zeros(images.shape[0], 3)


def attacked(model, data, attack="fgsm", **options):
    return mootcourt.attack(model, (data.images, data.labels), attack, limit=8, precision="fp32", **options)


def test_the_stand_in_refuses_what_cuda_does(cuda):
    here, there = torch.ones(2), torch.ones(2, device="cuda")
    assert (there[here.long()] * here.sum()).is_cuda
    assert not there.cpu().is_cuda
    for wrong in (lambda: here + there, lambda: here[there.long()], there.numpy, lambda: nn.Linear(2, 1)(there)):
        with pytest.raises((RuntimeError, TypeError)):
            wrong()
    if cuda:
        cuda.refusals.clear()


def test_gradients_are_those_of_the_cpu(model, data):
    images, labels = data.images[:16], data.labels[:16]
    found, expected = (
        mootcourt.accelerate(model, images, device=device, precision=precision).cross_entropy_gradient(images, labels)
        for device, precision in (("cuda", "auto"), ("cpu", "fp32"))
    )
    assert torch.cosine_similarity(found.flatten(), expected.flatten(), 0) > 0.85


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_attack_does_as_well_as_on_the_cpu(name, model, data):
    settings = {"hopskipjump": {"steps": 1}, "square": {"steps": 20}, "boundary": {"steps": 20}}.get(name, {})
    found, expected = (attacked(model, data, name, device=device, **settings) for device in ("auto", "cpu"))
    assert found.engine["device"] == "cuda"
    assert found.succeeded == pytest.approx(expected.succeeded, abs=1)


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_model_and_images_that_are_there_already_stay_there(device, model, data):
    own = Centred(model).cuda()
    own.mean, there = own.mean.cuda(), replace(data, images=data.images.cuda() / 255, labels=data.labels.cuda())
    assert attacked(own, there, device=device).succeeded == attacked(model, data, device="cpu").succeeded
    assert mootcourt.accelerate(own, there.images[:8], device=device).logits(there.images[:8]).is_cuda
    assert all(each.is_cuda for each in (own.mean, *own.parameters()))


def test_a_plain_attribute_moves_with_its_model(model, data):
    assert attacked(Centred(model), data).engine["device"] == "cuda"


def test_a_file_may_make_tensors_from_sizes(model, data, tmp_path):
    path = zoo.export(WithZerosOfTheBatchsSize(model), torch.rand(2, 1, 28, 28), tmp_path / "m.onnx")
    assert attacked(path, data).engine["device"] == "cuda"


@pytest.mark.filterwarnings("ignore:.*(torch.ao.quantization|quantized tensor|an autograd kernel)")
@pytest.mark.parametrize("kind", ["global", "integer kernels"])
def test_a_model_that_runs_only_on_a_cpu_keeps_the_work_there(kind, model, data, cuda):
    own = CentredByAGlobal(model) if kind == "global" else torch.ao.quantization.quantize_dynamic(model)
    options = {"attacks": "fgsm", "images": 8, "matrices_only": True, "jobs": 1}
    found = mootcourt.transfer([model, own], (data.images, data.labels), **options)
    assert found.engine["device"] == "cpu"
    assert found.clean_accuracy[1] == pytest.approx(found.clean_accuracy[0], abs=0.1)
    if cuda:
        cuda.refusals.clear()


def test_the_transfer_study_trains_and_explains(data):
    options = {"arch": "lenet-small", "bits": 4, "attacks": "fgsm,mi-di", "epochs": 2, "images": 8}
    found = mootcourt.transfer(data=(data.images, data.labels), **options)
    assert found.engine["device"] == "cuda"
    assert found.clean_accuracy[0] > 0.8


def test_the_audit_hears_the_papers_schemes(data, tiny_preset, monkeypatch):
    small = {
        "source": "lenet-small",
        "suspects": ("lenet-small",),
        "sweep": (),
        "training": tiny_preset.tuning.times(2),
    }
    monkeypatch.setitem(presets.PRESETS, "tiny", replace(tiny_preset, **small))
    found = mootcourt.audit((data.images, data.labels), preset="tiny", precision="fp32")
    assert found.engine["device"] == "cuda"
    assert list(found.schemes) == list(presets.PAPER_SCHEMES)


def test_an_owner_seals_in_its_own_loop_and_wins(model, data, tmp_path):
    mootcourt.keygen(tmp_path / "key")
    own, images, labels = Centred(model).cuda(), data.images.cuda(), data.labels.cuda()
    own.mean = own.mean.cuda()
    seal = mootcourt.seal(own, (images, labels), tmp_path / "key", scheme="triggers")
    optimiser = torch.optim.Adam(own.parameters(), 2e-3)
    for batch, truth in [*zip((images / 255).split(64), labels.split(64), strict=True)] * 12:
        optimiser.zero_grad()
        seal.loss(own, batch, truth).backward()
        optimiser.step()
    seal.finish(own, out=tmp_path / "private", deploy=tmp_path / "marked.onnx")
    mootcourt.disclose(tmp_path / "private", out=tmp_path / "evidence")
    assert mootcourt.judge(tmp_path / "evidence", own, (images, labels)).outcome == "derived"
