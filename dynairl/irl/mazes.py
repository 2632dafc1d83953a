"""The built-in mazes, and those made from tables."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynairl.data import limits
from dynairl.data.cells import matcher
from dynairl.data.counting import pair_keys
from dynairl.data.layout import Layout
from dynairl.data.sources import Source, read_table
from dynairl.data.table import Table
from dynairl.errors import InputError, check_count
from dynairl.irl.maze import STAY, Maze
from dynairl.irl.world import Outcomes

_TRANSITIONS = ("location", "action", "next_location")
_MAZE = Layout((_TRANSITIONS, ("from", "to")), frozenset({*_TRANSITIONS, "from", "to"}), frozenset({"probability"}))
_PER_LOCATION = Layout((("location",),), frozenset({"location"}), aliases={"location": ("node",)}, has_subjects=False)
_COMPASS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}


@cache
def labyrinth() -> Maze:
    """The 127-node binary maze of Rosenberg et al. (2021). The children of node n are 2n+1 and 2n+2."""
    position, heading, rows = {0: np.array([7, 7])}, {0: np.array([1, 0])}, []
    for node in range(1, 127):
        parent, level = (node - 1) // 2, (node + 1).bit_length() - 1
        heading[node] = (-1 if node % 2 else 1) * np.array([0, 1] if level % 2 else [1, 0])
        position[node] = position[parent] + heading[node] * (4 >> (level - 1) // 2)
        turns_left = tuple(heading[node]) == (heading[parent][1], -heading[parent][0])
        rows += [(parent, 0 if turns_left else 1, node), (node, 2, parent)]
    return Maze(
        tuple(map(str, position)),
        ("left", "right", "back", STAY),
        Outcomes.sorted(*zip(*rows, strict=True)),
        coordinates=np.array(list(position.values()), float),
        exit="127",
        landmarks=(("116", "water port"),),
    )


def grid(rows: int, columns: int, walls: Iterable[int | tuple[int, int]] = ()) -> Maze:
    """A grid whose cells are numbered row by row from the top left. A wall is a cell, or lies between two."""
    for name, count in ("rows", rows), ("columns", columns):
        check_count(f"a grid's {name}", count, 1, limits.LOCATIONS)
    check_count("a grid's number of cells", rows * columns, 2, limits.LOCATIONS)
    y, x = np.divmod(cells := np.arange(rows * columns), columns)
    is_open, barriers = np.ones(len(cells), bool), []
    for wall in walls:
        for cell in (sides := np.atleast_1d(wall).tolist()):
            check_count("a wall's cell", cell, 0, len(cells) - 1)
        if len(sides) == 1:
            is_open[sides] = False
        elif len(sides) == 2 and np.abs(np.diff(x[sides])) + np.abs(np.diff(y[sides])) == 1:
            barriers += [pair_keys(*sides), pair_keys(*sides[::-1])]
        else:
            raise InputError(f"a wall must be a cell or lie between two neighbours, not {wall!r}")
    check_count("a grid's number of open cells", is_open.sum().item(), 2, limits.LOCATIONS)
    index, parts = np.cumsum(is_open) - 1, []
    for action, (dx, dy) in enumerate([*_COMPASS.values(), (0, 0)]):
        source = cells[is_open & (x + dx >= 0) & (x + dx < columns) & (y + dy >= 0) & (y + dy < rows)]
        target = source + dy * columns + dx
        legal = is_open[target] & ~np.isin(pair_keys(source, target), barriers)
        parts.append(np.stack([index[source], np.full_like(source, action), index[target]])[:, legal])
    outcomes, coordinates = Outcomes.sorted(*np.hstack(parts)), np.stack([x, y], axis=1)[is_open].astype(float)
    return Maze(tuple(map(str, cells[is_open].tolist())), (*_COMPASS, STAY), outcomes, True, coordinates, tiled=True)


def _factorised(table: Table, *names: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Columns that share their labels, as one row of codes each, and the labels in order of appearance."""
    columns = [np.asarray(table.labels(name), object) for name in names]
    for name, column in zip(names, columns, strict=True):
        table.refuse(column == "", name, "is empty")
    codes, labels = pd.factorize(np.concatenate(columns))
    check_count(f"the number of different {names[0]} labels in {table.name}", len(labels), 1, limits.LOCATIONS)
    return codes.reshape(len(names), -1), tuple(labels)


def _from_edges(table: Table) -> Maze:
    ends, locations = _factorised(table, "from", "to")
    table.refuse(ends[0] == ends[1], "to", "is also this edge's start: use --stay to allow staying put")
    source, target = np.unique(np.hstack([ends, ends[::-1]]), axis=1)
    # An action is named after the neighbour that it leads to.
    return Maze(locations, (*(f"to {name}" for name in locations), STAY), Outcomes.sorted(source, target, target))


def _from_transitions(table: Table) -> Maze:
    (source, target), locations = _factorised(table, "location", "next_location")
    (action,), actions = _factorised(table, "action")
    probability = table.numbers("probability") if "probability" in table else np.ones(len(table))
    table.refuse((probability < 0) | (probability > 1), "probability", "is not from 0 to 1")
    choice = np.unique(pair_keys(source, action), return_inverse=True)[1]
    table.refuse(pd.Index(pair_keys(choice, target)).duplicated(), "next_location", "is listed twice for this action")
    totals = np.bincount(choice, probability)[choice]
    table.refuse(np.abs(totals - 1) > 0.011, "action", "has outcomes whose probabilities do not add up to 1")
    table.refuse(~np.isin(target, source), "next_location", "has no action of its own: add one, if only to stay there")
    outcomes = Outcomes.sorted(source, action, target, probability / totals)
    return Maze(locations, actions, outcomes.only(outcomes.probability > 0), STAY in actions)


def read_per_location(source: Source, maze: Maze, names: Iterable[str] | None = None) -> pd.DataFrame:
    """Numeric columns of a table with one row for each location, in the maze's order. By default, all of them."""
    table = read_table(source, _PER_LOCATION)
    index = table.codes("location", matcher({n: i for i, n in enumerate(maze.locations)}), "is not in the maze")
    table.refuse(pd.Index(index).duplicated(), "location", "is listed twice")
    if len(absent := np.setdiff1d(np.arange(len(maze.locations)), index)):
        raise InputError(f"{table.name} has no row for location {maze.locations[absent[0]]!r}")
    names = names or [name for name in table.names if name not in ("location", "")]
    return pd.DataFrame({name: table.numbers(name)[np.argsort(index)] for name in names})


def _named_edges(maze: Maze) -> set[frozenset[str]]:
    return {frozenset((maze.locations[a], maze.locations[b])) for a, b in maze.edges}


def read_maze(source: Source, coordinates: Source | None = None, walls: Iterable[int | tuple[int, int]] = ()) -> Maze:
    """The maze `labyrinth`, `grid:ROWSxCOLUMNS`, or that of a table.

    A table lists undirected edges as `from,to`, or transitions as `location,action,next_location[,probability]`.
    `coordinates` is a table of `location,x,y`, used to draw the maze and to place tracked positions in it.
    """
    name, walls = source if isinstance(source, str) else "", list(walls)
    if size := re.fullmatch(r"grid:(\d{1,9})[x×](\d{1,9})", name.lower()):
        maze = grid(int(size[1]), int(size[2]), walls)
    elif walls:
        raise InputError("walls can only be added to a grid")
    elif name.lower() == "labyrinth":
        maze = labyrinth()
    elif isinstance(source, str | os.PathLike) and not Path(source).exists():
        raise InputError(f"maze must be labyrinth, grid:ROWSxCOLUMNS or a file that exists, not {os.fspath(source)!r}")
    else:
        table = read_table(source, _MAZE)
        maze = _from_transitions(table) if all(name in table for name in _TRANSITIONS) else _from_edges(table)
        maze = replace(maze, input_paths=table.paths)
        # The labyrinth under another coding of its actions is still drawn as itself.
        if len(maze.locations) == 127 and _named_edges(maze) == _named_edges(known := labyrinth()):
            placed = np.asarray(known.coordinates)[[int(label) for label in maze.locations]]
            maze = replace(maze, coordinates=placed, landmarks=known.landmarks)
    if coordinates is not None:
        maze = replace(maze, coordinates=read_per_location(coordinates, maze, "xy").to_numpy())
    return maze.with_input_path(coordinates) if isinstance(coordinates, str | os.PathLike) else maze


def maze_from_edges(edges: Iterable[tuple[Any, Any]]) -> Maze:
    """A maze in which each action goes to a neighbour, from undirected pairs of labels."""
    return read_maze(pd.DataFrame(list(edges), columns=["from", "to"]))


def maze_from_transitions(probability: Any) -> Maze:
    """A maze from an array `probability[location, action, next_location]`. A row of zeros is an illegal action."""
    probability = np.asarray(probability, float)
    if probability.ndim != 3 or probability.shape[0] != probability.shape[2]:
        raise InputError(f"transitions must have shape (locations, actions, locations), not {probability.shape}")
    where = np.nonzero(probability)
    return read_maze(dict(zip((*_TRANSITIONS, "probability"), (*where, probability[where]), strict=True)))
