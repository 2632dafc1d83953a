"""Plots of one switching-IRL fit. Each takes a unit's view and an Axes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from dynairl.fitting.findings import UnitView
from dynairl.report.check_plots import excerpt, steps_of
from dynairl.report.maze_drawing import draw_floor, draw_values, positions, spacing
from dynairl.report.style import INK, colour

_MOST_LABELLED_STATES = 6


def _where_visited(view: UnitView, name: str, state: int) -> np.ndarray:
    details = view.estimate.details
    return np.where(details["visits"].sum(axis=1) > 0, details[name][:, state], np.nan)


def reward_map(view: UnitView, ax: Axes, state: int = 0) -> None:
    """One state's rewards on the maze, grey where the animal never chose."""
    draw_values(view.model.maze, _where_visited(view, "reward", state), ax)
    ax.set_title(f"State {state}: reward", color=colour(state), weight="bold")


def reward_uncertainty(view: UnitView, ax: Axes, state: int = 0) -> None:
    """The half-width of the 95% interval of one state's rewards."""
    draw_values(view.model.maze, 1.96 * _where_visited(view, "reward_sd", state), ax, "magma_r")
    ax.set_title(f"State {state}: 95% interval, ±", color=colour(state))


def transitions(view: UnitView, ax: Axes) -> None:
    """The transition matrix, with 95% intervals."""
    matrix, interval = view.estimate.parameters["transition"], view.estimate.details.get("transition_interval")
    ax.imshow(matrix, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    ax.set(title="Transitions", xlabel="to state", ylabel="from state")
    ax.spines[:].set_visible(False)
    if len(matrix) <= _MOST_LABELLED_STATES:
        ax.set(xticks=range(len(matrix)), yticks=range(len(matrix)))
        for (j, k), probability in np.ndenumerate(matrix):
            text = f"{probability:.2f}"
            if interval is not None and len(matrix) <= 3:
                text += "\n" + "–".join(f"{end:.2f}".lstrip("0") for end in interval[:, j, k])
            ax.text(k, j, text, ha="center", va="center", color="white" if probability > 0.6 else INK, size=7)


def occupancy(view: UnitView, ax: Axes) -> None:
    """How often each state is the most probable."""
    shares = view.estimate.details["occupancy"]
    ax.bar(range(len(shares)), 100 * shares, color=[colour(k) for k in range(len(shares))])
    ax.set(title="Occupancy", xlabel="state", ylabel="% of steps", xticks=range(0, len(shares), -(-len(shares) // 8)))


def path(view: UnitView, ax: Axes, steps: int = 150) -> None:
    """The start of the longest session, jittered and coloured by its most probable states."""
    maze, part = view.model.maze, excerpt(view, steps)
    location, state = steps_of(view).columns["location"][part], view.latents["state"][part]
    xy = positions(maze)[location] + np.random.default_rng(0).normal(0, 0.13 * spacing(maze), (len(location), 2))
    seen = np.flatnonzero((location[:-1] >= 0) & (location[1:] >= 0))
    draw_floor(maze, ax)
    shades = [colour(k) for k in state[seen]]
    ax.add_collection(LineCollection([xy[t : t + 2] for t in seen], colors=shades, linewidths=1.1))
    ax.set_title("Path by state")


def state_probabilities(view: UnitView, ax: Axes, steps: int = 150) -> None:
    """The posterior over states at the start of the longest session."""
    part = excerpt(view, steps)
    for state in range(len(view.estimate.parameters["initial"])):
        ax.plot(view.latents[f"p_state_{state}"][part], color=colour(state))
    ax.set(
        title="State probabilities along that path",
        xlabel="step",
        ylabel="probability",
        ylim=(-0.03, 1.03),
        yticks=(0, 0.5, 1),
    )
    ax.margins(x=0)
