"""The compiled programs of the driver, each a function of (model, per-fit arrays, batch)."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from dynairl.fitting.protocol import Batch, Columns, Model, Parameters, State
from dynairl.fitting.splits import BLOCKS
from dynairl.kernels.lanes import add_up

Program = Callable[[Model, Any, Batch], PyTree]


class Round(NamedTuple):
    """The state after a round of iterations, and the objective at the first and the last of them."""

    state: State
    first: Float[Array, " fits"]
    last: Float[Array, " fits"]
    iterations: Int[Array, " fits"]
    settled: Bool[Array, " fits"] | None


def advance(model: Model, state: State, batch: Batch) -> Round:
    """One round. A fit that has settled stands still, so that its result does not depend on its neighbours."""

    def unfinished(carry: tuple[Array, Round]) -> Array:
        done, found = carry
        return (done < model.search.iterations) & (found.settled is None or ~found.settled.all())

    def iterate(carry: tuple[Array, Round]) -> tuple[Array, Round]:
        done, found = carry
        state, objective = model.improve(found.state, batch)
        first = jnp.where(done == 0, objective, found.first)
        after = Round(state, first, objective, found.iterations + 1, model.settled(state))
        if (still := found.settled) is not None:
            after = jax.tree.map(lambda old, new: jnp.where(still, old, new), found, after)
        return done + 1, after

    some = jax.tree.leaves(state.parameters)[0]
    zero = jnp.zeros(some.shape[-1], some.dtype)
    settled = None if model.settled(state) is None else zero.astype(bool)
    unstarted = Round(state, zero, zero, zero.astype(jnp.int32), settled)
    return lax.while_loop(unfinished, iterate, (jnp.int32(0), unstarted))[1]


def evaluate(
    model: Model, parameters: Parameters, batch: Batch
) -> tuple[Float[Array, "block fits"], Float[Array, " fits"]]:
    """The log-likelihood of each block of the scored steps, and the log-prior."""
    each = model.log_likelihoods(parameters, batch)
    # The other steps go to one more block, which is dropped.
    block = jnp.where(batch.scored & (batch.block >= 0), batch.block, BLOCKS)
    blocks = jax.vmap(partial(add_up, size=BLOCKS + 1), (1, None if block.ndim == 1 else 1), 1)(each, block)
    return blocks[:BLOCKS], jnp.broadcast_to(model.log_prior(parameters), each.shape[1:])


def infer(model: Model, parameters: Parameters, batch: Batch) -> Columns:
    return model.infer(parameters, batch)


class Structure(NamedTuple):
    """All that is constant about a model in compiled code: its tree, with None for each array or float."""

    tree: Any
    constants: tuple[Hashable, ...]
    shapes: tuple[tuple[int, ...], ...]


def split(model: Model) -> tuple[Structure, list[Any]]:
    """A model's structure, and its arrays and floats."""
    leaves, tree = jax.tree.flatten(model)
    traced = [isinstance(leaf, float | np.ndarray | jax.Array) for leaf in leaves]
    numbers = [leaf for leaf, is_traced in zip(leaves, traced, strict=True) if is_traced]
    constants = tuple(None if is_traced else leaf for leaf, is_traced in zip(leaves, traced, strict=True))
    return Structure(tree, constants, tuple(getattr(number, "shape", ()) for number in numbers)), numbers


@cache
def compiled(program: Program, structure: Structure, platform: str) -> Callable[[list[Any], Any, Batch], PyTree]:
    """`program` as a compiled function of a model's numbers. Threads that need the same shapes compile it once."""

    def traced(numbers: list[Any], per_fit: Any, batch: Batch) -> PyTree:
        remaining = iter(numbers)
        leaves = [next(remaining) if constant is None else constant for constant in structure.constants]
        return program(jax.tree.unflatten(structure.tree, leaves), per_fit, batch)

    traced.__name__ = program.__name__
    jitted = jax.jit(traced, compiler_options={"xla_cpu_prefer_vector_width": 512} if platform == "cpu" else None)
    locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)
    ready: set[Hashable] = set()

    def call(numbers: list[Any], per_fit: Any, batch: Batch) -> PyTree:
        shapes = batch.start.shape, jax.tree.leaves(per_fit)[0].shape
        if shapes not in ready:
            with locks[shapes]:
                jitted.lower(numbers, per_fit, batch).compile()
                ready.add(shapes)
        return jitted(numbers, per_fit, batch)

    return call
