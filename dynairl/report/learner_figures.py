"""What the report shows and says of every Q model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.fitting.findings import Findings, UnitView
from dynairl.report.style import colour, label_units, panels, wrapped


def parameter(findings: Findings, ax: Axes, name: str) -> None:
    """One parameter of every unit, with its 95% interval."""
    summary = findings.summary
    x, many = np.arange(len(summary)), len(summary) > 40
    ends = summary[f"{name}_low"], summary[f"{name}_high"]
    ax.vlines(x, *ends, color=colour(5), linewidth=0.6 if many else 1.5, rasterized=len(x) > 500)
    ax.plot(x, summary[name], "o", color=colour(0), markersize=2 if many else 4, rasterized=len(x) > 500)
    label_units(ax, [unit.key[-1] for unit in findings.result.units])
    ax.set_title(name)


def sections(findings: Findings) -> Iterator[tuple[str, str, Figure]]:
    model: Any = findings.result.model
    free = {name: each for view in findings.views for name, each in view.model.free_parameters.items()}
    names = [name for name, each in free.items() if not each.minor]
    names = [f"{name}_per_second" if f"{name}_per_second" in findings.summary else name for name in names]
    if len(findings.views) > 1 and names:
        for name, ax in zip(names, panels(figure := Figure(), wrapped(len(names), 1.3, 3)), strict=True):
            parameter(findings, ax, name)
        yield "Parameters", "Bars are 95% profile-likelihood intervals." * model.intervals, figure


def cautions(findings: Findings) -> Iterator[str]:
    model: Any = findings.result.model
    if findings.summary["status"].str.contains("ridge").any():
        yield (
            f"On the ridge, compare animals by alpha × {model.slope}. The values' scale is then arbitrary too, so "
            "standardise them as regressors; and as they are tiny, rpe is nearly the reward itself."
        )
    if model.noisy:
        yield (
            "Regressors without a suffix use only earlier steps. Filtered and smoothed ones have seen the current or "
            "later choices."
        )
    if model.prior is not None:
        yield "These fits are pooled: each is shrunk toward the others, and its interval includes that prior."


def estimates_only(view: UnitView, figure: Figure) -> Figure:
    """What can be shown of a fit that has no data: each parameter with its interval."""
    found = view.model.scalars(view.estimate)
    names = [name for name in found if f"{name}_low" in found]
    for name, ax in zip(names, panels(figure, wrapped(len(names), 1.3, 6)), strict=True):
        ax.vlines(0, found[f"{name}_low"], found[f"{name}_high"], color=colour(5))
        ax.plot(0, found[name], "o", color=colour(0))
        ax.set(title=name, xticks=[])
    return figure
