"""Switching IRL on one core: against the paper's recipe, dynamax and hmmlearn. Needs dynamax and hmmlearn."""

import sys
from collections.abc import Callable
from functools import partial

from common import Workspace, best_of, describe, header, need, pin, row

pin(1)

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import recipe
from dynamax.hidden_markov_model import hmm_smoother
from hmmlearn import _hmmc

import dynairl as dr
from dynairl.fitting import hardware, programs
from dynairl.fitting.job import prepare
from dynairl.fitting.options import Options
from dynairl.fitting.tiles import Demand, Tiles, choose_shape
from dynairl.irl.rewards import improve_values

B1, B1_REFERENCE, RESTARTS = need("labyrinth", "B1.csv"), -6537.6, 1024


def seconds(function: Callable[..., object], *arguments: object) -> float:
    compiled = jax.jit(function)
    return best_of(9, lambda: jax.block_until_ready(compiled(*arguments)))


def whole_command() -> None:
    per_restart = recipe.ITERATIONS * recipe.seconds_per_iteration(dr.read_paths(B1, dr.labyrinth()))
    header("B1, 1,024 restarts", "seconds", "ms per restart", "times faster", "nats above the reference")
    row("the recipe, extrapolated", per_restart * RESTARTS, 1e3 * per_restart, "", "")
    with Workspace() as space:
        for label in "whole command, nothing compiled", "whole command, warm cache":
            run = space.dynairl("fit", "irl", B1, "--maze", "labyrinth", "--no-habits", "--restarts", RESTARTS)
            above = pd.read_csv(run.out / "summary.csv")["log_posterior"][0] - B1_REFERENCE
            row(label, run.seconds, 1e3 * run.seconds / RESTARTS, per_restart * RESTARTS / run.seconds, above)


def forward_backward(steps: int = 15_000, states: int = 3, fits: int = 64) -> None:
    random = np.random.default_rng(0)
    initial, transition = random.dirichlet(np.ones(states), fits), random.dirichlet(np.ones(states), (fits, states))
    likelihood = random.random((fits, steps, states))

    def hmmlearn() -> None:
        # Its compiled core alone, without the checks and the emission model of its public methods.
        for start, matrix, frames in zip(initial, transition, likelihood, strict=True):
            _, forward, scale = _hmmc.forward_scaling(start, matrix, frames)
            backward = _hmmc.backward_scaling(start, matrix, frames, scale)
            posterior = forward * backward
            posterior /= posterior.sum(axis=1, keepdims=True)
            _hmmc.compute_scaling_xi_sum(forward, matrix, backward, frames)

    first = [jnp.asarray(array) for array in (initial, transition, np.log(likelihood))]
    last = [jnp.moveaxis(array, 0, -1) for array in first]
    difference = dr.kernels.forward_backward(*last).smoothed - jnp.moveaxis(
        jax.vmap(hmm_smoother)(*first).smoothed_probs, 0, -1
    )
    times = {
        "dynairl, fits on the last axis": seconds(dr.kernels.forward_backward, *last),
        "dynairl under vmap": seconds(jax.vmap(dr.kernels.forward_backward), *first),
        "dynamax under vmap": seconds(jax.vmap(hmm_smoother), *first),
        "hmmlearn": best_of(9, hmmlearn),
    }
    header("Forward–backward, 15,000 steps, K=3, 64 fits", "ns per step and fit", "relative time")
    for label, time in times.items():
        row(label, 1e9 * time / steps / fits, time / next(iter(times.values())))
    print(f"\nLargest difference from dynamax's posteriors: {jnp.abs(difference).max():.1e}")


def single_fit() -> None:
    model, state, batch = dr.start(dr.SwitchingIRL(dr.labyrinth(), habits=False), dr.read_paths(B1, dr.labyrinth()))
    policy = jnp.exp(dr.kernels.log_policy(state.parameters["value"], model.world.dynamics, model.gamma))
    emissions = jnp.log(model.world.emission(policy))[batch.columns["symbol"]]
    smoother = seconds(hmm_smoother, state.parameters["initial"], state.parameters["transition"], emissions)
    m_step = seconds(lambda *arguments: improve_values(model, *arguments), state.parameters, 10 * policy, policy)
    ours = seconds(lambda *arguments: dr.em_update(model, *arguments), state, batch)
    header("One fit of B1", "µs per iteration", "relative time")
    row("dynairl", 1e6 * ours, 1.0)
    row("dynamax's smoother plus our M-step", 1e6 * (smoother + m_step), (smoother + m_step) / ours)


def extensions(steps: int = 12_288, fits: int = 64) -> None:
    table = pd.read_csv(need("labyrinth", "ten_mice.csv.gz")).query("subject == 'C9'").head(steps)
    times = {}
    for label, options in {
        "plain": {},
        "habits": {"habits": True},
        "switching by location": {"switching": "location"},
    }.items():
        job = prepare(
            dr.SwitchingIRL(dr.labyrinth(), **{"habits": False} | options),
            dr.read_paths(table, dr.labyrinth()),
            None,
            Options(fits),
        )
        model, own = job.model, job.units[0].steps
        tiles = Tiles([model], [own], choose_shape(model, own, Demand(fits, steps), hardware.cpu()), np.float32)
        state = model.begin(model.initialize(own, np.random.default_rng(0), fits))
        times[label] = (
            best_of(9, partial(tiles.map, programs.advance, state, np.zeros(fits, int)))
            / fits
            / model.search.iterations
        )
    header("EM, 12,288 steps, K=3, 64 fits", "µs per iteration and fit", "relative time")
    for label, time in times.items():
        row(label, 1e6 * time, time / times["plain"])


if __name__ == "__main__":
    describe("dynamax", "hmmlearn")
    for section in sys.argv[1:] or ["whole_command", "forward_backward", "single_fit", "extensions"]:
        globals()[section]()
