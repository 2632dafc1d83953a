"""Simulate, refit, and compare with the truth."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dynairl.analysis import recovery as targets
from dynairl.api import catalog
from dynairl.api.fitting import Folder, fit, opened
from dynairl.api.output_directory import claim_study_directory
from dynairl.api.results import Fit
from dynairl.data import limits
from dynairl.errors import check_count
from dynairl.fitting.protocol import Model
from dynairl.fitting.selection import choose, contenders

_HELD_OUT = 0.3
_TABLE_NAMES = ("recovery", "coverage", "confusion")


class _Truth(NamedTuple):
    """What one run is simulated from."""

    model: Model
    given: dict[str, Any]
    lengths: list[int]
    # Equal for runs that one model can refit: it settles its other fields for each unit anew.
    setting: str = ""


def _truths(source: Model | Fit, steps: int | None, sessions: int, given: Mapping[str, Any]) -> list[_Truth]:
    if isinstance(source, Model):
        return [_Truth(source, dict(given), [steps or source.usual_steps] * sessions)]
    return [
        _Truth(
            view.model,
            view.model.generating(view.estimate) | dict(given),
            [steps] * sessions if steps else view.fit.lengths.tolist(),
            repr([view.fit.settings, *(getattr(view.model, name) for name in view.model.encoding_fields)]),
        )
        for view in source.findings.views
    ]


def _simulated(truths: Mapping[int, _Truth], label: int, random: np.random.Generator) -> pd.DataFrame:
    """Each run as a subject named after `label` and its number."""
    tables = [
        pd.DataFrame(model.simulate(given, lengths, random)).assign(subject=f"{label} {run}")
        for run, (model, given, lengths, _) in truths.items()
    ]
    return pd.concat(tables, ignore_index=True)


def _estimates(
    model: Model, truths: Mapping[int, _Truth], table: pd.DataFrame, options: dict[str, Any]
) -> list[pd.DataFrame]:
    views = fit(model, catalog.read_simulated(model, table), **options).findings.views
    runs = [int(view.fit.key[0].split()[1]) for view in views]
    return [
        targets.beside_truth(view.model, truths[run].given, view.estimate).assign(run=run)
        for run, view in zip(runs, views, strict=True)
    ]


def _confusion(models: Mapping[str, Model], tables: list[pd.DataFrame], options: dict[str, Any]) -> pd.DataFrame:
    """How often each model is chosen for the runs of each, which `tables` hold in the same order."""
    pairs = pd.MultiIndex.from_product([list(models)] * 2, names=["true", "chosen"]).to_frame(index=False)
    if len(models) == 1:
        return pairs.assign(share=0.0).head(0)
    quick = [model.replace(intervals=False) if hasattr(model, "intervals") else model for model in models.values()]
    wins = np.zeros((len(models), len(models)))
    data = catalog.read_simulated(quick[0], pd.concat(tables, ignore_index=True))
    fits = [fit(model, data, test=_HELD_OUT, **options).findings.result.units for model in quick]
    for units in zip(*fits, strict=True):
        if all(unit.test_steps for unit in units):
            blocks, sizes = np.array([unit.test_blocks for unit in units]), [unit.free_parameters for unit in units]
            wins[int(units[0].key[0].split()[0]), choose(contenders(blocks, sizes)) or 0] += 1
    return pairs.assign(share=wins.ravel() / tables[0]["subject"].nunique())


def _run_study(
    known: list[_Truth],
    runs: int,
    parameters: Mapping[str, Any] | None,
    rivals: Mapping[str, Model] | bool,
    random: np.random.Generator,
    options: dict[str, Any],
) -> targets.Recovery:
    by_setting: dict[str, dict[int, _Truth]] = {}
    for run, truth in zip(range(runs), cycle(known), strict=False):
        by_setting.setdefault(truth.setting, {})[run] = truth
    groups = sorted(by_setting.values(), key=len, reverse=True)
    refitted = [next(iter(group.values())).model for group in groups]
    tables = [_simulated(g, 0, random) for g in groups]
    parts = [part for own in zip(refitted, groups, tables, strict=True) for part in _estimates(*own, options)]
    found = pd.concat(parts).sort_values("run", kind="stable", ignore_index=True)

    model, tables = refitted[0], tables[:1]
    models = targets.rivals(model) if rivals is True else {model.name: model, **(rivals or {})}
    task = {name: value for name, value in (parameters or {}).items() if name in model.task}
    for label, rival in enumerate(list(models.values())[1:], 1):
        truths = {run: _Truth(rival, task, truth.lengths) for run, truth in groups[0].items()}
        tables.append(_simulated(truths, label, random))
    return targets.Recovery(next(iter(models)), found, targets.coverage(found), _confusion(models, tables, options))


def recover(
    source: Model | Fit | Folder,
    runs: int = 20,
    *,
    steps: int | None = None,
    sessions: int = 1,
    parameters: Mapping[str, Any] | None = None,
    rivals: Mapping[str, Model] | bool = True,
    seed: int = 0,
    out: Folder | None = None,
    overwrite: bool = False,
    **options: Any,
) -> targets.Recovery:
    """Simulate `runs` data sets, refit them, and compare with the truth.

    Args:
        source: A model, simulated at its defaults; or a fit, whose units' settings, parameters and lengths the
            runs take in turn.
        runs: How many data sets each model generates.
        steps: The length of each session, in place of the model's or the fit's.
        sessions: How many such sessions each run has.
        parameters: True values, and settings of the task, by name.
        rivals: Other models by name, for a confusion matrix. By default the nearest neighbours; False for none.
            Of a swept fit, the matrix covers the runs at the most common setting.
        seed: The seed of the simulations.
        out: A folder for the tables and `report.html`.
        overwrite: Allow `out` to hold earlier results.
        **options: Passed to `fit`, such as `restarts` and `device`.
    """
    for name, count in ("runs", runs), ("sessions", sessions), ("steps", 1 if steps is None else steps):
        check_count(name, count, 1, limits.ROWS)
    check_count("seed", seed, 0, 2**63 - 1)
    source = source if isinstance(source, Model) else opened(source)
    known, random = _truths(source, steps, sessions, parameters or {}), np.random.default_rng(seed)
    limits.check_rows(3 * runs * max(sum(truth.lengths) for truth in known), "this study")
    with claim_study_directory(out, _TABLE_NAMES, overwrite, source.input_paths) as write_study:
        study = _run_study(known, runs, parameters, rivals, random, options)
        write_study({name: getattr(study, name) for name in _TABLE_NAMES}, lambda: catalog.pages().recovery_page(study))
    return study
