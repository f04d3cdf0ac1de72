import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest
import torch
from conftest import needs
from servers import Faces, Inference, serving
from torch import nn

import mootcourt
from mootcourt import InputError, Model, UnmeasurableError
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import accuracy, predict
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train
from mootcourt.models.sources import remote

RUNTIME = """
import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse

class Linear(MLModel):
    async def predict(self, payload):
        saved, images = np.load("linear.npz"), NumpyCodec.decode_input(payload.inputs[0])
        assert images.shape[1:] == (28, 28, 1)
        logits = (images.reshape(len(images), -1) / 255 @ saved["weight"].T + saved["bias"]).astype("f4")
        if self.name == "names":
            names = [name.upper() for name in saved["names"][logits.argmax(1)]]
            output = StringCodec.encode_output("class", names, use_bytes=False)
        else:
            output = NumpyCodec.encode_output("out", logits.argmax(1) if self.name == "numbers" else logits)
        return InferenceResponse(model_name=self.name, outputs=[output])
"""


@pytest.fixture(autouse=True)
def fresh_answers_and_no_waiting(tmp_path, monkeypatch):
    monkeypatch.setenv("MOOTCOURT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(remote, "PAUSES", (0, 0))


@pytest.fixture(scope="module")
def plane(parts):
    torch.manual_seed(0)
    return train(
        nn.Sequential(nn.Flatten(), nn.Linear(784, 10)), parts["innocent"], Recipe(epochs=20, rate=0.05), Engine(), 0
    )


@pytest.fixture(scope="module")
def mlserver(plane, sample, tmp_path_factory):
    needs(
        os.access(os.environ.get("MLSERVER", ""), os.X_OK), "the path of mlserver in MLSERVER, as `make test` sets it"
    )
    folder = tmp_path_factory.mktemp("mlserver")
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    settings = dict(zip(("http_port", "grpc_port", "metrics_port"), ports, strict=True))
    (folder / "settings.json").write_text(
        json.dumps({**settings, "host": "127.0.0.1", "parallel_workers": 0, "debug": False})
    )
    np.savez(
        folder / "linear.npz",
        names=sample.classes,
        **{key: each.numpy() for key, each in plane[1].state_dict().items()},
    )
    for name in ("scores", "numbers", "names"):
        declared = [{"name": "x", "datatype": "FP32", "shape": [-1, 28, 28, 1]}] if name == "numbers" else []
        (folder / name).mkdir()
        (folder / name / "linear.py").write_text(RUNTIME)
        (folder / name / "model-settings.json").write_text(
            json.dumps({"name": name, "implementation": "linear.Linear", "inputs": declared})
        )
    address = f"http://127.0.0.1:{ports[0]}/v2/models"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([os.environ["MLSERVER"], "start", "."], cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            for _ in range(1200):
                assert server.poll() is None, (folder / "log").read_text()
                with suppress(httpx.TransportError):
                    if all(
                        httpx.get(f"{address}/{name}/ready", trust_env=False).is_success
                        for name in ("scores", "numbers", "names")
                    ):
                        break
                time.sleep(0.1)
            yield address
        finally:
            server.kill()


@pytest.mark.parametrize("name", ["scores", "numbers", "names"])
def test_a_real_mlserver_gives_the_models_own_accuracy(name, mlserver, plane, parts):
    test = parts["test"][:150]
    classes = test.classes if name == "names" else None
    found = mootcourt.inspect(Model(f"{mlserver}/{name}/infer", classes=classes), (test.images, test.labels))
    assert found.clean_accuracy == accuracy(plane, test, Engine())
    assert (found.given[0].layout, found.given[0].range, found.classes) == ("NHWC", [0, 255], 10)
    assert found.access == (["labels", "scores"] if name == "scores" else ["labels"])
    assert (found.unanswered, found.given[0].queries.failed) == (0, 0)


def test_a_label_only_server_can_be_attacked_by_labels_alone(mlserver, plane, tested):
    result = mootcourt.attack(f"{mlserver}/numbers", tested, "boundary", steps=30, limit=12)
    assert result.succeeded == result.attempted > 5
    assert (predict(plane, result.examples.adversarial.images, Engine()) != result.examples.originals.labels).all()
    for attack, cause in (
        ("square", "needs scores.*only labels"),
        ("pgd", "needs gradients.*remote; boundary and hop"),
    ):
        with pytest.raises(InputError, match=cause):
            mootcourt.attack(f"{mlserver}/numbers", tested, attack)


def test_names_from_a_server_are_matched_to_the_datas(mlserver, plane, parts):
    test = parts["test"][:150]
    named = test.images, [test.classes[label] for label in test.labels]
    assert mootcourt.inspect(f"{mlserver}/names", named).clean_accuracy == accuracy(plane, test, Engine())
    with pytest.raises(InputError, match="not a known class"):
        mootcourt.inspect(f"{mlserver}/names", (test.images, test.labels))
    with pytest.raises(InputError, match="status 404"):
        mootcourt.inspect(f"{mlserver}/absent", named)


@pytest.fixture
def server(innocent):
    with serving(stand_in := Inference(innocent)) as address:
        stand_in.url = f"{address}/v2/models/m"
        yield stand_in


def test_transfer_to_a_server_equals_transfer_to_its_model(server, owner, innocent, tested):
    options = {"attacks": "fgsm", "images": 40, "fail_under": 0}
    local, served = (
        mootcourt.transfer([owner.model, each], tested, **options, jobs=jobs)
        for each, jobs in ((innocent, 1), (server.url, 2))
    )
    assert served.attacks["fgsm"].adversarial_accuracy == [local.attacks["fgsm"].adversarial_accuracy[0], [None, None]]
    assert served.given[1].queries.sent == sum(server.batches)
    assert max(server.batches) == 32
    assert served.gate.outcome == "passed"


def test_a_spent_budget_stops_the_run_and_the_next_goes_on(server, tested):
    def run(**settings):
        return mootcourt.inspect(Model(server.url, **settings), tested)

    with pytest.raises(UnmeasurableError, match="budget of 150 queries"):
        run(max_queries=150)
    assert sum(server.batches) == 150
    resumed = run(max_queries=150)
    assert resumed.examined == 200
    assert run().given[0].queries.sent == 16  # the witnesses


def test_kept_answers_are_dropped_when_the_model_changes(server, plane, parts, tested):
    mootcourt.inspect(server.url, tested, limit=600)
    server.model = plane
    assert mootcourt.inspect(server.url, tested, limit=600).clean_accuracy == accuracy(plane, parts["test"], Engine())


@pytest.mark.parametrize("fault", ["busy", "slow", "garbled", "too large"])
def test_passing_faults_change_no_figure(fault, server, innocent, parts, tested):
    def misbehave(images):
        if fault == "too large":
            return (413, {"error": "large"}) if len(images) > 8 else None
        if len(server.batches) % 4 == 0:
            time.sleep(1.2 * (fault == "slow" and len(server.batches) == 4))
            return {"busy": (503, {}), "garbled": (200, b"<html>"), "slow": None}[fault]
        return None

    server.fault = misbehave
    found = mootcourt.inspect(Model(server.url, timeout=1), tested, limit=600)
    assert (found.clean_accuracy, found.unanswered) == (accuracy(innocent, parts["test"], Engine()), 0)
    assert len(tested[0]) < found.given[0].queries.sent < 1.6 * len(tested[0])


def test_a_failed_query_is_counted_apart_and_is_never_a_success(server, tested):
    known = {image.numpy().tobytes() for image in tested[0]}
    bright = tested[0].float().mean((1, 2, 3)) > 130
    server.fault = lambda images: (500, b"boom") if (images.float().mean((1, 2, 3)) > 130).any() else None
    found = mootcourt.inspect(server.url, tested, limit=600)
    assert (found.unanswered, found.examined) == (int(bright.sum()), int((~bright).sum()))
    assert found.unanswered > 3

    server.fault = lambda images: None if all(each.numpy().tobytes() in known for each in images) else (400, {})
    with pytest.raises(UnmeasurableError, match=r"keeps failing|gave no answer"):
        mootcourt.attack(server.url, tested, "square", eps=0.3, steps=2, limit=20)


def test_a_server_that_goes_down_stops_the_run(server, tested):
    server.fault = lambda images: (503, {}) if len(server.batches) > 5 else None
    with pytest.raises(UnmeasurableError, match=r"keeps failing \(status 503"):
        mootcourt.inspect(server.url, tested, limit=600)
    assert len(server.batches) < 20


def test_a_wrong_number_of_answers_is_refused(server, tested):
    short = {"outputs": [{"name": "y", "datatype": "INT64", "shape": [9], "data": [0] * 9}]}
    server.fault = lambda images: (200, short)
    with pytest.raises(InputError, match=r"9 values shaped \[9\] for 2 images"):
        mootcourt.inspect(server.url, tested)


def test_credentials_reach_the_server_and_nothing_else(server, tested, tmp_path, monkeypatch):
    monkeypatch.setenv("MOOTCOURT_API_TOKEN", "hush-token")
    mootcourt.inspect(f"{server.url}?key=hush-query", tested, out=tmp_path / "out")
    assert {each["Authorization"] for each in server.headers} == {"Bearer hush-token"}
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
    server.fault = lambda images: (400, {"error": "bad hush-token"})
    with pytest.raises((InputError, UnmeasurableError), match="bad …"):
        mootcourt.inspect(server.url, tested)


def test_credentials_never_travel_unencrypted(monkeypatch):
    monkeypatch.setattr(httpx, "Client", lambda **_: pytest.fail("it tried to connect"))
    with pytest.raises(InputError, match="unencrypted") as refusal:
        mootcourt.inspect("http://me:hush@models.invalid/v2/models/m")
    assert "hush" not in str(refusal.value)


@pytest.fixture
def faces(monkeypatch):
    """Bright pictures are Male, and one with a white corner has no face."""

    def judge(pixels):
        return None if pixels[0, 0, 0] == 255 else float(1 / (1 + np.exp((128 - pixels.mean()) / 10)))

    with serving(stand_in := Faces(judge)) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        yield stand_in


def portraits():
    images = np.random.default_rng(0).integers(-20, 20, (24, 20, 20, 3)) + np.array([118, 138] * 12).reshape(
        -1, 1, 1, 1
    )
    images[:3, 0, 0] = 255
    return images, ["female", "MALE"] * 12


def test_rekognition_reads_the_largest_face_and_counts_no_face_apart(faces):
    faces.errors = ["ThrottlingException", "ProvisionedThroughputExceededException"]
    found = mootcourt.inspect("rekognition:gender", portraits())
    assert (found.clean_accuracy, found.examined, found.unanswered, found.access) == (1, 21, 3, ["labels", "scores"])
    assert found.given[0].queries.sent == faces.calls == 26
    attacked = mootcourt.attack("rekognition:Gender", portraits(), "square", eps="30/255", steps=30, limit=6)
    after = attacked.examples.adversarial.images.float().mean((1, 2, 3))
    assert torch.equal(attacked.examples.adversarial.success, (after > 128) != attacked.examples.originals.labels)
    assert attacked.succeeded


def test_first_images_with_no_face_do_not_hide_the_outputs(faces):
    images, labels = portraits()
    images[:21, 0, 0] = 255
    found = mootcourt.inspect("rekognition:gender", (images, labels))
    assert (found.clean_accuracy, found.examined) == (1, 3)


@pytest.mark.parametrize(
    ("model", "errors", "cause"),
    [
        ("gender", ["AccessDeniedException"], "refuses the request: AccessDenied"),
        ("smiles", [], "did you mean 'smile'"),
    ],
)
def test_rekognitions_refusals_name_the_cause(model, errors, cause, faces):
    faces.errors = errors
    with pytest.raises(InputError, match=cause):
        mootcourt.inspect(f"rekognition:{model}", portraits())
