import base64
import json
import secrets
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from servers import registry, timestamp_authority
from tsp_client import TSPClientError

from mootcourt import InputError
from mootcourt.court.registry.log import Log
from mootcourt.court.registry.receipts import Receipt, Registry, entry_of, read_checkpoint
from mootcourt.court.timestamps import Moment, check_stamp, request_stamp
from mootcourt.crypto import merkle, signing

COMMITMENT = "ab" * 32


def decoded(hashes):
    return [base64.b64decode(each or "") for each in hashes or ()]


def test_the_public_merkle_vectors(shared):
    vectors = json.loads((shared / "vectors/merkle.json").read_text())
    for case in vectors["inclusion"]:
        (leaf, root), proof = decoded([case["leafHash"], case["root"]]), decoded(case["proof"])
        assert merkle.is_included(leaf, case["leafIdx"], case["treeSize"], proof, root) != case["wantErr"], case
    for case in vectors["consistency"]:
        roots, proof = decoded([case["root1"], case["root2"]]), decoded(case["proof"])
        assert merkle.is_consistent(case["size1"], case["size2"], *roots, proof) != case["wantErr"], case
    assert len(vectors["inclusion"]) + len(vectors["consistency"]) == 196


def test_the_log_proves_every_entry_and_every_earlier_size(tmp_path):
    log = Log(tmp_path)
    key = signing.parse_public(log.public_pem)
    receipts = [log.append(f"{number:064x}") for number in range(19)]
    roots = {size: read_checkpoint(log.checkpoint(size), key)[1] for size in range(1, 20)}
    for new, root in roots.items():
        for old in range(1, new + 1):
            leaf = merkle.leaf_hash(entry_of(**log.entry(old - 1)))
            assert merkle.is_included(leaf, old - 1, new, decoded(log.inclusion(old - 1, new)), root)
            assert merkle.is_consistent(old, new, roots[old], root, decoded(log.consistency(old, new)))
    again = log.append(f"{3:064x}")
    assert (again.index, again.signature, len(log)) == (3, receipts[3].signature, 19)


def test_a_receipt_holds_for_nothing_else(tmp_path):
    log, other = Log(tmp_path / "a"), Log(tmp_path / "b")
    key = signing.parse_public(log.public_pem)
    receipt = [log.append(each * 64) for each in "abc"][1]
    receipt.check("b" * 64, key)
    changes = [{"index": 0}, {"time": "2001-01-01T00:00:00+00:00"}, {"proof": []}, {"checkpoint": other.checkpoint(0)}]
    for forged in (*(replace(receipt, **change) for change in changes), other.append("b" * 64), log.receipt(0)):
        with pytest.raises(ValueError, match=r"not signed|does not lead"):
            forged.check("b" * 64, key)
    assert (tmp_path / "a/registry.key").stat().st_mode & 0o077 == 0
    (tmp_path / "a/registry.key").unlink()
    with pytest.raises(InputError, match="not its key"):
        Log(tmp_path / "a")


def test_a_log_of_format_1_still_opens_and_grows(tmp_path):
    golden = Path(__file__).with_name("golden")
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as database:
        database.executescript((golden / "registry-1.sql").read_text())
    (tmp_path / "registry.key").write_bytes(
        signing.private_pem(key := signing.PrivateKey.from_private_bytes(bytes(32)))
    )
    shutil.copy(golden / "verdict-1/private/accuser/receipt.json", tmp_path)
    old, log = Receipt(**json.loads((tmp_path / "receipt.json").read_text())), Log(tmp_path)
    assert log.receipt(old.index).signature == old.signature
    (before, first), (after, second) = (
        read_checkpoint(each.checkpoint, key.public_key()) for each in (old, log.append(COMMITMENT))
    )
    assert merkle.is_consistent(before, after, first, second, decoded(log.consistency(before, after)))


def test_the_service_takes_only_commitments_and_limits_size_and_rate(tmp_path):
    with registry(tmp_path, "--rate", "20") as address, httpx.Client(base_url=address) as client:
        assert Registry(address).register(COMMITMENT).index == 0
        bodies = [{"commitment": "<b>"}, {"commitment": COMMITMENT, "name": "x"}, [1], {"commitment": "a" * 2000}]
        assert [client.post("entries", json=body).status_code for body in bodies] == [422, 422, 422, 413]
        assert client.post("entries", content=json.dumps({"commitment": COMMITMENT})).status_code == 415
        paths = [
            "entries/0",
            "entries/1",
            "entries/-1",
            f"proofs/inclusion?index=0&size={2**70}",
            "proofs/consistency?old=0&new=1",
        ]
        assert [client.get(path).status_code for path in paths] == [200, 404, 404, 404, 404]
        assert (
            read_checkpoint(
                client.get("checkpoint").text, signing.parse_public((tmp_path / "registry.pub").read_bytes())
            )[0]
            == 1
        )
        assert any(client.get("key").status_code == 429 for _ in range(2000))


def test_no_acknowledged_entry_is_lost_to_a_kill(tmp_path):
    acknowledged = {}

    def post(address):
        with suppress(httpx.HTTPError), httpx.Client(base_url=address, verify=False) as client:
            while True:
                receipt = client.post("entries", json={"commitment": (commitment := secrets.token_hex(32))})
                acknowledged[commitment] = Receipt(**receipt.raise_for_status().json())

    for kill in range(1, 4):
        with ThreadPoolExecutor(8) as clients, registry(tmp_path, "--rate", "100000") as address:
            posting = [clients.submit(post, address) for _ in range(8)]
            while len(acknowledged) < 40 * kill:
                assert not any(each.done() for each in posting)
                with suppress(TimeoutError):
                    posting[0].result(0.02)
    log = Log(tmp_path)
    assert all(
        log.entry(receipt.index) == {"commitment": each, "time": receipt.time} for each, receipt in acknowledged.items()
    )


def test_a_stamp_counts_only_for_its_commitment_under_the_judges_roots(tmp_path):
    with timestamp_authority(tmp_path / "ours") as address, timestamp_authority(tmp_path / "vague", "") as vague:
        token, other = request_stamp(COMMITMENT, address), request_stamp(COMMITMENT, vague)
    ours, theirs = ((tmp_path / name / "root.pem").read_bytes() for name in ("ours", "vague"))
    moment = check_stamp(token, COMMITMENT, ours)
    assert abs(moment.time - datetime.now(UTC)) < timedelta(minutes=10)
    assert (moment.vouched_by, moment.accuracy.microseconds) == ("CN=Clock", 500_000)
    assert check_stamp(token, COMMITMENT, None) is None
    assert check_stamp(other, COMMITMENT, theirs).accuracy is None
    for arguments in ((token, "cd" * 32, ours), (token, "cd" * 32, None), (other, COMMITMENT, ours)):
        with pytest.raises(TSPClientError):
            check_stamp(*arguments)
    with pytest.raises(InputError, match="gave no stamp"):
        request_stamp(COMMITMENT, address)


@pytest.mark.parametrize(
    ("gap", "accuracy", "ordered"), [(3, 1, True), (2, 1, False), (-3, 1, False), (9999, None, False)]
)
def test_moments_are_ordered_only_beyond_both_accuracies(gap, accuracy, ordered):
    first = Moment(datetime.now(UTC), timedelta(seconds=1), "")
    assert (
        first.is_before(Moment(first.time + timedelta(seconds=gap), accuracy and timedelta(seconds=accuracy), ""))
        == ordered
    )


def test_the_envelope_signs_dsses_own_example():
    assert (
        signing._to_sign("http://example.com/HelloWorld", b"hello world")
        == b"DSSEv1 29 http://example.com/HelloWorld 11 hello world"
    )
