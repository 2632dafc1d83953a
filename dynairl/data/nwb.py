"""Trial tables and positions from NWB files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynairl.data.body_parts import choose_body_part
from dynairl.data.nwb_files import open_nwb
from dynairl.data.sheet import Sheet, get_file_name, import_optional_module
from dynairl.data.table import EPOCH_COLUMN
from dynairl.errors import InputError

_ALLEN_NO_RESPONSE = 2
_OUTCOME_TIME_NAMES = ("reward_outcome_time", "reward_consumption_start_time", "feedback_time", "reward_time")
# NWB keeps gaze and heading in spatial series too.
_NON_POSITION_CONTAINERS = ("EyeTracking", "CompassDirection")


def get_nwb_labels(path: Path, file: Any) -> dict[str, str]:
    """The session and, if the file names one, the subject."""
    session = get_file_name(path.absolute().stem).removesuffix(".nwb")
    subject = getattr(file.subject, "subject_id", None)
    return {"session": session} | ({"subject": str(subject)} if subject else {})


def create_nwb_sheet(
    path: Path, file: Any, frame: pd.DataFrame, row_name: str, notes: Mapping[str, int] | None = None
) -> Sheet:
    """A frame of times or of trials with the file's labels, and without the rows in its `invalid_times`."""
    labels = {name: label for name, label in get_nwb_labels(path, file).items() if name not in frame}
    frame = frame.reset_index(drop=True).assign(**labels)
    notes = dict(notes or {})
    if file.invalid_times is not None and len(file.invalid_times):
        invalid_starts = np.sort(file.invalid_times["start_time"].data[:])
        invalid_stops = np.sort(file.invalid_times["stop_time"].data[:])
        start_name, stop_name = ("start_time", "stop_time") if row_name == "trial" else ("time", "time")
        begun_count = np.searchsorted(invalid_starts, frame[stop_name].fillna(frame[start_name]))
        ended_count = np.searchsorted(invalid_stops, frame[start_name], side="right")
        is_invalid = begun_count > ended_count
        frame = frame.assign(**{EPOCH_COLUMN: ended_count})[~is_invalid]
        notes["rows left out, in the file's invalid_times"] = int(is_invalid.sum())
    return Sheet(str(path), frame, lambda row: f"{row_name} {row}", notes=notes)


def read_scalar_columns(table: Any) -> pd.DataFrame:
    """The columns of a dynamic table that hold one number or label in each row."""
    columns = {}
    for name in table.colnames:
        is_ragged = hasattr(table[name], "target")
        values = None if name == "timeseries" or is_ragged else np.asarray(table[name].data[:])
        if values is not None and values.ndim == 1 and values.dtype.names is None:
            columns[name] = values.astype(str) if values.dtype.kind == "S" else values
    return pd.DataFrame(columns)


def read_trial_frame(path: Path, file: Any) -> pd.DataFrame:
    """The trial table, with Allen's dynamic-foraging columns also given under our names."""
    if file.trials is None:
        raise InputError(f"{path} has no trial table")
    frame = read_scalar_columns(file.trials)
    if "trial" not in frame:
        frame.insert(0, "trial", file.trials.id[:])
    if {"animal_response", "rewarded_historyL", "rewarded_historyR"} <= set(frame):
        is_rewarded = frame["rewarded_historyL"].astype(bool) | frame["rewarded_historyR"].astype(bool)
        choice = frame["animal_response"].mask(frame["animal_response"] == _ALLEN_NO_RESPONSE)
        frame = frame.assign(choice=choice, reward=is_rewarded.astype(float))
        frame = frame.rename(columns={"goCue_start_time": "go_cue_time"})
    outcome_names = [name for name in _OUTCOME_TIME_NAMES if name in frame]
    if outcome_names and "outcome_time" not in frame:
        frame = frame.rename(columns={outcome_names[0]: "outcome_time"})
    return frame


def read_nwb_trials(path: Path) -> Sheet:
    with open_nwb(path) as file:
        return create_nwb_sheet(path, file, read_trial_frame(path, file), "trial")


def _get_qualified_name(container: Any, depth: int) -> str:
    """A container's name after those of its parents, `depth` names in all."""
    names = []
    while len(names) < depth and container.parent is not None:
        # sleap-io names an animal's container `track=NAME`.
        names.insert(0, container.name.removeprefix("track="))
        container = container.parent
    return "/".join(names)


def _list_spatial_series(path: Path, file: Any) -> dict[str, Any]:
    """Each series of at least two coordinates, as `CONTAINER/NAME`, with more containers where those clash."""
    series_class = import_optional_module("pynwb.behavior", path).SpatialSeries
    all_series = [each for each in file.objects.values() if isinstance(each, series_class)]
    all_series = [each for each in all_series if len(each.data.shape) == 2 and each.data.shape[1] >= 2]
    name_counts = Counter(_get_qualified_name(series, 2) for series in all_series)
    by_name = {}
    for series in all_series:
        is_unique = name_counts[_get_qualified_name(series, 2)] == 1
        by_name[_get_qualified_name(series, 2 if is_unique else 100)] = series
    return dict(sorted(by_name.items()))


def read_nwb_positions(path: Path, body_part: str | None) -> Sheet:
    with open_nwb(path) as file:
        all_series = _list_spatial_series(path, file)
        positions = [
            name for name, each in all_series.items() if type(each.parent).__name__ not in _NON_POSITION_CONTAINERS
        ]
        names = list(all_series) if positions or body_part else []
        series = all_series[choose_body_part(path, names, body_part, positions)]
        xy = series.data[:, :2] * series.conversion + series.offset
        frame = pd.DataFrame({"time": np.asarray(series.get_timestamps()[:]), "x": xy[:, 0], "y": xy[:, 1]})
        if getattr(series, "confidence", None) is not None:
            frame["confidence"] = series.confidence[:]
        return replace(create_nwb_sheet(path, file, frame, "sample"), has_body_parts=True)
