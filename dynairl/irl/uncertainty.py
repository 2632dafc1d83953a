"""Laplace intervals for reward maps and transitions, from the curvature of the marginal posterior."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynairl.fitting.protocol import Batch, Engine, Parameters
from dynairl.irl.em import hidden_chain, log_prior
from dynairl.irl.rewards import solved
from dynairl.irl.world import World
from dynairl.kernels.hmm import expected_counts

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

# The Hessian is dense, so larger models get no intervals.
MOST_PARAMETERS = 5000
_NUDGE, _RIDGE, _Z = 1e-6, 1e-7, 1.959964


def blind_directions(world: World) -> Float[np.ndarray, "location direction"]:
    """The changes to a reward map that alter no policy.

    In each part of the maze they are a constant and, if every move there changes colour, ±1 by colour.
    """
    found, (near, far) = [], world.moves.T
    for distance in world.distances(np.unique(world.part, return_index=True)[1]):
        inside = np.isfinite(distance)
        colour = inside * (-1.0) ** np.where(inside, distance, 0)
        found += [inside * 1.0, colour] if np.all(colour[near] * colour[far] <= 0) else [inside * 1.0]
    return np.stack(found, axis=1)


def identifiable(
    world: World, maps: Float[np.ndarray, "location *rest"], visits: Float[np.ndarray, " location"]
) -> np.ndarray:
    """What is left of `maps` once the blind directions are fitted, weighting by visits, and taken out."""
    blind, root = blind_directions(world), np.sqrt(visits + 1e-9)[:, None]
    return maps - np.tensordot(blind, np.tensordot(np.linalg.pinv(root * blind) * root.T, maps, 1), 1)


def _from_coordinates(point: Parameters) -> Parameters:
    return point | {"transition": jax.nn.softmax(point["transition"], axis=1)}


def gradient(
    model: SwitchingIRL, point: Parameters, batch: Batch
) -> tuple[Parameters, Float[Array, "place state fits"]]:
    """The gradient of the log-posterior, with transitions as logits, and the reward maps.

    By Fisher's identity it is that of the expected complete-data log-posterior, so one E-step gives it.
    """
    chain, symbols, _ = hidden_chain(model, _from_coordinates(point), batch)
    counts = expected_counts(chain, symbols, batch.chunk)

    def expected(at: Parameters) -> Array:
        tables = hidden_chain(model, _from_coordinates(at), batch)[0]
        pairs = (counts.transition, tables.transition), (counts.emission, tables.emission)
        data = sum(jnp.sum(count * jnp.log(jnp.where(count > 0, table, 1))) for count, table in pairs)
        return data + log_prior(model, _from_coordinates(at)).sum()

    return jax.grad(expected)(point), solved(model, point)["reward"]


def _wilson(probability: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """The interval of a proportion, which stays sensible at 0 and 1."""
    centre = probability * trials + _Z**2 / 2
    half = _Z * np.sqrt(probability * (1 - probability) * trials + _Z**2 / 4)
    return np.clip(np.stack([centre - half, centre + half]) / (trials + _Z**2), 0, 1)


def laplace(
    model: SwitchingIRL, parameters: Parameters, place_visits: np.ndarray, engine: Engine, owner: int
) -> dict[str, np.ndarray]:
    """Standard deviations of the identifiable rewards and of the weights, and 95% intervals of the transitions."""
    point = parameters | {"transition": np.log(parameters["transition"])}
    free = [name for name in point if name != "initial" and name not in model.fixed]
    ends = np.cumsum([point[name].size for name in free], dtype=int)
    if not model.intervals or model.network is not None or not free or ends[-1] > MOST_PARAMETERS:
        return {}
    # One fit for each nudged coordinate and one that is not nudged, all side by side.
    nudges = dict(zip(free, np.split(_NUDGE * np.eye(ends[-1], ends[-1] + 1), ends[:-1]), strict=True))
    still = np.zeros(ends[-1] + 1)
    nudged = {
        name: a[..., None] + (nudges[name].reshape(*a.shape, -1) if name in free else still)
        for name, a in point.items()
    }
    slopes, rewards = engine.run(gradient, nudged, np.full(len(still), owner))

    def derivative(found: np.ndarray) -> np.ndarray:
        return (found[..., :-1] - found[..., -1:]) / _NUDGE

    hessian = derivative(np.concatenate([slopes[name].reshape(-1, len(still)) for name in free]))
    covariance = np.linalg.inv(
        -(hessian + hessian.T) / 2 + _RIDGE * max(1, np.abs(hessian).max()) ** 0.5 * np.eye(ends[-1])
    )

    def deviation(jacobian: np.ndarray) -> np.ndarray:
        flat = jacobian.reshape(-1, ends[-1])
        variance = np.sum(flat @ covariance * flat, axis=1).reshape(jacobian.shape[:-1])
        return np.sqrt(np.where(variance >= 0, variance, np.nan))

    maps, visits = model.by_location(derivative(rewards), place_visits)
    seen = [identifiable(model.acting_maze.world, maps[:, k], visits[:, k]) for k in range(model.states)]
    found = {"reward_sd": deviation(np.stack(seen, axis=1))}
    found |= {f"{name}_sd": deviation(derivative(nudged[name])) for name in free if name in ("gamma_logit", "weights")}
    if "transition" in free:
        odds, probability = np.exp(nudged["transition"]), parameters["transition"]
        variance = np.nan_to_num(deviation(derivative(odds / odds.sum(axis=1, keepdims=True))), nan=np.inf) ** 2
        # No transition is known better than if its states had been seen.
        trials = np.minimum(
            (probability * (1 - probability) + 1e-12) / (variance + 1e-300), visits.sum(axis=0)[:, None]
        )
        # Curvature says nothing of a transition that never happened, so it is as well known as staying is.
        trials = np.where(probability * visits.sum(axis=0)[:, None] < 1, trials.diagonal()[:, None], trials)
        found["transition_interval"] = _wilson(probability, trials)
    return found
