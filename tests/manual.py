"""Runs each command in the manual as it is written, with small presets and on small files. `make docs-check` does it.

Left out are the league, the cluster and the registry, which have tests of their own, and the long runs in results.md.
"""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from test_docs import PAGES, commands_in
from typer.testing import CliRunner

import mootcourt
from mootcourt.cli.main import app
from mootcourt.data.dataset import open_dataset
from mootcourt.studies.audit import presets as audits
from mootcourt.studies.transfer import presets as transfers

RUN = [page for page in PAGES if commands_in(page) and page.stem not in ("league", "results", "scale")]
MODELS = {"model.tflite": "pretrainedResnet.tflite", "model-int8.tflite": "pretrainedResnet_quant.tflite"}


def as_folders(folder, data):
    for number, (image, label) in enumerate(zip(data.images, data.labels, strict=True)):
        (place := folder / str(int(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy()).save(place / f"{number}.png")
    return folder


@pytest.fixture(autouse=True)
def small_presets(tiny_preset, short_seals, monkeypatch):
    quick = replace(transfers.PRESETS["quick"], max_training_images=1500, max_test_images=300, images=8, least_steps=60)
    monkeypatch.setitem(transfers.PRESETS, "quick", replace(quick, epochs=1, attacks=("fgsm", "pgd")))
    for name in ("quick", "standard"):
        monkeypatch.setitem(audits.PRESETS, name, tiny_preset)
    monkeypatch.setattr("mootcourt.court.panel._ARCHITECTURES", ["lenet-small"])
    monkeypatch.setattr("mootcourt.court.fingerprint._SURROGATES", ["lenet-small"])
    monkeypatch.setattr("mootcourt.court.fingerprint.IMAGES", 40)
    monkeypatch.setattr("mootcourt.api.options.default_workers", lambda device: 1)


def stage(text, sample, shared):
    """Makes the files that a page's commands take for granted."""
    order = torch.Generator().manual_seed(0)
    if "model.tflite" in text:
        for name, source in MODELS.items():
            shutil.copy(shared / "models" / source, name)
        shutil.copytree(shared / "data/photos", "photos")
        images = open_dataset(shared / "data/cifar10-jpeg/test-00000-of-00001.parquet").data.sample(1200, order)
    elif "judges-images" in text:
        images = (shuffled := sample.sample(len(sample), order))[:3000]
        as_folders(Path("judges-images"), shuffled[3000:6000])
    else:
        images = sample[torch.isin(sample.labels, torch.tensor([1, 4, 8]))].sample(900, order)
    as_folders(Path("my-images"), images)
    for name in {*re.findall(r"(?<!--out )(?<!--deploy )\b(\w+\.onnx)", text)} - {*re.findall(r"--out (\S+)", text)}:
        mootcourt.train("lenet-small", epochs=2, seed=len(name), out=name)
    if "b.tflite" in text:
        shutil.copy(shared / "models" / MODELS["model-int8.tflite"], "b.tflite")


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.stem)
def test_the_commands_run(page, sample, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [each for each in commands_in(page) if each[0] != "serve"]
    stage("\n".join(map(shlex.join, commands)), sample, shared)
    for command in commands:
        done = CliRunner().invoke(app, command, catch_exceptions=False)
        # A gate may fail, and a comparison may be inconclusive.
        allowed = (0, 1) if "--fail-under" in command else (0, 3) if command[0] == "compare" else (0,)
        assert done.exit_code in allowed, (command, done.output)
        assert "--out" not in command or Path(command[command.index("--out") + 1]).exists()
