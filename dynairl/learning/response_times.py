"""The distribution of guesses, and draws of response times."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynairl.fitting.protocol import Parameters
from dynairl.kernels.wiener import wiener_log_density

# A guess takes either side, and half of them come within this many seconds.
_GUESS_MEDIAN_SECONDS = 3.0
# The edges of the cells on which a first-passage time is drawn, in units of the squared boundary.
_TIME_EDGES = np.geomspace(1e-5, 6, 601)
_TRIALS_PER_CHUNK = 4096


def compute_guess_log_density(seconds: Any, xp: Any = jnp) -> Any:
    """Of one side and one response time. Its tail is heavy, so that no time is too long for it."""
    return xp.log(0.5 * _GUESS_MEDIAN_SECONDS / (_GUESS_MEDIAN_SECONDS + seconds) ** 2)


def compute_guess_survival(seconds: float) -> float:
    """The probability that a guess comes later than `seconds`."""
    return _GUESS_MEDIAN_SECONDS / (_GUESS_MEDIAN_SECONDS + seconds)


def compute_late_passage_probability(
    is_upper: Bool[Array, ""], drift: Float[Array, ""], theta: Parameters, deadline: float
) -> Float[Array, ""]:
    """The probability that a diffusion which ends at this boundary does so after `deadline`."""
    edges = theta["boundary"] ** 2 * _TIME_EDGES
    log_densities = wiener_log_density(
        jnp.sqrt(edges[1:] * edges[:-1]), is_upper, drift, theta["boundary"], theta["start"]
    )
    densities = jnp.exp(log_densities - log_densities.max())
    return densities @ jnp.diff(jnp.maximum(edges, deadline - theta["non_decision"])) / (densities @ jnp.diff(edges))


def draw_response_times(
    is_upper: Bool[np.ndarray, " trial"],
    drift: Float[np.ndarray, " trial"],
    is_guess: Bool[np.ndarray, " trial"],
    theta: Parameters,
    rng: np.random.Generator,
    deadline: float | None = None,
) -> Float[np.ndarray, " trial"]:
    """Times given each trial's side, and that it met any `deadline`: of a guess, or else of first passage."""
    edges = theta["boundary"] ** 2 * _TIME_EDGES
    midpoints = np.sqrt(edges[1:] * edges[:-1])
    if deadline is not None:
        edges = np.minimum(edges, deadline - theta["non_decision"])
    with jax.enable_x64(True):
        sides = np.array([[False], [True]])
        driftless = np.asarray(jax.jit(wiener_log_density)(midpoints, sides, 0.0, theta["boundary"], theta["start"]))
    passage_times = np.empty(len(is_upper))
    for trials in np.array_split(np.arange(len(is_upper)), len(is_upper) // _TRIALS_PER_CHUNK + 1):
        log_densities = driftless[is_upper[trials].astype(int)] - drift[trials, None] ** 2 * midpoints / 2
        mass = np.cumsum(np.exp(log_densities - log_densities.max(axis=1, keepdims=True)) * np.diff(edges), axis=1)
        cell = (mass[:, :-1] < rng.random((len(trials), 1)) * mass[:, -1:]).sum(axis=1)
        passage_times[trials] = rng.uniform(edges[cell], edges[cell + 1])
    guess_times = _GUESS_MEDIAN_SECONDS * rng.pareto(1, len(is_upper))
    if deadline is not None:
        survival = rng.uniform(compute_guess_survival(deadline), 1, len(is_upper))
        guess_times = _GUESS_MEDIAN_SECONDS * (1 / survival - 1)
    return np.where(is_guess, guess_times, theta["non_decision"] + passage_times)
