"""Closed-loop simulation of trials: dynamic foraging, and fixed pairs of options."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynairl.errors import check_choice, check_count, check_number
from dynairl.fitting.protocol import Columns, Parameters, bucket
from dynairl.kernels.state_space import Inputs

if TYPE_CHECKING:
    from dynairl.learning.learner import Learner

# One arm pays with probability `rich` and the others with `lean`, for blocks of about `block` trials.
FORAGING = {"baiting": 1, "block": 50, "rich": 0.45, "lean": 0.1, "reward_size": 1.0}


def run_loop(loop: Any, model: Learner, theta: Parameters, inputs: Inputs) -> Any:
    """Run a compiled `loop(model, theta, inputs)` in float64, padded so that other lengths share its compilation."""
    steps = len(inputs["start"])
    padded = {
        name: np.pad(column, [(0, bucket(steps) - steps)] + [(0, 0)] * (column.ndim - 1))
        for name, column in inputs.items()
    }
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        found = loop(model.replace(fixed={}), {name: np.asarray(value, float) for name, value in theta.items()}, padded)
        return jax.tree.map(lambda column: np.asarray(column)[:steps], found)


@eqx.filter_jit
def _trials(model: Any, theta: Parameters, inputs: Inputs) -> tuple[Array, ...]:
    system, arms = model.system(theta), len(model.arms)

    def trial(carry: tuple[Array, Array], own: Inputs) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        state, waiting = jnp.where(own["start"], system.initial, carry[0]), own["paid"] | (carry[1] & own["keeps"])
        chosen = jnp.sum(jnp.cumsum(model.predictions(state, own, theta)[:arms])[:-1] < own["draw"])
        choice = jnp.where(own["guess"] < 0, chosen, own["guess"])
        if "late_draw" in own:
            is_late = own["late_draw"] < model.compute_late_probability(state, choice, own["guess"] >= 0, theta)
            choice = jnp.where(is_late, -1, choice)
        outcome = {"credited": choice, "reward": (waiting[choice] & (choice >= 0)) * own["reward_size"]}
        if model.ignored == "skip":
            outcome["moves"] = choice >= 0
        following = system.move(state, outcome) + system.noise(outcome) * own["noise"]
        return (following, waiting.at[choice].set(False)), (choice, outcome["reward"], state[:arms])

    return jax.lax.scan(trial, (system.initial, jnp.zeros(arms, bool)), inputs)[1]


def play(
    model: Learner,
    theta: Parameters,
    chances: Float[np.ndarray, "trial arm"],
    start: np.ndarray,
    random: np.random.Generator,
    reward_size: float,
    baiting: bool = False,
    guess: Any = -1,
    has_deadline: bool = False,
) -> tuple[np.ndarray, ...]:
    """The choices, rewards and values of trials.

    A baited reward waits until it is taken; a `guess` replaces a choice. A late response has the choice -1.
    """
    check_number("reward_size", reward_size)
    count = len(start)
    inputs = {
        "start": start,
        "paid": random.random(chances.shape) < chances,
        "keeps": ~start & baiting,
        "draw": random.random(count),
        "guess": np.broadcast_to(guess, count),
        "noise": random.standard_normal((count, model.directions()[0].shape[1])),
        "reward_size": np.full(count, float(reward_size)),
    }
    if has_deadline:
        inputs["late_draw"] = random.random(count)
    return run_loop(_trials, model, theta, inputs)


def forage(
    model: Learner, theta: Parameters, task: dict[str, Any], lengths: list[int], random: np.random.Generator
) -> Columns:
    check_choice("baiting", task["baiting"], (0, 1))
    check_count("block", task["block"], 2, 10**9)
    for name in ("rich", "lean"):
        check_number(name, task[name], 0, 1)
    count, arms, session = sum(lengths), len(model.arms), np.repeat(np.arange(len(lengths)), lengths)
    trial = np.arange(count) - np.searchsorted(session, session)
    switches = np.cumsum(
        random.integers(task["block"] // 2, 3 * task["block"] // 2 + 1, 2 * count // task["block"] * 2 + 1)
    )
    of_block = np.cumsum(random.integers(1, arms, len(switches) + 1)) % arms
    rich = of_block[np.searchsorted(switches, np.arange(count), side="right")]
    chances = np.where(rich[:, None] == np.arange(arms), float(task["rich"]), task["lean"])
    start = np.arange(count) == 0 if model.links_sessions else trial == 0
    choice, reward, values = play(model, theta, chances, start, random, task["reward_size"], bool(task["baiting"]))
    return {
        "session": session,
        "trial": trial,
        "choice": np.array(model.arms, object)[choice],
        "reward": reward,
        **{f"p_{arm}": column for arm, column in zip(model.arms, chances.T, strict=True)},
        **{f"true_q_{arm}": column for arm, column in zip(model.arms, values.T, strict=True)},
    }
