"""Read cues, licks and outcomes, as timed events or as one row per bin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from dynairl.data import limits
from dynairl.data.grouping import group_rows
from dynairl.data.layout import Layout, plain_name
from dynairl.data.nwb_events import read_nwb_events
from dynairl.data.nwb_files import is_nwb_path
from dynairl.data.recording import Recording, Rows, first_of_runs
from dynairl.data.row_order import (
    check_bin_width,
    check_restarts,
    compute_intervals,
    read_bin_width,
    split_at_pauses,
)
from dynairl.data.sheet import Sheet
from dynairl.data.sources import Sources, read_sheet, read_table
from dynairl.data.timeline import NO_SIDE, Kind, Timeline, resolve_outcomes
from dynairl.data.trials import IGNORED, Trials, read_outcome_table
from dynairl.errors import InputError, check_number

_NAMES = {
    kind.name.lower() + suffix: (kind, side)
    for kind in Kind
    for side, suffix in ((NO_SIDE, ""), (0, "_left"), (1, "_right"))
    if side == NO_SIDE or Kind.LICK <= kind <= Kind.OMISSION
}
_LAYOUT = Layout(
    (("time", "event"), ("lick",), ("lick_left", "lick_right")),
    frozenset({"event"}),
    frozenset(_NAMES),
    {"go_cue": ("cue",)},
)
_RESPONSE_WINDOW_SECONDS = 2.0
_MIN_EVENTS_TO_CHECK_UNIT = 50
_MAX_MEDIAN_INTERVAL_SECONDS = 30.0
_MIN_MEDIAN_LICK_INTERVAL_SECONDS = 0.01
_MAX_REPEAT_SHARE = 0.1


@dataclass(frozen=True, repr=False, kw_only=True)
class Events(Recording):
    """Events at one spout or two. If they came `binned`, one row to a bin, their times count bins of `spacing`."""

    timeline: Timeline
    spouts: int
    binned: bool
    spacing: float | None
    trial_table_paths: tuple[Path, ...]

    @property
    def input_paths(self) -> tuple[Path, ...]:
        return (*super().input_paths, *self.trial_table_paths)

    def _check_time_unit(self, bin: float) -> None:
        """Refuse times in frames or milliseconds, which are whole numbers or far apart, and in minutes."""
        times = self.timeline.time
        if len(times) < _MIN_EVENTS_TO_CHECK_UNIT:
            return
        median_interval = np.median(np.abs(np.diff(times)))
        is_whole = bin < 0.5 and not np.any(times % 1)
        if is_whole or median_interval > max(_MAX_MEDIAN_INTERVAL_SECONDS, 10 * bin):
            evidence = "all are whole numbers" if is_whole else f"their median interval is {median_interval:g}"
            raise InputError(
                f"{self.rows.table.name}: event times must be in seconds, but {evidence}: convert frames or "
                f"milliseconds to seconds or, if they are seconds, pass --bin {max(1, median_interval / 10):g}"
            )
        lick_intervals = np.abs(np.diff(times[self.timeline.kind == Kind.LICK]))
        if len(lick_intervals) >= _MIN_EVENTS_TO_CHECK_UNIT:
            median_interval = np.median(lick_intervals)
            if median_interval < min(_MIN_MEDIAN_LICK_INTERVAL_SECONDS, bin):
                raise InputError(
                    f"{self.rows.table.name}: event times must be in seconds, but the median interval between licks "
                    f"is {median_interval:g}: convert minutes to seconds, or list only the onset of each contact"
                )

    def timed(self, bin: float) -> tuple[Timeline, dict[str, int]]:
        """The events in seconds, each outcome with the side that it credits; and notes of what was decided."""
        check_bin_width(self.rows, self.spacing, bin)
        line = self.timeline
        if self.binned:
            line = line._replace(time=line.time * bin)
        else:
            self._check_time_unit(bin)
        response_window = self.options["response_window"] if self.options["trials"] is None else None
        return resolve_outcomes(line, self.rows, response_window, self.binned)


def _split_unobserved_time(rows: Rows, intervals: Float[np.ndarray, " row"], kind: Int[np.ndarray, " row"]) -> Rows:
    """Start a segment where a recording resumes after its `end`, and at a pause that no `start` and `end` enclose."""
    is_start = kind == Kind.START
    if not is_start.any():
        return split_at_pauses(rows, intervals)
    is_end = kind == Kind.END
    rows = rows.split_segments(is_start & np.append(False, is_end[:-1]))
    first_rows = np.flatnonzero(rows.segment_starts)
    is_enclosed = np.logical_or.reduceat(is_start, first_rows) & np.logical_or.reduceat(is_end, first_rows)
    return split_at_pauses(rows, np.where(is_enclosed[rows.segment[rows.order]], np.nan, intervals))


def _read_timed_events(rows: Rows) -> tuple[Rows, Timeline]:
    table = rows.table
    times = table.numbers("time")
    rows.ids.update(time=times, event=table.labels("event"))
    name_codes = {name: code for code, name in enumerate(_NAMES)}
    known_kinds = ", ".join(kind.name.lower() for kind in Kind)
    code = table.codes(
        "event",
        lambda label: name_codes.get(plain_name(label)),
        f"is not one of {known_kinds} (with _left or _right for two spouts)",
    )
    intervals = compute_intervals(rows, times)
    check_restarts(rows, "time", intervals < 0)
    is_tied = intervals == 0
    is_repeat = np.zeros(len(table), bool)
    if is_tied.any():
        is_tied = rows.restore_input_order(is_tied | np.roll(is_tied, -1))
        is_repeat[is_tied] = pd.DataFrame({0: rows.session[is_tied], 1: times[is_tied], 2: code[is_tied]}).duplicated()
        # A few repeats are a sensor's bounces, with rounded times. Many are a copy, or a clock too coarse to use.
        is_frequent = rows.sum_by_subject(is_repeat[rows.order]) > _MAX_REPEAT_SHARE * rows.count_rows_by_subject()
        is_refused = is_repeat & is_frequent[rows.subject_of_session[rows.session]]
        table.refuse(is_refused, "event", "is listed twice at this time, as many are: remove the copies")
        table.notes["events listed twice at one time, counted once"] = int(is_repeat.sum())
    kind, side = (column[code] for column in np.array(list(_NAMES.values()), np.int8).T)
    is_sideless_lick = (kind == Kind.LICK.value) & (side == NO_SIDE)
    table.refuse(is_sideless_lick & np.any(side != NO_SIDE), "event", "names no side, though other events do")
    rows = _split_unobserved_time(rows, intervals, kind[rows.order])
    line = Timeline(rows.segment, times, kind, side).only(rows.order)
    return rows, line.only(~is_repeat[rows.order]) if is_repeat.any() else line


def _read_binned_events(rows: Rows) -> tuple[Rows, Timeline, float | None]:
    """Also gives the spacing of the rows. A gap in their times starts a segment."""
    table = rows.table
    spacing = None
    if "time" in table:
        rows.ids["time"] = table.numbers("time")
        intervals = compute_intervals(rows, rows.ids["time"])
        check_restarts(rows, "time", intervals < 0)
        spacing = read_bin_width(rows, "time", intervals)
        rows = rows.split_segments(intervals > 1.5 * (spacing or np.inf))
    bin_index = rows.get_indices_in_segment()
    marks = {"start": bin_index == 0, "end": bin_index == np.bincount(rows.segment)[rows.segment] - 1}
    parts = []
    for name, (kind, side) in _NAMES.items():
        if name not in marks and name not in table:
            continue
        counts = marks[name] if name in marks else table.numbers(name)
        table.check_counts(name, counts)
        limits.check_rows(counts.sum(), f"counting the {name} events of {table.name}")
        row = np.repeat(np.arange(len(table)), counts.astype(int))
        parts.append(
            (rows.segment[row], bin_index[row].astype(float), np.full(len(row), kind), np.full(len(row), side))
        )
    return rows, Timeline(*map(np.concatenate, zip(*parts, strict=True))), spacing


def _find_segments(rows: Rows, session: Int[np.ndarray, " event"], times: Float[np.ndarray, " event"]) -> np.ndarray:
    """The segment of its session in which each time falls, or else the session's first."""
    session_of_segment = rows.session[rows.order][rows.segment_starts]
    start_times = rows.ids["time"][rows.order][rows.segment_starts]
    segment = np.searchsorted(session_of_segment, session)
    for later_segment in np.flatnonzero(~first_of_runs(session_of_segment)):
        segment[(session == session_of_segment[later_segment]) & (times >= start_times[later_segment])] = later_segment
    return segment


def _with_trial_outcomes(line: Timeline, rows: Rows, trials: Trials) -> Timeline:
    """Replace rewards and omissions by those of a trial table, which knows which water was earned."""
    has_choice = trials.values["choice"] != IGNORED
    session_codes = {name: code for code, name in enumerate(rows.names)}
    absent_sessions = set(session_codes) - set(trials.rows.names)
    if absent_sessions:
        raise InputError(f"{trials.rows.table.name} has no trials of session {'/'.join(min(absent_sessions))!r}")
    session = np.array([session_codes.get(name, -1) for name in trials.rows.names])[trials.rows.session]
    times = trials.rows.table.numbers("outcome_time", has_choice)
    kind = np.where(trials.values["reward"] > 0, Kind.REWARD, Kind.OMISSION)
    side = trials.values["choice"] if np.any(line.side != NO_SIDE) else np.full(len(has_choice), NO_SIDE)
    outcomes = Timeline(_find_segments(rows, session, times), times, kind, side).only(has_choice & (session >= 0))
    return line.only(~np.isin(line.kind, (Kind.REWARD, Kind.OMISSION, Kind.FREE_WATER))).plus(outcomes)


def _read_event_file(path: Path, layout: Layout) -> Sheet:
    return read_nwb_events(path) if is_nwb_path(path) else read_sheet(path, layout)


def read_events(
    sources: Sources,
    *,
    trials: Sources | Trials | None = None,
    response_window: float = _RESPONSE_WINDOW_SECONDS,
    columns: Mapping[str, str] | None = None,
    ignore_columns: str | Sequence[str] | None = None,
    files: str = "sessions",
) -> Events:
    """Read a table of `time` and `event`, one with a row per bin and a column per event, or an NWB file.

    Args:
        sources: A file, a data frame, a mapping of arrays or a pynapple object, or a list of those.
        trials: A trial table with `outcome_time`, whose outcomes replace those among the events.
        response_window: Where neither has omissions, the first lick within so many seconds of a cue is one,
            unless a reward comes before the next cue.
        columns: The header that holds a column, by the column's name.
        ignore_columns: Headers of columns that mark no subject or session.
        files: Whether several sources are "sessions" or "subjects".
    """
    check_number("response_window", response_window, 0, ends="(]")
    layout = _LAYOUT.declaring(columns, ignore_columns)
    table = read_table(sources, layout, files, _read_event_file)
    is_binned = not ("event" in table and "time" in table)
    spacing = None
    if is_binned:
        rows, line, spacing = _read_binned_events(group_rows(table))
    else:
        rows, line = _read_timed_events(group_rows(table))
    line = line.sorted()
    options = {
        "trials": None if trials is None else True,
        "response_window": response_window,
        "columns": columns,
        "ignore_columns": sorted(layout.ignored),
        "files": files,
    }
    events = Events(
        rows,
        line._asdict(),
        options,
        timeline=line,
        spouts=2 if "lick_left" in table or np.any(line.side != NO_SIDE) else 1,
        binned=is_binned,
        spacing=spacing,
        trial_table_paths=(),
    )
    return events if trials is None else _apply_trial_table(events, trials)


def _apply_trial_table(events: Events, source: Sources | Trials) -> Events:
    if events.binned:
        raise InputError(f"a trial table needs timed events, but {events.rows.table.name} has one row per bin")
    trials = source if isinstance(source, Trials) else read_outcome_table(source)
    line = _with_trial_outcomes(events.timeline, events.rows, trials)
    is_window_given = events.options["response_window"] != _RESPONSE_WINDOW_SECONDS
    return replace(
        events,
        timeline=line,
        values=line._asdict(),
        notes={name: count for name, count in trials.notes.items() if "free water" in name},
        unused_options=("--response-window has no effect with --trials, which lists the omissions",) * is_window_given,
        trial_table_paths=trials.input_paths,
    )
