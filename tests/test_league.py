import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from rich.console import Console

import mootcourt
from mootcourt.report import league_words
from mootcourt.report.terminal import audit_summary
from mootcourt.studies.audit import standings
from mootcourt.studies.audit.exercises.catalogue import GROUPS
from mootcourt.studies.audit.league import ALL_THEFTS
from mootcourt.studies.audit.result import Tally

pytestmark = pytest.mark.usefixtures("short_seals")
OPTIONS = {"preset": "tiny", "eps": "48/255", "jobs": 1, "precision": "fp32"}
MARKUP = '<script>alert("x")</script>[red]'


@pytest.fixture(scope="module")
def audit(sample, tiny_preset):
    chosen = sample[torch.isin(sample.labels, torch.tensor([1, 4, 8]))][::3]
    return partial(mootcourt.audit, (chosen.images, chosen.labels), **OPTIONS)


@pytest.fixture(scope="module")
def example(audit, tmp_path_factory):
    """The one in the docs, on the small preset."""
    (code,) = re.findall(
        r"```python\n(.*?)```", Path(__file__).parents[1].joinpath("docs/own-scheme.md").read_text(), re.S
    )
    assert len(code.splitlines()) <= 50
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("league"))
        patch.setattr(mootcourt, "audit", audit)
        exec(code, names)
    return names["result"], folder / "runs/negatives", names["Negatives"]


def test_your_own_scheme_gets_the_whole_table(example):
    result, out, _ = example
    assert json.loads((out / "result.json").read_text()) == result.to_dict()
    assert sorted(result.ranking) == ["akh", "negatives"]
    standing = result.schemes["negatives"].standing
    assert standing.exact_copy.hits == 1
    assert [each.name for each in standing.thefts[1:]] == list(ALL_THEFTS)
    assert [(each.name, each.bits) for each in standing.quantized] == [
        ("post-training", 8),
        ("post-training", 2),
        ("DoReFa", 4),
    ]
    reasons = {each.name: each.reason for each in standing.forgeries}
    assert (len(reasons), reasons["easy images"]) == (8, "a label is not of the next class")
    assert all(bool(each.reason) == (each.upheld["mixed"] == 0) for each in standing.forgeries)


def test_a_theft_counts_only_if_the_model_is_still_worth_having(example):
    for scheme in example[0].schemes.values():
        standing, by_name = scheme.standing, {each.name: each for each in scheme.standing.thefts}
        counted = [each for each in standing.thefts if (each.accuracy or 0) >= scheme.honest.source_accuracy - 0.05]
        assert (standing.survived.hits, standing.survived.of) == (sum(each.caught for each in counted), len(counted))
        assert 10 < len(counted) < len(standing.thefts)
        assert (
            by_name["class permutation"].accuracy
            == by_name["neuron permutation"].accuracy
            == scheme.honest.source_accuracy
        )
        assert (by_name["class permutation"].caught, by_name["neuron permutation"].caught) == (False, True)


def test_a_forgery_that_is_not_the_schemes_own_still_beats_it(example):
    akh = example[0].schemes["akh"]
    assert akh.standing.accepted.hits == max(each.upheld["mixed"] for each in akh.standing.forgeries) == 4
    assert akh.false_claim_wins


def test_the_league_links_to_a_page_for_each_scheme_and_ends_in_advice(example):
    result, out, _ = example
    page = (out / "report.html").read_text()
    assert re.findall(r'href="([^"#]+)"', page) == [f"schemes/{name}.html" for name in result.ranking]
    assert re.findall("<h2>(.*)</h2>", page)[-1] == "Recommendation"
    assert "a label is not of the next class" in (out / "schemes/negatives.html").read_text()


def with_rows(result, **rows):
    """Each row is the copies caught and the forgeries accepted, of 20."""
    scheme, tally = result.schemes["akh"], lambda hits: standings._tally(at < hits for at in range(20))
    own = {
        name: replace(scheme.standing, survived=tally(row[0]), accepted=tally(row[1]), accused=tally(0))
        for name, row in rows.items()
    }
    schemes = {name: replace(scheme, title=name, standing=standing) for name, standing in own.items()}
    return replace(result, schemes=schemes, ranking=standings.ranking(own))


def test_no_number_of_copies_caught_makes_up_for_a_convicted_innocent(example):
    result = with_rows(example[0], forgeable=(20, 1), weak=(2, 0), near=(15, 0), best=(17, 0))
    assert result.ranking == ["best", "near", "weak", "forgeable"]
    advice = " ".join(league_words.recommendation(result))
    assert advice.startswith("Choose best.")
    assert "ahead of near." in advice
    assert "best, near and weak resisted the forgeries tried, and no more" in advice
    bounded = replace(result, schemes={**result.schemes, "near": replace(result.schemes["near"], has_error_bound=True)})
    assert league_words.recommendation(bounded)[0].startswith("Choose near.")
    assert league_words.recommendation(with_rows(example[0], forgeable=(20, 1)))[0].startswith("Rely on none")


def test_a_scheme_that_misses_an_exact_copy_is_not_sound(example):
    standing = with_rows(example[0], best=(17, 0)).schemes["best"].standing
    assert (standing.is_sound, replace(standing, exact_copy=Tally(hits=0, of=1, interval=None)).is_sound) == (
        True,
        False,
    )


def test_a_scheme_that_cannot_apply_gets_a_row_and_its_title_stays_text(example, audit, tmp_path):
    class Unfit(mootcourt.Scheme):
        title = "Unfit"

        def mark(self, owner):
            raise mootcourt.NotApplicableError(MARKUP)

    class Hostile(type(mootcourt.studies.audit.presets.SCHEMES["akh"])):
        title = f"../{MARKUP}"

    result = audit(schemes=[Unfit(), Hostile(), "xu"], out=tmp_path)
    assert result.not_applicable == {"xu": "a serial number has a digit for each class, and needs 4", "unfit": MARKUP}
    assert [path.name for path in (tmp_path / "schemes").iterdir()] == ["script-alert-x-script-red.html"]
    assert not any("<script" in path.read_text() for path in tmp_path.rglob("*.html"))
    (console := Console(record=True, width=200)).print(audit_summary(result))
    assert console.export_text().count(MARKUP) >= 2
    with pytest.raises(mootcourt.UnmeasurableError, match="xu cannot apply"):
        audit(schemes="xu")


def test_an_edit_to_your_scheme_is_never_answered_from_the_cache(example, audit):
    result, _, negatives = example
    negatives.score = lambda self, evidence, model, engine: 0.25
    assert (
        audit(schemes=negatives(), league=False).schemes["negatives"].honest.source,
        result.schemes["negatives"].honest.source,
    ) == (0.25, 1)


@pytest.fixture(scope="module")
def verdicts(audit):
    result = audit(schemes="adi", exercises="all")
    assert list(result.exercises) == list(GROUPS)
    return {(each.defence, each.party): each for rows in result.exercises.values() for each in rows}


@pytest.mark.parametrize(
    ("defence", "party", "wins"),
    [
        ("Replayed generation", "an honest owner, against copies", True),
        ("Replayed generation", "the paper's forger", False),
        ("Triggers screened by the judge", "an honest owner, against copies", True),
        ("Triggers screened by the judge", "the paper's forger", False),
        ("Triggers screened by the judge", "holds the suspect's weights", True),
        ("Watermark issued by the judge", "a forger who asks 20 times", False),
        ("DAWN with signed queries", "the paper's forger", False),
        ("Sealed triggers (ours)", "an honest owner, against copies", True),
        ("Uchida", "an honest owner, against copies", True),
        ("Uchida", "an accuser with a random key", False),
        ("Uchida", "a forger who fits a key to the suspect", True),
        ("DeepSigns", "a forger who fits a key to the suspect", True),
        ("DeepMarks", "an owner, against a licensee's copy", True),
        ("DeepMarks", "an owner, against two who average theirs", True),
        ("DeepMarks", "an owner, against one who permutes neurons", False),
        ("Passport layers", "a forger who guesses", False),
        ("Passport layers", "a forger who fits new passports", True),
        ("Proof-of-learning", "an honest owner", True),
        ("Proof-of-learning", "a thief who leaps to the weights", False),
        ("Proof-of-learning", "a thief who spoofs the path", True),
        *(
            (defence, f"a thief who {way}", defence.startswith("Without"))
            for way in ("recovers the mark", "adds a second mark", "extracts a fake mark")
            for defence in ("Without timestamps", "With timestamps")
        ),
    ],
)
def test_exercises_end_as_they_must(defence, party, wins, verdicts):
    assert verdicts[defence, party].disputes > 0
    assert (verdicts[defence, party].upheld > 0) == wins


def test_a_colluding_client_gets_a_forgery_past_the_signatures(verdicts):
    forger, colluder = (
        verdicts["DAWN with signed queries", each]
        for each in ("the paper's forger", "a forger with a colluding client")
    )
    assert (forger.note, colluder.note, colluder.score) == ("no client signed for these triggers", "", forger.score)


def test_only_planted_data_can_fool_a_seal(verdicts):
    false = [each for each in verdicts.values() if each.defence.startswith("Sealed") and not each.honest]
    unplanted = [each for each in false if not each.party.startswith("plants")]
    assert (len(unplanted), sum(each.upheld for each in unplanted)) == (9, 0)
    assert all(each.disputes for each in unplanted)
