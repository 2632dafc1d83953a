"""The unit of work that a thread or a cluster worker runs, and that a checkpoint saves."""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from dynairl.data.steps import Steps
from dynairl.fitting import hardware, programs
from dynairl.fitting.protocol import Columns, Estimate, Model, Parameters, State, join, take
from dynairl.fitting.search import Fits, Status, Tick, converge, refine, started
from dynairl.fitting.tiles import Demand, Shape, Tiles, choose_shape

FINAL = -1
# Settings differ by whole nats, so the fits that only choose among them may stop sooner.
_SELECTION_TOLERANCE, _SELECTION_ROUNDS = 2, 25
_POLISH_TOLERANCE, _POLISH_ROUNDS = 0.002, 30


class Cell(NamedTuple):
    """All the restarts of one unit under one setting, on one fold or, if `FINAL`, on all its training steps."""

    unit: int
    setting: int
    fold: int


class Outcome(NamedTuple):
    """A cell's restarts. Its best one has held-out `blocks` in a fold, and an `estimate` in a final fit."""

    status: Int[np.ndarray, " start"]
    iterations: Int[np.ndarray, " start"]
    log_likelihood: Float[np.ndarray, " start"]
    log_posterior: Float[np.ndarray, " start"]
    validation: Float[np.ndarray, " start"]
    best: int
    blocks: Float[np.ndarray, " block"]
    estimate: Estimate | None


@dataclass(frozen=True)
class Task:
    """Cells that share a compilation, with all that is needed to fit them.

    `demand` is that of the whole group from which the task was cut, so that how it was cut changes no result.
    """

    cells: list[Cell]
    models: list[Model]
    training: list[Steps]
    validation: list[Steps] | None
    seeds: tuple[int, ...]
    restarts: int
    demand: Demand
    longest_scored: int
    device: str

    def wants_gpu(self) -> bool:
        return self.device == "gpu" or (self.device == "auto" and self.demand.fits >= self.models[0].search.gpu_fits)


@dataclass(frozen=True)
class _Engine:
    searching: Tiles
    precise: Tiles
    scoring: Tiles
    log_likelihood: Float[np.ndarray, " fits"]

    @property
    def steps(self) -> list[Steps]:
        return self.precise.steps

    def refit(
        self, state: State, owners: Int[np.ndarray, " fits"], model: Model
    ) -> tuple[State, Float[np.ndarray, " fits"]]:
        tiles = self.searching
        if model is not tiles.models[0]:
            tiles = replace(tiles, models=[model] * len(self.steps))
        fits = converge(tiles, started(state, owners), replace(model.search, rungs=()))
        return fits.state, fits.objective

    def run(self, program: programs.Program, per_fit: Any, owners: Int[np.ndarray, " fits"]) -> Any:
        demand = Demand(len(owners), self.precise.shape.capacity)
        shape = choose_shape(self.precise.models[0], self.steps[0], demand, hardware.cpu())
        return replace(self.precise, shape=shape).map(program, per_fit, owners)

    def infer(self, parameters: Parameters, owners: Int[np.ndarray, " fits"]) -> list[Columns]:
        return self.precise.infer(parameters, owners)

    def compute_log_likelihoods(
        self, parameters: Parameters, owners: Int[np.ndarray, " fits"]
    ) -> Float[np.ndarray, " fits"]:
        return self.scoring.map(programs.evaluate, parameters, owners)[0].sum(axis=0)


def _starts(task: Task) -> State:
    """Starting points depend on the data and the seed alone: every setting of a sweep gets the same ones."""
    model = task.models[0]
    drawn = {
        key: join([model.initialize(steps, np.random.default_rng(seed), task.restarts) for seed in task.seeds])
        for key, steps in {id(steps): steps for steps in task.training}.items()
    }
    # An optimiser's first state may depend on its learning rate, which cells can differ in.
    cells = zip(task.models, task.training, strict=True)
    runs = [list(run) for _, run in groupby(cells, lambda cell: getattr(cell[0], "learning_rate", None))]
    return join([run[0][0].begin(join([drawn[id(steps)] for _, steps in run])) for run in runs])


def _polish(tiles: Tiles, fits: Fits) -> None:
    """Take each cell's best fit further than float32 can."""
    search, best = tiles.models[0].search, fits.leaders()
    polished = started(take(fits.state, best), fits.cells[best])
    converge(
        tiles,
        polished,
        replace(search, tolerance=search.tolerance * _POLISH_TOLERANCE, rounds=_POLISH_ROUNDS, rungs=()),
    )
    # Short of that stricter tolerance, the usual one is enough.
    converge(tiles, polished, replace(search, rungs=()))
    fits.put(best, polished.state)
    fits.iterations[best] += polished.iterations
    fits.status[best] = polished.status


def _conclude(
    task: Task, parameters: Parameters, likelihood: np.ndarray, shapes: tuple[Shape, Shape, Shape]
) -> list[Estimate | None]:
    """The estimate of each cell that has a finite best fit."""
    model, found = task.models[0], np.flatnonzero(np.isfinite(likelihood)).tolist()
    kept = [task.models[cell] for cell in found], [task.training[cell] for cell in found]
    searching = Tiles(*kept, shapes[0], model.search.dtype)
    engine = _Engine(searching, Tiles(*kept, shapes[1]), Tiles(*kept, shapes[2]), likelihood[found])
    concluded = dict(zip(found, model.conclude(take(parameters, found), engine), strict=True)) if found else {}
    return [concluded.get(cell) for cell in range(len(task.cells))]


def run_task(task: Task, gpu: Any = None, tick: Tick = lambda share: None) -> dict[Cell, Outcome]:
    """Fit a task's cells. The search runs on `gpu`, if one is given."""
    model, count, starts = task.models[0], len(task.cells), task.restarts * len(task.seeds)
    search, final = model.search, task.validation is None
    breeds = final and search.generations > 0 and starts > 1
    if not final:
        search = replace(
            search, tolerance=search.tolerance * _SELECTION_TOLERANCE, rounds=min(search.rounds, _SELECTION_ROUNDS)
        )

    def shape(fits: int, steps: int, device: Any = None) -> Shape:
        return choose_shape(model, task.training[0], Demand(fits, steps), device or hardware.cpu())

    searching = Tiles(task.models, task.training, shape(*task.demand, gpu), search.dtype)
    # A single pass in float64 takes the cores less time than a GPU needs to compile it.
    scoring = shape(task.demand.fits, task.longest_scored)
    one_per_cell = shape(task.demand.fits // starts, task.longest_scored)
    with jax.enable_x64(True), jax.default_device(hardware.cpu()):
        fits = started(_starts(task), np.repeat(np.arange(count), starts))
        converge(searching, fits, search, lambda share: tick(share * (0.5 if breeds else 0.9)))
        if breeds:
            refine(searching, fits, task.seeds, lambda share: tick(0.5 + 0.4 * share))
        if final and search.dtype is not np.float64:
            _polish(Tiles(task.models, task.training, one_per_cell), fits)
        parameters = fits.state.parameters
        blocks, prior = Tiles(task.models, task.training, scoring).map(programs.evaluate, parameters, fits.cells)
        likelihood = blocks.sum(axis=0)
        fits.status[~np.isfinite(likelihood + prior)] = Status.NOT_FINITE
        fits.objective = np.where(fits.status < Status.DROPPED, likelihood + prior, -np.inf)
        best = fits.leaders()
        if task.validation is None:
            reached = np.where(np.isfinite(fits.objective), likelihood, np.nan)[best]
            estimates = _conclude(task, take(parameters, best), reached, (searching.shape, one_per_cell, scoring))
            blocks = np.full_like(blocks, np.nan)
        else:
            estimates = [None] * count
            blocks = Tiles(task.models, task.validation, scoring).map(programs.evaluate, parameters, fits.cells)[0]

    columns = fits.status, fits.iterations, likelihood, likelihood + prior, blocks.sum(axis=0)
    by_cell = [column.reshape(count, starts) for column in columns]
    rows = zip(*by_cell, best % starts, blocks.T[best], estimates, strict=True)
    return {cell: Outcome(*row) for cell, row in zip(task.cells, rows, strict=True)}
