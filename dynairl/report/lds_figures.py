"""Figures of a linear dynamical system."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.fitting.findings import Findings, UnitView
from dynairl.report.check_plots import excerpt, with_band
from dynairl.report.style import GREY, PALE, colour, panels

TITLE = "Linear dynamical system"
CAPTION = (
    "A gap after the first few singular values suggests that many dimensions. States are smoothed, with 95% bands."
)


def singular_values(view: UnitView, ax: Axes) -> None:
    """Of the future–past Hankel matrix; those that the fit keeps are coloured."""
    found, kept = view.estimate.details["singular_values"], len(view.estimate.parameters["transition"])
    ax.bar(np.arange(len(found)) + 1, found, color=[colour(0) if rank < kept else GREY for rank in range(len(found))])
    ax.set(title="Hankel singular values", xlabel="rank")


def eigenvalues(view: UnitView, ax: Axes) -> None:
    """Of the transition matrix, as Ho–Kalman and as EM found it."""
    circle = np.linspace(0, 2 * np.pi, 100)
    ax.plot(np.cos(circle), np.sin(circle), color=PALE)
    for matrix, marker, label in (
        (view.estimate.details["spectral_transition"], "x", "spectral"),
        (view.estimate.parameters["transition"], "o", "EM"),
    ):
        found = np.linalg.eigvals(matrix)
        ax.plot(
            np.real(found),
            np.imag(found),
            marker,
            color=colour(label != "EM"),
            fillstyle="none",
            markersize=6,
            label=label,
        )
    ax.set(title="Eigenvalues", xlabel="real", ylabel="imaginary", aspect="equal", anchor="W")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def hidden_states(view: UnitView, ax: Axes, bins: int = 300) -> None:
    """The first dimensions at the start of the longest session."""
    part = excerpt(view, bins)
    for index in range(min(4, len(view.estimate.parameters["transition"]))):
        mean, spread = (view.latents[f"x_{index}_smoothed{suffix}"][part] for suffix in ("", "_sd"))
        unit = 6 * np.sqrt(mean.var() + np.mean(spread**2)) or 1
        stacked = {"x": (mean - mean.mean()) / unit - index, "x_sd": spread / unit}
        with_band(ax, np.arange(len(mean)), stacked, "x", slice(None), colour(index), "")
    ax.set_yticks(-np.arange(len(ax.lines)), [f"x_{index}" for index in range(len(ax.lines))])
    ax.set(title="Hidden state, each dimension on its own scale", xlabel="bin")


def overview(view: UnitView, figure: Figure) -> Figure:
    axes = panels(figure, [(1.7, [0.5, 0.5]), *([(1.4, [1])] if view.unit else [])])
    for plot, ax in zip((singular_values, eigenvalues, hidden_states), axes, strict=False):
        plot(view, ax)
    return figure


def sections(findings: Findings) -> Iterator[tuple[str, str, Figure]]:
    yield from ()


def cautions(findings: Findings) -> Iterator[str]:
    yield (
        "The matrices and the hidden state are determined only up to a change of basis. Compare eigenvalues and "
        "predictions."
    )
