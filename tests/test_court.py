"""The court from end to end, on real models, a real timestamp authority and a real registry."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import rfc8785
import torch
import zoo
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import Inference, registry, serving, timestamp_authority
from torch import nn

import mootcourt
from mootcourt import InputError, UnmeasurableError
from mootcourt.court import evidence
from mootcourt.court.evidence import InvalidClaimError, Trust, open_evidence, read_files
from mootcourt.court.panel import open_panel
from mootcourt.court.reference import open_reference
from mootcourt.crypto import signing
from mootcourt.engine.lessons import Imitation, by_row
from mootcourt.engine.recipes import Recipe
from mootcourt.engine.scoring import predict
from mootcourt.engine.settings import Engine
from mootcourt.engine.training import train, train_new
from mootcourt.models.architectures import build
from mootcourt.models.opening import open_model

GOLDEN = Path(__file__).with_name("golden") / "verdict-1"
NAME = '<script>alert("x")</script>'


def arrays(data):
    return data.images, data.labels


def command(*arguments, cwd):
    return subprocess.run(
        [sys.executable, "-m", "mootcourt", *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def own_images(sample):
    return arrays(sample[::3])


@pytest.fixture(scope="module")
def judges(sample):
    return arrays(sample[1::4])


@pytest.fixture(scope="module")
def case(owner, own_images, tmp_path_factory):
    """A folder with the owner's key, claim and evidence, and the model that it ships."""
    folder = tmp_path_factory.mktemp("case")
    mootcourt.keygen(folder / "key")
    with timestamp_authority(folder / "tsa") as tsa, registry(folder / "registry") as board:
        places = {"out": folder / "private", "deploy": folder / "marked.onnx", "tsa": tsa, "registry": board}
        mootcourt.claim(
            owner.peers[0], own_images, folder / "key", **places, name=NAME, scheme="tilt", cost=0.015, epochs=1, jobs=1
        )
    mootcourt.disclose(folder / "private", out=folder / "evidence")
    return folder


@pytest.fixture(scope="module")
def registered(case):
    """So small a model holds a mark that passes the registry's threshold by far, and the offline one narrowly."""
    return {"registry_key": case / "registry/registry.pub", "queries": 4000}


@pytest.fixture(scope="module")
def marked(case):
    return open_model(case / "marked.onnx").lower((1, 28, 28))


@pytest.fixture(scope="module")
def verdict(case, judges, own_images):
    """On an int8 copy."""
    copy = zoo.quantize(case / "marked.onnx", "QDQ", own_images[0][:200], case / "int8.onnx")
    trust = {"tsa_root": case / "tsa/root.pem", "registry_key": case / "registry/registry.pub"}
    return mootcourt.judge(case / "evidence", copy, judges, out=case / "verdict", **trust)


def test_a_quantized_copy_is_derived_and_the_page_can_be_published(verdict, case):
    assert (verdict.outcome, verdict.accuser.registry_index, len(verdict.accuser.dates)) == ("derived", 0, 2)
    assert verdict.error_bound < 2**-20
    assert verdict.tests[0].threshold < 6
    assert verdict.asked <= 10_000
    public = "".join((case / "verdict" / name).read_text() for name in ("result.json", "report.html"))
    opened = open_evidence(files := read_files(case / "evidence"), Trust())
    salt = signing.disclose(files["claim.json"], lambda _: signing.parse_public((case / "key.pub").read_bytes()))[1][
        "salt"
    ]
    assert opened.commitment in public
    assert not [secret for secret in (salt, opened.seed.hex()) if secret in public]
    assert "<script" not in (case / "verdict/report.html").read_text()
    assert len(public) < 30_000


def test_secrets_are_private_and_never_overwritten_or_cached(verdict, case, owner, own_images):
    secrets = [
        case / "key",
        *(
            path
            for name in ("private", "evidence", "verdict/private")
            for path in (case / name).rglob("*")
            if path.is_file()
        ),
    ]
    assert [path for path in secrets if path.stat().st_mode & 0o077] == []
    attempts = [
        lambda: mootcourt.keygen(case / "key"),
        lambda: mootcourt.disclose(case / "private", out=case / "evidence"),
        lambda: mootcourt.claim(owner.model, own_images, case / "key", out=case / "private", deploy=case / "new.onnx"),
        lambda: mootcourt.claim(owner.model, own_images, case / "key", out=case / "new", deploy=case / "marked.onnx"),
        lambda: mootcourt.judge(case / "evidence", owner.model, own_images, out=case / "verdict"),
    ]
    for attempt in attempts:
        with pytest.raises(InputError, match="already"):
            attempt()
    cached = Path(os.environ["MOOTCOURT_CACHE"]).iterdir()
    assert not [path for path in cached if b"Imitation" in path.read_bytes() or b"_Teaching" in path.read_bytes()]


def test_the_original_and_an_innocent_are_not_shown_and_disputes_are_counted(case, owner, innocent, judges, tmp_path):
    options = {"store": tmp_path, "max_disputes": 2, "queries": 5000}
    verdicts = [mootcourt.judge(case / "evidence", each, judges, **options) for each in (owner.peers[0], innocent)]
    assert [(each.outcome, each.dispute_number) for each in verdicts] == [("not-shown", 1), ("not-shown", 2)]
    assert verdicts[0].tests[0].threshold > 10.8  # It trusts no registry.
    with pytest.raises(InputError, match="has brought 2 disputes"):
        mootcourt.judge(case / "evidence", innocent, judges, **options)


def test_a_tuned_copy_with_shuffled_classes_behind_a_server_is_derived(case, marked, sample, judges, registered):
    stolen = sample[2::12]
    copy = train(
        marked, stolen.relabelled(predict(marked, stolen.images, Engine())), Recipe(epochs=2, rate=0.02), Engine(), 0
    )
    with serving(server := Inference(lambda images: copy(images).roll(3, 1))) as address:
        verdict = mootcourt.judge(case / "evidence", f"{address}/v2/models/m", judges, **registered)
    assert verdict.outcome == "derived"
    assert sum(server.batches) <= 4000


def test_a_student_of_another_architecture_carries_the_mark(case, marked, sample, judges):
    images = sample.images[2::3]
    lesson = Imitation((marked(images / 255) / 2).softmax(1).detach())
    student = train(
        build("allconv-small", sample.shape, 10), by_row(images), Recipe(epochs=12, batch_size=64), Engine(), 0, lesson
    )
    # With so few images it does not always reach the threshold. An innocent passes 2.5 in one draw of a hundred.
    assert max(test.score for test in mootcourt.judge(case / "evidence", student, judges).tests) > 2.5


def test_a_thief_who_registers_the_stolen_model_still_loses(case, own_images, judges, registered, tmp_path):
    mootcourt.keygen(tmp_path / "key")
    mootcourt.claim(case / "marked.onnx", own_images, tmp_path / "key", out=tmp_path / "theirs", scheme="none")
    verdict = mootcourt.judge(
        case / "evidence",
        case / "marked.onnx",
        judges,
        suspect_claim=tmp_path / "theirs",
        out=tmp_path / "v",
        **registered,
    )
    assert verdict.outcome == "derived"
    assert any(each.found for each in verdict.cross_tests["the accuser's mark in the suspect's original"])
    assert mootcourt.verify(tmp_path / "v").problems == []
    assert mootcourt.judge(tmp_path / "theirs", case / "marked.onnx", judges).outcome == "inconclusive"


@settings(max_examples=60)
@given(
    name=st.sampled_from(["claim.json", "model.onnx", "stamp.der", "receipt.json", "triggers-1.bin"]),
    share=st.floats(0, 1, exclude_max=True),
    change=st.integers(1, 255),
)
def test_any_changed_byte_of_a_claim_is_invalid_and_named(name, share, change):
    files = read_files(GOLDEN / "private/accuser")
    content = bytearray(files[name])
    content[int(share * len(content))] ^= change
    with pytest.raises(InvalidClaimError, match=name):
        open_evidence(files | {name: bytes(content)}, Trust())


def test_missing_parts_and_foreign_authorities_are_invalid(case):
    files = read_files(GOLDEN / "private/accuser")
    for name in files:
        with pytest.raises(InvalidClaimError, match=f"{name}.* is missing"):
            open_evidence({other: each for other, each in files.items() if other != name}, Trust())
    for trust, name in (
        (Trust(tsa_roots=(case / "tsa/root.pem").read_bytes()), "stamp"),
        (Trust(registry_key=(case / "key.pub").read_bytes()), "receipt"),
    ):
        with pytest.raises(InvalidClaimError, match=f"{name}.* is invalid"):
            open_evidence(files, trust)


def resigned(files, key, **changes):
    payload = json.loads(base64.b64decode(json.loads(files["claim.json"])["payload"]))
    payload["pledge"] |= {"owner": key.public_key().public_bytes_raw().hex(), **changes}
    payload["proofs"] = {}
    kept = {name: each for name, each in files.items() if name not in (evidence.STAMP, evidence.RECEIPT)}
    return kept | {"claim.json": signing.enclose(key, evidence.KIND, payload)}


def test_someone_who_signs_the_owners_evidence_draws_another_mark(case, judges, tmp_path):
    for name, content in resigned(read_files(case / "evidence"), signing.PrivateKey.generate()).items():
        (tmp_path / name).write_bytes(content)
    assert mootcourt.judge(tmp_path, case / "marked.onnx", judges, queries=3000).outcome == "not-shown"


def test_a_model_with_a_loop_is_no_evidence():
    files = read_files(GOLDEN / "private/accuser")
    model = onnx.load_model_from_string(files["model.onnx"])
    model.graph.node[0].op_type = "Scan"
    files["model.onnx"] = model.SerializeToString()
    opened = open_evidence(
        resigned(files, signing.PrivateKey.generate(), model=evidence.sha256(files["model.onnx"])), Trust()
    )
    with pytest.raises(InvalidClaimError, match="has a loop"):
        open_reference(opened)


def test_a_verdict_of_format_1_still_replays():
    found = mootcourt.verify(
        GOLDEN, tsa_root=GOLDEN / "private/tsa-roots.pem", registry_key=GOLDEN / "private/registry.pub"
    )
    assert (found.outcome, found.problems, found.suspect_asked_again) == ("derived", [], True)


@settings(max_examples=60)
@given(
    name=st.sampled_from(sorted(str(path.relative_to(GOLDEN)) for path in GOLDEN.rglob("*") if path.is_file())),
    share=st.floats(0, 1, exclude_max=True),
    change=st.integers(1, 255),
)
def test_verify_names_any_changed_file(name, share, change, tmp_path_factory):
    folder = shutil.copytree(GOLDEN, tmp_path_factory.mktemp("altered") / "v")
    content = bytearray((folder / name).read_bytes())
    content[int(share * len(content))] ^= change
    (folder / name).write_bytes(content)
    assert name in " ".join(mootcourt.verify(folder).problems)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"outcome": "derived"', '"outcome": "not-shown"', "outcome"),
        ('"name": "An owner"', '"name": "Another"', "accuser"),
    ],
)
def test_verify_catches_a_forger_who_also_mends_the_manifest(old, new, named, tmp_path):
    folder = shutil.copytree(GOLDEN, tmp_path / "v")
    (folder / "result.json").write_text(text := (folder / "result.json").read_text().replace(old, new))
    digests = json.loads((folder / "private/manifest.json").read_text()) | {
        "result.json": evidence.sha256(text.encode())
    }
    (folder / "private/manifest.json").write_bytes(rfc8785.dumps(digests))
    assert mootcourt.verify(folder).problems == [f"result.json's {named} is not what the record gives"]


def test_the_commands_exit_codes(verdict, case, tmp_path):
    done = command("verify", case / "verdict", cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "The verdict stands: derived.")
    broken = shutil.copytree(case / "evidence", tmp_path / "broken")
    (broken / "stamp.der").write_bytes(b"x")
    done = command("judge", broken, case / "marked.onnx", "--data", ".", "--out", "v", cwd=tmp_path)
    assert (done.returncode, json.loads((tmp_path / "v/result.json").read_text())["outcome"]) == (1, "invalid")
    assert "stamp.der" in done.stdout
    assert mootcourt.verify(tmp_path / "v").problems == []


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1)
    )


def test_a_binary_model_learns_both_marks_in_its_owners_own_loop(sample, tmp_path):
    data = sample[::13]
    images, labels = data.images / 255, (data.labels % 2).long()
    model = small_network()
    optimiser = torch.optim.Adam(model.parameters(), 0.002)

    def learn(loss, steps):
        for rows in torch.randint(len(images), (steps, 96)):
            optimiser.zero_grad()
            loss(model, images[rows], labels[rows]).backward()
            optimiser.step()

    learn(lambda model, x, y: nn.functional.binary_cross_entropy_with_logits(model(x)[:, 0], y.float()), 100)
    mootcourt.keygen(tmp_path / "key")
    drawn = mootcourt.seal(model, (images[:240], labels[:240]), tmp_path / "key", scheme="both", jobs=1)
    with pytest.raises(UnmeasurableError, match="too weak to win"):
        drawn.finish(model, out=tmp_path / "private", deploy=tmp_path / "m.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["key", "key.pub"]
    learn(drawn.loss, 1500)
    drawn.finish(model, out=tmp_path / "private", deploy=tmp_path / "m.onnx")
    mootcourt.disclose(tmp_path / "private", out=tmp_path / "evidence", set=2)
    assert sorted(read_files(tmp_path / "evidence")) == ["claim.json", "model.onnx", "triggers-2.bin"]
    verdict = mootcourt.judge(tmp_path / "evidence", model, (sample.images[1::13], sample.labels[1::13] % 2))
    assert (verdict.outcome, verdict.tests[-1].test, verdict.tests[-1].found) == ("derived", "triggers, set 2", True)


@pytest.fixture(scope="module")
def panel(parts, tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("panel") / "p", parts["innocent"]
    given = [train_new("lenet-small", data, Recipe(epochs=5, batch_size=64), Engine(), 20 + seed) for seed in range(8)]
    mootcourt.panel(given, arrays(data), out=folder)
    return folder


def test_compare_tells_a_copy_from_an_innocent(panel, owner, innocent, sample, tmp_path):
    source, data = owner.peers[0], arrays(sample[1::9])
    copy = train(source, owner.data, Recipe(epochs=1, rate=0.002), Engine(), 0)
    result = mootcourt.compare(
        zoo.Apply(source), [copy, innocent], panel=panel, data=data, out=tmp_path, seed=0, jobs=1
    )
    assert [each.outcome for each in result.suspects] == ["related", "not-shown"], result.suspects
    assert [*json.loads((tmp_path / "result.json").read_text())["suspects"][0]] == [
        "outcome",
        "reason",
        "score",
        "limit",
        "name",
    ]


def test_a_registered_model_gets_at_most_related_and_a_shared_base_is_no_relation(panel, owner, sample, tmp_path):
    base, data = owner.peers[0], arrays(sample[1::9])
    ours, theirs = (train(base, sample[start::9], Recipe(epochs=1, rate=0.005), Engine(), start) for start in (2, 3))
    mootcourt.keygen(tmp_path / "key")
    mootcourt.claim(ours, data, tmp_path / "key", out=tmp_path / "claim", scheme="none")
    options = {"panel": panel, "seed": 0, "jobs": 1, "suspect_since": "2026-03-31"}
    assert mootcourt.judge(tmp_path / "claim", theirs, data, **options, out=tmp_path / "v").outcome == "related"
    assert "known from: 2026-03-31" in (tmp_path / "v/report.html").read_text()
    assert mootcourt.verify(tmp_path / "v").problems == []
    assert mootcourt.judge(tmp_path / "claim", theirs, data, **options, base=base).outcome != "related"


def test_a_panel_trains_what_it_is_not_given(innocent, sample, tmp_path, monkeypatch):
    monkeypatch.setattr("mootcourt.court.panel._ARCHITECTURES", ["lenet-small"])
    made = mootcourt.panel([innocent], arrays(sample[1::4]), out=tmp_path, size=3, jobs=1)
    assert [member.name for member in made.members] == ["Sequential", "lenet-small (1)", "lenet-small (2)"]
    assert len({member.digest for member in made.members if member.accuracy > 0.65}) == 3


def test_a_panel_of_format_1_still_opens():
    assert [(each.name, each.dims) for each in open_panel(GOLDEN.with_name("panel-1"))] == [("A member", (1, 8, 8))]


def test_a_small_panel_is_inconclusive_and_a_changed_one_is_refused(owner, innocent, sample, tmp_path):
    data = arrays(sample[1::4])
    assert len(mootcourt.panel([innocent], data, out=tmp_path / "p", size=1).members) == 1
    (found,) = mootcourt.compare(owner.model, owner.model, panel=tmp_path / "p", data=data).suspects
    assert (found.outcome, found.reason) == ("inconclusive", "the panel has 1 models, and needs 8")
    (tmp_path / "p/member-1.onnx").write_bytes(b"x")
    with pytest.raises(InputError, match="not the model that panel"):
        mootcourt.compare(owner.model, owner.model, panel=tmp_path / "p", data=data)
