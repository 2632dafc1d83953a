"""The self-contained HTML report."""

import base64
import io
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from dynairl.fitting.findings import Findings
from dynairl.fitting.protocol import UNIT_COLUMNS
from dynairl.report import search_plots
from dynairl.report.style import panels, styled, wrapped
from dynairl.report.tables import brief, cell, estimates

_MOST_UNITS, _MOST_ROWS, _AGREEMENT_NATS = 12, 60, 2.0


class Section(NamedTuple):
    """A heading with any of a caption, a list, a figure and a table."""

    heading: str
    caption: str = ""
    figure: Figure | None = None
    table: pd.DataFrame | None = None
    items: tuple[str, ...] = ()


def _image(figure: Figure) -> str:
    stream = io.BytesIO()
    # The browser sets the text, with fonts that matplotlib need not have.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        figure.savefig(
            stream, format="svg", dpi=200, metadata={"Date": None, "Creator": None, "Type": None, "Format": None}
        )
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"


def page(title: str, subtitle: str, sections: Iterator[Section]) -> str:
    """Render sections, whose figures are made as they are asked for, under the shared style."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("dynairl.report", ""), autoescape=True)
    environment.filters |= {"image": _image, "cell": cell}
    with styled():
        template = environment.get_template("page.html")
        return template.render(
            title=title, subtitle=subtitle, sections=sections, most_rows=_MOST_ROWS, version=version("dynairl")
        )


def _some(labels: Any) -> str:
    labels = [" / ".join(label) if isinstance(label, tuple) else label for label in labels]
    return ", ".join(labels[:6]) + (f" and {len(labels) - 6:,} more" if len(labels) > 6 else "")


def _cautions(findings: Findings) -> Iterator[str]:
    units, keys = findings.result.units, list(findings.result.key_names)

    def who(labels: Any) -> str:
        return "This fit" if len(units) == 1 else f"{keys[-1].capitalize()}{'s' * (len(labels) > 1)} {_some(labels)}"

    troubles: dict[str, list[tuple[str, ...]]] = {}
    for unit in units:
        for part in set(unit.status.split("; ")) - {"converged", "fixed"}:
            troubles.setdefault(part, []).append(unit.key)
    yield from (f"{who(troubles[part])}: {part}." for part in sorted(troubles))
    if (restarts := search_plots.final_restarts(findings)) is not None and findings.result.options.starts > 1:
        near = restarts[restarts["behind"] < _AGREEMENT_NATS].groupby(keys, sort=False).size()
        if len(alone := near.index[near == 1]):
            yield (
                f"{who(alone)}: no other restart came within {_AGREEMENT_NATS:g} nats of the best. Check that "
                "another seed tells the same story."
            )
    if not (any(unit.test_steps for unit in units) or findings.result.source.get("scored_only")):
        yield "Nothing was held out, so the scores flatter the model with more parameters. Use --test 0.2."
    if (baselines := findings.table("baselines")) is not None and len(baselines):
        fitted = baselines[keys].merge(findings.summary, "left")["log_likelihood"]
        behind = baselines["test_advantage"].fillna(fitted - baselines["log_likelihood"]) < 0
        steps = "test block" if baselines["test_advantage"].notna().any() else "training steps"
        for name, rows in baselines[behind].groupby("baseline"):
            yield f"{who(rows.set_index(keys).index)}: the {name} baseline predicts the {steps} better than the model."


def _sections(findings: Findings, family: Any) -> Iterator[Section]:
    result, figure, summary = findings.result, Figure(), brief(findings.summary)
    general = [*result.key_names, *UNIT_COLUMNS, *result.model.settings()]
    parameters = [str(name) for name in summary if name not in general]
    yield Section("Summary", "Log-likelihoods are totals in nats.", table=summary.drop(columns=parameters))
    doubts = *_cautions(findings), *family.cautions(findings)
    yield Section("What to distrust", "" if doubts else "Nothing was flagged.", items=doubts)
    if parameters:
        table = estimates(findings.summary, list(result.key_names), parameters)
        bracketed = any(f"{name}_low" in findings.summary for name in parameters)
        yield Section("Estimates", "Brackets hold 95% intervals." * bracketed, table=table)
    plots = [
        search_plots.scores,
        *([search_plots.restarts] if "sweep" in result.tables and result.options.starts > 1 else []),
    ]
    for plot, ax in zip(plots, panels(figure, [(1.9, [0.55, 0.45][: len(plots)])], footer=0.25), strict=True):
        plot(findings, ax)
    yield Section("Scores", "Higher is better. Baselines are fitted to the training steps of these data.", figure)
    if result.grid and "sweep" in result.tables:
        for name, ax in zip(result.grid, panels(figure := Figure(), wrapped(len(result.grid), 1.7, 3)), strict=True):
            search_plots.sweep(findings, ax, name)
        caption = (
            "Validation score relative to the best, at the best of the other settings. Bars are standard errors over "
            "units or, for a single unit, over paired blocks of its validation steps. The smallest model within one "
            "standard error, or a nat, is chosen."
        )
        yield Section("Choice of settings", caption, figure, findings.table("selection"))
    yield from (Section(*section) for section in family.sections(findings))
    for index, view in enumerate(findings.views[:_MOST_UNITS]):
        name = f"{result.key_names[0]} {view.label}" if view.label.isdigit() else view.label
        yield Section(f"Fit of {name}", "" if index else family.CAPTION, family.overview(view, Figure()))
    if (more := len(findings.views) - _MOST_UNITS) > 0:
        yield Section(
            f"{more:,} more units", "They are in the tables. In Python, fit.plot(subject, session) draws any of them."
        )
    notes = {what: count for what, count in result.source["notes"].items() if count}
    counts = pd.DataFrame({"": list(notes), "count": list(notes.values())})
    yield Section("Data quality", "What was read, filled in and left unscored.", table=counts)


def fit_page(findings: Findings, family: Any) -> str:
    """The report of a fit. `family` is the module of its model's figures."""
    subtitle = f"The model {findings.result.model.name}, on {_some(findings.result.source['files'])}"
    return page(family.TITLE, subtitle, _sections(findings, family))
