"""Figures of the Poisson GLM."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.fitting.findings import Findings, UnitView
from dynairl.report.check_plots import excerpt, filters, steps_of, time_rescaling
from dynairl.report.style import INK, colour, panels

TITLE = "Poisson GLM"
CAPTION = "Bands are 95% Wald intervals. Ticks are bins with a spike; the rate uses the spikes before each bin."


def spikes_and_rate(view: UnitView, ax: Axes, bins: int = 400) -> None:
    """The start of the longest session."""
    part = excerpt(view, bins)
    spiking = np.flatnonzero(steps_of(view).columns["outputs"][part, 0])
    ax.plot(view.latents["expected_count"][part], color=colour(0), linewidth=1)
    ax.plot(spiking, np.full(len(spiking), 0.96), "|", color=INK, transform=ax.get_xaxis_transform())
    ax.set(title="Spikes and their predicted count", xlabel="bin", ylabel="spikes per bin")
    ax.margins(x=0, y=0.12)


def overview(view: UnitView, figure: Figure) -> Figure:
    model = view.model
    groups = [
        names
        for names in (
            [name for name in model.filters if name != "history"],
            [name for name in model.filters if name == "history"],
        )
        if names
    ]
    axes = panels(figure, [(1.5, [1 / 3] * (len(groups) + bool(view.unit))), *([(1.2, [1])] if view.unit else [])])
    for names, ax in zip(groups, axes, strict=False):
        filters(view, ax, names)
    if view.unit is not None:
        steps = view.unit.steps
        time_rescaling(
            axes[-2], steps.columns["outputs"][:, 0], view.latents["expected_count"] * steps.scored, steps.start
        )
        spikes_and_rate(view, axes[-1])
    return figure


def sections(findings: Findings) -> Iterator[tuple[str, str, Figure]]:
    yield from ()


def cautions(findings: Findings) -> Iterator[str]:
    if findings.summary["status"].str.contains("without a ridge").any():
        yield (
            "A weight runs off to −∞ where no spike was ever seen, as in a refractory period. The likelihood is "
            "sound; --ridge keeps the weight finite."
        )
