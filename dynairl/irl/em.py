"""Expectation–maximisation for switching IRL, as pure functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array, Float

from dynairl.fitting.protocol import Batch, Parameters, State
from dynairl.irl.rewards import PerChoice, improve_values, improve_weights, penalty, policy_terms
from dynairl.irl.switching import improve_switching, switching_log_prior, transitions
from dynairl.kernels.hmm import expected_counts
from dynairl.kernels.hmm_step import Chain, Symbols

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL


def hidden_chain(model: SwitchingIRL, parameters: Parameters, batch: Batch) -> tuple[Chain, Symbols, PerChoice]:
    """The model as a hidden Markov chain, the data as its symbols, and each state's policy."""
    policy, columns = jnp.exp(policy_terms(model, parameters)[0]), batch.columns
    symbols = columns["symbol"]
    if model.habits:
        symbols = jnp.where(batch.start, columns["opening_symbol"], columns["habit_symbol"])
    transition, contexts = transitions(model, parameters, batch)
    chain = Chain(parameters["initial"], transition, model.world.emission(policy))
    return chain, Symbols(symbols, batch.start, batch.length, contexts), policy


def log_prior(model: SwitchingIRL, parameters: Parameters) -> Float[Array, " *fits"]:
    switching = switching_log_prior(model, parameters)
    return switching - penalty(policy_terms(model, parameters)[1], switching.ndim)


def em_update(model: SwitchingIRL, state: State, batch: Batch) -> tuple[State, Float[Array, " *fits"]]:
    """One EM update, and the log-posterior before it, which the update never lowers.

    `dynairl.start` gives a first state and a batch. This works under `jit`, `vmap` and `grad`. With habits, only
    the log-posterior has a usable gradient: the M-step's truncated conjugate gradients amplify rounding errors.
    """
    parameters, memory = state
    chain, symbols, policy = hidden_chain(model, parameters, batch)
    counts = expected_counts(chain, symbols, batch.chunk)
    choices = model.world.choice_counts(counts.emission, policy)
    updated = parameters | improve_switching(model, parameters, counts, batch)
    if "weights" in parameters:
        weights, memory = improve_weights(model, parameters, memory, choices)
        updated |= weights
    elif "value" in parameters:
        updated |= improve_values(model, parameters, choices, policy)
    return State(updated, memory), counts.log_likelihood + log_prior(model, parameters)
