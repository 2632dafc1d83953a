"""Inference and EM for one linear dynamical system."""

from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from jaxtyping import Array, ArrayLike, Float

from dynairl.fitting.protocol import Batch, Columns, Parameters, State
from dynairl.kernels import kalman
from dynairl.kernels.gaussian import Smoothed

SITES = {"gaussian": kalman.gaussian_site, "poisson": kalman.poisson_site, "bernoulli": kalman.bernoulli_site}
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_STEP_SIZES = (0.0, 1.0, 0.3)
# A share of the state's variance, which is about 1, or of an output's.
_LEAST_VARIANCE = 1e-9


def offsets(parameters: Parameters, batch: Batch) -> Float[Array, "step output"]:
    return batch.columns["inputs"] @ parameters["input_to_output"].T + parameters["offset"]


def smooth(observations: str, parameters: Parameters, batch: Batch) -> Smoothed:
    system = kalman.LinearSystem(*(parameters[name] for name in kalman.LinearSystem._fields))
    push = batch.columns["inputs"] @ parameters["input_to_state"].T
    data = kalman.Observations(
        batch.columns["outputs"], batch.columns["seen"], batch.start, push, offsets(parameters, batch)
    )
    return kalman.kalman_smoother(system, data, SITES[observations], batch.length)


def infer(observations: str, parameters: Parameters, batch: Batch) -> Columns:
    """The state's means and SDs, by the suffix of their columns, and each output as `expected` a step ahead."""
    smoothed, loading = smooth(observations, parameters, batch), parameters["loading"]
    mean = smoothed.predicted.mean @ loading.T + offsets(parameters, batch)
    variance = jnp.einsum("oi,tij,oj->to", loading, smoothed.predicted.covariance, loading)
    expected = {
        "gaussian": mean,
        "poisson": jnp.exp(mean + variance / 2),
        "bernoulli": ndtr(mean / jnp.sqrt(1 + variance)),
    }
    found = {"expected": expected[observations]}
    for suffix, belief in ("", smoothed.predicted), ("_filtered", smoothed.filtered), ("_smoothed", smoothed.smoothed):
        found |= {suffix: belief.mean, f"{suffix}_sd": jnp.sqrt(jnp.abs(jnp.diagonal(belief.covariance, 0, 1, 2)))}
    return found


def _joined(parameters: Parameters, names: tuple[str, ...], fixed: Collection[str]) -> tuple[Array, Array]:
    """Blocks of columns side by side, and which columns are free."""
    blocks = [parameters[name][:, None] if name == "offset" else parameters[name] for name in names]
    free = np.repeat([name not in fixed for name in names], [block.shape[1] for block in blocks])
    return jnp.hstack(blocks), jnp.array(free)


def _parted(parameters: Parameters, names: tuple[str, ...], matrix: Array) -> Parameters:
    ends = np.cumsum([parameters[name].size // len(matrix) for name in names])
    return {
        name: block.reshape(parameters[name].shape)
        for name, block in zip(names, jnp.split(matrix, ends[:-1], axis=1), strict=True)
    }


def _newton(curvature: Float[Array, "column column"], gradient: Float[Array, "column *rest"], free: Array) -> Array:
    """Solved in units of each column's own curvature, so that those of the data do not matter."""
    free &= curvature.diagonal() > 0
    unit = jnp.sqrt(jnp.where(free, curvature.diagonal(), 1))
    system = jnp.where(free[:, None] & free, curvature / jnp.outer(unit, unit), 0) + jnp.diag(jnp.where(free, 1e-12, 1))
    return (jnp.linalg.solve(system, (gradient.T * free / unit).T).T / unit).T


def _gram(
    regressors: Float[Array, "step column"], covariance: Float[Array, "step state state"], weight: Float[Array, " step"]
) -> Array:
    """The weighted sum of the regressors' expected outer products; the state is their first part."""
    size = covariance.shape[1]
    return ((regressors.T * weight) @ regressors).at[:size, :size].add(jnp.tensordot(weight, covariance, 1))


def _dynamics(parameters: Parameters, found: Smoothed, batch: Batch, fixed: Collection[str]) -> Parameters:
    (mean, covariance), names = found.smoothed, ("transition", "input_to_state")
    # Padding starts afresh at every step, and so has no transitions.
    goes_on, regressors = 1.0 - batch.start[1:].astype(mean.dtype), jnp.hstack([mean, batch.columns["inputs"]])[:-1]
    gram = _gram(regressors, covariance[:-1], goes_on)
    cross = (regressors.T * goes_on) @ mean[1:]
    cross = cross.at[: mean.shape[1]].add(jnp.tensordot(goes_on, found.cross_covariance[:-1], 1))
    matrix, free = _joined(parameters, names, fixed)
    matrix += _newton(gram, cross - gram @ matrix.T, free).T
    residual = _gram(mean[1:], covariance[1:], goes_on) - matrix @ cross - (matrix @ cross).T + matrix @ gram @ matrix.T
    noise = (residual + residual.T) / (2 * goes_on.sum()) + _LEAST_VARIANCE * jnp.eye(len(residual))
    return _parted(parameters, names, matrix) | {"state_noise": noise}


def _expected_log_likelihood(observations: str, output: Array, mean: Array, variance: Array) -> Array:
    """Of one output at each step, up to a constant, over a Gaussian drive."""
    if observations == "poisson":
        return output * mean - jnp.exp(mean + variance / 2)
    drives = mean + jnp.sqrt(variance + 1e-12) * jnp.asarray(_NODES, mean.dtype)[:, None]
    return jnp.asarray(_WEIGHTS / _WEIGHTS.sum(), mean.dtype) @ kalman.log_probit((2 * output - 1) * drives)


def _readout(
    observations: str, parameters: Parameters, found: Smoothed, batch: Batch, fixed: Collection[str]
) -> Parameters:
    (mean, covariance), names = found.smoothed, ("loading", "input_to_output", "offset")
    regressors, size = jnp.hstack([mean, batch.columns["inputs"], jnp.ones_like(mean[:, :1])]), mean.shape[1]
    matrix, free = _joined(parameters, names, fixed)

    def moments(weights: Array) -> tuple[Array, Array]:
        return regressors @ weights, jnp.tensordot(covariance, jnp.outer(weights[:size], weights[:size]), 2)

    def one_output(own: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        weights, output, seen = own
        if observations == "gaussian":
            gram = _gram(regressors, covariance, seen)
            weights += _newton(gram, (seen * output) @ regressors - gram @ weights, free)
            drive, variance = moments(weights)
            share = seen / jnp.maximum(seen.sum(), 1)
            varies = output.max(where=seen > 0, initial=-jnp.inf) > output.min(where=seen > 0, initial=jnp.inf)
            spread = jnp.where(varies, share @ (output - share @ output) ** 2, 1)
            return weights, share @ ((output - drive) ** 2 + variance) + _LEAST_VARIANCE * spread

        def expected(drive: Array, variance: Array) -> Array:
            return jnp.where(seen > 0, _expected_log_likelihood(observations, output, drive, variance), 0).sum()

        at, pull = jax.vjp(moments, weights)
        slopes = jax.grad(expected, (0, 1))(*at)
        # By Price's theorem, the curvature in the mean is twice the slope in the variance.
        step = _newton(_gram(regressors, covariance, 1e-9 * seen - 2 * slopes[1]), pull(slopes)[0], free)
        trials = weights + jnp.array(_STEP_SIZES)[:, None] * step
        best = jnp.nanargmax(jax.lax.map(lambda trial: expected(*moments(trial)), trials))
        return trials[best], jnp.ones((), mean.dtype)

    outputs, seen = batch.columns["outputs"].T, batch.columns["seen"].T.astype(mean.dtype)
    matrix, noise = jax.lax.map(one_output, (matrix, outputs, seen))
    return _parted(parameters, names, matrix) | {"observation_noise": noise}


def lds_update(
    observations: str, parameters: Parameters, batch: Batch, fixed: Collection[str] = ()
) -> tuple[Parameters, Float[Array, ""]]:
    """The updated parameters, and the log-likelihood before the update."""
    found = smooth(observations, parameters, batch)
    updated = _dynamics(parameters, found, batch, fixed) | _readout(observations, parameters, found, batch, fixed)
    return updated | {name: parameters[name] for name in fixed}, found.log_likelihoods.sum()


class Momentum(NamedTuple):
    """Where the next update starts, how many in a row have gained, and the log-likelihood at the last of those."""

    ahead: Parameters
    streak: Float[ArrayLike, " *fits"]
    reached: Float[ArrayLike, " *fits"]


def accelerated_update(
    observations: str, state: State, batch: Batch, fixed: Collection[str] = ()
) -> tuple[State, Float[Array, ""]]:
    """An update from a point ahead of the parameters, by Nesterov's rule. A point that proves worse is given up.

    Plain EM crawls for hundreds of iterations wherever a noise has to grow.
    """
    old, (ahead, streak, reached) = state
    new, log_likelihood = lds_update(observations, ahead, batch, fixed)
    # An approximate E-step may lose a little even without momentum.
    kept = (log_likelihood >= reached) | (streak <= 1)
    new = jax.tree.map(lambda after, before: jnp.where(kept, after, before), new, old)
    ahead = jax.tree.map(lambda after, before: after + streak / (streak + 3) * (after - before), new, old)
    valid = jnp.isfinite(jnp.linalg.cholesky(ahead["state_noise"])).all() & (ahead["observation_noise"] > 0).all()
    ahead = jax.tree.map(lambda bold, plain: jnp.where(valid, bold, plain), ahead, new)
    reached = jnp.where(kept, log_likelihood, reached)
    return State(new, Momentum(ahead, jnp.where(kept & valid, streak + 1, 0), reached)), reached
