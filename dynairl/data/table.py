"""A table whose columns are read as labels or numbers, and whose errors name their line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from pandas.api.types import is_numeric_dtype, union_categoricals

from dynairl.data.cells import as_text, convert_to_seconds, parse_clock_times, parse_numbers, select_labelled_rows
from dynairl.data.layout import Layout
from dynairl.data.sheet import Sheet, get_file_name
from dynairl.errors import InputError

# Numbers the separately observed intervals of a source that records them itself.
EPOCH_COLUMN = "_observed_interval"
_MISSING_CODES = (-99, -999, -9999, -99999, 999, 9999, 99999)


@dataclass(frozen=True)
class Table:
    """The rows of one or more sheets, one after another, under the names of `layout`.

    `headers` gives each name's header in the source, and `paths` the files that were read.
    """

    sheets: tuple[Sheet, ...]
    notes: dict[str, int]
    layout: Layout
    headers: Mapping[str, str]
    paths: tuple[Path, ...]

    def __len__(self) -> int:
        return sum(len(sheet.frame) for sheet in self.sheets)

    def __contains__(self, name: str) -> bool:
        return any(name in sheet.frame for sheet in self.sheets)

    @property
    def name(self) -> str:
        return ", ".join(sheet.name for sheet in self.sheets)

    @property
    def file_names(self) -> list[str]:
        """The sources' names without their folders, which a shared report should not give away."""
        return [get_file_name(sheet.name) for sheet in self.sheets]

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.sheets[0].frame.columns]

    @property
    def extra_names(self) -> list[str]:
        """The named columns that the layout has no use for."""
        return [name for name in self.headers if name not in self.layout.known and name not in ("", EPOCH_COLUMN)]

    def refuse(self, bad: Bool[np.ndarray, " row"], name: str, cause: str) -> None:
        """If any row is bad, raise an error that quotes the first one's cell in column `name`."""
        for sheet in self.sheets if bad.any() else ():
            _refuse(sheet, bad[: len(sheet.frame)], name, cause)
            bad = bad[len(sheet.frame) :]

    def labels(self, name: str) -> pd.Categorical:
        """A column as text."""
        parts = [as_text(get_column(sheet, name)) for sheet in self.sheets]
        return parts[0] if len(parts) == 1 else union_categoricals(parts)

    def get_raw_column(self, name: str) -> np.ndarray | pd.Categorical:
        """A column as numbers if every source has it so, and otherwise as text, empty in a source that lacks it."""
        columns = [
            sheet.frame.iloc[:, list(sheet.frame.columns).index(name)]
            if name in sheet.frame
            else pd.Series(np.nan, sheet.frame.index)
            for sheet in self.sheets
        ]
        if all(isinstance(column.dtype, np.dtype) and is_numeric_dtype(column) for column in columns):
            return columns[0].to_numpy() if len(columns) == 1 else np.concatenate(columns)
        return as_text(columns[0]) if len(columns) == 1 else union_categoricals([as_text(each) for each in columns])

    def numbers(self, name: str, needed: Bool[np.ndarray, " row"] | bool = True) -> Float[np.ndarray, " row"]:
        """A column as float64, with clock times in seconds. Rows that are not `needed` may be empty or NaN."""
        values = np.concatenate([_read_numbers(sheet, name) for sheet in self.sheets], dtype=np.float64)
        if not np.isfinite(values).all():
            self.refuse(np.isinf(values) | (np.isnan(values) & needed), name, "is not a finite number")
        return values

    def matrix(
        self, names: Sequence[str], needed: Bool[np.ndarray, " row"] | bool = True
    ) -> Float[np.ndarray, "row column"]:
        """Columns of numbers side by side."""
        return np.array([self.numbers(name, needed) for name in names]).reshape(len(names), len(self)).T

    def read_signals(
        self, names: Sequence[str], needed: Bool[np.ndarray, " row"] | bool = True
    ) -> Float[np.ndarray, "row column"]:
        """A `matrix` of measurements, which holds no code for a missing value."""
        signals = self.matrix(names, needed)
        for name, values in zip(names, signals.T, strict=True):
            self.check_missing_codes(name, values)
        return signals

    def check_counts(self, name: str, values: Float[np.ndarray, " row"]) -> None:
        self.refuse(values < 0, name, "is negative, which a count cannot be")
        self.refuse(values % 1 > 0, name, "is not a whole number, as a count must be")

    def check_missing_codes(self, name: str, values: Float[np.ndarray, " row"]) -> None:
        """Refuse a number such as −999 that lies far outside a column's other values, and so codes a missing one."""
        for extreme in (np.fmin.reduce(values), np.fmax.reduce(values)):
            if extreme not in _MISSING_CODES:
                continue
            other_values = values[np.isfinite(values) & (values != extreme)]
            if len(other_values) and np.ptp(other_values) and np.abs(other_values).max() < abs(extreme) / 10:
                self.refuse(values == extreme, name, "looks like a code for a missing value: leave such cells empty")

    def codes(self, name: str, meaning: Callable[[str], int | None], cause: str) -> np.ndarray:
        """A column of labels as integers. `meaning` gives None for a label that is refused."""
        labels = self.labels(name)
        meanings = [meaning(label) for label in labels.categories]
        self.refuse(select_labelled_rows(labels, [code is None for code in meanings]), name, cause)
        return np.array([code or 0 for code in meanings], np.int32)[labels.codes]


def _refuse(sheet: Sheet, bad: Bool[np.ndarray, " row"], name: str, cause: str) -> None:
    if np.any(bad):
        position = int(np.argmax(bad))
        cell = as_text(sheet.frame.iloc[position : position + 1, list(sheet.frame.columns).index(name)])[0]
        raise InputError(f"{sheet.name}, {sheet.place(sheet.frame.index[position])}: {name} {str(cell)[:80]!r} {cause}")


def get_column(sheet: Sheet, name: str) -> pd.Series:
    """The one column of a sheet that has this name."""
    match_count = list(sheet.frame.columns).count(name)
    if match_count != 1:
        raise InputError(f"{sheet.name} has {'more than one' if match_count else 'no'} column {name!r}")
    return sheet.frame.iloc[:, list(sheet.frame.columns).index(name)]


def _read_numbers(sheet: Sheet, name: str) -> Float[np.ndarray, " row"]:
    column = get_column(sheet, name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()  # Converted while the sheets are joined, which saves a copy.
    if is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "mM":
        return convert_to_seconds(column)
    labels = as_text(column)

    def refuse_labels(is_refused: Bool[np.ndarray, " label"], cause: str) -> None:
        if is_refused.any():
            _refuse(sheet, is_refused[labels.codes], name, cause)

    if name.endswith("time") and any(":" in label for label in labels.categories[:10]):
        return parse_clock_times(labels.categories, refuse_labels)[labels.codes]
    return parse_numbers(labels.categories, sheet.delimiter, refuse_labels)[labels.codes]
