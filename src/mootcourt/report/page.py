"""A result as one page that needs no network and runs no script."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image
from torch import Tensor

from mootcourt.report import audit_words, court_words, league_words, model_words, transfer_words, wording
from mootcourt.studies.audit.result import AuditResult
from mootcourt.studies.records import StudyResult


def png(pixels: Tensor) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(content, "PNG")
    return content.getvalue()


def _example_rows(images: Tensor, originals: Tensor, count: int) -> list[int]:
    """Evenly spaced among the changed images, because triggers are stored best first."""
    changed: list[int] = (images != originals).flatten(1).any(1).nonzero()[:, 0].tolist()
    return changed[:: max(1, (len(changed) - 1) // (count - 1))][:count]


def _templates(study: str) -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        name: getattr(wording, name)
        for name in ("percent", "span", "number", "budget", "duration", "settings", "answer")
    }
    templates.filters |= {
        "example_rows": _example_rows,
        "png": lambda pixels: "data:image/png;base64," + base64.b64encode(png(pixels)).decode(),
    }
    if study in ("audit", "transfer"):  # The other pages have no chart, and matplotlib is slow to load.
        from mootcourt.report import charts

        templates.globals["charts"] = charts
    words = {"audit": audit_words, "judge": court_words, "compare": court_words}.get(study, transfer_words)
    templates.globals |= {"words": words, "model_words": model_words, "league": league_words}
    return templates


def page(result: StudyResult) -> bytes:
    return _templates(result.study).get_template(f"{result.study}.html").render(result=result).encode(errors="replace")


def scheme_pages(result: AuditResult) -> dict[str, bytes]:
    """By their paths from the league's page."""
    template = _templates(result.study).get_template("scheme.html")
    return {
        f"schemes/{name}.html": template.render(result=result, name=name).encode(errors="replace")
        for name in result.ranking
    }
