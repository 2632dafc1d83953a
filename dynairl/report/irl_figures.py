"""What the report shows and says of switching IRL."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.analysis import checks
from dynairl.data.recording import first_of_runs
from dynairl.fitting.findings import Findings, UnitView
from dynairl.report import irl_plots
from dynairl.report.check_plots import real_and_simulated, steps_of
from dynairl.report.maze_drawing import draw_floor
from dynairl.report.style import GREY, INK, colour, panels, wrapped

TITLE = "Switching inverse RL"
CAPTION = (
    "Maps are shifted to a minimum of 0; grey locations were never left, and a ring marks a landmark such as the "
    "water port. Intervals are those of a Laplace approximation at this optimum, for the part of a map that data can "
    "identify. The last row sets the data beside paths simulated from the fit."
)
_MOST_MAPS, _LONGEST_DWELL, _MOST_POSITIONS = 12, 12, 20_000


def _predictive_checks(view: UnitView, axes: list[Axes]) -> None:
    """Dwell times, reversals and the occupancy of locations."""
    maze, table, steps = view.model.acting_maze, checks.imitation(view), steps_of(view)
    starts = first_of_runs(table["session"].to_numpy())
    simulated = pd.Index(maze.locations).get_indexer(pd.Index(table["location"])), starts
    both = (steps.columns["location"], steps.start), simulated
    # Without the action "stay" every visit lasts one step, and it is the states that dwell.
    states = (view.latents["state"], steps.start), (table["true_state"].to_numpy(), starts)
    dwelling = both if maze.stay else states
    longest = _LONGEST_DWELL * (1 if maze.stay else 2)
    real_and_simulated(axes[0], np.arange(1, longest + 1), (checks.run_lengths(*own, longest) for own in dwelling))
    where = "at a location" if maze.stay else "in a state"
    axes[0].set(title=f"Dwell time {where}", xlabel=f"steps (last: {longest} or more)", ylabel="share")
    axes[0].legend()
    reversals = [100 * checks.reversal_rate(*own, maze.world.degree > 1) for own in both]
    axes[1].bar(["data", "simulated"], reversals, color=[INK, colour(4)], width=0.6)
    axes[1].set(title="Reversals", ylabel="% of moves with a choice", xticks=[0, 1])
    shares = [np.log10((np.bincount(own[own >= 0], minlength=len(maze.locations)) + 0.5) / len(own)) for own, _ in both]
    axes[2].axline((shares[0].mean(),) * 2, slope=1, color=GREY, linewidth=0.8)
    axes[2].plot(*shares, ".", color=colour(0), rasterized=len(maze.locations) > 2000)
    axes[2].set(title="Occupancy of locations", xlabel="log₁₀ share in the data", ylabel="simulated")


def overview(view: UnitView, figure: Figure) -> Figure:
    states = range(min(len(view.estimate.parameters["initial"]), _MOST_MAPS))
    groups = [[*(partial(irl_plots.reward_map, state=k) for k in states), irl_plots.transitions], [irl_plots.occupancy]]
    if "reward_sd" in view.estimate.details:
        groups[1][:0] = [partial(irl_plots.reward_uncertainty, state=k) for k in states]
    else:
        groups = [groups[0] + groups[1]]
    rows = [row for group in groups for row in wrapped(len(group), 1.65, 5 if len(groups[0]) == 5 else 4)]
    plots = [plot for group in groups for plot in group]
    if view.unit is not None:
        rows = [*rows, (1.65, [0.25, 0.75]), (1.3, [0.4, 0.25, 0.35])]
        plots = [*plots, irl_plots.path, irl_plots.state_probabilities]
    axes = panels(figure, rows)
    for plot, ax in zip(plots, axes, strict=False):
        plot(view, ax)
    if view.unit is not None:
        _predictive_checks(view, axes[-3:])
    return figure


def sections(findings: Findings) -> Iterator[tuple[str, str, Figure]]:
    """Figures of all units together, each with a heading and a caption."""
    model: Any = findings.result.model
    if (positions := getattr(findings.job and findings.job.data, "positions", None)) is not None:
        (ax,) = panels(figure := Figure(), [(3.2, [0.5])])
        draw_floor(model.maze, ax)
        ax.plot(
            *positions[:: -(-len(positions) // _MOST_POSITIONS)].T,
            ".",
            color=colour(0),
            markersize=1.5,
            markeredgewidth=0,
            alpha=0.5,
            rasterized=True,
        )
        yield "Tracking", "The positions as they were mapped onto the maze. They should follow its corridors.", figure
    if len(findings.views) > 2:
        from dynairl.analysis.states import analyse_states
        from dynairl.report.cohort_plots import cohort_caption, cohort_figure

        landmark = next((label for label, _ in model.maze.landmarks), None)
        cohort = analyse_states(findings.views, findings.result.key_names, landmark)
        yield "States across animals", cohort_caption(cohort), cohort_figure(cohort, Figure())


def cautions(findings: Findings) -> Iterator[str]:
    model = findings.result.model
    if getattr(model, "features", None) is None:
        yield (
            "γ is not the animal's horizon. With a free reward at each location every γ reaches the same policies, "
            "so it only shapes the prior. Compare maps after centring them."
        )
    if not getattr(model, "habits", False):
        yield (
            "This model has no habits, so states can stand in for heading, and a dislike of turning back can read as "
            "a reward where paths end. Compare it with the default model, which has them."
        )
