"""What is saved and reported of a finished Poisson GLM."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dynairl.data.bases import compute_filter
from dynairl.data.steps import Steps
from dynairl.fitting.protocol import Columns, Estimate, Parameters

if TYPE_CHECKING:
    from dynairl.glm.model import PoissonGLM

_Z, _UNDETERMINED_SD = 1.959964, 10.0
_SAVED_CHUNK_COUNT = 100
_SAVED_CHUNK_BINS = 500


def _sample_signals(signals: np.ndarray) -> np.ndarray:
    """All bins or, of a long recording, runs of bins that are spread evenly over it."""
    if len(signals) <= _SAVED_CHUNK_COUNT * _SAVED_CHUNK_BINS:
        return signals
    offsets = np.linspace(0, len(signals) - _SAVED_CHUNK_BINS, _SAVED_CHUNK_COUNT).astype(int)
    return signals[np.add.outer(offsets, np.arange(_SAVED_CHUNK_BINS)).ravel()]


def conclude(model: PoissonGLM, parameters: Parameters, steps: Steps) -> Estimate:
    """Add the weights' covariance; by how much each one's SD can move the log rate, its `reach`; which weights no
    bin informs; and the `signals` (inputs, then regressors), which simulations replay.
    """
    free, count = model.free_weights, len(model.weight_names)
    design = model.columns(steps)["design"][steps.scored]
    expected = np.exp(design @ parameters["weights"]) * model.width
    information = (design.T * expected) @ design + np.diag(model.ridge * (np.arange(count) > 0))
    # In units of each column's largest value, so that the floor suits any of them.
    unit = np.abs(design).max(axis=0) + ~design.any(axis=0)
    information /= np.outer(unit, unit)
    information += np.diag(1e-9 + 1e-13 * information.diagonal())
    scaled = np.zeros((count, count))
    scaled[np.ix_(free, free)] = np.linalg.inv(information[np.ix_(free, free)])
    signals = np.hstack([steps.columns["inputs"], steps.columns["regressors"]])
    is_uninformed = free & ~design.any(axis=0)
    details = {
        "covariance": scaled / np.outer(unit, unit) if model.intervals else np.full((count, count), np.nan),
        "reach": np.sqrt(np.abs(scaled.diagonal())) * ~is_uninformed,
        "uninformed": is_uninformed,
        "signals": _sample_signals(signals[~np.isnan(signals).any(axis=1)]),
    }
    return Estimate(parameters, details)


def _get_informed_weights(estimate: Estimate) -> np.ndarray:
    """The weights, with NaN for those that no bin informs."""
    return np.where(estimate.details.get("uninformed", False), np.nan, estimate.parameters["weights"])


def scalars(model: PoissonGLM, estimate: Estimate) -> dict[str, Any]:
    found, halves = {}, _Z * np.sqrt(np.abs(estimate.details["covariance"].diagonal()))
    for name, weight, half in zip(model.weight_names, _get_informed_weights(estimate), halves, strict=True):
        found |= {name: weight, f"{name}_low": weight - half, f"{name}_high": weight + half}
    return found


def tables(model: PoissonGLM, estimate: Estimate) -> dict[str, Columns]:
    parts, end = [], 1 + len(model.regressors)
    is_uninformed = np.isnan(_get_informed_weights(estimate))
    for name, basis in model.filters.items():
        lags, own = np.flatnonzero(basis.any(axis=1)), slice(end, end + basis.shape[1])
        gain = compute_filter(basis[lags], estimate.parameters["weights"][own], is_uninformed[own])
        variance = np.sum(basis[lags] @ estimate.details["covariance"][own, own] * basis[lags], axis=1)
        half, end = _Z * np.sqrt(np.abs(variance)), own.stop
        parts.append((np.full(len(lags), name, object), lags * model.width, gain, gain - half, gain + half))
    names = "filter", "lag", "log_gain", "log_gain_low", "log_gain_high"
    return {"filters": dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))} if parts else {}


def doubts(model: PoissonGLM, estimate: Estimate) -> list[str]:
    masks = {
        "undetermined, as no data inform": estimate.details["uninformed"],
        "undetermined without a ridge": estimate.details["reach"] > _UNDETERMINED_SD,
    }
    names = {cause: np.array(model.weight_names)[mask].tolist() for cause, mask in masks.items() if mask.any()}
    return [f"{cause}: {', '.join(listed[:6])}{'…' * (len(listed) > 6)}" for cause, listed in names.items()]
