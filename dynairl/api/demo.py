"""The gridworld experiment of Jha, Geadah and Pillow."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dynairl.api.fitting import fit
from dynairl.api.results import Fit
from dynairl.api.simulation import simulate
from dynairl.data.paths import read_paths
from dynairl.irl.mazes import grid
from dynairl.irl.model import SwitchingIRL
from dynairl.irl.simulation import true_parameters

# The geometric middle of the range that the paper searches for this experiment.
_SIGMA = 0.3


class Demo(NamedTuple):
    """The fit, each true map's correlation with its estimate, and the largest error of a transition probability."""

    fit: Fit
    correlations: list[float]
    transition_error: float


def gridworld(seed: int = 0) -> tuple[SwitchingIRL, pd.DataFrame]:
    """The true model, which is the paper's and so has no habits, and its 5,000 training and 1,000 test steps."""
    model = SwitchingIRL(grid(5, 5), states=2, sigma=_SIGMA, habits=False)
    training = simulate(model, 5000, seed=2 * seed).assign(split="train")
    return model, pd.concat([training, simulate(model, 1000, seed=2 * seed + 1).assign(session=1, split="test")])


def demo(seed: int = 0, **options: Any) -> Demo:
    """Simulate the experiment, fit it with the options of `fit`, and compare with the truth."""
    model, table = gridworld(seed)
    found = fit(model, read_paths(table, model.maze), **options)
    truth, estimate = true_parameters(model, {}), found.unit().estimate
    correlation = np.corrcoef(truth["reward"].T, estimate.details["reward"].T)[:2, 2:]
    order = [0, 1] if np.trace(correlation) > np.trace(correlation[::-1]) else [1, 0]
    error = np.abs(estimate.parameters["transition"][np.ix_(order, order)] - truth["transition"]).max()
    return Demo(found, correlation[[0, 1], order].tolist(), float(error))
