"""The Q learner that every decision model shares. A subclass adds a readout."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynairl import optimizers
from dynairl.data.steps import Steps
from dynairl.errors import InputError, check_choice, check_count, check_number
from dynairl.fitting.protocol import Batch, Columns, Engine, Estimate, Model, Parameters, Search, State
from dynairl.kernels.gaussian import gaussian_recursion
from dynairl.kernels.lanes import per_row, scan_steps
from dynairl.kernels.state_space import Inputs, Recursion, Scalar, System, noise_free
from dynairl.learning import estimates, estimation, latents
from dynairl.learning.parameters import REWARD_SCALE_KEY, Parameter, customised
from dynairl.learning.rules import Forgetting, Theta, UnsavedRule, UpdateRule, Values
from dynairl.tracing import code_digest


class Learner(Model):
    """Values that learn from outcomes, with or without noise. See `docs/decisions.md`.

    Args:
        noisy: Add Gaussian noise to the values at each step, and infer them by filtering.
        separate_rates: Learn at `alpha` after a reward and at `alpha_omission` otherwise.
        forget_unchosen: Let only the unchosen arms decay.
        rule: Your own `UpdateRule`, in place of those two options.
        fixed: Parameters to hold, by name.
        bounds: Other (low, high) bounds, by name.
        free: Parameters to fit that are held by default, such as `q0`.
        method: "gradient" maximises the marginal likelihood; "em" iterates on smoothed moments.
        optimizer: An optax optimiser in place of the bounded quasi-Newton search.
        learning_rate: That optimiser's learning rate.
        minibatch: How many sessions each of its steps sees. By default, all.
        intervals: Whether to compute profile intervals, and to check a noisy fit with particles.
    """

    # The parameter that scales the values in the readout, and so shares a ridge with alpha.
    slope: ClassVar[str] = "beta"
    # Whether the readout has a `probability`.
    discrete: ClassVar[bool] = False

    noisy: bool = False
    separate_rates: bool = False
    forget_unchosen: bool = False
    rule: UpdateRule | None = None
    fixed: dict[str, float] = eqx.field(default_factory=dict)
    bounds: Any = eqx.field(default=(), static=True)
    free: tuple[str, ...] = ()
    method: str = "gradient"
    optimizer: optimizers.Optimizer = None
    learning_rate: float = optimizers.LEARNING_RATE
    minibatch: int | None = None
    intervals: bool = True
    # Filled in from the training data.
    arms: tuple[str, ...] = ("left", "right")
    # Filled in by pooling: the largest reward of all units, and the mean and SD of each free coordinate. Without
    # pooling, each fit has its own largest reward among its parameters: see `effective`.
    reward_scale: float = eqx.field(default=1.0, static=True)
    prior: Any = None
    # Derived from the rest.
    _table: tuple[tuple[str, Parameter], ...] = eqx.field(init=False, static=True, repr=False)

    def __post_init__(self) -> None:
        self.arms, self.free = tuple(self.arms), (self.free,) if isinstance(self.free, str) else tuple(self.free)
        check_choice("method", self.method, ("gradient", "em"))
        check_number("learning_rate", self.learning_rate, 0, ends="(]")
        optimizers.check_optimizer(self.optimizer)
        if self.minibatch is not None:
            check_count("minibatch", self.minibatch, 1, 10**9)
        self.check_readout()
        self._check_conflicts()
        self.learning_rate, table = float(self.learning_rate), self.default_parameters()
        # A loaded fit was checked when it was made, and does not know its rule's parameters.
        if not isinstance(self.rule, UnsavedRule):
            self.fixed, self.bounds = (self.resolve_names(dict(given)) for given in (self.fixed, self.bounds))
            known = dict.fromkeys(self.list_deferred_names(table), Parameter(-np.inf, np.inf, 0.0)) | table
            known = customised(known, self.bounds, self.free)
            table = {name: known[name] for name in table}
            self.fixed = {name: self._checked_fixed(known, name, value) for name, value in self.fixed.items()}
        self.bounds = tuple((name, tuple(map(float, ends))) for name, ends in dict(self.bounds).items())
        self._table, self.code = tuple(table.items()), optimizers.optimizer_code(self.optimizer)
        if self.rule is not None:
            # Until data name the arms, a rule may not trace. If it never does, the fit says why.
            with suppress(Exception):
                q, theta = np.zeros(len(self.arms)), dict.fromkeys(table, np.float64(0))
                self.code += code_digest(self.rule.update, q, q, np.float64(0), theta)

    def _check_conflicts(self) -> None:
        if self.method == "em" and (not self.noisy or self.optimizer is not None):
            raise InputError("EM needs latent noise, and takes no optimizer")
        if self.minibatch and self.optimizer is None:
            raise InputError("minibatches need an optimizer, such as adam")
        variant = self.separate_rates or self.forget_unchosen
        if self.rule is not None and (variant or not isinstance(self.rule, UpdateRule)):
            raise InputError("rule must be an UpdateRule, and replaces separate_rates and forget_unchosen")

    def _checked_fixed(self, table: Mapping[str, Parameter], name: str, value: Any) -> float:
        check_choice(f"a fixed parameter of {self.name}", name, table)
        if name in (*dict(self.bounds), *self.free):
            raise InputError(f"{name} is fixed, so it cannot also be free or have bounds")
        value = value.item() if getattr(value, "size", None) == 1 else value
        check_number(name, value, *table[name].possible)
        return float(value)

    # What a readout supplies.

    def check_readout(self) -> None:
        """Refuse the readout's own bad options."""

    def resolve_names(self, values: dict[str, Any]) -> dict[str, Any]:
        """Values by parameter, with any other spelling of a parameter's name replaced."""
        return values

    def list_deferred_names(self, table: Mapping[str, Parameter]) -> list[str]:
        """The names in `fixed` and `bounds` that `table` lacks, but may have once the data have named the arms."""
        return []

    @abstractmethod
    def readout_parameters(self) -> dict[str, Parameter]: ...

    def readout(self, state: Values, inputs: Inputs, theta: Theta) -> Scalar:
        """The log-likelihood of one step's observation. A readout gives either this or `probability`."""
        return jnp.log(self.probability(state, inputs, theta) + jnp.finfo(state.dtype).tiny ** 0.9)

    def probability(self, state: Values, inputs: Inputs, theta: Theta) -> Scalar:
        """The likelihood itself, which a readout of a few outcomes can give more cheaply than its log."""
        raise NotImplementedError

    @property
    @abstractmethod
    def prediction_names(self) -> list[str]: ...

    @abstractmethod
    def predictions(self, state: Values, inputs: Inputs, theta: Theta) -> Float[Array, "prediction *fits"]:
        """What the readout expects at one step, such as the probability of each choice."""

    def list_targeted_starts(self) -> list[dict[str, float]]:
        """Starts for modes that random ones seldom reach, such as learning that takes a whole session."""
        return []

    def count_default_restarts(self) -> int:
        return 8

    def directions(self) -> tuple[Float[np.ndarray, "direction row"], int]:
        """The combinations of the state that the readout sees, and how many quadrature nodes each needs."""
        arms = np.eye(len(self.arms))
        return (arms[:-1] - arms[-1], {2: 20, 3: 9, 4: 6, 5: 4}.get(len(arms), 3)) if len(arms) > 1 else (arms, 20)

    @property
    def steps_per_trial(self) -> float:
        """How many steps take as long as a trial, to scale the decay and the noise of one."""
        return 1.0

    @property
    def shortest_stretch(self) -> float:
        return 100 * self.steps_per_trial

    # The learner.

    @property
    def update_rule(self) -> UpdateRule:
        return self.rule or Forgetting(self.separate_rates, self.forget_unchosen, self.steps_per_trial)

    def default_parameters(self) -> dict[str, Parameter]:
        scale, found = self.reward_scale, self.update_rule.parameters() | self.readout_parameters()
        found.setdefault("q0", Parameter(-2 * scale, 2 * scale, 0.0, (0.0, scale), held=True, reward_exponent=1))
        if self.noisy:
            size = scale / self.steps_per_trial**0.5
            starts, pole = (0.01 * size, 0.2 * size), -((0.003 * size) ** 2)
            found["noise"] = Parameter(0.0, size, 0.1 * size, starts, pole, squared=True, reward_exponent=1)
        return found

    def scaling(self, usual: float, low: float = 0.0, high: float = 100.0) -> Parameter:
        """A parameter that multiplies values, and so shrinks as rewards grow."""
        scale = self.reward_scale
        pole = -0.01 / scale if low == 0 else None
        return Parameter(low / scale, high / scale, usual / scale, (1 / scale, 20 / scale), pole, reward_exponent=-1)

    @property
    def parameters(self) -> dict[str, Parameter]:
        """Every parameter, with its bounds."""
        return dict(self._table)

    @property
    def free_parameters(self) -> dict[str, Parameter]:
        return {name: each for name, each in self._table if not each.held and name not in self.fixed}

    def effective(self, parameters: Parameters, xp: Any = jnp) -> Parameters:
        """The parameters on their natural scales, after any constraint that ties one to another.

        A search holds those with a `reward_exponent` in units of the fit's own reward scale. So units whose rewards
        differ in size have their own bounds, and still share a compilation.
        """
        if REWARD_SCALE_KEY not in parameters:
            return parameters
        parameters = dict(parameters)
        scale = parameters.pop(REWARD_SCALE_KEY)
        free = self.free_parameters
        return parameters | {
            name: parameters[name] * scale**each.reward_exponent for name, each in free.items() if each.reward_exponent
        }

    def move(self, state: Values, inputs: Inputs, theta: Theta) -> Values:
        chosen = (per_row(jnp.arange(len(state)), state) == inputs["credited"]).astype(state.dtype)
        return self.update_rule.update_fits(state, chosen, inputs["reward"], theta)

    def system(self, parameters: Mapping[str, Any]) -> System:
        """This model at some parameters, as the filters in `dynairl.kernels` take it."""
        theta, (directions, nodes) = self.effective(dict(parameters)), self.directions()
        q0 = jnp.asarray(theta["q0"], jnp.result_type(*theta.values(), float))
        is_value = per_row(jnp.arange(directions.shape[1]) < len(self.arms), q0[None])

        def move(state: Values, inputs: Inputs) -> Values:
            moved = self.move(state, inputs, theta)
            return jnp.where(inputs["moves"], moved, state) if "moves" in inputs else moved

        def noise(inputs: Inputs) -> Values:
            return jnp.where(is_value & inputs.get("moves", True), theta.get("noise", 0), jnp.zeros_like(q0))

        initial, readout = jnp.where(is_value, q0, 0), partial(self.readout, theta=theta)
        likelihood = partial(self.probability, theta=theta) if self.discrete else None
        return System(initial, move, noise, readout, directions, nodes, likelihood)

    def recursion(self, parameters: Mapping[str, Any]) -> Recursion:
        return (gaussian_recursion if self.noisy else noise_free)(self.system(parameters))

    @staticmethod
    def inputs(batch: Batch) -> Inputs:
        """A batch as the filters in `dynairl.kernels` take it."""
        return batch.columns | {"start": batch.start, "scored": batch.scored}

    def by_quasi_newton(self) -> Self:
        """This model with the default search, which intervals always use."""
        same = self.method == "gradient" and self.optimizer is None
        return self if same else self.replace(method="gradient", optimizer=None, minibatch=None)

    # The protocol.

    @property
    def search(self) -> Search:
        if self.method == "em":
            return Search(
                restarts=2, iterations=50, rounds=100, tolerance=0.002, monotone=False, widest=1, pays_for_padding=True
            )
        if self.optimizer is not None:
            return Search(restarts=4, iterations=50, rounds=100, tolerance=1e-4, widest=1)
        return Search(
            restarts=self.count_default_restarts() if self.free_parameters else 1,
            iterations=8,
            rounds=50,
            tolerance=estimation.SETTLED_NATS,
            widest=8 if self.noisy else 64,
            rungs=(0,),
        )

    def settings(self) -> dict[str, Any]:
        variants = {} if self.rule else {"separate_rates": self.separate_rates, "forget_unchosen": self.forget_unchosen}
        return variants | ({} if self.optimizer is None else {"learning_rate": self.learning_rate})

    def check_options(self) -> None:
        optimizers.check_learning_rate(self.optimizer, self.learning_rate)
        for name in self.list_deferred_names(self.parameters):
            check_choice(f"a fixed or bounded parameter of {self.name}", name, self.parameters)

    def footprint(self, steps: int) -> int:
        directions, nodes = self.directions()
        count, per_step = len(self._table), 200 if self.method == "em" else 2
        return per_step * steps + 8 * count * (count + directions.size + self.noisy * nodes ** len(directions))

    def initialize(self, steps: Steps, random: np.random.Generator, count: int) -> Parameters:
        return estimation.draw_starts(self, random, count)

    def begin(self, parameters: Parameters) -> State:
        return estimation.begin(self, parameters)

    def improve(self, state: State, batch: Batch) -> tuple[State, Scalar]:
        return estimation.improve(self, state, batch)

    def settled(self, state: State) -> Bool[Array, " *fits"] | None:
        searching = self.free_parameters and self.method == "gradient" and self.optimizer is None
        return state.memory.settled() if searching else None

    def log_likelihoods(self, parameters: Parameters, batch: Batch) -> Float[Array, "step *fits"]:
        recursion = self.recursion(parameters)
        return scan_steps(recursion.step, recursion.first, self.inputs(batch), batch.length)[1]

    def log_prior(self, parameters: Parameters) -> Scalar | float:
        if self.prior is None:
            return 0.0
        point = jnp.stack([each.coordinate(parameters[name], jnp) for name, each in self.free_parameters.items()])
        return estimation.prior_terms(self, point)[0]

    def infer(self, parameters: Parameters, batch: Batch) -> Columns:
        return latents.infer(self, parameters, batch)

    def latents(self, inferred: Columns, steps: Steps) -> Columns:
        return latents.regressors(self, inferred, steps)

    def conclude(self, parameters: Parameters, engine: Engine) -> list[Estimate]:
        return estimates.conclude(self, parameters, engine)

    def scalars(self, estimate: Estimate) -> dict[str, Any]:
        return estimates.scalars(self, estimate)

    def doubts(self, estimate: Estimate) -> list[str]:
        return estimates.doubts(self, estimate)

    def count_parameters(self) -> int:
        return len(self.free_parameters)

    def true_parameters(self, given: Mapping[str, Any]) -> tuple[Parameters, dict[str, Any]]:
        """The parameters and the task's settings of a simulation, `given` ones replacing the defaults."""
        given = self.resolve_names(dict(given))
        for name in (*given, *self.list_deferred_names(self.parameters)):
            check_choice(f"a parameter or task setting of {self.name}", name, [*self.parameters, *self.task])
        fixed = self.fixed | {name: value for name, value in given.items() if name not in self.task}
        checked = self.replace(bounds=(), free=(), prior=None, fixed=fixed).fixed
        theta = {name: checked.get(name, each.usual) for name, each in self._table}
        return theta, {name: given.get(name, usual) for name, usual in self.task.items()}

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {
            "optimizer": optimizers.optimizer_record(self.optimizer),
            "rule": self.rule and self.rule.identity(),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return super().from_record(record | {"rule": record["rule"] and UnsavedRule(record["rule"])})
