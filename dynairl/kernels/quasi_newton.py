"""A bounded quasi-Newton ascent that needs one evaluation an iteration, so that many fits stay in step.

Far from an optimum its curvature is the outer product of the steps' gradients, which follows ridges well.
Near one it is updated by BFGS, which converges fast even when the model is wrong.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dynairl.kernels.lanes import total
from dynairl.kernels.small_matrices import Matrix, Vector, diagonal_matrix, outer, solve, times

Scalar = Float[Array, " *fits"]
_LONGEST_STEP, _FAR_NATS, _LEAST_DAMPING = 1.5, 0.5, 1e-6


class Ascent(NamedTuple):
    """The best point so far, what is known there, and the trial to evaluate next. Equal bounds hold a coordinate."""

    point: Vector
    value: Scalar
    gradient: Vector
    curvature: Matrix
    damping: Scalar
    trial: Vector
    promised: Scalar
    low: Vector
    high: Vector
    tolerance: Scalar

    def settled(self) -> Bool[Array, " *fits"]:
        """Whether little is left to gain, and not merely because the step is damped."""
        return (jnp.abs(self.promised) * (1 + self.damping) < self.tolerance) | (self.damping > 1e12)


def bounded_step(point: Vector, gradient: Vector, curvature: Matrix, low: Vector, high: Vector) -> Vector:
    """Where a Newton step ends. Coordinates that would pass a bound stop at it, and the others are solved again."""

    def solved(_: Array, carry: tuple[Array, Vector]) -> tuple[Array, Vector]:
        held, step = carry
        fixed = jnp.where(held, step, 0)
        system = jnp.where(held[:, None] | held, 0, curvature) + diagonal_matrix(held.astype(step.dtype))
        step = solve(system, jnp.where(held, fixed, gradient - times(curvature, fixed))[:, None])[:, 0]
        step *= _LONGEST_STEP / jnp.maximum(total(jnp.abs(step), jnp.maximum), _LONGEST_STEP)
        return held | (point + step < low) | (point + step > high), jnp.clip(point + step, low, high) - point

    pressed = ((point <= low) & (gradient <= 0)) | ((point >= high) & (gradient >= 0))
    return jnp.clip(point + jax.lax.fori_loop(0, 2, solved, (pressed, jnp.zeros_like(point)))[1], low, high)


def advance(ascent: Ascent, value: Scalar, gradient: Vector, information: Matrix) -> Ascent:
    """Take in the objective, gradient and summed outer products at `ascent.trial`, and propose the next trial."""
    gain, step, turn = value - ascent.value, ascent.trial - ascent.point, ascent.gradient - gradient
    better = (gain > 0) & jnp.isfinite(total(gradient))
    expected = times(ascent.curvature, step)
    actual, predicted = total(step * turn), total(step * expected)
    # Powell's damping keeps the update positive definite where the objective is not concave.
    mix = jnp.where(actual < 0.2 * predicted, 0.8 * predicted / (predicted - actual), 1)
    turn = mix * turn + (1 - mix) * expected
    updated = ascent.curvature + outer(turn, turn) / total(step * turn) - outer(expected, expected) / predicted
    learnable = (predicted > 1e-14) & (jnp.abs(gain) <= _FAR_NATS) & jnp.isfinite(actual)
    curvature = jnp.where(better & (gain > _FAR_NATS), information, jnp.where(learnable, updated, ascent.curvature))

    trusted, fair = better & ~(gain < 0.6 * ascent.promised), better & ~(gain < 0.2 * ascent.promised)
    # After a failure, damp at least enough to halve that step.
    raised = jnp.fmax(4 * ascent.damping, jnp.where(better, 0, jnp.abs(ascent.promised) / total(step**2)))
    damping = jnp.where(
        trusted, jnp.maximum(ascent.damping / 5, _LEAST_DAMPING), jnp.where(fair, ascent.damping, raised)
    )
    point, value, gradient = (
        jnp.where(better, new, old) for new, old in zip((ascent.trial, value, gradient), ascent[:3], strict=True)
    )
    trial = bounded_step(
        point, gradient, curvature + diagonal_matrix(jnp.broadcast_to(damping, point.shape)), ascent.low, ascent.high
    )
    promised = total((trial - point) * (gradient - times(curvature, trial - point) / 2))
    return Ascent(
        point, value, gradient, curvature, damping, trial, promised, ascent.low, ascent.high, ascent.tolerance
    )
