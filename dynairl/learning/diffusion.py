"""The diffusion readout: a choice and its response time as the first passage of a drifting Wiener process."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynairl.data.recording import Recording
from dynairl.data.response_times import read_response_times
from dynairl.data.steps import Steps
from dynairl.data.trials import IGNORED, Trials
from dynairl.errors import InputError, check_count, check_number
from dynairl.fitting.protocol import Columns, Parameters, Search
from dynairl.kernels.state_space import Inputs, Scalar
from dynairl.kernels.wiener import upper_probability, wiener_log_density, wiener_log_survival
from dynairl.learning.foraging import play
from dynairl.learning.parameters import Parameter
from dynairl.learning.response_times import (
    compute_guess_log_density,
    compute_guess_survival,
    compute_late_passage_probability,
    draw_response_times,
)
from dynairl.learning.rules import Theta, Values
from dynairl.learning.trial_steps import TrialLearner

# Finite, so that one impossible trial leaves the others their say.
_LEAST_LOG_DENSITY = -700.0


class RLDDM(TrialLearner):
    """A diffusion whose drift is `drift_scale` × (Q upper − Q lower). See `docs/decisions.md`.

    It takes the options of `Learner` and `TrialLearner`. `zeta` is held at 1 unless it is listed in `free`.

    Args:
        outliers: The fraction of trials on which the response is a guess at any time.
        deadline: The seconds after which no response is recorded. An empty choice is then scored as a later one.
    """

    name: ClassVar[str] = "rl-ddm"
    slope: ClassVar[str] = "drift_scale"
    usual_steps: ClassVar[int] = 300
    task: ClassVar[dict[str, Any]] = {"pairs": 3, "reward_size": 1.0}
    observed_columns: ClassVar[tuple[str, ...]] = ("credited", "rt")

    outliers: float = eqx.field(default=0.05, static=True)
    deadline: float | None = eqx.field(default=None, static=True)
    arms: tuple[str, ...] = ("lower", "upper")

    def check_readout(self) -> None:
        super().check_readout()
        check_number("outliers", self.outliers, 0, 1, "[)")
        if self.deadline is not None:
            check_number("deadline", self.deadline, 0, 1000, "(]")

    def readout_parameters(self) -> dict[str, Parameter]:
        return {
            "drift_scale": replace(self.scaling(2.5), starts=(0.5 / self.reward_scale, 6 / self.reward_scale)),
            "boundary": Parameter(0.05, 20.0, 1.75, (1.0, 2.5), pole=0.0),
            "start": Parameter(0.02, 0.98, 0.5, (0.5, 0.5), pole=None),
            "non_decision": Parameter(0.0, 10.0, 0.4, (0.0, 0.0), pole=-0.3),
        }

    def default_parameters(self) -> dict[str, Parameter]:
        found = super().default_parameters()
        if self.rule is None:
            found |= {"zeta": replace(found["zeta"], usual=1.0, held=True), "alpha": replace(found["alpha"], usual=0.1)}
        return found

    @property
    def search(self) -> Search:
        # Wider tiles take about twice as long per fit.
        return replace(super().search, widest=min(8, super().search.widest))

    @property
    def observes(self) -> str:
        return "choices and response times"

    def arms_of(self, data: Trials) -> tuple[str, ...]:
        if data.arms not in (("left", "right"), ("lower", "upper")):
            raise InputError(
                f"rl-ddm has two boundaries: declare the choices as lower and upper, not {', '.join(data.arms)}"
            )
        return "lower", "upper"

    def observed(self, data: Trials) -> dict[str, np.ndarray]:
        return {"rt": read_response_times(data, self.deadline)}

    def find_scored_trials(self, data: Trials) -> np.ndarray:
        return super().find_scored_trials(data) | (self.deadline is not None)

    def adapt(self, data: Recording, training: Steps) -> Self:
        adapted, table = super().adapt(data, training), data.rows.table
        if "q_init" not in table or "q0" in (*self.fixed, *self.free):
            return adapted
        given = table.numbers("q_init")
        table.refuse(given != given[0], "q_init", "differs from the first row's: hold one value with --fix q0=VALUE")
        return adapted.replace(fixed=self.fixed | {"q0": given[0]})

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        found = super().initialize(steps, random, count)
        if each := self.free_parameters.get("non_decision"):
            fast = np.quantile(steps.columns["rt"][steps.scored], self.outliers)
            found["non_decision"] = np.clip(fast * random.uniform(0.4, 0.95, count), each.low, each.high)
        return found

    def _mix_guesses(self, log_likelihood: Any, inputs: Inputs, xp: Any = jnp) -> Any:
        if not self.outliers:
            return log_likelihood
        guess_term = compute_guess_log_density(inputs["rt"], xp)
        if self.deadline is not None:
            guess_term = xp.where(
                inputs["credited"] == IGNORED, math.log(compute_guess_survival(self.deadline)), guess_term
            )
        return xp.logaddexp(log_likelihood + math.log1p(-self.outliers), guess_term + math.log(self.outliers))

    def readout(self, state: Values, inputs: Inputs, theta: Theta) -> Scalar:
        drift, seconds = theta["drift_scale"] * (state[1] - state[0]), inputs["rt"] - theta["non_decision"]
        log_likelihood = wiener_log_density(seconds, inputs["credited"] == 1, drift, theta["boundary"], theta["start"])
        if self.deadline is not None:
            log_survival = wiener_log_survival(seconds, drift, theta["boundary"], theta["start"])
            log_likelihood = jnp.where(inputs["credited"] == IGNORED, log_survival, log_likelihood)
        return self._mix_guesses(jnp.maximum(log_likelihood, _LEAST_LOG_DENSITY), inputs)

    def compute_late_probability(self, state: Values, choice: Array, is_guess: Array, theta: Parameters) -> Scalar:
        """The probability that a simulated response on the side `choice` misses the deadline."""
        assert self.deadline is not None
        drift = theta["drift_scale"] * (state[1] - state[0])
        late_probability = compute_late_passage_probability(choice == 1, drift, theta, self.deadline)
        return jnp.where(is_guess, compute_guess_survival(self.deadline), late_probability)

    @property
    def prediction_names(self) -> list[str]:
        return ["p_lower", "p_upper", "drift"]

    def predictions(self, state: Values, inputs: Inputs, theta: Theta) -> Float[Array, "3 *fits"]:
        drift = theta["drift_scale"] * (state[1] - state[0])
        upper = (1 - self.outliers) * upper_probability(drift, theta["boundary"], theta["start"]) + self.outliers / 2
        return jnp.stack([1 - upper, upper, drift])

    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        choice = steps.columns["credited"]
        log_times = np.log(steps.columns["rt"])
        is_counted = training & (choice != IGNORED)
        upper_share = (np.sum(choice[is_counted] == 1) + 0.5) / (is_counted.sum() + 1)
        mean, spread = (
            (log_times[is_counted].mean(), max(log_times[is_counted].std(), 0.05)) if is_counted.any() else (0, 1)
        )
        log_likelihoods = np.log(np.where(choice == 1, upper_share, 1 - upper_share))
        log_likelihoods -= log_times + (log_times - mean) ** 2 / (2 * spread**2) + np.log(spread * np.sqrt(2 * np.pi))
        if self.deadline is not None:
            # The lognormal gives the times within the deadline, and a constant share misses it.
            late_share = (np.sum(training & ~is_counted) + 0.5) / (training.sum() + 1)
            timely_mass = 0.5 * math.erfc((mean - math.log(self.deadline)) / (spread * math.sqrt(2)))
            log_likelihoods += math.log((1 - late_share) / timely_mass)
            log_likelihoods[choice == IGNORED] = math.log(late_share)
        return {"constant bias, lognormal time": self._mix_guesses(log_likelihoods, steps.columns, np)}

    def simulate(self, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator) -> Columns:
        """Interleaved pairs of options, of which the upper pays 80%, 70% and 60% of the time and the lower the rest.

        With `carry_over` there is one pair, since values cannot be carried over within conditions.
        """
        theta, task = self.true_parameters(parameters)
        pair_count = 1 if self.carry_over else task["pairs"]
        check_count("pairs", parameters.get("pairs", pair_count), 1, 1 if self.carry_over else 1000)
        session = np.repeat(np.arange(len(lengths)), lengths)
        condition = random.integers(pair_count, size=len(session))
        order = np.lexsort((condition, session))
        pays = 0.8 - 0.1 * (condition[order] % 3)
        guess = np.where(random.random(len(order)) < self.outliers, random.integers(2, size=len(order)), -1)
        start = np.diff(session[order] * pair_count * (not self.carry_over) + condition[order], prepend=-1) != 0
        choice, reward, values = play(
            self.replace(outliers=0.0),
            theta,
            np.stack([1 - pays, pays], axis=1),
            start,
            random,
            task["reward_size"],
            guess=guess,
            has_deadline=self.deadline is not None,
        )
        drift = theta["drift_scale"] * (values[:, 1] - values[:, 0])
        seconds = draw_response_times(choice == 1, drift, guess >= 0, theta, random, self.deadline)
        columns = {"choice": choice, "reward": reward, "rt": seconds}
        if self.deadline is not None:
            columns = {name: np.where(choice == IGNORED, np.nan, column) for name, column in columns.items()}
        columns |= {"true_q_lower": values[:, 0], "true_q_upper": values[:, 1]}
        interleaved = {name: column[np.argsort(order)] for name, column in columns.items()}
        return {"session": session, **({} if self.carry_over else {"condition": condition}), **interleaved}
