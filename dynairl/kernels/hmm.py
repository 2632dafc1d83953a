"""Forward–backward for hidden Markov chains. Any trailing axes of the arrays are separate fits."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dynairl.kernels import hmm_chunked, hmm_log, hmm_serial
from dynairl.kernels.hmm_log import Initial, LogEmissions, Starts, Transition, session_starts
from dynairl.kernels.hmm_step import Chain, Counts, Symbols
from dynairl.kernels.lanes import on_cpu, one_kernel, specialised

GPU_CHUNK = 128

_serial_counts = specialised(one_kernel(hmm_serial.counts), hmm_serial.counts)
_serial_log_likelihoods = specialised(one_kernel(hmm_serial.log_likelihoods), hmm_serial.log_likelihoods)


def default_chunk() -> int | None:
    """The schedule that suits JAX's default device."""
    return None if on_cpu() else GPU_CHUNK


def expected_counts(chain: Chain, data: Symbols, chunk: int | None = None) -> Counts:
    """The E-step for a chain whose initial and transition probabilities are all above about 1e-12.

    With `chunk`, stretches of that many steps advance side by side, which suits a GPU. Without it, reverse-mode
    differentiation needs `data.length` to be None.
    """
    return _serial_counts(chain, data) if chunk is None else hmm_chunked.counts(chain, data, chunk)


def symbol_log_likelihoods(chain: Chain, data: Symbols, chunk: int | None = None) -> Float[Array, "step *fits"]:
    """The log-probability of each symbol given the earlier ones. The arguments are those of `expected_counts`."""
    return _serial_log_likelihoods(chain, data) if chunk is None else hmm_chunked.log_likelihoods(chain, data, chunk)


class StatePosterior(NamedTuple):
    """What `forward_backward` returns. The counts are expected numbers of session starts and of transitions."""

    log_likelihood: Float[Array, " *fits"]
    initial_counts: Float[Array, "state *fits"]
    transition_counts: Float[Array, "state state *fits"]
    smoothed: Float[Array, "step state *fits"]


def _in_log_space(arrays: tuple[Initial, Transition, LogEmissions], starts: Array) -> Counts:
    return hmm_log.counts(*arrays, starts)


def _scaled(arrays: tuple[Initial, Transition, LogEmissions], starts: Array) -> Counts:
    return expected_counts(Chain(*arrays), Symbols(None, starts), default_chunk())


def _scaled_where_exact(arrays: tuple[Initial, Transition, LogEmissions], starts: Array) -> Counts:
    # While every state can be entered with this probability, nothing that underflows can matter later.
    floor = float(jnp.finfo(arrays[0].dtype).tiny) ** (1 / 3)
    return lax.cond(jnp.any(arrays[0] < floor) | jnp.any(arrays[1] < floor), _in_log_space, _scaled, arrays, starts)


_posterior = specialised(_scaled_where_exact, _in_log_space)


@jax.jit
def forward_backward(
    initial: Initial, transition: Transition, log_emissions: LogEmissions, starts: Starts | None = None
) -> StatePosterior:
    """The exact likelihood and posterior of a hidden Markov chain, which restarts wherever `starts` is true.

    `transition[j, k]` is the probability of going from j to k; zeros are allowed. A row of zeros in
    `log_emissions` is a missing observation.
    """
    dtype = jnp.result_type(log_emissions, float)
    arrays = tuple(jnp.asarray(array, dtype) for array in (initial, transition, log_emissions))
    return StatePosterior(*_posterior(arrays, session_starts(starts, len(log_emissions))))
