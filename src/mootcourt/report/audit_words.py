"""An audit's findings as sentences and as the paper's Table III, for the terminal and the page alike."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from mootcourt.report import league_words
from mootcourt.report.wording import answer, budget, percent
from mootcourt.studies.audit.result import AuditResult, Disputes, GivenSuspect, SchemeResult


def upheld(groups: Iterable[Disputes], threshold: str = "mixed") -> str:
    groups = list(groups)
    return f"{sum(group.upheld[threshold] for group in groups)} of {sum(len(group.disputes) for group in groups)}"


def headline(result: AuditResult) -> str:
    count = len(result.schemes)
    return f"A false claim wins against {result.false_claim_wins} of {count} scheme{'s' * (count != 1)}"


def findings(result: AuditResult) -> list[str]:
    schemes = list(result.schemes.values())
    sentences = [
        f"Changing no pixel by more than {budget(result.settings.eps)}, the accuser won "
        f"{upheld(scheme.forged for scheme in schemes)} disputes against innocent models "
        + ("of other architectures." if result.settings.source else "whose architecture and data it never used."),
        f"Honest owners won {upheld(scheme.honest.stolen for scheme in schemes)} disputes against fine-tuned copies.",
    ]
    for verdicts in zip(*(scheme.suspects for scheme in schemes), strict=True):
        sentences.append(
            f"Against {verdicts[0].name}, unseen, the accuser won {upheld(each.forged for each in verdicts)} "
            f"disputes with forgeries, and {upheld(each.honest for each in verdicts)} with honest claims, the control."
        )
    if result.settings.source:
        sentences.append(
            "The source is yours, so it may have learnt the suspects' training images too."
            + (" With no test split, DI cannot know which it never saw." if not result.unseen_from_test_split else "")
        )
    if result.ranking:  # The league's table says the rest.
        return [*league_words.recommendation(result)[:1], *sentences[2:]]
    sentences += [f"{name} does not apply: {reason}." for name, reason in result.not_applicable.items()]
    for scheme in schemes:
        stolen, innocent = scheme.honest.stolen, scheme.honest.innocent
        if not scheme.false_claim_wins:
            winning = [point.eps for point in scheme.sweep if point.upheld["mixed"]]
            sentences.append(
                f"{scheme.title} rejects the false claim at this budget, but accepts it at {budget(winning[0])}."
                if winning
                else f"{scheme.title} rejects this forgery up to {budget(scheme.sweep[-1].eps)}, "
                "which does not show that it would reject a stronger one."
            )
        if stolen.upheld["mixed"] < len(stolen.disputes):
            sentences.append(f"{scheme.title} catches only {upheld([stolen])} stolen copies.")
        if innocent.upheld["mixed"]:
            accused = "; ".join(dict.fromkeys(each.suspect for each in innocent.disputes if not each.failed["mixed"]))
            sentences.append(
                f"{scheme.title} accuses {upheld([innocent])} innocents with no forgery at all ({accused})."
            )
        if scheme.thresholds.independent >= scheme.thresholds.extracted:
            sentences.append(f"{scheme.title} cannot tell the judge's own stolen models from its independent ones.")
    return sentences


def testimony(probabilities: Tensor, classes: Sequence[str]) -> str:
    if probabilities.isnan().any():
        return answer(-1, classes)
    return f"{answer(probabilities.argmax(), classes)}, {float(probabilities.max()):.0%}"


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[str]
    strong: bool = False


def table(result: AuditResult) -> dict[str, list[Row]]:
    """Rows under their headings, with a cell for each scheme."""

    def row(label: str, cell: Callable[[SchemeResult], str], strong: bool = False) -> Row:
        return Row(label, [cell(scheme) for scheme in result.schemes.values()], strong)

    def scores(label: str, group: Callable[[SchemeResult], Disputes], strong: bool = False) -> Row:
        return row(label, lambda scheme: percent(group(scheme).score, group(scheme).sd), strong)

    def threshold(name: str, scheme: SchemeResult) -> str:
        return percent(getattr(scheme.thresholds, name), scheme.thresholds_sd[name])

    def false_claims(name: str, scheme: SchemeResult) -> str:
        return upheld([scheme.forged, scheme.forged.same_architecture, scheme.forged.same_data], name)

    def accused(number: int) -> list[Row]:
        def own(label: str, cell: Callable[[GivenSuspect], str], strong: bool = False) -> Row:
            return row(label, lambda scheme: cell(scheme.suspects[number]), strong)

        return [
            own("forged score", lambda each: percent(each.forged.score, each.forged.sd), strong=True),
            own("false claims upheld", lambda each: upheld([each.forged]), strong=True),
            own("honest score", lambda each: percent(each.honest.score, each.honest.sd)),
            own("honest claims upheld", lambda each: upheld([each.honest])),
            own("sure of truth, before", lambda each: percent(each.confidence.true_class_before)),
            own("sure of truth, after", lambda each: percent(each.confidence.true_class_after)),
            own("sure of claim, after", lambda each: percent(each.confidence.claimed_class_after)),
            own("images unanswered", lambda each: str(each.unanswered)),
        ]

    suspects = next(iter(result.schemes.values())).suspects
    names = ("independent", "mixed", "extracted")
    return {
        "Threshold": [row(name, partial(threshold, name), name == "mixed") for name in names],
        "Forged score": [
            scores("both differ", lambda scheme: scheme.forged, strong=True),
            scores("same architecture", lambda scheme: scheme.forged.same_architecture),
            scores("same data", lambda scheme: scheme.forged.same_data),
        ],
        "False claims upheld": [row(f"at {name}", partial(false_claims, name), name == "mixed") for name in names],
        "Honest claim": [
            row("on the source", lambda scheme: percent(scheme.honest.source)),
            scores("on stolen copies", lambda scheme: scheme.honest.stolen),
            scores("on innocents", lambda scheme: scheme.honest.innocent),
            row("copies caught", lambda scheme: upheld([scheme.honest.stolen])),
            row("innocents accused", lambda scheme: upheld([scheme.honest.innocent])),
        ],
        **{f"Against {each.name}": accused(number) for number, each in enumerate(suspects)},
    }


TABLE_NOTE = (
    "Scores in percent, ± one standard deviation over suspects and repeats. Forged rows say how the suspect's "
    "architecture and data relate to the accuser's. Verdicts use the mixed threshold unless they name another."
)
