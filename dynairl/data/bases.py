"""Raised-cosine bases for temporal filters."""

import numpy as np
from jaxtyping import Bool, Float


def raised_cosines(lags: Float[np.ndarray, " lag"], window: float, count: int) -> Float[np.ndarray, "lag basis"]:
    """Bumps evenly spaced in log time, each zero outside its one period.

    The first peaks at lag 0 and the last ends at `window`. They depend on time, not on the width of a bin.
    """
    stretched = np.log1p(lags / (0.1 * window)) / np.log1p(10) * count
    return np.where(np.abs(away := stretched[:, None] - np.arange(count)) < 1, 0.5 + 0.5 * np.cos(np.pi * away), 0)


def filtered(
    signal: Float[np.ndarray, " step"], start: np.ndarray, basis: Float[np.ndarray, "lag basis"]
) -> list[np.ndarray]:
    """A signal through each causal basis function. Nothing crosses a start."""
    place = np.arange(len(signal)) + (np.cumsum(start) - 1) * len(basis)
    spaced = np.zeros(place.max(initial=0) + 1)
    spaced[place] = signal
    return [np.convolve(spaced, column)[place] for column in basis.T]


def compute_filter(
    basis: Float[np.ndarray, "lag basis"],
    weights: Float[np.ndarray, " basis"],
    is_uninformed: Bool[np.ndarray, " basis"],
) -> Float[np.ndarray, " lag"]:
    """The weighted sum of the bases; NaN at the lags that depend on a weight that no data inform."""
    return np.where(basis[:, is_uninformed].any(axis=1), np.nan, basis @ weights)
