"""Pieces that several models' figures share."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from dynairl.analysis.checks import rescaled_intervals
from dynairl.data.steps import Steps
from dynairl.errors import InputError
from dynairl.fitting.findings import UnitView
from dynairl.report.style import GREY, INK, PALE, colour, short

_MOST_POINTS, _LOWEST_LOG_GAIN = 300, -8


def steps_of(view: UnitView) -> Steps:
    if view.unit is None:
        raise InputError("this plot needs data: use fit.apply(data)")
    return view.unit.steps


def excerpt(view: UnitView, length: int) -> slice:
    """The first steps of the longest sequence."""
    bounds = np.append(np.flatnonzero(steps_of(view).start), len(steps_of(view)))
    longest = np.diff(bounds).argmax()
    return slice(bounds[longest], min(bounds[longest] + length, bounds[longest + 1]))


def real_and_simulated(ax: Axes, x: Any, curves: Iterable[Any], shade: str = INK, label: str = "data") -> None:
    real, simulated = curves
    ax.plot(x, real, "o", color=shade, markersize=3, label=label)
    ax.plot(x, simulated, color=shade if label != "data" else colour(4), label="simulated" if label == "data" else None)


def with_band(
    ax: Axes, x: Any, latents: Mapping[str, np.ndarray], name: str, part: slice, shade: str, label: str
) -> None:
    """A latent and, if it has an SD, its 95% band."""
    mean = latents[name][part]
    ax.plot(x, mean, color=shade, linewidth=1, label=short(label))
    if f"{name}_sd" in latents:
        half = 1.96 * latents[f"{name}_sd"][part]
        ax.fill_between(x, mean - half, mean + half, color=shade, alpha=0.2, linewidth=0)
    ax.margins(x=0)


def legend_above(ax: Axes) -> None:
    ax.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=8, columnspacing=1, handletextpad=0.4)


def filters(view: UnitView, ax: Axes, names: Any = None) -> None:
    """The fitted temporal filters, with their 95% bands if they have any."""
    table = view.model.tables(view.estimate).get("filters", {"filter": np.zeros(0)})
    for index, name in enumerate(dict.fromkeys(table["filter"]) if names is None else names):
        own = {column: values[table["filter"] == name] for column, values in table.items()}
        ax.plot(own["lag"], own["log_gain"], color=colour(index), label=short(name))
        if "log_gain_low" in own:
            limits = ax.get_ylim()
            ax.fill_between(
                own["lag"], own["log_gain_low"], own["log_gain_high"], color=colour(index), alpha=0.2, linewidth=0
            )
            ax.set_ylim(limits[0] - 0.2 * np.ptp(limits), limits[1] + 0.05 * np.ptp(limits))
    ax.axhline(0, color=PALE, zorder=0)
    # A refractory period runs off toward −∞.
    ax.set_ylim(bottom=max(ax.get_ylim()[0], _LOWEST_LOG_GAIN))
    ax.set(title="Filters", xlabel="lag (s)" if getattr(view.model, "bin", None) else "lag (bins)", ylabel="log gain")
    if len(table["filter"]):
        ax.legend()


def time_rescaling(
    ax: Axes, counts: np.ndarray, expected: np.ndarray, start: np.ndarray, at_start: bool = False
) -> None:
    """Rescaled intervals against the uniform distribution, with Kolmogorov's 95% band."""
    found = rescaled_intervals(counts, expected, start, at_start)
    ax.set(title="Time rescaling", xlabel="uniform quantile", ylabel="rescaled interval", xlim=(0, 1), ylim=(0, 1))
    if len(found):
        uniform = (np.arange(len(found)) + 0.5) / len(found)
        half = 1.36 / np.sqrt(len(found))
        every = -(-len(found) // _MOST_POINTS)
        ax.fill_between([0, 1], [-half, 1 - half], [half, 1 + half], color=GREY, alpha=0.35, linewidth=0)
        ax.plot(uniform[::every], found[::every], color=colour(0))
        ax.text(0.04, 0.95, f"KS {np.abs(found - uniform).max():.3f}\n95%: {half:.3f}", va="top", size=8)
