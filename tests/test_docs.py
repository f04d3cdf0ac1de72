import re
from pathlib import Path

import pytest

from mootcourt.attacks.catalogue import FUNCTIONS, defaults
from mootcourt.court.workshop import SCHEMES
from mootcourt.models.architectures import ARCHITECTURES
from mootcourt.models.card import Card
from mootcourt.studies.audit.presets import QUICK

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    ("page", "made"), [("architecture", "slopes"), ("attacks", "result"), ("transfer", "result"), ("models", "result")]
)
def test_python_examples_run(page, made):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    names = {}
    exec(example, names)
    assert made in names


def test_every_name_that_users_type_is_documented():
    settings = [key for name in FUNCTIONS for key in defaults(name)]
    pages = {"attacks": [*FUNCTIONS, *settings], "data": ARCHITECTURES, "audit": QUICK.schemes}
    for page, names in (pages | {"models": vars(Card()), "court": SCHEMES}).items():
        assert [name for name in names if f"`{name}`" not in (DOCS / f"{page}.md").read_text()] == []
