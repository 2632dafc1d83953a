"""Expand a grid of hyperparameters into the distinct models that have to be fitted."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dynairl.errors import InputError, check_choice
from dynairl.fitting.protocol import Model

MOST_SETTINGS = 100_000


def check_grid(model: Model, grid: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """A grid as lists of values that the model accepts."""
    if not isinstance(grid, Mapping | None):
        raise InputError(f"grid must be a dictionary of lists, by setting, not {grid!r}")
    checked = {}
    for name, given in (grid or {}).items():
        check_choice(f"a swept setting of {model.name}", name, model.settings())
        values: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        checked[name] = [value.item() if getattr(value, "size", None) == 1 else value for value in values]
    if (count := math.prod(map(len, checked.values()))) > MOST_SETTINGS:
        raise InputError(f"the grid has {count:,} settings, over the limit of {MOST_SETTINGS:,}")
    for name, values in checked.items():
        checked[name] = [model.replace(**{name: value}).settings()[name] for value in values]
        if not values or len(set(checked[name])) < len(values):
            raise InputError(f"the grid must list different values of {name}, not {values}")
    return checked


@dataclass(frozen=True)
class Grid:
    """Every combination of settings. Those that must give the same fit share one entry of `models`."""

    settings: list[dict[str, Any]]
    model_of_setting: list[int]
    models: list[Model]


def expand(model: Model, grid: dict[str, list[Any]]) -> Grid:
    settings, places, models, index = [], [], [], {}
    for values in itertools.product(*grid.values()):
        variant = model.replace(**dict(zip(grid, values, strict=True))) if grid else model
        canonical = variant.canonical()
        settings.append(variant.settings())
        places.append(index.setdefault(tuple(canonical.settings().values()), len(models)))
        if places[-1] == len(models):
            models.append(canonical)
    return Grid(settings, places, models)
