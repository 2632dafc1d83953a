"""The part of a learner that reads trial tables."""

from typing import Any, ClassVar, Self

import numpy as np

from dynairl.data.counting import pair_keys
from dynairl.data.recording import Recording, first_of_runs
from dynairl.data.steps import Encoded, Steps
from dynairl.data.trials import IGNORED, Trials
from dynairl.errors import InputError, check_choice
from dynairl.fitting.protocol import Estimate, Parameters
from dynairl.learning.estimates import list_uninformed_names
from dynairl.learning.learner import Learner
from dynairl.learning.parameters import REWARD_SCALE_KEY


def compute_reward_scale(steps: Steps) -> float:
    """The largest absolute reward, or 1 if there is none."""
    return float(np.abs(steps.columns["reward"]).max(initial=0)) or 1.0


class TrialLearner(Learner):
    """A learner with one step to a trial. Each `condition`, if there is that column, has values of its own.

    Args:
        ignored: What a trial without a choice does: "skip" changes nothing; "decay" forgets and adds noise.
        carry_over: Keep the values from one of a subject's sessions to the next.
    """

    observed_columns: ClassVar[tuple[str, ...]] = ("credited",)

    ignored: str = "skip"
    carry_over: bool = False

    def check_readout(self) -> None:
        check_choice("ignored", self.ignored, ("skip", "decay"))

    def arms_of(self, data: Trials) -> tuple[str, ...]:
        return data.arms

    def adapt(self, data: Recording, training: Steps) -> Self:
        assert isinstance(data, Trials)
        changes = {"arms": self.arms_of(data), "reward_scale": 1.0 if self.prior is None else self.reward_scale}
        return self if all(getattr(self, name) == value for name, value in changes.items()) else self.replace(**changes)

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        starts = super().initialize(steps, random, count)
        if self.prior is not None:
            return starts
        scale = compute_reward_scale(steps)
        default_parameters = self.default_parameters() if self.bounds else {}
        for name, (low, high) in self.bounds:
            # Between a user's bounds a parameter is on its natural scale, where its starts must suit the rewards.
            default = default_parameters.get(name)
            if default and default.reward_exponent and name in self.free_parameters and scale != 1:
                default_starts = default.value(random.uniform(*default.start_range(), count), np)
                starts[name] = np.clip(default_starts * scale**default.reward_exponent, low, high)
        return starts | {REWARD_SCALE_KEY: np.full(count, scale)}

    @property
    def links_sessions(self) -> bool:
        return self.carry_over

    def generating(self, estimate: Estimate) -> dict[str, Any]:
        uninformed_names = list_uninformed_names(estimate)
        parameters = {name: value for name, value in estimate.parameters.items() if name not in uninformed_names}
        return parameters | {"reward_size": float(estimate.details.get("reward_scale", self.reward_scale))}

    def check_data(self, data: Recording) -> None:
        if isinstance(data, Trials) and self.arms_of(data) != self.arms:
            raise InputError(
                f"the fit has the arms {', '.join(self.arms)}, but these trials have {', '.join(data.arms)}"
            )

    def observed(self, data: Trials) -> dict[str, np.ndarray]:
        """What the readout needs of each row beyond its choice."""
        return {}

    def find_scored_trials(self, data: Trials) -> np.ndarray:
        return data.values["choice"] != IGNORED

    def encode(self, data: Recording) -> Encoded:
        if not isinstance(data, Trials):
            raise InputError(f"{self.name} needs the result of read_trials, not {data!r}")
        rows, choice = data.rows, data.values["choice"]
        sequence, order, moment = rows.segment, np.arange(len(choice))[rows.order], None
        if "condition" in data.values:
            if self.carry_over:
                raise InputError(
                    "values cannot be carried over between sessions that have a condition column: if it marks no sets "
                    f"of stimuli, pass --ignore-columns {rows.table.headers['condition']}"
                )
            sequence = pair_keys(rows.segment, data.values["condition"])
            order, moment = np.argsort(sequence, kind="stable"), rows.rank
        elif self.carry_over:
            sequence = rows.ids["subject"].codes
        columns = {"credited": choice, "reward": data.values["reward"], **self.observed(data)}
        if self.ignored == "skip":
            columns["moves"] = choice != IGNORED
        steps = Steps(
            {name: column[order] for name, column in columns.items()},
            rows.session[order],
            first_of_runs(sequence[order]),
            self.find_scored_trials(data)[order],
            order=None if moment is None else moment[order],
            test=None if rows.test is None else rows.test[order],
        )
        return Encoded(steps, np.argsort(order), schedule=data.schedule[order] if len(data.schedule) else data.schedule)
