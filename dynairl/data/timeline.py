"""Events in time order, and the rules that decide which of them are outcomes."""

from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from dynairl.data.recording import Rows, first_of_runs
from dynairl.errors import InputError


class Kind(IntEnum):
    """In the order in which simultaneous events are taken. `START` and `END` only mark a recording's extent."""

    START = 0
    GO_CUE = 1
    LICK = 2
    FREE_WATER = 3
    REWARD = 4
    OMISSION = 5
    END = 6


NO_SIDE = -1
# Water that a reward line reports this close to a free-water event is that same water.
_SAME_WATER_SECONDS = 0.05
_SKEW_SECONDS, _LONGEST_DELAY_SECONDS = 0.005, 60.0


class Timeline(NamedTuple):
    """Events sorted by segment, time and kind."""

    segment: Int[np.ndarray, " event"]
    time: Float[np.ndarray, " event"]
    kind: Int[np.ndarray, " event"]
    side: Int[np.ndarray, " event"]

    def only(self, keep: Any) -> Self:
        return self._make(column[keep] for column in self)

    def sorted(self) -> Self:
        this, then = self.only(np.s_[:-1]), self.only(np.s_[1:])
        later = (this.time < then.time) | (this.time == then.time) & (this.kind <= then.kind)
        in_order = (this.segment < then.segment) | (this.segment == then.segment) & later
        return self if in_order.all() else self.only(np.lexsort((self.kind, self.time, self.segment)))

    def plus(self, other: "Timeline") -> Self:
        return self._make(map(np.concatenate, zip(self, other, strict=True))).sorted()

    def latest(self, marked: Bool[np.ndarray, " event"]) -> Int[np.ndarray, " event"]:
        """The last marked event at or before each event in its segment, or -1."""
        found = np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))
        return np.where(self.segment[found] == self.segment, found, -1)


def _is_outcome(line: Timeline) -> Bool[np.ndarray, " event"]:
    return (line.kind == Kind.REWARD) | (line.kind == Kind.OMISSION)


def _after_their_licks(line: Timeline) -> Timeline:
    """Move an outcome to a lick that is stamped just after it, as happens when two devices keep the time.

    One whose spout is known and that follows a lick since the cue stays put: the next lick is then just drinking.
    """
    last_lick = line.latest(line.kind == Kind.LICK)
    spout_known = (line.side != NO_SIDE) | (line.side[last_lick] == NO_SIDE)
    earned = spout_known & (last_lick > line.latest(line.kind == Kind.GO_CUE))
    backward = line.only(slice(None, None, -1))
    lick = backward.latest(backward.kind == Kind.LICK)
    close = (lick >= 0) & (backward.time[lick] - backward.time <= _SKEW_SECONDS + 1e-6)
    early = _is_outcome(backward) & close & ~earned[::-1]
    return line._replace(time=np.where(early, backward.time[lick], backward.time)[::-1]).sorted()


def _is_free_water(line: Timeline) -> Bool[np.ndarray, " event"]:
    """Outcomes that no lick since the last cue earned, and rewards that are also marked as free water."""
    last_lick, outcome = line.latest(line.kind == Kind.LICK), _is_outcome(line)
    free = outcome & (last_lick < np.maximum(line.latest(line.kind == Kind.GO_CUE), 0))
    for order in slice(None), slice(None, None, -1):
        seen = line.only(order)
        marked = seen.latest(seen.kind == Kind.FREE_WATER)
        close = (marked >= 0) & (np.abs(seen.time - seen.time[marked]) <= _SAME_WATER_SECONDS)
        free[order] |= close & (seen.kind == Kind.REWARD)
    return free


def _omissions(line: Timeline, window: float) -> Timeline:
    """The first lick within `window` of a cue, where no reward comes before the next cue."""
    cue = line.latest(line.kind == Kind.GO_CUE)
    answers = (line.kind == Kind.LICK) & (cue >= 0) & (line.time - line.time[cue] <= window)
    licks = np.flatnonzero(answers & ~np.isin(cue, cue[line.kind == Kind.REWARD]))
    first = line.only(licks[first_of_runs(cue[licks])])
    return first._replace(kind=np.full_like(first.kind, Kind.OMISSION))


def _lacks_omissions(line: Timeline, rows: Rows) -> Bool[np.ndarray, " segment"]:
    """The segments whose omissions were not recorded: they have rewards alone, or their subject has no omission."""
    segment_count = np.count_nonzero(rows.segment_starts)
    has_omissions = np.bincount(line.segment[line.kind == Kind.OMISSION], minlength=segment_count) > 0
    has_rewards = np.bincount(line.segment[line.kind == Kind.REWARD], minlength=segment_count) > 0
    subject = rows.subject_of_session[rows.session[rows.order][rows.segment_starts]]
    return ~has_omissions & (has_rewards | (np.bincount(subject, has_omissions)[subject] == 0))


def resolve_outcomes(
    line: Timeline, rows: Rows, response_window: float | None, is_binned: bool
) -> tuple[Timeline, dict[str, int]]:
    """The events without free water, each outcome with the side that it credits; and notes of what was decided.

    With a `response_window`, omissions are supplied where none were recorded.
    """
    if not is_binned:
        line = _after_their_licks(line)
    is_free = _is_free_water(line)
    is_outcome = _is_outcome(line)
    is_late = is_outcome & (line.time - line.time[line.latest(line.kind == Kind.LICK)] > _LONGEST_DELAY_SECONDS)
    # Counted over the whole table, since a subject in training may get nearly all its water free.
    unearned_count = np.sum(is_free | is_late)
    if unearned_count > max(10, is_outcome.sum() / 2):
        raise InputError(
            f"{rows.table.name}: most outcomes ({unearned_count:,}) follow no lick since their cue, or within "
            f"{_LONGEST_DELAY_SECONDS:g} s: check that all events share one clock"
        )
    notes = {"rewards taken as free water": int(is_free.sum())}
    line = line.only(~is_free)
    if response_window is not None:
        omissions = _omissions(line.only(_lacks_omissions(line, rows)[line.segment]), response_window)
        line = line.plus(omissions)
        notes["omissions supplied by the first-lick rule"] = len(omissions.time)
    last_lick = line.latest(line.kind == Kind.LICK)
    return line._replace(side=np.where(line.side == NO_SIDE, line.side[last_lick], line.side)), notes
