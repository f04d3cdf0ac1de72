"""An audit as one page that needs no network and runs no script."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image
from torch import Tensor

from mootcourt.report import charts, words
from mootcourt.studies.audit.result import AuditResult
from mootcourt.studies.audit.steps import Exhibit

_EXAMPLES = 4


def _png(pixels: Tensor) -> str:
    content = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(content, "PNG")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _example_rows(exhibit: Exhibit) -> list[int]:
    """Evenly spaced among the changed images, because triggers are stored best first."""
    changed: list[int] = (exhibit.images != exhibit.originals).flatten(1).any(1).nonzero()[:, 0].tolist()
    return changed[:: max(1, (len(changed) - 1) // (_EXAMPLES - 1))][:_EXAMPLES]


def audit_page(result: AuditResult) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "percent": words.percent,
        "budget": words.budget,
        "duration": words.duration,
        "png": _png,
        "example_rows": _example_rows,
        "score_chart": lambda scheme: Markup(charts.scores(scheme)),
        "budget_chart": lambda scheme: Markup(charts.budget_curve(scheme)),
    }
    return templates.get_template("audit.html").render(result=result, words=words)
