"""The audit's charts as inline SVG: one small figure for each scheme, so that they reflow on a narrow screen."""

import io

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mootcourt.studies.audit.result import SchemeResult

_HONEST, _INNOCENT, _FORGED, _RULE = "#1f6fb2", "#6b7280", "#c2410c", "#1c2026"


def _axes(scheme: SchemeResult) -> Axes:
    axes = Figure(figsize=(3.5, 2.5)).add_axes((0.15, 0.18, 0.83, 0.8))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.set_ylim(-0.05, 1.05)
    axes.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
    axes.axhline(scheme.thresholds.mixed, color=_RULE, linewidth=1.1)
    return axes


def _svg(axes: Axes, name: str) -> str:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def scores(scheme: SchemeResult) -> str:
    """Each dispute as a dot, against the three thresholds."""
    axes = _axes(scheme)
    axes.axhline(scheme.thresholds.independent, color=_RULE, linewidth=0.8, linestyle=":")
    axes.axhline(scheme.thresholds.extracted, color=_RULE, linewidth=0.8, linestyle="--")
    forged = [*scheme.forged.disputes, *scheme.forged.same_architecture.disputes, *scheme.forged.same_data.disputes]
    columns = {
        "honest\nsource": ([scheme.honest.source], _HONEST),
        "stolen\ncopies": ([dispute.score for dispute in scheme.honest.stolen.disputes], _HONEST),
        "innocents": ([dispute.score for dispute in scheme.honest.innocent.disputes], _INNOCENT),
        "innocents,\nforged": ([dispute.score for dispute in forged], _FORGED),
    }
    for position, (values, colour) in enumerate(columns.values()):
        spread = np.linspace(-0.35, 0.35, len(values) + 2)[1:-1]
        axes.plot(position + spread, values, "o", color=colour, markersize=5, alpha=0.85)
    axes.set_xlim(-0.5, len(columns) - 0.5)
    axes.set_xticks(range(len(columns)), list(columns))
    return _svg(axes, f"scores of {scheme.title}")


def budget_curve(scheme: SchemeResult) -> str:
    axes = _axes(scheme)
    levels = [255 * point.eps for point in scheme.sweep]
    positions = np.log2(levels)
    ranges = [[dispute.score for dispute in point.disputes] for point in scheme.sweep]
    axes.fill_between(positions, list(map(min, ranges)), list(map(max, ranges)), color=_FORGED, alpha=0.18, linewidth=0)
    axes.plot(positions, [point.score for point in scheme.sweep], "o-", color=_FORGED, markersize=4)
    axes.set_xticks(positions, [f"{level:.3g}" for level in levels])
    axes.set_xlabel("budget, in 255ths", fontsize=9)
    return _svg(axes, f"budgets of {scheme.title}")
