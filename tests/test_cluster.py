"""A real Dask scheduler and two workers, all on 127.0.0.1."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import dask
import psutil
import pytest
import torch

import mootcourt
from mootcourt.engine import cluster as clusters

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
OPTIONS = {"preset": "tiny", "schemes": "adi,dawn,di", "precision": "fp32"}


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """The settings in the docs, as a shell reads them."""
    (script,) = re.findall(r"```sh\n(export .*?)```", (Path(__file__).parents[1] / "docs/scale.md").read_text(), re.S)
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    made = f"{new} -subj /CN=Root -keyout ca.key -out ca.pem; {new} -subj /CN=Us -keyout key.pem -out cert.pem"
    command = ["bash", "-ec", f"{made} -CA ca.pem -CAkey ca.key\n{script}env"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    with monkeypatch.context() as patch:
        for name, value in re.findall(r"^(DASK_\w+)=(.*)", shown, re.MULTILINE):
            patch.setenv(name, value)
        dask.config.refresh()
        yield
    dask.config.refresh()


@pytest.fixture
def cluster(tmp_path):
    """Its scheduler file, and its processes. Each has a folder and a cache of its own."""

    def start(name, module, *arguments):
        (home := tmp_path / name).mkdir()
        command = [sys.executable, "-m", f"distributed.cli.{module}", *LOOPBACK, "--scheduler-file", file, *arguments]
        environment = {**os.environ, "MOOTCOURT_CACHE": str(home / "cache"), "TMPDIR": str(home)}
        process = stack.enter_context(psutil.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL))
        stack.callback(lambda: process.poll() is None and process.kill())
        return process

    with ExitStack() as stack:
        file = str(tmp_path / "scheduler.json")
        processes = [start("scheduler", "dask_scheduler", "--port", "0")]
        processes += [start(f"worker-{number}", "dask_worker", "--nthreads", "1", "--no-nanny") for number in (1, 2)]
        deadline = time.monotonic() + 120
        while not all(any(each.status == "ESTABLISHED" for each in own.net_connections()) for own in processes):
            assert time.monotonic() < deadline
            time.sleep(0.2)
        yield file, processes


def figures(value):
    if isinstance(value, dict):
        return {key: figures(each) for key, each in value.items() if not key.startswith("seconds")}
    return [*map(figures, value)] if isinstance(value, list) else value


def test_a_cluster_gives_the_local_figures_though_a_worker_is_killed(
    cluster, sample, tiny_preset, tmp_path, monkeypatch
):
    file, (scheduler, doomed, survivor) = cluster
    listening = [each.laddr.ip for own in cluster[1] for each in own.net_connections() if each.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    chosen = sample[torch.isin(sample.labels, torch.tensor([1, 4, 8]))][::5]
    data, worked = (chosen.images, chosen.labels), []

    def kill_midway(done, total, activity):
        if total and done >= total // 3 and not worked:
            worked.append(doomed.cpu_times().user > 2 * scheduler.cpu_times().user)
            doomed.kill()

    monkeypatch.setenv("MOOTCOURT_CACHE", str(tmp_path / "client"))
    with monkeypatch.context() as patch:
        patch.setattr(clusters, "LAYERS", ("crypto",))
        with pytest.raises(mootcourt.InputError, match="another version of mootcourt"):
            mootcourt.audit(data, cluster=file, **OPTIONS)
    address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
    spread = mootcourt.audit(data, cluster=address, progress=kill_midway, **OPTIONS)
    assert (worked, doomed.wait(), survivor.poll()) == ([True], -9, None)

    for receipt in (tmp_path / "client").glob("*.seconds"):  # All of the work again, under the same trial.
        receipt.unlink()
    assert figures(mootcourt.audit(data, jobs=1, **OPTIONS).to_dict()) == figures(spread.to_dict())


def test_with_tls_jobs_run_and_a_client_without_a_certificate_is_refused(tls, cluster, monkeypatch):
    address = json.loads(Path(cluster[0]).read_text())["address"]
    assert address.startswith("tls://127.0.0.1:")
    for place in (address, cluster[0]):
        with clusters.Cluster(place).start(1) as (executor, _):
            assert executor.submit(os.getpid).result() in [each.pid for each in cluster[1][1:]]
    monkeypatch.setattr(clusters, "_SECONDS_TO_CONNECT", 1)
    with (
        dask.config.set({"distributed.comm.tls.client": {"cert": None, "key": None}}),
        pytest.raises(mootcourt.InputError, match="cannot reach the scheduler"),
        clusters.Cluster(address).start(1),
    ):
        pass


def test_a_scheduler_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(clusters, "_SECONDS_TO_CONNECT", 0.2)
    with (
        pytest.raises(mootcourt.InputError, match="cannot reach the scheduler"),
        clusters.Cluster("tcp://127.0.0.1:9").start(1),
    ):
        pass
