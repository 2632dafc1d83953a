"""Saved fits of format version 1 that use more than a model's defaults. dynairl 0.2.0 wrote each `NAME.v1.npz`."""

from dataclasses import dataclass
from pathlib import Path

import dynairl as dr

FROZEN_DIRECTORY = Path(__file__).parent / "frozen"
VARIANT_NAMES = (
    "q-pooled",
    "q-sweep",
    "q-rule",
    "q-conditions",
    "irl-sweep",
    "irl-habits",
    "irl-switching",
    "irl-covariates",
    "irl-features",
    "irl-network",
    "glm-regressors",
)


@dataclass(frozen=True)
class CounterfactualRule(dr.UpdateRule):
    def parameters(self):
        return {"alpha": dr.Parameter(0, 1, usual=0.3), "alpha_other": dr.Parameter(0, 1, usual=0.1)}

    def update(self, q, chosen, reward, theta):
        unchosen = chosen.sum(axis=0) - chosen
        return q + theta["alpha"] * chosen * (reward - q) + theta["alpha_other"] * unchosen * (1 - reward - q)


def load_frozen_fit(name):
    user_code = {"rule": CounterfactualRule()} if name == "q-rule" else {}
    return dr.load(FROZEN_DIRECTORY / f"{name}.v1.npz", **user_code)
