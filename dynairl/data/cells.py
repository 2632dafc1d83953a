"""Convert a column's cells to labels, numbers or seconds. Only its distinct values are parsed."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

# How R, MATLAB, Excel, EthoVision and databases write an empty cell, in lower case.
MISSING_MARKERS = frozenset({"", "na", "nan", "n/a", "#n/a", "<na>", "null", "-"})
# Thousands separators are unambiguous where they are spaces, or where decimals follow.
_GROUPED_NUMBERS = (
    (r"[-+]?\d{1,3}(\s\d{3})+([.,]\d+)?", r"\s"),
    (r"[-+]?\d{1,3}(,\d{3})+\.\d+", ","),
    (r"[-+]?\d{1,3}(\.\d{3})+,\d+", r"\."),
)
_UNIX_EPOCH = pd.Timestamp(0, tz="UTC")
# Called with a mask of the labels that are refused, and the cause.
LabelRefusal = Callable[[Bool[np.ndarray, " label"], str], None]


def create_labels(codes: Int[np.ndarray, " row"], labels: Iterable[str]) -> pd.Categorical:
    """A column of text, from each row's index among distinct `labels`."""
    categories: Any = pd.Index(labels, dtype=object)  # pyright: ignore[reportCallIssue, reportArgumentType]
    return pd.Categorical.from_codes(codes, categories, validate=False)


def as_text(column: pd.Series) -> pd.Categorical:
    """A column as trimmed text, '' where it is empty."""
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    codes, values = (column.cat.codes.to_numpy(), column.cat.categories) if is_coded else pd.factorize(column)
    whole = (int(value) if isinstance(value, float | np.floating) and value.is_integer() else value for value in values)
    merged, labels = pd.factorize(np.array([str(value).strip() for value in whole] + [""], dtype=object))
    if len(labels) <= len(values) or codes.min(initial=0) < 0:
        codes = merged[codes]
    return create_labels(codes, labels)


def select_labelled_rows(labels: pd.Categorical, is_selected: list[bool]) -> Bool[np.ndarray, " row"]:
    """The rows whose label is selected. Few labels ever are, so comparing is faster than indexing."""
    return np.isin(labels.codes, np.flatnonzero(is_selected).astype(labels.codes.dtype), kind="sort")


def get_natural_sort_key(label: str) -> list[tuple[str, int, str]]:
    """A key that sorts runs of digits by their value, so that `day2` precedes `day10`."""
    return [(text, int(digits[:18] or -1), digits) for text, digits in re.findall(r"(\D*)(\d*)", label)]


def matcher(codes: Mapping[str, int]) -> Callable[[str], int | None]:
    """Look labels up exactly or, where that is unambiguous, whatever their case or spelling as numbers.

    Any of `MISSING_MARKERS` that is not itself a label has the code of the empty label.
    """

    def normalize_label(label: str) -> str | float:
        try:
            number = float(label.replace(",", ".") if label.endswith(",0") else label)
        except ValueError:
            return label.casefold().removeprefix("'")
        return "nan" if np.isnan(number) else number

    normalized_codes: dict[str | float, int | None] = {}
    for label, code in codes.items():
        key = normalize_label(label)
        normalized_codes[key] = code if normalized_codes.get(key, code) == code else None
    for marker in MISSING_MARKERS:
        normalized_codes.setdefault(marker, codes.get(""))
    return lambda label: codes[label] if label in codes else normalized_codes.get(normalize_label(label))


def parse_numbers(labels: pd.Index, delimiter: str, refuse: LabelRefusal) -> Float[np.ndarray, " label"]:
    """Each label as a number, and NaN if it marks a missing one."""
    text = pd.Series(labels, dtype=object).str.casefold().str.replace("−", "-")
    for pattern, separator in _GROUPED_NUMBERS:
        text = text.mask(text.str.fullmatch(pattern), text.str.replace(separator, "", regex=True))
    has_comma = text.str.fullmatch(r"[-+]?\d*,\d+(e[-+]?\d+)?").to_numpy(bool)
    may_be_grouped = text.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").to_numpy(bool)
    if text.str.contains(".", regex=False).any():
        refuse(has_comma, "has a comma where other rows have a decimal point")
    if delimiter != ";" and np.array_equal(has_comma, may_be_grouped):
        refuse(may_be_grouped, "is ambiguous: write it with a decimal point, or with no comma")
    text = text.mask(has_comma, text.str.replace(",", ".")).replace({"true": "1", "false": "0"})
    values = np.asarray(pd.to_numeric(text, errors="coerce"), np.float64)
    refuse(np.isnan(values) & ~text.isin(MISSING_MARKERS).to_numpy(), "is not a number")
    return values


def convert_to_seconds(stamps: pd.Series) -> Float[np.ndarray, " row"]:
    """Durations in seconds, or dates in seconds since 1970. A date with no time zone is taken as UTC."""
    if stamps.dtype.kind == "M":
        stamps = pd.to_datetime(stamps, utc=True) - _UNIX_EPOCH
    return stamps.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def parse_clock_times(labels: pd.Index, refuse: LabelRefusal) -> Float[np.ndarray, " label"]:
    """Each ISO 8601 date, or each time as H:MM:SS, in seconds; NaN if it marks a missing one."""
    text = pd.Series(labels, dtype=object)
    is_missing = text.str.casefold().isin(MISSING_MARKERS)
    is_duration = text.str.fullmatch(r"(\d+ days? )?\d+:\d\d:\d\d(\.\d+)?")
    if is_duration.any():
        stamps = pd.to_timedelta(text.where(is_duration), errors="coerce")
    else:
        stamps = pd.to_datetime(text.mask(is_missing), format="ISO8601", errors="coerce", utc=True)
    refuse((stamps.isna() & ~is_missing).to_numpy(), "is not a time: write seconds, H:MM:SS or YYYY-MM-DD HH:MM:SS")
    return convert_to_seconds(stamps)
