"""Count tables, of which most baselines are made."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

_STRENGTHS = 2.0 ** np.arange(-2, 8)


def pair_keys(first: Any, second: Any) -> Int[np.ndarray, " pair"]:
    """Pairs of indices as single numbers that sort as the pairs do."""
    return (np.asarray(first, np.int64) << 32) + second


def tally(keys: Int[np.ndarray, " step"], weights: np.ndarray) -> Float[np.ndarray, " step"]:
    """For each step, the total weight of the steps that share its key."""
    codes = pd.factorize(keys)[0]
    return np.bincount(codes, weights)[codes]


class Forecast(NamedTuple):
    """The probability given to what happened at each step: by all training steps, and by all but that one."""

    probability: Float[np.ndarray, " step"]
    left_out: Float[np.ndarray, " step"]


def count_table(
    context: np.ndarray, outcome: np.ndarray, fallback: Forecast, training: Bool[np.ndarray, " step"]
) -> Forecast:
    """Training frequencies in each context, shrunk toward `fallback` by as much as best predicts a step left out."""
    context = pd.factorize(context)[0]
    seen, visits = tally(pair_keys(context, outcome), training), tally(context, training)

    def left_out(strength: float) -> np.ndarray:
        return (seen - training + strength * fallback.left_out) / (visits - training + strength)

    strength = max(_STRENGTHS, key=lambda each: np.log(left_out(each)[training]).sum())
    return Forecast((seen + strength * fallback.probability) / (visits + strength), left_out(strength))
