"""Lagged moments of the outputs and inputs, converted to those of the Gaussian drive behind the outputs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from dynairl.data.steps import Steps

Lagged = Float[np.ndarray, "lag signal signal"]
_LEAST_FANO, _LEAST_RATIO = 1.01, 0.05


class Moments(NamedTuple):
    """`lagged[l]` is the covariance of the signals, outputs first, with themselves `l` steps before."""

    mean: Float[np.ndarray, " signal"]
    lagged: Lagged
    floored: bool = False


def observed_moments(steps: Steps, inputs: Float[np.ndarray, "step input"], lags: int) -> Moments:
    """Over pairs of steps within a sequence at which both signals were seen."""
    seen = np.hstack([steps.columns["seen"], np.ones(inputs.shape, bool)]).astype(float)
    signals = np.hstack([steps.columns["outputs"], inputs])
    mean = (signals * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    centred, sequence, lagged = (signals - mean) * seen, np.cumsum(steps.start), []
    for lag in range(lags):
        earlier = slice(len(steps) - lag)
        joined = (sequence[lag:] == sequence[earlier])[:, None]
        lagged.append(
            (centred[lag:] * joined).T @ centred[earlier] / np.maximum((seen[lag:] * joined).T @ seen[earlier], 1)
        )
    return Moments(mean, np.array(lagged))


def _with_inputs(found: Moments, slope: Float[np.ndarray, " output"], among_outputs: Lagged) -> Lagged:
    """By Stein's lemma, an output's covariance with an input is its drive's times the link's mean slope."""
    scale = np.concatenate([slope, np.ones(len(found.mean) - len(slope))])
    lagged = found.lagged / np.outer(scale, scale)
    lagged[:, : len(slope), : len(slope)] = among_outputs
    return lagged


def from_poisson(found: Moments, outputs: int) -> Moments:
    """The log link has a closed form, which exists only for counts more variable than Poisson."""
    rate, covariance = np.maximum(found.mean[:outputs], 1e-6), found.lagged[:, :outputs, :outputs].copy()
    fano = covariance[0].diagonal() / rate
    np.fill_diagonal(covariance[0], (np.maximum(fano, _LEAST_FANO) - 1) * rate)
    drive = np.log(np.maximum(1 + covariance / np.outer(rate, rate), _LEAST_RATIO))
    mean = np.concatenate([np.log(rate) - drive[0].diagonal() / 2, found.mean[outputs:]])
    return Moments(mean, _with_inputs(found, rate, drive), bool(np.any(fano < 1)))


def from_bernoulli(found: Moments, outputs: int) -> Moments:
    """Moments of the drive plus the probit's noise, scaled to variance 1, by inverting the bivariate normal CDF."""
    threshold, wanted = ndtri(np.clip(found.mean[:outputs], 1e-6, 1 - 1e-6)), found.lagged[:, :outputs, :outputs]
    (nodes, weights), first, second = np.polynomial.legendre.leggauss(16), threshold[:, None, None], threshold[:, None]
    low, high = np.full(wanted.shape, -1.3), np.full(wanted.shape, 1.3)
    for _ in range(30):
        # The covariance of two thresholded normals is an integral up to the arcsine of their correlation.
        angles = (middle := (low + high) / 2)[..., None] * (nodes + 1) / 2
        density = np.exp(-(first**2 + second**2 - 2 * first * second * np.sin(angles)) / (2 * np.cos(angles) ** 2))
        short = density @ weights * middle / (4 * np.pi) < wanted
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    correlation = np.sin((low + high) / 2)
    np.fill_diagonal(correlation[0], 1)
    slope = np.exp(-(threshold**2) / 2) / np.sqrt(2 * np.pi)
    return Moments(np.concatenate([threshold, found.mean[outputs:]]), _with_inputs(found, slope, correlation))
