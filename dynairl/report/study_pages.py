"""The reports of recovery studies and cohorts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.analysis.recovery import Recovery
from dynairl.analysis.states import Cohort
from dynairl.report.cohort_plots import cohort_caption, cohort_figure
from dynairl.report.page import Section, page
from dynairl.report.style import GREY, INK, colour, panels, wrapped

_MOST_PANELS = 20


def recovered(study: Recovery, ax: Axes, parameter: str) -> None:
    """Estimates against the truth or, where all runs share one truth, in order of size with their intervals."""
    rows = study.recovery[study.recovery["parameter"] == parameter]
    if rows["true"].nunique() > 1:
        ax.axline((rows["true"].mean(), rows["true"].mean()), slope=1, color=GREY, linewidth=0.8)
        ax.plot(rows["true"], rows["estimate"], ".", color=colour(0), alpha=0.6, rasterized=len(rows) > 2000)
        ax.set(xlabel="true", ylabel="recovered")
    else:
        rows = rows.sort_values("estimate")
        missed = (rows["low"] > rows["true"]) | (rows["high"] < rows["true"])
        ax.vlines(
            range(len(rows)),
            rows["low"],
            rows["high"],
            colors=np.where(missed, colour(4), colour(5)).tolist(),
            linewidth=1,
        )
        ax.plot(range(len(rows)), rows["estimate"], ".", color=colour(0))
        ax.axhline(rows["true"].mean(), color=INK, linewidth=0.8)
        ax.set(xlabel="run, by estimate")
    ax.set_title(parameter)


def confusion(study: Recovery, ax: Axes) -> None:
    """How often each model is chosen for the data of each."""
    names = study.confusion["true"].unique()
    matrix = study.confusion["share"].to_numpy().reshape(len(names), -1)
    ax.imshow(matrix, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    for (true, chosen), share in np.ndenumerate(matrix):
        ax.text(chosen, true, f"{share:.0%}", ha="center", va="center", color="white" if share > 0.6 else INK)
    ax.set_xticks(range(len(names)), names)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="chosen", ylabel="true")
    ax.spines[:].set_visible(False)


def recovery_page(study: Recovery) -> str:
    def sections() -> Iterator[Section]:
        yield Section(
            "Errors and coverage", "Coverage is the share of 95% intervals that hold the truth.", table=study.coverage
        )
        names = study.coverage["parameter"][:_MOST_PANELS]
        for name, ax in zip(names, panels(figure := Figure(), wrapped(len(names), 1.5)), strict=True):
            recovered(study, ax, name)
        yield Section("True against recovered", "The line is the truth. Intervals that miss it are red.", figure)
        if len(study.confusion):
            spacer, ax = panels(figure := Figure(), [(1.9, [0.1, 0.45])])
            spacer.remove()
            confusion(study, ax)
            yield Section(
                "Confusion among models",
                "The simplest model within one standard error, or a nat, of the best held-out score is chosen.",
                figure,
            )

    return page("Recovery", study.model, sections())


def cohort_page(cohort: Cohort) -> str:
    def sections() -> Iterator[Section]:
        yield Section(
            "States across animals", cohort_caption(cohort), cohort_figure(cohort, Figure()), cohort.occupancy
        )
        yield Section("Each animal's states", table=cohort.states)

    return page("Cohort", "Switching inverse RL", sections())


def groups_page(differences: pd.DataFrame) -> str:
    caption = "Welch's test on the scale of the search, with one value per subject and no correction for several tests."
    return page("Cohort", "Differences between groups", iter([Section("Parameters", caption, table=differences)]))
