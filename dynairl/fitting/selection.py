"""Choose among settings by their held-out scores."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# A spare state that goes unused changes every block's score alike and by next to nothing, so the error is tiny too.
_NEGLIGIBLE_NATS = 1.0


def paired(ours: Float[np.ndarray, " block"], theirs: Float[np.ndarray, " block"]) -> tuple[float, float]:
    """The difference between two total scores, and its standard error over the blocks that hold any steps."""
    difference = (ours - theirs)[(ours != 0) | (theirs != 0)]
    error = np.sqrt(len(difference) * difference.var(ddof=1)) if len(difference) > 1 else np.nan
    return float(difference.sum()), float(error)


class Contender(NamedTuple):
    """The best setting of one size, and how far it is behind the best of all."""

    setting: int
    score: float
    difference: float
    error: float


def contenders(blocks: Float[np.ndarray, "setting block"], sizes: list[int]) -> list[Contender]:
    """The best setting of each size, smallest first. Sizes at which every fit failed are left out."""
    totals = np.nan_to_num(blocks.sum(axis=1), nan=-np.inf, neginf=-np.inf)
    bests = [
        int(np.where(np.equal(sizes, size), totals, -np.inf).argmax())
        for size in sorted(set(np.array(sizes)[np.isfinite(totals)]))
    ]
    return [Contender(best, totals[best], *paired(blocks[best], blocks[totals.argmax()])) for best in bests]


def choose(found: list[Contender]) -> int | None:
    """The setting of the smallest size that is within one standard error of the best, or within a nat."""
    return next((each.setting for each in found if -each.difference <= np.fmax(each.error, _NEGLIGIBLE_NATS)), None)
