"""The Poisson readout: licks as a point process whose rate at each spout follows its value."""

from dataclasses import replace
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynairl.data.steps import Steps
from dynairl.errors import InputError, check_choice
from dynairl.fitting.protocol import Parameters
from dynairl.kernels.lanes import total
from dynairl.kernels.state_space import Inputs, Scalar
from dynairl.learning.binned import BinnedLearner
from dynairl.learning.parameters import Parameter
from dynairl.learning.rules import Theta, Values

_LEAST_RATE = 1e-300


def _geometric(log_ratio: Array, terms: Array) -> Array:
    """1 + ratio + … + ratio^(terms − 1), with a series near a ratio of 1, where the closed form is 0/0."""
    small = jnp.abs(log_ratio * terms) < 1e-6
    safe = jnp.where(small, -1, log_ratio)
    return jnp.where(small, terms * (1 + log_ratio * (terms - 1) / 2), jnp.expm1(terms * safe) / jnp.expm1(safe))


class PoissonRL(BinnedLearner):
    """Licks per second are `link`(`beta` Q + `bias`), times any filters. See `docs/decisions.md`.

    It takes the options of `Learner` and `BinnedLearner`. Its log-likelihood, Σ n log(λ dt) − λ dt, leaves out log n!.

    Args:
        link: "exp", "softplus" or "identity". The last has the rate `beta` Q, starts at `q0` = 1, keeps `alpha`
            at or below `zeta`, and sums empty bins in closed form, so that its cost follows the licks.
    """

    name: ClassVar[str] = "poisson-rl"

    link: str = "exp"
    refractory: float | None = eqx.field(default=0.0, static=True)

    def check_readout(self) -> None:
        super().check_readout()
        check_choice("link", self.link, ("exp", "softplus", "identity"))
        if self.sparse and any((self.noisy, self.cue_window, self.history, self.rule, self.separate_rates)):
            raise InputError("the identity link's closed form allows no noise, filter, separate rates or other rule")

    @property
    def sparse(self) -> bool:
        return self.link == "identity"

    def readout_parameters(self) -> dict[str, Parameter]:
        if self.sparse:
            return {"beta": self.scaling(4.0), "q0": Parameter(0.0, 100.0, 1.0, (1.0, 1.0), pole=-0.01, held=True)}
        beta = replace(self.scaling(2.5), starts=(0.5, 3.0))
        return {"beta": beta, "bias": Parameter(-15.0, 10.0, -1.0), **self.filter_weights()}

    def default_parameters(self) -> dict[str, Parameter]:
        found = super().default_parameters()
        # A rate that has decayed to nothing cannot explain the next lick, so these searches start with slow decay.
        if self.sparse:
            found["zeta"] = replace(found["zeta"], starts=(0.99**self.bin, 0.9999**self.bin), usual=0.999**self.bin)
        return found

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        found = super().initialize(steps, random, count)
        if each := self.free_parameters.get("bias"):
            per_second = (steps.columns["licks"].sum() + 0.5) / (steps.scored.sum() * self.bin * len(self.arms))
            found["bias"] = np.clip(np.log(per_second) - 0.2 * found["beta"], each.low, each.high)
        return found

    def directions(self) -> tuple[Float[np.ndarray, "direction row"], int]:
        # One bin tells so little that a few nodes are enough.
        return np.eye(len(self.arms)), 8 if len(self.arms) == 1 else 4

    def effective(self, parameters: Parameters, xp: Any = jnp) -> Parameters:
        if not self.sparse:
            return parameters
        return parameters | {"alpha": xp.minimum(parameters["alpha"], parameters["zeta"])}

    def _rates(self, state: Values, inputs: Inputs, theta: Theta) -> Values:
        if self.sparse:
            return theta["beta"] * state
        drive, gain = theta["beta"] * state + theta["bias"], self.log_gain(inputs, theta)
        return jnp.exp(drive + gain) if self.link == "exp" else jax.nn.softplus(drive) * jnp.exp(gain)

    def _log_decay(self, theta: Theta) -> Scalar:
        return jnp.log(jnp.maximum(theta["zeta"], _LEAST_RATE))

    def move(self, state: Values, inputs: Inputs, theta: Theta) -> Values:
        moved = super().move(state, inputs, theta)
        return moved * jnp.exp(inputs["gap"] * self._log_decay(theta)) if "gap" in inputs else moved

    def expected_licks(self, state: Values, inputs: Inputs, theta: Theta) -> Values:
        """Over a step's open bins: its own and, by Eq 19, the empty ones that follow."""
        own = self._rates(state, inputs, theta) * self.bin
        if "gap" not in inputs:
            return jnp.where(inputs["scored"], own, 0)
        decay, after = self._log_decay(theta), self._rates(super().move(state, inputs, theta), inputs, theta) * self.bin
        over_gap = jnp.exp(inputs["gated"] * decay) * _geometric(decay, inputs["gap"] - inputs["gated"])
        return jnp.where(inputs["open"], own, 0) + after * over_gap

    def readout(self, state: Values, inputs: Inputs, theta: Theta) -> Scalar:
        if self.link == "exp":
            logs = theta["beta"] * state + theta["bias"] + self.log_gain(inputs, theta) + np.log(self.bin).item()
        else:
            logs = jnp.log(jnp.maximum(self._rates(state, inputs, theta) * self.bin, 1e-100))
        return total(inputs["licks"] * logs - self.expected_licks(state, inputs, theta))

    @property
    def prediction_names(self) -> list[str]:
        return [*(f"rate_{arm}".rstrip("_") for arm in self.arms), "expected_licks"]

    def predictions(self, state: Values, inputs: Inputs, theta: Theta) -> Float[Array, "prediction *fits"]:
        return jnp.concatenate(
            [self._rates(state, inputs, theta), total(self.expected_licks(state, inputs, theta))[None]]
        )

    def draw(self, key: Array, state: Values, inputs: Inputs, theta: Theta) -> Array:
        """One bin's licks at each spout; with a gate, only the first."""
        expected = self.expected_licks(state, inputs, theta)
        if not self.clock.gate:
            return jax.random.poisson(key, jnp.minimum(expected, 100))
        return jnp.diff(jax.random.uniform(key) < jnp.cumsum(expected), prepend=False)

    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        columns, among = steps.columns, training & steps.scored
        exposure = columns["open"] + columns["gap"] - columns["gated"] if self.sparse else np.ones(len(steps))
        per_bin = (columns["licks"][among].sum(axis=0) + 0.5) / exposure[among].sum()
        return {"constant rate": columns["licks"] @ np.log(per_bin) - exposure * per_bin.sum()}
