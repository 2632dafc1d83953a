"""Turn the rows of a path into samples: one to a row, to a visit or to a tick of the clock."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from dynairl.data import limits
from dynairl.data.recording import Rows, first_of_runs
from dynairl.errors import InputError

MISSING, EXIT = -1, -2
# A share of a step: a time that rounding has put just past a tick still counts for it.
_ROUNDING = 1e-6


class FrameGaps(NamedTuple):
    """Runs of frames that have no rows: the row after each, in session order, and its number of frames."""

    indices: Int[np.ndarray, " gap"]
    frame_counts: Int[np.ndarray, " gap"]


@dataclass(frozen=True)
class Samples:
    """Locations sorted by session. A `bout` ends with its segment or at an exit.

    `row` is the input row that each sample was read from, and `of_row` the sample that covers each row, or -1.
    """

    location: Int[np.ndarray, " sample"]
    bout: Int[np.ndarray, " sample"]
    row: Int[np.ndarray, " sample"]
    time: Float[np.ndarray, " sample"] | None
    of_row: Int[np.ndarray, " row"]

    def taking(self, index: np.ndarray, new_of_old: Int[np.ndarray, " sample"]) -> Self:
        """The samples at `index`, given which of them covers each of the present ones."""
        time = None if self.time is None else self.time[index]
        of_row = np.append(new_of_old, -1)[self.of_row]
        return replace(
            self, location=self.location[index], bout=self.bout[index], row=self.row[index], time=time, of_row=of_row
        )

    def only(self, keep: Bool[np.ndarray, " sample"]) -> Self:
        return self if keep.all() else self.taking(keep, np.where(keep, np.cumsum(keep) - 1, -1))

    def inside(self) -> Self:
        """Without the exits, which are no place."""
        return self.only(self.location != EXIT)


def by_row(rows: Rows, location: Int[np.ndarray, " row"], time: Float[np.ndarray, " row"] | None) -> Samples:
    """One sample to a row."""
    location = location[rows.order]
    starts = rows.segment_starts.copy()
    starts[1:] |= location[:-1] == EXIT
    first_rows = np.flatnonzero(starts)
    bout = np.repeat(np.arange(len(first_rows), dtype=np.int32), np.diff(first_rows, append=len(starts)))
    row = np.arange(len(starts), dtype=np.int32)[rows.order]
    return Samples(location, bout, row, None if time is None else time[rows.order], rows.rank)


def insert_absent_frames(samples: Samples, gaps: FrameGaps, location: Int[np.ndarray, " gap"]) -> Samples:
    """Add a sample at `location` for each run of frames that has no rows. `samples` must be one to a row."""
    is_in_bout = samples.bout[gaps.indices] == samples.bout[gaps.indices - 1]
    indices = gaps.indices[is_in_bout]
    if not len(indices):
        return samples
    time = samples.time
    if time is not None:
        frame_seconds = (time[indices] - time[indices - 1]) / (gaps.frame_counts[is_in_bout] + 1)
        time = np.insert(time, indices, time[indices - 1] + frame_seconds)
    return Samples(
        np.insert(samples.location, indices, location[is_in_bout]),
        np.insert(samples.bout, indices, samples.bout[indices - 1]),
        np.insert(samples.row, indices, samples.row[indices - 1]),
        time,
        samples.of_row + np.searchsorted(indices, samples.of_row, side="right"),
    )


def by_visit(samples: Samples) -> Samples:
    """One sample for each unbroken stay at a location."""
    arrivals = first_of_runs(samples.location) | first_of_runs(samples.bout)
    return samples.taking(arrivals, np.cumsum(arrivals) - 1)


def without_first(samples: Samples, seconds: float, rows: Rows) -> tuple[Samples, int]:
    """Drop the start of each subject's recording, and again wherever its clock restarts. Also count what goes."""
    assert samples.time is not None
    subject = np.asarray(rows.ids["subject"].codes)[samples.row]
    restarts = first_of_runs(subject) | np.concatenate([[True], np.diff(samples.time) < 0])
    keep = samples.time - samples.time[restarts][np.cumsum(restarts) - 1] >= seconds
    if not keep.any():
        raise InputError(f"--skip {seconds:g} leaves nothing of {rows.table.name}; it is in seconds")
    return samples.only(keep), int(np.sum(~keep))


def by_clock(samples: Samples, step: float) -> Samples:
    """One sample every `step` seconds from the start of each bout, holding the location last entered."""
    assert samples.time is not None
    starts = first_of_runs(samples.bout)
    bout, origin = np.cumsum(starts) - 1, samples.time[starts]
    elapsed = (samples.time - origin[bout]) / step
    ticks = np.floor(elapsed[np.roll(starts, -1)] + _ROUNDING) + 1
    limits.check_rows(ticks.sum(), f"--step {step:g}")
    offset = (np.cumsum(ticks) - ticks).astype(np.int64)
    bout_of_tick = np.repeat(np.arange(len(ticks)), ticks.astype(np.int64))
    tick = np.arange(len(bout_of_tick))
    held = np.searchsorted(offset[bout] + np.ceil(elapsed - _ROUNDING), tick, side="right") - 1
    covering = offset[bout] + np.floor(elapsed + _ROUNDING).astype(np.int64)
    clocked = samples.taking(held, np.where(samples.location == EXIT, -1, covering))
    return replace(clocked, time=origin[bout_of_tick] + (tick - offset[bout_of_tick]) * step)
