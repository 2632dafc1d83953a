"""What the lick and Poisson readouts share: bins, a refractory gate, and filters of the cue and of the last lick."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from dynairl.data.bases import compute_filter, raised_cosines
from dynairl.data.events import Events
from dynairl.data.recording import Recording
from dynairl.data.steps import Encoded, Steps
from dynairl.errors import InputError, check_count, check_number
from dynairl.fitting.protocol import Columns, Estimate, Search
from dynairl.kernels.lanes import total
from dynairl.kernels.state_space import Inputs, Scalar
from dynairl.learning.binning import LONG_AGO, Clock, bin_events
from dynairl.learning.estimates import list_uninformed_names
from dynairl.learning.learner import Learner
from dynairl.learning.lick_tasks import TASK, simulate_licks
from dynairl.learning.parameters import Parameter, weight
from dynairl.learning.rules import Theta

_TRIAL_SECONDS, _REFRACTORY_SECONDS = 8.0, 0.05


class BinnedLearner(Learner):
    """A learner with one step to a time bin.

    Args:
        bin: The width of a bin, in seconds.
        refractory: For how many seconds after a lick no other can come. It is rounded to whole bins. By default
            0.05, or 0 if the bins are wider than that.
        cue_window: The length of the filter of the cue, in seconds; 0 for none.
        history: The length of the filter of the time since the last lick, in seconds; 0 for none.
        bases: How many raised cosines make up each filter.
    """

    usual_steps: ClassVar[int] = 40_000
    task: ClassVar[dict[str, Any]] = TASK
    observed_columns: ClassVar[tuple[str, ...]] = ("licks",)

    bin: float = eqx.field(default=0.025, static=True)
    refractory: float | None = eqx.field(default=None, static=True)
    cue_window: float = eqx.field(default=0.0, static=True)
    history: float = eqx.field(default=0.0, static=True)
    bases: int = 6

    def check_readout(self) -> None:
        check_number("bin", self.bin, 1e-4, 100)
        if self.refractory is not None:
            check_number("refractory", self.refractory, 0, 100_000 * self.bin)
        for name in ("cue_window", "history"):
            check_number(name, getattr(self, name), 0, 100_000 * self.bin)
        check_count("bases", self.bases, 1, 32)
        check_count("the number of spouts", len(self.arms), 1, 2)

    @property
    def steps_per_trial(self) -> float:
        return max(1.0, _TRIAL_SECONDS / self.bin)

    @property
    def clock(self) -> Clock:
        usual = _REFRACTORY_SECONDS if self.bin <= _REFRACTORY_SECONDS else 0
        refractory = usual if self.refractory is None else self.refractory
        return Clock(self.bin, round(refractory / self.bin + 1e-9), int(np.ceil(self.cue_window / self.bin)))

    @property
    def one_to_a_bin(self) -> bool:
        return False

    @property
    def sparse(self) -> bool:
        return False

    @property
    def filters(self) -> dict[str, Float[np.ndarray, "lag basis"]]:
        """Each filter's basis at every lag in bins, ending in a row of zeros for all longer ones."""
        windows = {name: window for name, window in (("cue", self.cue_window), ("history", self.history)) if window}
        # A bin is on average half its width past the start of the cue's own, and the history starts at the gate's end.
        shifts = {"cue": 0.5, "history": -0.5 - self.clock.gate}
        lags = {
            name: np.arange(np.ceil(window / self.bin - shifts[name]) + 2) + shifts[name]
            for name, window in windows.items()
        }
        return {
            name: raised_cosines(np.maximum(lags[name], 0) * self.bin, window, self.bases)
            for name, window in windows.items()
        }

    def filter_weights(self) -> dict[str, Parameter]:
        """A simulated animal answers a cue after about a quarter of a second."""
        usual = {
            "cue": 3.5 * np.exp(-(((np.arange(self.bases) + 0.5) / self.bases - 0.45) ** 2) / 0.1),
            "history": np.linspace(-1, 0.5, self.bases),
        }
        return {
            f"{name}_{k}": replace(weight(), usual=float(usual[name][k]))
            for name in self.filters
            for k in range(self.bases)
        }

    def log_gain(self, inputs: Inputs, theta: Theta) -> Scalar | float:
        """The sum of the filters at one step."""
        found: Scalar | float = 0.0
        for name, basis in self.filters.items():
            weights = jnp.stack([theta[f"{name}_{k}"] for k in range(self.bases)])
            lags = inputs["since_cue"] if name == "cue" else inputs["since_lick"][None]
            table = jnp.asarray(basis.T, weights.dtype)
            found += total(weights * total(jnp.swapaxes(table.at[:, lags].get(mode="clip"), 0, 1)))
        return found

    @property
    def search(self) -> Search:
        return replace(super().search, restarts=min(2, super().search.restarts), widest=1)

    @property
    def observes(self) -> str:
        return f"licks in bins of {self.bin:g} s"

    def _arms_of(self, data: Recording) -> tuple[str, ...]:
        if not isinstance(data, Events):
            raise InputError(f"{self.name} needs the result of read_events, not {data!r}")
        return ("left", "right") if data.spouts == 2 else ("",)

    def adapt(self, data: Recording, training: Steps) -> Self:
        has_cues = np.any(training.columns["since_cue"] < self.clock.reach)
        if not has_cues and self.cue_window not in (0, type(self).cue_window):
            raise InputError(f"--cue-window has no effect: {data.rows.table.name} has no go_cue event")
        return self.replace(arms=self._arms_of(data), cue_window=self.cue_window if has_cues else 0.0)

    def check_options(self) -> None:
        super().check_options()
        has_own_cue_window = self.cue_window != type(self).cue_window
        windows = {"cue-window": self.cue_window * has_own_cue_window, "history": self.history}
        too_short = [name for name, window in windows.items() if 0 < window < self.bin]
        too_short += ["refractory"] if self.refractory and not self.clock.gate else []
        if too_short:
            raise InputError(
                f"--{too_short[0]} is shorter than a bin of {self.bin:g} s: lengthen it, set it to 0, or lower --bin"
            )

    def check_data(self, data: Recording) -> None:
        if self._arms_of(data) != self.arms:
            raise InputError(f"the fit has {len(self.arms)} spout(s), but these events have {len(self._arms_of(data))}")

    def encode(self, data: Recording) -> Encoded:
        self._arms_of(data)
        assert isinstance(data, Events)
        return bin_events(data, self.clock, self.one_to_a_bin, self.sparse)

    def columns(self, steps: Steps) -> Columns:
        """A lick in a block that was removed is not looked back on."""
        if self.sparse:
            return steps.columns
        index, since_lick = np.arange(len(steps)), steps.columns["since_lick"]
        place = index - np.maximum.accumulate(np.where(steps.start, index, 0))
        return steps.columns | {"since_lick": np.where(since_lick > place, LONG_AGO, since_lick)}

    def lengths(self, steps: Steps) -> Int[np.ndarray, " session"]:
        bins = np.bincount(steps.session, 1 + steps.columns.get("gap", np.zeros(len(steps))))
        return bins[bins > 0].astype(int)

    def simulate(self, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator) -> Columns:
        return simulate_licks(self, parameters, lengths, random)

    def scalars(self, estimate: Estimate) -> dict[str, Any]:
        found = super().scalars(estimate)
        for end in "", "_low", "_high":
            if "zeta" in found:
                found[f"zeta_per_second{end}"] = found[f"zeta{end}"] ** (1 / self.bin)
            if self.noisy:
                found[f"noise_per_root_second{end}"] = found[f"noise{end}"] / self.bin**0.5
        return found | {"bin": self.bin, "refractory": self.clock.gate * self.bin}

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("filters",) if self.filters else ()

    def tables(self, estimate: Estimate) -> dict[str, Columns]:
        uninformed_names = list_uninformed_names(estimate)
        shapes = {}
        for name, basis in self.filters.items():
            weight_names = [f"{name}_{k}" for k in range(self.bases)]
            weights = np.array([estimate.parameters[weight_name] for weight_name in weight_names])
            shapes[name] = compute_filter(basis, weights, np.isin(weight_names, uninformed_names))
        if not shapes:
            return {}
        names = np.repeat(list(shapes), [len(shape) for shape in shapes.values()])
        lags = np.concatenate([np.arange(len(shape)) * self.bin for shape in shapes.values()])
        return {"filters": {"filter": names, "lag": lags, "log_gain": np.concatenate(list(shapes.values()))}}
