"""Three ways to improve a learner's parameters: quasi-Newton, an optax optimiser, and EM."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from dynairl import optimizers
from dynairl.fitting.protocol import Batch, Parameters, State
from dynairl.kernels import quasi_newton
from dynairl.kernels.gaussian import expected_log_joint, gaussian_smoother
from dynairl.kernels.lanes import each_fit, per_row, total
from dynairl.kernels.quasi_newton import Ascent, Scalar
from dynairl.kernels.small_matrices import Matrix, Vector, diagonal_matrix
from dynairl.kernels.state_space import Inputs, Recursion, score
from dynairl.learning.parameters import point_of, values_at

if TYPE_CHECKING:
    from dynairl.learning.learner import Learner

SETTLED_NATS = 1e-6
_EM_STEP_SIZES = (0.0, 1.0, 0.3, 0.05)


def limits(model: Learner, fits: int) -> Float[np.ndarray, "2 parameter fits"]:
    """The bounds of the free coordinates."""
    ends = np.array([each.coordinate([each.low, each.high]) for each in model.free_parameters.values()])
    return np.repeat(ends.T[..., None], fits, axis=2)


def begin_ascent(point: Any, low: Any, high: Any, tolerance: float = SETTLED_NATS) -> Ascent:
    point, one = np.clip(point, low, high), np.ones(point.shape[1:])
    curvature = np.zeros((len(point), *point.shape))
    return Ascent._make(
        [point, -np.inf * one, 0 * point, curvature, one, point, np.inf * one, low, high, tolerance * one]
    )


def draw_starts(model: Learner, rng: np.random.Generator, count: int) -> Parameters:
    """Random starts, and then the model's targeted ones, which take at most half of `count`."""
    starts = {name: np.full(count, model.fixed.get(name, each.usual)) for name, each in model.parameters.items()}
    free = model.free_parameters
    targeted_starts = model.list_targeted_starts()[: count // 2]
    # A Latin hypercube: each parameter's starts are spread over its whole range.
    random_count = count - len(targeted_starts)
    strata = rng.permuted(np.tile(np.arange(random_count), (len(free), 1)), axis=1)
    shares = (strata + rng.uniform(0.25, 0.75, strata.shape)) / random_count
    shares = np.pad(shares, ((0, 0), (0, len(targeted_starts))), constant_values=0.5)
    for (name, parameter), share in zip(free.items(), shares, strict=True):
        low, high = parameter.start_range()
        starts[name] = parameter.value(low + share * (high - low), np)
        for index, targeted_start in enumerate(targeted_starts, random_count):
            if name in targeted_start:
                starts[name][index] = np.clip(targeted_start[name], parameter.low, parameter.high)
    return starts


def begin(model: Learner, parameters: Parameters) -> State:
    if not model.free_parameters:
        return State(parameters)
    point = point_of(model.free_parameters, parameters)
    low, high = limits(model, point.shape[-1])
    if model.method == "em":
        return State(parameters, (point, low, high))
    if model.optimizer is None:
        return State(parameters, begin_ascent(point, low, high))
    one = np.ones(point.shape[-1])
    optimizer_state = optimizers.fresh_memory(model.optimizer, point, model.learning_rate)
    return State(parameters, (point, low, high, optimizer_state, one, -np.inf * one))


def prior_terms(model: Learner, point: Vector) -> tuple[Scalar, Vector, Matrix]:
    """The log-density of the pooled prior up to a constant, its gradient and its curvature."""
    mean, spread = 0.0, jnp.inf
    if model.prior is not None:
        mean, spread = (per_row(jnp.asarray(part, point.dtype), point) for part in model.prior)
    precision = jnp.broadcast_to(1 / spread**2, point.shape)
    return -0.5 * total(precision * (point - mean) ** 2), precision * (mean - point), diagonal_matrix(precision)


def _scored(
    model: Learner, parameters: Parameters, point: Vector, inputs: Inputs, length: Array | None
) -> tuple[Any, ...]:
    """The log-likelihood at a point, its gradient and its summed outer products."""
    free = model.free_parameters

    def stacked(at: Vector) -> Vector:
        return jnp.stack(list(values_at(free, at).values()))

    def recursion(values: Vector) -> Recursion:
        return model.recursion(parameters | dict(zip(free, values, strict=True)))

    values, slopes = jax.jvp(stacked, (point,), (jnp.ones_like(point),))
    value, gradient, information = score(recursion, values, inputs, length)
    return value, gradient * slopes, information * slopes * slopes[:, None]


def _quasi_newton(model: Learner, state: State, batch: Batch) -> tuple[Vector, PyTree, Scalar]:
    found = _scored(model, state.parameters, state.memory.trial, model.inputs(batch), batch.length)
    ascent = quasi_newton.advance(state.memory, *map(jnp.add, found, prior_terms(model, state.memory.trial)))
    return ascent.point, ascent, ascent.value


def _minibatch(inputs: Inputs, index: Array, count: Array) -> tuple[Inputs, Array]:
    """Every `count`th sequence, moved to the front, and how many steps those have."""
    wanted = (_sequence(inputs) % count == index) & (jnp.arange(len(inputs["start"])) <= _last_scored(inputs))
    order = jnp.nonzero(wanted, size=len(wanted))[0]
    return jax.tree.map(lambda column: column[order], inputs), wanted.sum(dtype=jnp.int32)


def _sequence(inputs: Inputs) -> Array:
    return jnp.cumsum(inputs["start"]) - 1


def _last_scored(inputs: Inputs) -> Array:
    return len(inputs["scored"]) - 1 - jnp.argmax(inputs["scored"][::-1])


def _optax_epoch(
    model: Learner, parameters: Parameters, memory: PyTree, inputs: Inputs, learning_rate: Array
) -> tuple[Vector, PyTree, Scalar]:
    """One pass of one fit over its minibatches. A pass that ends lower is undone, and later steps are shortened."""
    point, low, high, state, scale, best = memory
    count = -(-(_sequence(inputs)[_last_scored(inputs)] + 1) // model.minibatch) if model.minibatch else jnp.int32(1)

    def objective(some: Inputs, length: Array, weight: Array | int) -> Any:
        # Outside the bounds, where a line search may look, the objective falls away from its value at them.
        @jax.custom_jvp
        def log_likelihood(at: Vector) -> Scalar:
            return _scored(model, parameters, at, some, length)[0]

        @log_likelihood.defjvp
        def _(primals: tuple[Vector], tangents: tuple[Vector]) -> tuple[Scalar, Scalar]:
            value, gradient, _ = _scored(model, parameters, primals[0], some, length)
            return value, gradient @ tangents[0]

        def penalised(at: Vector) -> Scalar:
            inside = jnp.where(at < low, low, jnp.where(at > high, high, at))
            return weight * log_likelihood(inside) + prior_terms(model, inside)[0] - jnp.sum((at - inside) ** 2)

        return penalised

    def step(index: Array, carry: tuple[Vector, PyTree]) -> tuple[Vector, PyTree]:
        on_some = objective(*_minibatch(inputs, index, count), count)
        return optimizers.ascend(on_some, *carry, model.optimizer, learning_rate, scale)[:2]

    moved, state = lax.fori_loop(0, count, step, (point, state))
    reached = objective(inputs, _last_scored(inputs) + 1, 1)(moved)
    # Momentum may overshoot a little without harm; only the best point is reported.
    scale = jnp.where(reached >= best, jnp.minimum(1, 1.1 * scale), 0.7 * scale)
    point, best = jnp.where(reached >= best, moved, point), jnp.fmax(reached, best)
    return jnp.clip(point, low, high), (point, low, high, state, scale, best), best


def _em_update(model: Learner, parameters: Parameters, memory: PyTree, inputs: Inputs) -> tuple[Vector, PyTree, Scalar]:
    """One fit's E-step by the Gaussian smoother, and a Newton step on the expected log-density."""
    point, low, high = memory
    real = jnp.arange(len(inputs["start"])) <= _last_scored(inputs)

    def system(at: Vector) -> Any:
        return model.system(parameters | values_at(model.free_parameters, at))

    def expected(at: Vector) -> Scalar:
        return jnp.where(real, expected_log_joint(system(at), smoothed, inputs), 0).sum() + prior_terms(model, at)[0]

    smoothed = gaussian_smoother(system(point), inputs, _last_scored(inputs) + 1)
    hessian, gradient = jax.jacfwd(lambda at: (jax.grad(expected)(at),) * 2, has_aux=True)(point)
    scales, axes = jnp.linalg.eigh(-hessian)
    step = quasi_newton.bounded_step(point, gradient, axes * (jnp.abs(scales) + 1e-6) @ axes.T, low, high) - point
    trials = point + jnp.array(_EM_STEP_SIZES)[:, None] * step
    moved = trials[jnp.nanargmax(lax.map(expected, trials))]
    return moved, (moved, low, high), smoothed.log_likelihoods.sum() + prior_terms(model, point)[0]


def improve(model: Learner, state: State, batch: Batch) -> tuple[State, Scalar]:
    parameters, inputs, fits = state.parameters, model.inputs(batch), batch.start.shape[1:]
    if not model.free_parameters:
        return state, model.log_likelihoods(parameters, batch).sum(axis=0)
    if model.method == "em":
        point, memory, objective = each_fit(partial(_em_update, model), fits, parameters, state.memory, inputs)
    elif model.optimizer is None:
        point, memory, objective = _quasi_newton(model, state, batch)
    else:
        rates = jnp.broadcast_to(model.learning_rate, fits)
        epoch = partial(_optax_epoch, model)
        point, memory, objective = each_fit(epoch, fits, parameters, state.memory, inputs, rates)
    return State(parameters | values_at(model.free_parameters, point), memory), objective
