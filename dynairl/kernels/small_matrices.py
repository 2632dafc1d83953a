"""Algebra on tiny matrices whose fits lie on the last axes, where library routines would be mostly overhead."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dynairl.kernels.lanes import per_row, total

Vector = Float[Array, "row *fits"]
Matrix = Float[Array, "row column *fits"]


def transposed(matrix: Matrix) -> Matrix:
    return jnp.swapaxes(matrix, 0, 1)


def outer(left: Vector, right: Vector) -> Matrix:
    return left[:, None] * right


def times(matrix: Matrix, vector: Vector) -> Vector:
    return total(transposed(matrix) * vector[:, None])


def product(left: Matrix, right: Matrix) -> Matrix:
    return total(transposed(left)[:, :, None] * right[:, None])


def diagonal_matrix(vector: Vector) -> Matrix:
    return per_row(jnp.eye(len(vector), dtype=vector.dtype), vector[None]) * vector


def solve(matrix: Matrix, targets: Matrix) -> Matrix:
    """Solve a positive definite system for each column of `targets`, by Gauss–Jordan elimination."""

    def eliminate(pivot: Array, both: Matrix) -> Matrix:
        scaled = both[pivot] / both[pivot, pivot]
        is_pivot = per_row(jnp.arange(len(both)) == pivot, both)
        return jnp.where(is_pivot, scaled, both - outer(both[:, pivot], scaled))

    return lax.fori_loop(0, len(matrix), eliminate, jnp.concatenate([matrix, targets], axis=1))[:, len(matrix) :]
