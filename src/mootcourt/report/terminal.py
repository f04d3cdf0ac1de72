"""Results in the terminal."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from mootcourt.court.findings import Finding
from mootcourt.report import audit_words, court_words, league_words, model_words, transfer_words
from mootcourt.report.wording import percent, printable
from mootcourt.studies.attack import AttackResult
from mootcourt.studies.audit.result import AuditResult
from mootcourt.studies.court import ClaimResult, CompareResult, PanelResult, Verdict, Verification
from mootcourt.studies.inspection import InspectResult
from mootcourt.studies.records import StudyResult
from mootcourt.studies.transfer.result import TransferResult

# What fits in 80 columns.
_SCHEMES_ACROSS = 6
_WIDEST_MATRIX = 8


def _answer(result: StudyResult, headline: str, findings: Sequence[str]) -> list[RenderableType]:
    sentences = *findings, *model_words.findings(result.given)
    return [Text(printable(f"{headline}."), "bold"), *(Text(printable(sentence)) for sentence in sentences)]


def _table(corner: str, columns: Sequence[str], width: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    table.add_column(corner, overflow="fold")
    for column in columns:
        table.add_column(
            Text("\n".join(map(printable, column.split("\n")))), justify="right", overflow="fold", min_width=width
        )
    return table


def _league(result: AuditResult) -> list[RenderableType]:
    table = _table("", [column.replace(" ", "\n", 1) for column in league_words.COLUMNS], 9)
    for rank, (scheme, standing) in enumerate(league_words.ranked(result).values(), 1):
        figures = (figure for figure, _ in league_words.cells(scheme, standing))
        table.add_row(
            Text(f"{rank:2} {printable(scheme.title)}"), *figures, style="bold" if standing.is_sound else None
        )
    absent = (Text(printable(f"   {name} does not apply: {reason}.")) for name, reason in result.not_applicable.items())
    advice = Text(printable(" ".join(league_words.recommendation(result))))
    return ["", table, *absent, "", Text(league_words.NOTE, "dim"), "", advice]


def _exercises(result: AuditResult) -> Iterator[RenderableType]:
    for group, outcomes in result.exercises.items():
        table = _table(league_words.EXERCISES[group][0], league_words.EXERCISE_COLUMNS[:2], 7)
        for defence, rows in league_words.by_defence(outcomes).items():
            table.add_row(Text(defence, "underline"))
            for row in rows:
                style = "bold" if league_words.goes_wrong(row) else None
                table.add_row(
                    Text(printable(f" {row.party or row.note}")), *league_words.outcome_cells(row)[:2], style=style
                )
        yield from ("", table)


def audit_summary(result: AuditResult) -> Group:
    parts = [*_answer(result, audit_words.headline(result), audit_words.findings(result)), *_exercises(result)]
    if result.ranking:
        return Group(*parts, *_league(result))
    titles = [scheme.title for scheme in result.schemes.values()]
    for start in range(0, len(titles), _SCHEMES_ACROSS):
        shown = slice(start, start + _SCHEMES_ACROSS)
        table = _table("", titles[shown], 8)
        for heading, rows in audit_words.table(result).items():
            table.add_row(Text(printable(heading), "underline"))
            for row in rows:
                table.add_row(f" {row.label}", *row.cells[shown], style="bold" if row.strong else None)
        parts += ["", table]
    return Group(*parts, "", Text(audit_words.TABLE_NOTE, "dim"))


def transfer_summary(result: TransferResult) -> Group:
    parts = _answer(result, transfer_words.headline(result), transfer_words.findings(result))
    names = [Text(f"{number} {printable(name)}") for number, name in enumerate(result.models, 1)]
    if len(names) <= _WIDEST_MATRIX:
        note = "Percent of images still right. Rows are sources; numbered columns are the same models as targets."
        for attack, found in result.attacks.items():
            table = _table(attack, [*map(str, range(1, len(names) + 1)), "others"], 5)
            for name, row, others in zip(
                names, found.adversarial_accuracy, found.row_average_off_diagonal, strict=True
            ):
                table.add_row(name, *map(percent, (*row, others)))
            parts += ["", table]
    else:
        note = "Percent of images still right on the other models, for each source. The report has the matrices."
        table = _table("", list(result.attacks), 6)
        for row_number, name in enumerate(names):
            table.add_row(
                name, *(percent(found.row_average_off_diagonal[row_number]) for found in result.attacks.values())
            )
        parts += ["", table]
    return Group(*parts, "", Text(note, "dim"))


def inspect_summary(result: InspectResult) -> Group:
    parts = _answer(result, model_words.inspect_headline(result), model_words.inspect_findings(result))
    tables = {
        "": model_words.rows(result.given[0]),
        "\nImages right under each convention:": model_words.tried(result.given[0]),
    }
    for heading, rows in tables.items():
        table = Table.grid(padding=(0, 2))
        for cells in rows.items():
            table.add_row(*(Text(printable(cell)) for cell in cells))
        parts += [heading, table] if rows else []
    return Group(*parts)


def attack_summary(result: AttackResult) -> Group:
    return Group(*_answer(result, transfer_words.attack_headline(result), transfer_words.attack_findings(result)))


def _tests(tests: Sequence[Finding]) -> list[RenderableType]:
    table = _table("", court_words.TEST_COLUMNS, 8)
    for test in tests:
        table.add_row(*court_words.test_cells(test))
    return ["", table] if tests else []


def claim_summary(result: ClaimResult) -> Group:
    headline = "The model is sealed" if result.tests else "The model is registered, with no mark"
    return Group(*_answer(result, headline, court_words.claim_findings(result)), *_tests(result.tests))


def verdict_summary(verdict: Verdict) -> Group:
    return Group(
        *_answer(verdict, court_words.headline(verdict), court_words.findings(verdict)), *_tests(verdict.tests)
    )


def verification_summary(found: Verification) -> Group:
    if found.problems:
        return Group(Text("The verdict does not stand.", "bold"), *(Text(printable(each)) for each in found.problems))
    how = (
        "The suspect's file was asked again."
        if found.suspect_asked_again
        else "Any answers are those that the judge recorded."
    )
    return Group(Text(printable(f"The verdict stands: {found.outcome}."), "bold"), Text(how))


def panel_summary(result: PanelResult) -> Table:
    table = _table("", [f"right, of {result.test_images:,}"], 8)
    for member in result.members:
        table.add_row(Text(printable(member.name)), f"{percent(member.accuracy)}%")
    return table


def compare_summary(result: CompareResult) -> Group:
    return Group(*_answer(result, court_words.compare_headline(result), court_words.compare_findings(result)))
