"""What is saved and reported of a finished switching-IRL fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Array, Float, Int

from dynairl.fitting.protocol import Batch, Columns, Engine, Estimate, Parameters, shortfall, take
from dynairl.irl.em import log_prior
from dynairl.irl.habits import GENERAL, habit_bonus, habit_kinds
from dynairl.irl.rewards import discount, feature_scale, solved
from dynairl.irl.state_evidence import find_redundant_states
from dynairl.irl.uncertainty import laplace

if TYPE_CHECKING:
    from dynairl.irl.model import SwitchingIRL

_STATE_AXES = {
    "initial": (0,),
    "transition": (0, 1),
    "switching": (1, 2),
    "transition_interval": (1, 2),
    "occupancy": (0,),
    **dict.fromkeys(("value", "weights", "weights_sd", "reward", "reward_sd", "visits", "log_policy"), (1,)),
}
_HARDLY_USED = 0.01


def renumbered(estimate: Estimate, order: Int[np.ndarray, " state"]) -> Estimate:
    """The same fit, with its state `order[k]` called k."""

    def permuted(name: str, array: np.ndarray) -> np.ndarray:
        for axis in _STATE_AXES.get(name, ()):
            array = array.take(order, axis)
        return array

    return Estimate(*({name: permuted(name, array) for name, array in part.items()} for part in estimate))


def _derived(model: SwitchingIRL, parameters: Parameters, _: Batch) -> Parameters:
    found = solved(model, parameters)
    if model.habits:
        found["habit"] = habit_bonus(model.acting_maze, parameters)
    return found | ({"gamma": discount(model, parameters)} if model.fit_gamma else {})


def _log_prior(model: SwitchingIRL, parameters: Parameters, _: Batch) -> Float[Array, " fits"]:
    return log_prior(model, parameters)


def occupancy(most_probable: Int[np.ndarray, " step"], states: int) -> Float[np.ndarray, " state"]:
    return np.bincount(most_probable, minlength=states) / max(len(most_probable), 1)


def _from_zero(reward: Float[np.ndarray, "location state"], part: Int[np.ndarray, " location"]) -> np.ndarray:
    """Shifted to a minimum of 0 in each part of the maze, since nothing ties one part's level to another's."""
    lowest = np.full((part.max() + 1, reward.shape[1]), np.inf)
    np.minimum.at(lowest, part, reward)
    return reward - lowest[part]


def _shortfall(model: SwitchingIRL, parameters: Parameters, engine: Engine) -> Float[np.ndarray, " fits"]:
    """An optimiser whose steps are all too short, or all undone, gains nothing and so looks converged."""
    owners, usual = np.arange(len(engine.steps)), model.by_adam()
    if usual is model:
        return np.zeros(len(owners))
    before = engine.log_likelihood + engine.run(_log_prior, parameters, owners)
    after = engine.refit(usual.begin(parameters), owners, usual)[1]
    return shortfall(after - before, np.array([len(steps) for steps in engine.steps]))


def conclude(model: SwitchingIRL, parameters: Parameters, engine: Engine) -> list[Estimate]:
    """Derive the maps, visits and intervals, and number the states from the most occupied."""
    owners, estimates = np.arange(len(engine.steps)), []
    derived, short = engine.run(_derived, parameters, owners), _shortfall(model, parameters, engine)
    for owner, steps, inferred in zip(owners.tolist(), engine.steps, engine.infer(parameters, owners), strict=True):
        own, found, posterior = take(parameters, owner), take(derived, owner), inferred["p_state"][steps.scored]
        place = steps.columns["place" if model.habits else "location"][steps.scored]
        place_visits = np.stack([np.bincount(place, weight, model.world.size) for weight in posterior.T], axis=1)
        reward, visits = model.by_location(found.pop("reward"), place_visits)
        # Intervals are those of an optimum, and say nothing of a point short of it.
        found |= {"shortfall": short[owner]} if short[owner] else laplace(model, own, place_visits, engine, owner)
        own |= {"value": found.pop("value")}
        details = {
            **found,
            "reward": _from_zero(reward, model.maze.world.part),
            "visits": visits,
            "occupancy": occupancy(posterior.argmax(axis=1), model.states),
            "has_redundant_states": np.array(find_redundant_states(model, own, visits, engine, owner)),
        }
        if model.habits:
            kinds = habit_kinds(model.acting_maze)
            is_offered = np.isin(model.world.choices[:, 0], place)
            details["is_general_habit_informed"] = kinds.general[:, kinds.of_choice[is_offered]].any(axis=1)
        order = np.arange(model.states) if model.fixed else np.argsort(-details["occupancy"], kind="stable")
        estimates.append(renumbered(Estimate(own, details), order))
    return estimates


def doubts(model: SwitchingIRL, estimate: Estimate) -> list[str]:
    visits, found = estimate.details["visits"], []
    visited = int(np.count_nonzero(visits.sum(axis=1)))
    if "reward" in model.fixed:
        return found
    if 2 * visited < len(visits):
        found.append(f"rewards undetermined at the {len(visits) - visited} of {len(visits)} locations never left")
    if model.states > 1:
        unused = np.flatnonzero(visits.sum(axis=0) < _HARDLY_USED * visits.sum())
        if estimate.details["has_redundant_states"]:
            found.append("states undetermined: one policy explains the data about as well")
        elif len(unused):
            found.append(f"undetermined because hardly used: state {', '.join(map(str, unused))}")
    return found


def scalars(model: SwitchingIRL, estimate: Estimate) -> dict[str, Any]:
    parameters, details = estimate
    found: dict[str, Any] = {f"occupancy_{k}": share for k, share in enumerate(details["occupancy"].tolist())}
    if model.fit_gamma:
        found["gamma"] = details["gamma"].item()
        ends = parameters["gamma_logit"] + np.array([-1.96, 1.96]) * details.get("gamma_logit_sd", np.nan)
        found["gamma_low"], found["gamma_high"] = np.asarray(discount(model, {"gamma_logit": ends})).tolist()
    if model.habits:
        habits = np.where(details.get("is_general_habit_informed", True), parameters["general_habit"], np.nan)
        found |= dict(zip(GENERAL, habits.tolist(), strict=True))
    return found


def _long(labels: dict[str, Any], **values: np.ndarray) -> Columns:
    """A table with a row for each cell of arrays whose axes have these labels."""
    index = np.indices([len(each) for each in labels.values()]).reshape(len(labels), -1)
    columns = {name: np.asarray(each, object)[own] for (name, each), own in zip(labels.items(), index, strict=True)}
    columns |= {name: columns[name].astype(int) for name, each in labels.items() if isinstance(each, range)}
    return columns | {name: array.ravel() for name, array in values.items()}


def tables(model: SwitchingIRL, estimate: Estimate) -> dict[str, Columns]:
    (parameters, details), states, maze = estimate, range(model.states), model.acting_maze
    maps = {name: details[name].T for name in ("reward", "visits", "reward_sd") if name in details}
    probability = {"probability": np.vstack([parameters["initial"], parameters["transition"]])}
    for end, bound in zip(("low", "high"), details.get("transition_interval", ()), strict=False):
        probability[f"probability_{end}"] = np.vstack([np.full(model.states, np.nan), bound])
    found = {
        "rewards": _long({"state": states, "location": maze.locations}, **maps),
        "transitions": _long({"from": ["start", *map(str, states)], "to": states}, **probability),
    }
    if model.feature_names:
        scale = np.asarray(feature_scale(model.features))
        weights = {
            "weight": parameters["weights"],
            "weight_sd": details.get("weights_sd", np.nan * parameters["weights"]),
        }
        per_unit = {name: array.T / scale for name, array in weights.items()}
        found["weights"] = _long({"state": states, "feature": model.feature_names}, **per_unit)
    if model.switching:
        drivers = {"covariate": model.covariates} if model.covariates else {"location": maze.locations}
        scale = np.reshape(model.covariate_moments[1] if model.covariates else 1, (-1, 1, 1))
        found["switching"] = _long({**drivers, "from": states, "to": states}, log_odds=parameters["switching"] / scale)
    if model.habits:
        place, action = model.world.choices[remembers := model.world.choices[:, 0] >= maze.world.size].T
        previous, location = np.array(maze.locations, object)[maze.world.moves[place - maze.world.size].T]
        action = np.array(maze.actions, object)[action]
        found["habits"] = {
            "previous": previous,
            "location": location,
            "action": action,
            "habit": details["habit"][remembers, 0],
        }
    return found
