import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

import mootcourt
from mootcourt.attacks.catalogue import FUNCTIONS, defaults
from mootcourt.cli.main import app
from mootcourt.court.workshop import SCHEMES
from mootcourt.models.architectures import ARCHITECTURES
from mootcourt.models.card import Card
from mootcourt.studies.audit.exercises.catalogue import GROUPS
from mootcourt.studies.audit.league import ALL_THEFTS
from mootcourt.studies.audit.presets import PAPER_SCHEMES, QUICK

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def commands_in(page, program="mootcourt"):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(rf"^{program} (.*)", blocks, re.MULTILINE)]


@pytest.mark.parametrize(
    ("page", "made"), [("architecture", "slopes"), ("attacks", "result"), ("transfer", "result"), ("models", "result")]
)
def test_python_examples_run(page, made):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert made in names


def test_the_audits_example_runs(tiny_preset, sample, monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "audit.md").read_text(), re.DOTALL)
    audit, data = mootcourt.audit, (sample.images[::12], sample.labels[::12] % 2)
    monkeypatch.setattr(mootcourt, "audit", lambda **options: audit(data, **{**options, "preset": "tiny", "jobs": 1}))
    exec(example, {})
    assert re.fullmatch(r"(True|False) [0-9.]+ [0-9.]+\n", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_parse_and_links_lead_somewhere(page):
    text, commands = page.read_text(), typer.main.get_command(app).commands
    for name, *arguments in commands_in(page):
        assert commands[name].make_context(name, arguments).params
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
        target = (page.parent / file if file else page).read_bytes().decode(errors="replace")
        headings = [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-")
            for each in re.findall(r"^#+ (.*)", target, re.MULTILINE)
        ]
        assert anchor in ["", *headings]


@pytest.mark.parametrize("name", ["audit", "commands", "court", "files", "gpu", "peers", "registry", "training"])
def test_the_benchmarks_that_need_no_peer_still_import(name, monkeypatch):
    monkeypatch.syspath_prepend(folder := DOCS.parent / "benchmarks")
    assert callable(runpy.run_path(str(folder / f"{name}.py"))["main"])


def test_every_name_that_users_type_is_documented():
    settings = [key for name in FUNCTIONS for key in defaults(name)]
    pages = {
        "attacks": [*FUNCTIONS, *settings],
        "data": ARCHITECTURES,
        "audit": PAPER_SCHEMES,
        "league": [*list(QUICK.schemes)[7:], *ALL_THEFTS, *GROUPS],
    }
    for page, names in (pages | {"models": vars(Card()), "court": SCHEMES}).items():
        assert [name for name in names if f"`{name}`" not in (DOCS / f"{page}.md").read_text()] == []
