"""Draw values on a maze."""

from functools import lru_cache
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba

from dynairl.data.positions import spacing_of
from dynairl.irl.maze import Maze
from dynairl.report.style import INK, PALE, short

_PIVOTS, _MOST_VECTOR_SHAPES, _MOST_NAMED, _CORRIDOR = 20, 2000, 20, 0.72
# The rasteriser overflows on a single line that is too long.
_MOST_JOINED = 10_000


@lru_cache(maxsize=4)
def positions(maze: Maze) -> Float[np.ndarray, "location 2"]:
    """The maze's coordinates, or a layout by scaling its distances from a few pivots."""
    if maze.coordinates is not None:
        return maze.coordinates
    distances = maze.world.distances(np.unique(np.linspace(0, len(maze.locations) - 1, _PIVOTS).astype(int)))
    squared = np.square(np.where(np.isfinite(distances), distances, distances[np.isfinite(distances)].max() + 1))
    centred = squared - squared.mean(axis=0) - squared.mean(axis=1, keepdims=True) + squared.mean()
    _, scales, directions = np.linalg.svd(centred, full_matrices=False)
    layout = np.pad(directions[:2].T * np.sqrt(scales[:2]), ((0, 0), (0, 2 - len(scales[:2]))))
    # Locations that the pivots cannot tell apart would hide each other.
    return layout + np.random.default_rng(0).normal(0, 0.015 * (np.ptp(layout) or 1), layout.shape)


def spacing(maze: Maze) -> float:
    """The length of a short edge."""
    return spacing_of(positions(maze), maze.edges)


def _corridors(
    segments: Float[np.ndarray, "segment 2 2"], shades: Float[np.ndarray, "segment 4"], **style: Any
) -> LineCollection:
    """Segments of one shade joined into broken lines, since a drawing's time and size go by its number of lines."""
    broken = np.pad(segments.astype(float), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    keys = np.column_stack([np.arange(len(segments)) // _MOST_JOINED, shades])
    distinct, line, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    lines = np.split(broken[np.argsort(line.ravel())].reshape(-1, 2), 3 * np.cumsum(counts)[:-1])
    return LineCollection(lines, colors=distinct[:, 1:], **style)


def draw_floor(maze: Maze, ax: Axes) -> float:
    """Draw the corridors and landmarks, and return the size in points that suits a location's marker."""
    xy, unit = positions(maze), spacing(maze)
    low, high = xy.min(axis=0) - 0.7 * unit, xy.max(axis=0) + 0.7 * unit
    ax.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), aspect="equal", anchor="W")
    ax.set_axis_off()
    inches = np.array(ax.get_position(original=True).size) * ax.figure.bbox.size / ax.figure.dpi
    size = min(72 * unit * np.min(inches / (high - low)), 40 if maze.tiled else 12)
    grey, many = np.tile(to_rgba("#ececec"), (len(maze.edges), 1)), len(xy) > _MOST_VECTOR_SHAPES
    ax.add_collection(
        _corridors(xy[maze.edges], grey, linewidths=_CORRIDOR * size, capstyle="projecting", rasterized=many, zorder=0)
    )
    if maze.coordinates is None and len(xy) <= _MOST_NAMED:
        for label, point in zip(maze.locations, xy, strict=True):
            ax.annotate(short(label), point, (0, 0.6 * size), textcoords="offset points", ha="center", size=7, zorder=6)
    for label, _ in maze.landmarks:
        ax.plot(
            *xy[maze.index(label)],
            "o",
            markersize=1.6 * size,
            markerfacecolor="none",
            color="#D55E00",
            zorder=5,
            clip_on=False,
        )
    return size


def draw_values(maze: Maze, values: Float[np.ndarray, " location"], ax: Axes, palette: str = "viridis") -> None:
    """Colour each location by its value, and grey where that is NaN. A bar beside the maze gives the scale."""
    xy, size, colours = positions(maze), draw_floor(maze, ax), matplotlib.colormaps[palette].with_extremes(bad=PALE)
    low, high = (np.nanmin(values), np.nanmax(values)) if np.isfinite(values).any() else (0, 1)
    shades = colours(np.ma.masked_invalid((values - low) / (high - low or 1)))
    if maze.tiled and np.array_equal(xy, np.abs(xy.round())) and np.prod(xy.max(axis=0) + 1) < 4 * len(xy) + 1000:
        image = np.zeros((*(xy.max(axis=0)[::-1].astype(int) + 1), 4))
        image[tuple(xy[:, ::-1].astype(int).T)] = shades
        ax.imshow(image, interpolation="none")
    else:
        # Each location colours its half of every corridor that leaves it.
        ends, many = maze.world.both_ways.T, len(xy) > _MOST_VECTOR_SHAPES
        halves = np.stack([xy[ends[:, 0]], xy[ends].mean(axis=1)], axis=1)
        ax.add_collection(_corridors(halves, shades[ends[:, 0]], linewidths=_CORRIDOR * size, rasterized=many))
        ax.scatter(*xy.T, s=(_CORRIDOR * size) ** 2, c=shades, marker="s", linewidths=0, rasterized=many, zorder=3)
    # A strip of squares is many times quicker to make than a colour bar with axes of its own.
    along = np.linspace(0, 1, 32)
    strip = np.stack([np.stack([along[:-1], along[1:] + 0.005], 1) * 0.5 + 0.25, np.full((31, 2), -0.07)], axis=-1)
    ax.add_collection(
        LineCollection(list(strip), colors=colours(along[:-1]), linewidths=6, transform=ax.transAxes, clip_on=False),
        autolim=False,
    )
    for x, value, side in (0.22, low, "right"), (0.78, high, "left"):
        ax.text(x, -0.07, f"{value:.2g}", transform=ax.transAxes, ha=side, va="center", color=INK, size=8)
