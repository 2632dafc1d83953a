"""Hidden Markov recursions in log space: slower than the scaled ones, but exact for any probabilities."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.nn import logsumexp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from dynairl.kernels.hmm_step import Counts

Initial = Float[Array, "state *fits"]
Transition = Float[Array, "state state *fits"]
LogEmissions = Float[Array, "step state *fits"]
Starts = Bool[ArrayLike, " step"]

# Stands for log 0. Being finite, it keeps differences and gradients finite.
_NEVER = -1e30


def session_starts(starts: Starts | None, steps: int) -> Bool[Array, " step"]:
    """`starts` with the first step marked; None means a single session."""
    first = jnp.arange(steps) == 0
    return first if starts is None else first | jnp.asarray(starts, bool)


def _log(probability: Array) -> Array:
    return jnp.where(probability == 0, _NEVER, jnp.log(jnp.where(probability == 0, 1, probability)))


def _entering(initial: Initial, transition: Transition, start: Array) -> Transition:
    """The log-probability of each state given the one before, of which a session's start is independent."""
    return _log(jnp.where(start, initial[None], transition))


def _filter(initial: Initial, transition: Transition, log_emissions: LogEmissions, starts: Array) -> tuple[Array, ...]:
    """The last filtered belief and, for each step, the previous state given this one and the log-likelihood."""

    def advance(before: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        pairs = before[:, None] + _entering(initial, transition, step[1])
        joint = logsumexp(pairs, axis=0) + jnp.maximum(step[0], _NEVER)
        return jax.nn.log_softmax(joint, axis=0), (jax.nn.softmax(pairs, axis=0), logsumexp(joint, axis=0))

    last, (backward, log_likelihoods) = lax.scan(
        advance, jnp.full_like(initial, -jnp.log(len(initial))), (log_emissions, starts)
    )
    return jnp.exp(last), backward, log_likelihoods


def counts(initial: Initial, transition: Transition, log_emissions: LogEmissions, starts: Array) -> Counts:
    """Expected counts with one symbol to a step, so that `emission` holds the smoothed posteriors."""
    last, backward, log_likelihoods = _filter(initial, transition, log_emissions, starts)

    def retreat(carry: tuple[Array, ...], step: tuple[Array, Array]) -> tuple[tuple[Array, ...], Array]:
        (posterior, first, moves), (previous, start) = carry, step
        pairs = previous * posterior[None]
        earlier = pairs.sum(axis=1) / pairs.sum(axis=(0, 1))
        return (earlier, first + jnp.where(start, posterior, 0), moves + jnp.where(start, 0, pairs)), posterior

    empty = last, jnp.zeros_like(initial), jnp.zeros_like(transition)
    (_, first, moves), posteriors = lax.scan(retreat, empty, (backward, starts), reverse=True)
    log_likelihood = log_likelihoods.sum(axis=0)
    return Counts(jnp.where(log_likelihood <= _NEVER / 2, -jnp.inf, log_likelihood), first, moves, posteriors)


def _trace_back(last: Int[Array, " *fits"], previous: Int[Array, "step state *fits"]) -> Int[Array, "step *fits"]:
    def retreat(state: Array, pointers: Array) -> tuple[Array, Array]:
        return jnp.take_along_axis(pointers, state[None], axis=0)[0], state

    return lax.scan(retreat, last, previous, reverse=True)[1]


def viterbi(
    initial: Initial, transition: Transition, log_emissions: LogEmissions, starts: Starts | None = None
) -> Int[Array, "step *fits"]:
    """The most probable sequence of states. The arguments are those of `forward_backward`."""

    def advance(best: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        pairs = best[:, None] + _entering(initial, transition, step[1])
        scores = pairs.max(axis=0) + jnp.maximum(step[0], _NEVER)
        return scores - scores.max(axis=0), pairs.argmax(axis=0)

    steps = log_emissions, session_starts(starts, len(log_emissions))
    last, previous = lax.scan(advance, jnp.zeros_like(initial), steps)
    return _trace_back(last.argmax(axis=0), previous)


def sample_states(
    key: PRNGKeyArray,
    initial: Initial,
    transition: Transition,
    log_emissions: LogEmissions,
    starts: Starts | None = None,
) -> Int[Array, "step *fits"]:
    """One sequence of states drawn from the posterior. The other arguments are those of `forward_backward`."""
    last, backward, _ = _filter(initial, transition, log_emissions, session_starts(starts, len(log_emissions)))
    last_key, previous_key = jax.random.split(key)
    return _trace_back(
        jax.random.categorical(last_key, _log(last), axis=0),
        jax.random.categorical(previous_key, _log(backward), axis=1),
    )
