"""Turn events into the bins that the lick readouts see."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from dynairl.data import limits
from dynairl.data.events import Events
from dynairl.data.recording import first_of_runs
from dynairl.data.steps import Encoded, Steps
from dynairl.data.timeline import Kind

# Further back than any filter reaches.
LONG_AGO = 2**30
# Where only bins with events are steps, every so many bins is one too, so that where a split falls does not depend on
# the events.
_MARK_EVERY = 100


class Clock(NamedTuple):
    """The width of a bin in seconds; then in bins, the gate after a lick and the reach of the cue filter."""

    bin: float
    gate: int
    reach: int


def _debounced(
    bins: Int[np.ndarray, " lick"], segment: Int[np.ndarray, " lick"], gate: int
) -> Bool[np.ndarray, " lick"]:
    """Which licks come more than `gate` bins after the last one that was kept."""
    kept, last = np.ones(len(bins), bool), 0
    for index in np.flatnonzero(~first_of_runs(segment) & (np.diff(bins, prepend=0) <= gate)).tolist():
        last = bins[index - 1] if kept[index - 1] else last
        kept[index] = bins[index] - last > gate
    return kept


def _lags(
    bins: Int[np.ndarray, " step"],
    first: Int[np.ndarray, " step"],
    events: Int[np.ndarray, " event"],
    back: int,
    side: Literal["left", "right"],
) -> np.ndarray:
    """Bins since the `back`th latest event of the same segment, which began at bin `first`."""
    latest = np.concatenate([np.full(back, -1), events])[np.searchsorted(events, bins, side)]
    return np.where(latest >= first, bins - latest, LONG_AGO).astype(np.int32)


def bin_events(data: Events, clock: Clock, one_to_a_bin: bool, sparse: bool) -> Encoded:
    """One step to a bin. If `sparse`, a step is a bin with an event and the `gap` of empty bins that follows it."""
    (line, notes), rows = data.timed(clock.bin), data.rows
    session_of_segment = rows.session[rows.order][rows.segment_starts]
    origin = np.full(len(session_of_segment), np.inf)
    last = np.full(len(session_of_segment), -np.inf)
    row_times = rows.get_indices_in_segment() * clock.bin if data.binned else rows.ids["time"]
    for segments, times in (line.segment, line.time), (rows.segment, row_times):
        np.minimum.at(origin, segments, times)
        np.maximum.at(last, segments, times)
    lengths = np.floor((last - origin) / clock.bin + 1e-6) + 1
    limits.check_rows(
        lengths.sum(), f"cutting {rows.table.name}, whose times must be in seconds, into bins of {clock.bin:g} s"
    )
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)

    def bin_of(segments: np.ndarray, times: np.ndarray) -> np.ndarray:
        return offsets[segments] + np.floor((times - origin[segments]) / clock.bin + 1e-6).astype(np.int64)

    at, side = bin_of(line.segment, line.time), np.maximum(line.side, 0)
    licks = np.flatnonzero(line.kind == Kind.LICK)
    outcomes = np.flatnonzero(np.isin(line.kind, (Kind.REWARD, Kind.OMISSION)))
    kept = licks[_debounced(at[licks], line.segment[licks], clock.gate)] if one_to_a_bin or clock.gate else licks
    notes |= {
        "licks": len(licks),
        "licks debounced": len(licks) - len(kept),
        "outcomes lost to a later one in their bin": int(np.sum(np.diff(at[outcomes]) == 0)),
    }

    bins = np.arange(offsets[-1])
    if sparse:
        marks = np.concatenate([bins[begin:end:_MARK_EVERY] for begin, end in pairwise(offsets)])
        bins = np.union1d(marks, at)
    segment, step = np.searchsorted(offsets, bins, side="right").astype(np.int32) - 1, np.searchsorted(bins, at)
    columns = {
        "licks": np.zeros((len(bins), data.spouts), np.int16),
        "credited": np.full(len(bins), -1, np.int8),
        "reward": np.zeros(len(bins)),
    }
    np.add.at(columns["licks"], (step[kept], side[kept]), 1)
    columns["credited"][step[outcomes]] = side[outcomes]
    columns["reward"][step[outcomes]] = line.kind[outcomes] == Kind.REWARD
    columns["since_lick"] = _lags(bins, offsets[segment], at[kept], 1, "left")
    cues = at[line.kind == Kind.GO_CUE]
    overlapping = np.max(np.searchsorted(cues, cues + clock.reach) - np.arange(len(cues)), initial=1)
    since_cues = [_lags(bins, offsets[segment], cues, back + 1, "right") for back in range(overlapping)]
    columns["since_cue"] = np.stack(since_cues, axis=1)
    is_open = columns["since_lick"] > clock.gate
    if sparse:
        columns["gap"] = np.diff(bins, append=offsets[-1]).astype(np.int32) - 1
        columns["gated"] = np.minimum(
            columns["gap"], np.maximum(clock.gate - np.where(columns["licks"].any(axis=1), 0, columns["since_lick"]), 0)
        )
        columns["open"], is_open = is_open, np.ones(len(bins), bool)

    step_of_row = np.searchsorted(bins, bin_of(rows.segment, row_times), side="right") - 1
    test = None
    if rows.test is not None:  # A bin is held out if the latest row at or before it is.
        latest = np.maximum(np.searchsorted(step_of_row[rows.order], np.arange(len(bins)), side="right") - 1, 0)
        test = rows.test[rows.order][latest]
    # Which bins are scored depends on the licks, so those must not set the held-out shares.
    counted = (bins - offsets[segment]) % _MARK_EVERY == 0 if sparse else np.ones(len(bins), bool)
    steps = Steps(columns, session_of_segment[segment], first_of_runs(segment), is_open, counted, test=test)
    times = None if data.binned else origin[segment] + (bins - offsets[segment]) * clock.bin
    return Encoded(steps, step_of_row, notes, times)
