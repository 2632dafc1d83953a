"""One step of the scaled forward–backward recursions, shared by the serial and the chunked schedule."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from dynairl.kernels.apart import where
from dynairl.kernels.lanes import total

Belief = Float[Array, "state *fits"]


class Symbols(NamedTuple):
    """Sessions joined end to end. Steps from `length` onward are padding; None means that there is none.

    `contexts` picks, from a stack of transition matrices, the one that leads into each step. Without
    `symbols`, a chain's `emission` holds log-likelihoods, one row to a step.
    """

    symbols: Int[Array, " step"] | None
    starts: Bool[Array, " step"]
    length: Int[Array, ""] | None = None
    contexts: Int[Array, " step"] | None = None


class Chain(NamedTuple):
    """A hidden Markov chain that emits symbols. `transition[j, k]` is the probability of going from j to k."""

    initial: Float[Array, "state *fits"]
    transition: Float[Array, "state state *fits"] | Float[Array, "context state state *fits"]
    emission: Float[Array, "symbol state *fits"]


class Counts(NamedTuple):
    """The log-likelihood, and for each entry of a `Chain` how often it is expected to have been used."""

    log_likelihood: Float[Array, " *fits"]
    initial: Array
    transition: Array
    emission: Array


def scaled(log_likelihood: Belief) -> tuple[Belief, Float[Array, " *fits"]]:
    """Likelihoods divided by the largest, and the log of that."""
    peak = total(log_likelihood, jnp.maximum)
    return jnp.where(log_likelihood == peak, 1, jnp.exp(log_likelihood - peak)), peak


class Step(NamedTuple):
    """How a chain enters one step. Its arrays, and the beliefs that it takes, may be `Apart` along their states."""

    initial: Belief
    transition: Float[Array, "state state *fits"]
    start: Bool[Array, "..."]

    def predict(self, before: Belief) -> Belief:
        """The belief about this step's state, from the filtered belief of the step before."""
        return where(self.start, self.initial, total(before[:, None] * self.transition))

    def filter(self, before: Belief, likelihood: Belief) -> tuple[Belief, Float[Array, " *fits"]]:
        """The belief once the symbol is seen, and the log-probability of that symbol."""
        joint = self.predict(before) * likelihood
        probability = total(joint)
        return joint / probability, jnp.log(probability)

    def smooth(self, before: Belief, posterior: Belief) -> tuple[Belief, Float[Array, "state state *fits"]]:
        """The posterior of the step before, and that of the pair of states divided by the transition matrix."""
        evidence = posterior / where(posterior > 0, self.predict(before), 1)
        future = total(self.transition.swapaxes(0, 1) * evidence[:, None])
        return where(self.start, before, before * future), where(self.start, 0, before[:, None] * evidence)
