"""The paper's recipe for one EM iteration, jitted and vmapped, as the peer of the IRL benchmarks.

Its E-step is a textbook scan. Its M-step takes 10 Adam steps through 100 dense soft-Bellman sweeps. It is
given expected counts, which the paper does not mention, so that its M-step does not grow with the data.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import best_of
from jax import Array, lax

import dynairl as dr

ITERATIONS = 150


def seconds_per_iteration(paths: Any, states: int = 3, fits: tuple[int, ...] = (8, 32)) -> float:
    """The time of one iteration of one fit, at the best of several batch sizes, without compilation."""
    model, _, batch = dr.start(dr.SwitchingIRL(dr.labyrinth(), states=states, habits=False), paths)
    world, adam = model.world, optax.adam(0.1)
    source, action, target, _ = world.outcomes
    dense, laplacian = np.zeros((world.size, 3, world.size), np.float32), np.diag(world.degree).astype(np.float32)
    dense[source, action, target], laplacian[source, target] = 1, -1
    legal, scored = dense.any(axis=2), np.asarray(batch.scored)
    location, taken = world.choices[np.asarray(batch.columns["symbol"])[scored]].T
    starts = np.asarray(batch.start)[scored]

    def log_policy(reward: Array) -> Array:
        def action_values(value: Array) -> Array:
            return jnp.where(legal, reward[..., None] + 0.8 * jnp.einsum("sat,kt->ksa", dense, value), -1e9)

        value = lax.fori_loop(0, 100, lambda _, v: jax.nn.logsumexp(action_values(v), axis=-1), jnp.zeros_like(reward))
        return jax.nn.log_softmax(action_values(value), axis=-1)

    def iteration(initial: Array, transition: Array, reward: Array) -> tuple[Array, ...]:
        def forward(before: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
            joint = jnp.where(step[1], initial, before @ transition) * step[0]
            return joint / joint.sum(), (joint / joint.sum(), joint.sum())

        def backward(future: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            return jnp.where(step[1], 1, transition @ (step[0] * future)), future

        def loss(at: Array) -> Array:
            return jnp.sum((at @ laplacian) ** 2) / 8 - jnp.sum(counts * log_policy(at))

        def descend(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
            update, memory = adam.update(jax.grad(loss)(carry[0]), carry[1])
            return carry[0] + update, memory

        emission = jnp.exp(log_policy(reward))[:, location, taken].T
        filtered, scale = lax.scan(forward, initial, (emission, starts))[1]
        emission /= scale[:, None]
        future = lax.scan(backward, jnp.ones(states), (emission, starts), reverse=True)[1]
        moves = transition * (filtered[:-1].T @ (emission * future * ~starts[:, None])[1:]) + 10 * jnp.eye(states)
        counts = jnp.zeros((states, *legal.shape)).at[:, location, taken].add((filtered * future).T)
        reward = lax.fori_loop(0, 10, descend, (reward, adam.init(reward)))[0]
        return (filtered * future)[starts].mean(axis=0), moves / moves.sum(axis=1, keepdims=True), reward

    def per_fit(count: int) -> float:
        rewards = jax.random.normal(jax.random.key(0), (count, states, world.size))
        arguments = jnp.full((count, states), 1 / states), jnp.full((count, states, states), 1 / states), rewards
        compiled = jax.jit(jax.vmap(iteration))
        return best_of(3, lambda: jax.block_until_ready(compiled(*arguments))) / count

    return min(map(per_fit, fits))
