"""Forward–backward with time cut into chunks that advance side by side: the schedule for a GPU.

Each chunk is first reduced to one transfer matrix. Products of those give the exact beliefs at every
chunk's two ends, from which all chunks are filtered and smoothed at once. A turn of each loop takes several
steps and, with few states, is about one kernel.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from dynairl.kernels.apart import apart, cellwise, together, where
from dynairl.kernels.hmm_step import Chain, Counts, Step, Symbols, scaled
from dynairl.kernels.lanes import gather, per_row, total

Beliefs = Float[Array, "state chunk *fits"]
Transfers = Float[Array, "exit entry chunk *fits"]
# Code grows with the steps to a turn, and with the cube of the states taken apart.
_TURN, _MOST_STATES_APART = 4, 4


class _Chunks(NamedTuple):
    """The data with one column per chunk. Each step of the padding is a session of its own, with no symbol."""

    symbols: Int[Array, "*turn_and_step chunk"]
    starts: Bool[Array, "*turn_and_step chunk"]
    real: Bool[Array, "*turn_and_step chunk"]
    contexts: Int[Array, "*turn_and_step chunk"] | None

    def steps(self) -> list["_Chunks"]:
        """Those of one turn."""
        return [jax.tree.map(lambda column, step=step: column[step], self) for step in range(len(self.starts))]


def _cut(data: Symbols, size: int) -> _Chunks:
    count = -(-len(data.starts) // size)
    index = jnp.arange(count * size).reshape(count, size).T.reshape(-1, math.gcd(size, _TURN), count)
    real = index < (len(data.starts) if data.length is None else data.length)

    def laid_out(column: Array | None, padding: int) -> Array:
        return jnp.where(real, index if column is None else jnp.asarray(column).at[index].get(mode="clip"), padding)

    contexts = None if data.contexts is None else laid_out(data.contexts, 0)
    return _Chunks(laid_out(data.symbols, 0), laid_out(data.starts, True), real, contexts)


def _fused(array: Array, state_axes: int) -> Any:
    return apart(array, state_axes) if len(array) <= _MOST_STATES_APART else array


class _Tables:
    """A chain with its state axes first, from which one step of every chunk is looked up as one more fit axis."""

    def __init__(self, chain: Chain, chunks: _Chunks) -> None:
        self.fit_axes = chain.initial.ndim - 1
        stack = chain.transition[None] if chunks.contexts is None else chain.transition
        self.initial = _fused(chain.initial[:, None], 1)
        self.transition = _fused(jnp.moveaxis(stack, 0, 2), 2)
        self.emission = _fused(jnp.moveaxis(chain.emission, 0, 1), 1)

    def per_chunk(self, column: Array) -> Array:
        return column.reshape(-1, *(1,) * self.fit_axes)

    def _rows(self, table: Any, index: Array) -> Any:
        return cellwise(lambda cell: gather(cell, (..., index, *(slice(None),) * self.fit_axes)), table)

    def step(self, own: _Chunks) -> Step:
        transition = self.transition if own.contexts is None else self._rows(self.transition, own.contexts)
        return Step(self.initial, transition, self.per_chunk(own.starts))

    def likelihood(self, own: _Chunks) -> Beliefs:
        return where(self.per_chunk(own.real), self._rows(self.emission, own.symbols), 1)

    def filter(self, before: Beliefs, own: _Chunks) -> tuple[Beliefs, Float[Array, "chunk *fits"]]:
        filtered, log_likelihood = self.step(own).filter(before, self.likelihood(own))
        return filtered, jnp.where(self.per_chunk(own.real), log_likelihood, 0)


def _normalised(transfers: Transfers) -> Transfers:
    return transfers / total(total(transfers))


def _ends(chain: Chain, tables: _Tables, chunks: _Chunks) -> tuple[Beliefs, Beliefs]:
    """The filtered belief before each chunk, and the evidence of everything after it."""
    (states, *fits), count = chain.initial.shape, chunks.symbols.shape[-1]
    identity = jnp.eye(states, dtype=chain.initial.dtype).reshape(states, states, 1, *(1 for _ in fits))

    def advance(transfers: Transfers, turn: _Chunks) -> tuple[Transfers, None]:
        for own in turn.steps():
            step, scale = tables.step(own), 1 / total(total(transfers))
            # A session's start forgets the state, but each entry keeps the weight that it has earned.
            from_each_entry = Step(step.initial[:, None] * total(transfers), step.transition[:, :, None], step.start)
            transfers = from_each_entry.predict(transfers) * scale * tables.likelihood(own)[:, None]
        return transfers, None

    def shifted(products: Transfers, by: Array | int) -> Transfers:
        source = jnp.arange(count) - by
        inside = per_row((source >= 0) & (source < count), chain.initial)
        return jnp.where(inside, products.at[:, :, source].get(mode="clip"), identity)

    def after(later: Transfers, earlier: Transfers) -> Transfers:
        return total(jnp.swapaxes(_normalised(later), 0, 1)[:, :, None] * _normalised(earlier)[:, None])

    def double(level: Array, products: tuple[Transfers, Transfers]) -> tuple[Transfers, Transfers]:
        prefix, suffix = products
        return after(prefix, shifted(prefix, 1 << level)), after(shifted(suffix, -(1 << level)), suffix)

    empty = _fused(jnp.broadcast_to(identity, (states, states, count, *fits)), 2)
    transfers = together(lax.scan(advance, empty, chunks)[0])
    prefix, suffix = lax.fori_loop(0, (count - 1).bit_length(), double, (transfers, transfers))
    first = total(jnp.swapaxes(_normalised(shifted(prefix, 1)), 0, 1))
    return _fused(first, 1), _fused(total(_normalised(shifted(suffix, -1))), 1)


def _filter_turn(tables: _Tables, belief: Beliefs, turn: _Chunks) -> tuple[list[Beliefs], list[Array]]:
    """The beliefs before each step of a turn and after its last, and each step's log-likelihood."""
    beliefs, log_likelihoods = [belief], []
    for own in turn.steps():
        belief, log_likelihood = tables.filter(belief, own)
        beliefs.append(belief)
        log_likelihoods.append(log_likelihood)
    return beliefs, log_likelihoods


def log_likelihoods(chain: Chain, data: Symbols, size: int) -> Float[Array, "step *fits"]:
    """The log-probability of each symbol given the earlier ones; 0 in the padding."""
    tables = _Tables(chain, chunks := _cut(data, size))

    def advance(before: Beliefs, turn: _Chunks) -> tuple[Beliefs, Array]:
        beliefs, terms = _filter_turn(tables, before, turn)
        return beliefs[-1], jnp.stack(terms)

    found = jnp.moveaxis(lax.scan(advance, _ends(chain, tables, chunks)[0], chunks)[1], 2, 0)
    return found.reshape(-1, *found.shape[3:])[: len(data.starts)]


def _counted(table: Array, found: list[Array], state_axes: int, index: Int[Array, "step chunk"]) -> Array:
    """`table` with each step's and chunk's part of `found` added to the row that `index` names."""
    rows = jnp.stack([jnp.moveaxis(together(each), state_axes, 0) for each in found])
    return table.at[index].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)


def counts(chain: Chain, data: Symbols, size: int) -> Counts:
    """Expected counts. Only each turn's first belief is stored, and the turn is filtered again on the way back."""
    chunks, log_scale = _cut(data, size), jnp.zeros_like(chain.initial[:1])
    if data.symbols is None:
        emission, log_scale = jax.vmap(scaled)(chain.emission)
        chain = chain._replace(emission=emission)
    tables = _Tables(chain, chunks)

    def advance(carry: tuple[Beliefs, Array], turn: _Chunks) -> tuple[tuple[Beliefs, Array], Array]:
        beliefs, terms = _filter_turn(tables, carry[0], turn)
        return (beliefs[-1], sum(terms, carry[1])), together(carry[0])

    def retreat(carry: tuple[Beliefs, Chain], inputs: tuple[Array, _Chunks]) -> tuple[tuple[Beliefs, Chain], None]:
        (posterior, (initial, transition, emission)), (first, turn), posteriors, by_context = carry, inputs, [], []
        beliefs = _filter_turn(tables, _fused(first, 1), turn)[0]
        for before, own in reversed(list(zip(beliefs, turn.steps(), strict=False))):
            step, seen = tables.step(own), where(tables.per_chunk(own.real), posterior, 0)
            posterior, pairs = step.smooth(before, posterior)
            initial += where(step.start, seen, 0)
            posteriors.insert(0, seen)
            if turn.contexts is None:
                transition += pairs
            else:
                by_context.insert(0, pairs)
        # Or else the counting reads the loop's carry, which must then be copied.
        posterior, posteriors = lax.optimization_barrier((posterior, posteriors))
        if turn.contexts is not None:
            transition = _counted(transition, by_context, 2, turn.contexts)
        return (posterior, Chain(initial, transition, _counted(emission, posteriors, 1, turn.symbols))), None

    first, future = _ends(chain, tables, chunks)
    (last, log_likelihood), beliefs = lax.scan(advance, (first, jnp.zeros_like(first[0])), chunks)
    moves = last[:, None] * last if data.contexts is None else chain.transition
    empty = jax.tree.map(jnp.zeros_like, Chain(last, moves, chain.emission))
    found = lax.scan(retreat, (last * future / total(last * future), empty), (beliefs, chunks), reverse=True)[0][1]
    moves = together(found.transition).sum(2) if data.contexts is None else found.transition
    return Counts(
        log_likelihood.sum(0) + log_scale.sum(0),
        together(found.initial).sum(1),
        moves * chain.transition,
        found.emission,
    )
