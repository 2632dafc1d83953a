"""The Poisson GLM with stimulus and history filters."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float

from dynairl.data.bases import filtered, raised_cosines
from dynairl.data.layout import as_names
from dynairl.data.recording import Recording
from dynairl.data.row_order import check_bin_width
from dynairl.data.series import Series, compute_input_moments, constant_baseline
from dynairl.data.steps import Encoded, Steps
from dynairl.errors import InputError, check_choice, check_count, check_number
from dynairl.fitting.protocol import (
    UNIT_COLUMNS,
    Batch,
    Columns,
    Engine,
    Estimate,
    Model,
    Parameters,
    Search,
    State,
    take,
)
from dynairl.glm import estimates
from dynairl.glm.missing_bins import mask_incomplete_bins
from dynairl.glm.simulation import simulate_spikes
from dynairl.kernels.lanes import each_fit, per_row
from dynairl.kernels.poisson import Regression, poisson_regression

_USUAL_LAGS, _MOST_LAGS = 20, 100_000


class PoissonGLM(Model):
    """log rate = `bias` + a filter of each input + a filter of the past counts + a weight on each regressor.

    See `docs/neural.md`. Inputs are centred on each unit's training mean.

    Args:
        bin: The width of a bin in seconds. By default that of the data's times, or else 1.
        stimulus_window: The length of each input's filter in seconds, from lag 0. By default 20 bins.
        history: The length of the history filter in seconds, from lag 1. By default 20 bins; 0 for none.
        bases: How many raised cosines make up each filter, at most.
        regressors: Columns that act at once, without a filter, such as another model's latents.
        ridge: Subtract ½ `ridge` Σ weights² from the log-likelihood, the bias aside.
        fixed: Weights to hold, by name.
        intervals: Whether to report Wald intervals.
    """

    name: ClassVar[str] = "glm"
    usual_steps: ClassVar[int] = 20_000
    observed_columns: ClassVar[tuple[str, ...]] = ("outputs",)

    bin: float | None = eqx.field(default=None, static=True)
    stimulus_window: float | None = eqx.field(default=None, static=True)
    history: float | None = eqx.field(default=None, static=True)
    bases: int = 8
    regressors: Any = ()
    ridge: float = 0.0
    fixed: dict[str, float] = eqx.field(default_factory=dict)
    intervals: bool = True
    # Filled in from the training data.
    inputs: tuple[str, ...] = ("stimulus",)
    input_mean: Any = 0.0
    input_spread: Any = 1.0

    def __post_init__(self) -> None:
        self.regressors, self.inputs = as_names(self.regressors), tuple(self.inputs)
        if self.bin is not None:
            check_number("bin", self.bin, 0, ends="(]")
        for name in ("stimulus_window", "history"):
            check_number(name, getattr(self, name) or 0, 0, _MOST_LAGS * self.width)
        check_count("bases", self.bases, 1, 64)
        check_number("ridge", self.ridge, 0)
        for name, value in self.fixed.items():
            check_number(name, value)
        self.ridge, self.fixed = float(self.ridge), {name: float(value) for name, value in self.fixed.items()}

    @property
    def width(self) -> float:
        return self.bin or 1.0

    def _basis(self, window: float | None, first_lag: int) -> Float[np.ndarray, "lag basis"]:
        lags = _USUAL_LAGS if window is None else round(window / self.width)
        found = raised_cosines(np.arange(lags, dtype=float), max(lags, 1), self.bases)
        # Cosines too narrow for the bins add nothing that the others lack.
        ranks = [np.linalg.matrix_rank(found[:, :count]) if lags else 0 for count in range(1, self.bases + 1)]
        return np.pad(found[:, np.diff(ranks, prepend=0) > 0], ((first_lag, 0), (0, 0)))

    @property
    def filters(self) -> dict[str, Float[np.ndarray, "lag basis"]]:
        """Each filter's basis, from lag 0."""
        found = dict.fromkeys(self.inputs, self._basis(self.stimulus_window, 0))
        found["history"] = self._basis(self.history, 1)
        return {name: basis for name, basis in found.items() if basis.size}

    @property
    def weight_names(self) -> list[str]:
        of_filters = [f"{name}_{k}" for name, basis in self.filters.items() for k in range(basis.shape[1])]
        return ["bias", *self.regressors, *of_filters]

    @property
    def free_weights(self) -> Bool[np.ndarray, " weight"]:
        return np.array([name not in self.fixed for name in self.weight_names])

    @property
    def shortest_stretch(self) -> float:
        return 10 * max(map(len, self.filters.values()), default=0)

    @property
    def search(self) -> Search:
        return Search(restarts=1, iterations=1, rounds=3, shared_data=True, widest=1, pays_for_padding=True)

    @property
    def observes(self) -> str:
        return "counts"

    def settings(self) -> dict[str, Any]:
        return {"ridge": self.ridge, "bases": self.bases}

    def _match_data(self, data: Series) -> Self:
        return self.replace(bin=self.bin or data.bin, inputs=data.inputs)

    def adapt(self, data: Recording, training: Steps) -> Self:
        assert isinstance(data, Series)
        adapted = self._match_data(data)
        names = adapted.weight_names
        headers = Counter(["subject", "session", *UNIT_COLUMNS, *self.settings()])
        headers.update(name + end for name in names for end in ("", "_low", "_high"))
        if taken := [name for name, count in headers.items() if count > 1]:
            raise InputError(f"a weight would be called {taken[0]!r}, as something else is: rename its column")
        for name in self.fixed:
            check_choice("a fixed parameter of glm", name, names)
        return adapted

    def get_unit_fields(self, data: Recording, training: Steps) -> dict[str, Any]:
        return compute_input_moments(training)

    def check_options(self) -> None:
        if self.stimulus_window and not self.inputs:
            raise InputError("--stimulus-window has no effect: there is no column named stimulus…, and no --inputs")

    def _check_windows(self) -> None:
        for name in ("stimulus_window", "history"):
            window = getattr(self, name)
            option = f"--{name.replace('_', '-')}"
            if window and self.bin is None and window % 1:
                raise InputError(f"{option} {window:g} is in seconds, but the data have no time column: pass --bin")
            if window and not round(window / self.width):
                raise InputError(
                    f"{option} {window:g} is shorter than a bin of {self.width:g} s: lengthen it, pass 0 for no "
                    "filter, or correct --bin"
                )

    def check_data(self, data: Recording) -> None:
        if isinstance(data, Series) and data.inputs != self.inputs:
            raise InputError(f"the fit has the inputs {list(self.inputs)}, but these data have {list(data.inputs)}")

    def encode(self, data: Recording) -> Encoded:
        if not isinstance(data, Series):
            raise InputError(f"glm needs the result of read_series, not {data!r}")
        if len(data.outputs) > 1:
            raise InputError(
                f"glm explains one column at a time: choose among {', '.join(data.outputs)} with --outputs"
            )
        model = self._match_data(data)
        # Bins of whole tens of seconds are rare, apart from half minutes, and bins of as many milliseconds are usual.
        if self.bin is None and data.bin and data.bin >= 10 and data.bin % 1 == 0 and data.bin % 30:
            raise InputError(
                f"the rows of {data.rows.table.name} are {data.bin:g} apart in time: pass --column time_ms=time if "
                f"those are milliseconds, or --bin {data.bin:g} if they are seconds"
            )
        model._check_windows()
        has_lags = any(len(basis) > 1 for basis in model.filters.values())
        # Without lags, each row may be a window that is shorter than the time to the next.
        if has_lags or (self.bin or 0) > (data.bin or 0):
            advice = "; if they are separate windows, pass --history 0 and name the inputs in --regressors"
            check_bin_width(data.rows, data.bin, self.bin, advice * ((self.bin or 0) < (data.bin or 0)))
        encoded = data.as_steps("counts", regressors=data.rows.table.read_signals(self.regressors, False))
        return mask_incomplete_bins(model.filters, data, encoded)

    def columns(self, steps: Steps) -> Columns:
        counts, inputs = steps.columns["outputs"][:, 0], steps.columns["inputs"] - self.input_mean
        signals = dict(zip(self.inputs, np.nan_to_num(inputs).T, strict=True)) | {"history": counts}
        parts = [part for name, basis in self.filters.items() for part in filtered(signals[name], steps.start, basis)]
        design = np.column_stack([np.ones(len(steps)), np.nan_to_num(steps.columns["regressors"]), *parts])
        return {"design": design, "counts": counts}

    def footprint(self, steps: int) -> int:
        count = len(self.weight_names)
        return 4 * (steps + count) * count

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        rate = (steps.columns["outputs"][steps.scored].sum() + 0.5) / (steps.scored.sum() * self.width)
        usual = {"bias": np.log(rate)} | self.fixed
        return {"weights": np.repeat([[usual.get(name, 0.0)] for name in self.weight_names], count, axis=1)}

    def begin(self, parameters: Parameters) -> State:
        return State(parameters, np.zeros(parameters["weights"].shape[1:], bool))

    def improve(self, state: State, batch: Batch) -> tuple[State, Float[Array, " *fits"]]:
        weights, data = state.parameters["weights"], (batch.columns["design"], batch.columns["counts"])
        fits, shrunk = weights.shape[1:], np.arange(len(weights)) > 0

        def one_fit(start: Array, ridge: Array) -> Regression:
            return poisson_regression(*data, batch.scored * self.width, ridge * shrunk, start, self.free_weights)

        found = each_fit(one_fit, fits, weights, jnp.broadcast_to(self.ridge, fits))
        each = self.log_likelihoods(parameters := {"weights": found.weights}, batch)
        log_likelihood = jnp.where(per_row(batch.scored, each), each, 0).sum(axis=0)
        return State(parameters, found.converged), log_likelihood + self.log_prior(parameters)

    def settled(self, state: State) -> Bool[Array, " *fits"]:
        return state.memory

    def _drive(self, parameters: Parameters, batch: Batch) -> Float[Array, "step *fits"]:
        log_rate = jnp.tensordot(batch.columns["design"], parameters["weights"], 1, precision="highest")
        return log_rate + math.log(self.width)

    def log_likelihoods(self, parameters: Parameters, batch: Batch) -> Float[Array, "step *fits"]:
        counts = per_row(batch.columns["counts"], drive := self._drive(parameters, batch))
        return counts * drive - jnp.exp(drive) - gammaln(counts + 1)

    def log_prior(self, parameters: Parameters) -> Float[Array, " *fits"]:
        return -0.5 * self.ridge * jnp.sum(parameters["weights"][1:] ** 2, axis=0)

    def infer(self, parameters: Parameters, batch: Batch) -> Columns:
        expected = jnp.exp(self._drive(parameters, batch))
        return {"rate": expected / self.width, "expected_count": expected}

    def latents(self, inferred: Columns, steps: Steps) -> Columns:
        return {name: np.where(steps.columns["is_predictable"], values, np.nan) for name, values in inferred.items()}

    def conclude(self, parameters: Parameters, engine: Engine) -> list[Estimate]:
        return [estimates.conclude(self, take(parameters, owner), steps) for owner, steps in enumerate(engine.steps)]

    def scalars(self, estimate: Estimate) -> dict[str, Any]:
        return estimates.scalars(self, estimate)

    @property
    def table_names(self) -> tuple[str, ...]:
        return ("filters",) if self.filters else ()

    def tables(self, estimate: Estimate) -> dict[str, Columns]:
        return estimates.tables(self, estimate)

    def doubts(self, estimate: Estimate) -> list[str]:
        return estimates.doubts(self, estimate)

    def count_parameters(self) -> int:
        return len(self.weight_names) - len(self.fixed)

    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        return {"constant rate": constant_baseline("counts", steps, training)}

    def generating(self, estimate: Estimate) -> dict[str, Any]:
        weights = dict(zip(self.weight_names, estimate.parameters["weights"].tolist(), strict=True))
        return weights | ({"signals": estimate.details["signals"]} if "signals" in estimate.details else {})

    def simulate(self, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator) -> Columns:
        return simulate_spikes(self, self.fixed | dict(parameters), lengths, random)
