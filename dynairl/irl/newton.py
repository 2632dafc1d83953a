"""A damped Gauss–Newton step for softmax likelihoods with quadratic penalties, by autodiff and conjugate gradients."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from dynairl.kernels import lanes

Terms = Callable[[PyTree], tuple[Array, PyTree]]

_DAMPING, _LONGEST_STEP, _STEP_SIZES = 1e-3, 4.0, (1.0, 0.25, 0.03)


def _ratio(top: Array, bottom: Array) -> Array:
    usable = bottom > jnp.finfo(bottom.dtype).tiny ** 0.5
    return jnp.where(usable, top, 0) / jnp.where(usable, bottom, 1)


def newton_step(
    terms: Terms, point: PyTree, counts: Array, fisher: Array, diagonal: PyTree, problems: int, iterations: int
) -> PyTree:
    """Raise `Σ counts · log_probabilities − ½ Σ residuals²`, where `terms(point)` gives those two, or stay put.

    `fisher` is each outcome's expected count at `point`, and `diagonal` roughly the curvature of each
    coordinate. The last `problems` axes of every array index separate problems.
    """

    def leading(array: Array) -> tuple[int, ...]:
        return tuple(range(array.ndim - problems))

    def dot(left: PyTree, right: PyTree) -> Array:
        parts = jax.tree.map(lambda a, b: (a * b).sum(leading(a)), left, right)
        return sum(jax.tree.leaves(parts), jnp.zeros((), counts.dtype))

    def plus(base: PyTree, scale: Array | float, change: PyTree) -> PyTree:
        return jax.tree.map(lambda a, b: a + scale * b, base, change)

    (log_probabilities, residuals), push = jax.linearize(terms, point)
    pull = jax.linear_transpose(push, point)
    (gradient,) = pull((counts, jax.tree.map(jnp.negative, residuals)))
    # Float32 needs more damping than float64, lest its rounding wander along directions that the data leave flat.
    damping = _DAMPING * float(jnp.finfo(counts.dtype).eps / jnp.finfo(jnp.float32).eps) ** 0.5

    def conjugate(_: Array, carry: tuple[PyTree, PyTree, PyTree, Array]) -> tuple[PyTree, PyTree, PyTree, Array]:
        step, remainder, direction, size = carry
        scaled = jax.tree.map(jnp.divide, remainder, diagonal)
        new_size = dot(remainder, scaled)
        direction = plus(scaled, _ratio(new_size, size), direction)
        change, residual_change = push(direction)
        curved = plus(
            pull((fisher * change, residual_change))[0], damping, jax.tree.map(jnp.multiply, diagonal, direction)
        )
        length = _ratio(new_size, dot(direction, curved))
        return plus(step, length, direction), plus(remainder, -length, curved), direction, new_size

    zeros = jax.tree.map(jnp.zeros_like, point)
    nothing = jnp.zeros_like(counts, shape=counts.shape[counts.ndim - problems :])
    step = lax.fori_loop(0, iterations, conjugate, (zeros, gradient, zeros, nothing))[0]
    longest = jnp.max(jnp.stack([jnp.abs(part).max(leading(part)) for part in jax.tree.leaves(step)]), axis=0)
    shrink = _LONGEST_STEP / jnp.maximum(longest, _LONGEST_STEP)

    def attempt(best: tuple[Array, Array], size: Array) -> tuple[tuple[Array, Array], None]:
        new_log_probabilities, new_residuals = terms(plus(point, size * shrink, step))
        # Differences taken term by term lose far less to rounding than a difference of totals.
        gain = dot(counts, new_log_probabilities - log_probabilities)
        gain -= 0.5 * dot(plus(new_residuals, -1, residuals), plus(new_residuals, 1, residuals))
        return (jnp.fmax(gain, best[0]), jnp.where(gain > best[0], size, best[1])), None

    # Left as a loop, this gets a layout on a GPU that makes its scatters several times slower.
    size = lax.scan(attempt, (nothing, nothing), jnp.array(_STEP_SIZES, counts.dtype), unroll=not lanes.on_cpu())[0][1]
    return plus(point, size * shrink, step)
