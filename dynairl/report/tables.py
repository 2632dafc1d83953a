"""Tables cut down for reading, in the report and in a terminal."""

from typing import Any

import numpy as np
import pandas as pd

_MOST_UNITS_ACROSS = 4


def cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        if np.isnan(value):
            return ""
        # A decay per bin differs from 1 only in its later digits.
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.5g}" if 0.99 < value < 1 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def _uninformative(column: pd.Series) -> bool:
    """A switch that is off for all units, or the untouched default of a column that is seldom used."""
    return (column.dtype == bool or column.name in ("test_steps", "q0")) and not column.any()


def brief(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary without its intervals, nor what is unused or secondary."""
    ends = [f"{name}{end}" for name in summary if f"{name}_low" in summary for end in ("_low", "_high")]
    table = summary.drop(columns=["log_posterior", "free_parameters", *ends]).dropna(axis=1, how="all")
    table = table.drop(columns=[name for name in table if _uninformative(table[name])])
    return table.assign(status=table["status"].str.replace(r"[:,].*?(?=; |$)", "", regex=True))


def estimates(summary: pd.DataFrame, keys: list[str], names: list[str]) -> pd.DataFrame:
    """Parameters with their intervals: a column to a unit if the units are few, and otherwise a row."""
    few, table = len(summary) <= _MOST_UNITS_ACROSS, summary[keys].copy()
    for name in names:
        ends = summary.reindex(columns=[name, f"{name}_low", f"{name}_high"]).to_numpy(float)
        gap = " " if few else "\n"
        table[name] = [cell(own) + f"{gap}[{cell(low)}, {cell(high)}]" * (not np.isnan(low)) for own, low, high in ends]
    if not few:
        return table
    units = table[keys].agg(" / ".join, axis=1) if len(table) > 1 else ["estimate"]
    return table[names].set_axis(units).T.reset_index(names="", allow_duplicates=True)
