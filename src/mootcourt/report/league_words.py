"""The league and the exercises as sentences and tables, for the terminal and the pages alike."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from mootcourt.report.wording import UNMEASURED, duration, percent, span
from mootcourt.studies.audit.exercises.cast import Outcome
from mootcourt.studies.audit.result import AuditResult, SchemeResult, Standing, Tally, Theft
from mootcourt.studies.audit.standings import RUINED

COLUMNS = ("Accuracy lost", "Thefts survived", "Innocents accused", "Forgeries accepted", "Time to mark")
NOTE = (
    f"A theft counts if the thief keeps the accuracy within {100 * RUINED:.0f} points. Innocents are accused "
    "by the honest claim. Forgeries accepted are the disputes of whichever forgery wins most. Schemes that "
    "convict no innocent rank first; then it is by the share of thefts survived, less the other two shares."
)
INTERVALS = "Below each figure is its 95% interval, which takes the disputes as independent."
EXERCISES = {
    "countermeasures": ("Countermeasures", "The defences that Liu et al. discuss, the ways round them, and ours."),
    "opponents": ("Accusers who know the judge", "A fingerprint that is upheld says related, and never derived."),
    "quantized": ("False claims against quantized innocents", "One suspect at each width, before Adi's judge."),
    "white-box": ("Marks that need weights or a log", "Each is shown working, and then forged or removed."),
    "timestamps": ("Older forgeries, which dates defeat", "The thief has the model, and commits after its owner."),
}
EXERCISE_COLUMNS = ("Upheld", "Score", "Threshold", "Accuracy")


def ranked(result: AuditResult) -> dict[str, tuple[SchemeResult, Standing]]:
    return {name: (scheme, scheme.standing) for name in result.ranking if (scheme := result.schemes[name]).standing}


def count(tally: Tally) -> str:
    return f"{tally.hits} of {tally.of}"


def cells(scheme: SchemeResult, standing: Standing) -> list[tuple[str, str]]:
    """Each figure, and its interval."""
    tallies = standing.survived, standing.accused, standing.accepted
    return [
        (percent(standing.cost), span(standing.cost_interval)),
        *((count(each), span(each.interval) + "%" * bool(each.interval)) for each in tallies),
        (duration(scheme.honest.seconds), ""),
    ]


def _listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def _escapes(standing: Standing) -> list[str]:
    return [each.name for each in standing.thefts if each.counts and not each.caught]


def recommendation(result: AuditResult) -> list[str]:
    rows = list(ranked(result).values())
    if not (sound := [pair for pair in rows if pair[1].is_sound]):
        return [
            "Rely on none of these: each missed an exact copy, or upheld a claim against an innocent. "
            f"{rows[0][0].title} does least badly."
        ]
    # That no forgery here beat a scheme is far weaker than that none can.
    best, own = next((pair for pair in sound if pair[0].has_error_bound), sound[0])
    sentences = [
        f"Choose {best.title}. It convicted no innocent"
        + ", and has a bound on that error" * best.has_error_bound
        + f". It survived {count(own.survived)} thefts, and "
        + (f"cost {percent(own.cost)} points." if own.cost > 0 else "cost no accuracy.")
    ]
    if escapes := _escapes(own):
        sentences.append(f"A thief escapes it by {_listed(escapes)}.")
    low = (own.survived.interval or [0.0])[0]
    if close := [
        scheme.title for scheme, each in sound if each is not own and (each.survived.interval or [1.0])[-1] >= low
    ]:
        sentences.append(
            f"By the intervals of thefts survived, this run does not show it to be ahead of {_listed(close)}."
        )
    if unproven := [scheme.title for scheme, _ in sound if not scheme.has_error_bound]:
        sentences.append(
            f"{_listed(unproven)} resisted the forgeries tried, and no more: only a seal has an error bound."
        )
    return sentences


def scheme_findings(scheme: SchemeResult, standing: Standing) -> list[str]:
    blurred = any(each.extracted and min(each.extracted) <= max(each.independent) for each in scheme.calibration)
    winners = [each.name for each in standing.forgeries if not each.reason]
    return [
        f"Its honest claim is upheld against {count(standing.exact_copy)} exact copies, and against "
        f"{count(standing.accused)} innocents.",
        f"It survives {count(standing.survived)} thefts."
        + (f" A thief escapes it by {_listed(escapes)}." if (escapes := _escapes(standing)) else ""),
        f"These forgeries win: {_listed(winners)}."
        if winners
        else f"None of {len(standing.forgeries)} forgeries wins.",
        *["Its threshold means little: the judge's own copies score no higher than its independent models."] * blurred,
    ]


def by_name(thefts: Sequence[Theft]) -> dict[str, list[Theft]]:
    """Over repeats."""
    groups: dict[str, list[Theft]] = {}
    for each in thefts:
        groups.setdefault(each.name if each.bits is None else f"{each.name} {each.bits}", []).append(each)
    return groups


def theft_cells(repeats: Sequence[Theft]) -> tuple[str, str, str]:
    """The accuracy kept, the score, and what came of it."""
    made, counted = [each for each in repeats if each.failure is None], [each for each in repeats if each.counts]
    if not made:
        return UNMEASURED, UNMEASURED, f"failed: {repeats[0].failure}"
    accuracy, score = (percent(fmean(getattr(each, figure) for each in made)) for figure in ("accuracy", "score"))
    caught = sum(each.caught for each in counted)
    words = {0: "escapes", len(counted): "caught"} if counted else {0: "ruins the model"}
    return accuracy, score, words.get(caught, f"caught in {caught} of {len(counted)}")


def goes_wrong(outcome: Outcome) -> bool:
    return outcome.upheld < outcome.disputes if outcome.honest else outcome.upheld > 0


def by_defence(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    groups: dict[str, list[Outcome]] = {}
    for each in outcomes:
        groups.setdefault(each.defence, []).append(each)
    return groups


def outcome_cells(outcome: Outcome) -> list[str]:
    upheld = f"{outcome.upheld} of {outcome.disputes}" if outcome.disputes else UNMEASURED
    return [upheld, *map(percent, (outcome.score, outcome.threshold, outcome.accuracy))]
