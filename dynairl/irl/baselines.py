"""Plain Markov tables, against which a fit is judged."""

import numpy as np
from jaxtyping import Bool, Float

from dynairl.data.counting import Forecast, count_table, pair_keys
from dynairl.data.steps import Steps
from dynairl.irl.world import World


def markov_baselines(
    world: World, steps: Steps, training: Bool[np.ndarray, " step"]
) -> dict[str, Float[np.ndarray, " step"]]:
    """Each step's log-likelihood under uniform choice, and under tables by location and by the last two locations."""
    location, symbol = steps.columns["location"], steps.columns["symbol"]
    uniform = world.uniform_emission[symbol]
    # A known action and a bare move are answers to different questions, so they are counted apart.
    here = 2 * location + (symbol < len(world.choices))
    before = np.where(steps.start, -1, np.roll(location, 1))
    first = count_table(here, symbol, Forecast(uniform, uniform), training & steps.scored)
    second = count_table(pair_keys(before, here), symbol, first, training & steps.scored)
    return {
        "uniform": np.log(uniform),
        "first-order Markov": np.log(first.probability),
        "second-order Markov": np.log(second.probability),
    }
