"""The papers' own networks and recipes, for a step each, on a little data in each set's real layout."""

import io
import tarfile
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch
from PIL import Image
from servers import Faces, serving

import mootcourt
from mootcourt.crypto.digest import digest
from mootcourt.engine.recipes import recipe_for
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.models.architectures import build
from mootcourt.ownership.claims import Owner
from mootcourt.ownership.forging import Forger
from mootcourt.studies.audit.plan import Plan
from mootcourt.studies.audit.presets import PAPER
from mootcourt.studies.transfer import presets

RNG = np.random.default_rng(0)


class PlannedError(Exception):
    pass


@pytest.fixture
def planned(monkeypatch):
    """Runs `audit --preset paper` up to its first job, and gives the plan."""

    def stop(material, preset, scope, settings, refused, engine, runner):
        raise PlannedError(Plan(material.parts[0], preset, scope, engine, 0, material.guests), refused)

    def plan(data, **options):
        with pytest.raises(PlannedError) as stopped:
            mootcourt.audit(data, preset="paper", **options)
        return stopped.value.args

    api = import_module("mootcourt.api.audit")
    for name, stand_in in {"run": stop, "study_engine": lambda *_: Engine(), "build": lambda *_: None}.items():
        monkeypatch.setattr(api, name, stand_in)
    return plan


def picture(path, size, level=128):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(RNG.integers(level - 20, level + 20, (6, 6, 3), np.uint8)).resize(size).save(path)


def one_step_of_each_recipe(plan):
    preset, data = plan.preset, plan.parts["accuser"][:2]
    source, *_ = (
        train_new(architecture, data, replace(preset.training, epochs=1), Engine(), 0)
        for architecture in (preset.source, *preset.suspects)
    )
    holdings = replace(
        plan.accuser.holdings, data=data, unseen=data, triggers=2, tuning=replace(preset.tuning, epochs=1)
    )
    owner = Owner(**vars(holdings), model=source, peers=[], seed=0)
    assert digest(preset.schemes["adi"].mark(owner).deployed) != digest(source)
    attack = replace(preset.attack, candidates=2, steps=replace(preset.attack.steps, count=1))
    forgery = preset.schemes["adi"].forge(Forger(owner, attack, 16 / 255))
    assert (forgery.claim.evidence.images.int() - forgery.originals).abs().max() == 2


def test_cifars_binary_archive_gets_wide_resnets(planned, tmp_path):
    with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name in ("data_batch_1.bin", "test_batch.bin"):
            records = RNG.integers(0, 256, (350, 3073), np.uint8)
            records[:, 0] = np.arange(350) % 10
            (member := tarfile.TarInfo(f"cifar-10-batches-bin/{name}")).size = records.size
            archive.addfile(member, io.BytesIO(records.tobytes()))
    plan, _ = planned(tmp_path / "cifar-10-binary.tar.gz")
    assert [model.architecture for model in (plan.accuser.source, *plan.accuser.peers, *plan.unrelated)] == [
        "wrn-28-10"
    ] * 11 + ["resnet34"]
    one_step_of_each_recipe(plan)


def test_imagenets_folders_are_narrowed_to_the_papers_ten_classes(planned, tmp_path):
    for name in (*PAPER.only_classes, "n01440764"):
        for number in range(61):
            picture(tmp_path / ("train" if number else "val") / name / f"{name}_{number}.JPEG", (80, 72))
    plan, _ = planned(tmp_path)
    assert plan.parts["test"].classes == PAPER.only_classes
    assert (plan.preset.source, plan.preset.suspects, plan.preset.training.rate) == ("resnet18", ("vgg13",), 0.01)
    one_step_of_each_recipe(plan)


def test_celeba_against_a_remote_suspect(planned, tmp_path, monkeypatch):
    names = [f"{number:06}.jpg" for number in range(620)]
    for number, name in enumerate(names):
        picture(tmp_path / "img_align_celeba" / name, (89, 109), 100 + 56 * (number % 2))
    rows = "".join(f"{name} -1 {2 * (number % 2) - 1}\n" for number, name in enumerate(names))
    (tmp_path / "list_attr_celeba.txt").write_text(f"620\nBald Male\n{rows}")
    with serving(Faces(lambda pixels: 0.9 if pixels.mean() > 128 else 0.1)) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        plan, refused = planned(tmp_path, suspects="rekognition:gender")
    assert (list(refused), list(plan.schemes)[-1]) == (["di"], "di-blind-walk")
    assert (plan.preset.training.epochs, plan.schemes["jia"].scheme.kappa) == (10, 0.23)
    assert all(each.accusations[0].forged.hearing.asks_a_server for each in plan.schemes.values())
    one_step_of_each_recipe(plan)


@pytest.mark.parametrize("architecture", [name for group in presets.PRESETS["paper"].architectures for name in group])
def test_the_seven_networks_take_a_step_at_seven_widths(architecture, sample):
    data = sample[::6000]
    if not architecture.startswith("mnist"):
        data = replace(data, images=torch.nn.functional.pad(data.images, (2,) * 4).repeat(1, 3, 1, 1))
    recipe = replace(recipe_for(architecture, data.shape, len(data)), epochs=1)
    for bits in (None, *presets.TRAINED_BITS):
        before = list(build(architecture, data.shape, 10, 0, bits).parameters())[-1]
        after = list(train_new(architecture, data, recipe, Engine(), 0, bits).parameters())[-1]
        assert after.isfinite().all()
        assert not torch.equal(before, after)
