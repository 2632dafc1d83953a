"""The record of a search: `sweep.csv`, `restarts.csv` and `selection.csv`."""

from typing import Any

import numpy as np

from dynairl.fitting.plan import Plan
from dynairl.fitting.protocol import Columns
from dynairl.fitting.search import Status
from dynairl.fitting.selection import Contender
from dynairl.fitting.task import FINAL, Cell, Outcome

_LABELS = np.array([status.label for status in Status], object)


def _identity(plan: Plan, pairs: list[tuple[int, int]]) -> Columns:
    """The names of the units and the values of the settings of (unit, setting) pairs."""
    names = zip(("subject", "session"), zip(*(plan.units[unit].key for unit, _ in pairs), strict=True), strict=False)
    settings = {name: [plan.grid.settings[setting][name] for _, setting in pairs] for name in plan.grid.settings[0]}
    return {name: np.array(keys, object) for name, keys in names} | {n: np.array(v) for n, v in settings.items()}


def restart_table(plan: Plan, rows: list[Cell], outcomes: dict[Cell, Outcome]) -> Columns:
    """One row per restart of each of `rows`, whose settings count in the whole grid."""
    cells = [row._replace(setting=plan.grid.model_of_setting[row.setting]) for row in rows]
    found, options = [outcomes[cell] for cell in cells], plan.options

    def each(values: Any) -> np.ndarray:
        return np.repeat(values, options.starts)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(outcome, name) for outcome in found])

    table = {name: each(column) for name, column in _identity(plan, [row[:2] for row in rows]).items()}
    if rows[0].fold != FINAL:
        table["fold"] = each([row.fold for row in rows])
    start = np.tile(np.arange(options.starts), len(rows))
    scored = {
        pair: [0 if s is None else s.totalled for s in plan.steps(Cell(pair[0], 0, pair[1]))]
        for pair in {c[::2] for c in cells}
    }
    return table | {
        "seed": np.array(options.seeds)[start // options.restarts],
        "restart": start % options.restarts,
        "status": _LABELS[joined("status")],
        "best": start == each([outcome.best for outcome in found]),
        "iterations": joined("iterations"),
        "steps": each([scored[cell[::2]][0] for cell in cells]),
        "log_posterior": joined("log_posterior"),
        "log_likelihood": joined("log_likelihood"),
        "validation_steps": each([scored[cell[::2]][1] for cell in cells]),
        "validation_log_likelihood": joined("validation"),
    }


def selection_table(plan: Plan, found: dict[int, list[Contender]], chosen: dict[int, int]) -> Columns:
    """One row per unit and size: its best setting, and the paired difference from the best of all."""
    rows = [(unit, contender) for unit, contenders in found.items() for contender in contenders]
    folds = range(plan.options.folds or 1)
    held_out = [[plan.steps(Cell(unit, 0, fold))[1] for fold in folds] for unit, _ in rows]
    return _identity(plan, [(unit, each.setting) for unit, each in rows]) | {
        "validation_steps": np.array([sum(s.totalled for s in steps if s is not None) for steps in held_out]),
        "validation_log_likelihood": np.array([each.score for _, each in rows]),
        "difference": np.array([each.difference for _, each in rows]),
        "standard_error": np.array([each.error for _, each in rows]),
        "chosen": np.array([chosen[unit] == each.setting for unit, each in rows]),
    }
