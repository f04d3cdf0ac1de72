import ast
import os
from pathlib import Path

import pytest
import torch

import mootcourt
from mootcourt import UnmeasurableError
from mootcourt.crypto.digest import digest
from mootcourt.engine.executors import Local
from mootcourt.engine.jobs import Job, Runner
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.store import versions
from mootcourt.store.cache import Cache
from mootcourt.store.files import atomic_write


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def graph():
    """The job 1 + (1 + 2), and the calls made so far."""
    calls = []

    def add(numbers):
        calls.append(numbers)
        return sum(numbers)

    one = Job("adding", add, [1])
    return Job("adding", add, [one, Job("adding", add, [one, 2])]), calls


def test_a_lambda_is_no_job():
    with pytest.raises(AssertionError, match="share one cache key"):
        Job("adding", lambda: 1)


def test_each_job_runs_once_ever(cache, graph):
    job, calls = graph
    assert [Runner(cache, Local(1)).result(job) for _ in range(2)] == [4, 4]
    assert calls == [[1], [1, 2], [1, 3]]


@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: content[:99] + b"?" + content[100:]])
def test_damaged_entries_are_made_again(damage, cache, graph):
    job, calls = graph
    Runner(cache, Local(1)).result(job)
    for each in (job, job.inputs[0]):
        path = cache.folder / each.content_digest
        path.write_bytes(damage(path.read_bytes()))
    assert Runner(cache, Local(1)).result(job) == 4
    assert calls[3:] == [[1], [1, 3]]


def test_the_cache_runs_no_code(cache, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    cache.save("key", Payload())
    with pytest.raises(KeyError):
        cache.load("key")
    with pytest.raises(TypeError, match="not plain data"):
        Runner(cache, Local(1)).result(Job("making", Payload))
    assert not (tmp_path / "ran").exists()


def test_keys_follow_inputs_precision_and_code(sample, monkeypatch):
    def key(data=sample[:9], recipe=Recipe(epochs=1), engine=Engine(), seed=0):  # noqa: B008
        return Job("training", train_new, "lenet-small", data, recipe, engine, seed).content_digest

    keys = [
        key(),
        key(data=sample[1:10]),
        key(recipe=Recipe(epochs=2)),
        key(engine=Engine(precision="bf16")),
        key(seed=1),
    ]
    assert key(data=sample[:9], engine=Engine(checkpoints=Cache(Path("elsewhere")))) == keys[0]
    monkeypatch.setattr(versions, "layer_version", lambda layer: "edited")
    assert len({*keys, key()}) == 6


def test_lookalike_values_have_different_digests():
    zeros = torch.zeros(4)
    values = [
        ("ab", "c"),
        ("a", "bc"),
        (("ab",), "c"),
        1,
        1.0,
        True,
        "1",
        b"1",
        None,
        zeros,
        zeros.view(2, 2),
        zeros.int(),
    ]
    assert len({digest(value) for value in values}) == len(values)


def test_processes_give_the_same_weights(sample, tmp_path):
    data = sample[::50]
    jobs = [Job("training", train_new, "lenet-small", data, Recipe(epochs=1), Engine(), seed) for seed in (0, 1)]
    digests = []
    for workers in (1, 2):
        runner = Runner(Cache(tmp_path / str(workers)), Local(workers))
        runner.run(jobs)
        digests.append([digest(runner.result(job)) for job in jobs])
    assert digests[0] == digests[1]


def test_a_dead_worker_is_reported(cache):
    with pytest.raises(UnmeasurableError, match="a worker died"):
        Runner(cache, Local(2)).run([Job("dying", os._exit, code) for code in (1, 2)])


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(TypeError), atomic_write(path) as file:
        file.writelines([b"new", None])
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("layer", versions.LAYERS)
def test_imports_point_one_way(layer):
    """Cache keys rely on this."""
    allowed = {"errors", *versions.LAYERS[: versions.LAYERS.index(layer) + 1]}
    sources = list((Path(mootcourt.__file__).parent / layer).rglob("*.py"))
    nodes = [node for path in sources for node in ast.walk(ast.parse(path.read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert sources
    assert {module.split(".")[1] for module in modules if module.startswith("mootcourt.")} <= allowed
