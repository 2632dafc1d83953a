"""A checked request: a model, a grid, options and data, cut into units."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from dynairl.data import limits
from dynairl.data.recording import Recording, digest
from dynairl.data.steps import Encoded, Steps
from dynairl.errors import InputError
from dynairl.fitting.grid import check_grid
from dynairl.fitting.options import Options
from dynairl.fitting.protocol import Model
from dynairl.fitting.result import Result, UnitFit
from dynairl.fitting.splits import Mask, Unit, split_units
from dynairl.fitting.storage import flatten

_VERSION = version("dynairl")


@dataclass(frozen=True)
class Job:
    model: Model
    grid: dict[str, list[Any]]
    options: Options
    data: Recording
    encoded: Encoded
    units: list[Unit]

    def _hash_observations(self, scored: Mask, test: Mask) -> dict[str, str]:
        """Hashes of the observations and of which are scored, in time order whatever the model's own order."""
        steps = self.encoded.steps
        order = slice(None) if steps.order is None else np.argsort(steps.order, kind="stable")
        subject = self.data.rows.subject_of_session[steps.session[order]]
        subject_names = np.array(list(dict.fromkeys(name for name, _ in self.data.rows.names)))
        columns = [steps.columns[name][order] for name in self.model.observed_columns]
        return {
            "observations": digest([subject_names, subject, *columns]),
            "training": digest([(scored & ~test)[order]]),
            "held_out": digest([(scored & test)[order]]),
        }

    @cached_property
    def source(self) -> dict[str, Any]:
        """What is saved about the data.

        Fits can be compared if their `observations` and `held_out` are equal, and by their training scores if
        `training` is too. A fit of format version 1 has only `hash` and `split`, which cover all that was read.
        """
        scored = np.concatenate([unit.steps.scored for unit in self.units])
        test = np.concatenate([unit.test for unit in self.units])
        notes = self.data.rows.table.notes | self.data.notes | self.encoded.notes
        return {
            "files": self.data.rows.table.file_names,
            "hash": self.data.digest(),
            "split": digest([scored, test]),
            **self._hash_observations(scored, test),
            "reading": self.data.options,
            "notes": notes | {"steps scored": int(scored.sum())},
        }

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that decides the result."""
        record = _VERSION, self.model.name, self.model.to_record(), self.model.code, self.grid, asdict(self.options)
        unit_fields = [unit.model_fields for unit in self.units]
        text, arrays = flatten([*record, unit_fields, self.source["hash"], self.source["split"]])
        steps = self.encoded.steps
        return digest([np.array(text), *arrays, steps.start, *steps.columns.values()])[:32]

    @property
    def input_paths(self) -> tuple[Path, ...]:
        return (*self.data.input_paths, *self.model.input_paths)


def _cut(model: Model, data: Recording, options: Options) -> tuple[Encoded, list[Unit]]:
    encoded = model.encode(data)
    return encoded, split_units(encoded.steps, data.rows, options.per, options.test)


def _assign_unit_fields(
    model: Model, data: Recording, options: Options, units: list[Unit], unit_fields: list[dict[str, Any]]
) -> list[Unit]:
    """The units with those of their `unit_fields` that differ from `model`'s, encoded again where that matters."""
    units_by_encoding: dict[tuple[tuple[str, Any], ...], list[Unit]] = {(): units}
    assigned_units = []
    for index, fields in enumerate(unit_fields):
        fields = {name: value for name, value in fields.items() if not np.array_equal(value, getattr(model, name))}
        encoding = tuple((name, fields[name]) for name in model.encoding_fields if name in fields)
        if encoding not in units_by_encoding:
            units_by_encoding[encoding] = _cut(model.replace(**dict(encoding)), data, options)[1]
        assigned_units.append(replace(units_by_encoding[encoding][index], model_fields=fields))
    return assigned_units


def _check_cuts(model: Model, data: Recording, steps: Steps, units: list[Unit]) -> None:
    """Refuse units and splits that would make the model forget what it is meant to carry along."""
    if not all(steps.start[unit.offset] for unit in units if len(unit.steps)):
        raise InputError("values cannot be carried over between sessions that are fitted apart: use --per subject")
    if steps.test is None:
        return
    sequence = np.cumsum(steps.start) - 1
    resumes = np.bincount(sequence, np.roll(steps.test, 1) & ~steps.test & ~steps.start)
    stretch = np.bincount(sequence, ~steps.test) / (resumes + 1)
    if (shredded := (resumes > 1) & (stretch < model.shortest_stretch)).any():
        first = shredded.argmax()
        name = "/".join(data.rows.names[steps.session[steps.start][first]])
        raise InputError(
            f"{data.rows.table.name}: the split column interrupts the training steps of session {name!r} "
            f"{resumes[first]:,.0f} times, and {model.name} starts afresh after each: hold out whole sessions, "
            "or their ends"
        )


def _check_request(data: Recording) -> None:
    if not isinstance(data, Recording):
        raise InputError(
            f"the data must come from a reader such as read_paths or read_trials, not be a {type(data).__name__}"
        )


def _check_selection_options(options: Options, is_sweep: bool) -> None:
    if not is_sweep and (options.folds or options.validation != Options.validation):
        subject = "folds only choose" if options.folds else "validation only chooses"
        raise InputError(f"{subject} among the settings of a sweep; to score one setting, use test")
    if options.folds and options.validation != Options.validation:
        raise InputError("folds replace validation: give only one of them")


def _adapt(model: Model, data: Recording, options: Options) -> tuple[Model, Encoded, list[Unit]]:
    """Let the training steps settle whatever the model has left open: first for all units, then for each."""
    encoded, units = _cut(model, data, options)
    training = ~np.concatenate([unit.test for unit in units])
    if not (encoded.steps.scored & training).any():
        left = " outside the test block" if encoded.steps.scored.any() else ""
        counts = "".join(f"; {what}: {count:,}" for what, count in (data.notes | encoded.notes).items() if count)
        raise InputError(f"{data.rows.table.name} has no step to fit{left} (rows: {len(data):,}{counts})")
    adapted = model.adapt(data, encoded.steps if training.all() else encoded.steps[training])
    unit_fields = [adapted.get_unit_fields(data, unit.training) if unit.training.scored.any() else {} for unit in units]
    first_fields = next(filter(None, unit_fields), None)
    if first_fields:
        adapted = adapted.replace(**first_fields)
    if adapted is not model:
        encoded, units = _cut(adapted, data, options)
    return adapted, encoded, _assign_unit_fields(adapted, data, options, units, unit_fields) if first_fields else units


def prepare(model: Model, data: Recording, grid: Mapping[str, Any] | None, options: Options) -> Job:
    """Check a request to fit, and adapt the model to the training steps."""
    _check_request(data)
    data.check_options()
    checked = check_grid(model, grid)
    if checked or model.code:  # The user's code may have changed since the model was made.
        model = model.replace(**{name: values[0] for name, values in checked.items()})
    swept = {name: values for name, values in checked.items() if len(values) > 1}
    _check_selection_options(options, bool(swept))
    model, encoded, units = _adapt(model.reset_unit_fields(), data, options)
    model.check_options()
    _check_cuts(model, data, encoded.steps, units)
    fits = len(units) * math.prod(map(len, checked.values())) * (options.folds or 1) * options.starts
    if fits > limits.FITS:
        raise InputError(f"this job has {fits:,} fits, over the limit of {limits.FITS:,}: use a smaller grid")
    return Job(model, swept, options, data, encoded, units)


def prepare_scoring(result: Result, data: Recording, test: float) -> tuple[Job, list[UnitFit]]:
    """A job of other data for a finished fit, and the fit that applies to each of its units.

    Units are matched by name, unless there is only one fit.
    """
    _check_request(data)
    options = replace(result.options, test=test)
    encoded, units = _cut(result.model, data, options)
    result.model.check_data(data)
    data.check_read_like(result.source["reading"])
    fits_by_key = {fit.key: fit for fit in result.units}
    for unit in units:
        if unit.key not in fits_by_key and len(fits_by_key) > 1:
            names = ", ".join(repr("/".join(key)) for key in list(fits_by_key)[:8])
            raise InputError(
                f"{data.rows.table.name}: no fit is named {'/'.join(unit.key)!r}; there are {names}. A fit made with "
                "--per all applies to anyone"
            )
    fits = [fits_by_key.get(unit.key, result.units[0]) for unit in units]
    units = _assign_unit_fields(result.model, data, options, units, [fit.model_fields for fit in fits])
    return Job(result.model, {}, options, data, encoded, units), fits
