import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import dynairl as dr
from dynairl.kernels import log_policy, reward_from_value, soft_bellman
from tests.oracles.irl import soft_value_and_policy


def slippery(seed=0, size=6):
    random = np.random.default_rng(seed)
    dense = (
        random.dirichlet(np.ones(size), (size, 3)) * (random.random((size, 3, size)) < 0.6)
        + 0.1 * np.roll(np.eye(size), 1, 1)[:, None]
    )
    dense /= dense.sum(axis=2, keepdims=True)
    dense[::2, 2] = 0
    return dense, dr.maze_from_transitions(dense).dynamics, random.normal(size=size)


@pytest.mark.parametrize("gamma", [0.3, 0.8, 0.99])
def test_values_and_policies_match_dense_iteration(x64, gamma):
    dense, dynamics, reward = slippery()
    value, policy = soft_value_and_policy(dense, reward, gamma)
    np.testing.assert_allclose(found := soft_bellman(reward, dynamics, gamma), value, rtol=1e-11)
    np.testing.assert_allclose(np.exp(log_policy(found, dynamics, gamma)), policy[dense.sum(axis=2) > 0], atol=1e-11)
    np.testing.assert_allclose(reward_from_value(found, dynamics, gamma), reward, atol=1e-11)


def test_implicit_gradients_match_finite_differences(x64):
    _, dynamics, reward = slippery()
    check_grads(jax.jit(lambda r, g: soft_bellman(r, dynamics, g)), (reward, jnp.array(0.8)), order=2, eps=1e-5)


def test_maps_side_by_side_follow_their_dtype_and_survive_a_nan():
    dense, dynamics, reward = slippery()
    rewards, gammas = jnp.stack([reward, reward * np.nan, 2 * reward], axis=1), jnp.array([0.5, 0.8, 0.9])
    for found in (
        soft_bellman(rewards, dynamics, gammas),
        jax.vmap(soft_bellman, (1, None, 0), 1)(rewards, dynamics, gammas),
    ):
        assert found.dtype == jnp.float32
        np.testing.assert_allclose(found[:, 2], soft_value_and_policy(dense, 2 * reward, 0.9)[0], rtol=1e-5)
