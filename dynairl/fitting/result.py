"""What a job found, as plain data."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from dynairl.fitting.options import Options
from dynairl.fitting.protocol import Columns, Estimate, Model


@dataclass(frozen=True)
class UnitFit:
    """The fit of one subject, one session or all the data. It has no `estimate` if there was nothing to fit."""

    key: tuple[str, ...]
    settings: dict[str, Any]
    status: str
    estimate: Estimate | None = None
    free_parameters: int = 0
    lengths: Int[np.ndarray, " session"] = field(default_factory=lambda: np.zeros(0, int))
    steps: int = 0
    log_likelihood: float = np.nan
    log_posterior: float = np.nan
    test_steps: int = 0
    test_blocks: Float[np.ndarray, " block"] = field(default_factory=lambda: np.zeros(0))
    # The fields of the model that this unit's data set otherwise than `Result.model` has them.
    model_fields: dict[str, Any] = field(default_factory=dict)

    @property
    def test_log_likelihood(self) -> float:
        return float(self.test_blocks.sum()) if self.test_steps else np.nan


@dataclass(frozen=True)
class Result:
    """A job's fits, the tables of its search, and where its data came from.

    `model` has the first value of each swept setting; each unit has the settings that were chosen for it.
    `source` holds the data's name, hash, reading options and notes, and `job` a hash of all that decided the result.
    """

    model: Model
    grid: dict[str, list[Any]]
    options: Options
    units: list[UnitFit]
    tables: dict[str, Columns]
    source: dict[str, Any]
    job: str

    @property
    def key_names(self) -> tuple[str, ...]:
        return ("subject", "session") if self.options.per == "session" else ("subject",)

    def models(self) -> list[Model]:
        """Each unit's model."""
        return self._unit_models

    @cached_property
    def _unit_models(self) -> list[Model]:
        distinct = {tuple(unit.settings.values()): unit.settings for unit in self.units}
        same = self.model.settings()
        models = {key: self.model if value == same else self.model.replace(**value) for key, value in distinct.items()}
        shared_models = [models[tuple(unit.settings.values())] for unit in self.units]
        pairs = zip(shared_models, self.units, strict=True)
        return [model.replace(**unit.model_fields) if unit.model_fields else model for model, unit in pairs]
