"""The linear dynamical system as the driver sees it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from dynairl.data.recording import Recording
from dynairl.data.row_order import check_bin_width
from dynairl.data.series import Series, compute_input_moments, constant_baseline
from dynairl.data.steps import Encoded, Steps
from dynairl.errors import InputError, check_choice, check_count, check_number, finite_array
from dynairl.fitting.protocol import Batch, Columns, Engine, Estimate, Model, Parameters, Search, State, stack, take
from dynairl.kernels.lanes import each_fit
from dynairl.lds import em, estimates
from dynairl.lds.simulation import simulate_series, true_system
from dynairl.lds.spectral import Spectral, identify

_KINDS = {"gaussian": "numbers", "poisson": "counts", "bernoulli": "binary"}
_MOST_DIMENSIONS, _LARGEST_WINDOW = 32, 4000


class LDS(Model):
    """A hidden state with linear dynamics, seen through Gaussian, Poisson or Bernoulli outputs. See `docs/neural.md`.

    Args:
        dimensions: The size of the hidden state.
        observations: "gaussian", "poisson" (log link) or "bernoulli" (probit link).
        horizon: How many steps of past and of future the Hankel matrix has. By default 10, or more for few outputs.
        start: "spectral" starts the first restart from Ho–Kalman's estimate; "random" starts none there.
        bin: The width of a bin in seconds. By default that of the data's times.
        fixed: Matrices to hold, by name.
    """

    name: ClassVar[str] = "lds"
    complexity: ClassVar[str | None] = "dimensions"
    observed_columns: ClassVar[tuple[str, ...]] = ("outputs", "seen")

    dimensions: int = 2
    observations: str = "gaussian"
    horizon: int | None = None
    start: str = "spectral"
    bin: float | None = eqx.field(default=None, static=True)
    fixed: dict[str, Any] = eqx.field(default_factory=dict)
    # Filled in from the training data.
    outputs: tuple[str, ...] = tuple(f"spikes_{index}" for index in range(8))
    inputs: tuple[str, ...] = ("stimulus",)
    input_mean: Any = None
    input_spread: Any = None

    def __post_init__(self) -> None:
        self.outputs, self.inputs = tuple(self.outputs), tuple(self.inputs)
        check_count("dimensions", self.dimensions, 1, _MOST_DIMENSIONS)
        check_choice("observations", self.observations, _KINDS)
        check_choice("start", self.start, ("spectral", "random"))
        if self.horizon is not None:
            check_count("horizon", self.horizon, 2, 1000)
        if self.bin is not None:
            check_number("bin", self.bin, 0, ends="(]")
        for name in self.fixed:
            check_choice("a fixed parameter of lds", name, self.shapes)
        self.fixed = {name: finite_array(f"the fixed {name}", value) for name, value in self.fixed.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        size, outputs, inputs = self.dimensions, len(self.outputs), len(self.inputs)
        return {
            "transition": (size, size),
            "input_to_state": (size, inputs),
            "state_noise": (size, size),
            "loading": (outputs, size),
            "input_to_output": (outputs, inputs),
            "offset": (outputs,),
            "observation_noise": (outputs,),
        }

    def held(self) -> Parameters:
        """The fixed matrices. A single number fills a matrix, or the diagonal of a square one of the state's."""
        found = {}
        for name, array in self.fixed.items():
            shape = self.shapes[name]
            ones = np.eye(self.dimensions) if name in ("transition", "state_noise") else np.ones(shape)
            found[name] = array if array.ndim else array * ones
            if found[name].shape != shape:
                raise InputError(f"the fixed {name} must have shape {shape}, not {array.shape}")
            variances = np.linalg.eigvalsh(found[name]) if name == "state_noise" else found[name]
            if name.endswith("noise") and variances.min() <= 0:
                raise InputError(f"the fixed {name} must be a positive variance, not {array.tolist()}")
        return found

    @property
    def centre(self) -> Any:
        return 0.0 if self.input_mean is None else self.input_mean

    @property
    def lags(self) -> int:
        usual, least = 10 if len(self.outputs) <= 50 else 3, 2 * -(-self.dimensions // len(self.outputs)) + 1
        return self.horizon or max(usual, least)

    @property
    def search(self) -> Search:
        exact = self.observations == "gaussian"
        return Search(
            restarts=1,
            iterations=10,
            rounds=100,
            tolerance=0.1,
            shared_data=True,
            widest=1,
            monotone=exact,
            pays_for_padding=True,
        )

    @property
    def observes(self) -> str:
        return "real numbers" if self.observations == "gaussian" else "counts"

    def settings(self) -> dict[str, Any]:
        return {"dimensions": self.dimensions}

    def adapt(self, data: Recording, training: Steps) -> Self:
        assert isinstance(data, Series)
        return self.replace(outputs=data.outputs, inputs=data.inputs, bin=self.bin or data.bin)

    def get_unit_fields(self, data: Recording, training: Steps) -> dict[str, Any]:
        # Matrices that the user gave refer to the inputs as they are.
        return compute_input_moments(training) | ({"input_mean": None} if self.fixed else {})

    def check_data(self, data: Recording) -> None:
        if isinstance(data, Series) and (data.outputs, data.inputs) != (self.outputs, self.inputs):
            raise InputError(
                f"the fit has the columns {[*self.outputs, *self.inputs]}, but these data have "
                f"{[*data.outputs, *data.inputs]}"
            )

    def _check_distinct_outputs(self, steps: Steps) -> None:
        """Refuse two Gaussian outputs of which one is a linear function of the other: the likelihood is unbounded."""
        outputs = steps.columns["outputs"][steps.columns["seen"].all(axis=1)]
        varying = np.flatnonzero(np.ptp(outputs, axis=0) > 0) if len(outputs) > 2 * self.lags else np.zeros(0, int)
        if len(varying) < 2:
            return
        is_copy = np.triu(np.abs(np.corrcoef(outputs[:, varying].T)) > 1 - 1e-10, 1)
        if is_copy.any():
            first, second = (self.outputs[index] for index in varying[np.argwhere(is_copy)[0]])
            raise InputError(
                f"the outputs {first} and {second} are copies of each other, so their noise would be 0: leave one out "
                f"with --ignore-columns {second}, or with --outputs"
            )

    def check_steps(self, steps: Steps) -> None:
        self.held()
        window, signals = 2 * self.lags, len(self.outputs) + len(self.inputs)
        if (self.lags - 1) * len(self.outputs) < self.dimensions:
            raise InputError(
                f"a horizon of {self.lags} steps cannot reveal {self.dimensions} dimensions in "
                f"{len(self.outputs)} output(s)"
            )
        if window * signals > _LARGEST_WINDOW:
            raise InputError(
                f"{signals} signals over {window} steps pass the limit of {_LARGEST_WINDOW:,} for the Hankel "
                "matrix: lower --horizon"
            )
        lengths = np.diff(np.append(np.flatnonzero(steps.start), len(steps)))
        if (windows := np.maximum(lengths - window + 1, 0).sum()) < window:
            raise InputError(
                f"the series is too short for the Hankel matrix: it has {windows} windows of {window} unbroken "
                f"steps and needs {window}; lower --horizon"
            )
        if self.observations == "gaussian" and "observation_noise" not in self.fixed:
            self._check_distinct_outputs(steps)

    def encode(self, data: Recording) -> Encoded:
        if not isinstance(data, Series):
            raise InputError(f"lds needs the result of read_series, not {data!r}")
        check_bin_width(data.rows, data.bin, self.bin)
        # An input moves the state even in a bin whose outputs are missing.
        for name, column in zip(data.inputs, data.values["inputs"].T, strict=True):
            data.rows.table.refuse(np.isnan(column), name, "is not a finite number")
        return data.as_steps(_KINDS[self.observations])

    def columns(self, steps: Steps) -> Columns:
        return steps.columns | {"inputs": steps.columns["inputs"] - self.centre}

    def footprint(self, steps: int) -> int:
        return (steps + 10) * (6 * self.dimensions**2 + 4 * len(self.outputs) + 30)

    def spectral(self, steps: Steps) -> Spectral:
        return identify(steps, steps.columns["inputs"] - self.centre, self.observations, self.dimensions, self.lags)

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        first, size = self.spectral(steps).parameters, self.dimensions
        starts = [first] if self.start == "spectral" else []
        # A random start keeps each output's mean and scale, which need no identification.
        spread = np.linalg.norm(first["loading"], axis=1, keepdims=True) / np.sqrt(size)
        while len(starts) < count:
            axes = np.linalg.qr(random.standard_normal((size, size)))[0]
            blind = {name: np.zeros(self.shapes[name]) for name in ("input_to_state", "input_to_output")}
            drawn = {
                "transition": 0.7 * np.eye(size) + 0.2 * axes,
                "state_noise": 0.3 * np.eye(size),
                "loading": spread * random.standard_normal(self.shapes["loading"]),
            }
            starts.append(first | blind | drawn)
        return stack([start | self.held() for start in starts])

    def begin(self, parameters: Parameters) -> State:
        zero = np.zeros(parameters["offset"].shape[1:])
        return State(parameters, em.Momentum(parameters, zero, zero - np.inf))

    def _each(self, function: Any, parameters: Parameters) -> Any:
        return each_fit(function, parameters["offset"].shape[1:], parameters)

    def improve(self, state: State, batch: Batch) -> tuple[State, Float[Array, " *fits"]]:
        update = partial(em.accelerated_update, self.observations, batch=batch, fixed=tuple(self.fixed))
        return each_fit(update, state.memory.streak.shape, state)

    def log_likelihoods(self, parameters: Parameters, batch: Batch) -> Float[Array, "step *fits"]:
        return self._each(lambda own: em.smooth(self.observations, own, batch).log_likelihoods, parameters)

    def infer(self, parameters: Parameters, batch: Batch) -> Columns:
        return self._each(lambda own: em.infer(self.observations, own, batch), parameters)

    def latents(self, inferred: Columns, steps: Steps) -> Columns:
        states = {suffix: array for suffix, array in inferred.items() if suffix != "expected"}
        found = {f"x_{k}{suffix}": array[:, k] for suffix, array in states.items() for k in range(self.dimensions)}
        return found | {f"expected_{name}": inferred["expected"][:, k] for k, name in enumerate(self.outputs)}

    def conclude(self, parameters: Parameters, engine: Engine) -> list[Estimate]:
        return [estimates.conclude(self, take(parameters, owner), steps) for owner, steps in enumerate(engine.steps)]

    def scalars(self, estimate: Estimate) -> dict[str, Any]:
        return estimates.scalars(estimate)

    @property
    def table_names(self) -> tuple[str, ...]:
        return "system", "spectrum"

    def tables(self, estimate: Estimate) -> dict[str, Columns]:
        return estimates.tables(self, estimate)

    def doubts(self, estimate: Estimate) -> list[str]:
        return estimates.doubts(self, estimate)

    def count_parameters(self) -> int:
        sizes = {name: int(np.prod(shape)) for name, shape in self.shapes.items()}
        sizes["state_noise"] = self.dimensions * (self.dimensions + 1) // 2
        sizes["observation_noise"] *= self.observations == "gaussian"
        # Any change of the state's basis gives the same model, unless a fixed matrix pins it.
        redundant = 0 if self.fixed else self.dimensions**2
        return sum(size for name, size in sizes.items() if name not in self.fixed) - redundant

    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        return {"independent, constant": constant_baseline(_KINDS[self.observations], steps, training)}

    def simulate(self, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator) -> Columns:
        return simulate_series(self, true_system(self, parameters), lengths, random)
