"""Check a switching-IRL model's options on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dynairl.data import limits
from dynairl.errors import InputError, check_choice, check_count, check_number, finite_array
from dynairl.irl.maze import Maze
from dynairl.irl.mazes import read_per_location
from dynairl.optimizers import check_optimizer

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

# Below this, the scaled recursions can lose a state for good.
_SMALLEST_PROBABILITY = 1e-12


def read_features(features: Any, maze: Maze, names: tuple[str, ...]) -> tuple[np.ndarray | None, tuple[str, ...]]:
    """Features as a (location, feature) array, and their names if they came as a table."""
    if not isinstance(maze, Maze):
        raise InputError(f"maze must come from labyrinth(), grid() or read_maze(), not be {maze!r}")
    if features is None:
        return None, ()
    if not hasattr(features, "__array_namespace__") and not isinstance(features, list):
        features = read_per_location(features, maze)
        names = tuple(features.columns)
    array = finite_array("features", features)
    if array.ndim != 2 or len(array) != len(maze.locations) or not array.size:
        raise InputError(
            f"features must have {len(maze.locations)} rows and at least one column, not shape {array.shape}"
        )
    return array, names


def _check_fixed(model: SwitchingIRL, name: str, value: Any) -> np.ndarray:
    states = model.states
    shapes = {"initial": (states,), "transition": (states, states), "reward": (states, len(model.maze.locations))}
    check_choice("a fixed parameter of irl", name, shapes)
    array = finite_array(f"the fixed {name}", value)
    if name == "transition" and not array.ndim:
        check_number("the fixed stay probability", array.item(), 0, 1, "()")
    elif array.shape != shapes[name]:
        raise InputError(f"the fixed {name} must have shape {shapes[name]}, not {array.shape}")
    elif name != "reward" and (array.min() < _SMALLEST_PROBABILITY or np.abs(array.sum(axis=-1) - 1).max() > 1e-6):
        raise InputError(
            f"the fixed {name} must hold probabilities of at least 1e-12 that add up to 1, not {array.tolist()}"
        )
    return array


def check_model(model: SwitchingIRL) -> dict[str, np.ndarray]:
    """Refuse options that are out of range or at odds. Returns the fixed parameters as arrays."""
    check_count("states", model.states, 1, limits.STATES)
    check_number("gamma", model.gamma, 0, 1, "()")
    check_number("kappa", model.kappa, 0, 1e9)
    for name in ("sigma", "habit_scale", "switching_scale"):
        check_number(name, getattr(model, name), 1e-4, 1e6)
    check_number("learning_rate", model.learning_rate, 0, ends="(]")
    check_choice("stay", model.stay, (None, True, False))
    check_choice("habits", model.habits, (None, True, False))
    check_optimizer(model.optimizer)
    holds_reward = "reward" in model.fixed
    if model.habits and (model.through_bellman or holds_reward):
        raise InputError("habits need free reward maps on the default route: no features, optimizer or fixed reward")
    if model.network is not None and model.features is None:
        raise InputError("a network needs features to read")
    if model.fit_gamma and model.features is None:
        raise InputError("free reward maps cannot identify gamma: fitting it needs features")
    if holds_reward and model.features is not None:
        raise InputError("a fixed reward leaves nothing for features to fit")
    if "location" in model.covariates:
        raise InputError("switching must be 'location' alone, or a list of columns")
    return {name: _check_fixed(model, name, value) for name, value in model.fixed.items()}
