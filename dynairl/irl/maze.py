"""A maze: named locations and actions, and a table of where each action leads."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from dynairl.data.positions import Floor
from dynairl.data.recording import digest
from dynairl.errors import InputError
from dynairl.irl.world import Outcomes, World
from dynairl.kernels.bellman import Dynamics

STAY = "stay"


@dataclass(frozen=True, eq=False, repr=False)
class Maze:
    """Build one with `labyrinth`, `grid`, `read_maze`, `maze_from_edges` or `maze_from_transitions`.

    `stay` says whether staying put is an action; None leaves that to the data. `exit` is a label that is no
    place but ends a bout. `coordinates` have y pointing down, and `landmarks` name locations for plots.
    `input_paths` are the files that it was read from; they are not saved, and play no part in equality.
    """

    locations: tuple[str, ...]
    actions: tuple[str, ...]
    outcomes: Outcomes
    stay: bool | None = None
    coordinates: Float[np.ndarray, "location 2"] | None = None
    tiled: bool = False
    exit: str | None = None
    landmarks: tuple[tuple[str, str], ...] = ()
    input_paths: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if (stuck := np.bincount(self.outcomes.source, minlength=len(self.locations)) == 0).any():
            raise InputError(f"location {self.locations[int(stuck.argmax())]!r} of the maze has no action")

    @cached_property
    def _identity(self) -> str:
        rest = repr((self.locations, self.actions, self.stay, self.tiled, self.exit, self.landmarks))
        return digest([np.array(rest), *self.outcomes, [] if self.coordinates is None else self.coordinates])

    # Equal mazes share their compiled programs.
    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Maze) and self._identity == other._identity

    def __repr__(self) -> str:
        return f"Maze({len(self.locations):,} locations, {len(self.edges):,} edges)"

    def with_input_path(self, path: str | os.PathLike[str]) -> Self:
        return replace(self, input_paths=(*self.input_paths, Path(path).resolve()))

    def with_stay(self, stay: bool) -> Self:
        """This maze with, or without, an action that stays put at every location."""
        actions = self.actions if STAY in self.actions else (*self.actions, STAY)
        kept = self.outcomes.only(self.outcomes.action != actions.index(STAY))
        here = np.arange(len(self.locations) if stay else 0)
        stays = here, np.full_like(here, actions.index(STAY)), here, np.ones(len(here))
        outcomes = Outcomes.sorted(*map(np.concatenate, zip(kept, stays, strict=True)))
        return replace(self, actions=actions, outcomes=outcomes, stay=stay)

    @cached_property
    def world(self) -> World:
        return World(self.outcomes, np.arange(len(self.locations)))

    @property
    def dynamics(self) -> Dynamics:
        """What the Bellman kernels take."""
        return self.world.dynamics

    @property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        """Each pair of neighbours, once."""
        return self.world.edges

    @property
    def floor(self) -> Floor:
        return Floor(self.locations, self.actions, self.edges, self.coordinates, self.tiled, self.exit)

    def index(self, location: object) -> int:
        """The place of a label in `locations`."""
        if str(location) not in self.locations:
            raise InputError(f"location {location!r} is not in the maze")
        return self.locations.index(str(location))

    def to_record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "input_paths"}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        labels = {name: tuple(record[name]) for name in ("locations", "actions")}
        landmarks = tuple(map(tuple, record["landmarks"]))
        fields: dict[str, Any] = record | labels | {"outcomes": Outcomes(*record["outcomes"]), "landmarks": landmarks}
        return cls(**fields)
