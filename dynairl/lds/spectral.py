"""Ho–Kalman identification from the future–past Hankel matrix, allowing for inputs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dynairl.data.steps import Steps
from dynairl.fitting.protocol import Parameters
from dynairl.lds.moments import from_bernoulli, from_poisson, observed_moments

Square = Float[np.ndarray, "row row"]
_LARGEST_MODULUS = 0.999


class Spectral(NamedTuple):
    """A system, the Hankel matrix's singular values, and whether Poisson moments had to be floored."""

    parameters: Parameters
    singular_values: Float[np.ndarray, " value"]
    floored: bool


def _repaired(matrix: Square, floor: float) -> Square:
    """The nearest symmetric matrix whose eigenvalues are at least `floor`."""
    scales, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return axes * np.maximum(scales, floor) @ axes.T


def _stable(transition: Square) -> Square:
    scales, axes = np.linalg.eig(transition)
    if np.abs(scales).max() <= _LARGEST_MODULUS:
        return transition
    return (axes * (scales / np.maximum(np.abs(scales) / _LARGEST_MODULUS, 1)) @ np.linalg.pinv(axes)).real


def identify(
    steps: Steps, inputs: Float[np.ndarray, "step input"], observations: str, size: int, horizon: int
) -> Spectral:
    """A system with `size` states, from `horizon` steps of past and of future. Its state has unit covariance."""
    outputs = steps.columns["outputs"].shape[1]
    moments = observed_moments(steps, inputs, 2 * horizon)
    if observations != "gaussian":
        moments = (from_poisson if observations == "poisson" else from_bernoulli)(moments, outputs)
    variance = moments.lagged[0].diagonal()
    # A signal that never varies has no unit of its own, only rounding.
    unit = np.sqrt(np.where(variance > 1e-28 * moments.mean**2, variance, 1))
    unit[:outputs] = unit[:outputs] if observations == "gaussian" else 1
    lagged, times = moments.lagged / np.outer(unit, unit), range(2 * horizon)
    # Of all signals over a window of past and future. Each quantity below is a linear map of that window.
    window = np.block([[lagged[i - j] if i >= j else lagged[j - i].T for j in times] for i in times])
    repaired = _repaired(window, 1e-3 * window.diagonal().mean() + 1e-12)
    pick = np.eye(len(window)).reshape(2 * horizon, len(unit), -1)

    def rows(first: int, last: int, signals: slice = slice(None)) -> np.ndarray:
        return pick[first:last, signals].reshape(-1, len(window))

    def regression(target: np.ndarray, source: np.ndarray) -> np.ndarray:
        return target @ repaired @ source.T @ np.linalg.pinv(source @ repaired @ source.T, hermitian=True)

    def covariance(quantity: np.ndarray) -> np.ndarray:
        return quantity @ repaired @ quantity.T

    driving = rows(horizon, 2 * horizon, slice(outputs, None))
    future, past = (
        part - regression(part, driving) @ driving
        for part in (rows(horizon, 2 * horizon, slice(outputs)), rows(0, horizon))
    )
    left, singular_values, _ = np.linalg.svd(future @ window @ past.T)
    observability = left[:, :size]
    loading = observability[:outputs]
    transition = _stable(np.linalg.pinv(observability[:-outputs]) @ observability[outputs:])

    # The state as the past predicts it, now and a step later, leaves the inputs' effects and the noise to regression.
    reader, now = observability.T @ regression(future, past), rows(horizon, horizon + 1, slice(outputs, None))
    state = reader @ rows(0, horizon)
    moved = reader @ rows(1, horizon + 1) - transition @ state
    seen = rows(horizon, horizon + 1, slice(outputs)) - loading @ state
    to_state, to_output = regression(moved, now), regression(seen, now)
    surprise = covariance(seen - to_output @ now)
    # Part of each output's surprise is its own noise, and the rest is error in the predicted state.
    own_share = 0 if observations == "poisson" else 0.5
    inverse = np.linalg.pinv(loading, rcond=0.1)
    noise, error = surprise.diagonal() * own_share, np.zeros((size, size))
    for _ in range(20 if own_share and outputs > size else 1):
        error = _repaired(inverse @ (surprise - np.diag(noise)) @ inverse.T, 0)
        noise = np.maximum((surprise - loading @ error @ loading.T).diagonal(), 0.1 * surprise.diagonal())
    basis = np.linalg.cholesky(_repaired(covariance(state) + error, 1e-6))
    into = np.linalg.inv(basis)
    state_noise = into @ (covariance(moved - to_state @ now) + error - transition @ error @ transition.T) @ into.T
    # EM can hardly grow the noise in a direction that starts with too little, so half of it is spread evenly.
    state_noise = _repaired(state_noise, 1e-3)
    state_noise = (state_noise + state_noise.diagonal().mean() * np.eye(size)) / 2
    scale = (1 / np.sqrt(noise) if observations == "bernoulli" else unit[:outputs])[:, None]
    parameters = {
        "transition": into @ transition @ basis,
        "input_to_state": into @ to_state / unit[outputs:],
        "state_noise": state_noise,
        "loading": scale * loading @ basis,
        "input_to_output": scale * to_output / unit[outputs:],
        "offset": moments.mean[:outputs] * (scale[:, 0] if observations == "bernoulli" else 1),
        "observation_noise": (noise + 1e-9) * unit[:outputs] ** 2,
    }
    return Spectral(parameters, singular_values, moments.floored)
