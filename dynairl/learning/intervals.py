"""Profile-likelihood intervals, which stay honest on ridges and at bounds where Wald intervals do not."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from dynairl.fitting.protocol import Engine, Parameters, State, take
from dynairl.kernels.quasi_newton import Ascent
from dynairl.learning.estimation import begin_ascent, limits
from dynairl.learning.parameters import point_of

if TYPE_CHECKING:
    from dynairl.learning.learner import Learner

# Twice the fall of the log-likelihood at an end of a 95% interval is the square of this.
_ROOT, _ROOT_TOLERANCE, _MOST_ROUNDS, _LONGEST_FIRST_STEP = 1.959964, 0.03, 10, 1.5
_ROUGH_NATS = 1e-3


def settle(model: Learner, parameters: Parameters, engine: Engine) -> Ascent:
    """The quasi-Newton search's knowledge at each fit, the curvature above all."""
    point = point_of(model.free_parameters, parameters)
    state = State(parameters, begin_ascent(point, *limits(model, point.shape[-1])))
    return engine.refit(state, np.arange(point.shape[-1]), model.by_quasi_newton())[0].memory


def covariances(best: Ascent) -> Float[np.ndarray, "parameter parameter fits"]:
    """The inverse curvature, in coordinates, with a floor that caps the SD of an undetermined one at 10."""
    curvature = np.nan_to_num(np.moveaxis(np.asarray(best.curvature), -1, 0))
    return np.moveaxis(np.linalg.inv(curvature + 0.01 * np.eye(len(best.point))), 0, -1)


def profile(
    model: Learner, parameters: Parameters, best: Ascent, engine: Engine
) -> Float[np.ndarray, "2 parameter fits"]:
    """The coordinates of the intervals' ends; NaN for minor parameters.

    Each end is one fit that holds its coordinate at a trial distance and frees the rest. The distance is found by
    the secant method on the root of the deviance, which is nearly linear in it.
    """
    wanted = [index for index, each in enumerate(model.free_parameters.values()) if not each.minor]
    side, held, owner = (axis.ravel() for axis in np.meshgrid([0, 1], wanted, range(len(best.value)), indexing="ij"))
    sign, centre, covariance = 2 * side - 1, best.point[held, owner], covariances(best)
    room = np.abs(np.where(side, best.high[held, owner], best.low[held, owner]) - centre)
    variance = np.abs(covariance[held, held, owner])
    distance = np.minimum(np.minimum(_ROOT * np.sqrt(variance), _LONGEST_FIRST_STEP), room)
    # The farthest trial inside the interval and the nearest outside it, as (distance, root of the deviance).
    inside, outside = np.zeros((2, len(side))), np.full((2, len(side)), np.inf)
    anchor, drift = best.point[:, owner], sign * covariance[:, held, owner] / variance
    active = np.flatnonzero(room > 1e-9)
    for _ in range(_MOST_ROUNDS):
        if not len(active):
            break
        tried, lanes = distance[active], np.arange(len(active))
        low, high = best.low[:, owner[active]], best.high[:, owner[active]]
        low[held[active], lanes] = high[held[active], lanes] = centre[active] + sign[active] * tried
        guess = anchor[:, active] + np.clip(drift[:, active] * (tried - inside[0, active]), -3, 3)
        state = State(take(parameters, owner[active]), begin_ascent(guess, low, high, _ROUGH_NATS))
        state, objective = engine.refit(state, owner[active], model.by_quasi_newton())
        root = np.sqrt(np.clip(2 * (best.value[owner[active]] - objective), 0, 1e6))
        within = root < _ROOT
        kept, lost = active[within], active[~within]
        previous_distance, previous_root = inside[:, active]
        travelled = np.maximum(tried[within] - inside[0, kept], 1e-12)
        drift[:, kept] = (state.memory.point[:, within] - anchor[:, kept]) / travelled
        anchor[:, kept] = state.memory.point[:, within]
        inside[:, kept] = (tried[within], root[within])
        outside[:, lost] = (tried[~within], root[~within])
        (near, near_root), (far, far_root) = inside[:, active], outside[:, active]
        with np.errstate(all="ignore"):
            between = near + (far - near) * np.clip((_ROOT - near_root) / (far_root - near_root), 0.1, 0.9)
            # Where the profile flattens, as toward a ridge, the secant through the origin would only creep along it.
            slope = np.maximum((near_root - previous_root) / (near - previous_distance), 1e-9)
            beyond = np.fmin(near + 1.05 * (_ROOT - near_root) / slope, 3 * near)
            proposed = np.where(np.isfinite(far), between, beyond)
        close = np.abs(root - _ROOT) < _ROOT_TOLERANCE
        distance[active] = np.minimum(np.where(close, tried * _ROOT / np.maximum(root, 1), proposed), room[active])
        active = active[~(close | (near >= room[active]))]
    # An end that was never passed is not known to lie short of the bound.
    distance[active] = np.where(np.isfinite(outside[0, active]), distance[active], room[active])
    ends = np.full((2, *best.point.shape), np.nan)
    ends[side, held, owner] = centre + sign * distance
    # Each anchor lies within every interval. It widens one whose own search stayed in a lesser mode.
    anchors = np.hstack([best.point, anchor]).reshape(len(anchor), -1, len(best.value))
    return np.stack([np.minimum(ends[0], anchors.min(axis=1)), np.maximum(ends[1], anchors.max(axis=1))])
