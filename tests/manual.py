"""Runs each command in the manual as it is written, with small presets and on small files. `make docs-check` does it.

Only the two lines that start Dask under Slurm are left out.
"""

import copy
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from PIL import Image
from test_docs import DOCS, PAGES, commands_in
from typer.testing import CliRunner

import mootcourt
from mootcourt.cli.main import app
from mootcourt.data.dataset import open_dataset
from mootcourt.studies.audit import league
from mootcourt.studies.audit import presets as audits
from mootcourt.studies.transfer import presets as transfers

# The longest go first. Each worker is dealt two neighbours to begin with, so a short page parts them.
FIRST = {"results": 0, "attacks": 1, "league": 2}
RUN = sorted(filter(commands_in, PAGES), key=lambda page: FIRST.get(page.stem, len(FIRST)))
PORTS = {"serve": 8750, "scheduler": 8786}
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
    paper = transfers.PRESETS["paper"]
    brief = {"cw": {"steps": 2, "searches": 1}, "uap": {"steps": 1}, "boundary": {"steps": 4}, "mi-di": {"steps": 2}}
    settings = tuple(each | brief | {"jsma": {"gamma": 0.005}} for each in paper.settings)
    monkeypatch.setitem(transfers.PRESETS, "paper", replace(paper, settings=settings))
    monkeypatch.setattr(league, "ALL_THEFTS", {name: league.ALL_THEFTS[name] for name in ("FTAL", "pruning", "JPEG")})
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
    if "cifar10-jpeg" in text:
        Path("cifar10-jpeg").symlink_to("my-images")
        as_folders(Path("mnist"), images[:240])
    if "scheduler.json" in text:
        Path("scheduler.json").write_text(json.dumps({"address": f"tcp://127.0.0.1:{PORTS['scheduler']}"}))
    for name in {*re.findall(r"(?<!--out )(?<!--deploy )\b(\w+\.onnx)", text)} - {*re.findall(r"--out (\S+)", text)}:
        mootcourt.train("lenet-small", epochs=2, seed=len(name), out=name)
    if "b.tflite" in text:
        shutil.copy(shared / "models" / MODELS["model-int8.tflite"], "b.tflite")


@contextmanager
def in_background(program, *arguments):
    with psutil.Popen([Path(sys.executable).with_name(program), *arguments]) as process:
        try:
            while port := PORTS.get(arguments[0]):
                assert process.poll() is None
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield
        finally:
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.stem)
def test_the_commands_run(page, sample, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stage("\n".join(map(shlex.join, commands_in(page))), sample, shared)
    with ExitStack() as servers:
        for command in commands_in(page, "dask"):
            if "127.0.0.1" in command:
                servers.enter_context(in_background("dask", *command[:-1]))
        for command in commands_in(page):
            if command[0] == "serve":
                servers.enter_context(in_background("mootcourt", *command))
                assert Path("registry/registry.pub").exists()
                continue
            done = CliRunner().invoke(app, command, catch_exceptions=False)
            # A gate may fail, and a comparison may be inconclusive.
            allowed = (0, 1) if "--fail-under" in command else (0, 3) if command[0] == "compare" else (0,)
            assert done.exit_code in allowed, (command, done.output)
            assert "--out" not in command or Path(command[command.index("--out") + 1]).exists()
    for script, *arguments in commands_in(page, "python"):
        subprocess.run([sys.executable, DOCS.parent / script, *arguments], check=True)


def test_the_owners_own_training_loop_runs(owner, sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "court.md").read_text(), re.DOTALL)
    mootcourt.keygen("owner.key")
    model, data = copy.deepcopy(owner.model), sample.sample(6000, torch.Generator().manual_seed(0))
    names = {"model": model, "images": data.images, "labels": data.labels, "mootcourt": mootcourt}
    names["loader"] = [*zip((data.images / 255).split(64), data.labels.split(64), strict=True)] * 3
    exec(example, names | {"optimiser": torch.optim.Adam(model.parameters(), 1e-3)})
    assert mootcourt.inspect("marked.onnx", (data.images, data.labels)).clean_accuracy > 0.7
