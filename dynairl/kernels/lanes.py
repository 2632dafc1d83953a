"""Make a time loop fast across many fits, which sit side by side on its arrays' last axes."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import eval_jaxpr
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

_LONGEST_UNROLLED_SUM = 8
_LIBRARY_OPERATIONS = (
    *("reduce", "arg", "cum", "dot", "conv_", "scatter", "sort", "top_k", "fft", "random", "threefry"),
    *("cholesky", "eig", "lu", "qr", "svd", "triangular", "ffi", "pure_callback", "io_callback", "debug"),
)


def total(
    terms: Float[Array, "term *rest"], operation: Callable[[Array, Array], Array] = operator.add
) -> Float[Array, " *rest"]:
    """Reduce over the first axis. It is written out, since XLA fuses additions but not reductions."""
    if len(terms) > _LONGEST_UNROLLED_SUM:
        size = len(terms) // 4
        folded = total(reduce(operation, (terms[part * size : (part + 1) * size] for part in range(4))), operation)
        return reduce(operation, (terms[index] for index in range(4 * size, len(terms))), folded)
    return reduce(operation, (terms[index] for index in range(len(terms))))


def per_row(values: Array, like: Array) -> Array:
    """Give `values` trailing axes of size one, so that its leading axes line up with those of `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def row(array: Array, index: Array) -> Array:
    """`array[index]` without the wrap-around of negative indices, which costs as much as a step's arithmetic."""
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def with_row(array: Array, index: Array, value: Array) -> Array:
    """`array.at[index].set(value)` in a form that `one_kernel` can compile."""
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def add_to_row(array: Array, index: Array, value: Array) -> Array:
    """`array.at[index].add(value)` in a form that `one_kernel` can compile."""
    return with_row(array, index, row(array, index) + value)


def kahan_add(so_far: Array, lost: Array, term: Array) -> tuple[Array, Array]:
    """Add to a running sum, tracking what rounding loses. A plain float32 sum of 10⁶ steps is 1,000 nats off."""
    corrected = term - lost
    updated = so_far + corrected
    return updated, (updated - so_far) - corrected


def gather(values: Array, index: Any) -> Array:
    """`values[index]` for indices known to be in range."""
    return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_up(values: Array, index: Int[ArrayLike, " edge"], size: int) -> Array:
    """The transpose of `gather`: sum the rows of `values` that share an index.

    A GPU is six times slower if `values` were just negated, as they are in the gradient of `x - gather(y, index)`:
    XLA then no longer recognises the atomic addition.
    """
    return jax.ops.segment_sum(values, index, size, mode="promise_in_bounds")


def on_cpu() -> bool:
    """Whether code that is traced now will run on a CPU, unless its arguments say otherwise."""
    device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    return getattr(device, "platform", device or jax.default_backend()) == "cpu"


def _calls_a_library(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name.startswith(_LIBRARY_OPERATIONS)
        or any(map(_calls_a_library, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def one_kernel(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Ask XLA's CPU back end to compile `function` as one native routine.

    Otherwise every operation of every step is dispatched by an interpreter, at ten times the cost. Such a
    routine cannot call XLA's libraries, so a function that might is left as it is. `vmap` and `grad` can add
    such calls, and so must not reach it: see `specialised`.
    """

    def call(*arguments: PyTree) -> PyTree:
        if not on_cpu():
            return function(*arguments)
        traced, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()

        # XLA aborts on a routine with an argument that it has no use for. So every one is handed back, and a
        # barrier keeps constants from being folded in.
        @jax.jit
        def routine(inputs: list[Array]) -> tuple[list[Array], list[Array]]:
            return eval_jaxpr(traced.jaxpr, inputs), jax.lax.optimization_barrier(inputs)

        found = routine(jax.lax.optimization_barrier(list(traced.consts)))
        if not _calls_a_library(traced.jaxpr):
            found = jax.lax.optimization_barrier(set_xla_metadata(found, xla_cpu_small_call="true", inlineable="false"))
        return jax.tree.unflatten(jax.tree.structure(shapes), found[0])

    return call


def specialised(fast: Callable[[Any, Any], PyTree], plain: Callable[[Any, Any], PyTree]) -> Callable[[Any, Any], Any]:
    """Join two forms of `f(per_fit, shared)`: `fast` gives values and `plain` gives derivatives.

    Every array of `per_fit` and of the result ends in the same fit axes. A `vmap` over `per_fit` becomes one
    more such axis and stays fast; a `vmap` over `shared` uses `plain`.
    """
    batched = custom_vmap(fast)

    @batched.def_vmap
    def _(size: int, mapped: list[PyTree], per_fit: PyTree, shared: PyTree) -> tuple[PyTree, PyTree]:
        if any(jax.tree.leaves(mapped[1])):
            axes = jax.tree.map(lambda is_mapped: 0 if is_mapped else None, tuple(mapped))
            result = jax.vmap(plain, axes)(per_fit, shared)
        else:

            def fits_last(is_mapped: bool, array: Array) -> Array:
                return jnp.moveaxis(array if is_mapped else jnp.broadcast_to(array, (size, *array.shape)), 0, -1)

            result = batched(jax.tree.map(fits_last, mapped[0], per_fit), shared)
            result = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), result)
        return result, jax.tree.map(lambda _: True, result)

    @jax.custom_jvp
    def function(per_fit: PyTree, shared: PyTree) -> PyTree:
        return batched(per_fit, shared)

    @function.defjvp
    def _(primals: tuple[PyTree, PyTree], tangents: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        return jax.jvp(lambda per_fit: plain(per_fit, primals[1]), primals[:1], tangents[:1])

    return function


def scan_steps(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: PyTree,
    inputs: PyTree,
    length: Array | None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`lax.scan` over the first `length` steps, if that is given. The outputs of the others are zero."""
    if length is None:
        return jax.lax.scan(step, carry, inputs, reverse=reverse)

    def advance(done: Array, loop: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        index = length - 1 - done if reverse else done
        carry, output = step(loop[0], jax.tree.map(lambda column: row(column, index), inputs))
        return carry, jax.tree.map(lambda whole, part: with_row(whole, index, part), loop[1], output)

    shapes = jax.eval_shape(step, carry, jax.tree.map(lambda column: column[0], inputs))[1]
    capacity = len(jax.tree.leaves(inputs)[0])

    def whole_loop() -> tuple[Any, Any]:
        empty = jax.tree.map(lambda part: jnp.zeros((capacity, *part.shape), part.dtype), shapes)
        return jax.lax.fori_loop(jnp.zeros_like(length), length, advance, (carry, empty))

    return one_kernel(whole_loop)()


def each_fit(function: Callable[..., PyTree], fits: tuple[int, ...], *arguments: PyTree) -> PyTree:
    """Apply a function of one fit to each in turn, if `fits` says that the arrays end in an axis of them."""
    if not fits:
        return function(*arguments)
    found = jax.lax.map(lambda own: function(*own), jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), arguments))
    return jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), found)
