import os
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch import nn

from mootcourt.attacks.ifgsm import Steps
from mootcourt.data.dataset import open_dataset
from mootcourt.data.splits import split
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.ownership.claims import Owner
from mootcourt.ownership.forging import Attack
from mootcourt.studies.audit import presets

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).parents[2] / "shared"
_AWS = {
    "ACCESS_KEY_ID": "dummy",
    "SECRET_ACCESS_KEY": "dummy",
    "DEFAULT_REGION": "us-east-1",
    "EC2_METADATA_DISABLED": "true",
    "ENDPOINT_URL": "http://127.0.0.1:9",
    "CONFIG_FILE": os.devnull,
    "SHARED_CREDENTIALS_FILE": os.devnull,
}


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOOTCOURT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_real_aws():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in _AWS.items():
            patch.setenv(f"AWS_{name}", value)
        yield


@pytest.fixture(scope="session")
def tiny_preset():
    short = Recipe(epochs=2, rate=0.05, batch_size=32)
    tiny = replace(
        presets.QUICK,
        peers=("lenet-small",),
        suspects=("nin-small", "inception-small"),
        judge_peers=("lenet-small",),
        judge_independents=("lenet-small",),
        trial=("lenet-small",),
        training=replace(short, epochs=5),
        tuning=short,
        thefts=(replace(short, rate=0.01),),
        widths={"post-training": (8, 2), "DoReFa": (4,)},
        triggers=20,
        attack=Attack(candidates=30, steps=Steps(count=4, size=0.4)),
        sweep=(4,),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(presets.PRESETS, "tiny", tiny)
        yield tiny


@pytest.fixture(scope="module")
def short_seals():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mootcourt.court.schemes.EPOCHS", 1)
        patch.setattr("mootcourt.court.schemes.QUERIES", 3000)
        patch.setattr("mootcourt.court.workshop._GUIDES", ("vgg-small",))
        patch.setattr("mootcourt.studies.audit.exercises.opponents._SALTS", 16)
        yield


def needs(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared():
    needs(SHARED.is_dir(), "the data sets in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def sample():
    return open_dataset(None).data


@pytest.fixture(scope="session")
def parts(sample):
    return split(sample, {"owner": 5, "unseen": 2, "innocent": 5, "test": 2}, 1, limit=4200)


def _trained(architecture, data, seed, epochs=6):
    return train_new(architecture, data, Recipe(epochs=epochs, batch_size=64), Engine(), seed)


@pytest.fixture(scope="session")
def owner(parts):
    data = parts["owner"]
    return Owner(
        model=_trained("vgg-small", data, 1, epochs=12),
        data=data,
        unseen=parts["unseen"],
        peers=[_trained("lenet-small", data, 2), _trained("nin-small", data, 3)],
        queries=data,
        triggers=50,
        tuning=Recipe(epochs=1, rate=0.05, batch_size=64, least_steps=160),
        engine=Engine(),
        seed=4,
    )


@pytest.fixture(scope="session")
def innocent(parts):
    """Shares neither architecture, images nor seed with `owner`."""
    return _trained("inception-small", parts["innocent"], 5)


@pytest.fixture(scope="session")
def tested(parts):
    """Images and labels that no model here has learnt."""
    return parts["test"].images, parts["test"].labels


@pytest.fixture
def linear():
    """Makes a classifier whose logits are `weights @ pixels + bias`."""

    def make(weights, bias=None):
        layer = nn.Linear(weights[0].numel(), len(weights))
        layer.weight.data = weights.flatten(1).clone()
        layer.bias.data = torch.zeros(len(weights)) if bias is None else torch.as_tensor(bias, dtype=torch.float32)
        return nn.Sequential(nn.Flatten(), layer)

    return make
