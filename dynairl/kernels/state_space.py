"""A hidden vector that starts at a known value, moves with each step's inputs, and is seen through any readout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from dynairl.kernels.lanes import per_row, scan_steps
from dynairl.kernels.small_matrices import Matrix, Vector, outer

# One step's inputs, or all steps' along a first axis. Where "start" is true the state is reset, and where
# "scored" is false the readout is ignored. The rest is for the system's own functions.
Inputs = dict[str, Any]
Scalar = Float[Array, " *fits"]


class System(NamedTuple):
    """State t+1 is `move(state t, inputs t)` plus independent Gaussian noise of SD `noise(inputs t)`.

    `log_likelihood` may depend on the uncertain part of the state only through the rows of `directions`,
    along each of which the Gaussian filter puts `nodes` quadrature points. That filter is several times
    faster if it is also given the `likelihood` itself, for a readout where that cannot underflow.
    """

    initial: Vector
    move: Callable[[Vector, Inputs], Vector]
    noise: Callable[[Inputs], Vector]
    log_likelihood: Callable[[Vector, Inputs], Scalar]
    directions: Float[np.ndarray, "direction row"]
    nodes: int = 20
    likelihood: Callable[[Vector, Inputs], Scalar] | None = None


class Recursion(NamedTuple):
    """A filter's first carry, and its step from (carry, inputs) to (carry, log-likelihood)."""

    first: PyTree
    step: Callable[[PyTree, Inputs], tuple[PyTree, Scalar]]


def noise_free(system: System) -> Recursion:
    def step(state: Vector, inputs: Inputs) -> tuple[Vector, Scalar]:
        state = jnp.where(inputs["start"], system.initial, state)
        return system.move(state, inputs), jnp.where(inputs["scored"], system.log_likelihood(state, inputs), 0)

    return Recursion(system.initial, step)


def forward_values(
    system: System, inputs: Inputs, length: Array | None = None
) -> tuple[Float[Array, "step *fits"], Float[Array, "step row *fits"]]:
    """Without noise: each step's log-likelihood, and the state that it was seen from."""
    recursion = noise_free(system)

    def step(state: Vector, own: Inputs) -> tuple[Vector, tuple[Scalar, Vector]]:
        following, log_likelihood = recursion.step(state, own)
        return following, (log_likelihood, jnp.where(own["start"], system.initial, state))

    return scan_steps(step, recursion.first, inputs, length)[1]


def score(
    recursion: Callable[[Vector], Recursion], parameters: Vector, inputs: Inputs, length: Array | None = None
) -> tuple[Scalar, Vector, Matrix]:
    """The log-likelihood, its gradient, and the sum over steps of the gradient's outer product.

    Forward-mode derivatives travel with the carry, so memory does not grow with the number of steps.
    """
    unit = per_row(jnp.eye(len(parameters), dtype=parameters.dtype), parameters[None])
    tangents = jnp.broadcast_to(unit, (len(parameters), *parameters.shape))

    def step(loop: tuple[PyTree, ...], own: Inputs) -> tuple[tuple[PyTree, ...], None]:
        carry, slopes, value, gradient, information = loop

        def along(tangent: Vector, slope: PyTree) -> tuple[PyTree, PyTree]:
            return jax.jvp(lambda at, state: recursion(at).step(state, own), (parameters, carry), (tangent, slope))

        (carry, term), (slopes, slope) = jax.vmap(along, out_axes=(None, 0))(tangents, slopes)
        return (carry, slopes, value + term, gradient + slope, information + outer(slope, slope)), None

    first = recursion(parameters).first
    slopes = jax.tree.map(lambda part: jnp.zeros((len(parameters), *part.shape), part.dtype), first)
    empty = jnp.zeros_like(parameters[0]), jnp.zeros_like(parameters), jnp.zeros_like(tangents)
    return scan_steps(step, (first, slopes, *empty), inputs, length)[0][2:]
