import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from scipy.stats import binomtest

import mootcourt
from mootcourt import InputError, UnmeasurableError
from mootcourt.engine import jobs
from mootcourt.engine.scoring import predict
from mootcourt.engine.settings import Engine
from mootcourt.models import post_training
from mootcourt.models.export import to_onnx
from mootcourt.studies.statistics import prediction_interval, wilson
from mootcourt.studies.transfer import analysis
from mootcourt.studies.transfer.result import ModelDetails
from mootcourt.studies.transfer.steps import Draw

ATTACKS = {"fgsm": {}, "uap": {"steps": 2}, "cw": {"steps": 8, "searches": 1}}
OPTIONS = {
    "arch": "lenet-small",
    "bits": "2, 8",
    "attacks": ATTACKS,
    "epochs": 2,
    "images": 20,
    "repeats": 2,
    "jobs": 1,
}


def arrays(data):
    return data.images, data.labels


@pytest.fixture(scope="module")
def finished(parts, tmp_path_factory):
    out = tmp_path_factory.mktemp("transfer")
    return mootcourt.transfer(data=arrays(parts["owner"]), out=out, **OPTIONS), out


@pytest.fixture(scope="module")
def pair(owner, innocent, parts):
    """Runs FGSM between two given models."""

    def run(models=None, **options):
        models = models or {"<b>ours": owner.model, "theirs": innocent}
        return mootcourt.transfer(
            models, arrays(parts["test"]), **{"attacks": "fgsm", "images": 600, "jobs": 1, **options}
        )

    return run


def test_a_trained_study_has_its_matrices_controls_and_explanations(finished):
    result, out = finished
    assert json.loads((out / "result.json").read_text()) == result.to_dict()
    assert result.models == ["lenet-small float", "lenet-small 2-bit", "lenet-small 8-bit"]
    assert [model.kind for model in result.controls] == ["retrained", "layout", "post-training", "post-training"]
    for found in result.attacks.values():
        for own, row in enumerate(found.adversarial_accuracy):
            assert found.images[own][own] == found.attempted[own] == 40
            assert row[own] == pytest.approx(1 - found.succeeded[own] / 40)
            assert found.row_average_off_diagonal[own] == pytest.approx((sum(row) - row[own]) / 2)
    fgsm = result.attacks["fgsm"]
    assert fgsm.adversarial_accuracy[0][0] + 0.2 < fgsm.noise.adversarial_accuracy[0][0]
    assert list(result.attacks["uap"].variants) == ["held_out", "held_out_at_fgsm_budget"]
    assert [row[own] for own, row in enumerate(result.gradient_cosine)] == pytest.approx([1, 1, 1], abs=1e-4)
    coarse, fine = (result.quantization_shift[f"lenet-small {bits}-bit"][0] for bits in (2, 8))
    assert coarse["moved"] < fine["moved"]
    assert fine["gain"] == pytest.approx(1, abs=0.02)
    curve = [row[0] for row in result.sweeps["fgsm"].adversarial_accuracy]
    assert curve[0] > curve[-1]
    assert result.sweeps["cw"].values == [0, 5, 15, 30]


def test_a_second_run_does_no_work(finished, parts, monkeypatch):
    monkeypatch.setattr(jobs, "_execute", lambda *_: pytest.fail("a job ran"))
    assert mootcourt.transfer(data=arrays(parts["owner"]), out=finished[1], **OPTIONS) == finished[0]


def test_a_cell_counts_only_images_that_both_models_got_right(pair, innocent, tmp_path):
    result = pair(out=tmp_path)
    examples, found = result.exhibits["fgsm"], result.attacks["fgsm"]
    both = predict(innocent, examples.originals.images, Engine()) == examples.originals.labels
    held = predict(innocent, examples.adversarial.images, Engine())[both] == examples.originals.labels[both]
    assert found.images[0] == [len(both), both.sum()]
    assert found.adversarial_accuracy[0][1] == int(held.sum()) / len(held)
    assert "&lt;b&gt;ours" in (page := (tmp_path / "report.html").read_text())
    assert "<b>ours" not in page


def test_the_matrices_alone_are_the_same_matrices(pair, tmp_path):
    whole, alone = pair(), pair(matrices_only=True, out=tmp_path)
    assert alone.attacks["fgsm"].adversarial_accuracy == whole.attacks["fgsm"].adversarial_accuracy
    assert (alone.sweeps, alone.gradient_cosine, alone.attacks["fgsm"].noise.images) == ({}, [], [])


def test_one_model_is_compared_with_its_post_training_copies(pair, owner):
    result = pair([owner.model])
    assert result.models == ["Sequential", "Sequential 4-bit", "Sequential 8-bit"]
    own, _, copy = result.attacks["fgsm"].adversarial_accuracy[0]
    assert copy == pytest.approx(own, abs=0.05)
    assert result.gradient_cosine[0][2] > 0.8


def test_a_model_at_chance_is_refused_and_never_robust(pair, owner, innocent, linear):
    with pytest.raises(UnmeasurableError, match=r"Sequential \(3\) cannot be studied: .* near chance"):
        pair([owner.model, innocent, linear(torch.zeros(10, 784), torch.arange(10))])


def test_a_copy_at_chance_is_unmeasured_and_never_robust(pair, owner, monkeypatch, linear, tmp_path):
    monkeypatch.setattr(post_training, "quantize", lambda *_: linear(torch.zeros(10, 784), torch.arange(10)))
    with pytest.raises(UnmeasurableError, match="no two models"):
        pair([owner.model], bits=2, fail_under=0, out=tmp_path)
    saved = json.loads((tmp_path / "result.json").read_text())
    assert [row[1] for row in saved["attacks"]["fgsm"]["adversarial_accuracy"]] == [None] * 2
    assert saved["gate"]["outcome"] == "unmeasured"
    assert "could not be measured" in (tmp_path / "report.html").read_text()


def test_controls_can_be_kept_to_one_architecture(parts):
    options = {**OPTIONS, "arch": "lenet-small,nin-small", "bits": 8, "attacks": "fgsm"}
    result = mootcourt.transfer(data=arrays(parts["owner"]), controls="lenet-small", **options)
    assert [model.family for model in result.controls if model.kind == "retrained"] == ["lenet-small"]
    assert list(result.attacks["fgsm"].attribution) == ["lenet-small"]


def test_the_gates(pair, owner, tmp_path):
    worst = pair(out=tmp_path).worst.adversarial_accuracy
    assert [pair(fail_under=limit).gate.outcome for limit in (worst, worst + 0.001)] == ["passed", "failed"]
    baseline = tmp_path / "result.json"
    assert pair(baseline=baseline).gate.outcome == "passed"
    assert pair([owner.model, owner.model], baseline=baseline).gate.outcome == "failed"
    with pytest.raises(InputError, match="did not run fgsm with these settings"):
        pair(baseline=baseline, eps="1/255")
    for content in ("{", "[]", '{"study": "transfer"}'):
        baseline.write_text(content)
        with pytest.raises(InputError, match="cannot read the baseline"):
            pair(baseline=baseline)


def test_a_result_of_format_1_still_serves_as_a_baseline(pair, owner):
    stored = Path(__file__).with_name("golden") / "transfer-1.json"
    earlier = json.loads(stored.read_text())["attacks"]["fgsm"]["adversarial_accuracy"][0][1]
    gate = pair([owner.model, owner.model], baseline=stored).gate
    assert gate.outcome == "failed"
    assert gate.reasons[0].endswith(f"down from {earlier:.1%}")


def test_a_failed_gate_exits_with_1_and_still_reports(owner, tmp_path):
    (tmp_path / "m.onnx").write_bytes(to_onnx(owner.model, owner.data.shape, owner.data.classes))
    arguments = [
        "transfer",
        "m.onnx",
        "--bits",
        "8",
        "--attack",
        "fgsm",
        "--jobs",
        "2",
        "--fail-under",
        "0.99",
        "--out",
        "out",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "mootcourt", *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1, done.stderr
    assert "Gate failed: fgsm from m.onnx to m.onnx 8-bit" in done.stdout
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"eps": "8"}, "did you mean 8/255"),
        ({"bits": "1,32"}, "'32' is not one"),
        ({"attacks": "cw", "eps": 0.1}, "take no budget"),
        ({"attacks": ["fgsm", "pdg"]}, "unknown attack"),
        ({"arch": "mnist-d"}, "unknown architecture"),
        ({"fail_under": 40}, "fraction from 0 to 1"),
        ({"models": torch.nn.Identity(), "arch": "mnist-a"}, "not both"),
        ({"models": torch.nn.Identity(), "bits": 1}, "from 2 to 8"),
    ],
)
def test_bad_settings(options, cause):
    with pytest.raises(InputError, match=cause):
        mootcourt.transfer(**options)


@pytest.mark.parametrize("available", [5, 13, 40])
def test_repeats_and_held_out_images_never_overlap(available):
    usable = (torch.arange(100) % 2 == 0) & (torch.arange(100) < 2 * available)
    draws = [Draw(4, repeat, 3) for repeat in range(3)]
    rows = torch.cat([part(usable) for draw in draws for part in (draw.rows, draw.spare_rows)])
    assert usable[rows].all()
    assert len(rows.unique()) == len(rows) == min(24, available)


@pytest.mark.parametrize(("hits", "count"), [(0, 7), (81, 263), (20, 20)])
def test_intervals_agree_with_scipy(hits, count):
    assert wilson(hits, count) == pytest.approx(list(binomtest(hits, count).proportion_ci(method="wilson")))


def test_attribution_and_prediction_by_hand():
    kinds = ["float", "dorefa", "dorefa", "retrained", "layout", "post-training"]
    models = [
        ModelDetails(name=str(n), family="a", kind=kind, bits=None, clean_accuracy=1, beats_chance=True)
        for n, kind in enumerate(kinds)
    ]
    rows = [[0.1, 0.69, 0.71, 0.6, 0.65, 0.2], [0.4, 0.0, 0.4, 0.5, 0, 0], [None, 0.9, 0.0, 0.9, 0, 0]]
    parts = analysis.attribution(rows, models)["a"]
    assert (parts.from_retraining, parts.from_quantization, parts.post_training) == pytest.approx((0.5, 0.1, 0.2))
    found = analysis.prediction(rows, models)
    assert found.estimate == [pytest.approx(0.7), 0.4, None]
    assert (found.pairs, found.mean_error, found.rank_correlation, found.coverage) == pytest.approx((2, 0.1, 1, 0.5))
    half = 12.7062 * 0.02 / 2**0.5 * 1.5**0.5  # Student's t with one degree of freedom
    assert prediction_interval([0.69, 0.71]) == pytest.approx([0.7 - half, 0.7 + half], abs=1e-4)
