"""Check the order of rows in time, and find repeated rows, pauses and the spacing of samples."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from dynairl.data.column_roles import ColumnRole
from dynairl.data.extra_columns import find_label_changes, format_column_options, iterate_extra_columns
from dynairl.data.recording import Rows
from dynairl.errors import InputError

# A pause is longer than an hour and, since a clock may count frames or milliseconds, than this many median intervals.
PAUSE_SECONDS = 3600.0
_PAUSE_MEDIAN_INTERVALS = 500
# Rows that share a key are copies, and not the result of a coarse clock, if this share of them is identical.
_MIN_IDENTICAL_SHARE = 0.9
_MIN_DOUBLED_CHANGES = 20
_SPACING_TOLERANCE = 0.02
_MIN_INTERVALS_TO_COMPARE = 5
_MIN_RUN_OF_INTERVALS = 20
_COUNTER_NAME = re.compile(r"trial|time|onset|clock|step|frame|sample|index|iter|(^|[\W_])(t|bin|thisn)($|[\W_])")
_COUNTDOWN_NAME = re.compile(r"remain|left|until|before|countdown|(^|[\W_])to($|[\W_])")


def compute_intervals(rows: Rows, times: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
    """In session order, the time since the row before; NaN at the start of a segment."""
    sorted_times = times[rows.order]
    intervals = np.empty(len(sorted_times))
    np.subtract(sorted_times[1:], sorted_times[:-1], out=intervals[1:])
    intervals[rows.segment_starts] = np.nan
    return intervals


def check_restarts(
    rows: Rows, name: str, restarts: Bool[np.ndarray, " row"], allowed_roles: Collection[ColumnRole] = ()
) -> None:
    """Refuse the `restarts` of column `name`, in session order, unless a column of `allowed_roles` changes at each."""
    if not restarts.any():
        return
    table = rows.table
    advice = "sort the rows, or add a session column"
    other_names = [other for other in ("trial", *table.extra_names) if other in table.headers and other != name]
    for column in iterate_extra_columns(rows, list(ColumnRole), names=other_names):
        # A column that changes on most rows would explain any restart.
        if not column.changes[restarts].all() or 2 * column.changes.sum() > len(restarts):
            continue
        is_ignored = column.header in table.layout.ignored
        if column.role in allowed_roles or (allowed_roles and is_ignored):
            return
        options = format_column_options(column.header, ["session", "subject"])
        advice = f"it restarts where the column {column.header!r} changes, so pass {options}"
    if name not in table.layout.required_names:
        advice += f"; or pass --ignore-columns {table.headers.get(name, name)} if the rows are in order"
    table.refuse(
        rows.restore_input_order(restarts), name, f"is earlier than the one before it in its session: {advice}"
    )


def check_reversed_rows(rows: Rows) -> None:
    """Refuse a table with no `trial` or `time` in which a counter or a clock of another name only ever falls."""
    table = rows.table
    if "trial" in table or "time" in table:
        return
    for name in table.extra_names:
        header = table.headers[name]
        if not _COUNTER_NAME.search(name) or _COUNTDOWN_NAME.search(name) or header in table.layout.ignored:
            continue
        values = table.get_raw_column(name)
        if not isinstance(values, np.ndarray):
            continue
        intervals = compute_intervals(rows, values.astype(float, copy=False))
        is_earlier = intervals < 0
        min_counts = np.maximum(rows.count_rows_by_subject() / 2, _MIN_RUN_OF_INTERVALS)
        is_reversed = (rows.sum_by_subject(is_earlier) >= min_counts) & (rows.sum_by_subject(intervals > 0) == 0)
        table.refuse(
            rows.restore_input_order(is_earlier & rows.repeat_by_subject(is_reversed)),
            name,
            f"is below the one before it, as on all later rows: sort the rows from first to last, or pass "
            f"--ignore-columns {header} if they are in order",
        )


def split_at_pauses(rows: Rows, intervals: Float[np.ndarray, " row"]) -> Rows:
    """Start a segment after each interval that is too long to have been observed."""
    is_pause = intervals > PAUSE_SECONDS
    if not is_pause.any():
        return rows
    medians = pd.Series(intervals).groupby(rows.session[rows.order]).transform("median").to_numpy()
    is_pause &= intervals > _PAUSE_MEDIAN_INTERVALS * medians
    rows.table.notes["pauses of over an hour, after which the model starts afresh"] = int(is_pause.sum())
    return rows.split_segments(is_pause)


def check_repeated_rows(
    rows: Rows, name: str, has_same_key: Bool[np.ndarray, " row"], observations: Sequence[np.ndarray]
) -> None:
    """Refuse rows that repeat the one before in the key column `name` and in all `observations`.

    `has_same_key` is in session order, and `observations` are in input order.
    """
    if not has_same_key.any():
        return
    is_copy = has_same_key.copy()
    for values in observations:
        is_copy &= ~find_label_changes(values[rows.order])
    # Three rows with one key come from a coarse clock or counter.
    is_coarse = (
        2 * np.sum(has_same_key[1:] & has_same_key[:-1]) > has_same_key.sum() and not is_copy[has_same_key].all()
    )
    if is_copy.sum() >= _MIN_IDENTICAL_SHARE * has_same_key.sum() and not is_coarse:
        rows.table.refuse(
            rows.restore_input_order(is_copy),
            name,
            f"repeats the row before it ({is_copy.sum():,} rows do): remove the copies, or pass --ignore-columns "
            f"{rows.table.headers.get(name, name)} if they are separate observations",
        )


def check_doubled_rows(rows: Rows, name: str, observations: Sequence[np.ndarray]) -> None:
    """Refuse a table with no key in which every row stands twice, so that observations change only on even rows."""
    changes = np.zeros(len(rows.session), bool)
    for values in observations:
        changes |= find_label_changes(values[rows.order])
    if not changes[1::2].any() and changes.sum() >= _MIN_DOUBLED_CHANGES:
        # Changes that are rarer than this come from a design with runs of equal rows.
        is_copy = (np.arange(len(changes)) == 1) & (8 * changes.sum() > len(changes))
        rows.table.refuse(
            rows.restore_input_order(is_copy), name, "repeats the row before it, as every second row does"
        )


def estimate_spacing(intervals: Float[np.ndarray, " row"]) -> float | None:
    """The interval between evenly spaced rows, allowing for rounded time stamps and lost rows."""
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return None
    # Rounded time stamps make single intervals too long or too short, but not their mean. A lost row doubles one.
    median = np.quantile(intervals, 0.5, method="lower")
    return float(f"{intervals[(intervals > median / 2.5) & (intervals < 1.75 * median)].mean():.6g}")


def _check_constant_width(rows: Rows, name: str, intervals: Float[np.ndarray, " row"], width: float) -> None:
    """Refuse a run of evenly spaced rows whose spacing is not `width`."""
    indices = np.flatnonzero((intervals > 1.5 * width) | (intervals < width / 1.6))
    if len(indices) < _MIN_RUN_OF_INTERVALS:
        return
    other_intervals = intervals[indices]
    continues_run = (np.diff(indices) == 1) & np.isclose(other_intervals[1:], other_intervals[:-1], _SPACING_TOLERANCE)
    run = np.append(0, np.cumsum(~continues_run))
    is_in_long_run = np.zeros(len(intervals), bool)
    is_in_long_run[indices] = np.bincount(run)[run] >= _MIN_RUN_OF_INTERVALS
    rows.table.refuse(
        rows.restore_input_order(is_in_long_run),
        name,
        f"begins a run of rows that are not {width:g} apart, as the others are: give all rows one bin width",
    )


def read_bin_width(rows: Rows, name: str, intervals: Float[np.ndarray, " row"]) -> float | None:
    """The spacing of rows that are time bins, which every session must share."""
    rows.table.refuse(rows.restore_input_order(intervals == 0), name, "is listed twice in its session")
    session_starts = np.searchsorted(rows.session[rows.order], np.arange(1, len(rows.names)))
    intervals_by_session = np.split(intervals, session_starts)
    interval_counts = [np.count_nonzero(session_intervals > 0) for session_intervals in intervals_by_session]
    longest = int(np.argmax(interval_counts))
    widths = [estimate_spacing(session_intervals) for session_intervals in intervals_by_session]
    reference_width = widths[longest]
    for names, width, interval_count in zip(rows.names, widths, interval_counts, strict=True):
        if not (width and reference_width) or interval_count < _MIN_INTERVALS_TO_COMPARE:
            continue
        # Rounding can move the sum of a session's intervals by up to one interval.
        if abs(width / reference_width - 1) > _SPACING_TOLERANCE + 2 / interval_count:
            raise InputError(
                f"{rows.table.name}: the rows are {width:g} apart in {name} in session {'/'.join(names)!r}, but "
                f"{reference_width:g} in {'/'.join(rows.names[longest])!r}: give all sessions one bin width, or fit "
                "them in separate jobs"
            )
    common_width = estimate_spacing(intervals)
    if common_width:
        _check_constant_width(rows, name, intervals, common_width)
    return common_width


def check_bin_width(rows: Rows, spacing: float | None, bin: float | None, advice: str = "") -> None:
    """Refuse rows that are `spacing` seconds apart for a model with another `bin`, where both are known."""
    if spacing and bin and abs(spacing / bin - 1) > _SPACING_TOLERANCE:
        raise InputError(
            f"the rows of {rows.table.name} are {spacing:g} s apart, not {bin:g}: if they are adjacent bins, fit with "
            f"--bin {spacing:g}{advice}"
        )
