from dataclasses import replace

import pytest
import torch

from mootcourt.crypto.commitment import Board, commit
from mootcourt.engine.settings import Engine
from mootcourt.ownership.claims import Claim, Evidence
from mootcourt.ownership.judge import Filing, Judge, Suspect, Thresholds
from mootcourt.ownership.schemes.backdoor import Backdoor

SALT = bytes(32)
# Ten triggers with one white pixel each, which show class 0 and are claimed as class 1.
EVIDENCE = Evidence(
    255 * torch.eye(10, dtype=torch.uint8).view(10, 1, 1, 10), torch.ones(10).long(), torch.zeros(10).long()
)


@pytest.fixture
def matching(linear):
    """Makes a model that gives the claimed label on the first `count` triggers."""
    return lambda count: linear(torch.stack([torch.full((10,), 0.5), (torch.arange(10) < count).float()]))


@pytest.fixture
def hear(matching):
    def run(source=10, suspect=10, order="as", evidence=EVIDENCE, alter=lambda filing: filing):
        filing = Filing.of("accuser", Claim(matching(source), evidence), SALT)
        accused, board = Suspect(matching(suspect), commit(matching(suspect), SALT)), Board()
        for party in order:
            board.post({"a": filing, "s": accused}[party].commitment)
        return Judge(Backdoor(), Thresholds(0.2, 0.5, 0.8), board, Engine()).hear(alter(filing), [accused])[0]

    return run


def test_thresholds_as_in_the_papers_table():
    assert Thresholds.from_scores([0.04, 0.10], [0.9, 0.48]) == Thresholds(0.10, 0.29, 0.48)


def test_each_threshold_gives_its_own_ruling(hear):
    ruling = hear(suspect=6)
    assert (ruling.source_score, ruling.suspect_score) == (1.0, 0.6)
    assert ruling.failed == {"independent": [], "mixed": [], "extracted": ["suspect"]}


@pytest.mark.parametrize(
    ("case", "failed"),
    [
        ({"source": 5}, ["source"]),
        ({"suspect": 5}, ["suspect"]),
        ({"order": "sa"}, ["order"]),
        ({"order": "s"}, ["order"]),
        ({"order": "a"}, []),
        ({"evidence": replace(EVIDENCE, truth=EVIDENCE.labels)}, ["source", "suspect"]),
    ],
    ids=["weak source", "weak suspect", "late", "never posted", "suspect never posted", "true labels"],
)
def test_each_check_can_fail_alone(case, failed, hear):
    assert hear(**case).failed["mixed"] == failed


def test_anything_changed_after_the_commitment_is_caught(hear, matching):
    def with_evidence(**changes):
        return lambda filing: replace(filing, claim=replace(filing.claim, evidence=replace(EVIDENCE, **changes)))

    alterations = [
        lambda filing: replace(filing, accuser="another"),
        lambda filing: replace(filing, salt=b"x" * 32),
        lambda filing: replace(filing, claim=Claim(matching(9), EVIDENCE)),
        with_evidence(images=EVIDENCE.images.flip(0)),
        with_evidence(labels=torch.tensor([0] + [1] * 9)),
        with_evidence(aux={"key": b"new"}),
    ]
    assert [hear(alter=alter).failed["mixed"] for alter in alterations] == [["commitment"]] * len(alterations)
