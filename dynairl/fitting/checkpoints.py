"""Finished tasks on disk, so that an interrupted or sharded job can be taken up again."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from dynairl.errors import InputError
from dynairl.fitting.protocol import Estimate
from dynairl.fitting.storage import read_record, write_record
from dynairl.fitting.task import Cell, Outcome


@dataclass(frozen=True)
class Checkpoints:
    """One job's folder of batches, and the `label` that starts the names of those saved now."""

    folder: Path
    label: str

    @property
    def begun(self) -> bool:
        """Whether anything has been saved under this label."""
        return any(self.folder.glob(f"{self.label}.*"))

    def save(self, outcomes: dict[Cell, Outcome]) -> None:
        """Write one task's outcomes, stacked so that a file holds a few arrays however many cells it has."""
        estimates = {cell: outcome.estimate for cell, outcome in outcomes.items() if outcome.estimate is not None}
        record = {
            "cells": list(outcomes),
            "restarts": [np.stack(column) for column in zip(*(each[:-1] for each in outcomes.values()), strict=True)],
            "estimated": list(estimates),
            "estimates": jax.tree.map(lambda *arrays: np.stack(arrays), *estimates.values()) if estimates else None,
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        write_record(self.folder / f"{self.label}.{uuid.uuid4().hex}.npz", record)

    def load(self) -> dict[Cell, Outcome]:
        """Every outcome saved so far, under any label."""
        outcomes = {}
        for path in sorted(self.folder.glob("*.npz")):
            try:
                record = read_record(path)
            except InputError:  # A damaged batch is fitted again.
                continue
            estimates = {
                Cell(*cell): Estimate(*jax.tree.map(lambda array, index=index: array[index], record["estimates"]))
                for index, cell in enumerate(record["estimated"])
            }
            for cell, *restarts in zip(record["cells"], *record["restarts"], strict=True):
                outcomes[Cell(*cell)] = Outcome._make([*restarts, estimates.get(Cell(*cell))])
        return outcomes
