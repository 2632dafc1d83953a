"""The reward side of the model: policies, their prior, and the two routes of their M-step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from dynairl import optimizers
from dynairl.fitting.protocol import Parameters
from dynairl.irl.habits import GENERAL_SCALE, KIND_SCALE, TIE_SCALE, habit_bonus, habit_kinds
from dynairl.irl.newton import newton_step
from dynairl.kernels.bellman import log_policy, policy_and_reward, soft_bellman
from dynairl.kernels.lanes import add_up, gather, per_row

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

Maps = Float[Array, "place state *fits"]
PerChoice = Float[Array, "choice state *fits"]
_OPTIMIZER_STEPS = 10


def network_weights(network: Any) -> tuple[Float[Array, " weight"], Any]:
    """A module's weights as one vector, and the function from such a vector back to a module."""
    arrays, rest = eqx.partition(network, eqx.is_inexact_array)
    flat, unravel = ravel_pytree(arrays)
    return flat, lambda weights: eqx.combine(unravel(weights), rest)


def discount(model: SwitchingIRL, parameters: Parameters) -> Any:
    return jax.nn.sigmoid(parameters["gamma_logit"]) * 0.99 if "gamma_logit" in parameters else model.gamma


def _from_weights(model: SwitchingIRL, weights: Float[Array, "weight state *fits"]) -> Maps:
    if model.features is None:
        return weights
    features = jnp.asarray(model.features, weights.dtype)
    if model.network is None:
        return jnp.tensordot(features / feature_scale(features), weights, 1, precision="highest")
    rebuild = network_weights(model.network)[1]
    features = (features - features.mean(axis=0)) / (feature_scale(features) / 2)
    maps = jax.vmap(lambda own: jax.vmap(rebuild(own))(features).reshape(-1), 1, 1)(weights.reshape(len(weights), -1))
    return maps.reshape(len(features), *weights.shape[1:])


def feature_scale(features: Float[Array, "location feature"]) -> Float[Array, " feature"]:
    """Features are divided by this, so that one learning rate suits features of any size."""
    spread = features.max(axis=0) - features.min(axis=0)
    return spread + (spread == 0)


def solved(model: SwitchingIRL, parameters: Parameters) -> Parameters:
    """Each state's `reward`, soft `value` and `log_policy`, from whichever map the parameters hold."""
    given = model.world.dynamics, discount(model, parameters), habit_bonus(model.acting_maze, parameters)
    if "value" in parameters:
        policy, reward = policy_and_reward(parameters["value"], *given)
        return {"reward": reward, "value": parameters["value"], "log_policy": policy}
    reward = parameters["reward"] if "reward" in parameters else _from_weights(model, parameters["weights"])
    value = soft_bellman(reward, *given)
    return {"reward": reward, "value": value, "log_policy": log_policy(value, *given)}


def _habit_scales(model: SwitchingIRL) -> dict[str, float]:
    return {"habit": model.habit_scale, "kind_habit": KIND_SCALE, "general_habit": GENERAL_SCALE}


def policy_terms(model: SwitchingIRL, parameters: Parameters) -> tuple[PerChoice, list[Array]]:
    """Each state's log-policy, and residuals whose squares add up to twice the negative log-prior."""
    found = solved(model, parameters)
    reward = found["reward"]
    residuals = []
    if model.habits:
        by_place, location = reward, model.world.location
        reward = add_up(by_place, location, len(model.maze.locations))
        reward /= per_row(jnp.asarray(np.bincount(location), reward.dtype), reward)
        residuals.append((by_place - gather(reward, location)) / TIE_SCALE)
        residuals += [parameters[name] / scale for name, scale in _habit_scales(model).items()]
    residuals.append(model.acting_maze.world.laplacian(reward) / model.sigma)
    return found["log_policy"], residuals


def penalty(residuals: list[Array], fit_axes: int) -> Array | float:
    return sum(0.5 * jnp.square(part).sum(tuple(range(part.ndim - fit_axes))) for part in residuals)


def improve_values(model: SwitchingIRL, parameters: Parameters, counts: PerChoice, policy: PerChoice) -> Parameters:
    """The default M-step. In value coordinates the policy needs no Bellman iteration."""
    world, dynamics = model.world, model.world.dynamics
    fisher = gather(add_up(counts, dynamics.origin, world.size), dynamics.origin) * policy
    variance = fisher * (1 - policy)
    (data_curvature,) = jax.linear_transpose(dynamics.expected_next, parameters["value"])(variance)
    degree = model.acting_maze.world.degree
    smoothing = ((1 + degree * (degree + 1.0)) / np.bincount(world.location) ** 2)[world.location]
    prior_curvature = per_row(jnp.asarray(smoothing, counts.dtype), counts) / model.sigma**2
    prior_curvature += bool(model.habits) / TIE_SCALE**2
    diagonal = {"value": model.gamma**2 * data_curvature + prior_curvature}
    if model.habits:
        kinds, by_choice = habit_kinds(model.acting_maze), variance.sum(axis=1)
        by_kind = add_up(by_choice, kinds.of_choice, kinds.general.shape[1])
        curvatures = by_choice, by_kind, jnp.tensordot(jnp.asarray(kinds.general, counts.dtype), by_kind, 1)
        diagonal |= {
            name: own + scale**-2 for (name, scale), own in zip(_habit_scales(model).items(), curvatures, strict=True)
        }
    point = {name: parameters[name] for name in diagonal}
    # Shared habits tie the states into one problem. More iterations only pay where precision can use them.
    problems, iterations = counts.ndim - (2 if model.habits else 1), 8 if counts.dtype.itemsize == 4 else 32
    return newton_step(lambda at: policy_terms(model, at), point, counts, fisher, diagonal, problems, iterations)


def weight_point(parameters: Parameters) -> Parameters:
    """The parameters that an optax optimiser moves."""
    return {name: parameters[name] for name in ("weights", "gamma_logit") if name in parameters}


def improve_weights(
    model: SwitchingIRL, parameters: Parameters, memory: PyTree, counts: PerChoice
) -> tuple[Parameters, PyTree]:
    """The M-step through soft Bellman. Steps that end lower than they began are undone, and later ones shortened."""

    def one_fit(
        point: Parameters, memory: PyTree, counts: Array, swept: tuple[Array, ...]
    ) -> tuple[Parameters, PyTree]:
        own = eqx.tree_at(lambda m: (m.sigma, m.gamma, m.learning_rate), model, swept)

        def objective(at: Parameters) -> Array:
            log_probabilities, residuals = policy_terms(own, at)
            return jnp.sum(counts * log_probabilities) - penalty(residuals, 0)

        def advance(carry: tuple[Parameters, PyTree], _: None) -> tuple[tuple[Parameters, PyTree], Array]:
            moved, state, before = optimizers.ascend(
                objective, *carry, own.optimizer or "adam", own.learning_rate, scale
            )
            return (moved, state), before

        state, scale = memory
        (moved, state), trace = lax.scan(advance, (point, state), length=_OPTIMIZER_STEPS)
        better = objective(moved) >= trace[0]
        kept = jax.tree.map(lambda new, old: jnp.where(better, new, old), moved, point)
        return kept, (state, jnp.where(better, jnp.minimum(1, 1.2 * scale), 0.5 * scale))

    settings = model.sigma, model.gamma, model.learning_rate
    swept = tuple(jnp.broadcast_to(jnp.asarray(each, counts.dtype), counts.shape[2:]) for each in settings)
    improve = one_fit if counts.ndim == 2 else jax.vmap(one_fit, -1, -1)
    return improve(weight_point(parameters), memory, counts, swept)
