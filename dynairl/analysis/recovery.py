"""For each model: what a recovery study compares with the truth, and against which rivals."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dynairl.analysis.states import match, standardised
from dynairl.fitting.protocol import Columns, Estimate, Model
from dynairl.glm.model import PoissonGLM
from dynairl.glm.simulation import true_weights
from dynairl.irl import simulation as irl_simulation
from dynairl.irl.estimates import renumbered
from dynairl.irl.model import SwitchingIRL
from dynairl.irl.uncertainty import identifiable
from dynairl.lds.estimates import eigenvalues
from dynairl.lds.model import LDS
from dynairl.lds.simulation import true_system
from dynairl.learning.choices import QLearning, QStateSpace
from dynairl.learning.learner import Learner

_WELL_VISITED = 30


class Recovery(NamedTuple):
    """`recovery` has a row per estimate, `coverage` one per parameter, `confusion` one per pair of models."""

    model: str
    recovery: pd.DataFrame
    coverage: pd.DataFrame
    confusion: pd.DataFrame


def _holding(model: Learner, **values: float) -> Learner:
    bounds = {name: ends for name, ends in model.bounds if name not in values}
    free = [name for name in model.free if name not in values]
    return model.replace(fixed=model.fixed | values, bounds=bounds, free=free)


def rivals(model: Model) -> dict[str, Model]:
    """The model itself, first, and its nearest neighbours, by name."""
    if isinstance(model, SwitchingIRL | LDS):
        name = str(model.complexity)
        size, loose = model.settings()[name], model.replace(fixed={})
        sizes = [other for other in (size, size - 1, size + 1) if other]
        return {f"{name}={other}": model if other == size else loose.replace(**{name: other}) for other in sizes}
    if isinstance(model, PoissonGLM):
        blind = model.history == 0
        other = model.replace(history=None if blind else 0, fixed={})
        return {"no history": model, "history": other} if blind else {"history": model, "no history": other}
    assert isinstance(model, Learner)
    found: dict[str, Model] = {model.name: model}
    if "alpha" in model.free_parameters and getattr(model, "link", None) != "identity":
        found["no learning"] = _holding(model.replace(noisy=False, method="gradient"), alpha=0.0)
    if isinstance(model, QLearning) and not model.fixed and not model.bounds:
        fields = {name: getattr(model, name) for name in model.to_record()}
        fields |= {"noisy": not model.noisy, "method": "gradient"}
        other = (QLearning if model.noisy else QStateSpace)(**fields)
        found[other.name if other.name not in found else "q with noise"] = other
    if len(found) == 1 and "zeta" in model.free_parameters:
        found["no forgetting"] = _holding(model, zeta=1.0)
    return found


def _rows(parameter: Any, true: Any, estimate: Any, low: Any = np.nan, high: Any = np.nan) -> Columns:
    names = "parameter", "true", "estimate", "low", "high"
    return dict(zip(names, np.broadcast_arrays(parameter, np.atleast_1d(true), estimate, low, high), strict=True))


def _of_irl(model: SwitchingIRL, given: Mapping[str, Any], estimate: Estimate) -> list[Columns]:
    """The identifiable rewards where each state is well visited, and the transitions."""
    truth, maze = irl_simulation.true_parameters(model, given), model.acting_maze
    reward, visits = truth["reward"][: len(maze.locations)], estimate.details["visits"].sum(axis=1)
    weight = np.sqrt(visits)[:, None]
    order = match(
        standardised(maze, reward, visits) * weight, standardised(maze, estimate.details["reward"], visits) * weight
    )
    (parameters, details), found = renumbered(estimate, order), []
    for state, own in enumerate(details["visits"].T):
        true, fitted = (
            identifiable(maze.world, maps[:, state], own)[own >= _WELL_VISITED] for maps in (reward, details["reward"])
        )
        half = 1.96 * (details["reward_sd"] if "reward_sd" in details else np.nan * reward)[own >= _WELL_VISITED, state]
        found.append(_rows(f"reward_{state}", true, fitted, fitted - half, fitted + half))
    ends = details.get("transition_interval", np.full((2, model.states, model.states), np.nan))
    stay = _rows("stay", *(matrix.diagonal() for matrix in (truth["transition"], parameters["transition"], *ends)))
    return [*found, stay][: len(found) + (model.states > 1)]


def beside_truth(model: Model, given: Mapping[str, Any], estimate: Estimate) -> pd.DataFrame:
    """One run's estimates and intervals beside the values, `given` or default, that it was simulated with."""
    found = model.scalars(estimate)
    if isinstance(model, SwitchingIRL):
        return pd.concat(map(pd.DataFrame, _of_irl(model, given, estimate)))
    if isinstance(model, LDS):
        values = [eigenvalues(system["transition"]) for system in (true_system(model, given), estimate.parameters)]
        true, fitted = (each[np.lexsort((np.abs(each), np.abs(np.angle(each)).round(6)))] for each in values)
        return pd.concat(
            map(
                pd.DataFrame,
                [_rows("modulus", abs(true), abs(fitted)), _rows("angle", abs(np.angle(true)), abs(np.angle(fitted)))],
            )
        )
    if isinstance(model, PoissonGLM):
        truth = {
            name: value
            for name, value in true_weights(model, model.fixed | dict(given)).items()
            if name not in model.fixed
        }
    else:
        assert isinstance(model, Learner)
        truth = {name: given.get(name, each.usual) for name, each in model.free_parameters.items() if name in found}
    estimated = ([found[name + end] for name in truth] for end in ("", "_low", "_high"))
    return pd.DataFrame(_rows(list(truth), list(map(float, truth.values())), *estimated))


def coverage(recovery: pd.DataFrame) -> pd.DataFrame:
    """Each parameter's median error, root mean squared error, and how often its interval holds the truth."""
    error = recovery["estimate"] - recovery["true"]
    covered = recovery["true"].between(recovery["low"], recovery["high"]).astype(float).mask(recovery["low"].isna())
    table = recovery.assign(error=error, squared=error**2, covered=covered).groupby("parameter", sort=False)
    found = table.agg(
        count=("true", "size"),
        true=("true", "median"),
        median_error=("error", "median"),
        rms_error=("squared", "mean"),
        coverage=("covered", "mean"),
    )
    return found.assign(rms_error=np.sqrt(found["rms_error"])).reset_index()
