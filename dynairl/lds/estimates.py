"""What is saved and reported of a finished linear dynamical system."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Complex, Float

from dynairl.data.steps import Steps
from dynairl.fitting.protocol import Columns, Estimate, Parameters

if TYPE_CHECKING:
    from dynairl.lds.model import LDS

_SHOWN_SINGULAR_VALUES = 20


def eigenvalues(transition: Float[np.ndarray, "state state"]) -> Complex[np.ndarray, " state"]:
    """From the slowest to decay. Unlike the matrices, they do not depend on the state's basis."""
    found = np.linalg.eigvals(transition).astype(complex)
    return found[np.lexsort((-np.imag(found), -np.abs(found).round(9)))]


def _find_regular_outputs(counts: Float[np.ndarray, "step output"]) -> Bool[np.ndarray, " output"]:
    """The outputs whose Fano factor is below 1 by over three of the standard errors that Poisson counts have."""
    masked = np.ma.masked_invalid(counts)
    fano_factors = np.ma.filled(masked.var(axis=0) / masked.mean(axis=0), 1)
    return fano_factors < 1 - 3 * np.sqrt(2 / np.maximum(masked.count(axis=0), 1))


def conclude(model: LDS, parameters: Parameters, steps: Steps) -> Estimate:
    spectral, outputs = model.spectral(steps), np.where(steps.columns["seen"], steps.columns["outputs"], np.nan)
    details = {
        "singular_values": spectral.singular_values[:_SHOWN_SINGULAR_VALUES],
        "spectral_transition": spectral.parameters["transition"],
        "regular": _find_regular_outputs(outputs) & (model.observations == "poisson"),
        "binary": np.array(np.nanmax(outputs) <= 1),
        "constant": ~(np.fmax.reduce(outputs) > np.fmin.reduce(outputs)),
    }
    return Estimate(parameters, details)


def scalars(estimate: Estimate) -> dict[str, Any]:
    found = {}
    for index, each in enumerate(eigenvalues(estimate.parameters["transition"])):
        found |= {f"modulus_{index}": abs(each), f"angle_{index}": np.angle(each)}
    return found


def tables(model: LDS, estimate: Estimate) -> dict[str, Columns]:
    used = [name for name in model.shapes if name != "observation_noise" or model.observations == "gaussian"]
    cells = [
        (name, *index, value)
        for name in used
        for index, value in np.ndenumerate(np.column_stack([estimate.parameters[name]]))
    ]
    singular = estimate.details["singular_values"]
    return {
        "system": dict(zip(("matrix", "row", "column", "value"), map(list, zip(*cells, strict=True)), strict=True)),
        "spectrum": {"rank": np.arange(len(singular)) + 1, "singular_value": singular},
    }


def doubts(model: LDS, estimate: Estimate) -> list[str]:
    constant = np.array(model.outputs)[estimate.details["constant"]].tolist()
    found = [f"undetermined by outputs that never vary: {', '.join(constant[:6])}"] if constant else []
    if np.any(estimate.details["regular"] & ~estimate.details["constant"]):
        advice = ": try bernoulli" if estimate.details["binary"] else ""
        found.append(f"counts are more regular than Poisson, so their moments were floored{advice}")
    return found
