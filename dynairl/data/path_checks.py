"""Find what a path holds besides movement: placeholders, another unit of length, and jumps between trials."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from dynairl.data.column_roles import ColumnRole
from dynairl.data.counting import pair_keys
from dynairl.data.extra_columns import iterate_extra_columns, refuse_ambiguous_column
from dynairl.data.positions import Floor, Points, spacing_of
from dynairl.data.recording import Rows, first_of_runs
from dynairl.errors import InputError

Mask = Bool[np.ndarray, " row"]
# What trackers write for both coordinates of a lost frame.
_PLACEHOLDERS = ((0.0, 0.0), (-1.0, -1.0), (1023.0, 1023.0))
_JUMP_SPACINGS = 1.5
# A move to or from a placeholder is a jump if it exceeds both of these.
_JUMP_MEDIAN_DISTANCES = 4
_MIN_JUMP_SPACINGS = 0.75
# Positions that all lie this near the origin, as a share of the arena's far corner, are in another unit.
_MAX_ORIGIN_SHARE = 0.35
_MIN_POSITIONS_TO_CHECK_SCALE = 100
_MIN_BOUT_LENGTH = 3
# Reached by one jump at the only change in about 150 moves that have no other.
_MIN_JUMP_EVIDENCE_NATS = 6.0


def find_placeholder_positions(
    rows: Rows, raw_xy: Points, xy_in_spacings: Points, arena: Sequence[float] | None
) -> Mask:
    """The rows at a placeholder or a corner of `arena`, in each subject that mostly jumps to it and from it."""
    is_placeholder = np.zeros(len(raw_xy), bool)
    corners = () if arena is None else product(arena[::2], arena[1::2])
    for x, y in {*_PLACEHOLDERS, *corners}:
        is_candidate = (raw_xy[:, 0] == x) & (raw_xy[:, 1] == y)
        if not is_candidate.any():
            continue
        tracked_rows = np.arange(len(raw_xy))[rows.order]
        tracked_rows = tracked_rows[~np.isnan(raw_xy[tracked_rows]).any(axis=1)]
        is_border = first_of_runs(is_candidate[tracked_rows]) & ~first_of_runs(rows.segment[tracked_rows])
        distances = np.append(0, np.abs(np.diff(xy_in_spacings[tracked_rows], axis=0)).max(axis=1))
        subject = rows.subject_of_session[rows.session]
        usual_distances = pd.Series(distances).mask(is_border | (distances == 0))
        usual_distances = usual_distances.groupby(subject[tracked_rows]).transform("median").fillna(1).to_numpy()
        is_jump = distances > np.maximum(_JUMP_MEDIAN_DISTANCES * usual_distances, _MIN_JUMP_SPACINGS)
        # A tie counts as a placeholder, since the animal may have been lost near the origin.
        votes = np.where(is_jump, 1.0, -0.9) * is_border
        is_placeholder |= is_candidate & (np.bincount(subject[tracked_rows], votes, subject.max() + 1) > 0)[subject]
    return is_placeholder


def check_position_scale(rows: Rows, raw_xy: Points, box: Sequence[float]) -> None:
    """Refuse a source or a subject whose positions fill only the corner of the arena's `box` at the origin."""
    sheet_of_row = np.repeat(np.arange(len(rows.table.sheets)), [len(sheet.frame) for sheet in rows.table.sheets])
    group = pair_keys(sheet_of_row, rows.subject_of_session[rows.session])
    far_corner = np.abs(np.reshape(box, (2, 2))).max(axis=0)
    order = np.argsort(group, kind="stable")
    for group_rows in np.split(order, np.flatnonzero(first_of_runs(group[order]))[1:]):
        xy = raw_xy[group_rows][~np.isnan(raw_xy[group_rows]).any(axis=1)]
        if len(xy) < _MIN_POSITIONS_TO_CHECK_SCALE:
            continue
        extent = np.ptp(xy, axis=0)
        reach = np.abs(xy).max(axis=0)
        is_normalized = np.all(reach <= 1) and np.all(far_corner > 2) and np.any(xy % 1)
        # An animal that rests near the origin covers little of the box between it and the origin.
        fills_corner = np.all(extent > reach / 3)
        if fills_corner and (is_normalized or np.all(reach < _MAX_ORIGIN_SHARE * far_corner)):
            (left, top), (right, bottom) = xy.min(axis=0), xy.max(axis=0)
            raise InputError(
                f"{rows.table.sheets[sheet_of_row[group_rows[0]]].name}: the positions span x {left:g} to {right:g} "
                f"and y {top:g} to {bottom:g}, but the arena spans x {box[0]:g} to {box[2]:g} and y {box[1]:g} to "
                f"{box[3]:g}. Give --arena in the positions' own unit or, if they are in it, map them with --pixels"
            )


def _compute_log_likelihood(hit_count: int, trial_count: int) -> float:
    """Of binary outcomes, at their own frequency."""
    counts = np.array([count for count in (hit_count, trial_count - hit_count) if count])
    return float(counts @ np.log(counts / max(trial_count, 1)))


def _split_at_jumps(rows: Rows, find_jumps: Callable[[], tuple[Mask, Mask]]) -> Rows:
    """Start a segment with each trial that begins with a jump, and refuse another column whose changes are jumps.

    `find_jumps` gives, in session order, the rows that follow a known location, and those that lie far from it.
    """
    roles = (ColumnRole.TRIAL, ColumnRole.BLOCK, ColumnRole.IDENTIFIER, ColumnRole.DATE, ColumnRole.UNKNOWN)
    columns = list(iterate_extra_columns(rows, roles))
    row_counts = rows.count_rows_by_subject()
    has_bouts = {
        column.name: _MIN_BOUT_LENGTH * rows.sum_by_subject(column.changes) <= row_counts for column in columns
    }
    columns = [column for column in columns if has_bouts[column.name].any()]
    if not columns:
        return rows
    is_move, is_jump = find_jumps()
    for column in sorted(columns, key=lambda column: column.role is not ColumnRole.TRIAL):
        is_move = is_move & ~rows.segment_starts
        masks = (is_move & column.changes, is_move & ~column.changes)
        counts = np.array([(rows.sum_by_subject(is_jump & mask), rows.sum_by_subject(mask)) for mask in masks])
        (boundary_jumps, boundary_counts), (inner_jumps, inner_counts) = counts
        is_divided = (2 * boundary_jumps > boundary_counts) & (2 * inner_jumps <= inner_counts) & has_bouts[column.name]
        if not is_divided.any():
            continue
        if column.role in (ColumnRole.TRIAL, ColumnRole.BLOCK):
            is_start = column.changes & rows.repeat_by_subject(is_divided)
            rows = rows.split_segments(is_start)
            rows.table.notes[f"bouts started by the column {column.header!r}"] = int(is_start.sum())
            continue
        totals = counts[..., is_divided].sum(axis=-1)
        gain = sum(_compute_log_likelihood(*pair) for pair in totals) - _compute_log_likelihood(*totals.sum(axis=0))
        if gain > _MIN_JUMP_EVIDENCE_NATS:
            evidence = f"the animal jumps at {totals[0, 0]:,} of its {totals[0, 1]:,} changes"
            refuse_ambiguous_column(rows.table, column, evidence, ["subject", "session"])
    return rows


def split_locations_at_trials(rows: Rows, location: Int[np.ndarray, " row"], floor: Floor) -> Rows:
    def find_jumps() -> tuple[Mask, Mask]:
        current = location[rows.order]
        previous = np.roll(current, 1)
        edge_keys = pair_keys(*np.concatenate([floor.edges, floor.edges[:, ::-1]]).T)
        is_jump = (current != previous) & ~np.isin(pair_keys(previous, current), edge_keys)
        return (current >= 0) & (previous >= 0), is_jump

    return _split_at_jumps(rows, find_jumps)


def split_positions_at_trials(rows: Rows, xy: Points, floor: Floor) -> Rows:
    def find_jumps() -> tuple[Mask, Mask]:
        assert floor.coordinates is not None
        sorted_xy = xy[rows.order]
        is_tracked = ~np.isnan(sorted_xy).any(axis=1)
        # Trials often begin and end with lost frames, so each row is compared across them.
        indices = np.arange(len(xy))
        previous = np.roll(np.maximum.accumulate(np.where(is_tracked, indices, 0)), 1)
        following = np.minimum.accumulate(np.where(is_tracked, indices, len(xy) - 1)[::-1])[::-1]
        distances = np.abs(sorted_xy[following] - sorted_xy[previous]).max(axis=1)
        return np.isfinite(distances), distances > _JUMP_SPACINGS * spacing_of(floor.coordinates, floor.edges)

    return _split_at_jumps(rows, find_jumps)
