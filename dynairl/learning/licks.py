"""The lick readout: at most one lick to a bin, gated by a hazard that follows the cue."""

from dataclasses import replace
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynairl.data.counting import Forecast, count_table
from dynairl.data.steps import Steps
from dynairl.fitting.protocol import Parameters
from dynairl.kernels.state_space import Inputs, Scalar
from dynairl.learning.binned import BinnedLearner
from dynairl.learning.parameters import Parameter
from dynairl.learning.rules import Theta, Values

_PSTH_SECONDS, _PSTH_BIN_SECONDS = 3.0, 0.1


class LickModel(BinnedLearner):
    """Time-resolved Q-learning from licks at one spout or two. See `docs/decisions.md`.

    With one spout Q sets whether to lick, and with two it sets where. It takes the options of `Learner` and
    `BinnedLearner`.
    """

    name: ClassVar[str] = "lick"
    discrete: ClassVar[bool] = True

    cue_window: float = eqx.field(default=2.0, static=True)

    @property
    def one_to_a_bin(self) -> bool:
        return True

    def readout_parameters(self) -> dict[str, Parameter]:
        one = len(self.arms) == 1
        return {
            "beta": replace(self.scaling(8.0 if one else 4.0), starts=(1.0, 8.0)),
            "bias": Parameter(-10.0, 10.0, -5.0, (-2.0, 0.0)) if one else Parameter(-5.0, 5.0, 0.0, (0.0, 0.0)),
            "baseline": Parameter(-15.0, 10.0, 2.0 if one else -2.0),
            **self.filter_weights(),
        }

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        found = super().initialize(steps, random, count)
        if each := self.free_parameters.get("baseline"):
            per_second = (steps.columns["licks"].sum() + 0.5) / (steps.scored.sum() * self.bin) * (3 - len(self.arms))
            found["baseline"] = np.full(count, np.clip(np.log(per_second), each.low, each.high))
        return found

    def _parts(self, state: Values, inputs: Inputs, theta: Theta) -> tuple[Scalar, Scalar]:
        """The gate's hazard over one bin, and the log-odds that Q gives of licking, or of licking left."""
        hazard = self.bin * jnp.exp(theta["baseline"] + self.log_gain(inputs, theta))
        return hazard, theta["beta"] * (state[0] - state[1] if len(self.arms) == 2 else state[0]) + theta["bias"]

    def probability(self, state: Values, inputs: Inputs, theta: Theta) -> Scalar:
        (hazard, logit), first = self._parts(state, inputs, theta), inputs["licks"][0] > 0
        closed, side = jnp.exp(-hazard), jax.nn.sigmoid(jnp.where(first, logit, -logit))
        acted = -jnp.expm1(-hazard) * side
        if len(self.arms) == 1:
            return jnp.where(first, acted, closed + acted)
        return jnp.where(first | (inputs["licks"][1] > 0), acted, closed)

    @property
    def prediction_names(self) -> list[str]:
        return ["p_lick", "p_left"][: len(self.arms)]

    def predictions(self, state: Values, inputs: Inputs, theta: Theta) -> Float[Array, "prediction *fits"]:
        hazard, logit = self._parts(state, inputs, theta)
        gate, willing = jnp.where(inputs["scored"], -jnp.expm1(-hazard), 0), jax.nn.sigmoid(logit)
        return jnp.stack([gate, willing]) if len(self.arms) == 2 else (gate * willing)[None]

    def draw(self, key: Array, state: Values, inputs: Inputs, theta: Theta) -> Array:
        """One bin's licks at each spout."""
        found = self.predictions(state, inputs, theta)
        licked, left = jax.random.uniform(key, (2,)) < jnp.stack([found[0], found[-1]])
        return jnp.stack([licked & left, licked & ~left]) if len(self.arms) == 2 else licked[None]

    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        seen, among = steps.columns["licks"] @ np.arange(1, len(self.arms) + 1), training & steps.scored
        uniform = np.full(len(steps), 1 / (len(self.arms) + 1))
        constant = count_table(np.zeros(len(steps), int), seen, Forecast(uniform, uniform), among)
        seconds = np.minimum(steps.columns["since_cue"][:, 0] * self.bin, _PSTH_SECONDS)
        lag = (seconds / _PSTH_BIN_SECONDS + 1e-6).astype(int)
        return {
            "constant rate": np.log(constant.probability),
            "rate by time from the cue": np.log(count_table(lag, seen, constant, among).probability),
        }
