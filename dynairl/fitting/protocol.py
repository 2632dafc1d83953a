"""What a model gives the driver, and what the driver gives back.

On the device, many fits advance side by side: every array of parameters, state and results ends in a `fits`
axis, and so does each swept number of the model, which therefore broadcasts like a scalar.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from dynairl.data.recording import Recording
from dynairl.data.steps import Encoded, Steps
from dynairl.errors import InputError, check_choice

Parameters = dict[str, Any]
Columns = dict[str, Any]
# What `summary.csv` says of every unit, after its name. A model's own columns must be called otherwise.
UNIT_COLUMNS = (
    "status",
    "steps",
    "log_likelihood",
    "test_steps",
    "test_log_likelihood",
    "log_posterior",
    "free_parameters",
)


class State(NamedTuple):
    """A fit in progress: its parameters, and whatever its optimiser remembers."""

    parameters: Parameters
    memory: PyTree = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Steps on the device. Those from `length` on are padding, and `chunk` asks for a GPU's schedule.

    Where fits do not share their data, each array ends in the `fits` axis and a shorter fit's last steps are
    unscored starts.
    """

    columns: dict[str, Any]
    start: Any
    scored: Any
    length: Any = None
    # The stretch of a score that each step adds to.
    block: Any = None
    chunk: int | None = dataclasses.field(default=None, metadata={"static": True})


@dataclasses.dataclass(frozen=True)
class Search:
    """How the driver should look for a model's optimum. It checks on the fits after each round of iterations."""

    restarts: int
    iterations: int
    rounds: int
    # A round that gains fewer nats has converged, unless the model has its own test.
    tolerance: float = 0.01
    # A search in float32 is followed by a polish of its best fit in float64.
    dtype: type = np.float64
    shared_data: bool = False
    # The most fits that a CPU gains from advancing at once.
    widest: int = 64
    monotone: bool = True
    # After each of these rounds only the best third of a setting's restarts goes on. After the last of them,
    # which may be 0, a restart is dropped once it gains too slowly to reach the best.
    rungs: tuple[int, ...] = ()
    # The best fit is perturbed and refitted up to this many times.
    generations: int = 0
    # With fewer fits than this side by side, a GPU is not worth it: a serial loop costs it launches at every step.
    gpu_fits: int = 16_384
    # Whether padding costs as much time as data, as it does without a loop that stops at `Batch.length`.
    pays_for_padding: bool = False


class Estimate(NamedTuple):
    """One finished fit. `details` holds what is reported beside the parameters, such as intervals.

    A "shortfall" among the details, unless 0, marks the fit as stalled.
    """

    parameters: Parameters
    details: dict[str, np.ndarray]


def shortfall(gained: Float[np.ndarray, " fits"], trials: Float[np.ndarray, " fits"]) -> Float[np.ndarray, " fits"]:
    """The nats that the default search `gained` over another; 0 if too few to matter."""
    # In a thousand trials, an approximate E-step may cost half a nat.
    return np.where(gained > 0.5 * np.maximum(trials / 1000, 1), gained, 0)


class Engine(Protocol):
    """The driver's services to a model that is concluding its fits. `owners` indexes `steps` for each fit."""

    @property
    def steps(self) -> list[Steps]: ...

    @property
    def log_likelihood(self) -> Float[np.ndarray, " fits"]: ...

    def refit(
        self, state: State, owners: Int[np.ndarray, " fits"], model: "Model"
    ) -> tuple[State, Float[np.ndarray, " fits"]]: ...

    def run(
        self, program: Callable[[Any, Any, Batch], PyTree], per_fit: PyTree, owners: Int[np.ndarray, " fits"]
    ) -> PyTree:
        """Compile `program(model, per_fit, batch)` and run it in float64."""
        ...

    def infer(self, parameters: Parameters, owners: Int[np.ndarray, " fits"]) -> list[Columns]: ...

    def compute_log_likelihoods(
        self, parameters: Parameters, owners: Int[np.ndarray, " fits"]
    ) -> Float[np.ndarray, " fits"]:
        """Totals over the training steps, by the program that scored the search, so that nothing is compiled."""
        ...


class Model(eqx.Module):
    """An immutable description of a model. Its float fields reach compiled code as arrays, the rest as constants."""

    # Equinox would wrap each method as a module on every access, which is a third of a small fit's time.
    __getattribute__ = object.__getattribute__  # pyright: ignore[reportAssignmentType]

    name: ClassVar[str]
    # The setting that counts its states or dimensions.
    complexity: ClassVar[str | None] = None
    # The length of a simulated session, unless another is asked for.
    usual_steps: ClassVar[int] = 5000
    # The settings of its simulator's task, with their defaults.
    task: ClassVar[dict[str, Any]] = {}
    # The columns of its steps that the likelihood is of.
    observed_columns: ClassVar[tuple[str, ...]]
    # The fields among `get_unit_fields` that change what `encode` gives.
    encoding_fields: ClassVar[tuple[str, ...]] = ()

    # A digest of the user's own code in the model, so that no program or batch outlives an edit to it.
    code: str = eqx.field(default="", init=False, static=True, repr=False)

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.type is bool:
                check_choice(field.name, getattr(self, field.name), (False, True))

    @property
    @abstractmethod
    def search(self) -> Search: ...

    @property
    @abstractmethod
    def observes(self) -> str:
        """What the likelihood is of. Scores can be compared only where this is the same."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The hyperparameters that a grid may vary. None of them may change what `encode` gives."""

    def replace(self, **changes: Any) -> Self:
        """A copy with other values for some fields."""
        for name in changes:
            if name not in (own := [field.name for field in dataclasses.fields(self) if field.init]):
                raise InputError(f"{name!r} is no option of fit, nor of {self.name}, which has {', '.join(own)}")
        return dataclasses.replace(self, **changes)

    def canonical(self) -> Self:
        """The same model for all settings that must give the same fit, so that a sweep fits it once."""
        return self

    def adapt(self, data: Recording, training: Steps) -> Self:
        """Settle whatever was left for the data to decide, looking at no observation outside `training`."""
        return self

    def reset_unit_fields(self) -> Self:
        """This model without what `get_unit_fields` settled in an earlier fit, where that would bind a new one."""
        return self

    def get_unit_fields(self, data: Recording, training: Steps) -> dict[str, Any]:
        """The fields that each unit settles from its own `training` steps, so that no other unit affects its fit.

        Only a model whose search has `shared_data` may have any, since its tiles never mix units.
        """
        return {}

    def check_options(self) -> None:
        """Refuse an option of the adapted model that would have no effect on a fit."""

    def check_data(self, data: Recording) -> None:
        """Refuse other data that the adapted model cannot score."""

    @abstractmethod
    def encode(self, data: Recording) -> Encoded: ...

    @property
    def shortest_stretch(self) -> float:
        """How many steps must follow a fresh start before it hardly matters that what came before is forgotten."""
        return 100

    def check_steps(self, steps: Steps) -> None:
        """Refuse training steps that cannot be fitted."""

    def columns(self, steps: Steps) -> Columns:
        """What the device gets of some steps. Whatever looks back along a sequence belongs here, after any cut."""
        return steps.columns

    @abstractmethod
    def footprint(self, steps: int) -> int:
        """Roughly how many numbers one fit holds at once during an iteration."""

    @abstractmethod
    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        """Starting points, which may not depend on the float settings."""

    def perturb(self, parameters: Parameters, random: np.random.Generator, count: int) -> Parameters:
        """Starting points near one good fit. Needed where `search.generations` is not 0."""
        raise NotImplementedError

    def begin(self, parameters: Parameters) -> State:
        return State(parameters)

    @abstractmethod
    def improve(self, state: State, batch: Batch) -> tuple[State, Float[Array, " *fits"]]:
        """One iteration on the device, and an objective that the fit has reached."""

    def settled(self, state: State) -> Bool[Array, " *fits"] | None:
        """The model's own test of convergence, if it has one."""
        return None

    @abstractmethod
    def log_likelihoods(self, parameters: Parameters, batch: Batch) -> Float[Array, "step *fits"]:
        """Each step's log-likelihood given the earlier ones, on the device. Unscored steps are ignored."""

    def log_prior(self, parameters: Parameters) -> Float[Array, " *fits"] | float:
        return 0.0

    @abstractmethod
    def infer(self, parameters: Parameters, batch: Batch) -> Columns:
        """Latents for each step, on the device."""

    def latents(self, inferred: Columns, steps: Steps) -> Columns:
        """The columns of `latents.csv`, from what `infer` gave for one fit."""
        return inferred

    @abstractmethod
    def conclude(self, parameters: Parameters, engine: Engine) -> list[Estimate]:
        """Turn the best fit of each of `engine.steps` into what is saved."""

    def describe(
        self, estimate: Estimate, latents: Callable[[], Columns], steps: Bool[np.ndarray, " step"]
    ) -> Estimate:
        """A fit with those of its details that are about the data worked out again, for these `steps` of other data."""
        return estimate

    @abstractmethod
    def scalars(self, estimate: Estimate) -> dict[str, Any]:
        """The model's own columns of `summary.csv`."""

    @property
    def table_names(self) -> tuple[str, ...]:
        """The names that `tables` gives, which are needed before a fit to check its output directory."""
        return ()

    @property
    def input_paths(self) -> tuple[Path, ...]:
        """The files that the model was made from, which no output may replace."""
        return ()

    def tables(self, estimate: Estimate) -> dict[str, Columns]:
        """The model's own output tables, by name."""
        return {}

    def doubts(self, estimate: Estimate) -> list[str]:
        """What the data left undetermined. These join the fit's status."""
        return []

    @abstractmethod
    def count_parameters(self) -> int:
        """How many free parameters there are."""

    @abstractmethod
    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        """Each step's log-likelihood under plain models fitted to the training steps."""

    @abstractmethod
    def simulate(self, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator) -> Columns:
        """A table that the model's reader reads, with sessions of these lengths. Missing parameters take defaults."""

    @property
    def links_sessions(self) -> bool:
        """Whether a subject's sessions depend on each other, so that one call of `simulate` gives one subject."""
        return False

    def lengths(self, steps: Steps) -> Int[np.ndarray, " session"]:
        """The lengths that `simulate` takes to imitate some steps."""
        return np.unique(steps.session, return_counts=True)[1]

    def generating(self, estimate: Estimate) -> dict[str, Any]:
        """What `simulate` takes to imitate a fit."""
        return estimate.parameters

    def to_record(self) -> dict[str, Any]:
        """The fields as JSON values and arrays, for the archive."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**record)


def bucket(size: int, per_octave: int = 1) -> int:
    """Round a size up to one of a few per doubling, so that similar sizes share a compilation."""
    grain = max(1, 2 ** (size - 1).bit_length() // (2 * per_octave))
    return -(-size // grain) * grain


def take(tree: PyTree, fits: Any) -> PyTree:
    """The fit at an index, or those at several, of every array in `tree`."""
    return jax.tree.map(lambda array: array.take(fits, axis=-1), tree)


def stack(trees: Sequence[PyTree]) -> PyTree:
    """Single fits side by side."""
    return jax.tree.map(lambda *arrays: np.stack(arrays, axis=-1), *trees)


def join(trees: Sequence[PyTree]) -> PyTree:
    """Groups of fits side by side."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *trees)
