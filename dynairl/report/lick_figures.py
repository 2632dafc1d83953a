"""Figures of the lick and Poisson readouts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.analysis import checks
from dynairl.fitting.findings import Findings, UnitView
from dynairl.report import learner_figures
from dynairl.report.check_plots import excerpt, filters, legend_above, steps_of, time_rescaling, with_band
from dynairl.report.learner_figures import estimates_only, sections
from dynairl.report.style import INK, colour, panels

__all__ = ["CAPTION", "TITLE", "cautions", "overview", "sections"]

TITLE = "Time-resolved Q-learning"
CAPTION = (
    "Ticks are licks, filled triangles rewards and open ones omissions. Values are predictive, with 95% bands where "
    "there is noise."
)
_MOST_DEBOUNCED = 0.1
_SECONDS, _MOST_POINTS, _PSTH_SECONDS, _MOST_FURTHER_LICKS = 240, 2000, 4.0, 15


def cautions(findings: Findings) -> Iterator[str]:
    notes = findings.result.source["notes"]
    if (share := notes["licks debounced"] / max(notes.get("licks", np.inf), 1)) > _MOST_DEBOUNCED:
        yield f"{share:.0%} of the licks were left out, as too close to the one before. Lower --refractory or --bin."
    yield from learner_figures.cautions(findings)


def _expected(view: UnitView) -> np.ndarray:
    return view.latents["expected_licks" if "expected_licks" in view.latents else "p_lick"]


def licks_and_values(view: UnitView, ax: Axes, seconds: float = _SECONDS) -> None:
    """Licks, outcomes and values at the start of the longest session."""
    model = view.model
    whole, columns = excerpt(view, round(seconds / model.bin)), steps_of(view).columns
    bins = 1 + columns["gap"][whole] if "gap" in columns else np.ones(whole.stop - whole.start)
    time = (np.cumsum(bins) - bins) * model.bin
    time = time[time <= seconds]
    part, every = slice(whole.start, whole.start + len(time)), -(-len(time) // _MOST_POINTS)
    for arm, name in enumerate(model.arms):
        with_band(
            ax,
            time[::every],
            view.latents,
            f"q_{name}".rstrip("_"),
            slice(part.start, part.stop, every),
            colour(arm),
            name or "Q",
        )
        marks: Any = {"transform": ax.get_xaxis_transform(), "color": colour(arm), "linestyle": ""}
        height, licked = 0.96 - 0.08 * arm, time[columns["licks"][part, arm] > 0]
        ax.plot(licked, np.full(len(licked), height), marker="|", markersize=6, markeredgewidth=0.5, **marks)
        for paid in 0, 1:
            outcomes = time[(columns["credited"][part] == arm) & (columns["reward"][part] == paid)]
            fill = "full" if paid else "none"
            ax.plot(outcomes, np.full(len(outcomes), 0.79), marker="v", fillstyle=fill, markeredgewidth=0.7, **marks)
    low, high = ax.get_ylim()
    ax.set(title="Licks and values", xlabel="seconds", ylabel="Q", ylim=(low, high + 0.4 * (high - low)))
    legend_above(ax)


def after_cues(view: UnitView, ax: Axes) -> None:
    """The lick rate after a cue, and the rate that the model predicted a bin ahead."""
    columns, width = steps_of(view).columns, view.model.bin
    lag = columns["since_cue"][:, 0] * width
    rates = pd.DataFrame({"lag": lag, "data": columns["licks"].sum(axis=1), "model": _expected(view)})
    rates = rates[lag < _PSTH_SECONDS]
    means = rates.groupby(rates["lag"] // max(width, 0.1)).mean()
    ax.plot(means["lag"], means["data"] / width, "o", color=INK, markersize=3, label="data")
    ax.plot(means["lag"], means["model"] / width, color=colour(4), label="model")
    ax.set(title="After the cue", xlabel="seconds", ylabel="licks per second")
    ax.legend()


def stopping_hazard(view: UnitView, ax: Axes) -> None:
    """The chance that licking stops after so many more licks, following a reward or an omission."""
    steps = steps_of(view)
    outcome = steps.columns["credited"] >= 0
    stops = pd.DataFrame(
        checks.stopping_hazard(steps.columns["licks"].sum(axis=1), outcome, steps.start, _MOST_FURTHER_LICKS)
    )
    for paid, own in stops.groupby(steps.columns["reward"][outcome] > 0):
        hazard = own.mean().where(own.count() >= 5)
        ax.plot(hazard, "o-", color=colour(2 if paid else 3), label="reward" if paid else "omission")
    ax.set(title="Hazard of stopping", xlabel="licks after the outcome", ylabel="P(stop)", ylim=(0, 1))
    if len(stops):
        ax.legend()


def rescaling(view: UnitView, ax: Axes) -> None:
    """The time-rescaling check of all licks together."""
    steps, expected = steps_of(view), _expected(view)
    if "p_lick" in view.latents:  # A bin ends at its one lick, which came somewhere within its hazard.
        share = np.where(steps.columns["licks"].any(axis=1), np.random.default_rng(0).random(len(steps)), 1)
        expected = -np.log1p(-share * np.minimum(expected, 1 - 1e-12))
        licks = np.roll(steps.columns["licks"].sum(axis=1), 1)
        return time_rescaling(ax, licks * ~steps.start, expected, steps.start, at_start=True)
    time_rescaling(ax, steps.columns["licks"].sum(axis=1), expected, steps.start, at_start="gap" in steps.columns)


def overview(view: UnitView, figure: Figure) -> Figure:
    if view.unit is None:
        return estimates_only(view, figure)
    model = view.model
    wanted = {
        after_cues: not model.sparse,
        filters: bool(model.filters),
        stopping_hazard: len(model.arms) == 1,
        rescaling: True,
    }
    plots = [licks_and_values, *(plot for plot, shown in wanted.items() if shown)]
    lower = len(plots) - 1
    for plot, ax in zip(plots, panels(figure, [(1.7, [1]), (1.5, [1 / max(3, lower)] * lower)]), strict=True):
        plot(view, ax)
    return figure
