"""Positions from DeepLabCut, SLEAP and NWB files, and visits from the labyrinth authors' own files."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynairl.data import limits
from dynairl.data.body_parts import choose_body_part
from dynairl.data.layout import Layout
from dynairl.data.nwb import read_nwb_positions
from dynairl.data.nwb_files import is_nwb_path
from dynairl.data.pickles import unpickle_arrays
from dynairl.data.sheet import Sheet, get_file_name, import_optional_module, read_bytes
from dynairl.data.sleap_files import read_sleap_file
from dynairl.data.sources import read_sheet
from dynairl.errors import InputError

_LABYRINTH_FRAME_RATE, _LABYRINTH_EXIT = 30, 127
_SLEAP_CSV_COLUMNS = ("frame_idx", "instance.score")


class _Trajectory:
    """Stands in for the authors' class `Traj`, of which only the fields are wanted."""

    no: Any
    fr: Any


def _read_trajectory(path: Path) -> Sheet:
    content = read_bytes(path)
    try:
        found = unpickle_arrays(content, {"Traj": _Trajectory})
        bouts = [np.asarray(visits, np.int64).reshape(-1, 2) for visits in found.no]
        (node, frame) = np.concatenate(bouts).T
        session = np.repeat(np.arange(len(bouts)), [len(bout) for bout in bouts])
        frame = frame + np.asarray(found.fr, np.int64)[session, 0]
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"cannot read {path} as a labyrinth trajectory: {error}") from None
    if not any(np.sum(bout[:, 0] != _LABYRINTH_EXIT) > 1 for bout in bouts):
        empty = sum(np.all(bout[:, 0] == _LABYRINTH_EXIT) for bout in bouts)
        raise InputError(
            f"{path} has no move to fit: this animal hardly entered the maze, and {empty} of its {len(bouts)} "
            "bouts hold only the exit"
        )
    columns = {"session": session, "location": node, "frame": frame, "time": frame / _LABYRINTH_FRAME_RATE}
    return Sheet(str(path), pd.DataFrame({"subject": get_file_name(path.name).removesuffix("-tf")} | columns))


def _positions(path: Path, parts: dict[str, dict[str, Any]], body_part: str | None, frames: Any) -> pd.DataFrame:
    own = parts[choose_body_part(path, list(parts), body_part)]
    return pd.DataFrame({"frame": frames} | {name: own[name] for name in ("x", "y", "likelihood") if name in own})


def _by_part(labels: Any, columns: Any) -> dict[str, dict[str, Any]]:
    """DeepLabCut's columns, labelled (scorer, [individual,] part, coordinate)."""
    parts: dict[str, dict[str, Any]] = {}
    for (_, *names, coordinate), column in zip(labels, columns, strict=True):
        parts.setdefault("/".join(map(str, names)), {})[coordinate] = column
    return parts


def _read_deeplabcut_text(path: Path, sheet: Sheet, body_part: str | None) -> Sheet:
    above = [row for row in sheet.above if row and row[0] in ("individuals", "bodyparts")]
    header = list(sheet.frame.columns)
    if not above or any(len(row) != len(header) for row in above):
        raise InputError(f"{path} has DeepLabCut's coords row, but no bodyparts row of the same length above it")
    labels = list(zip(header, *above, header, strict=True))[1:]
    columns = [sheet.frame.iloc[:, index] for index in range(len(header))]
    frame = _positions(path, _by_part(labels, columns[1:]), body_part, columns[0])
    return replace(sheet, frame=frame, has_body_parts=True)


def _read_deeplabcut_group(path: Path, group: Any, body_part: str | None) -> pd.DataFrame:
    # pandas would run any pickle in the file's attributes, so its two layouts are read directly.
    if "table" in group:
        labels = unpickle_arrays(group["table"].attrs["values_block_0_kind"])
        values, frames = group["table"]["values_block_0"], group["table"]["index"]
    else:
        levels = range(int(group.attrs["block0_items_nlevels"]))
        names = [group[f"block0_items_level{k}"][:].astype(str)[group[f"block0_items_label{k}"][:]] for k in levels]
        labels, values, frames = list(zip(*names, strict=True)), group["block0_values"][:], group["axis1"][:]
    return _positions(path, _by_part(labels, values.T), body_part, frames)


def _read_hdf5(path: Path, body_part: str | None) -> Sheet:
    h5py = import_optional_module("h5py", path)
    try:
        with h5py.File(path, "r") as file:
            sizes: list[int] = []
            file.visititems(lambda _, item: sizes.append(getattr(item, "nbytes", 0)))
            limits.check_bytes(sum(sizes), path)
            # DeepLabCut also uses the key `tracks`, but for a group.
            if not isinstance(file.get("tracks"), h5py.Dataset):
                frame = _read_deeplabcut_group(path, file[next(iter(file))], body_part)
                return Sheet(str(path), frame, lambda row: f"frame {row}", has_body_parts=True)
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, StopIteration, pickle.UnpicklingError) as error:
        raise InputError(f"cannot read {path} as a DeepLabCut or SLEAP analysis file: {error}") from None
    return read_sleap_file(path, body_part)


def read_path_file(path: Path, layout: Layout, body_part: str | None) -> Sheet:
    """Any file of locations or positions."""
    if path.name.endswith("-tf"):
        return _read_trajectory(path)
    if path.suffix.lower() in (".h5", ".hdf5"):
        return _read_hdf5(path, body_part)
    if path.suffix.lower() == ".slp":
        return read_sleap_file(path, body_part)
    if is_nwb_path(path):
        return read_nwb_positions(path, body_part)
    sheet = read_sheet(path, replace(layout, needs=(*layout.needs, _SLEAP_CSV_COLUMNS)))
    if not layout.fits(list(sheet.frame.columns)):
        return read_sleap_file(path, body_part)
    return _read_deeplabcut_text(path, sheet, body_part) if sheet.frame.columns[0] == "coords" else sheet
