"""Starting points: random ones, ones with goals, and mutations of a good fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Float

from dynairl.data.steps import Steps
from dynairl.fitting.protocol import Parameters, stack
from dynairl.irl.habits import GENERAL, habit_kinds
from dynairl.irl.rewards import network_weights

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

_SPREAD, _PERSISTENCE = 0.5, 0.9
# A value falls by this much with each edge from a goal, up to this many edges, and keeps this share of its noise.
_GOAL_SLOPE, _GOAL_REACH, _GOAL_NOISE = 0.5, 8, 0.3


def sticky(states: int, stay: float) -> Float[np.ndarray, "state state"]:
    """The transition matrix that keeps its state with probability `stay`, and otherwise picks any other."""
    return np.where(np.eye(states, dtype=bool), stay, (1 - stay) / (states - 1)) if states > 1 else np.ones((1, 1))


def held(model: SwitchingIRL) -> Parameters:
    """The fixed parameters, in the shapes of a fit's."""
    found = dict(model.fixed)
    if "transition" in found and not found["transition"].ndim:
        found["transition"] = sticky(model.states, float(found["transition"]))
    if "reward" in found:
        found["reward"] = found["reward"].T
    return found


def _switching_start(model: SwitchingIRL) -> Parameters:
    states = model.states
    return {
        "initial": np.full(states, 1 / states),
        "transition": _PERSISTENCE * np.eye(states) + (1 - _PERSISTENCE) / states,
    }


def random_starts(model: SwitchingIRL, random: np.random.Generator, count: int) -> Parameters:
    states, shared, drawn = model.states, _switching_start(model), {}
    if model.switching:
        shared["switching"] = np.zeros((len(model.covariates) or len(model.maze.locations), states, states))
    if model.habits:
        kinds = habit_kinds(model.acting_maze)
        sizes = {"habit": len(kinds.of_choice), "kind_habit": kinds.general.shape[1], "general_habit": len(GENERAL)}
        shared |= {name: np.zeros(size) for name, size in sizes.items()}
    if model.fit_gamma:
        shared["gamma_logit"] = np.array(1.0)
    if "reward" not in model.fixed:
        noise = _SPREAD * random.standard_normal((count, states, model.map_size)).T
        if model.network is not None:
            weights = np.asarray(network_weights(model.network)[0], float)
            noise = weights[:, None, None] + noise * (weights.std() or 1)
        drawn["weights" if model.through_bellman else "value"] = noise
    return {name: np.repeat(array[..., None], count, axis=-1) for name, array in (shared | held(model)).items()} | drawn


def with_goals(model: SwitchingIRL, starts: Parameters, steps: Steps, random: np.random.Generator) -> Parameters:
    """In every other start, send each state toward a visited location of its own, far from the others'.

    A strong prior smooths random maps into one and the same, from which EM cannot part the states again.
    """
    world, value, location = model.maze.world, starts["value"].copy(), steps.columns["location"]
    visits = np.bincount(location[location >= 0], minlength=world.size) + 1e-9
    for start in range(0, value.shape[-1], 2):
        nearest = np.full(world.size, _GOAL_REACH)
        for state in range(model.states):
            weight = visits * (nearest**2 + 1e-9)
            goal = random.choice(world.size, p=weight / weight.sum())
            distance = np.minimum(world.distances(goal, _GOAL_REACH), _GOAL_REACH)
            value[:, state, start] *= _GOAL_NOISE
            value[:, state, start] -= _GOAL_SLOPE * distance[model.world.location]
            nearest = np.minimum(nearest, distance)
    return starts | {"value": value}


def _region(model: SwitchingIRL, random: np.random.Generator) -> Bool[np.ndarray, " place"]:
    """The places on one side of a random boundary: those nearer to one location than to another."""
    world = model.maze.world
    weight = world.degree**3 + 1e-9
    distances = world.distances(random.choice(world.size, min(2, world.size), replace=False, p=weight / weight.sum()))
    return (distances[0] <= distances[-1])[model.world.location]


def mutations(model: SwitchingIRL, best: Parameters, random: np.random.Generator, count: int) -> Parameters:
    """Copies of `best` in which one state's map, or all states' maps in one region, start afresh.

    Local optima mostly differ in which state explains which behaviour in some part of the maze.
    """
    name = "weights" if model.through_bellman else "value"
    loosened = {key: 0.8 * best[key] + 0.2 * start for key, start in _switching_start(model).items()} | held(model)
    children = []
    for child in range(count):
        maps = best[name].copy()
        noise = random.standard_normal(maps.shape)
        if child % 3 == 0 or model.features is not None:
            state = random.integers(model.states)
            maps[:, state] = noise[:, state] * (1 if model.network is None else maps.std())
        else:
            region = _region(model, random)
            maps -= maps[region].mean(axis=0)
            maps[region] = maps[region].mean(axis=1, keepdims=True) + noise[region]
        children.append(best | loosened | {name: maps})
    return stack(children)
