import json
import re
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
import torch
from servers import Inference, serving

import mootcourt
from mootcourt import InputError, UnmeasurableError
from mootcourt.data.images import LabelledImages
from mootcourt.engine import jobs
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train_new
from mootcourt.report import audit_words
from mootcourt.studies.audit import presets, steps
from mootcourt.studies.audit.plan import Guests, Plan, Scope, deal

pytestmark = pytest.mark.usefixtures("tiny_preset")
MARKUP = '<script>alert("x")</script>'
OPTIONS = {"preset": "tiny", "eps": "48/255", "repeats": 2, "jobs": 1, "precision": "fp32"}


@pytest.fixture(scope="module")
def data(sample):
    chosen = sample[torch.isin(sample.labels, torch.tensor([1, 4, 8]))][::5]
    return chosen.images, [f"{MARKUP} {label}" for label in chosen.labels.tolist()]


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("audit")
    return mootcourt.audit(data, out=out, **OPTIONS), out


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(jobs, "_execute", lambda *_: pytest.fail("a job ran"))


def key_paths(value, prefix=""):
    if isinstance(value, dict):
        return {path for key, child in value.items() for path in key_paths(child, f"{prefix}.{key}")}
    return key_paths(value[0], prefix) if isinstance(value, list) and value and isinstance(value[0], dict) else {prefix}


def test_result_json_holds_consistent_figures(finished):
    result, out = finished
    saved = json.loads((out / "result.json").read_text())
    assert saved == result.to_dict()
    assert list(saved["schemes"]) == ["adi", "jia", "li-b", "dawn", "lukas", "di"]
    assert saved["schemes"]["dawn"]["honest"]["source"] == 0
    for scheme in saved["schemes"].values():
        limits, forged = scheme["thresholds"], scheme["forged"]
        assert limits["independent"] == pytest.approx(fmean(max(run["independent"]) for run in scheme["calibration"]))
        assert limits["extracted"] == pytest.approx(fmean(min(run["extracted"]) for run in scheme["calibration"]))
        assert limits["mixed"] == pytest.approx((limits["independent"] + limits["extracted"]) / 2)
        scores = [dispute["score"] for dispute in forged["disputes"]]
        assert (len(scores), forged["score"], forged["sd"]) == (4, fmean(scores), stdev(scores))
        for dispute in forged["disputes"]:
            limit = scheme["calibration"][dispute["repeat"]]["thresholds"]["mixed"]
            assert ("suspect" in dispute["failed"]["mixed"]) == (dispute["score"] <= limit)
        assert [point["eps"] for point in scheme["sweep"]] == [4 / 255, 48 / 255]
        assert scheme["sweep"][1]["score"] == forged["score"]


def test_no_key_of_format_1_is_lost(finished):
    stored = json.loads(Path(__file__).with_name("golden").joinpath("audit-1.json").read_text())
    assert key_paths(stored) <= key_paths(finished[0].to_dict())


def test_saved_triggers_are_valid_and_give_the_reported_score(finished):
    result, out = finished
    with np.load(out / "forged.npz") as saved:
        for name in result.schemes:
            images, originals = saved[f"{name}.images"], saved[f"{name}.originals"]
            assert (images.dtype, images.shape[1:]) == (np.uint8, (28, 28, 1))
            assert 32 < np.abs(images.astype(int) - originals).max() <= 48
        assert (saved["adi.answers"] == saved["adi.labels"]).mean() == result.schemes["adi"].forged.disputes[0].score


def test_the_page_is_offline_and_keeps_names_as_text(finished):
    result, out = finished
    page = (out / "report.html").read_text()
    assert re.search(r"<body>\s*<h1>A false claim wins against (\d) of 6 schemes", page)[1] == str(
        result.false_claim_wins
    )
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert (page.count("<svg"), page.count("<img")) == (12, 48)


def test_a_scheme_that_holds_is_not_called_safe(finished):
    result = finished[0]
    scheme = result.schemes["adi"]
    sweep = [replace(point, upheld={"mixed": 0}) for point in scheme.sweep]
    held = replace(result, schemes={"adi": replace(scheme, false_claim_wins=False, sweep=sweep)})
    assert any(
        "does not show that it would reject a stronger one" in sentence for sentence in audit_words.findings(held)
    )


def test_a_second_run_does_no_work_and_schemes_do_not_affect_each_other(finished, data, no_work):
    result, out = finished
    assert mootcourt.audit(data, out=out, **OPTIONS) == result
    assert mootcourt.audit(data, schemes=" DAWN", **OPTIONS).schemes == {"dawn": result.schemes["dawn"]}


def test_another_study_is_not_overwritten(finished, data, no_work):
    out = finished[1]
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match="holds a result with other seed"):
        mootcourt.audit(data, out=out, seed=1, **OPTIONS)
    with pytest.raises(InputError, match="holds a result with other data"):
        mootcourt.audit((data[0][1:], data[1][1:]), out=out, **OPTIONS)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "content"), [("notes.txt", ""), ("report.html", ""), ("result.json", "[1]"), ("result.json", "{")]
)
def test_a_folder_with_other_work_is_refused(name, content, data, tmp_path, no_work):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="holds other work"):
        mootcourt.audit(data, out=tmp_path, seed=2, **OPTIONS)
    with pytest.raises(InputError, match="is not a folder"):
        mootcourt.audit(data, out=tmp_path / name / "below", seed=2, **OPTIONS)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schemes": ["adi", "lucas"]}, "did you mean 'lukas'"),
        ({"schemes": []}, "at least one"),
        ({"schemes": [object()]}, "is neither"),
        ({"exercises": "opponent"}, "did you mean 'opponents'"),
        ({"cluster": "localhost"}, "tcp://HOST:PORT"),
        ({"cluster": "tcp://127.0.0.1:9", "jobs": 2}, "does not go with"),
        ({"preset": "huge"}, "unknown preset"),
        ({"eps": 16}, "did you mean 16/255"),
        ({"eps": 0.001}, "cannot change an 8-bit pixel"),
        ({"repeats": 0}, "at least 1"),
        ({"jobs": -1}, "at least 1"),
        ({"device": "tpu"}, "not available"),
        ({"precision": "fp8"}, "unknown precision"),
        ({"data": "no/such/folder"}, "no such file"),
    ],
)
def test_bad_settings_stop_before_any_work(options, cause, tmp_path, no_work):
    with pytest.raises(InputError, match=cause):
        mootcourt.audit(out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (torch.arange(0, 12_600, 30), "too few images"),
        (torch.arange(0, 12_600, 30).repeat(3), "has 420"),
        (torch.arange(1260), "at least 2 classes"),
        (torch.arange(2525), "class '2' would be missing"),
    ],
)
def test_thin_data_stops_before_any_work(rows, cause, sample, no_work):
    with pytest.raises(InputError, match=cause):
        mootcourt.audit((sample.images[rows], sample.labels[rows]))


def test_models_at_chance_give_no_verdict(sample, tmp_path):
    with pytest.raises(UnmeasurableError, match="learnt too little"):
        mootcourt.audit((sample.images[:800], torch.arange(800) % 2), out=tmp_path / "out", **OPTIONS)
    assert not (tmp_path / "out").exists()


def reach(job):
    """Every job behind `job`, with itself."""
    return [job, *(earlier for direct in job.inputs for earlier in reach(direct))]


def images_behind(job):
    arguments = [argument for each in reach(job) for argument in each.arguments]
    arguments += [part for each in arguments if isinstance(each, steps.Holdings) for part in vars(each).values()]
    parts = {id(part): part for part in arguments if isinstance(part, LabelledImages)}.values()
    return {image.tobytes() for part in parts for image in part.images.numpy()}


@pytest.mark.parametrize("name", ["quick", "standard", "paper"])
def test_the_parties_share_no_images_models_or_seeds(name, sample):
    preset = presets.PRESETS[name]
    scope = Scope(schemes={name: preset.schemes[name] for name in presets.PAPER_SCHEMES}, eps=16 / 255)
    plan = Plan(deal(sample[::10], preset, 0), preset, scope, Engine(), 0, Guests())
    assert not set(preset.suspects) & {preset.source, *preset.peers}
    seeds = [model.job.arguments[-1] for model in plan.models if model.job.function is train_new]
    assert len(set(seeds)) == len(plan.models)
    suspects = set().union(*(images_behind(model.job) for model in plan.unrelated))
    test = {image.tobytes() for image in plan.parts["test"].images.numpy()}
    for scheme in plan.schemes.values():
        groups = [images_behind(scheme.forged[16 / 255].claim), images_behind(scheme.calibration), suspects, test]
        assert all(groups)
        assert len(set().union(*groups)) == sum(map(len, groups))


@pytest.fixture(scope="module")
def two_splits(sample, tmp_path_factory):
    """Three of the sample's ten classes."""
    chosen = sample[torch.isin(sample.labels, torch.tensor([1, 4, 8]))][::4]
    path, images, labels = tmp_path_factory.mktemp("data") / "d.npz", chosen.images.numpy(), chosen.labels.numpy()
    np.savez(
        path,
        x_train=images[::3],
        y_train=labels[::3],
        x_val=images[1::3],
        y_val=labels[1::3],
        x_test=images[2::3],
        y_test=labels[2::3],
    )
    return path


def test_a_remote_suspect_is_accused_with_its_confidences_and_honest_di_as_the_control(data, innocent, tmp_path):
    images, labels = data[0], [int(name[-1]) for name in data[1]]
    with serving(stand_in := Inference(innocent)) as address:
        options = {**OPTIONS, "repeats": 1, "suspects": f"{address}/v2/models/m"}
        result = mootcourt.audit((images, labels), schemes="adi,di,li-a", out=tmp_path, **options)
    assert list(result.schemes) == ["adi", "di-blind-walk"]
    assert [reason.split(",")[0] for reason in result.not_applicable.values()] == [
        "it needs gradients",
        "its triggers are not 8-bit images",
    ]
    (verdict,), exhibit = result.schemes["adi"].suspects, result.exhibits["adi"]
    said, claimed = innocent(exhibit.images / 255).softmax(1).detach(), torch.tensor([1, 4, 8])[exhibit.labels]
    assert verdict.forged.score == pytest.approx(float((said.argmax(1) == claimed).float().mean()))
    assert verdict.confidence.claimed_class_after == pytest.approx(float(said[range(20), claimed].mean()), abs=0.03)
    assert verdict.confidence.true_class_before > verdict.confidence.true_class_after + 0.2
    assert result.given[0].queries.sent <= sum(stand_in.batches)
    assert len(result.schemes["di-blind-walk"].suspects[0].honest.disputes) == 1
    assert "sure of truth, before" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("form", "schemes"), [("file", [*presets.PAPER_SCHEMES, "di-blind-walk"]), ("module", "adi")])
def test_your_own_model_can_be_the_source(form, schemes, two_splits, owner, tmp_path):
    class Mine(torch.nn.Sequential):
        """The cache would not rebuild this class."""

    source = Path(__file__).with_name("models") / "vgg-dynamic.tflite" if form == "file" else Mine(owner.model)
    result = mootcourt.audit(two_splits, source=source, schemes=schemes, **{**OPTIONS, "repeats": 1}, out=tmp_path)
    own = next(model for model in result.models if model.role == "accuser's source")
    assert (own.architecture, own.accuracy > 0.85) == (result.given[0].name, True)
    assert result.unseen_from_test_split
    honest = result.schemes["adi"].honest
    assert honest.source > honest.innocent.score
    assert honest.source_accuracy > 0.8
    assert all(dispute.suspect_accuracy > 0.8 for dispute in honest.stolen.disputes)
