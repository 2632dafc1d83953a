"""Run a job: choose each unit's setting on validation data, refit it on all training data, and score it."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from dynairl.errors import InputError
from dynairl.fitting import hardware, scoring, selection
from dynairl.fitting.checkpoints import Checkpoints
from dynairl.fitting.executors import Outcomes, connect, run_locally, run_on_cluster
from dynairl.fitting.grid import expand
from dynairl.fitting.job import Job
from dynairl.fitting.plan import Plan
from dynairl.fitting.progress import progress_bar
from dynairl.fitting.protocol import Columns
from dynairl.fitting.result import Result, UnitFit
from dynairl.fitting.search import Status
from dynairl.fitting.search_tables import restart_table, selection_table
from dynairl.fitting.task import FINAL, Cell


@dataclass(frozen=True)
class Execution:
    """Where and how a job runs. None of this changes its result. `shard` is (index from 0, count)."""

    device: str = "auto"
    scheduler: Any = None
    shard: tuple[int, int] | None = None
    checkpoints: Checkpoints | None = None
    progress: bool | None = None


def _run_stage(description: str, plan: Plan, cells: list[Cell], done: Outcomes, execution: Execution) -> None:
    """Fit those of `cells` that are not `done`, adding them to it."""
    local = execution.scheduler is None
    gpu = bool(hardware.gpus(execution.device)) if local else execution.device == "gpu"
    tasks = plan.tasks(cells, done, execution.shard, gpu)

    def keep(outcomes: Outcomes) -> None:
        if execution.checkpoints is not None:
            execution.checkpoints.save(outcomes)
        done.update(outcomes)

    if tasks:
        weights = [len(task.cells) * task.models[0].footprint(len(task.training[0])) for task in tasks]
        with progress_bar(description, weights, execution.progress) as report:
            run_locally(tasks, report, keep) if local else run_on_cluster(execution.scheduler, tasks, report, keep)


def _select(plan: Plan, units: list[int], done: Outcomes) -> tuple[dict[int, int], dict[str, Columns]]:
    """Each unit's setting, and the tables behind the choice."""
    folds, settings = range(plan.options.folds or 1), range(len(plan.grid.settings))
    sizes = np.array([model.count_parameters() for model in plan.grid.models])[plan.grid.model_of_setting].tolist()
    found = {}
    for unit in units:
        blocks = [np.concatenate([done[Cell(unit, m, f)].blocks for f in folds]) for m in plan.grid.model_of_setting]
        found[unit] = selection.contenders(np.array(blocks), sizes)
    chosen = {unit: choice for unit in units if (choice := selection.choose(found[unit])) is not None}
    if not chosen:
        raise InputError("no setting gave a finite validation score")
    rows = [Cell(unit, setting, fold) for unit in units for setting in settings for fold in folds]
    return chosen, {"sweep": restart_table(plan, rows, done), "selection": selection_table(plan, found, chosen)}


def _unit_fit(plan: Plan, unit: int, setting: int | None, done: Outcomes) -> UnitFit:
    key, grid = plan.units[unit].key, plan.grid
    if setting is None:
        return UnitFit(key, grid.settings[0], "too few steps to fit")
    cell = Cell(unit, grid.model_of_setting[setting], FINAL)
    outcome = done[cell]
    model = plan.get_model(cell)
    doubts = [] if outcome.estimate is None else model.doubts(outcome.estimate)
    free = model.count_parameters()
    status = Status(outcome.status[outcome.best]).label if free else "fixed"
    if outcome.estimate is not None and (nats := outcome.estimate.details.get("shortfall")):
        status, doubts = "stalled", [f"the default search does {nats:.1f} nats better"]
    scores = float(outcome.log_likelihood[outcome.best]), float(outcome.log_posterior[outcome.best])
    steps = plan.steps(cell)[0].totalled
    return UnitFit(
        key,
        grid.settings[setting],
        "; ".join([status, *doubts]),
        outcome.estimate,
        free,
        model.lengths(plan.units[unit].steps),
        steps,
        *scores,
        model_fields=plan.units[unit].model_fields,
    )


def scored(result: Result, job: Job, test: bool) -> Result:
    """`result` with the scores of the job's test steps, or else of its training steps."""
    counts = [int(np.sum(unit.steps.scored & (unit.test == test))) for unit in job.units]
    units, models = list(result.units), result.models()
    estimates = {
        index: unit.estimate for index, unit in enumerate(units) if unit.estimate is not None and counts[index]
    }
    fits = [(models[index], estimate.parameters) for index, estimate in estimates.items()]
    restarts = result.options.starts if result.tables else 1
    scores = scoring.block_scores(fits, [job.units[index] for index in estimates], test, restarts)
    for index, blocks in zip(estimates, scores, strict=True):
        if test:
            units[index] = replace(units[index], test_steps=counts[index], test_blocks=blocks)
        else:
            units[index] = replace(units[index], steps=counts[index], log_likelihood=float(blocks.sum()))
    return replace(result, units=units)


def run_job(job: Job, execution: Execution) -> Result | None:
    """Fit a job. A shard does its share of the first stage and returns None."""
    plan = Plan(job.units, expand(job.model, job.grid), job.options, execution.device)
    plan.check_memory()
    sweeping = len(plan.grid.settings) > 1
    folds = range(job.options.folds or 1) if sweeping else [FINAL]
    units = [
        unit
        for unit in range(len(job.units))
        if all(steps is None or len(steps) for fold in folds for steps in plan.steps(Cell(unit, 0, fold)))
    ]
    if not units:
        raise InputError(f"{job.data.rows.table.name} has too few steps to both fit and validate any {job.options.per}")
    for unit, fold, model in product(units, folds, plan.kinds.values()):
        model.check_steps(plan.steps(Cell(unit, 0, fold))[0])
    done = {} if execution.checkpoints is None else execution.checkpoints.load()
    chosen, tables = dict.fromkeys(units, 0), {}
    with connect(execution.scheduler) as client:
        execution = replace(execution, scheduler=client)
        cells = [Cell(unit, model, fold) for unit in units for fold in folds for model in range(len(plan.grid.models))]
        _run_stage("Sweeping" if sweeping else "Fitting", plan, cells, done, execution)
        if execution.shard is not None:
            return None
        if sweeping:
            chosen, tables = _select(plan, units, done)
            cells = [Cell(unit, plan.grid.model_of_setting[setting], FINAL) for unit, setting in chosen.items()]
            _run_stage("Refitting", plan, cells, done, execution)
    final = [Cell(unit, setting, FINAL) for unit, setting in chosen.items()]
    tables["restarts" if sweeping else "sweep"] = restart_table(plan, final, done)
    fits = [_unit_fit(plan, unit, chosen.get(unit), done) for unit in range(len(job.units))]
    return scored(Result(job.model, job.grid, job.options, fits, tables, job.source, job.fingerprint), job, test=True)
