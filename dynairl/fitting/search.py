"""Iterate many fits to convergence, dropping the hopeless and breeding from the best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from dynairl.fitting import programs
from dynairl.fitting.protocol import Search, State, join, take
from dynairl.fitting.tiles import Tiles

# Called after each round with the share of all the fits that has finished.
Tick = Callable[[float], None]

_FEWEST_RACERS = 3
# Past an objective of this size the tolerance is relative, so that more data need no more iterations.
_USUAL_NATS = 1e4
# A fit is hopeless once this many more rounds like its last would still leave it this far behind.
_PATIENCE, _MARGIN = 50, 5.0
_LARGEST_BROOD, _ROUNDS_PER_GENERATION, _BARREN_GENERATIONS = 64, 4, 2


class Status(IntEnum):
    """How a fit ended. Those before `DROPPED` can be chosen."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    OBJECTIVE_FELL = 2
    DROPPED = 3
    NOT_FINITE = 4

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass
class Fits:
    """Fits in progress on the host, each belonging to a cell of some `Tiles`."""

    state: State
    cells: Int[np.ndarray, " fits"]
    objective: Float[np.ndarray, " fits"]
    iterations: Int[np.ndarray, " fits"]
    status: Int[np.ndarray, " fits"]

    def ranks(self) -> Int[np.ndarray, " fits"]:
        """Each fit's place in its cell, from 0 for the highest objective."""
        order = np.lexsort((-self.objective, self.cells))
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(self.cells[order], self.cells[order])
        return ranks

    def leaders(self) -> Int[np.ndarray, " cell"]:
        """The best fit of each cell."""
        return np.flatnonzero(self.ranks() == 0)

    def put(self, fits: Int[np.ndarray, " some"], state: State) -> None:
        for whole, part in zip(jax.tree.leaves(self.state), jax.tree.leaves(state), strict=True):
            # What float32 only rounded, such as a fixed parameter, keeps its precision.
            old = take(whole, fits)
            whole[..., fits] = np.where(old.astype(part.dtype) == part, old, part)


def started(state: State, cells: Int[np.ndarray, " fits"]) -> Fits:
    """Fits that have yet to take a step."""
    count = len(cells)
    own = jax.tree.map(np.array, state)
    return Fits(own, cells, np.full(count, -np.inf), np.zeros(count, int), np.full(count, Status.ITERATION_LIMIT))


def _losers(
    fits: Fits, gain: Float[np.ndarray, " fits"], done: int, rungs: tuple[int, ...]
) -> Bool[np.ndarray, " fits"]:
    if done in rungs:
        survivors = np.maximum(np.bincount(fits.cells)[fits.cells] / 3 ** (rungs.index(done) + 1), _FEWEST_RACERS)
        return fits.ranks() >= survivors
    best = np.full(fits.cells.max() + 1, -np.inf)
    np.maximum.at(best, fits.cells, fits.objective)
    return (done > rungs[-1]) & (fits.objective + _PATIENCE * gain + _MARGIN < best[fits.cells])


def converge(tiles: Tiles, fits: Fits, search: Search, tick: Tick = lambda share: None) -> Fits:
    """Advance the unfinished fits in place, a round at a time, until each has a status."""
    gain = np.zeros(len(fits.cells))
    for done in range(1, search.rounds + 1):
        active = np.flatnonzero(fits.status == Status.ITERATION_LIMIT)
        if not len(active):
            break
        found: Any = tiles.map(programs.advance, take(fits.state, active), fits.cells[active])
        finite = np.isfinite(found.last)
        before = np.where(np.isfinite(fits.objective[active]), fits.objective[active], found.first)
        with np.errstate(invalid="ignore"):
            gain[active] = gained = np.where(finite, found.last - before, 0)
        rounding = 4 * np.finfo(tiles.dtype).eps * np.abs(found.last)
        tolerance = search.tolerance * np.maximum(1, np.abs(found.last) / _USUAL_NATS)
        settled = np.abs(gained) < tolerance + rounding if found.settled is None else found.settled
        fell = (search.monotone and done > 1) & (gained < -search.tolerance - 10 * rounding)
        fits.put(active, found.state)
        fits.objective[active] = np.where(finite, found.last, -np.inf)
        fits.iterations[active] += found.iterations
        for status, reached in (Status.CONVERGED, settled), (Status.OBJECTIVE_FELL, fell), (Status.NOT_FINITE, ~finite):
            fits.status[active[reached]] = status
        if search.rungs:
            running = fits.status == Status.ITERATION_LIMIT
            fits.status[running & _losers(fits, gain, done, search.rungs)] = Status.DROPPED
        tick(np.mean(fits.status != Status.ITERATION_LIMIT).item())
    return fits


def brood_size(starts: int) -> int:
    """How many perturbed copies of a best fit are tried at once."""
    return min(starts, _LARGEST_BROOD)


def refine(tiles: Tiles, fits: Fits, seeds: tuple[int, ...], tick: Tick) -> None:
    """Replace each cell's best fit by a better one bred from it, for as long as one turns up."""
    search, leaders = tiles.models[0].search, fits.leaders()
    brood = brood_size(len(fits.cells) // len(leaders))
    barren = np.where(np.isfinite(fits.objective[leaders]), 0, _BARREN_GENERATIONS)
    for generation in range(search.generations):
        cells = np.flatnonzero(barren < _BARREN_GENERATIONS)
        if not len(cells):
            break
        broods = []
        for cell in cells:
            model, random = tiles.models[cell], np.random.default_rng([generation + 1, *seeds, 1])
            broods.append(model.begin(model.perturb(take(fits.state.parameters, leaders[cell]), random, brood)))
        children = started(join(broods), np.repeat(cells, brood))
        converge(tiles, children, replace(search, rounds=_ROUNDS_PER_GENERATION, rungs=()))
        best = children.leaders()
        better = children.objective[best] > fits.objective[leaders[cells]] + 2 * search.tolerance
        heirs, parents = best[better], leaders[cells[better]]
        fits.put(parents, take(children.state, heirs))
        fits.objective[parents], fits.status[parents] = children.objective[heirs], children.status[heirs]
        fits.iterations[parents] += children.iterations[heirs]
        barren[cells] = np.where(better, 0, barren[cells] + 1)
        tick((generation + 1) / search.generations)
    if tiles.dtype is np.float64:  # Otherwise the polish follows.
        converge(tiles, fits, replace(search, rungs=()))
