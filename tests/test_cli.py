import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

COMMAND = [sys.executable, "-m", "mootcourt"]


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="module")
def small_file(sample, tmp_path_factory):
    path, data = tmp_path_factory.mktemp("data") / "small.npz", sample[::18]
    np.savez(path, images=data.images[:, :, ::2, ::2].numpy(), labels=data.labels.numpy())
    return path


def without_times(value):
    if isinstance(value, dict):
        return {key: without_times(child) for key, child in value.items() if not key.startswith(("seconds", "engine"))}
    return value


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "audit", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--preset" in done.stdout
    assert not {"torch", "numpy", "matplotlib"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["audit", "--scheme", "nope", "--out", "out"], "unknown scheme 'nope'"),
        (["audit", "--data", "two\nlines\x1b[2J", "--out", "out"], "no such file"),
        (["train", "--arch", "resnet-20", "--out", "m.onnx"], "did you mean 'resnet20'"),
        (["train", "--arch", "resnet20", "--out", "m.pt"], "must end in .onnx"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(arguments, cause, tmp_path):
    done = run(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert done.stderr[:-1].isprintable()
    assert not list(tmp_path.iterdir())


def test_train_reports_and_writes(small_file, tmp_path):
    done = run("train", "--arch", "lenet-small", "--data", small_file, "--epochs", 1, "--out", tmp_path / "m.onnx")
    assert done.returncode == 0, done.stderr
    assert "of 70 test images" in done.stdout
    assert (tmp_path / "m.onnx").stat().st_size > 100_000


@pytest.mark.skipif(os.name != "posix", reason="uses process groups")
def test_a_killed_audit_resumes_to_the_same_result(small_file, tmp_path):
    arguments = ["audit", "--data", str(small_file), "--scheme", "dawn", "--precision", "fp32", "--jobs", "2", "--out"]
    unbroken = run(*arguments, tmp_path / "unbroken")
    assert unbroken.returncode == 0, unbroken.stderr
    assert unbroken.stdout.startswith("A false claim wins against")
    assert unbroken.stdout.endswith(f"Report: {tmp_path / 'unbroken/report.html'}\n")

    cache = tmp_path / "cache"
    environment = {**os.environ, "MOOTCOURT_CACHE": str(cache)}
    victim = subprocess.Popen([*COMMAND, *arguments, tmp_path / "resumed"], env=environment, stderr=subprocess.PIPE)
    while victim.poll() is None and len(list(cache.glob("*.seconds"))) < 12:
        time.sleep(0.05)
    victim.kill()
    victim.communicate(timeout=60)  # The workers hold this pipe open, so it closes only once they have left too.
    assert victim.returncode == -signal.SIGKILL
    assert not (tmp_path / "resumed").exists()

    assert run(*arguments, tmp_path / "resumed", env=environment).returncode == 0
    first, second = (json.loads((tmp_path / name / "result.json").read_text()) for name in ("unbroken", "resumed"))
    assert without_times(first) == without_times(second)
