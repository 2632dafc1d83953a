"""Latents on the recording's own clock: bouts of a state, and values at a user's time stamps."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from dynairl.data.cells import convert_to_seconds
from dynairl.data.recording import first_of_runs
from dynairl.errors import InputError, finite_array

_IDS = ["subject", "session"]


def _sort_by_segment(table: pd.DataFrame, segment: Int[np.ndarray, " row"]) -> tuple[pd.DataFrame, np.ndarray]:
    order = np.argsort(segment, kind="stable")
    return table.iloc[order].reset_index(drop=True), segment[order]


def _convert_stamps(times: Any) -> Float[np.ndarray, " stamp"]:
    """Seconds, from numbers, durations, dates or a pynapple object."""
    stamps = getattr(times, "t", times)
    stamps = pd.Series(stamps if isinstance(stamps, pd.Series | pd.Index) else np.ravel(stamps)).infer_objects()
    return finite_array("times", convert_to_seconds(stamps) if stamps.dtype.kind in "mM" else stamps)


def state_bouts(latents: pd.DataFrame, segment: Int[np.ndarray, " row"]) -> pd.DataFrame:
    """Each unbroken run of one state, up to the next one's first row: in seconds, or else in rows of its session."""
    table, segment = _sort_by_segment(latents, segment)
    session = table.groupby(_IDS, sort=False, observed=True).ngroup().to_numpy()
    index, state = np.arange(len(table)), table["state"].fillna(-1).to_numpy(int)
    timed = "time" in table
    clock = table["time"].to_numpy() if timed else index - np.searchsorted(session, session)
    first = np.flatnonzero(first_of_runs(state) | first_of_runs(segment))
    last = np.append(first[1:], len(table)) - 1
    goes_on = np.append(segment[1:] == segment[:-1], False)[last]
    stop = np.where(goes_on, clock[np.minimum(last + 1, len(table) - 1)], clock[last] + (not timed))
    bouts = table.loc[first, _IDS].assign(state=state[first], start=clock[first], stop=stop)
    return bouts[bouts["state"] >= 0].reset_index(drop=True)


def resample(
    latents: pd.DataFrame, segment: Int[np.ndarray, " row"], times: Any, subject: object = None, session: object = None
) -> pd.DataFrame:
    """At each of `times`, the latest row of its segment. Outside every segment the values are missing."""
    if "time" not in latents:
        raise InputError("these data have no times: add a time column, or give frame_rate when reading them")
    times = _convert_stamps(times)
    is_selected = latents["time"].notna().to_numpy()
    for name, label in zip(_IDS, (subject, session), strict=True):
        if label is not None:
            is_selected = is_selected & (latents[name] == str(label)).to_numpy()
    table, own = _sort_by_segment(latents[is_selected], segment[is_selected])
    if not len(table):
        raise InputError(f"there are no rows of subject {subject!r} and session {session!r}")
    order = np.argsort(table["time"].to_numpy(), kind="stable")
    clock, own = table["time"].to_numpy()[order], own[order]
    if first_of_runs(own).sum() > len(np.unique(own)):
        raise InputError("the sessions overlap in time, so their clocks differ: name a subject and a session")
    # A segment's last row lasts as long as a usual one.
    usual = np.median(gaps) if len(gaps := np.diff(clock)[np.diff(own) == 0]) else 0
    latest = np.searchsorted(clock, times, side="right") - 1
    inside = (latest >= 0) & (np.append(own[1:] == own[:-1], False)[latest] | (times <= clock[latest] + usual))
    found = table.reindex(np.where(inside, order[latest], -1)).reset_index(drop=True)
    for name in _IDS:
        if table[name].nunique() == 1:
            found[name] = found[name].fillna(table[name][0])
    return found.rename(columns={"time": "row_time"}).assign(time=times)
