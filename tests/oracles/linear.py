import numpy as np
from scipy.stats import multivariate_normal


def joint_gaussian(transition, state_noise, loading, observation_noise, push, offset, outputs):
    """One sequence as one big Gaussian: the log-likelihood and the states' posterior mean. NaN is missing."""
    steps, size = len(outputs), len(transition)
    spread = np.block(
        [[np.linalg.matrix_power(transition, max(t - s, 0)) * (s <= t) for s in range(steps)] for t in range(steps)]
    )
    shocks = np.kron(np.eye(steps), state_noise)
    shocks[:size, :size] = np.eye(size)
    mean, covariance = spread @ np.append(np.zeros(size), push[:-1]), spread @ shocks @ spread.T
    seen = ~np.isnan(outputs.ravel())
    view = np.kron(np.eye(steps), loading)[seen]
    total = view @ covariance @ view.T + np.diag(np.tile(observation_noise, steps)[seen])
    residual = (outputs - offset).ravel()[seen] - view @ mean
    return multivariate_normal(cov=total).logpdf(residual), (
        mean + covariance @ view.T @ np.linalg.solve(total, residual)
    ).reshape(steps, size)
