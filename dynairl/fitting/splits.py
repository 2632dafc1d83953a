"""Cut steps into fitted units, and those into training, validation and test blocks."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from dynairl.data.recording import Rows
from dynairl.data.steps import Steps

# Neighbouring steps are not independent, so errors of a held-out score are taken over this many stretches of it.
BLOCKS = 10
Mask = Bool[np.ndarray, " step"]


def _ranks(steps: Steps, among: Mask | bool = True) -> tuple[Int[np.ndarray, " step"], Int[np.ndarray, " step"]]:
    """Each step's index in time among its subject's counted steps, and how many of those there are.

    An uncounted step shares the index of the one before.
    """
    counted = np.broadcast_to(among if steps.counted is None else steps.counted & among, len(steps))
    order = slice(None) if steps.order is None else np.argsort(steps.order, kind="stable")
    subject = np.zeros(len(steps), int) if steps.subject is None else steps.subject
    counts = np.bincount(subject, counted).astype(np.int64)
    ranks = np.empty(len(steps), np.int64)
    ranks[order] = np.cumsum(counted[order]) - 1
    return np.maximum(ranks - (np.cumsum(counts) - counts)[subject], 0), counts[subject]


def last_fraction(steps: Steps, fraction: float) -> Mask:
    """The steps in the last `fraction` of each subject's time."""
    if not fraction:
        return np.zeros(len(steps), bool)
    ranks, counts = _ranks(steps)
    return ranks >= counts - np.round(fraction * counts)


def block_of(steps: Steps, among: Mask | bool) -> Int[np.ndarray, " step"]:
    """Cut the steps `among` into stretches of equal length."""
    ranks, counts = _ranks(replace(steps, subject=None), among)
    return (ranks * BLOCKS // np.maximum(counts, 1)).astype(np.int8)


def in_blocks(steps: Steps, among: Mask | bool) -> Steps:
    """The steps needed to score those `among`, which are cut into blocks. The earlier ones are still seen."""
    wanted = steps.scored & among
    steps = replace(steps, block=np.where(wanted, block_of(steps, among), -1))
    return steps if wanted.all() else steps[steps.leading_to(wanted)]


@dataclass(frozen=True)
class Unit:
    """The steps that get parameters of their own. `offset` is where they begin among the recording's steps.

    `model_fields` holds the fields of the model that this unit's data set otherwise than the job's model has them.
    """

    key: tuple[str, ...]
    steps: Steps
    test: Mask
    offset: int
    model_fields: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def training(self) -> Steps:
        return self.steps[~self.test] if self.test.any() else self.steps

    def validation(self, fold: int, fraction: float, folds: int | None) -> Mask:
        """Which of the training steps a fold holds out. A stretch with nothing to score takes up none of its share."""
        steps = self.training
        if steps.counted is None:
            steps = replace(steps, counted=steps.scored)
        if folds is None:
            return last_fraction(steps, fraction)
        ranks, counts = _ranks(steps)
        return ranks * folds // np.maximum(counts, 1) == fold


def split_units(steps: Steps, rows: Rows, per: str, test: float) -> list[Unit]:
    """One unit per subject, per session or for all."""
    if per == "all":
        steps = replace(steps, subject=rows.subject_of_session[steps.session])
    keys = [{"subject": name[:1], "session": name, "all": ("all",)}[per] for name in rows.names]
    first = [index for index, key in enumerate(keys) if index == 0 or key != keys[index - 1]]
    bounds = np.searchsorted(steps.session, [*first, len(keys)]).tolist()
    units = []
    for index, begin, end in zip(first, bounds, bounds[1:], strict=False):
        own = steps[begin:end]
        units.append(Unit(keys[index], own, last_fraction(own, test) if own.test is None else own.test, begin))
    return units
