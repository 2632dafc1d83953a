"""Closed-loop simulation of licking: cued foraging at two spouts, and the "when to stop" task at one."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dynairl.errors import InputError, check_choice, check_count, check_number
from dynairl.fitting.protocol import Columns, Parameters
from dynairl.kernels.state_space import Inputs
from dynairl.learning.binning import LONG_AGO
from dynairl.learning.foraging import run_loop

# In "foraging" a cue comes about every `interval` seconds, and the first lick within `window` of it earns an
# outcome `delay` later. In "stop" each session is a trial, whose lick number `decisive` earns the only outcome.
TASK = {
    "task": "foraging",
    "interval": 6.0,
    "window": 2.0,
    "delay": 0.1,
    "rich": 0.7,
    "lean": 0.2,
    "block": 40,
    "decisive": 4,
}


@eqx.filter_jit
def _bins(model: Any, theta: Parameters, inputs: Inputs) -> tuple[Array, ...]:
    system, theta, arms = model.system(theta), model.effective(theta), len(model.arms)
    # The values, bins since the last lick, licks since the cue, and bins until an outcome and the arm that it credits.
    fresh = system.initial, jnp.array(LONG_AGO), jnp.array(0), jnp.array(-1), jnp.array(0)

    def advance(carry: tuple[Array, ...], own: Inputs) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        state, since_lick, count, wait, arm = jax.tree.map(partial(jnp.where, own["start"]), fresh, carry)
        seen = {"since_cue": own["since_cue"][None], "since_lick": since_lick, "scored": since_lick > model.clock.gate}
        licks = model.draw(jax.random.wrap_key_data(own["key"]), state, seen, theta).astype(int)
        count = jnp.where(own["since_cue"] == 0, 0, count)
        earns = own["answerable"] & (count < own["decisive"]) & (count + licks.sum() >= own["decisive"])
        wait, arm = jnp.where(earns, own["delay"], wait - 1), jnp.where(earns, jnp.argmax(licks), arm)
        outcome = {"credited": jnp.where(wait == 0, arm, -1), "reward": own["paid"][arm] * 1.0}
        following = system.move(state, outcome) + system.noise(outcome) * own["noise"]
        since_lick = jnp.where(licks.any(), 1, jnp.minimum(since_lick + 1, LONG_AGO))
        carry = following, since_lick, count + licks.sum(), wait, arm
        return carry, (licks, outcome["credited"], outcome["reward"], state[:arms])

    return jax.lax.scan(advance, fresh, inputs)[1]


def _checked(model: Any, task: dict[str, Any]) -> dict[str, Any]:
    check_choice("task", task["task"], ("foraging", "stop"))
    if task["task"] == "stop" and len(model.arms) != 1:
        raise InputError("the stop task has one spout")
    seconds = {"interval": (2 * model.bin, 1e6), "window": (0, 1e6), "delay": (0, 1e6)}
    for name, (low, high) in (seconds | {"rich": (0, 1), "lean": (0, 1)}).items():
        check_number(name, task[name], low, high)
    for name in ("block", "decisive"):
        check_count(name, task[name], 1, 10**9)
    return task


def simulate_licks(
    model: Any, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator
) -> Columns:
    """A table of events, with the true values at each."""
    if stop := parameters.get("task") == "stop":
        model = model.replace(arms=("",))
        usual = {"alpha": 0.7, "zeta": 0.93**model.bin, "q0": 1.0} if model.rule is None else {"q0": 1.0}
        parameters = usual | {"rich": 0.5} | model.fixed | dict(parameters)
    theta, task = model.true_parameters(parameters)
    _checked(model, task)
    session = np.repeat(np.arange(len(lengths)), lengths)
    index, arms = np.arange(len(session)), len(model.arms)
    place = index - np.searchsorted(session, session)
    is_cue = place == 0
    if not stop:
        times = np.cumsum(
            random.uniform(0.6, 1.4, int(len(index) * model.bin / task["interval"] / 0.6) + 1)
            * task["interval"]
            / model.bin
        )
        is_cue[times[times < len(index)].astype(int)] = True
    since_cue, trial = index - np.maximum.accumulate(np.where(is_cue, index, 0)), np.cumsum(is_cue) - 1
    rich = (trial // task["block"])[:, None] % 2 == np.arange(arms)
    inputs = {
        "start": place == 0,
        "since_cue": since_cue,
        "answerable": stop | (since_cue * model.bin <= task["window"]),
        "decisive": np.full(len(index), task["decisive"] if stop else 1),
        "delay": np.full(len(index), round(task["delay"] / model.bin)),
        "paid": random.random((trial[-1] + 1, arms))[trial] < np.where(rich | stop, task["rich"], task["lean"]),
        "noise": random.standard_normal((len(index), arms)),
        "key": random.integers(2**32, size=(len(index), 2), dtype=np.uint32),
    }
    licks, credited, reward, values = run_loop(_bins, model, theta, inputs)

    # Each kind of event has its own moment within a bin, which keeps them in order and apart.
    events = [
        (index[place == 0], 0.0, "start"),
        (index[is_cue], 0.05, "go_cue"),
        (index[np.roll(place == 0, -1)], 0.95, "end"),
    ]
    for arm, side in enumerate(f"_{name}".rstrip("_") for name in model.arms):
        bins = np.repeat(index, licks[:, arm])
        events.append(
            (
                bins,
                0.1 + 0.35 * arm + 0.35 * (np.arange(len(bins)) - np.searchsorted(bins, bins)) / licks[bins, arm],
                f"lick{side}",
            )
        )
        events += [
            (index[(credited == arm) & (reward == paid)], 0.9, name + side)
            for paid, name in enumerate(("omission", "reward"))
        ]
    moment = np.concatenate([bins + share for bins, share, _ in events])
    order = np.argsort(moment, kind="stable")
    names = np.repeat([name for _, _, name in events], [len(bins) for bins, _, _ in events])[order]
    at = moment[order].astype(int)
    truth = {f"true_q_{name}".rstrip("_"): values[at, arm] for arm, name in enumerate(model.arms)}
    return {"session": session[at], "time": (moment[order] - at + place[at]) * model.bin, "event": names, **truth}
