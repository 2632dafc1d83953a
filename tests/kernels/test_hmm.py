from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy.special import softmax

from dynairl.kernels import (
    Chain,
    Symbols,
    expected_counts,
    forward_backward,
    sample_states,
    symbol_log_likelihoods,
    viterbi,
)
from tests.oracles import hmm as oracle

seeds = st.integers(0, 2**32 - 1)
counts = jax.jit(expected_counts, static_argnums=2)


def problem(seed, steps=6, states=3):
    random = np.random.default_rng(seed)
    starts = np.append(True, random.random(steps - 1) < 0.25)
    return (
        random.dirichlet(np.ones(states)),
        random.dirichlet(np.ones(states), states),
        3 * random.normal(size=(steps, states)),
        starts,
    )


def assert_matches(found, wanted, tolerance=1e-9):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@given(seeds)
def test_forward_backward_and_viterbi_match_enumeration(seed):
    arguments = problem(seed)
    paths, joint = oracle.enumerate_paths(*arguments)
    with jax.enable_x64(True):
        assert_matches(forward_backward(*arguments), oracle.posterior(*arguments))
        np.testing.assert_array_equal(jax.jit(viterbi)(*arguments), paths[joint.argmax()])


@pytest.mark.parametrize("small", [0, 1e-9, 1e-30])
def test_tiny_transitions_are_exact_with_finite_gradients_in_float32(small):
    initial, _, log_emissions, starts = problem(1)
    transition = np.array([[1 - small, small, 0], [small, 0.5, 0.5 - small], [0.3, small, 0.7 - small]]) + (
        small > 0
    ) * np.diag([small], 2)
    arguments = initial, transition, 8 * log_emissions, starts
    assert_matches(forward_backward(*arguments), oracle.posterior(*arguments), 1e-4)
    gradients = jax.grad(lambda *a: forward_backward(*a, starts).log_likelihood, (0, 1, 2))(*arguments[:3])
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_an_unreachable_state_that_fits_far_better_does_not_count():
    log_emissions = np.array([[-1.0, -1], [-200, 0], [-1, -1]])
    assert forward_backward(np.array([1.0, 0]), np.eye(2), log_emissions).log_likelihood == pytest.approx(-202)


def test_a_state_left_200_nats_behind_can_come_back():
    found = forward_backward(np.array([0.5, 0.5]), np.eye(2), np.array([[0.0, -200], [-300, 0]]))
    assert found.log_likelihood == pytest.approx(-200 + np.log(0.5))
    np.testing.assert_allclose(found.smoothed, [[0, 1], [0, 1]], atol=1e-6)


def test_gradients_match_finite_differences(x64):
    *arrays, starts = problem(2)
    check_grads(lambda *a: forward_backward(*a, starts)[::3], arrays, order=1, eps=1e-6)


def test_vmap_agrees_with_single_calls_whatever_is_mapped():
    problems = [problem(seed) for seed in range(4)]
    stacked, first = [jnp.asarray(np.stack(each)) for each in zip(*problems, strict=True)], problems[0]
    assert_matches([a[2] for a in jax.vmap(forward_backward)(*stacked)], oracle.posterior(*problems[2]), 1e-4)
    some = jax.vmap(forward_backward, (None, 0, None, None))(first[0], stacked[1], *first[2:])
    assert_matches([a[3] for a in some], oracle.posterior(first[0], problems[3][1], *first[2:]), 1e-4)


def test_sampled_paths_follow_the_posterior():
    arguments = problem(3, steps=4, states=2)
    drawn = jax.vmap(lambda key: sample_states(key, *map(jnp.asarray, arguments)))(
        jax.random.split(jax.random.key(0), 20_000)
    )
    frequency = np.bincount(np.asarray(drawn) @ [8, 4, 2, 1], minlength=16) / len(drawn)
    np.testing.assert_allclose(frequency, softmax(oracle.enumerate_paths(*arguments)[1]), atol=0.012)


def symbol_problem(seed, steps, states=3, contexts=False):
    random = np.random.default_rng(seed)
    transition = random.dirichlet(np.ones(states), (4, states) if contexts else states)
    chain = Chain(random.dirichlet(np.ones(states)), transition, random.random((5, states)))
    starts = np.append(True, random.random(steps - 1) < 0.05)
    return chain, Symbols(
        random.integers(5, size=steps), starts, None, random.integers(4, size=steps) if contexts else None
    )


@pytest.mark.parametrize("contexts", [False, True])
@given(seeds, st.integers(1, 150))
def test_the_gpu_schedule_gives_the_serial_result_whatever_fills_the_padding(contexts, seed, length):
    chain, data = symbol_problem(seed, 150, contexts=contexts)
    padded, other = data._replace(length=np.int32(length)), symbol_problem(seed + 1, 150, contexts=contexts)[1]
    refilled = jax.tree.map(lambda a, b: np.where(np.arange(150) < length, a, b), data, other)._replace(
        length=padded.length
    )
    with jax.enable_x64(True):
        assert_matches(counts(chain, refilled, 16), counts(chain, padded, None))
        each = [jax.jit(symbol_log_likelihoods, static_argnums=2)(chain, refilled, chunk) for chunk in (None, 16)]
        assert_matches([*each, each[0].sum()], [each[1], each[0], counts(chain, padded, None).log_likelihood])


@pytest.mark.parametrize(("states", "contexts"), [(1, False), (4, True), (6, False), (6, True)])
def test_the_gpu_schedule_takes_any_number_of_states_side_by_side_and_differentiates(x64, states, contexts):
    problems = [symbol_problem(seed, 70, states, contexts) for seed in range(2)]
    chain, data = jax.tree.map(lambda *each: np.stack(each, axis=-1), *(own[0] for own in problems)), problems[0][1]
    assert_matches(counts(chain, data, 6), counts(chain, data, None))
    slopes = jax.jit(jax.grad(lambda at, chunk: counts(at, data, chunk).log_likelihood.sum()), static_argnums=1)
    assert_matches(slopes(chain, 6), slopes(chain, None))


def test_the_gpu_schedule_keeps_rare_symbols_and_transitions_in_float32():
    chain, data = symbol_problem(0, 600)
    chain = chain._replace(transition=np.eye(3) * (1 - 3e-10) + 1e-10, emission=chain.emission**12)
    with jax.enable_x64(True):
        wanted = counts(chain, data, None)
    for found, exact in zip(counts(chain, data, 128), wanted, strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-3, atol=1e-3)


def test_context_transitions_match_enumeration(x64):
    chain, data = symbol_problem(0, 6, contexts=True)
    wanted = oracle.posterior(
        chain.initial, chain.transition[data.contexts], np.log(chain.emission[data.symbols]), data.starts
    )
    found = counts(chain, data, None)
    assert_matches(
        [found.log_likelihood, found.initial, found.transition.sum(0), found.emission],
        [*wanted[:3], np.eye(5)[data.symbols].T @ wanted[3]],
    )


def test_ragged_sessions_give_the_sum_of_their_values_and_gradients(x64):
    chain, data = symbol_problem(0, 5008)
    edges = [0, 1, 8, 5008]

    def value_and_gradient(begin, end):
        part = Symbols(data.symbols[begin:end], np.isin(np.arange(begin, end), edges))
        return jax.tree.leaves(jax.value_and_grad(lambda c: expected_counts(c, part).log_likelihood)(chain))

    apart = [value_and_gradient(*pair) for pair in pairwise(edges)]
    assert_matches(value_and_gradient(0, 5008), [sum(each) for each in zip(*apart, strict=True)])


def test_many_states_and_fits_side_by_side():
    chain, data = symbol_problem(0, 50, states=21)
    wide = jax.tree.map(lambda array: np.repeat(array[..., None], 64, axis=-1), chain)
    wanted = oracle.forward(*chain[:2], chain.emission[data.symbols], data.starts).sum()
    np.testing.assert_allclose(counts(wide, data, None).log_likelihood, wanted, rtol=1e-5)


def test_a_million_float32_steps_keep_their_total():
    chain, data = symbol_problem(0, 1_000_000)
    rough = counts(chain, data, None).log_likelihood
    with jax.enable_x64(True):
        assert rough.dtype == jnp.float32
        assert abs(float(rough) - counts(chain, data, None).log_likelihood) < 0.2


@pytest.mark.parametrize("contexts", [False, True])
def test_long_sequences_taken_in_blocks_give_the_same_counts(x64, contexts):
    chain, data = symbol_problem(0, 40_000, contexts=contexts)
    for length in 1, 2048, 39_001:
        whole = jax.tree.map(lambda column, length=length: column[:length], data)
        assert_matches(counts(chain, data._replace(length=np.int32(length)), None), counts(chain, whole, None))
