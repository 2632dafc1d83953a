"""A result beside the data that it describes, as tables and as one view per unit."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from dynairl.data.recording import Recording
from dynairl.errors import InputError
from dynairl.fitting import scoring
from dynairl.fitting.driver import scored
from dynairl.fitting.job import Job, prepare_scoring
from dynairl.fitting.protocol import UNIT_COLUMNS, Columns, Estimate, Model
from dynairl.fitting.result import Result, UnitFit
from dynairl.fitting.selection import paired
from dynairl.fitting.splits import BLOCKS, Unit, block_of


@dataclass(frozen=True)
class UnitView:
    """One unit's fit, as plots take it. Without data it has no `unit` and no `latents`."""

    # A `Model`, whose own fields each family's plots know.
    model: Any
    fit: UnitFit
    estimate: Estimate
    unit: Unit | None
    latents: Columns
    # The reward probability of each of two arms at each step, if the data gave it.
    schedule: Float[np.ndarray, "step 2"] = field(default_factory=lambda: np.zeros((0, 2)))

    @property
    def label(self) -> str:
        return " / ".join(self.fit.key)


def _spread(parts: list[tuple[int, Columns]], steps: int) -> Columns:
    """Units' columns joined over all steps, and a last, missing value for rows that have no step."""
    columns: Columns = {}
    for offset, part in parts:
        for name, values in part.items():
            if name not in columns:
                columns[name] = np.full(steps + 1, np.nan if values.dtype.kind == "f" else -1, values.dtype)
            columns[name][offset : offset + len(values)] = values
    return columns


def _picked(columns: Columns, steps: np.ndarray) -> Columns:
    """Columns at some steps. Whole numbers stay whole where some are missing."""
    picked = {name: values[steps] for name, values in columns.items()}
    return {
        n: pd.arrays.IntegerArray(v, v < 0) if v.dtype.kind == "i" and (v < 0).any() else v for n, v in picked.items()
    }


@dataclass(frozen=True)
class Findings:
    """`job` is None for a fit that was loaded, which has no data."""

    result: Result
    job: Job | None

    def applied_to(self, data: Recording, test: float = 0.0) -> "Findings":
        """These parameters scored on other data, whose units are matched by name unless there is only one fit."""
        result = self.result
        job, fits = prepare_scoring(result, data, test)
        units = [
            UnitFit(
                unit.key,
                fit.settings,
                fit.status,
                fit.estimate,
                fit.free_parameters,
                result.model.lengths(unit.steps),
                model_fields=fit.model_fields,
            )
            for unit, fit in zip(job.units, fits, strict=True)
        ]
        applied = replace(
            result,
            options=job.options,
            units=units,
            tables={},
            source=job.source | {"scored_only": True},
            job=result.job + job.fingerprint,
        )
        return Findings(scored(scored(applied, job, test=False), job, test=True), job)._described(job)

    def _described(self, job: Job) -> "Findings":
        units = list(self.result.units)
        for place, (index, model, estimate) in enumerate(self._fitted):
            counted = job.units[index].steps.scored & ~job.units[index].test
            described = model.describe(estimate, lambda place=place: self.views[place].latents, counted)
            units[index] = replace(units[index], estimate=described)
        return Findings(replace(self.result, units=units), job)

    @cached_property
    def _fitted(self) -> list[tuple[int, Model, Estimate]]:
        pairs = enumerate(zip(self.result.models(), self.result.units, strict=True))
        return [(index, model, unit.estimate) for index, (model, unit) in pairs if unit.estimate is not None]

    @cached_property
    def views(self) -> list[UnitView]:
        """The units that have a fit."""
        if self.job is None:
            return [UnitView(model, self.result.units[i], estimate, None, {}) for i, model, estimate in self._fitted]
        units = [self.job.units[index] for index, _, _ in self._fitted]
        schedule = self.job.encoded.schedule
        latents = scoring.latents([(model, estimate.parameters) for _, model, estimate in self._fitted], units)
        return [
            UnitView(
                model,
                self.result.units[index],
                estimate,
                unit,
                own,
                schedule[unit.offset : unit.offset + len(unit.steps)],
            )
            for (index, model, estimate), unit, own in zip(self._fitted, units, latents, strict=True)
        ]

    def _named(self, unit: UnitFit) -> dict[str, Any]:
        return dict(zip(self.result.key_names, unit.key, strict=True))

    @cached_property
    def summary(self) -> pd.DataFrame:
        rows = [
            self._named(unit) | {name: getattr(unit, name) for name in UNIT_COLUMNS} | unit.settings
            for unit in self.result.units
        ]
        for index, model, estimate in self._fitted:
            rows[index] |= model.scalars(estimate)
        return pd.DataFrame(rows)

    def _require_job(self) -> Job:
        if self.job is None:
            raise InputError("a loaded fit holds no data: pass them in")
        return self.job

    @cached_property
    def _step_latents(self) -> Columns:
        parts = [(view.unit.offset, view.latents) for view in self.views if view.unit is not None]
        return _spread(parts, len(self._require_job().encoded.steps))

    def latents(self, has_extra_columns: bool = True) -> pd.DataFrame:
        """One row per input row: its ids, its latents, and the input's other columns."""
        job = self._require_job()
        columns = dict(job.data.frame()) | _picked(self._step_latents, job.encoded.step_of_row)
        extra_columns = job.data.get_extra_columns() if has_extra_columns else {}
        columns |= {f"input_{name}" if name in columns else name: values for name, values in extra_columns.items()}
        return pd.DataFrame(columns)

    def get_timeline(self) -> tuple[pd.DataFrame, Int[np.ndarray, " row"]]:
        """The latents by step if steps are ticks of a clock, or else by row; and each row's unbroken segment."""
        job = self._require_job()
        timed_steps = self.timed_steps()
        if timed_steps is None:
            return self.latents(has_extra_columns=False), job.data.rows.segment
        return timed_steps, np.cumsum(job.encoded.steps.start)

    def timed_steps(self) -> pd.DataFrame | None:
        """One row per step, where steps are ticks of a clock rather than rows."""
        job = self._require_job()
        if job.encoded.times is None:
            return None
        names, session = np.array(job.data.rows.names, object), job.encoded.steps.session
        ids = {"subject": names[session, 0], "session": names[session, 1], "time": job.encoded.times}
        return pd.DataFrame(ids | _picked(self._step_latents, np.arange(len(session))))

    def _baselines(self, job: Job) -> Columns:
        rows = []
        for index, model, _ in self._fitted:
            unit, fit = job.units[index], self.result.units[index]
            train, test = unit.steps.scored & ~unit.test, unit.steps.scored & unit.test
            block = block_of(unit.steps, unit.test)[test]
            for name, each in model.baselines(unit.steps, ~unit.test).items():
                blocks: Float[np.ndarray, " block"] = np.bincount(block, each[test], BLOCKS)
                held_out = (blocks.sum(), *paired(fit.test_blocks, blocks)) if fit.test_steps else (np.nan,) * 3
                names = "baseline", "log_likelihood", "test_log_likelihood", "test_advantage", "standard_error"
                rows.append(self._named(fit) | dict(zip(names, (name, each[train].sum(), *held_out), strict=True)))
        return {name: np.array([row[name] for row in rows]) for name in rows[0]} if rows else {}

    @cached_property
    def complete(self) -> Result:
        """The result with its baselines, which need the data, so that it can be saved whole."""
        if self.job is None:
            return self.result
        return replace(self.result, tables=self.result.tables | {"baselines": self._baselines(self.job)})

    @cached_property
    def model_tables(self) -> dict[str, pd.DataFrame]:
        """The model's own tables, over all units."""
        parts: dict[str, list[pd.DataFrame]] = {}
        for index, model, estimate in self._fitted:
            for name, columns in model.tables(estimate).items():
                parts.setdefault(name, []).append(pd.DataFrame(self._named(self.result.units[index]) | columns))
        return {name: pd.concat(frames, ignore_index=True) for name, frames in parts.items()}

    def table(self, name: str) -> pd.DataFrame | None:
        """The table that is saved as `name`.csv, the latents aside."""
        if name == "summary":
            return self.summary
        stored = (self.complete if name == "baselines" else self.result).tables
        return pd.DataFrame(stored[name]) if name in stored else self.model_tables.get(name)
