"""Step-wise regressors: values and what follows from them, predictive first and the rest labelled apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from dynairl.data.steps import Steps
from dynairl.fitting.protocol import Batch, Columns, Parameters
from dynairl.kernels.gaussian import Gaussian, expectation, gaussian_smoother
from dynairl.kernels.lanes import scan_steps
from dynairl.kernels.state_space import Inputs, forward_values

if TYPE_CHECKING:
    from dynairl.learning.learner import Learner

_SUFFIXES = ("", "_filtered", "_smoothed")


def infer(model: Learner, parameters: Parameters, batch: Batch) -> Columns:
    """For each suffix, the moments of the values (`mean`, `covariance`) and of the readout (`readout`, `squared`)."""
    system = model.system(parameters)
    inputs = model.inputs(batch)
    theta = model.effective(parameters)
    arms = len(model.arms)
    if not model.noisy:
        states = forward_values(system, inputs, batch.length)[1]

        def predict(_: None, step: tuple[jax.Array, Inputs]) -> tuple[None, jax.Array]:
            return None, model.predictions(*step, theta)

        readout = scan_steps(predict, None, (states, inputs), batch.length)[1]
        return {"mean": states[:, :arms], "readout": readout}

    def moments(_: None, step: tuple[Gaussian, Inputs]) -> tuple[None, jax.Array]:
        def powers(state: jax.Array) -> jax.Array:
            return jnp.stack([found := model.predictions(state, step[1], theta), found**2])

        return None, expectation(system, step[0], powers)

    smoothed, found = gaussian_smoother(system, inputs, batch.length), {}
    for suffix, belief in zip(_SUFFIXES, smoothed[1:4], strict=True):
        readout = scan_steps(moments, None, (belief, inputs), batch.length)[1]
        own = {
            "mean": belief.mean[:, :arms],
            "covariance": belief.covariance[:, :arms, :arms],
            "readout": readout[:, 0],
            "squared": readout[:, 1],
        }
        found |= {name + suffix: array for name, array in own.items()}
    return found


def regressors(model: Learner, inferred: Columns, steps: Steps) -> Columns:
    """The columns of `latents.csv`. The chosen value and the prediction error exist only at an outcome."""
    arms, credited = np.eye(len(model.arms)), steps.columns["credited"]
    contrasts = {f"q_{arm}".rstrip("_"): row for arm, row in zip(model.arms, arms, strict=True)}
    if len(arms) == 2:
        contrasts["q_difference"] = (arms[0] - arms[1]) * (-1 if model.arms[1] == "upper" else 1)
    contrasts["q_chosen"] = np.where(credited[:, None] >= 0, arms[credited], np.nan)
    found: Columns = {}
    for suffix in _SUFFIXES if model.noisy else _SUFFIXES[:1]:
        means = {name: (inferred[f"mean{suffix}"] * weights).sum(axis=1) for name, weights in contrasts.items()}
        means["rpe"] = steps.columns["reward"] - means["q_chosen"]
        means |= dict(zip(model.prediction_names, inferred[f"readout{suffix}"].T, strict=True))
        found |= {name + suffix: mean for name, mean in means.items()}
        if model.noisy:
            variances = {
                n: np.einsum("...i,...ij,...j", w, inferred[f"covariance{suffix}"], w) for n, w in contrasts.items()
            }
            variances["rpe"] = variances["q_chosen"]
            variances |= {
                n: squared - means[n] ** 2
                for n, squared in zip(model.prediction_names, inferred[f"squared{suffix}"].T, strict=True)
            }
            found |= {f"{name}{suffix}_sd": np.sqrt(np.maximum(variance, 0)) for name, variance in variances.items()}
    return found
