"""Filter and smooth a linear dynamical system whose outputs are Gaussian, Poisson or Bernoulli.

Outputs are taken in one at a time. That is exact for Gaussian ones, and matches moments for the others.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float

from dynairl.kernels.gaussian import Gaussian, Smoothed, rts_step
from dynairl.kernels.lanes import row, scan_steps, total
from dynairl.kernels.small_matrices import outer, product, times

# From an output, the mean and variance of its drive, and its noise: the log of the output's predictive density,
# and the first derivative and the negative second derivative of that in the mean.
Site = Callable[[Array, Array, Array, Array], tuple[Array, Array, Array]]
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(8)


def gaussian_site(output: Array, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array, Array]:
    precision = 1 / (variance + noise)
    log_density = 0.5 * (jnp.log(precision / (2 * jnp.pi)) - precision * (output - mean) ** 2)
    return log_density, precision * (output - mean), precision


def log_probit(margin: Array) -> Array:
    """log Φ, several times faster than JAX's own. Where Φ would underflow it goes on as a parabola."""
    edge = -((-jnp.log(jnp.finfo(margin.dtype).tiny)) ** 0.5)
    near = jnp.where(margin < edge, edge, margin)
    return jnp.log(0.5 * lax.erfc(-near / 2**0.5)) + (near**2 - margin**2) / 2


def bernoulli_site(output: Array, mean: Array, variance: Array, _: Array) -> tuple[Array, Array, Array]:
    """With a probit link, the moments have a closed form."""
    scale = (2 * output - 1) * lax.rsqrt(1 + variance)
    log_density = log_probit(margin := scale * mean)
    hazard = jnp.exp(-(margin**2) / 2 - log_density) / (2 * jnp.pi) ** 0.5
    return log_density, scale * hazard, scale**2 * hazard * (margin + hazard)


def poisson_site(output: Array, mean: Array, variance: Array, _: Array) -> tuple[Array, Array, Array]:
    """Quadrature around the mode, since a large count is far sharper than the prediction."""
    variance = jnp.maximum(variance, 1e-9)
    mode = (mean + variance * (output + 0.5) * jnp.log(output + 0.5)) / (1 + variance * (output + 0.5))
    for _step in range(4):
        mode += (variance * (output - jnp.exp(mode)) - mode + mean) / (1 + variance * jnp.exp(mode))
    width, nodes = lax.rsqrt(1 / variance + jnp.exp(mode)), jnp.asarray(_NODES, mean.dtype)
    drive = mode + width * nodes
    logs = output * drive - jnp.exp(drive) - (drive - mean) ** 2 / (2 * variance) + nodes**2 / 2
    mass = jnp.asarray(_WEIGHTS / _WEIGHTS.sum(), mean.dtype) * jnp.exp(logs - (peak := total(logs, jnp.maximum)))
    shift = total(mass * nodes) / total(mass)
    spread = width**2 * (total(mass * nodes**2) / total(mass) - shift**2)
    log_density = peak + jnp.log(total(mass) * width * lax.rsqrt(variance)) - gammaln(output + 1)
    return log_density, (mode + width * shift - mean) / variance, (variance - spread) / variance**2


class LinearSystem(NamedTuple):
    """x₁ ~ N(0, I); xₜ₊₁ = `transition` xₜ + pushₜ + N(0, `state_noise`); the drive is `loading` xₜ + offsetₜ."""

    transition: Float[Array, "state state"]
    state_noise: Float[Array, "state state"]
    loading: Float[Array, "output state"]
    observation_noise: Float[Array, " output"]


class Observations(NamedTuple):
    """Sequences joined end to end. Outputs that were not `seen` are ignored."""

    outputs: Float[Array, "step output"]
    seen: Bool[Array, "step output"]
    start: Bool[Array, " step"]
    push: Float[Array, "step state"]
    offset: Float[Array, "step output"]


def kalman_smoother(
    system: LinearSystem, data: Observations, site: Site = gaussian_site, length: Array | None = None
) -> Smoothed:
    """Filter and smooth all steps, or the first `length`. Reverse-mode differentiation needs `length` to be None."""
    transition, size = system.transition, len(system.transition)
    first = Gaussian(jnp.zeros(size, transition.dtype), jnp.eye(size, dtype=transition.dtype))

    def advance(carried: Gaussian, own: Observations) -> tuple[Gaussian, tuple[Array, Gaussian, Gaussian]]:
        def take_in(index: Array, so_far: tuple[Gaussian, Array]) -> tuple[Gaussian, Array]:
            (mean, covariance), loading = so_far[0], row(system.loading, index)
            along = times(covariance, loading)
            drive = total(loading * mean) + row(own.offset, index), total(loading * along)
            found = site(row(own.outputs, index), *drive, row(system.observation_noise, index))
            log_density, slope, bend = (jnp.where(row(own.seen, index), each, 0) for each in found)
            return Gaussian(mean + slope * along, covariance - bend * outer(along, along)), so_far[1] + log_density

        predicted = jax.tree.map(lambda fresh, old: jnp.where(own.start, fresh, old), first, carried)
        filtered, log_likelihood = lax.fori_loop(
            0, len(system.loading), take_in, (predicted, jnp.zeros((), transition.dtype))
        )
        spread = product(product(transition, filtered.covariance), transition.T)
        following = Gaussian(times(transition, filtered.mean) + own.push, (spread + spread.T) / 2 + system.state_noise)
        return following, (log_likelihood, predicted, filtered)

    def retreat(carry: tuple[Gaussian, Gaussian, Array], step: tuple[Gaussian, Gaussian, Array]) -> tuple[tuple, tuple]:
        (later, predicted, is_last), (own_predicted, filtered, start) = carry, step
        smoothed, cross = rts_step(filtered, product(transition, filtered.covariance), predicted, later, is_last)
        return (smoothed, own_predicted, start), (smoothed, cross)

    log_likelihoods, predicted, filtered = scan_steps(advance, first, data, length)[1]
    steps, past_the_end = (predicted, filtered, data.start), (first, first, jnp.array(True))
    backward = scan_steps(retreat, past_the_end, steps, length, reverse=True)[1]
    return Smoothed(log_likelihoods, predicted, filtered, *backward)
