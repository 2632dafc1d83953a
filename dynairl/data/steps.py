"""Ragged sequences of the steps that a model sees."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True)
class Steps:
    """Sequences joined end to end and sorted by session. Nothing is carried past a `start`.

    Only `scored` steps add to the likelihood. Only `counted` ones count toward a held-out fraction; which those
    are must not depend on what was observed. Without it, a test block counts all steps and a validation block the
    scored ones. `order` ranks the steps in time where interleaved sequences were stored one after another, and `test`
    is a split that the user gave. `block` says which stretch of a score each step adds to, or is -1. `subject` is
    given where steps of several subjects are held out together, so that each gives its own share.
    """

    columns: dict[str, np.ndarray]
    session: Int[np.ndarray, " step"]
    start: Bool[np.ndarray, " step"]
    scored: Bool[np.ndarray, " step"]
    counted: Bool[np.ndarray, " step"] | None = None
    order: Int[np.ndarray, " step"] | None = None
    test: Bool[np.ndarray, " step"] | None = None
    block: Int[np.ndarray, " step"] | None = None
    subject: Int[np.ndarray, " step"] | None = None

    def __len__(self) -> int:
        return len(self.start)

    @property
    def totalled(self) -> int:
        """How many steps add to the score."""
        return int(np.sum(self.scored if self.block is None else self.block >= 0))

    def arrays(self) -> dict[str, np.ndarray]:
        """Every per-step array but the columns."""
        named = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: array for name, array in named.items() if isinstance(array, np.ndarray)}

    def __getitem__(self, keep: slice | Bool[np.ndarray, " step"]) -> Self:
        """The steps kept. The two sides of a removed block are never joined: the second starts afresh."""
        kept: dict[str, Any] = {name: array[keep] for name, array in self.arrays().items()}
        kept["start"] = kept["start"].copy()
        kept["start"][:1] = True
        if not isinstance(keep, slice):
            kept["start"][1:] |= np.diff(np.flatnonzero(keep)) > 1
        return replace(self, columns={name: column[keep] for name, column in self.columns.items()}, **kept)

    def leading_to(self, wanted: Bool[np.ndarray, " step"]) -> Bool[np.ndarray, " step"]:
        """The wanted steps and all that comes before them in their sequences. The rest cannot affect them."""
        sequence = np.cumsum(self.start) - 1
        last = np.full(len(self), -1)
        last[sequence[wanted]] = np.flatnonzero(wanted)
        return np.arange(len(self)) <= last[sequence]


@dataclass(frozen=True)
class Encoded:
    """A recording as steps. `step_of_row` is -1 for a row that has none.

    `times` is given where the steps are not the rows, and `notes` counts what was filled in or left unscored.
    """

    steps: Steps
    step_of_row: Int[np.ndarray, " row"]
    notes: dict[str, int] = field(default_factory=dict)
    times: Float[np.ndarray, " step"] | None = None
    # Two arms' reward probabilities, which only plots use; empty if the data do not give them.
    schedule: Float[np.ndarray, "step 2"] = field(default_factory=lambda: np.zeros((0, 2)))
