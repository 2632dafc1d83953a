"""Rank fits of the same data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dynairl.errors import InputError
from dynairl.fitting.result import Result
from dynairl.fitting.selection import paired


def _have_same_training_steps(results: Mapping[str, Result]) -> bool:
    hashes = {result.source.get("training") for result in results.values()}
    step_counts = {sum(unit.steps for unit in result.units) for result in results.values()}
    return len(hashes - {None}) <= 1 and len(step_counts) == 1


def _check_alike(results: Mapping[str, Result]) -> None:
    (first_name, first), *others = results.items()
    has_observation_hashes = all("observations" in result.source for result in results.values())
    data_key, split_key = ("observations", "held_out") if has_observation_hashes else ("hash", "split")
    aspects = {
        "kinds of observation or bin widths": lambda result: result.model.observes,
        "data": lambda result: result.source[data_key],
        "scored steps or test blocks": lambda result: result.source[split_key],
        "numbers of scored steps": lambda result: sum(unit.test_steps for unit in result.units),
    }
    for name, result in others:
        for aspect, of in aspects.items():
            if of(result) != of(first):
                quoted = "" if aspect.startswith(("data", "scored")) else f" ({of(first)}; {of(result)})"
                raise InputError(f"cannot compare {first_name} with {name}: they have different {aspect}{quoted}")
    if not any(unit.test_steps for unit in first.units) and not _have_same_training_steps(results):
        raise InputError(
            f"cannot compare {', '.join(results)}: they have different scored steps. Fit them with a test block that "
            "all of them score"
        )


def _held_out(result: Result, level: int | None) -> np.ndarray:
    """The test scores by block or, if a `level` is given, totalled over the units whose keys agree that far."""
    tested = [unit for unit in result.units if unit.test_steps]
    if level is None:
        return np.concatenate([np.zeros(0), *(unit.test_blocks for unit in tested)])
    groups = pd.factorize(np.array([repr(unit.key[:level]) for unit in tested]))[0]
    return np.bincount(groups, [unit.test_log_likelihood for unit in tested])


def compare_results(results: Mapping[str, Result]) -> pd.DataFrame:
    """One row per fit and baseline, best first: by held-out score if there is one, else by BIC."""
    if not results:
        raise InputError("there is no fit to compare")
    _check_alike(results)
    pers = {result.options.per for result in results.values()}
    has_same_units = len({tuple(unit.key for unit in result.units) for result in results.values()}) == 1
    level = None if has_same_units else 0 if "all" in pers else 1
    rows, blocks = [], {name: _held_out(result, level) for name, result in results.items()}
    best = max(blocks, key=lambda name: blocks[name].sum())
    tested = sum(unit.test_steps for unit in results[best].units)
    for name, result in results.items():
        units = [unit for unit in result.units if unit.steps]
        likelihood, count = sum(unit.log_likelihood for unit in units), sum(unit.free_parameters for unit in units)
        # The criteria assume a maximum of the likelihood itself, which a fit under a prior is not.
        plain = all(unit.log_posterior == unit.log_likelihood for unit in units) or np.nan
        price = sum(unit.free_parameters * np.log(unit.steps) for unit in units)
        held_out = (blocks[name].sum(), *paired(blocks[name], blocks[best])) if tested else (np.nan,) * 3
        rows.append(
            (
                name,
                result.model.name,
                *held_out,
                likelihood,
                count,
                plain * (2 * count - 2 * likelihood),
                plain * (price - 2 * likelihood),
            )
        )
    baselines = pd.DataFrame(results[best].tables.get("baselines", {}))
    for name, own in baselines.groupby("baseline", sort=False) if len(baselines) else ():
        error = np.linalg.norm(own["standard_error"].dropna())
        held_out = (own["test_log_likelihood"].sum(), -own["test_advantage"].sum(), error) if tested else (np.nan,) * 3
        rows.append((name, "baseline", *held_out, own["log_likelihood"].sum(), np.nan, np.nan, np.nan))
    scores = "test_log_likelihood", "difference", "standard_error", "log_likelihood"
    names = "fit", "model", *scores, "free_parameters", "aic", "bic"
    table = pd.DataFrame(rows, columns=names).astype({"free_parameters": "Int64"})
    if not _have_same_training_steps(results):
        table[["log_likelihood", "aic", "bic"]] = np.nan
    table.insert(3, "nats_per_test_step", table["test_log_likelihood"] / (tested or np.nan))
    return table.sort_values(
        ["test_log_likelihood", "bic", "log_likelihood"], ascending=[False, True, False], ignore_index=True
    )
