"""Plots that every model shares: scores beside baselines, restarts and sweeps."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from dynairl.fitting.findings import Findings
from dynairl.report.style import GREY, INK, PALE, colour, label_units

_MOST_LINES = 40


def _keys(findings: Findings) -> list[str]:
    return list(findings.result.key_names)


def scores(findings: Findings, ax: Axes) -> None:
    """Nats per step of each unit beside its baselines, on the test steps if there are any."""
    summary, baselines = findings.summary, findings.table("baselines")
    prefix = "test_" if summary["test_steps"].any() else ""
    steps = summary[f"{prefix}steps"].replace(0, np.nan)
    x, size = np.arange(len(summary)), 5 if len(summary) <= 40 else 2
    ax.plot(
        x,
        summary[f"{prefix}log_likelihood"] / steps,
        "o",
        color=colour(0),
        markersize=1.3 * size,
        label=findings.result.model.name,
        zorder=3,
    )
    groups = [] if baselines is None or baselines.empty else baselines.groupby("baseline", sort=False)
    for index, (name, rows) in enumerate(groups):
        aligned = summary[_keys(findings)].merge(rows, "left")[f"{prefix}log_likelihood"]
        shade = colour(index) if index else GREY
        ax.plot(x, aligned / steps, "_", color=shade, markersize=3 * size, markeredgewidth=2, label=name)
    label_units(ax, [unit.key[-1] for unit in findings.result.units])
    rest = "these data" if findings.result.source.get("scored_only") else "the training steps"
    ax.set(title=f"Score on {'the test block' if prefix else rest}", ylabel="nats per step")
    ax.legend(loc="upper left", bbox_to_anchor=(-0.02, -0.19), ncols=4, columnspacing=1, handletextpad=0.8)


def final_restarts(findings: Findings) -> pd.DataFrame | None:
    """The restarts of the final fits, with how far each ended `behind` the best of its unit."""
    table = findings.table("restarts" if findings.result.grid else "sweep")
    if table is None:
        return None
    units = table.groupby(_keys(findings), sort=False)
    return table.assign(behind=units["log_posterior"].transform("max") - table["log_posterior"], unit=units.ngroup())


def restarts(findings: Findings, ax: Axes) -> None:
    """How far behind the best each restart ended."""
    table = final_restarts(findings)
    assert table is not None
    x = table["unit"] + np.random.default_rng(0).uniform(-0.25, 0.25, len(table))
    for dropped, shade, label in (True, PALE, "dropped early"), (False, colour(0), "run to the end"):
        rows = (table["status"] == "dropped") == dropped
        if rows.any():
            ax.plot(
                x[rows],
                np.log10(1 + table["behind"][rows]),
                ".",
                color=shade,
                label=label,
                rasterized=len(table) > 2000,
            )
    label_units(ax, table.drop_duplicates("unit")[_keys(findings)[-1]].tolist())
    ticks = [0, *(10**power for power in range(int(np.log10(max(1, table["behind"].max()))) + 2))]
    ax.set_yticks(np.log10(1 + np.array(ticks, float)), [f"{tick:,}" for tick in ticks])
    ax.set(title="Agreement among restarts", ylabel="nats behind the best")
    ax.set_ylim(np.log10(1 + ticks[-1]), -0.1)
    ax.legend(loc="upper left", bbox_to_anchor=(-0.02, -0.19), ncols=2)


def sweep(findings: Findings, ax: Axes, setting: str) -> None:
    """The validation score against one setting, at the best of the others, for each unit and on average."""
    table, keys, grid = findings.table("sweep"), _keys(findings), findings.result.grid
    assert table is not None
    # One failed fold is a failed setting.
    best = table[table["best"]].fillna({"validation_log_likelihood": -np.inf})
    totals = best.groupby([*keys, *grid])[["validation_log_likelihood", "validation_steps"]].sum()
    totals = totals.where(np.isfinite(totals))
    per_step = 1000 * totals["validation_log_likelihood"] / totals["validation_steps"]
    curves = per_step.groupby([*keys, setting]).max().unstack(setting)
    curves = curves.sub(curves.max(axis=1), axis=0)
    x, selection = np.arange(curves.shape[1]), findings.table("selection")
    error = curves.sem()
    if len(curves) > 1:
        ax.plot(x, curves.head(_MOST_LINES).T, color=PALE, linewidth=0.8)
    elif selection is not None and setting == findings.result.model.complexity:
        errors = 1000 * selection["standard_error"] / selection["validation_steps"]
        error = errors.set_axis(selection[setting]).reindex(curves.columns)
    ax.errorbar(x, curves.mean(), error.fillna(0), color=INK, marker="o", capsize=2)
    every = -(-len(x) // 8)
    labels = [f"{value:g}" if isinstance(value, float) else str(value) for value in curves.columns]
    ax.set_xticks(x[::every], labels[::every])
    ax.set(xlabel=setting, ylabel="millinats per step")
