"""The Gaussian filter, which matches moments by Gauss–Hermite quadrature, and its RTS smoother."""

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from dynairl.kernels.lanes import per_row, scan_steps, total
from dynairl.kernels.small_matrices import Matrix, Vector, diagonal_matrix, outer, product, solve, times, transposed
from dynairl.kernels.state_space import Inputs, Recursion, Scalar, System


class Gaussian(NamedTuple):
    """A mean and a covariance, of one step or of each along a first axis."""

    mean: Array
    covariance: Array


class Filtered(NamedTuple):
    """For each step: its log-likelihood, and the state given the steps before it and given those and itself."""

    log_likelihoods: Float[Array, "step *fits"]
    predicted: Gaussian
    filtered: Gaussian


class Smoothed(NamedTuple):
    """Also the state given all steps, and its covariance with the next state (rows: this one)."""

    log_likelihoods: Float[Array, "step *fits"]
    predicted: Gaussian
    filtered: Gaussian
    smoothed: Gaussian
    cross_covariance: Float[Array, "step row row *fits"]


@cache
def _quadrature(nodes: int, directions: int) -> tuple[Float[np.ndarray, "direction node"], Float[np.ndarray, " node"]]:
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    index = np.array(list(itertools.product(range(nodes), repeat=directions))).T
    return points[index], np.prod(weights[index] / weights.sum(), axis=0)


def _tiny(like: Array) -> float:
    return float(jnp.finfo(like.dtype).tiny) ** 0.25


def _at_nodes(
    system: System, belief: Gaussian, function: Callable[[Vector], PyTree]
) -> tuple[PyTree, Array, Array, list[Vector]]:
    """`function` at each node; the nodes' weights and standard coordinates; and the state's change per unit."""
    mean, remaining, loadings = belief.mean, belief.covariance, []
    for direction in system.directions:
        along = sum(float(weight) * remaining[row] for row, weight in enumerate(direction) if weight)
        variance = sum(float(weight) * along[row] for row, weight in enumerate(direction) if weight)  # pyright: ignore
        loadings.append(along * jax.lax.rsqrt(jnp.maximum(variance, _tiny(mean))))
        remaining -= outer(loadings[-1], loadings[-1])
    points, weights = (jnp.asarray(array, mean.dtype) for array in _quadrature(system.nodes, len(loadings)))

    def at_node(point: Array) -> PyTree:
        return function(mean + sum(z * loading for z, loading in zip(point, loadings, strict=True)))

    values = jax.vmap(at_node, 1)(points)
    return values, per_row(weights, mean), per_row(points, mean[None]), loadings


def expectation(system: System, belief: Gaussian, function: Callable[[Vector], PyTree]) -> PyTree:
    """The mean of a function that, like the readout, sees the state only along the system's directions."""
    values, weights, _, _ = _at_nodes(system, belief, function)
    return jax.tree.map(lambda each: total(jax.vmap(jnp.multiply)(weights, each)), values)


def condition(system: System, belief: Gaussian, inputs: Inputs) -> tuple[Gaussian, Scalar]:
    """The Gaussian with the moments of the posterior after one step's observation, and that step's log-likelihood."""
    readout, peak = system.likelihood or system.log_likelihood, 0
    values, weights, points, loadings = _at_nodes(system, belief, lambda state: readout(state, inputs))
    if system.likelihood is None:
        peak = jax.lax.stop_gradient(total(values, jnp.maximum))
        values = jnp.exp(values - peak)
    mass = weights * jnp.where(inputs["scored"], values + _tiny(values) ** 3, 1)
    evidence = total(mass)
    shifts = [total(mass * z) / evidence for z in points]
    mean, covariance = belief
    for i, loading in enumerate(loadings):
        mean += shifts[i] * loading
        for j, other in enumerate(loadings):
            spread = total(mass * (points[i] * points[j])) / evidence - shifts[i] * shifts[j]
            covariance += (spread - (i == j)) * outer(loading, other)
    return Gaussian(mean, covariance), jnp.where(inputs["scored"], peak + jnp.log(evidence), 0)


def linearised(system: System, mean: Vector, inputs: Inputs) -> tuple[Vector, Callable[[Matrix], Matrix]]:
    """Where the mean moves, and the function that multiplies a matrix by the move's Jacobian from the left."""
    moved, push = jax.linearize(lambda state: system.move(state, inputs), mean)
    return moved, jax.vmap(push, 1, 1)


def _predict(system: System, belief: Gaussian, inputs: Inputs) -> Gaussian:
    mean, push = linearised(system, belief.mean, inputs)
    return Gaussian(mean, push(transposed(push(belief.covariance))) + diagonal_matrix(system.noise(inputs) ** 2))


def _known(state: Vector) -> Gaussian:
    return Gaussian(state, jnp.zeros_like(outer(state, state)))


def _filter_step(system: System, carried: Gaussian, inputs: Inputs) -> tuple[Gaussian, Filtered]:
    predicted = jax.tree.map(lambda fresh, old: jnp.where(inputs["start"], fresh, old), _known(system.initial), carried)
    filtered, log_likelihood = condition(system, predicted, inputs)
    return _predict(system, filtered, inputs), Filtered(log_likelihood, predicted, filtered)


def gaussian_recursion(system: System) -> Recursion:
    def step(carried: Gaussian, inputs: Inputs) -> tuple[Gaussian, Scalar]:
        following, found = _filter_step(system, carried, inputs)
        return following, found.log_likelihoods

    return Recursion(_known(system.initial), step)


def gaussian_filter(system: System, inputs: Inputs, length: Array | None = None) -> Filtered:
    """Filter all steps, or the first `length`. Reverse-mode differentiation needs `length` to be None."""
    return scan_steps(partial(_filter_step, system), _known(system.initial), inputs, length)[1]


def ends(inputs: Inputs) -> Array:
    """Where a step is the last of its sequence."""
    return jnp.concatenate([inputs["start"][1:], jnp.ones_like(inputs["start"][:1])])


def rts_step(
    filtered: Gaussian, pushed: Matrix, predicted: Gaussian, later: Gaussian, is_last: Array
) -> tuple[Gaussian, Matrix]:
    """A step's smoothed belief, and its covariance with the next step's.

    `predicted` and `later` (smoothed) are the next step's beliefs, and `pushed` is the Jacobian of the move times the
    filtered covariance.
    """
    # Rows that carry no noise have no variance, and must get no gain.
    regular = predicted.covariance + diagonal_matrix(jnp.full_like(filtered.mean, _tiny(pushed)))
    gain = jnp.where(is_last, 0, transposed(solve(regular, pushed)))
    spread = product(product(gain, later.covariance - predicted.covariance), transposed(gain))
    smoothed = Gaussian(filtered.mean + times(gain, later.mean - predicted.mean), filtered.covariance + spread)
    return smoothed, product(gain, later.covariance)


def gaussian_smoother(system: System, inputs: Inputs, length: Array | None = None) -> Smoothed:
    """Filter, then smooth backward. The arguments are those of `gaussian_filter`."""

    def retreat(later: Gaussian, step: tuple[Gaussian, Inputs, Array]) -> tuple[Gaussian, tuple[Gaussian, Matrix]]:
        filtered, own, is_last = step
        predicted = _predict(system, filtered, own)
        pushed = linearised(system, filtered.mean, own)[1](filtered.covariance)
        smoothed, cross = rts_step(filtered, pushed, predicted, later, is_last)
        return smoothed, (smoothed, cross)

    found = gaussian_filter(system, inputs, length)
    steps = found.filtered, inputs, ends(inputs)
    return Smoothed(*found, *scan_steps(retreat, _known(system.initial), steps, length, reverse=True)[1])


def expected_log_joint(system: System, smoothed: Smoothed, inputs: Inputs) -> Float[Array, "step *fits"]:
    """EM's objective: each step's log-density of its observation and of the next state, averaged over `smoothed`."""

    def one_step(now: Gaussian, later: Gaussian, cross: Matrix, own: Inputs, is_last: Array) -> Scalar:
        now = now._replace(mean=jnp.where(own["start"], system.initial, now.mean))
        seen = expectation(system, now, lambda state: system.log_likelihood(state, own))
        moved, push = linearised(system, now.mean, own)
        spread = later.covariance - 2 * push(cross) + push(transposed(push(now.covariance)))
        squares = (later.mean - moved) ** 2 + jnp.moveaxis(jnp.diagonal(spread), -1, 0)
        noisy = ((noise := system.noise(own)) > 0) & ~is_last
        noise = jnp.where(noisy, noise, 1)
        return jnp.where(own["scored"], seen, 0) - total(jnp.where(noisy, jnp.log(noise) + squares / (2 * noise**2), 0))

    later = jax.tree.map(lambda array: jnp.roll(array, -1, axis=0), smoothed.smoothed)
    return jax.vmap(one_step)(smoothed.smoothed, later, smoothed.cross_covariance, inputs, ends(inputs))
