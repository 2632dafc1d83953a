"""Habits: a bonus for each action given the previous location, shared by all states.

A choice's own habit is shrunk toward that of its *kind*, the choices that the maze's symmetry makes alike, and
those toward four general habits.
"""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dynairl.data.recording import first_of_runs
from dynairl.fitting.protocol import Parameters
from dynairl.irl.maze import Maze
from dynairl.kernels.lanes import gather, per_row, total

GENERAL = ("turn_back", "go_straight", "stop", "keep_staying")
GENERAL_SCALE, KIND_SCALE = 10.0, 1.0
# The prior SD of a place's reward around the mean of its location's. Tied exactly, rewards would need Bellman sweeps.
TIE_SCALE = 0.3


class Kinds(NamedTuple):
    """The kind of each choice of the world with memory, and which general habits apply to each kind."""

    of_choice: Int[np.ndarray, " choice"]
    general: Float[np.ndarray, "general kind"]


@lru_cache(maxsize=8)
def habit_kinds(maze: Maze) -> Kinds:
    world, plain = maze.world.with_memory, maze.world
    # A choice is described by its most probable outcome.
    order = np.lexsort((-world.outcomes.probability, world.choice_of_outcome))
    source, _, target, _ = world.outcomes.only(order[first_of_runs(world.choice_of_outcome[order])])
    before = np.concatenate([np.full(plain.size, -1), plain.moves[:, 0]])[source]
    here, after = world.location[source], world.location[target]
    moved, moves = (before != here) & (before >= 0), after != here
    xy = np.zeros((plain.size, 2)) if maze.coordinates is None else maze.coordinates
    into, onward = xy[here] - xy[before], xy[after] - xy[here]
    straight = (into * onward).sum(1) > 0.9 * np.linalg.norm(into, axis=1) * np.linalg.norm(onward, axis=1)
    side = np.sign(into[:, 0] * onward[:, 1] - into[:, 1] * onward[:, 0]).astype(int)
    general = moved & (after == before), moved & straight, moved & ~moves, (before == here) & ~moves
    described = np.stack([*general, side, *plain.symmetry_class[[before, here, after]]]) * (before >= 0)
    kinds, of_choice = np.unique(described, axis=1, return_inverse=True)
    return Kinds(of_choice.ravel().astype(np.int32), kinds[: len(GENERAL)].astype(float))


def habit_bonus(maze: Maze, parameters: Parameters) -> Float[Array, "choice 1 *fits"] | float:
    """The whole habit, which is zero where there was no step before."""
    if "habit" not in parameters:
        return 0.0
    kinds, own, general = habit_kinds(maze), parameters["habit"], parameters["general_habit"][:, None]
    by_kind = parameters["kind_habit"] + total(per_row(jnp.asarray(kinds.general, own.dtype), general) * general)
    remembers = jnp.asarray(maze.world.with_memory.choices[:, 0] >= maze.world.size)
    return jnp.where(per_row(remembers, own), own + gather(by_kind, kinds.of_choice), 0)[:, None]
