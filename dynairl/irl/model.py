"""The switching-IRL model as the driver sees it."""

import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynairl import optimizers
from dynairl.data.layout import as_names
from dynairl.data.recording import Recording
from dynairl.data.steps import Encoded, Steps
from dynairl.errors import InputError
from dynairl.fitting.protocol import Batch, Columns, Engine, Estimate, Model, Parameters, Search, State
from dynairl.irl import em, estimates, rewards, simulation, starts
from dynairl.irl.baselines import markov_baselines
from dynairl.irl.checks import check_model, read_features
from dynairl.irl.encoding import encode_paths
from dynairl.irl.habits import GENERAL
from dynairl.irl.maze import Maze
from dynairl.irl.world import World
from dynairl.kernels.hmm import expected_counts, symbol_log_likelihoods
from dynairl.tracing import code_digest

_with_stay = lru_cache(maxsize=16)(Maze.with_stay)
# On a grid, so many steps would hold a repeat if they could.
_STEPS_WITH_A_STAY = 100
# Rarer repeats than this are copied rows or errors of tracking.
_MIN_STAY_SHARE = 0.01
_HABIT_SCALE = 0.5


class SwitchingIRL(Model):
    """Inverse RL with hidden internal states, each with its own reward map (dDIRL). See `docs/irl.md`.

    Args:
        maze: Where the animal moves.
        states: How many internal states there are.
        sigma: The scale of the smoothness prior on rewards. Larger smooths less.
        kappa: How many self-transitions the sticky prior adds to each state.
        gamma: The discount. Free maps cannot identify it, so there it only shapes the prior.
        stay: Whether staying put is an action. By default the maze decides, or else the data.
        habits: Add a bonus for each action given the previous location, shared by all states. By default on,
            unless there are features, an optimizer or a fixed reward. False gives the paper's model.
        habit_scale: The prior SD of a place's own habits around those of its kind.
        switching: "location", or the names of columns, on which transitions depend.
        switching_scale: The prior SD of the log-odds that those add.
        features: A table with a row for each location, or an array. Rewards are then linear in its columns.
        network: An Equinox module from one location's features to its reward. Each state gets a copy.
        fit_gamma: Estimate the discount, which needs features.
        optimizer: Fit rewards through soft Bellman with this optax optimiser. Features default to Adam.
        learning_rate: That optimiser's learning rate.
        fixed: Values to hold: `initial`, `transition` (a matrix, or the stay probability), `reward` (state × location).
        intervals: Whether to compute Laplace intervals.
    """

    name: ClassVar[str] = "irl"
    complexity: ClassVar[str | None] = "states"
    observed_columns: ClassVar[tuple[str, ...]] = ("location", "action")
    encoding_fields: ClassVar[tuple[str, ...]] = ("stay",)

    maze: Maze
    states: int = 3
    sigma: float = 2.0
    kappa: float = 10.0
    gamma: float = 0.8
    stay: bool | None = None
    habits: bool | None = None
    habit_scale: float = _HABIT_SCALE
    switching: Any = ()
    switching_scale: float = 1.0
    features: Any = None
    network: Any = None
    fit_gamma: bool = False
    optimizer: optimizers.Optimizer = None
    learning_rate: float = optimizers.LEARNING_RATE
    fixed: dict[str, Any] = eqx.field(default_factory=dict)
    intervals: bool = True
    # Filled in from the features and from the training data.
    feature_names: tuple[str, ...] = ()
    covariate_moments: Any = None
    is_stay_inferred: bool = eqx.field(default=False, static=True, repr=False)
    # Whether `habits` was left open, in which case `replace` decides it again and simulated habits are 0.
    has_default_habits: bool = eqx.field(init=False, static=True, repr=False)

    def __post_init__(self) -> None:
        self.switching = as_names(self.switching)
        if isinstance(self.features, str | os.PathLike) and isinstance(self.maze, Maze):
            self.maze = self.maze.with_input_path(self.features)
        self.features, self.feature_names = read_features(self.features, self.maze, tuple(self.feature_names))
        if self.network is not None:  # Its weights belong to no single feature.
            self.feature_names = ()
        if self.covariates and self.covariate_moments is None:
            self.covariate_moments = np.outer([0.0, 1.0], np.ones(len(self.covariates)))
        self.has_default_habits = self.habits is None
        if self.habits is None:
            self.habits = not (self.through_bellman or "reward" in self.fixed)
        self.fixed = check_model(self)
        self.code = optimizers.optimizer_code(self.optimizer)
        if self.network is not None:
            weights, rebuild = rewards.network_weights(self.network)
            self.code += code_digest(lambda own, features: rebuild(own)(features), weights, self.features[0])
        self.states = int(self.states)
        for name in ("sigma", "kappa", "gamma", "habit_scale", "switching_scale", "learning_rate"):
            setattr(self, name, float(getattr(self, name)))

    def replace(self, **changes: Any) -> Self:
        defaults: dict[str, Any] = {"habits": None} if self.has_default_habits else {}
        if "stay" in changes or "fixed" in changes:  # The shapes of fixed parameters may depend on `stay`.
            defaults["is_stay_inferred"] = False
        return super().replace(**defaults | changes)

    def reset_unit_fields(self) -> Self:
        return self.replace(stay=None) if self.is_stay_inferred else self

    @property
    def input_paths(self) -> tuple[Path, ...]:
        return self.maze.input_paths

    @property
    def acting_maze(self) -> Maze:
        """The maze with or without the action "stay", as this model has it."""
        return self.maze if self.stay is None else _with_stay(self.maze, self.stay)

    @property
    def world(self) -> World:
        return self.acting_maze.world.with_memory if self.habits else self.acting_maze.world

    @property
    def covariates(self) -> tuple[str, ...]:
        return () if self.switching == ("location",) else self.switching

    @property
    def through_bellman(self) -> bool:
        return self.features is not None or self.optimizer is not None

    def by_adam(self) -> Self:
        """This model with the default search through soft Bellman, if it has another."""
        adam = self.optimizer in (None, "adam")
        if not self.through_bellman or (adam and self.learning_rate == optimizers.LEARNING_RATE):
            return self
        return self.replace(optimizer=self.optimizer if adam else "adam", learning_rate=optimizers.LEARNING_RATE)

    @property
    def map_size(self) -> int:
        """How many numbers make up one state's reward map."""
        if self.network is not None:
            return len(rewards.network_weights(self.network)[0])
        return self.world.size if self.features is None else self.features.shape[1]

    def by_location(
        self, maps: Float[np.ndarray, "place state *rest"], visits: Float[np.ndarray, "place state"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Maps over places as their visit-weighted mean at each location, and the locations' visits."""
        location, size = self.world.location, len(self.maze.locations)

        def summed(array: np.ndarray) -> np.ndarray:
            found = np.zeros((size, *array.shape[1:]))
            np.add.at(found, location, array)
            return found

        share = (visits + 1e-9) / summed(visits + 1e-9)[location]
        return summed(maps * share.reshape(*share.shape, *[1] * (maps.ndim - 2))), summed(visits)

    @property
    def search(self) -> Search:
        mutates = self.states > 1 and "reward" not in self.fixed
        return Search(
            restarts=1 if "reward" in self.fixed else 8 if self.through_bellman else 64,
            iterations=10,
            rounds=100,
            # The polish finishes what float32 leaves, one fit at a time.
            tolerance=0.01 if self.through_bellman else 0.05,
            dtype=np.float64 if self.through_bellman else np.float32,
            shared_data=True,
            rungs=(2, 4, 8),
            generations=6 if mutates else 0,
            gpu_fits=256,
        )

    @property
    def observes(self) -> str:
        return "moves"

    def settings(self) -> dict[str, Any]:
        optional = {
            "habit_scale": self.habits,
            "switching_scale": self.switching,
            "learning_rate": self.through_bellman,
        }
        names = ["states", "sigma", "kappa", "gamma", *(name for name, used in optional.items() if used)]
        return {name: getattr(self, name) for name in names}

    def canonical(self) -> Self:
        return self.replace(kappa=0.0, switching_scale=1.0) if self.states == 1 else self

    def _undecided(self) -> bool:
        return self.stay is None and self.maze.stay is None

    def _stays(self, data: Recording, training: Steps) -> bool:
        """Whether the data are clocked, or repeat a location."""
        world = _with_stay(self.maze, True).world
        repeats = world.symbol_of_move[:-1][world.moves[:, 0] == world.moves[:, 1]]
        repeat_count = np.isin(training.columns["symbol"], repeats).sum()
        has_repeats = repeat_count >= max(1, _MIN_STAY_SHARE * training.scored.sum())
        # An action column that names "stay" leaves no doubt.
        names_stay = repeat_count and "action" in data.values
        return bool(data.options["step"] or has_repeats or names_stay)

    def get_unit_fields(self, data: Recording, training: Steps) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if self._undecided():
            fields["stay"] = self._stays(data, training)
        elif self.stay is None and self.maze.tiled:
            # To explain why a grid's "stay" is never taken in a table of visits, a fit would make up states.
            is_telling = getattr(data, "positions", None) is not None or len(training) >= _STEPS_WITH_A_STAY
            fields["stay"] = False if is_telling and not self._stays(data, training) else None
        if fields:
            fields["is_stay_inferred"] = True
        if self.covariates:
            values = training.columns["covariates"]
            spreads = values.std(axis=0) + (np.ptp(values, axis=0) == 0)
            fields["covariate_moments"] = np.stack([values.mean(axis=0), spreads])
        return fields

    def check_options(self) -> None:
        optimizers.check_learning_rate(self.optimizer or ("adam" if self.through_bellman else None), self.learning_rate)
        if self.habit_scale != _HABIT_SCALE and not self.habits:
            raise InputError("--habit-scale needs --habits: this model has none")
        if self.switching_scale != 1 and not self.switching:
            raise InputError("--switching-scale needs --switching")

    def encode(self, data: Recording) -> Encoded:
        maze = _with_stay(self.maze, True) if self._undecided() else self.acting_maze
        return encode_paths(data, maze, bool(self.habits), self.covariates)

    def footprint(self, steps: int) -> int:
        per_step = 1 + (12 * self.states if self.covariates else 0)
        by_location = 12 * self.states * len(self.maze.locations) if self.switching else 0
        per_map = 10 * (len(self.world.outcomes.source) + self.map_size)
        return self.states * (per_step * steps + per_map + by_location + 4 * self.states)

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        found = starts.random_starts(self, random, count)
        # Its own stream, so that a start does not depend on how many there are.
        return starts.with_goals(self, found, steps, random.spawn(1)[0]) if "value" in found else found

    def perturb(self, parameters: Parameters, random: np.random.Generator, count: int) -> Parameters:
        return starts.mutations(self, parameters, random, count)

    def begin(self, parameters: Parameters) -> State:
        if "weights" not in parameters:
            return State(parameters)
        memory = optimizers.fresh_memory(self.optimizer or "adam", rewards.weight_point(parameters), self.learning_rate)
        return State(parameters, (memory, np.ones_like(parameters["initial"][0])))

    def improve(self, state: State, batch: Batch) -> tuple[State, Float[Array, " *fits"]]:
        return em.em_update(self, state, batch)

    def log_likelihoods(self, parameters: Parameters, batch: Batch) -> Float[Array, "step *fits"]:
        return symbol_log_likelihoods(*em.hidden_chain(self, parameters, batch)[:2], batch.chunk)

    def log_prior(self, parameters: Parameters) -> Float[Array, " *fits"]:
        return em.log_prior(self, parameters)

    def infer(self, parameters: Parameters, batch: Batch) -> Columns:
        chain, data, _ = em.hidden_chain(self, parameters, batch)
        each_step = chain._replace(emission=jnp.log(chain.emission)[data.symbols])
        return {"p_state": expected_counts(each_step, data._replace(symbols=None), batch.chunk).emission}

    def latents(self, inferred: Columns, steps: Steps) -> Columns:
        posterior = inferred["p_state"]
        return {f"p_state_{k}": column for k, column in enumerate(posterior.T)} | {"state": posterior.argmax(axis=1)}

    def conclude(self, parameters: Parameters, engine: Engine) -> list[Estimate]:
        return estimates.conclude(self, parameters, engine)

    def describe(
        self, estimate: Estimate, latents: Callable[[], Columns], steps: Bool[np.ndarray, " step"]
    ) -> Estimate:
        occupancy = estimates.occupancy(latents()["state"][steps], self.states)
        return estimate._replace(details=estimate.details | {"occupancy": occupancy})

    def scalars(self, estimate: Estimate) -> dict[str, Any]:
        return estimates.scalars(self, estimate)

    @property
    def table_names(self) -> tuple[str, ...]:
        optional = {"weights": self.feature_names, "switching": self.switching, "habits": self.habits}
        return "rewards", "transitions", *(name for name, is_used in optional.items() if is_used)

    def tables(self, estimate: Estimate) -> dict[str, Columns]:
        return estimates.tables(self, estimate)

    def doubts(self, estimate: Estimate) -> list[str]:
        return estimates.doubts(self, estimate)

    def count_parameters(self) -> int:
        states, drivers = self.states, (len(self.covariates) or len(self.maze.locations)) * bool(self.switching)
        sizes = {
            "initial": states - 1,
            "transition": states * (states - 1),
            "reward": states * (self.map_size - (self.features is None)),
            "habit": (len(self.world.choices) - len(self.acting_maze.world.choices) + len(GENERAL)) * bool(self.habits),
            "switching": drivers * states * (states - 1),
            "gamma": int(self.fit_gamma),
        }
        return sum(size for name, size in sizes.items() if name not in self.fixed)

    def baselines(self, steps: Steps, training: Bool[np.ndarray, " step"]) -> dict[str, Float[np.ndarray, " step"]]:
        return markov_baselines(self.acting_maze.world, steps, training)

    def simulate(self, parameters: Mapping[str, Any], lengths: list[int], random: np.random.Generator) -> Columns:
        return simulation.simulate_paths(self, simulation.true_parameters(self, parameters), lengths, random)

    def generating(self, estimate: Estimate) -> dict[str, Any]:
        return {"fitted": estimate.parameters | {name: estimate.details[name] for name in ("log_policy", "reward")}}

    def to_record(self) -> dict[str, Any]:
        network = None if self.network is None else [repr(self.network), rewards.network_weights(self.network)[0]]
        return super().to_record() | {
            "maze": self.maze.to_record(),
            "network": network,
            "optimizer": optimizers.optimizer_record(self.optimizer),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        # A module's code is not saved. Its fitted weights and maps are, and those are enough to score with.
        return super().from_record(record | {"network": None, "maze": Maze.from_record(record["maze"])})
