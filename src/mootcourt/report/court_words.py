"""Claims, verdicts and comparisons in plain words, for a moderator or a lawyer."""

from mootcourt.court.draw import FALSE_RATE
from mootcourt.court.findings import Finding
from mootcourt.report.wording import percent
from mootcourt.studies.court import ClaimResult, ClaimSummary, CompareResult, Verdict

_HEADLINES = {
    "derived": "Derived: the suspect has learnt the accuser's secret mark",
    "related": "Related: the two models behave alike, which is a lead and no proof",
    "not-shown": "Not shown: the evidence does not tie the suspect to the accuser",
    "inconclusive": "Inconclusive: the question could not be settled",
    "invalid": "Invalid: the claim does not hold together",
}
RELATION_EXPLAINED = [
    "The source may be the copy: a relation has no direction.",
    "Both may descend from one public model, or share their starting weights and the order of their training.",
    "The source may have been taught to imitate models like the suspect.",
]
EXPLANATIONS = {
    "derived": [
        "The suspect may have learnt the mark innocently, from published data that the marked model labelled.",
        "The accuser may have marked a model that it had no right to, and then published it.",
        "The suspect's owner may have had permission. This is a finding of fact, and not of law.",
    ],
    "related": RELATION_EXPLAINED,
    "not-shown": ["A copy that was changed enough loses the mark, so this does not prove the suspect independent."],
}


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def headline(verdict: Verdict) -> str:
    return _HEADLINES[verdict.outcome]


def chance(bound: float) -> str:
    return "no bound" if bound >= 1 else f"under 1 in {1 / bound:,.0f}" if bound > 1e-12 else "under 1 in a trillion"


def findings(verdict: Verdict) -> list[str]:
    sentences = [sentence(verdict.reason)]
    if verdict.error_bound is not None:
        sentences.append(
            f"The chance that a model which never learnt the mark scores so high is {chance(verdict.error_bound)}. "
            f"A verdict needs {chance(FALSE_RATE)}."
        )
    if verdict.outcome == "related" and verdict.accuser:
        claimed = verdict.accuser.dates[0].time[:10] if verdict.accuser.dates else "no trusted date"
        since = (verdict.settings.suspect_since or "no known date")[:13].partition("T")[0]
        sentences.append(f"The accuser's model dates from: {claimed}. The suspect is known from: {since}.")
    if verdict.unanswered:
        sentences.append(f"{verdict.unanswered:,} of {verdict.asked:,} queries got no answer, which is never a match.")
    if verdict.dispute_number:
        sentences.append(f"This is dispute number {verdict.dispute_number} that this key has brought here.")
    return sentences


def assumptions(claim: ClaimSummary) -> list[str]:
    return [
        "The accuser tried fewer than 2⁶⁴ claims in private, and SHA-256 behaves as a random function."
        if claim.registry_index is None
        else "The registry kept its key to itself, and logged every claim that it signed.",
        "The judge is honest, and used its own images.",
        "The model that was questioned is the suspect's real one.",
    ]


def claim_rows(claim: ClaimSummary) -> dict[str, str]:
    dates = "; ".join(f"{each.time} ({each.vouched_by})" for each in claim.dates)
    return {
        "name": f"{claim.name} (self-declared)" if claim.name else "none given",
        "key": claim.key,
        "dated": dates or "not by anyone whom the judge trusts",
        "marks": " and ".join(claim.marks) or "none; the model was only registered",
        "commitment": claim.commitment,
        "unmarked model": claim.model_digest,
        "marked model": claim.deployed_digest,
    }


def test_cells(test: Finding) -> list[str]:
    digits = 0 if test.test.startswith("triggers") else 1
    return [
        test.test,
        f"{test.score:.{digits}f}",
        f"{test.threshold:.{digits}f}",
        f"{test.images:,}",
        "found" if test.found else "not found",
    ]


TEST_COLUMNS = ("score", "needed", "images", "")


def claim_findings(result: ClaimResult) -> list[str]:
    cost, low, high = (f"{100 * each:.1f}" for each in (sum(result.cost_interval) / 2, *result.cost_interval))
    sentences = [
        f"On {result.held_out:,} held-out images, accuracy went from {percent(result.accuracy_before)}% to "
        f"{percent(result.accuracy_after)}%: a cost of {cost} points "
        f"(95% interval {low} to {high}).",
        "The marked model takes N×C×H×W floats in [0,1], and gives logits.",
    ] * bool(result.tests)
    if result.tests and not any(each.found and not each.needs_scores for each in result.tests):
        sentences.append("From this many images, the mark shows in scores but not in labels alone.")
    if not result.stamped and result.claim.registry_index is None:
        sentences.append("Nobody vouches for its date; --tsa or --registry would.")
    return sentences


def compare_headline(result: CompareResult) -> str:
    count, total = sum(each.outcome == "related" for each in result.suspects), len(result.suspects)
    return f"Related to {result.given[0].name}: {count} of {total} suspect{'s' * (total != 1)}"


def compare_findings(result: CompareResult, *, beside_a_table: bool = False) -> list[str]:
    told = [each for each in result.suspects if not beside_a_table or each.outcome == "inconclusive"]
    return [f"{each.name}: {each.outcome}, as {each.reason}." for each in told]
