"""What is saved and reported of a learner's finished fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynairl.fitting.protocol import Batch, Engine, Estimate, Parameters, join, shortfall
from dynairl.kernels.gaussian import gaussian_filter
from dynairl.kernels.lanes import each_fit
from dynairl.kernels.particle import particle_filter
from dynairl.kernels.quasi_newton import Ascent
from dynairl.kernels.state_space import Inputs
from dynairl.learning import intervals
from dynairl.learning.identifiability import find_ridge_fits, find_uninformed_parameters
from dynairl.learning.parameters import REWARD_SCALE_KEY, point_of

if TYPE_CHECKING:
    from dynairl.learning.learner import Learner

_CHECK_STEPS, _CHECK_RUNS, _CHECK_PARTICLES = 4096, 4, 256
# Moment matching is expected to be off by up to about a nat in a thousand trials.
_REAL_DISAGREEMENT_NATS = 1e-3 * _CHECK_STEPS / 2


def _particle_check(model: Learner, parameters: Parameters, batch: Batch) -> Float[Array, "2 fits"]:
    """On the first steps: by how much particle filters exceed the Gaussian likelihood, and the error of that."""

    def one_fit(own: Parameters, inputs: Inputs) -> Array:
        system, inputs = model.system(own), jax.tree.map(lambda column: column[:_CHECK_STEPS], inputs)
        keys = jax.random.split(jax.random.key(0), _CHECK_RUNS)
        runs = jax.lax.map(
            lambda key: particle_filter(key, system, inputs, _CHECK_PARTICLES).log_likelihoods.sum(), keys
        )
        # The log of an unbiased estimate is too low by about half its variance.
        excess = runs.mean() + runs.var(ddof=1) / 2 - gaussian_filter(system, inputs).log_likelihoods.sum()
        return jnp.stack([excess, runs.std(ddof=1) / _CHECK_RUNS**0.5])

    return each_fit(one_fit, batch.start.shape[1:], parameters, model.inputs(batch))


def _shortfall(model: Learner, parameters: Parameters, best: Ascent, engine: Engine) -> Float[np.ndarray, " fits"]:
    """A long step can land where the likelihood is flat, so the default search runs from its own starts as well."""
    usual = model.by_quasi_newton()
    count = usual.search.restarts
    starts = join([usual.initialize(steps, np.random.default_rng(0), count) for steps in engine.steps])
    afresh = engine.refit(usual.begin(starts), np.repeat(np.arange(len(engine.steps)), count), usual)[1]
    reached = np.fmax(best.value, afresh.reshape(-1, count).max(axis=1))
    gained = reached - engine.log_likelihood - np.asarray(model.log_prior(parameters))
    return shortfall(gained, np.array([len(steps) for steps in engine.steps]) / model.steps_per_trial)


def conclude(model: Learner, parameters: Parameters, engine: Engine) -> list[Estimate]:
    """Snap to bounds; add intervals, and for a noisy learner the particle filter's check."""
    free, owners, details = model.free_parameters, np.arange(len(engine.steps)), {}
    if free:
        point = point_of(free, parameters)
        ends, other_search = np.full((2, *point.shape), np.nan), model.by_quasi_newton() is not model
        if model.intervals or model.prior is not None or other_search:
            best = intervals.settle(model, parameters, engine)
            details["covariance"] = intervals.covariances(best)
            ends = intervals.profile(model, parameters, best, engine) if model.intervals else ends
            if other_search:
                details["shortfall"] = _shortfall(model, parameters, best, engine)
                # Intervals are those of the optimum, and say nothing of a point short of it.
                ends[..., details["shortfall"] > 0] = np.nan
        is_uninformed = find_uninformed_parameters(model, parameters, engine)
        for index, (name, each) in enumerate(free.items()):
            parameters = parameters | {name: each.exact_value(point[index])}
            details[f"{name}_uninformed"] = is_uninformed[index]
            if not each.minor:
                details[f"{name}_interval"] = each.exact_value(ends[:, index])
    if {"alpha_interval", f"{model.slope}_interval"} <= details.keys():
        details["ridge"] = find_ridge_fits(model, parameters, details, engine)
        # There alpha's interval ends only because the slope has a cap.
        details["alpha_interval"][0, details["ridge"] & model.intervals] = free["alpha"].low
    if model.noisy and model.intervals:
        details["particle_check"] = engine.run(_particle_check, parameters, owners)
    if REWARD_SCALE_KEY in parameters:
        details["reward_scale"] = parameters[REWARD_SCALE_KEY]
        for name, each in free.items():
            if each.reward_exponent:
                details[f"{name}_interval"] *= details["reward_scale"] ** each.reward_exponent
    parameters = model.effective(parameters, np)
    # A cohort's archive would otherwise hold thousands of flags that are false.
    details = {name: array for name, array in details.items() if not name.endswith("_uninformed") or array.any()}
    return [
        Estimate(*({name: array[..., owner] for name, array in part.items()} for part in (parameters, details)))
        for owner in owners
    ]


def list_uninformed_names(estimate: Estimate) -> list[str]:
    """The parameters on which this fit's likelihood does not depend. Their values are those of a random start."""
    return [name for name in estimate.parameters if estimate.details.get(f"{name}_uninformed", False)]


def scalars(model: Learner, estimate: Estimate) -> dict[str, Any]:
    (parameters, details), known, found = estimate, model.parameters, {}
    uninformed_names = list_uninformed_names(estimate)
    for name in sorted(parameters, key=lambda name: list(known).index(name) if name in known else -1):
        if name not in known or not known[name].minor:
            ends = details[f"{name}_interval"].tolist() if f"{name}_interval" in details else (np.nan, np.nan)
            columns = {name: parameters[name].item(), f"{name}_low": ends[0], f"{name}_high": ends[1]}
            found |= dict.fromkeys(columns, np.nan) if name in uninformed_names else columns
    if "ridge" in details:
        found[f"alpha_{model.slope}"] = found["alpha"] * found[model.slope]
    if "particle_check" in details:
        found["particle_excess"], found["particle_error"] = details["particle_check"].tolist()
    return found


def _list_oscillating_rates(model: Learner, estimate: Estimate) -> list[str]:
    """The learning rates above `zeta`, at which the chosen value is multiplied by a negative number on each trial."""
    if model.rule is not None or model.forget_unchosen:
        return []
    parameters = estimate.parameters
    uninformed_names = list_uninformed_names(estimate)
    names = [name for name in ("alpha", "alpha_omission") if name in parameters and name not in uninformed_names]
    return [name for name in names if parameters[name] > parameters["zeta"] + 1e-6 and "zeta" not in uninformed_names]


def doubts(model: Learner, estimate: Estimate) -> list[str]:
    parameters, details = estimate
    uninformed_names = list_uninformed_names(estimate)
    reward_scale = details.get("reward_scale", 1.0)
    bounds = {
        name: np.array([each.low, each.high]) * reward_scale**each.reward_exponent
        for name, each in model.free_parameters.items()
        if not each.minor and name not in uninformed_names
    }
    undetermined = [name for name in bounds if np.allclose(details[f"{name}_interval"], bounds[name], 1e-12, 0)]
    slope, found, explained = model.slope, [], {*undetermined, *uninformed_names}
    if details.get("ridge") and not explained & {"alpha", slope}:
        found.append(f"ridge: only the product of alpha and {slope} is determined")
        explained |= {"alpha", slope}
    if undetermined:
        found.append(f"undetermined: {', '.join(undetermined)}")
    if uninformed_names:
        found.append(f"undetermined, as no data inform: {', '.join(uninformed_names)}")
    at_bound = [name for name in bounds if np.isclose(parameters[name], bounds[name], 1e-12, 0).any()]
    if bound := [name for name in at_bound if name not in explained]:
        found.append(f"at a bound: {', '.join(bound)}")
    oscillating_names = _list_oscillating_rates(model, estimate)
    if oscillating_names:
        found.append(f"values oscillate and can be negative: {' and '.join(oscillating_names)} above zeta")
    excess, error = details.get("particle_check", (0, 0))
    if abs(excess) > _REAL_DISAGREEMENT_NATS + 4 * error:
        found.append("the particle filter disagrees with the Gaussian one")
    return found
