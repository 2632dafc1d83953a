"""Figures of the RL diffusion model."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.analysis import checks
from dynairl.fitting.findings import UnitView
from dynairl.learning.response_times import draw_response_times
from dynairl.report.check_plots import real_and_simulated, steps_of
from dynairl.report.choice_figures import values
from dynairl.report.learner_figures import cautions, estimates_only, sections
from dynairl.report.style import PALE, colour, panels

__all__ = ["CAPTION", "TITLE", "cautions", "overview", "sections"]

TITLE = "RL drift diffusion"
CAPTION = (
    "Values are those of the longest condition. The model's responses are drawn at each real trial's predicted drift."
)
_DRAWS, _MOST_TRIALS, _STAGES = 10, 5000, 8


def _responses(view: UnitView) -> list[pd.DataFrame]:
    """The real responses, and several drawn for each of their trials."""
    steps, model, random = checks.answered(steps_of(view)), view.model, np.random.default_rng(0)
    sequence = np.cumsum(steps.start)
    real = pd.DataFrame(
        {
            "trial": np.arange(len(steps)) - np.searchsorted(sequence, sequence),
            "upper": steps.columns["credited"] == 1,
            "rt": steps.columns["rt"],
        }
    )
    some = random.integers(len(real), size=min(_DRAWS * len(real), _MOST_TRIALS))
    chance, drift = (view.latents[name][steps_of(view).columns["credited"] >= 0][some] for name in ("p_upper", "drift"))
    upper, guessed = random.random(len(some)) < chance, random.random(len(some)) < model.outliers
    seconds = draw_response_times(upper, drift, guessed, view.estimate.parameters, random)
    drawn = pd.DataFrame({"trial": real["trial"].to_numpy()[some], "upper": upper, "rt": seconds})
    return [real, drawn[seconds <= (model.deadline or np.inf)]]


def response_densities(view: UnitView, ax: Axes, responses: Any = None) -> None:
    """Response times, negative for the lower boundary."""
    real, drawn = responses or _responses(view)
    edges = np.linspace(-1, 1, 41) * real["rt"].quantile(0.99) * 1.1
    heights = [
        np.histogram(np.where(own["upper"], own["rt"], -own["rt"]), edges)[0] / len(own) / np.diff(edges)
        for own in (real, drawn)
    ]
    ax.stairs(heights[0], edges, fill=True, color=PALE, label="data")
    ax.stairs(heights[1], edges, color=colour(4), linewidth=1.3, label="model")
    ax.set(title="Response times", xlabel="seconds (lower boundary negative)", ylabel="density")
    ax.legend()


def overview(view: UnitView, figure: Figure) -> Figure:
    if view.unit is None or not np.any(view.unit.steps.columns["credited"] >= 0):
        return estimates_only(view, figure)
    top, densities, *curves = panels(figure, [(1.2, [1]), (1.5, [1 / 3] * 3)])
    values(view, top)
    response_densities(view, densities, responses := _responses(view))
    width = -(-(responses[0]["trial"].max() + 1) // _STAGES)
    stages = [
        own.groupby(own["trial"] // width).agg(upper=("upper", "mean"), rt=("rt", "median")).reindex(range(_STAGES))
        for own in responses
    ]
    wording = {"upper": ("Learning curve", "P(upper)"), "rt": ("Speeding up", "median time (s)")}
    for ax, (name, (title, label)) in zip(curves, wording.items(), strict=True):
        real_and_simulated(ax, (np.arange(_STAGES) + 0.5) * width, (own[name] for own in stages))
        ax.set(title=title, xlabel="trial of the condition", ylabel=label)
    return figure
