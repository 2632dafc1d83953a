"""Apply finished fits to steps, in float64 on the CPU."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from dynairl.data.steps import Steps
from dynairl.fitting import hardware, programs
from dynairl.fitting.plan import length_classes
from dynairl.fitting.protocol import Columns, Model, Parameters, stack
from dynairl.fitting.splits import Unit, in_blocks
from dynairl.fitting.tiles import Demand, Tiles, choose_shape

Fitted = tuple[Model, Parameters]
_FITS_AT_ONCE = 256


def _each(
    fits: Sequence[Fitted], units: Sequence[Unit], steps: list[Steps], run: Callable[..., Any], restarts: int
) -> list[Any]:
    """Run `run(tiles, parameters, cells)` on groups of like fits, and put its results back in order."""
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, longest in enumerate(length_classes([len(unit.steps) for unit in units])):
        groups[id(fits[index][0]), longest].append(index)
    results = {}
    for (_, longest), group in groups.items():
        model = fits[group[0]][0]
        side_by_side = restarts * (1 if model.search.shared_data else len(group))
        shape = choose_shape(model, steps[group[0]], Demand(side_by_side, longest), hardware.cpu())
        for begin in range(0, len(group), _FITS_AT_ONCE):
            some = group[begin : begin + _FITS_AT_ONCE]
            tiles = Tiles([model] * len(some), [steps[index] for index in some], shape)
            found = run(tiles, stack([fits[index][1] for index in some]), np.arange(len(some)))
            results.update(zip(some, found, strict=True))
    return [results[index] for index in range(len(fits))]


def block_scores(
    fits: Sequence[Fitted], units: Sequence[Unit], test: bool, restarts: int = 1
) -> list[Float[np.ndarray, " block"]]:
    """The log-likelihood in each block of the units' test steps, or else of their training steps.

    `restarts` is that of the search that found the fits, whose compilation is then used again.
    """
    steps = [in_blocks(unit.steps, unit.test) if test else in_blocks(unit.training, True) for unit in units]
    return _each(fits, units, steps, lambda tiles, *arguments: tiles.map(programs.evaluate, *arguments)[0].T, restarts)


def latents(fits: Sequence[Fitted], units: Sequence[Unit]) -> list[Columns]:
    """The latents of all of each unit's steps."""
    found = _each(fits, units, [unit.steps for unit in units], Tiles.infer, 1)
    return [model.latents(each, unit.steps) for (model, _), each, unit in zip(fits, found, units, strict=True)]
