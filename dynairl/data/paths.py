"""Read paths through a maze, from locations or from tracked positions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Int

from dynairl.data import path_checks, path_clocks
from dynairl.data.cells import matcher
from dynairl.data.grouping import group_rows
from dynairl.data.layout import Layout
from dynairl.data.positions import Floor, Points, assign, spacing_of, to_maze_units
from dynairl.data.recording import Recording, Rows
from dynairl.data.samples import (
    EXIT,
    MISSING,
    FrameGaps,
    Samples,
    by_clock,
    by_row,
    by_visit,
    insert_absent_frames,
    without_first,
)
from dynairl.data.sources import Sources, read_table
from dynairl.data.table import Table
from dynairl.data.tracking_files import read_path_file
from dynairl.errors import InputError, check_count, check_number

_CONFIDENCE = 0.6
_MAX_GAP_FRAMES = 15
_LAYOUT = Layout(
    needs=(("location",), ("x", "y")),
    labels=frozenset({"location", "action"}),
    optional=frozenset({"time", "frame", "confidence"}),
    aliases={"location": ("node",), "confidence": ("likelihood",)},
    may_be_empty=frozenset({"location", "action", "x", "y", "confidence"}),
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Paths(Recording):
    """Paths through a maze. Steps join the `samples`; `positions`, if any, are the rows' in the maze's units."""

    samples: Samples
    locations: tuple[str, ...]
    actions: tuple[str, ...]
    positions: Points | None


def _read_positions(rows: Rows, floor: Floor, options: dict[str, Any]) -> tuple[Points, dict[str, int]]:
    """Each row's position in the maze's units, NaN where it was lost; and notes."""
    table = rows.table
    if floor.coordinates is None:
        raise InputError(f"{table.name} holds positions, but the maze has no coordinates: give them with --coordinates")
    raw_xy = table.matrix(["x", "y"], False)
    is_untracked = np.isnan(raw_xy).any(axis=1)
    is_unsure = np.zeros(len(table), bool)
    if "confidence" in table:
        is_unsure = (table.numbers("confidence", False) < options["confidence"]) & ~is_untracked
        raw_xy[is_unsure] = np.nan
    spacing = spacing_of(floor.coordinates, floor.edges)
    xy = to_maze_units(raw_xy, options["pixels"], options["arena"], floor.coordinates, spacing).copy()
    is_placeholder = path_checks.find_placeholder_positions(rows, raw_xy, xy / spacing, options["arena"])
    raw_xy[is_placeholder] = np.nan
    xy[is_placeholder] = np.nan
    if options["pixels"] is None:
        maze_box = [*(floor.coordinates.min(axis=0) - spacing / 2), *(floor.coordinates.max(axis=0) + spacing / 2)]
        path_checks.check_position_scale(rows, raw_xy, maze_box if options["arena"] is None else options["arena"])
    notes = {
        "frames not tracked": int(is_untracked.sum()),
        "frames below the confidence threshold": int(is_unsure.sum()),
        "frames at a placeholder such as (0, 0), taken as not tracked": int(is_placeholder.sum()),
    }
    return xy, notes


def _assign_locations(
    rows: Rows, xy: Points, gaps: FrameGaps, floor: Floor, max_gap: int
) -> tuple[Int[np.ndarray, " row"], Int[np.ndarray, " gap"], dict[str, int]]:
    """The location of each row and of each run of absent frames, and notes."""
    subject = rows.subject_of_session[rows.session[rows.order]]
    try:
        location, notes = assign(
            np.insert(xy[rows.order], gaps.indices, np.nan, axis=0),
            np.insert(rows.segment_starts, gaps.indices, False),
            np.insert(np.ones(len(xy), int), gaps.indices, gaps.frame_counts),
            np.insert(subject, gaps.indices, subject[gaps.indices]),
            floor,
            max_gap,
        )
    except InputError as error:
        raise InputError(f"{rows.table.name}: {error}") from None
    gap_points = gaps.indices + np.arange(len(gaps.indices))
    return rows.restore_input_order(np.delete(location, gap_points)), location[gap_points], notes


def _read_locations(table: Table, floor: Floor) -> Int[np.ndarray, " row"]:
    codes = {"": MISSING} | ({floor.exit: EXIT} if floor.exit else {})
    codes |= {name: index for index, name in enumerate(floor.locations)}
    return table.codes("location", matcher(codes), "is not in the maze" + ", or is walled off" * floor.tiled)


def _read_actions(table: Table, floor: Floor) -> Int[np.ndarray, " row"]:
    codes = {"": MISSING} | {name: index for index, name in enumerate(floor.actions)}
    return table.codes("action", matcher(codes), f"is not one of the maze's actions ({', '.join(floor.actions[:8])})")


def _list_unused_options(table: Table, options: dict[str, Any]) -> tuple[str, ...]:
    has_locations = "location" in table
    causes = {
        "arena": options["arena"] is not None and has_locations and "holds locations, not positions",
        "pixels": options["pixels"] is not None and has_locations and "holds locations, not positions",
        "confidence": options["confidence"] not in (0, _CONFIDENCE)
        and (has_locations or "confidence" not in table)
        and "has no positions with a confidence",
        "body-part": options["body_part"] is not None
        and not any(sheet.has_body_parts for sheet in table.sheets)
        and "names no body parts",
    }
    return tuple(f"--{name} has no effect: {table.name} {cause}" for name, cause in causes.items() if cause)


def read_paths(
    sources: Sources,
    maze: Any,
    *,
    step: float | None = None,
    skip: float = 0.0,
    frame_rate: float | None = None,
    body_part: str | None = None,
    confidence: float = _CONFIDENCE,
    max_gap: int = _MAX_GAP_FRAMES,
    arena: Sequence[float] | None = None,
    pixels: Any = None,
    columns: Mapping[str, str] | None = None,
    ignore_columns: str | Sequence[str] | None = None,
    files: str = "sessions",
) -> Paths:
    """Read paths through `maze`, from `location` labels or from `x`,`y` positions. See `docs/input.md`.

    Args:
        sources: A file, a data frame, a mapping of arrays or a pynapple object, or a list of those.
        maze: The maze that the labels or positions belong to.
        step: Take a step every so many seconds. By default, at every row of locations or every change of position.
        skip: Drop so many seconds from the start of each subject's recording.
        frame_rate: Frames a second, where there is no `time` column.
        body_part: Which tracked part to follow; "animal/part" if there are several animals.
        confidence: Positions with a lower confidence count as lost.
        max_gap: The most lost frames in a row across which a location is held.
        arena: The maze's outer (left, top, right, bottom) in the positions' units.
        pixels: Instead, rows of (pixel x, pixel y, maze x, maze y) that an affine map should join.
        columns: The header that holds a column, by the column's name.
        ignore_columns: Headers of columns that mark no subject or session.
        files: Whether several sources are "sessions" or "subjects".
    """
    options = {name: value for name, value in locals().items() if name not in ("sources", "maze")}
    if not isinstance(floor := getattr(maze, "floor", None), Floor):
        raise InputError(f"maze must come from labyrinth(), grid() or read_maze(), not be {maze!r}")
    check_number("skip", skip, 0)
    check_number("confidence", confidence)
    check_count("max_gap", max_gap, 0, 10**9)
    for name in ("step", "frame_rate"):
        if options[name] is not None:
            check_number(name, options[name], 0, ends="(]")
    layout = _LAYOUT.declaring(columns, ignore_columns)
    options["ignore_columns"] = sorted(layout.ignored)
    table = read_table(sources, layout, files, partial(read_path_file, body_part=body_part))
    rows = path_clocks.read_clock(group_rows(table), frame_rate)
    time = rows.ids.get("time")
    if time is None and (step or skip):
        raise InputError(
            f"--step and --skip need times, but {table.name} has no time column: add one or give --frame-rate"
        )
    if "location" in table:
        rows.ids["location"] = table.labels("location")
        positions = None
        location = _read_locations(table, floor)
        rows = path_checks.split_locations_at_trials(rows, location, floor)
        gaps = path_clocks.find_gaps_in_locations(rows, location, max_gap, bool(step))
        gap_location = np.full(len(gaps.indices), MISSING)
        notes = {}
    else:
        positions, notes = _read_positions(rows, floor, options)
        rows = path_checks.split_positions_at_trials(rows, positions, floor)
        gaps = path_clocks.find_gaps_in_positions(rows, positions, step)
        location, gap_location, assignment_notes = _assign_locations(rows, positions, gaps, floor, max_gap)
        rows.ids["location"] = np.array([*floor.locations, ""], object)[location]
        notes |= assignment_notes
    values = {"location": location} | ({} if time is None else {"time": time})
    if "action" in table:
        if step or positions is not None:
            raise InputError(
                f"the action column of {table.name} cannot be used with --step or with positions: pass "
                "--ignore-columns action"
            )
        values["action"] = _read_actions(table, floor)

    samples = insert_absent_frames(by_row(rows, location, time), gaps, gap_location)
    notes |= {
        "frames with no row, taken as not tracked": int(gaps.frame_counts.sum()),
        "rows with no location": int(np.count_nonzero(location == MISSING)),
        "exits": int(np.count_nonzero(location == EXIT)),
    }
    if skip:
        samples, notes["rows skipped at the start"] = without_first(samples, skip, rows)
    samples = by_clock(samples, step) if step else samples if positions is None else by_visit(samples)
    return Paths(
        rows,
        values,
        options,
        notes,
        _list_unused_options(table, options),
        samples=samples.inside(),
        locations=tuple(floor.locations),
        actions=tuple(floor.actions),
        positions=positions,
    )
