"""Forward–backward one step after another: the schedule for a CPU."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dynairl.kernels.hmm_step import Belief, Chain, Counts, Step, Symbols, scaled
from dynairl.kernels.lanes import add_to_row, kahan_add, row, with_row

Index = Array | int
_LONGEST_UNBLOCKED, _BLOCK = 32_768, 1024


def _length(data: Symbols) -> Index:
    return len(data.starts) if data.length is None else data.length


def _step(chain: Chain, data: Symbols, index: Array) -> Step:
    transition = chain.transition if data.contexts is None else row(chain.transition, row(data.contexts, index))
    return Step(chain.initial, transition, row(data.starts, index))


def _filter(chain: Chain, data: Symbols, index: Array, before: Belief) -> tuple[Belief, Float[Array, " *fits"]]:
    if data.symbols is None:
        likelihood, log_scale = scaled(row(chain.emission, index))
    else:
        likelihood, log_scale = row(chain.emission, row(data.symbols, index)), 0
    filtered, log_likelihood = _step(chain, data, index).filter(before, likelihood)
    return filtered, log_likelihood + log_scale


def log_likelihoods(chain: Chain, data: Symbols) -> Float[Array, "step *fits"]:
    """The log-probability of each symbol given the earlier ones; 0 in the padding."""

    def advance(index: Array, carry: tuple[Belief, Array]) -> tuple[Belief, Array]:
        filtered, log_likelihood = _filter(chain, data, index, carry[0])
        return filtered, with_row(carry[1], index, log_likelihood)

    empty = jnp.zeros_like(chain.initial, shape=(len(data.starts), *chain.initial.shape[1:]))
    return lax.fori_loop(0, _length(data), advance, (chain.initial, empty))[1]


def _forward(chain: Chain, data: Symbols, first: Index, count: Index, carry: tuple[Array, ...]) -> tuple[Array, ...]:
    """Filter `count` steps from `first`, storing the belief before each and adding up the log-likelihood."""

    def advance(place: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        before, beliefs, so_far, lost = carry
        filtered, log_likelihood = _filter(chain, data, first + place, before)
        return filtered, with_row(beliefs, place, before), *kahan_add(so_far, lost, log_likelihood)

    return lax.fori_loop(0, count, advance, carry)


def _backward(
    chain: Chain, data: Symbols, first: Index, count: Index, posterior: Belief, beliefs: Array, so_far: Chain
) -> tuple[Belief, Array, Chain]:
    """Smooth those steps from the `posterior` of the last, adding to the counts. Without symbols, into `beliefs`."""

    def retreat(done: Array, carry: tuple[Belief, Belief, Array, Chain]) -> tuple[Belief, Belief, Array, Chain]:
        posterior, before, beliefs, (initial, transition, emission) = carry
        place = count - 1 - done
        step = _step(chain, data, first + place)
        earlier, pairs = step.smooth(before, posterior)
        if data.symbols is None:
            beliefs = with_row(beliefs, place, posterior)
        else:
            emission = add_to_row(emission, row(data.symbols, first + place), posterior)
        if data.contexts is None:
            transition += pairs
        else:
            transition = add_to_row(transition, row(data.contexts, first + place), pairs)
        initial += jnp.where(step.start, posterior, 0)
        # Reading a step ahead lets XLA overwrite the beliefs in place.
        return earlier, row(beliefs, place - 1), beliefs, Chain(initial, transition, emission)

    carry = lax.fori_loop(0, count, retreat, (posterior, row(beliefs, jnp.asarray(count - 1)), beliefs, so_far))
    return carry[0], carry[2], carry[3]


def _in_blocks(chain: Chain, data: Symbols, carry: tuple[Array, ...], empty: Chain) -> tuple[Array, Chain]:
    """Keep one belief to a block, and filter each block again on the way back. That beats leaving the cache."""
    length = _length(data)

    def span(block: Array) -> tuple[Array, Array]:
        return block * _BLOCK, jnp.minimum(_BLOCK, length - block * _BLOCK)

    def advance(block: Array, loop: tuple[Array, tuple[Array, ...]]) -> tuple[Array, tuple[Array, ...]]:
        return with_row(loop[0], block, loop[1][0]), _forward(chain, data, *span(block), loop[1])

    def retreat(done: Array, loop: tuple[Belief, Array, Chain]) -> tuple[Belief, Array, Chain]:
        first, count = span(block := blocks - 1 - done)
        beliefs = _forward(chain, data, first, count, (row(saved, block), loop[1], *carry[2:]))[1]
        return _backward(chain, data, first, count, loop[0], beliefs, loop[2])

    blocks, room = -(-length // _BLOCK), (-(-len(data.starts) // _BLOCK), *chain.initial.shape)
    saved, found = lax.fori_loop(0, blocks, advance, (jnp.zeros_like(chain.initial, shape=room), carry))
    return found[2], lax.fori_loop(0, blocks, retreat, (found[0], found[1], empty))[2]


def counts(chain: Chain, data: Symbols) -> Counts:
    """Expected counts, added up during the backward pass so that only the filtered beliefs are stored."""
    zero, length = jnp.zeros_like(chain.initial[0]), _length(data)
    blocked = data.symbols is not None and data.length is not None and len(data.starts) > _LONGEST_UNBLOCKED
    beliefs = jnp.zeros_like(zero, shape=(_BLOCK if blocked else len(data.starts), *chain.initial.shape))
    empty = Chain(*map(jnp.zeros_like, chain._replace(emission=zero) if data.symbols is None else chain))
    if blocked:
        log_likelihood, found = _in_blocks(chain, data, (chain.initial, beliefs, zero, zero), empty)
    else:
        last, beliefs, log_likelihood, _ = _forward(chain, data, 0, length, (chain.initial, beliefs, zero, zero))
        _, beliefs, found = _backward(chain, data, 0, length, last, beliefs, empty)
    emission = beliefs if data.symbols is None else found.emission
    return Counts(log_likelihood, found.initial, found.transition * chain.transition, emission)
