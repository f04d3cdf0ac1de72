"""An audit in the terminal."""

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from mootcourt.report import words
from mootcourt.studies.audit.result import AuditResult


def audit_summary(result: AuditResult) -> Group:
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    table.add_column(overflow="fold")
    for scheme in result.schemes.values():
        table.add_column(scheme.title, justify="right", overflow="fold", min_width=8)
    for heading, rows in words.table(result).items():
        table.add_row(Text(heading, "underline"))
        for row in rows:
            table.add_row(f" {row.label}", *row.cells, style="bold" if row.strong else None)
    findings = [Text(sentence) for sentence in words.findings(result)]
    return Group(Text(f"{words.headline(result)}.", "bold"), *findings, "", table, "", Text(words.TABLE_NOTE, "dim"))
