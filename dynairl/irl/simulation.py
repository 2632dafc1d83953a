"""Simulate paths."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from dynairl.errors import InputError, check_choice, finite_array
from dynairl.fitting.protocol import Columns, Parameters, take
from dynairl.irl.maze import Maze
from dynairl.irl.rewards import policy_terms
from dynairl.irl.starts import held, random_starts, sticky

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

_HEIGHT, _WIDTH, _STAY = 2.0, 1.5, 0.98
_SETTABLE = "initial", "transition", "reward", "switching", "habit", "kind_habit", "general_habit"
_GENERAL_HABITS = np.array([-1.5, 0.5, -0.5, 1.0])
_log_policy = eqx.filter_jit(lambda model, parameters: policy_terms(model, parameters)[0])


def bumps(maze: Maze, count: int) -> Float[np.ndarray, "location state"]:
    """Gaussian reward maps far from each other. On a grid the first two are at the top left and bottom centre."""
    xy, distances = maze.coordinates, []
    for index in range(count):
        if maze.tiled and xy is not None and index == 1:
            centre = np.abs(xy - [xy[:, 0].max() / 2, xy[:, 1].max()]).sum(axis=1).argmin()
        else:
            centre = np.min(distances, axis=0).argmax() if distances else 0 if maze.tiled else len(maze.locations) - 1
        if maze.tiled and xy is not None:
            distances.append(np.linalg.norm(xy - xy[centre], axis=1))
        else:
            distances.append(maze.world.distances(centre))
    return _HEIGHT * np.exp(-np.square(distances) / (2 * _WIDTH**2)).T


def _usual(model: SwitchingIRL) -> Parameters:
    start = take(random_starts(model, np.random.default_rng(0), 1), 0)
    found = {name: start[name] for name in ("initial", "switching", "habit", "kind_habit") if name in start}
    reward = bumps(model.maze, model.states)
    if model.features is not None and model.network is None:  # The nearest maps that the model can have.
        design = np.column_stack([model.features, np.ones(len(reward))])
        reward = design @ np.linalg.lstsq(design, reward)[0]
    found |= {"transition": sticky(model.states, _STAY), "reward": reward}
    if model.habits:
        # Unless habits were asked for, simulated animals have none, and so suit a model without them too.
        found["general_habit"] = _GENERAL_HABITS * (not model.has_default_habits)
    return found | held(model)


def true_parameters(model: SwitchingIRL, given: Mapping[str, Any]) -> Parameters:
    """The defaults, or a fit's parameters if `given` has them under "fitted", with the rest of `given` in their place.

    `initial`, `transition` and `reward` are given as `fixed` takes them.
    """
    given = dict(given)
    found = dict(given.pop("fitted", None) or _usual(model))
    for name, value in given.items():
        check_choice("a parameter of irl", name, [each for each in _SETTABLE if each in found])
        if name in _SETTABLE[:3]:
            found |= held(type(model)(model.maze, model.states, fixed={name: value}))
        elif (array := finite_array(name, value)).shape in ((), found[name].shape):
            found[name] = np.broadcast_to(array, found[name].shape)
        else:
            raise InputError(f"{name} must be a number or have shape {found[name].shape}, not {array.shape}")
    if given.keys() - {"initial", "transition", "switching"}:  # The policy must be solved afresh.
        found = {name: array for name, array in found.items() if name not in ("value", "weights", "log_policy")}
    return found | {"reward": found["reward"][model.world.location]}


def simulate_paths(
    model: SwitchingIRL, parameters: Parameters, lengths: list[int], random: np.random.Generator
) -> Columns:
    """Sessions that start at a random location or, in a maze with an exit, at its first."""
    world, maze, steps = model.world, model.acting_maze, sum(lengths)
    with jax.enable_x64(True):
        log_policy = parameters["log_policy"] if "log_policy" in parameters else _log_policy(model, parameters)
        policy = np.exp(np.asarray(log_policy))
    # One cumulative table over all outcomes: those of place p fill the interval from p to p + 1.
    chances = np.cumsum(policy[world.choice_of_outcome] * world.outcomes.probability[:, None], axis=0).T.tolist()
    bounds = np.searchsorted(world.outcomes.source, np.arange(world.size + 1)).tolist()
    covariates = random.standard_normal((steps, len(model.covariates)))
    shifts = parameters.get("switching", np.zeros((1, 1, 1)))
    odds = parameters["transition"] * np.exp(np.tensordot(covariates, shifts, 1) if model.covariates else shifts)
    switches = np.cumsum(odds / odds.sum(axis=2, keepdims=True), axis=2)[..., :-1].tolist()
    context = (world.location if model.switching else np.zeros(world.size, int)).tolist()
    targets, draws, taken, states = world.outcomes.target.tolist(), iter(random.random((steps, 2)).tolist()), [], []
    for length in lengths:
        place, state = 0 if maze.exit else int(random.integers(len(maze.locations))), -1
        for _ in range(length):
            switch, move = next(draws)
            table = switches[len(taken) if model.covariates else context[place]]
            state = bisect(table[state] if state >= 0 else np.cumsum(parameters["initial"])[:-1].tolist(), switch)
            taken.append(bisect(chances[state], place + move, bounds[place], bounds[place + 1] - 1))
            states.append(state)
            place = targets[taken[-1]]
    centre, spread = model.covariate_moments if model.covariates else (0, 1)
    return {
        "session": np.repeat(np.arange(len(lengths)), lengths),
        "location": np.array(maze.locations, object)[world.location[world.outcomes.source[taken]]],
        "action": np.array(maze.actions, object)[world.outcomes.action[taken]],
        **dict(zip(model.covariates, (centre + spread * covariates).T, strict=True)),
        "true_state": np.array(states),
    }
