"""Find the columns that no reader uses, but that change within a session and so may mark its structure."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from dynairl.data.column_roles import ColumnRole, classify_column
from dynairl.data.recording import Rows, first_of_runs
from dynairl.data.table import Table
from dynairl.errors import InputError

# The evidence about a column comes from at most this many rows, so that its cost does not grow with the table.
_MAX_SAMPLE_ROWS = 20_000
# A model of the data must gain this many nats before it counts as evidence.
MIN_EVIDENCE_NATS = 8.0
_MEANINGS = {"subject": "subjects", "session": "sessions", "condition": "sets of stimuli"}


class ExtraColumn(NamedTuple):
    """A column's `values` (numbers, or codes of labels) and where they `changes` within a group, in session order."""

    name: str
    header: str
    role: ColumnRole
    values: np.ndarray
    changes: Bool[np.ndarray, " row"]


def find_label_changes(labels: np.ndarray | pd.Categorical) -> Bool[np.ndarray, " row"]:
    """True wherever a label differs from the one before. Two missing numbers are equal."""
    values = labels.codes if isinstance(labels, pd.Categorical) else labels
    changes = first_of_runs(values)
    if values.dtype.kind == "f":
        is_missing = np.isnan(values)
        changes[1:] &= ~(is_missing[1:] & is_missing[:-1])
    return changes


def iterate_extra_columns(
    rows: Rows,
    roles: Collection[ColumnRole],
    group_starts: Bool[np.ndarray, " row"] | None = None,
    names: Sequence[str] | None = None,
) -> Iterator[ExtraColumn]:
    """The columns with one of `roles` that change within some group, by default a segment.

    By default the columns are those that the layout does not use, a `trial` column, and none that the user ignores.
    """
    table = rows.table
    if names is None:
        names = [name for name in ("trial", *table.extra_names) if name in table.headers]
        names = [name for name in names if table.headers[name] not in table.layout.ignored]
    for name in names:
        role = classify_column(name)
        if role not in roles:
            continue
        labels = table.get_raw_column(name)
        values = (labels.codes if isinstance(labels, pd.Categorical) else labels)[rows.order]
        changes = find_label_changes(values) & ~(rows.segment_starts if group_starts is None else group_starts)
        if changes.any():
            yield ExtraColumn(name, table.headers[name], role, values, changes)


def sample_rows(rows: Rows, column: ExtraColumn) -> Int[np.ndarray, " sample"]:
    """Indices, in session order, of the first rows of the segments in which `column` changes."""
    starts = np.flatnonzero(rows.segment_starts)
    stops = np.append(starts[1:], len(column.changes))
    ranges = []
    remaining_count = _MAX_SAMPLE_ROWS
    for segment in np.flatnonzero(np.logical_or.reduceat(column.changes, starts)):
        first_change = starts[segment] + column.changes[starts[segment] : stops[segment]].argmax()
        start = max(starts[segment], first_change - _MAX_SAMPLE_ROWS // 2)
        ranges.append(np.arange(start, min(stops[segment], start + remaining_count)))
        remaining_count -= len(ranges[-1])
        if not remaining_count:
            break
    return np.concatenate(ranges)


def format_column_options(header: str, meanings: Sequence[str]) -> str:
    """The options that declare what a column marks."""
    return ", ".join(f"--column {meaning}={header} if it marks {_MEANINGS[meaning]}" for meaning in meanings)


def refuse_ambiguous_column(table: Table, column: ExtraColumn, evidence: str, meanings: Sequence[str]) -> NoReturn:
    raise InputError(
        f"{table.name}: the column {column.header!r} is ambiguous: {evidence}. Pass "
        f"{format_column_options(column.header, meanings)}, or --ignore-columns {column.header} if it does not"
    )
