import logging
import time
from collections import Counter
from dataclasses import replace

import pytest
from torch import nn

import mootcourt
from mootcourt.attacks.catalogue import FUNCTIONS, method
from mootcourt.attacks.victim import Goal, Victim
from mootcourt.crypto.digest import generator
from mootcourt.engine import estimate
from mootcourt.engine.jobs import Job, Step
from mootcourt.engine.passes import FastModels
from mootcourt.engine.settings import Engine
from mootcourt.studies.audit.presets import PAPER


class FirstJobError(Exception):
    pass


def stop_at_the_first_job(done, total, activity):
    if total:
        raise FirstJobError


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(estimate.log, "propagate", True)
    caplog.set_level(logging.INFO, "mootcourt")
    return lambda: caplog.messages


def test_a_long_run_is_estimated_from_the_work_that_is_left(sample, said, monkeypatch):
    monkeypatch.setattr(estimate, "seconds_per_image", lambda step, _: 0.002 if step.quantized else 0.001)
    recipe = replace(PAPER.training, epochs=100)
    jobs = [estimate.training_job("mnist-a", sample[:12_000], recipe, Engine(), 0, bits) for bits in (None, 2)]
    estimate.announce(jobs, sample, 2)
    estimate.announce(jobs[:1], sample, 2)
    (message,) = said()  # 1.2 million images at 1 ms and as many at 2 ms, over two jobs
    assert "about 30 min" in message


def test_attacks_on_the_users_own_models_are_estimated(owner, innocent, parts, said, monkeypatch):
    monkeypatch.setattr(estimate, "LONG", 0)
    monkeypatch.setattr(estimate, "seconds_per_image", lambda step, _: 0.6 * (step.kind == "gradient"))
    options = {"attacks": {"cw": {"steps": 10, "searches": 3}}, "images": 50, "matrices_only": True, "jobs": 1}
    with pytest.raises(FirstJobError):
        mootcourt.transfer([owner.model, innocent], **options, progress=stop_at_the_first_job)
    assert "from 10 min to 50 min" in said()[0]  # two sources, 50 images, and 10 to 50 gradients of 0.6 s


def test_an_audit_is_measured_on_the_users_own_source(owner, said, monkeypatch):
    measured, measure = [], estimate.seconds_per_image
    monkeypatch.setattr(estimate, "LONG", 0)
    monkeypatch.setattr(estimate, "_SECONDS_TO_MEASURE", 0)
    monkeypatch.setattr(estimate, "seconds_per_image", lambda *given: measured.append((given[0], measure(*given))) or 1)
    with pytest.raises(FirstJobError):
        mootcourt.audit(source=owner.model, schemes="adi", jobs=1, progress=stop_at_the_first_job)
    own = {step.kind: seconds for step, seconds in measured if not isinstance(step.network, str)}
    assert set(own) == {"training", "gradient"}
    assert min(own.values()) > 0
    assert len(said()) == 1


@pytest.mark.parametrize("kind", ["training", "gradient", "query", "answer"])
@pytest.mark.parametrize("overhead", [0, 0.64])
def test_a_step_is_timed_as_in_a_full_batch(kind, overhead, sample, monkeypatch):
    clock = [0.0]

    class Slow(nn.Linear):
        def forward(self, images):
            if images.sum() > 0:  # A branch on values keeps this line from being traced away.
                clock[0] += overhead + 0.003 * len(images)
            return super().forward(images.flatten(1))

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    assert estimate.seconds_per_image(Step(kind, Slow(784, 10), False, Engine()), sample) == pytest.approx(
        0.003 + overhead / 64
    )


def test_a_step_that_a_model_cannot_take_does_not_stop_the_run(sample, said):
    job = Job("marking", print).taking(estimate.effort("training", nn.Flatten(), Engine(), 10**9))
    estimate.announce([job], sample, 1)
    assert len(said()) == 1


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_attack_takes_the_passes_that_it_is_estimated_by(name, owner, parts, monkeypatch):
    counts, forward = Counter(), FastModels._forward
    monkeypatch.setattr(FastModels, "_forward", lambda self, x: counts.update(passes=len(x)) or forward(self, x))
    chosen, data = method(name, **{"hopskipjump": {"steps": 2}, "square": {"steps": 50}}.get(name, {})), owner.data[:8]
    chosen.bound()(Victim(owner.model, data.images, Engine()), data.images / 255, Goal(data.labels), generator(0))
    least, most = chosen.passes(784)
    assert least <= counts["passes"] / len(data) <= 1.15 * most  # Bisections are not counted.
