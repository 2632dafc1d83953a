"""Cues, licks and outcomes from NWB files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from pandas.api.types import is_numeric_dtype

from dynairl.data.nwb import create_nwb_sheet, read_scalar_columns, read_trial_frame
from dynairl.data.nwb_files import open_nwb
from dynairl.data.sheet import Sheet
from dynairl.data.trials import IGNORED, read_outcome_table
from dynairl.errors import InputError

Times = Float[np.ndarray, " event"]
_SIDE_SUFFIXES = ("_left", "_right")
# Words that make a name that of something measured about an event, or of its end.
_NON_ONSET_WORD = re.compile("rate|offsets?|off|out|end|stop|duration|bouts?|probability|position|retracted")
_MIN_REGULAR_SHARE = 0.9


def _parse_event_name(*names: str) -> str | None:
    """The event that names such as `LeftLicks` or `reward_delivery_time` stand for, if it is a lick or a reward."""
    words = [word.lower() for name in names for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    if any(map(_NON_ONSET_WORD.fullmatch, words)):
        return None
    sides = [side for side in ("left", "right") if side[0] in words or any(word.startswith(side) for word in words)]
    suffix = f"_{sides[0]}" if len(sides) == 1 else ""
    for kind in ("reward", "lick"):
        if any(re.match(f"(left|right)?{kind}", word) for word in words):
            return kind + suffix
    return None


def _find_onsets(path: Path, series: Any) -> Times:
    """The times of the events in a series: all its time stamps, or those at which its value rises."""
    times = np.asarray(series.get_timestamps()[:], float)
    values = np.asarray(series.data[:])
    if values.dtype.kind not in "biuf" or len(values) != len(times) or not len(times):
        return times
    if values.size != len(values):
        raise InputError(f"{path}: the series {series.name!r} has several channels: save its events as a table")
    values = np.nan_to_num(values.ravel().astype(float))
    # An IntervalSeries marks each start by a positive value and each stop by a negative one.
    if type(series).__name__ == "IntervalSeries":
        return times[values > 0]
    intervals = np.diff(times)
    is_even = len(times) > 2 and np.mean(np.isclose(intervals, np.median(intervals), 0.2)) >= _MIN_REGULAR_SHARE
    is_sampled = series.timestamps is None or is_even
    levels = np.unique(values)
    if len(levels) == 1:
        is_idle_sensor = series.timestamps is None or (is_sampled and levels[0] == 0)
        return times[:0] if is_idle_sensor else times
    is_high = values == levels[-1]
    alternates = np.all(is_high[1:] != is_high[:-1])
    if len(levels) == 2 and (alternates or (is_sampled and is_high.mean() <= 0.5)):
        return times[is_high & ~np.append(False, is_high[:-1])]
    # Irregular stamps with many positive values are events with a duration or a size.
    if not is_sampled and levels[0] > 0 and (len(levels) > 2 or "reward" in series.name.lower()):
        return times
    raise InputError(
        f"{path}: the series {series.name!r} holds neither events nor a sensor that rests at its lower level (it has "
        f"{len(levels):,} values from {levels[0]:g} to {levels[-1]:g}): save the onset times as a table of time,event"
    )


def _iterate_table_events(table: Any) -> Iterator[tuple[str | None, Times]]:
    """The events of an `EventsTable` or a `TimeIntervals`, named by the table and by its columns of labels."""
    frame = read_scalar_columns(table)
    time_name = "timestamp" if "timestamp" in frame else "start_time"
    label_names = [name for name in frame if not is_numeric_dtype(frame[name])]
    groups = frame.groupby(label_names, sort=False) if label_names else [((), frame)]
    for labels, group in groups:
        texts = [str(label) for label in labels]
        yield _parse_event_name(*texts) or _parse_event_name(table.name, *texts), group[time_name].to_numpy(float)


def _read_event_streams(path: Path, file: Any, kind: str) -> dict[str, Times]:
    """The times of each side's events of one `kind`, from series and tables."""
    streams: dict[str, dict[str, list[Times]]] = defaultdict(lambda: defaultdict(list))
    for container in file.objects.values():
        if hasattr(container, "get_timestamps"):
            parent_name = container.parent.name if container.parent.parent is not None else ""
            event = _parse_event_name(container.name) or _parse_event_name(parent_name, container.name)
            if event and event.startswith(kind):
                streams[event][container.name].append(_find_onsets(path, container))
        elif container is not file.trials and {"timestamp", "start_time"} & set(getattr(container, "colnames", ())):
            for event, times in _iterate_table_events(container):
                if event and event.startswith(kind):
                    streams[event][container.name].append(times)
    times_by_event = {}
    for event, sources in streams.items():
        candidates = {name: np.unique(np.concatenate(parts)) for name, parts in sources.items()}
        candidates = {name: times[np.isfinite(times)] for name, times in candidates.items() if np.isfinite(times).any()}
        if len({times.tobytes() for times in candidates.values()}) > 1:
            raise InputError(
                f"{path} has several series of {event} times ({', '.join(sorted(candidates))}): save the one that "
                "you want as a table of time,event"
            )
        times_by_event |= dict.fromkeys([event] if candidates else [], next(iter(candidates.values()), np.zeros(0)))
    # A series of all events only repeats those of the two sides.
    if len(times_by_event) == 3:
        del times_by_event[kind]
    return times_by_event


def _read_trial_outcomes(
    path: Path, trials: pd.DataFrame, licks: dict[str, Times]
) -> tuple[dict[str, Times], dict[str, int]]:
    """Rewards and omissions, at the trial table's times or else at each trial's first lick; and notes."""
    has_sides = "lick" not in licks
    if not has_sides:  # Any coding of a response will do at one spout.
        trials = trials.assign(choice=np.where(trials["choice"].isna() | (trials["choice"] == ""), np.nan, 0))
    try:
        outcomes = read_outcome_table(trials)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    choice = outcomes.values["choice"]
    lick_times = np.append(np.sort(np.concatenate(list(licks.values()))), np.inf)
    first_licks = lick_times[np.searchsorted(lick_times, trials["go_cue_time"]).clip(max=len(lick_times) - 1)]
    times = pd.Series(np.where(first_licks <= trials["stop_time"], first_licks, np.nan))
    times = (trials["outcome_time"].fillna(times) if "outcome_time" in trials else times).to_numpy(float)
    times_by_event = {}
    for arm, suffix in enumerate(_SIDE_SUFFIXES if has_sides else [""]):
        for kind, is_kind in (("reward", outcomes.values["reward"] > 0), ("omission", outcomes.values["reward"] <= 0)):
            times_by_event[kind + suffix] = times[(choice == arm) & is_kind]
    notes = {name: count for name, count in outcomes.notes.items() if "free water" in name}
    notes["outcomes left out, with no time and no lick in their trial"] = int(np.isnan(times[choice != IGNORED]).sum())
    return times_by_event, notes


def read_nwb_events(path: Path) -> Sheet:
    """Licks from the series and tables that are named so; cues and outcomes from the trial table, if it has them."""
    with open_nwb(path) as file:
        licks = _read_event_streams(path, file, "lick")
        if not licks:
            raise InputError(f"{path} holds no licks: no series or table with 'lick' in its name has an event")
        trials = pd.DataFrame() if file.trials is None else read_trial_frame(path, file)
        cues = {}
        if len(trials):
            trials["go_cue_time"] = trials.get("go_cue_time", trials["start_time"])
            cues = {"go_cue": trials["go_cue_time"].to_numpy(float)}
        if {"choice", "reward"} <= set(trials):
            outcomes, notes = _read_trial_outcomes(path, trials, licks)
        else:
            outcomes = _read_event_streams(path, file, "reward")
            notes = {}
        frames = [pd.DataFrame({"time": times, "event": name}) for name, times in (licks | cues | outcomes).items()]
        frame = pd.concat(frames).dropna().sort_values("time", kind="stable")
        return create_nwb_sheet(path, file, frame, "event", notes)
