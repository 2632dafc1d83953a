"""What every reader returns: rows grouped into subjects and sessions."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from dynairl.data.cells import as_text
from dynairl.data.layout import plain_name
from dynairl.data.table import Table
from dynairl.errors import InputError


def digest(arrays: Iterable[Any]) -> str:
    """A hash of arrays' shapes and contents."""
    found = hashlib.sha256()
    for array in map(np.ascontiguousarray, arrays):
        found.update(f"{array.dtype}{array.shape}".encode())
        found.update(array.data)
    return found.hexdigest()


def first_of_runs(keys: np.ndarray) -> Bool[np.ndarray, " row"]:
    """True wherever a key differs from the one before."""
    return np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)]


@dataclass(frozen=True)
class Rows:
    """Who and when each input row belongs to.

    Sessions are numbered by subject, in natural order, and then in time. `names` gives each one's (subject,
    session), and `order` sorts the rows by session, keeping their order within it. A *segment* is an unbroken part
    of a session: `segment_starts` marks the first row of each, among the rows in `order`.
    """

    table: Table
    ids: dict[str, Any]
    names: list[tuple[str, str]]
    session: Int[np.ndarray, " row"]
    order: Int[np.ndarray, " row"] | slice
    test: Bool[np.ndarray, " row"] | None
    segment_starts: Bool[np.ndarray, " row"]

    @cached_property
    def rank(self) -> Int[np.ndarray, " row"]:
        """Each row's index once the rows are in `order`."""
        rank = np.arange(len(self.session), dtype=np.int32)
        if not isinstance(self.order, slice):
            rank[self.order] = rank.copy()
        return rank

    @cached_property
    def segment(self) -> Int[np.ndarray, " row"]:
        """Each input row's segment, counted from 0."""
        return self.restore_input_order(np.cumsum(self.segment_starts, dtype=np.int32) - 1)

    @cached_property
    def subject_of_session(self) -> Int[np.ndarray, " session"]:
        return pd.factorize(np.array([subject for subject, _ in self.names], object))[0]

    @cached_property
    def subject_offsets(self) -> Int[np.ndarray, " subject"]:
        """The index of each subject's first row, among the rows in `order`."""
        return np.searchsorted(self.session[self.order], np.flatnonzero(first_of_runs(self.subject_of_session)))

    def find_subject_starts(self) -> Bool[np.ndarray, " row"]:
        """In `order`, true at each subject's first row."""
        is_start = np.zeros(len(self.session), bool)
        is_start[self.subject_offsets] = True
        return is_start

    def count_rows_by_subject(self) -> Int[np.ndarray, " subject"]:
        return np.diff(self.subject_offsets, append=len(self.session))

    def sum_by_subject(self, sorted_mask: Bool[np.ndarray, " row"]) -> Int[np.ndarray, " subject"]:
        """Each subject's count of true values, from a mask in `order`."""
        return np.diff(np.searchsorted(np.flatnonzero(sorted_mask), [*self.subject_offsets, len(sorted_mask)]))

    def repeat_by_subject(self, subject_values: np.ndarray) -> np.ndarray:
        """One value per subject as one per row, in `order`."""
        return np.repeat(subject_values, self.count_rows_by_subject())

    def restore_input_order(self, sorted_values: np.ndarray) -> np.ndarray:
        """The inverse of indexing by `order`."""
        return sorted_values if isinstance(self.order, slice) else sorted_values[self.rank]

    def split_segments(self, is_start: Bool[np.ndarray, " row"]) -> Self:
        """These rows with further segments, which start where `is_start` is true among the rows in `order`."""
        return replace(self, segment_starts=self.segment_starts | is_start) if is_start.any() else self

    def get_indices_in_segment(self) -> Int[np.ndarray, " row"]:
        """Each input row's index within its segment, from 0."""
        return self.rank - np.flatnonzero(self.segment_starts)[self.segment]


@dataclass(frozen=True, repr=False)
class Recording:
    """Checked observations. `values` holds them by name, and `options` says how they were read.

    `unused_options` has an error message for each option that had no effect. A fit refuses those; scoring does not,
    since it inherits the options of the fitted data.
    """

    rows: Rows
    values: dict[str, np.ndarray]
    options: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)
    unused_options: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows.session)

    def __repr__(self) -> str:
        subjects = len({subject for subject, _ in self.rows.names})
        return f"{type(self).__name__}({len(self):,} rows, {len(self.rows.names):,} sessions, {subjects:,} subjects)"

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """The files that were read, which no output may replace."""
        return self.rows.table.paths

    @property
    def extra_names(self) -> list[str]:
        """The columns that hold no observation or id."""
        return [name for name in self.rows.table.extra_names if name not in self.rows.ids]

    def check_options(self) -> None:
        """Refuse an option of the reader that had no effect."""
        table = self.rows.table
        absent_names = sorted(table.layout.ignored.difference(table.headers.values()))
        if absent_names:
            raise InputError(f"--ignore-columns names {absent_names[0]!r}, but {table.name} has no such column")
        if self.unused_options:
            raise InputError(self.unused_options[0])

    def check_read_like(self, options: Mapping[str, Any]) -> None:
        """Refuse these data for a fit whose own were read with `options` that give them another meaning."""
        if self.options.get("step") != options.get("step"):
            raise InputError(
                f"the fit was made with step={options.get('step')}, but these data were read with "
                f"step={self.options.get('step')}"
            )
        table = self.rows.table
        for name, header in (options.get("columns") or {}).items():
            if plain_name(header) in table.extra_names and plain_name(name) not in table.layout.declared:
                raise InputError(
                    f"the fit read its {name} from the column {header!r}, but these data were not read so: pass "
                    f"columns={dict(options['columns'])}"
                )

    def digest(self) -> str:
        """A hash that two recordings share if they hold the same observations in the same rows."""
        return digest([np.array(self.rows.names), self.rows.session, *self.values.values()])

    def frame(self) -> pd.DataFrame:
        """The user's ids and times, one row per input row."""
        frame = pd.DataFrame(self.rows.ids)
        if "trial" in frame:  # Converted only here, since labelling millions of distinct numbers is slow.
            frame["trial"] = as_text(frame["trial"])
        return frame

    def get_extra_columns(self) -> dict[str, np.ndarray | pd.Categorical]:
        """The other columns of the input, by their headers, one value per input row."""
        table = self.rows.table
        return {table.headers[name]: table.get_raw_column(name) for name in self.extra_names}
