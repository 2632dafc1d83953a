"""Find what a series holds besides one unbroken recording: several neurons, separate trials, and rows of totals."""

import re

import numpy as np
from jaxtyping import Bool, Float, Int

from dynairl.data.column_roles import ColumnRole
from dynairl.data.extra_columns import (
    MIN_EVIDENCE_NATS,
    ExtraColumn,
    iterate_extra_columns,
    refuse_ambiguous_column,
    sample_rows,
)
from dynairl.data.recording import Rows

_LAG_COUNT = 10
_MAX_SIGNAL_COUNT = 4
_MIN_RUN_LENGTH = 3
_MAX_ROWS_PER_SUBJECT = 5_000
_MIN_ROWS_IN_TOTAL = 20
_NEURON_NAME = re.compile(r"(neuron|unit|cell|cluster|channel|electrode|roi)[\W_]?(id|idx|index|no|num|number|name)?")


def check_neuron_columns(rows: Rows) -> None:
    """Refuse a long table of several neurons that would be fitted as one."""
    table = rows.table
    group_starts = rows.segment_starts if "session" in table.layout.declared else rows.find_subject_starts()
    for column in iterate_extra_columns(rows, [ColumnRole.UNKNOWN], group_starts):
        if _NEURON_NAME.fullmatch(column.name):
            evidence = "its name suggests neurons, which would be fitted as one"
            refuse_ambiguous_column(table, column, evidence, ["session" if "subject" in table else "subject"])


def _find_totals(values: Float[np.ndarray, " row"], offsets: Int[np.ndarray, " group"]) -> Bool[np.ndarray, " row"]:
    """The rows that hold the sum of the others in their group, of which one may hold the mean."""
    row_counts = np.diff(offsets, append=len(values))
    sums = np.add.reduceat(values, offsets)
    peaks = np.where(sums > 0, np.maximum.reduceat(values, offsets), np.minimum.reduceat(values, offsets))
    excess = sums - 2 * peaks
    has_total = np.isclose(sums, 2 * peaks) | np.isclose(excess, peaks / np.maximum(row_counts - 2, 1), rtol=0.05)
    is_total = np.zeros(len(values), bool)
    for group in np.flatnonzero(has_total & (row_counts > _MIN_ROWS_IN_TOTAL)):
        group_values = values[offsets[group] : offsets[group] + row_counts[group]]
        is_large = 2 * np.abs(group_values) >= abs(peaks[group])
        if is_large.sum() == 1 and np.count_nonzero(group_values) > _MIN_ROWS_IN_TOTAL:
            is_total[offsets[group] + is_large.argmax()] = True
    return is_total


def check_total_rows(rows: Rows, name: str, values: Float[np.ndarray, " row"]) -> None:
    """Refuse a row that holds the sum of its source or its session, as a spreadsheet's totals do."""
    values = np.nan_to_num(values)
    sheet_offsets = np.cumsum([0, *(len(sheet.frame) for sheet in rows.table.sheets[:-1])])
    is_total = rows.restore_input_order(_find_totals(values[rows.order], np.flatnonzero(rows.segment_starts)))
    is_total = is_total | _find_totals(values, sheet_offsets)
    rows.table.refuse(is_total, name, "is the sum of the rows around it: remove that row")


def _score_autoregression(
    outputs: Float[np.ndarray, "bin output"],
    signals: Float[np.ndarray, "bin signal"],
    sequence: Int[np.ndarray, " bin"],
) -> float:
    """The Gaussian log-likelihood, up to a constant, of a regression on the earlier bins of each sequence."""
    index_in_sequence = np.arange(len(sequence)) - np.searchsorted(sequence, sequence)
    lagged = [np.roll(signals, lag, axis=0) * (index_in_sequence >= lag)[:, None] for lag in range(1, _LAG_COUNT + 1)]
    design = np.column_stack([np.ones(len(sequence)), signals[:, outputs.shape[1] :], *lagged])
    residuals = outputs - design @ np.linalg.lstsq(design, outputs)[0]
    return -len(sequence) / 2 * np.log(np.mean(residuals**2, axis=0) + 1e-12).sum()


def _standardize(signals: Float[np.ndarray, "bin signal"]) -> Float[np.ndarray, "bin signal"]:
    """With missing values at the mean."""
    masked = np.ma.masked_invalid(signals[:, :_MAX_SIGNAL_COUNT])
    return np.ma.filled((masked - masked.mean(axis=0)) / (masked.std(axis=0) + 1e-300), 0)


def _compute_split_gain(
    rows: Rows, column: ExtraColumn, values: dict[str, np.ndarray], indices: Int[np.ndarray, " bin"]
) -> float:
    """The nats that a regression on the rows at `indices` gains if its lags stop where `column` changes."""
    input_indices = indices if isinstance(rows.order, slice) else rows.order[indices]
    outputs = _standardize(values["outputs"][input_indices])
    signals = np.hstack([outputs, _standardize(values["inputs"][input_indices])])
    starts = rows.segment_starts[indices] | (np.diff(indices, prepend=-2) != 1)
    joined_score = _score_autoregression(outputs, signals, np.cumsum(starts))
    return _score_autoregression(outputs, signals, np.cumsum(starts | column.changes[indices])) - joined_score


def _find_trial_starts(rows: Rows, column: ExtraColumn, values: dict[str, np.ndarray]) -> Bool[np.ndarray, " row"]:
    """The changes of a trial column, in each subject whose signals do not run through them."""
    is_start = column.changes.copy()
    for offset, row_count in zip(rows.subject_offsets, rows.count_rows_by_subject(), strict=True):
        changes = is_start[offset : offset + row_count]
        if not changes.any():
            continue
        first_index = max(0, changes.argmax() - _MAX_ROWS_PER_SUBJECT // 2)
        indices = offset + np.arange(first_index, min(row_count, first_index + _MAX_ROWS_PER_SUBJECT))
        is_counter = _MIN_RUN_LENGTH * changes.sum() > row_count
        if is_counter or _compute_split_gain(rows, column, values, indices) <= -MIN_EVIDENCE_NATS:
            changes[:] = False
    return is_start


def split_series_at_trials(rows: Rows, values: dict[str, np.ndarray]) -> Rows:
    """Start a segment with each trial, unless the signals run through; refuse another column at which they break."""
    for column in list(iterate_extra_columns(rows, [ColumnRole.TRIAL])):
        is_start = _find_trial_starts(rows, column, values) & ~rows.segment_starts
        rows.table.notes[f"sequences started by the column {column.header!r}"] = int(is_start.sum())
        rows = rows.split_segments(is_start)
    for column in iterate_extra_columns(rows, (ColumnRole.BLOCK, ColumnRole.IDENTIFIER, ColumnRole.UNKNOWN)):
        if _MIN_RUN_LENGTH * column.changes.sum() > len(column.changes):
            continue
        gain = _compute_split_gain(rows, column, values, sample_rows(rows, column))
        if gain > MIN_EVIDENCE_NATS:
            evidence = f"the outputs are predicted {gain:.0f} nats better if filters stop where it changes"
            refuse_ambiguous_column(rows.table, column, evidence, ["session", "subject"])
    return rows
