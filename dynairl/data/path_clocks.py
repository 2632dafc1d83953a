"""Read a path's frames and times, and find the frames that have no row."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from dynairl.data.column_roles import ColumnRole
from dynairl.data.positions import Points
from dynairl.data.recording import Rows, first_of_runs
from dynairl.data.row_order import (
    check_doubled_rows,
    check_repeated_rows,
    check_restarts,
    compute_intervals,
    estimate_spacing,
    split_at_pauses,
)
from dynairl.data.samples import FrameGaps
from dynairl.errors import InputError

_RATE_TOLERANCE = 0.1
_MIN_REGULAR_SHARE = 0.8
# Rows of locations are frames, rather than visits, if at least this share repeats the location before.
_MIN_REPEAT_SHARE = 0.1
_NO_GAPS = FrameGaps(np.zeros(0, int), np.zeros(0, int))


def _convert_times(rows: Rows, frame_rate: float) -> Float[np.ndarray, " row"]:
    """The `time` column in seconds, given that `frame_rate` was stated too."""
    times = rows.ids["time"]
    intervals = compute_intervals(rows, times)
    spacing = estimate_spacing(intervals)
    if spacing is None:
        return times
    if "frame" in rows.ids:
        frame_count = np.nansum(compute_intervals(rows, rows.ids["frame"]))
        is_consistent = abs(np.nansum(intervals) * frame_rate - frame_count) <= _RATE_TOLERANCE * frame_count
    else:
        is_whole = not np.any(times % 1)
        if is_whole and np.nanmedian(intervals) == 1:
            rows.table.notes["rows whose time was read as a frame number"] = len(times)
            return times / frame_rate
        frames = intervals[intervals > 0] * frame_rate
        is_on_frames = not is_whole and np.all(np.abs(frames - frames.round()) < _RATE_TOLERANCE)
        is_consistent = is_on_frames or abs(spacing * frame_rate - 1) < _RATE_TOLERANCE
    if not is_consistent:
        raise InputError(
            f"{rows.table.name}: --frame-rate {frame_rate:g} disagrees with the time column, whose rows are typically "
            f"{spacing:g} apart. Drop --frame-rate if the times are seconds, pass --column frame=time if they count "
            "frames, or --ignore-columns time if they are neither"
        )
    return times


def read_clock(rows: Rows, frame_rate: float | None) -> Rows:
    """Put `frame` and `time`, in seconds, into `rows.ids`. A segment starts at each pause and each trial's restart."""
    table = rows.table
    for name in ("frame", "time"):
        if name in table:
            rows.ids[name] = table.numbers(name)
            restarts = compute_intervals(rows, rows.ids[name]) < 0
            check_restarts(rows, name, restarts, (ColumnRole.TRIAL, ColumnRole.BLOCK))
            rows = rows.split_segments(restarts)
    if "frame" in rows.ids and not np.any(rows.ids["frame"] % 1):
        rows.ids["frame"] = rows.ids["frame"].astype(np.int64)
    if frame_rate and "time" in rows.ids:
        rows.ids["time"] = _convert_times(rows, frame_rate)
    elif frame_rate:
        rows.ids["time"] = rows.ids.get("frame", rows.get_indices_in_segment()) / frame_rate
    return split_at_pauses(rows, compute_intervals(rows, rows.ids["time"])) if "time" in rows.ids else rows


def _get_clock_name(rows: Rows) -> str | None:
    return next((name for name in ("frame", "time") if name in rows.table), None)


def _compute_frame_spacings(rows: Rows, intervals: Float[np.ndarray, " row"]) -> Float[np.ndarray, " row"]:
    """In session order, the median interval of each row's session, or NaN if its rows are not evenly spaced."""
    session = rows.session[rows.order]
    positive_intervals = pd.Series(np.where(intervals > 0, intervals, np.nan))
    spacings = positive_intervals.groupby(session).transform("median")
    is_regular = (np.abs(positive_intervals / spacings - 1) < 0.5).astype(float).mask(positive_intervals.isna())
    return spacings.where(is_regular.groupby(session).transform("mean") >= _MIN_REGULAR_SHARE).to_numpy()


def _find_gaps(intervals: Float[np.ndarray, " row"], spacings: Float[np.ndarray, " row"], min_count: int) -> FrameGaps:
    absent_counts = np.round(intervals / spacings) - 1
    indices = np.flatnonzero(absent_counts >= min_count)
    return FrameGaps(indices, absent_counts[indices].astype(np.int64))


def find_gaps_in_positions(rows: Rows, xy: Points, step: float | None) -> FrameGaps:
    """The frames that a tracker left out. Refuses a clock on which steps could not have been observed."""
    name = _get_clock_name(rows)
    if name is None:
        return _NO_GAPS
    intervals = compute_intervals(rows, rows.ids[name])
    is_same_frame = intervals == 0
    if is_same_frame.mean() > 0.25:
        # A coarse clock also repeats, but its ties are then no farther apart than the other rows.
        distances = np.append(0, np.abs(np.diff(xy[rows.order], axis=0)).max(axis=1))
        is_elsewhere = is_same_frame & (distances > (0 if name == "frame" else 1))
        cause = "is listed with several positions: keep one animal and body part, or add a subject column"
        rows.table.refuse(rows.restore_input_order(is_elsewhere) & (is_elsewhere.mean() > 0.25), name, cause)
    if step:
        seconds = _compute_frame_spacings(rows, compute_intervals(rows, rows.ids["time"]))
        if np.any(seconds * (1 - _RATE_TOLERANCE) > step):
            raise InputError(
                f"{rows.table.name}: --step {step:g} is shorter than the {np.nanmax(seconds):g} s between positions. "
                "Lengthen it or, if the times count frames, pass --frame-rate"
            )
    return _find_gaps(intervals, _compute_frame_spacings(rows, intervals), 1)


def find_gaps_in_locations(rows: Rows, location: Int[np.ndarray, " row"], max_gap: int, is_clocked: bool) -> FrameGaps:
    """Runs of over `max_gap` absent frames, where the rows are frames. Refuses repeated rows that would be stays."""
    name = _get_clock_name(rows)
    if name is None:
        check_doubled_rows(rows, "location", [location])
        return _NO_GAPS
    intervals = compute_intervals(rows, rows.ids[name])
    if not is_clocked:
        check_repeated_rows(rows, name, intervals == 0, [location])
    if not np.any(intervals > max_gap * np.fmin.reduce(intervals)):
        return _NO_GAPS
    session = rows.session[rows.order]
    repeat_shares = np.bincount(session, ~first_of_runs(location[rows.order])) / np.bincount(session)
    if not np.any(repeat_shares >= _MIN_REPEAT_SHARE):
        return _NO_GAPS
    spacings = np.where(repeat_shares[session] >= _MIN_REPEAT_SHARE, _compute_frame_spacings(rows, intervals), np.nan)
    return _find_gaps(intervals, spacings, max_gap + 1)
