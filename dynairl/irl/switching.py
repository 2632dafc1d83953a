"""The switching side of the model: transition matrices, their prior and their M-step."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynairl.fitting.protocol import Batch, Parameters
from dynairl.irl.newton import newton_step
from dynairl.irl.rewards import penalty
from dynairl.kernels.hmm_step import Counts
from dynairl.kernels.lanes import per_row

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

Matrix = Float[Array, "state state *fits"]
Stack = Float[Array, "context state state *fits"]

# Added to every count of starts and transitions. It keeps the scaled recursions exact.
PSEUDOCOUNT = 1e-6


def prior_counts(model: SwitchingIRL, transition: Matrix) -> Matrix:
    return PSEUDOCOUNT + model.kappa * per_row(jnp.eye(model.states, dtype=transition.dtype), transition)


def switching_log_prior(model: SwitchingIRL, parameters: Parameters) -> Float[Array, " *fits"]:
    initial, transition = parameters["initial"], parameters["transition"]
    logs = [jnp.log(jnp.maximum(each, jnp.finfo(each.dtype).tiny)) for each in (initial, transition)]
    found = PSEUDOCOUNT * logs[0].sum(axis=0) + jnp.sum(prior_counts(model, transition) * logs[1], axis=(0, 1))
    return found - penalty([parameters["switching"] / model.switching_scale] if model.switching else [], found.ndim)


def _design(model: SwitchingIRL, batch: Batch) -> Float[Array, "step covariate"]:
    centre, spread = jnp.asarray(model.covariate_moments, batch.columns["covariates"].dtype)
    return (batch.columns["covariates"] - centre) / spread


def _shifts(model: SwitchingIRL, weights: Stack, batch: Batch) -> Stack:
    """What each context, a location or a step, adds to the log-odds of each transition."""
    if not model.covariates:
        return weights
    return jnp.tensordot(_design(model, batch).astype(weights.dtype), weights, 1, precision="highest")


def transitions(model: SwitchingIRL, parameters: Parameters, batch: Batch) -> tuple[Matrix | Stack, Array | None]:
    """The transition matrix, or a stack of them and the one that leads into each step."""
    if not model.switching:
        return parameters["transition"], None
    logits = jnp.log(parameters["transition"]) + _shifts(model, parameters["switching"], batch)
    if model.covariates:
        return jax.nn.softmax(logits, axis=2), jnp.arange(len(logits))
    # Where the location is missing, the shared matrix applies.
    stack = jnp.concatenate([jax.nn.softmax(logits, axis=2), parameters["transition"][None]])
    return stack, batch.columns["location"] % len(stack)


def _improve_logistic(model: SwitchingIRL, parameters: Parameters, counts: Stack, batch: Batch) -> Parameters:
    shared = prior_counts(model, parameters["transition"])[None]
    counts = jnp.concatenate([counts, shared]) if model.covariates else counts.at[-1:].add(shared)
    free = "transition" not in model.fixed

    def terms(at: Parameters) -> tuple[Stack, list[Array]]:
        shifts = jnp.concatenate([_shifts(model, at["switching"], batch), jnp.zeros_like(shared)])
        logits = jnp.log(parameters["transition"]) + (at["change"] if free else 0)
        return jax.nn.log_softmax(logits + shifts, axis=2), [at["switching"] / model.switching_scale]

    point = {"change": jnp.zeros_like(parameters["transition"]), "switching": parameters["switching"]}
    probability = jnp.exp(terms(point)[0])
    fisher = counts.sum(axis=2, keepdims=True) * probability
    variance = fisher * (1 - probability)
    own = jnp.tensordot(_design(model, batch).T ** 2, variance[:-1], 1) if model.covariates else variance[:-1]
    diagonal = {"change": variance.sum(axis=0) + PSEUDOCOUNT, "switching": own + model.switching_scale**-2}
    point = newton_step(terms, point, counts, fisher, diagonal, counts.ndim - 3, iterations=4)
    return {
        "transition": jax.nn.softmax(jnp.log(parameters["transition"]) + point["change"], axis=1),
        "switching": point["switching"],
    }


def improve_switching(model: SwitchingIRL, parameters: Parameters, counts: Counts, batch: Batch) -> Parameters:
    """The M-step of the initial and transition probabilities."""
    starts = counts.initial + PSEUDOCOUNT
    found = {"initial": starts / starts.sum(axis=0)}
    if model.switching:
        found |= _improve_logistic(model, parameters, counts.transition, batch)
    else:
        moves = counts.transition + prior_counts(model, counts.transition)
        found["transition"] = moves / moves.sum(axis=1, keepdims=True)
    return {name: array for name, array in found.items() if name not in model.fixed}
