"""Leave out the bins whose rate depends on a count, an input or a regressor that was not observed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from dynairl.data.recording import first_of_runs
from dynairl.data.series import Series
from dynairl.data.steps import Encoded

Mask = Bool[np.ndarray, " step"]


def _count_bins_since(is_marked: Mask, start: Mask) -> Float[np.ndarray, " step"]:
    """The bins since the latest marked one of the sequence, which is 0 at a marked bin; infinite before the first."""
    index = np.arange(len(start))
    latest = np.maximum.accumulate(np.where(is_marked, index, -1))
    return np.where(latest >= np.maximum.accumulate(np.where(start, index, 0)), index - latest, np.inf)


def _count_absent_bins(data: Series, session: Int[np.ndarray, " step"]) -> Float[np.ndarray, " step"]:
    """The bins that have no row before each step of a session."""
    if not data.bin:
        return np.zeros(len(session))
    intervals = np.diff(data.rows.ids["time"][data.rows.order], prepend=0)
    return np.where(first_of_runs(session) | (intervals < 1.5 * data.bin), 0, np.round(intervals / data.bin) - 1)


def mask_incomplete_bins(filters: Mapping[str, np.ndarray], data: Series, encoded: Encoded) -> Encoded:
    """Score only the bins whose filters reach no missing value. Treating one as 0, or as the mean, biases the fit.

    A gap in time that is shorter than a filter is a run of missing bins; after a longer one the filters start afresh.
    """
    steps = encoded.steps
    is_missing = {name: np.isnan(column) for name, column in zip(data.inputs, steps.columns["inputs"].T, strict=True)}
    is_missing["history"] = np.append(False, ~steps.scored[:-1]) & ~steps.start
    absent_counts = _count_absent_bins(data, steps.session)
    is_predictable = ~np.isnan(steps.columns["regressors"]).any(axis=1)
    for name, basis in filters.items():
        longest_lag = len(basis) - 1
        # A missing count is marked one bin late, since the history starts at lag 1.
        if is_missing[name].any():
            is_predictable &= _count_bins_since(is_missing[name], steps.start) > longest_lag - (name == "history")
        is_short_gap = (absent_counts > 0) & (absent_counts < longest_lag)
        if is_short_gap.any():
            is_predictable &= _count_bins_since(is_short_gap, steps.start) >= longest_lag
    note = "bins unscored, as a regressor, or a value within --history or --stimulus-window, is missing"
    notes = encoded.notes | {note: int(np.sum(steps.scored & ~is_predictable))}
    steps = replace(
        steps, columns=steps.columns | {"is_predictable": is_predictable}, scored=steps.scored & is_predictable
    )
    return replace(encoded, steps=steps, notes=notes)
