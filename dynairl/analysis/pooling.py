"""Partial pooling of a learner's units by empirical Bayes, and differences between groups of subjects."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from dynairl.errors import InputError
from dynairl.fitting.driver import Execution, run_job
from dynairl.fitting.job import Job
from dynairl.fitting.result import Result
from dynairl.learning.estimates import list_uninformed_names
from dynairl.learning.learner import Learner
from dynairl.learning.parameters import point_of
from dynairl.learning.trial_steps import compute_reward_scale

_MOST_ROUNDS, _FEWEST_UNITS, _LEAST_SPREAD, _SETTLED = 30, 3, 0.02, 0.02


def _learner(model: Any, purpose: str) -> Learner:
    if not isinstance(model, Learner) or not model.free_parameters:
        raise InputError(f"{purpose} needs a Q model with free parameters, not {model.name}")
    return model


def pooled(job: Job, execution: Execution) -> Job:
    """The job with a Gaussian prior on its model's coordinates, estimated from all units' training data.

    This is EM over units, each unit's posterior being taken as a Gaussian at its mode.
    """
    model = _learner(job.model, "pooling")
    if job.grid:
        raise InputError("pooling needs a single setting, not a sweep")
    if len(job.units) < _FEWEST_UNITS:
        raise InputError(
            f"pooling needs at least {_FEWEST_UNITS} units, but per={job.options.per!r} gives {len(job.units)}"
        )
    # The prior is on coordinates, which must mean the same in every unit.
    model = model.replace(reward_scale=max(compute_reward_scale(unit.training) for unit in job.units))
    free, quick = model.free_parameters, model.by_quasi_newton().replace(intervals=False)
    prior = np.array([[np.mean(each.start_range()) for each in free.values()], np.full(len(free), 2.0)])
    options = replace(job.options, restarts=min(job.options.restarts, 2))
    for _ in range(_MOST_ROUNDS):
        result = run_job(
            replace(job, model=quick.replace(prior=prior), options=options), replace(execution, progress=False)
        )
        assert result is not None
        estimates = [unit.estimate for unit in result.units if unit.estimate is not None]
        points = np.array([point_of(free, estimate.parameters) for estimate in estimates])
        within = np.mean([estimate.details["covariance"].diagonal() for estimate in estimates], axis=0)
        old = prior
        prior = np.array([points.mean(axis=0), np.maximum(np.sqrt(points.var(axis=0) + within), _LEAST_SPREAD)])
        if np.all(np.abs(prior - old) < _SETTLED * prior[1]):
            break
    return replace(job, model=model.replace(prior=prior))


def group_differences(result: Result, groups: Mapping[Any, Any]) -> pd.DataFrame:
    """Welch's test of each parameter between each two groups, on the search's scale, with one value per subject."""
    from scipy.stats import ttest_ind_from_stats

    model, group_of = _learner(result.model, "comparing groups"), {str(s): str(group) for s, group in groups.items()}
    estimates = [(unit.key[0], unit.estimate) for unit in result.units if unit.estimate]
    reward_scales = [float(estimate.details.get("reward_scale", model.reward_scale)) for _, estimate in estimates]
    model = model.replace(reward_scale=max(reward_scales, default=1.0))
    fitted = [
        (subject, estimate.parameters | dict.fromkeys(list_uninformed_names(estimate), np.nan))
        for subject, estimate in estimates
    ]
    if absent := [subject for subject, _ in fitted if subject not in group_of]:
        raise InputError(f"subject {absent[0]!r} is in no group")
    values = pd.DataFrame([{name: float(value) for name, value in own.items()} for _, own in fitted])
    # After a sweep, only those that every unit has.
    shared = [name for name in values if all(name in own for _, own in fitted)]
    free = {name: each for name, each in model.free_parameters.items() if not each.minor and name in shared}
    points = pd.DataFrame({name: each.coordinate(values[name]) for name, each in free.items()})
    scales: dict[str, Any] = {name: each.value for name, each in free.items()}
    if {"alpha", model.slope} <= free.keys():
        points[f"alpha_{model.slope}"] = np.log(values["alpha"] * values[model.slope] + 1e-6)
        scales[f"alpha_{model.slope}"] = lambda mean, xp: xp.exp(mean)
    subjects = points.groupby(np.array([subject for subject, _ in fitted], object)).mean()
    members, rows = {str(group): own for group, own in subjects.groupby(subjects.index.map(group_of))}, []
    if len(members) < 2 or min(map(len, members.values())) < 2:
        raise InputError(
            "comparing groups needs at least two, each of at least two subjects; these have "
            f"{[len(own) for own in members.values()]}"
        )
    for first, second in combinations(members, 2):
        for name, to_value in scales.items():
            own = members[first][name].dropna(), members[second][name].dropna()
            centres, t, p = [to_value(group.mean(), np) for group in own], np.nan, np.nan
            if subjects[name].std() > 1e-9 and min(map(len, own)) > 1:  # All at one bound, there is nothing to test.
                moments = [each for group in own for each in (group.mean(), group.std() + 1e-12, len(group))]
                t, p = ttest_ind_from_stats(*moments, equal_var=False)
            rows.append((name, first, second, *map(len, own), *centres, centres[0] - centres[1], t, p))
    compared = "parameter", "group", "other", "subjects", "other_subjects"
    names = *compared, "centre", "other_centre", "difference", "t", "p_value"
    return pd.DataFrame(rows, columns=names)
