"""The choice readout: Q-learning, and its state-space model."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from dynairl.data.counting import Forecast, count_table, pair_keys
from dynairl.data.recording import Recording
from dynairl.data.steps import Steps
from dynairl.errors import InputError, check_count
from dynairl.fitting.protocol import Columns, Parameters
from dynairl.kernels.lanes import per_row, total
from dynairl.kernels.state_space import Inputs, Scalar
from dynairl.learning.foraging import FORAGING, forage
from dynairl.learning.parameters import Parameter, rate
from dynairl.learning.rules import Theta, Values
from dynairl.learning.trial_steps import TrialLearner

_MOST_ARMS, _MOST_NOISY_ARMS = 64, 8


class QLearning(TrialLearner):
    """Forward Q-learning with forgetting: the choice is a softmax of `beta` Q plus a bias. See `docs/decisions.md`.

    It takes the options of `Learner` and `TrialLearner`, and these.

    Args:
        choice_kernel: Add `kernel_weight` times a running mean of past choices, updated at `kernel_rate`.
        lapses: Choose at random on a fraction `lapse` of trials.
    """

    name: ClassVar[str] = "q"
    usual_steps: ClassVar[int] = 1000
    discrete: ClassVar[bool] = True
    task: ClassVar[dict[str, Any]] = FORAGING

    choice_kernel: bool = False
    lapses: bool = False

    def check_readout(self) -> None:
        super().check_readout()
        most = _MOST_NOISY_ARMS if self.noisy else _MOST_ARMS
        check_count(f"the number of arms of {self.name}", len(self.arms), 2, most)
        if self.choice_kernel and self.method == "em":
            raise InputError("EM cannot fit a choice kernel, which has no noise: use the gradient method")

    @property
    def _biases(self) -> list[str]:
        """The last arm has none."""
        return ["bias"] if len(self.arms) == 2 else [f"bias_{arm}" for arm in self.arms[:-1]]

    def resolve_names(self, values: dict[str, Any]) -> dict[str, Any]:
        """`bias` stands for every arm's, and an arm's name may be in any letter case."""
        resolved = {}
        for name, value in values.items():
            canonical_name = name.lower() if name.lower().startswith("bias_") else name
            resolved |= dict.fromkeys(self._biases if name == "bias" else [canonical_name], value)
        return resolved

    def _rename_single_bias(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With two arms, the one `bias` may also be named after the first."""
        alias = f"bias_{self.arms[0]}" if len(self.arms) == 2 else None
        return {"bias" if name.lower() == alias else name: value for name, value in values.items()}

    def _resolve_deferred_names(self) -> Self:
        """This model once `arms` is final, and no longer the default that the data may replace."""
        if not self.list_deferred_names(self.parameters):
            return self
        fixed = self._rename_single_bias(self.fixed)
        return self.replace(fixed=fixed, bounds=self._rename_single_bias(dict(self.bounds)))

    def adapt(self, data: Recording, training: Steps) -> Self:
        return super().adapt(data, training)._resolve_deferred_names()

    def true_parameters(self, given: Mapping[str, Any]) -> tuple[Parameters, dict[str, Any]]:
        return TrialLearner.true_parameters(self._resolve_deferred_names(), self._rename_single_bias(given))

    def list_deferred_names(self, table: Mapping[str, Parameter]) -> list[str]:
        return [name for name in (*self.fixed, *dict(self.bounds)) if name.startswith("bias_") and name not in table]

    def readout_parameters(self) -> dict[str, Parameter]:
        found = {"beta": self.scaling(4.0)} | dict.fromkeys(self._biases, Parameter(-5.0, 5.0, 0.0, (0.0, 0.0)))
        if self.choice_kernel:
            found |= {"kernel_rate": rate(0.5, (0.05, 0.9)), "kernel_weight": Parameter(-10.0, 10.0, 1.0, (0.0, 1.0))}
        return found | ({"lapse": Parameter(0.0, 1.0, 0.05, (0.01, 0.1), pole=-0.02)} if self.lapses else {})

    def list_targeted_starts(self) -> list[dict[str, float]]:
        starts = [
            {"alpha": alpha, "alpha_omission": alpha, "zeta": zeta, "beta": beta / self.reward_scale}
            for alpha, zeta, beta in ((0.001, 1.0, 60.0), (0.02, 0.99, 10.0))
        ]
        if self.choice_kernel:
            # A slow kernel can favour the less chosen arm or the more chosen one.
            slow_kernels = [{"kernel_rate": 0.004, "kernel_weight": weight} for weight in (-6.0, 4.0)]
            starts += [*slow_kernels, starts[0] | slow_kernels[0]]
        if self.lapses:
            # Nearly deterministic choices, of which many are lapses.
            steep_start = {"lapse": 0.35, "alpha": 0.8, "alpha_omission": 0.6, "zeta": 0.5, "kernel_weight": -4.0}
            starts.append(steep_start | {"beta": 20 / self.reward_scale})
        if self.lapses and self.separate_rates and not self.choice_kernel:
            # A threshold on slowly changing values, which the bias moves to either side.
            threshold_start = {"lapse": 0.3, "alpha": 0.12, "alpha_omission": 0.25, "beta": 60 / self.reward_scale}
            starts += [threshold_start | {"zeta": 0.95, "bias": bias} for bias in (-4.0, 4.0)]
        return starts

    def count_default_restarts(self) -> int:
        """A kernel and lapses each add local optima, and starts that target them."""
        threshold_count = 2 * (self.lapses and self.separate_rates and not self.choice_kernel)
        return super().count_default_restarts() + 4 * self.choice_kernel + 2 * self.lapses + threshold_count

    @property
    def observes(self) -> str:
        return "choices"

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"choice_kernel": self.choice_kernel, "lapses": self.lapses}

    def directions(self) -> tuple[Float[np.ndarray, "direction row"], int]:
        directions, nodes = super().directions()
        return np.pad(directions, ((0, 0), (0, len(self.arms)))) if self.choice_kernel else directions, nodes

    def move(self, state: Values, inputs: Inputs, theta: Theta) -> Values:
        if not self.choice_kernel:
            return super().move(state, inputs, theta)
        values, kernel = jnp.split(state, 2)
        chosen = per_row(jnp.arange(len(kernel)), kernel) == inputs["credited"]
        return jnp.concatenate([super().move(values, inputs, theta), kernel + theta["kernel_rate"] * (chosen - kernel)])

    def _logits(self, state: Values, theta: Theta) -> list[Scalar]:
        """The log-odds of each other arm against the last."""
        last = len(self.arms) - 1
        found = [theta["beta"] * (state[arm] - state[last]) + theta[bias] for arm, bias in enumerate(self._biases)]
        if self.choice_kernel:
            found = [
                logit + theta["kernel_weight"] * (state[last + 1 + arm] - state[-1]) for arm, logit in enumerate(found)
            ]
        return found

    def _with_lapses(self, probability: Scalar, theta: Theta) -> Scalar:
        return (1 - theta["lapse"]) * probability + theta["lapse"] / len(self.arms) if self.lapses else probability

    def probability(self, state: Values, inputs: Inputs, theta: Theta) -> Scalar:
        if len(self.arms) == 2:
            return self._with_lapses(
                jax.nn.sigmoid(jnp.where(inputs["credited"] == 0, 1, -1) * self._logits(state, theta)[0]), theta
            )
        policy = self.predictions(state, inputs, theta)
        return total(jnp.where(per_row(jnp.arange(len(policy)), policy) == inputs["credited"], policy, 0))

    @property
    def prediction_names(self) -> list[str]:
        return [f"p_{arm}" for arm in self.arms]

    def predictions(self, state: Values, inputs: Inputs, theta: Theta) -> Values:
        logits = jnp.stack([*self._logits(state, theta), jnp.zeros_like(state[0])])
        odds = jnp.exp(logits - jax.lax.stop_gradient(total(logits, jnp.maximum)))
        return self._with_lapses(odds / total(odds), theta)

    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        choice, among = steps.columns["credited"], training & steps.scored
        uniform = np.full(len(steps), 1 / len(self.arms))
        bias = count_table(np.zeros(len(steps), int), choice, Forecast(uniform, uniform), among)
        # The latest trial with a choice, within the sequence.
        latest = np.roll(np.maximum.accumulate(np.where(steps.scored | steps.start, np.arange(len(steps)), 0)), 1)
        before = np.where(steps.start, -2, pair_keys(choice, steps.columns["reward"] > 0)[latest])
        return {
            "constant bias": np.log(bias.probability),
            "last choice and outcome": np.log(count_table(before, choice, bias, among).probability),
        }

    def simulate(self, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator) -> Columns:
        return forage(self, *self.true_parameters(parameters), lengths, random)


class QStateSpace(QLearning):
    """`QLearning` whose values also take Gaussian noise of SD `noise`, and are inferred with their uncertainty."""

    name: ClassVar[str] = "q-ssm"

    noisy: bool = True
