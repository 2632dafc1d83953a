"""Assign tracked positions to a maze's locations, without flicker at borders and without crossing walls."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from dynairl.data.counting import pair_keys
from dynairl.data.graphs import Graph
from dynairl.data.recording import first_of_runs
from dynairl.data.samples import MISSING
from dynairl.errors import InputError, finite_array

Points = Float[np.ndarray, "point 2"]
# A frame's evidence for a location is how deep inside its cell it lies, in spacings. A change of location must be
# worth a price that jitter on a border is not, and that grows with the tracking's noise. Skipping an edge costs more.
_CHANGE_PRICES, _PRICE_PER_VARIANCE, _SKIP_PRICE = (0.01, 0.2), 50, 0.2
# How many glitches in a row can be passed over, and the distance in edges past which all jumps are alike.
_REACH, _FAR = 8, 6


class Floor(NamedTuple):
    """What a reader needs to know of a maze. `exit` is the label that means that the animal left."""

    locations: Sequence[str]
    actions: Sequence[str]
    edges: Int[np.ndarray, "edge 2"]
    coordinates: Float[np.ndarray, "location 2"] | None
    tiled: bool
    exit: str | None


def to_maze_units(xy: Points, pixels: Any, arena: Any, coordinates: Points, spacing: float) -> Points:
    """Map positions by `pixels`, rows of (pixel x, pixel y, maze x, maze y), or by the maze's box in the image."""
    if arena is not None:
        if pixels is not None or (box := finite_array("arena", arena)).shape != (4,):
            raise InputError(f"arena must be LEFT,TOP,RIGHT,BOTTOM in pixels, without --pixels; not {arena!r}")
        pixels = np.hstack(
            [box.reshape(2, 2), [coordinates.min(axis=0) - spacing / 2, coordinates.max(axis=0) + spacing / 2]]
        )
    if pixels is None:
        return xy
    points = finite_array("pixels", pixels)
    if points.ndim == 2 and points.shape[1] == 4 and len(points) > 1:
        source, target = points[:, :2] - points[:, :2].mean(axis=0), points[:, 2:]
        if len(points) == 2 and source.all():
            return (xy - points[0, :2]) * (target[1] - target[0]) / (source[1] - source[0]) + target[0]
        if np.linalg.matrix_rank(source) == 2:
            matrix = np.linalg.lstsq(source, target - target.mean(axis=0))[0]
            return (xy - points[:, :2].mean(axis=0)) @ matrix + target.mean(axis=0)
    raise InputError(
        "pixels must pair image with maze points: two that differ in both x and y, or three not in a line; not "
        f"{points.tolist()}"
    )


def _hops(edges: Int[np.ndarray, "edge 2"], size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The number of edges between pairs of locations, up to `_FAR`."""
    graph = Graph(np.concatenate([edges, edges[:, ::-1]]), size)
    keys, inverse = np.unique(pair_keys(first, second), return_inverse=True)
    source, target = np.divmod(keys, 1 << 32)
    starts, found = np.flatnonzero(first_of_runs(source)), np.empty(len(keys))
    for begin, end in zip(starts, [*starts[1:], len(keys)], strict=True):
        found[begin:end] = graph.distances(source[begin], _FAR)[target[begin:end]]
    return np.minimum(found, _FAR)[inverse].reshape(first.shape)


def _change_price(xy: Points, tiled: bool) -> float:
    """In an open arena, where borders lie everywhere, it is always the highest."""
    bends = np.abs(np.diff(xy, 2, axis=0))
    bends = bends[np.isfinite(bends).all(axis=1)]
    # The median size of a second difference of white noise is 1.65 SDs.
    noise = np.median(bends, axis=0).max() / 1.65 if len(bends) else 0
    return _CHANGE_PRICES[1] if tiled else float(np.clip(_PRICE_PER_VARIANCE * noise**2, *_CHANGE_PRICES))


def _believable(
    location: np.ndarray, evidence: np.ndarray, stretch: np.ndarray, edges: np.ndarray, size: int, change: np.ndarray
) -> Bool[np.ndarray, " run"]:
    """The runs to keep: those that hold the most evidence, less the prices of the path through them."""
    earlier = np.maximum(np.arange(len(location))[:, None] - np.arange(1, _REACH + 1), 0)
    hops = _hops(edges, size, location[earlier], np.broadcast_to(location[:, None], earlier.shape))
    prices = change[:, None] * (hops > 0) + _SKIP_PRICE * np.maximum(hops - 1, 0)
    prices = np.where(stretch[earlier] == stretch[:, None], prices, 0).tolist()
    best, source = [0.0] * _REACH, []
    for held, price in zip(evidence.tolist(), prices, strict=True):
        score, back = max((best[-1 - back] - price[back], -back) for back in range(_REACH))
        best.append(score + held)
        source.append(len(source) - 1 + back)
    keep, run = np.zeros(len(location), bool), len(location) - 1 - int(np.argmax(best[: -_REACH - 1 : -1]))
    while run >= 0:
        keep[run], run = True, source[run]
    return keep


def spacing_of(coordinates: Points, edges: Int[np.ndarray, "edge 2"]) -> float:
    """The length of a short edge."""
    lengths = np.linalg.norm(np.diff(coordinates[edges], axis=1), axis=-1)
    return float(np.quantile(lengths[lengths > 0], 0.25)) if lengths.any() else 1.0


def assign(
    xy: Points,
    starts: Bool[np.ndarray, " point"],
    frame_counts: Int[np.ndarray, " point"],
    subject: Int[np.ndarray, " point"],
    floor: Floor,
    max_gap: int,
) -> tuple[np.ndarray, dict[str, int]]:
    """The location last entered at each point, and notes.

    A point that is NaN stands for `frame_counts` lost frames; after over `max_gap`, the location is lost too.
    """
    from scipy.spatial import KDTree

    coordinates = floor.coordinates
    assert coordinates is not None
    edges = floor.edges
    index, spacing, tracked = np.arange(len(xy)), spacing_of(coordinates, edges), ~np.isnan(xy).any(axis=1)
    outside = np.any((xy < coordinates.min(axis=0) - spacing) | (xy > coordinates.max(axis=0) + spacing), axis=1)
    seen, depth, nearest = tracked & ~outside, np.zeros(len(xy)), np.zeros(len(xy), int)
    distance, nearest[seen] = KDTree(coordinates).query(xy[seen], p=np.inf)
    depth[seen] = 0.5 - distance / spacing
    inside = np.flatnonzero(depth > 0)
    if not len(inside) or 2 * outside.sum() > tracked.sum():
        span = "none is tracked"
        if tracked.any():
            (left, top), (right, bottom) = np.nanmin(xy, axis=0), np.nanmax(xy, axis=0)
            span = f"x {left:g} to {right:g}, y {top:g} to {bottom:g}"
        raise InputError(
            f"most positions lie outside the maze ({span}): map them onto it with --arena or --pixels, or lower "
            "--confidence"
        )
    gap = np.cumsum(first_of_runs(seen) | starts)
    lost = ~seen & (np.bincount(gap, frame_counts)[gap] > max_gap)
    stretch = np.cumsum(starts | first_of_runs(lost))
    arrivals = first_of_runs(pair_keys(stretch[inside], nearest[inside]))
    entries, frames = inside[arrivals], np.diff(np.append(np.flatnonzero(arrivals), len(inside)))
    # Each subject's own noise sets its price, so that another's tracking changes nothing.
    xy_by_subject = np.split(xy / spacing, np.flatnonzero(first_of_runs(subject))[1:])
    change_prices = np.array([_change_price(subject_xy, floor.tiled) for subject_xy in xy_by_subject])
    keep = _believable(
        nearest[entries],
        np.add.reduceat(depth[inside], np.flatnonzero(arrivals)),
        stretch[entries],
        edges,
        len(coordinates),
        change_prices[subject[entries]],
    )
    kept = entries[keep]
    last = np.searchsorted(kept, index, side="right") - 1
    before, after, session = kept[np.maximum(last, 0)], kept[np.minimum(last + 1, len(kept) - 1)], np.cumsum(starts)
    # An animal that turns up where it was lost is taken to have stayed there, however long the gap.
    stayed = (after > index) & (nearest[after] == nearest[before]) & (session[after] == session[before])
    known = (last >= 0) & ((stretch[before] == stretch) | stayed)
    notes = {
        "frames outside the maze": int(outside.sum()),
        "frames in no open cell, as with a wrong arena or walls": int(np.sum(seen & (depth < 0))) * floor.tiled,
        "lost frames bridged": int(frame_counts[~seen & known].sum()),
        "frames passed over as flicker or as jumps through a wall": int(frames[~keep].sum()),
    }
    return np.where(known, nearest[before], MISSING).astype(np.int32), notes
