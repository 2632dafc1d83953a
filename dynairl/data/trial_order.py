"""Check that a table's trials are in order and stand once, by their numbers and their times."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from dynairl.data.column_roles import ColumnRole
from dynairl.data.counting import pair_keys
from dynairl.data.recording import Rows, first_of_runs
from dynairl.data.row_order import (
    check_doubled_rows,
    check_repeated_rows,
    check_restarts,
    compute_intervals,
    split_at_pauses,
)

# Counters and clocks may restart with each block. Whether the values do is tested separately.
_RESTARTING_ROLES = (ColumnRole.BLOCK,)
_MIN_MONOTONE_SHARE = 0.8
_MIN_CLOCK_ROWS = 20
_MIN_TRIAL_SECONDS = 0.5


def _parse_trial_numbers(labels: np.ndarray | pd.Categorical) -> Float[np.ndarray, " row"]:
    """Trial labels as numbers, those such as `t12` included; NaN for the others."""
    if not isinstance(labels, pd.Categorical):
        return labels.astype(float)
    text = pd.Series(labels.categories, dtype=object)
    if text[text != ""].str.replace(r"\d+$", "", n=1, regex=True).nunique() == 1:
        text = text.str.extract(re.compile(r"(\d+)$"), expand=False)
    return np.asarray(pd.to_numeric(text, errors="coerce"), float)[labels.codes]


def _compare_with_previous(
    rows: Rows, keys: Float[np.ndarray, " row"], condition: np.ndarray | None
) -> tuple[Bool[np.ndarray, " row"], Bool[np.ndarray, " row"]]:
    """In session order: where a key is below the one before in its session and condition, and where it is equal."""
    intervals = compute_intervals(rows, keys)
    is_equal = intervals == 0
    if condition is None:
        return intervals < 0, is_equal
    groups = pair_keys(rows.segment, condition)[rows.order]
    order = np.argsort(groups, kind="stable")
    is_earlier = np.zeros(len(keys), bool)
    is_earlier[order] = (np.diff(keys[rows.order][order], prepend=0) < 0) & ~first_of_runs(groups[order])
    return is_earlier, is_equal & ~first_of_runs(groups)


def _is_session_clock(rows: Rows, times: Float[np.ndarray, " row"], is_earlier: Bool[np.ndarray, " row"]) -> bool:
    """Whether `times` run through a session, in whatever order the rows are, rather than from each trial's start."""
    first_segment = rows.segment == rows.segment[rows.order][is_earlier.argmax()]
    times = times[first_segment & np.isfinite(times)]
    intervals = np.diff(times)
    if len(times) < 3 or np.median(np.diff(np.sort(times))) == 0 == np.median(intervals):
        return False
    if len(times) < _MIN_CLOCK_ROWS:
        return bool(np.all(intervals < 0))
    if max(np.mean(intervals > 0), np.mean(intervals < 0)) >= _MIN_MONOTONE_SHARE:
        return True
    # A shuffled clock is spread evenly over the session, which latencies are not.
    is_even = np.corrcoef(np.sort(times), np.arange(len(times)))[0, 1] > 0.99
    return bool(is_even and np.ptp(times) > _MIN_TRIAL_SECONDS * len(times))


def check_trial_order(rows: Rows, values: dict[str, np.ndarray]) -> Rows:
    """Read the `trial` and `time` columns into `rows.ids`, check them, and split the sessions at pauses."""
    table = rows.table
    condition = values.get("condition")
    observations = list(values.values())
    is_numbered = False
    if "time" in table:
        observations.append(table.numbers("time", False))
    if "trial" in table:
        rows.ids["trial"] = table.get_raw_column("trial")
        trial_numbers = _parse_trial_numbers(rows.ids["trial"])
        is_earlier, is_equal = _compare_with_previous(rows, trial_numbers, condition)
        check_restarts(rows, "trial", is_earlier, _RESTARTING_ROLES)
        check_repeated_rows(rows, "trial", is_equal, observations)
        is_numbered = bool(np.isfinite(trial_numbers).any())
    if "time" in table:
        rows.ids["time"] = observations[-1]
        is_earlier, is_equal = _compare_with_previous(rows, rows.ids["time"], condition)
        # Trial numbers that are in order settle it, unless the whole table was numbered after it was reversed.
        is_in_doubt = is_earlier.any() and (not is_numbered or is_earlier.mean() > _MIN_MONOTONE_SHARE)
        if is_in_doubt and _is_session_clock(rows, rows.ids["time"], is_earlier):
            check_restarts(rows, "time", is_earlier, _RESTARTING_ROLES)
        if not is_numbered:
            check_repeated_rows(rows, "time", is_equal, observations)
        rows = split_at_pauses(rows, compute_intervals(rows, rows.ids["time"]))
    elif not is_numbered:
        check_doubled_rows(rows, "choice", observations)
    return rows
