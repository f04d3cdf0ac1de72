"""Charts as inline SVG: small separate figures, so that they reflow on a narrow screen."""

import io

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mootcourt.studies.audit.result import SchemeResult
from mootcourt.studies.transfer.result import Sweep

_HONEST, _INNOCENT, _FORGED, _RULE = "#1f6fb2", "#6b7280", "#c2410c", "#1c2026"
_BUDGET = "budget, in 255ths"


def _axes(threshold: float | None = None) -> Axes:
    axes = Figure(figsize=(3.5, 2.5)).add_axes((0.15, 0.18, 0.83, 0.8))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.set_ylim(-0.05, 1.05)
    axes.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
    if threshold is not None:
        axes.axhline(threshold, color=_RULE, linewidth=1.1)
    return axes


def _svg(axes: Axes, name: str) -> Markup:
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # No text of the user's goes into a chart.


def scores(scheme: SchemeResult) -> Markup:
    """Each dispute as a dot, against the three thresholds."""
    axes = _axes(scheme.thresholds.mixed)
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


def _band(axes: Axes, ticks: list[float], groups: list[list[float]], label: str) -> None:
    """The mean and range of each group, at even spacing."""
    positions, filled = range(len(ticks)), [group or [np.nan] for group in groups]
    axes.fill_between(positions, list(map(min, filled)), list(map(max, filled)), color=_FORGED, alpha=0.18, linewidth=0)
    axes.plot(positions, list(map(np.mean, filled)), "o-", color=_FORGED, markersize=4)
    axes.set_xticks(positions, [f"{tick:.3g}" for tick in ticks])
    axes.set_xlabel(label, fontsize=9)


def budget_curve(scheme: SchemeResult) -> Markup:
    axes = _axes(scheme.thresholds.mixed)
    groups = [[dispute.score for dispute in point.disputes] for point in scheme.sweep]
    _band(axes, [255 * point.eps for point in scheme.sweep], groups, _BUDGET)
    return _svg(axes, f"budgets of {scheme.title}")


def transfer_curve(attack: str, sweep: Sweep) -> Markup:
    axes, rows = _axes(), sweep.adversarial_accuracy
    scale, label = (255, _BUDGET) if sweep.setting == "eps" else (1, sweep.setting)
    _band(
        axes,
        [scale * value for value in sweep.values],
        [[cell for cell in row[1:] if cell is not None] for row in rows],
        label,
    )
    axes.plot(np.array([row[0] for row in rows], dtype=float), "--", color=_RULE, linewidth=1)
    return _svg(axes, f"sweep of {attack}")
