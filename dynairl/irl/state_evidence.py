"""Decide whether a fit's states explain more than one state would."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from dynairl.data.counting import tally
from dynairl.data.steps import Steps
from dynairl.fitting.protocol import Engine, Parameters, stack

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

# With this many prior self-transitions, a chain that starts in one state never leaves it.
_ABSORBING_KAPPA = 1e9
_UNUSED_PROBABILITY = 1e-12
# Roughly the curvature of the log-likelihood in a location's value, for each visit and at a discount of 1.
_CURVATURE_PER_VISIT = 0.5
# Twice AIC's penalty. On data from one state, spare states gain 0.5 to 1.8 nats a parameter, as their paths adapt too.
_NATS_PER_PARAMETER = 2.0


def _compute_saturated_log_likelihood(model: SwitchingIRL, steps: Steps) -> float:
    """That of a count table, which no model with one state can exceed."""
    names = ("place", "habit_symbol") if model.habits else ("location", "symbol")
    context, symbol = (steps.columns[name] for name in names)
    context = 2 * context + (symbol < len(model.world.choices))
    return np.log(tally(symbol, steps.scored)[steps.scored] / tally(context, steps.scored)[steps.scored]).sum()


def _count_effective_parameters(model: SwitchingIRL, visits: Float[np.ndarray, "location state"]) -> float:
    """The rewards that the data rather than the prior determine, taking both curvatures as diagonal."""
    degree = model.acting_maze.world.degree[:, None]
    data_curvature = _CURVATURE_PER_VISIT * model.gamma**2 * visits
    return float(np.sum(data_curvature / (data_curvature + (1 + degree * (degree + 1)) / model.sigma**2)))


def _fit_one_state(
    model: SwitchingIRL, parameters: Parameters, visits: np.ndarray, engine: Engine, owner: int
) -> float:
    """The log-likelihood of the best single state. The others are made unreachable, so nothing is compiled."""
    is_kept = np.arange(model.states) == visits.sum(axis=0).argmax()
    start = parameters | {
        "initial": np.where(is_kept, 1.0, _UNUSED_PROBABILITY),
        "transition": np.where(np.eye(model.states, dtype=bool), 1.0, _UNUSED_PROBABILITY),
    }
    map_name = "weights" if model.through_bellman else "value"
    start[map_name] = start[map_name] * is_kept
    absorbing_model = model.replace(kappa=_ABSORBING_KAPPA)
    owners = np.array([owner])
    state, _ = engine.refit(absorbing_model.begin(stack([start])), owners, absorbing_model)
    # A session could still start in another state, so the chain is pinned again for the score.
    pinned = stack([{name: start[name] for name in ("initial", "transition")}])
    return float(engine.compute_log_likelihoods(state.parameters | pinned, owners)[0])


def find_redundant_states(
    model: SwitchingIRL, parameters: Parameters, visits: Float[np.ndarray, "location state"], engine: Engine, owner: int
) -> bool:
    """Whether the states gain less over one state than is expected of their effective parameters by chance."""
    if model.states == 1 or model.features is not None or "reward" in model.fixed:
        return False
    penalty = _count_effective_parameters(model, visits) + model.states * (model.states - 1)
    penalty -= _count_effective_parameters(model, visits.sum(axis=1, keepdims=True))
    penalty *= _NATS_PER_PARAMETER
    log_likelihood = engine.log_likelihood[owner]
    if log_likelihood - _compute_saturated_log_likelihood(model, engine.steps[owner]) >= penalty:
        return False
    return bool(log_likelihood - _fit_one_state(model, parameters, visits, engine, owner) < penalty)
