"""Plots of internal states across animals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.analysis.states import Cohort
from dynairl.report.maze_drawing import draw_values
from dynairl.report.style import GREY, INK, colour, panels, short, wrapped

_MOST_MAPS = 8


def cohort_occupancy(cohort: Cohort, ax: Axes, cluster: int | str = "all") -> None:
    """Occupancy by role, with its 95% interval and a dot for each animal."""
    rows, states = cohort.occupancy[cohort.occupancy["cluster"] == str(cluster)], cohort.states
    own = states if cluster == "all" else states[states["cluster"] == int(cluster)]
    half = np.abs(np.nan_to_num([rows[f"occupancy_{end}"] - rows["occupancy"] for end in ("low", "high")]))
    shades = [colour(role) for role in rows["role"]]
    ax.bar(rows["role"], 100 * rows["occupancy"], yerr=100 * half, color=shades, alpha=0.75, capsize=3)
    ax.plot(
        own["role"] + np.random.default_rng(0).uniform(-0.25, 0.25, len(own)), 100 * own["occupancy"], ".", color=INK
    )
    named = ["named"] if cohort.preference else []
    ax.set_xticks(rows["role"], [*named, *(str(rank + 1) for rank in range(len(rows) - len(named)))])
    name = "All" if cluster == "all" else f"Cluster {cluster}"
    ax.set(title=f"{name} (n = {rows['units'].iloc[0]})", xlabel="state, by occupancy", ylabel="% of steps")
    ax.set_ylim(0, 105 * max(states["occupancy"].max(), cohort.occupancy["occupancy_high"].max()))


def cohort_preference(cohort: Cohort, ax: Axes) -> None:
    """The preference for the named location, among those for its symmetric ones."""
    assert cohort.preference is not None
    ax.hist(cohort.preference.null, 15, color=GREY)
    ax.axvline(cohort.preference.score, color=colour(4))
    ax.set(
        title=f"{short(cohort.preference.location, 8)}: p = {cohort.preference.p_value:.2g}",
        xlabel="preference, in SDs",
        ylabel="symmetric locations",
    )


def cohort_figure(cohort: Cohort, figure: Figure) -> Figure:
    """Mean maps of the matched states, occupancy for all animals and by cluster, and the test of the preference."""
    count, clusters = min(cohort.maps.shape[1], _MOST_MAPS), cohort.occupancy["cluster"].unique()
    axes = panels(figure, [*wrapped(count, 1.65), *wrapped(len(clusters) + bool(cohort.preference), 1.5)])
    for state, ax in enumerate(axes[:count]):
        draw_values(cohort.maze, cohort.maps[:, state], ax)
        ax.set_title("Named state" if cohort.preference and not state else f"Shared state {state}")
    for cluster, ax in zip(clusters, axes[count:], strict=False):
        cohort_occupancy(cohort, ax, cluster)
    if cohort.preference:
        cohort_preference(cohort, axes[-1])
    return figure


def cohort_caption(cohort: Cohort) -> str:
    naming = ""
    if cohort.preference:
        naming = (
            f" The named state is the one that most prefers location {cohort.preference.location}. Every fit has such "
            f"a state, so the test repeats the choice for each symmetric location. {cohort.preference}"
        )
    return (
        f"Maps are standardised, matched and averaged.{naming} Ward's method always yields two clusters, whether or "
        "not the animals form two kinds."
    )
