"""Find what a learner's data cannot determine: parameters that they never use, and the ridge of alpha and the slope."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from dynairl.fitting.protocol import Engine, Parameters, State, take
from dynairl.learning.estimation import begin_ascent, limits
from dynairl.learning.parameters import point_of

if TYPE_CHECKING:
    from dynairl.learning.learner import Learner

_PROBE_STEP = 0.1
_ROUNDING_NATS = 1e-7
_MAX_RIDGE_RATE = 0.1
# A fit is on the ridge if this learning rate is within its 95% interval once the slope's cap is raised by the factor.
_RIDGE_RATE = 1e-3
_CAP_FACTOR = 1e3
_INTERVAL_NATS = 1.92
_RIDGE_TOLERANCE_NATS = 1e-3


def find_uninformed_parameters(model: Learner, parameters: Parameters, engine: Engine) -> Bool[np.ndarray, "free fits"]:
    """The free parameters that do not change a fit's likelihood at a generic point, such as an unused rate.

    The optimum would not do as that point: there one parameter at 0 can hide another.
    """
    free = model.free_parameters
    fit_count = len(engine.steps)
    probe_count = len(free) + 1
    owners = np.repeat(np.arange(fit_count), probe_count)
    probes = take(parameters, owners)
    for index, (name, parameter) in enumerate(free.items()):
        low, high = parameter.coordinate([parameter.low, parameter.high])
        step = min(_PROBE_STEP, (high - low) / 4)
        generic_coordinate = np.clip(np.mean(parameter.start_range()) + step, low + step, high - 2 * step)
        coordinates = generic_coordinate + step * (np.arange(probe_count) == index + 1)
        probes[name] = np.tile(parameter.value(coordinates, np), fit_count)
    log_likelihoods = engine.compute_log_likelihoods(probes, owners).reshape(fit_count, probe_count).T
    return np.abs(log_likelihoods[1:] - log_likelihoods[0]) < _ROUNDING_NATS


def find_ridge_fits(
    model: Learner, parameters: Parameters, details: Parameters, engine: Engine
) -> Bool[np.ndarray, " fits"]:
    """The fits in which only the slope's cap keeps `alpha` from 0, so that just their product is determined."""
    free = model.free_parameters
    highest_slope = np.fmax(parameters[model.slope], details[f"{model.slope}_interval"][1])
    lowest_rate = np.fmin(parameters["alpha"], details["alpha_interval"][0])
    is_ridge = (highest_slope == free[model.slope].high) & (lowest_rate < _MAX_RIDGE_RATE)
    # Nearly deterministic choices also reach the cap, but need a learning rate that is far from 0.
    owners = np.flatnonzero(is_ridge & (lowest_rate > max(_RIDGE_RATE, free["alpha"].low)))
    if not len(owners):
        return is_ridge
    starts = take(parameters, owners)
    factor = max(_RIDGE_RATE, free["alpha"].low) / starts["alpha"]
    for name in free.keys() & {"alpha", "alpha_omission", "noise", "q0"}:
        starts[name] = starts[name] * factor
    starts[model.slope] = starts[model.slope] / factor
    point = point_of(free, starts)
    low, high = limits(model, len(owners))
    rate_index = list(free).index("alpha")
    low[rate_index] = point[rate_index]
    high[rate_index] = point[rate_index]
    high[list(free).index(model.slope)] = free[model.slope].coordinate(_CAP_FACTOR * free[model.slope].high)
    state = State(starts, begin_ascent(point, low, high, _RIDGE_TOLERANCE_NATS))
    objective = engine.refit(state, owners, model.by_quasi_newton())[1]
    best_objective = engine.log_likelihood + np.asarray(model.log_prior(parameters))
    is_ridge[owners] = objective > best_objective[owners] - _INTERVAL_NATS
    return is_ridge
