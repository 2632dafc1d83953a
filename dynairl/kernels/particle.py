"""The bootstrap particle filter and its smoother, for one fit: any readout, and a state of any size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from dynairl.kernels.gaussian import ends
from dynairl.kernels.state_space import Inputs, System

Cloud = Float[Array, "row particle"]
Weights = Float[Array, " particle"]


class Particles(NamedTuple):
    """For each step: its log-likelihood, the particles, and their weights once it has been seen.

    The exponential of the summed log-likelihoods is unbiased. Its Monte Carlo error is its spread over keys.
    """

    log_likelihoods: Float[Array, " step"]
    particles: Float[Array, "step row particle"]
    weights: Float[Array, "step particle"]


def _systematic(offset: Float[Array, ""], weights: Weights) -> Int[Array, " particle"]:
    """The ancestor of each new particle, found in linear time."""
    count = len(weights)
    reached = jnp.ceil(jnp.cumsum(weights)[:-1] * count - offset).astype(jnp.int32)
    return jnp.cumsum(jnp.zeros(count, jnp.int32).at[reached].add(1, mode="drop"))


def _moved(system: System, cloud: Cloud, inputs: Inputs) -> Cloud:
    return jax.vmap(system.move, (1, None), 1)(cloud, inputs)


def particle_filter(key: PRNGKeyArray, system: System, inputs: Inputs, particles: int = 1000) -> Particles:
    """Filter with an even number of particles, resampling whenever half of them have lost their weight."""
    dtype, half = system.initial.dtype, -(-particles // 2)
    uniform = jnp.full(2 * half, 0.5 / half, dtype)
    fresh = jnp.repeat(system.initial[:, None], 2 * half, axis=1)

    def advance(
        carry: tuple[Cloud, Weights], step: tuple[Inputs, PRNGKeyArray, Array]
    ) -> tuple[tuple[Cloud, Weights], Particles]:
        own, step_key, offset = step
        cloud, weights = jnp.where(own["start"], fresh, carry[0]), jnp.where(own["start"], uniform, carry[1])
        logs = jnp.where(own["scored"], jax.vmap(system.log_likelihood, (1, None))(cloud, own), 0)
        peak = lax.stop_gradient(logs.max())
        mass = weights * jnp.exp(logs - peak)
        found = Particles(peak + jnp.log(mass.sum()), cloud, weights := mass / mass.sum())

        def resampled() -> tuple[Cloud, Weights]:
            ancestors = _systematic(offset, lax.stop_gradient(weights))
            # This ratio is 1, but carries the weights' gradient across the resampling.
            return cloud[:, ancestors], uniform * weights[ancestors] / lax.stop_gradient(weights[ancestors])

        cloud, weights = lax.cond(jnp.sum(weights**2) * half > 1, resampled, lambda: (cloud, weights))
        # Neighbours, which are often copies, get opposite noise: half the draws, and less variance.
        draws = jax.random.normal(step_key, (len(cloud), half), jnp.float32).astype(dtype)
        noise = jnp.stack([draws, -draws], axis=-1).reshape(cloud.shape)
        return (_moved(system, cloud, own) + system.noise(own)[:, None] * noise, weights), found

    steps, (noise_key, offset_key) = len(inputs["start"]), jax.random.split(key)
    randomness = jax.random.split(noise_key, steps), jax.random.uniform(offset_key, (steps,), dtype)
    return lax.scan(advance, (fresh, uniform), (inputs, *randomness))[1]


def particle_smoother(
    key: PRNGKeyArray, system: System, inputs: Inputs, particles: int = 1000, paths: int = 200
) -> Float[Array, "step row path"]:
    """Whole paths of the state drawn from its posterior, by backward simulation."""

    def retreat(later: Cloud, step: tuple[Particles, Inputs, Array, PRNGKeyArray]) -> tuple[Cloud, Cloud]:
        found, own, is_last, step_key = step
        # Without noise only a path's own ancestor, or a copy of it, can lead to it.
        noise = jnp.maximum(system.noise(own), 100 * jnp.finfo(later.dtype).eps)[:, None, None]
        misfit = (((later[:, :, None] - _moved(system, found.particles, own)[:, None]) / noise) ** 2).sum(axis=0)
        cumulative = jnp.cumsum(jax.nn.softmax(jnp.log(found.weights) - jnp.where(is_last, 0, misfit / 2)), axis=1)
        chosen = (cumulative[:, :-1] < jax.random.uniform(step_key, (paths, 1), later.dtype)).sum(axis=1)
        return found.particles[:, chosen], found.particles[:, chosen]

    filter_key, path_key = jax.random.split(key)
    filtered = particle_filter(filter_key, system, inputs, particles)
    steps = filtered, inputs, ends(inputs), jax.random.split(path_key, len(inputs["start"]))
    return lax.scan(retreat, jnp.repeat(system.initial[:, None], paths, axis=1), steps, reverse=True)[1]
