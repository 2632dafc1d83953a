"""Positions from SLEAP's projects, analysis files and CSV exports, read by sleap-io."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynairl.data import limits
from dynairl.data.body_parts import choose_body_part
from dynairl.data.sheet import Sheet, import_optional_module
from dynairl.errors import InputError

# The axes of `tracks` (track, xy, node, frame) that each data set of scores has.
_SCORE_AXES = {"point_scores": (0, 2, 3), "instance_scores": (0, 3), "tracking_scores": (0, 3)}


def _load_analysis_file(sleap_io: Any, path: Path) -> Any:
    """sleap-io requires scores, which older analysis files lack, so those are added to a temporary copy."""
    h5py = import_optional_module("h5py", path)
    with h5py.File(path, "r") as file:
        absent_names = [name for name in _SCORE_AXES if name not in file]
    if not absent_names:
        return sleap_io.load_analysis_h5(str(path))
    with tempfile.TemporaryDirectory() as directory:
        copy = shutil.copyfile(path, Path(directory, "analysis.h5"))
        with h5py.File(copy, "r+") as file:
            for name in absent_names:
                shape = [file["tracks"].shape[axis] for axis in _SCORE_AXES[name]]
                file.create_dataset(name, shape, float, fillvalue=np.nan)
        return sleap_io.load_analysis_h5(str(copy))


def _load_labels(path: Path) -> Any:
    sleap_io = import_optional_module("sleap_io", path)
    # An absolute path can never be taken for a remote address.
    absolute_path = path.absolute()
    try:
        if path.suffix.lower() == ".slp":
            return sleap_io.load_slp(str(absolute_path), open_videos=False)
        if path.suffix.lower() in (".h5", ".hdf5"):
            return _load_analysis_file(sleap_io, absolute_path)
        return sleap_io.load_csv(str(absolute_path), video=sleap_io.Video("video.mp4", open_backend=False))
    except (OSError, KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"cannot read {path} as a SLEAP file: {error}") from None


def read_sleap_file(path: Path, body_part: str | None) -> Sheet:
    """One node of one track. Tracks that are never present together are fragments of one animal, and are joined."""
    labels = _load_labels(path)
    videos = list(dict.fromkeys(frame.video for frame in labels.labeled_frames))
    if len(videos) != 1:
        raise InputError(f"{path} has poses from {len(videos)} videos, and must have one: export each as a file")
    frame_count = 1 + max(frame.frame_idx for frame in labels.labeled_frames)
    limits.check_rows(frame_count, str(path))
    # A hand-corrected instance replaces the prediction that it was made from.
    instances = [
        (frame.frame_idx, instance)
        for frame in labels.labeled_frames
        for instance in (*frame.user_instances, *frame.unused_predictions)
    ]
    is_one_animal = len({frame_index for frame_index, _ in instances}) == len(instances)
    if not (labels.tracks or is_one_animal):
        raise InputError(f"{path} has several animals in a frame, but no tracks: run SLEAP's tracker on it")
    nodes = labels.skeleton.node_names
    joined_parts = {node: (None, index) for index, node in enumerate(nodes)} if is_one_animal else {}
    parts = {f"{track.name}/{node}": (track, index) for track in labels.tracks for index, node in enumerate(nodes)}
    parts = joined_parts | parts
    track, node_index = parts[choose_body_part(path, list(parts), body_part, list(joined_parts))]
    points = np.full((frame_count, 3), np.nan)
    for frame_index, instance in instances:
        point = instance.points[node_index]
        if (track is None or instance.track is track) and point["visible"]:
            points[frame_index] = (*point["xy"], point["score"] if "score" in point.dtype.names else np.nan)
    frame = pd.DataFrame(points, columns=["x", "y", "confidence"]).assign(frame=np.arange(frame_count))
    return Sheet(str(path), frame, lambda row: f"frame {row}", has_body_parts=True)
