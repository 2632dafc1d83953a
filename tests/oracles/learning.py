import numpy as np
from scipy.special import expit, softmax


def q_learning(
    choice,
    reward,
    alpha,
    zeta,
    beta,
    bias=0.0,
    q0=0.0,
    *,
    arms=2,
    alpha_omission=None,
    unchosen_only=False,
    kernel=(0, 0),
    lapse=0.0,
    decay_ignored=False,
):
    """One session's log-likelihood and predictive values. A choice of -1 is an ignored trial."""
    q, habit, total, values = np.full(arms, float(q0)), np.zeros(arms), 0.0, []
    for arm, paid in zip(choice, reward, strict=True):
        values.append(q.copy())
        if arm < 0:
            q = zeta * q if decay_ignored else q
            continue
        policy = softmax(beta * q + np.append(bias, 0) + kernel[1] * habit)
        total += np.log((1 - lapse) * policy[arm] + lapse / arms)
        change = (alpha if paid > 0 or alpha_omission is None else alpha_omission) * (paid - q[arm])
        kept, q = q[arm], zeta * q
        q[arm] = (kept if unchosen_only else q[arm]) + change
        habit += kernel[0] * (np.eye(arms)[arm] - habit)
    return total, np.array(values)


def grid_smoother(choice, reward, alpha, zeta, beta, bias, noise, points=161):
    """Two noisy arms on a dense grid: the log-likelihood, and the (mean, SD) of each arm, predicted, filtered and
    smoothed.
    """
    axis = np.linspace(-1.6, 2.4, points)
    left = expit(beta * (axis[:, None] - axis) + bias)

    def kernels(arm, paid):
        means = [zeta * axis + alpha * (arm == own) * (paid - axis) for own in (0, 1)]
        densities = [np.exp(-((axis - mean[:, None]) ** 2) / (2 * noise**2)) for mean in means]
        return [each / each.sum(axis=1, keepdims=True) for each in densities]

    def moments(belief):
        margins = belief.sum(axis=1), belief.sum(axis=0)
        return [
            [each @ axis for each in margins],
            [np.sqrt(max(each @ axis**2 - (each @ axis) ** 2, 0)) for each in margins],
        ]

    belief, total, predicted, filtered = np.outer(*[np.isclose(axis, 0)] * 2) * 1.0, 0.0, [], []
    for arm, paid in zip(choice, reward, strict=True):
        predicted.append(belief)
        belief = belief * (1 - left if arm else left)
        total += np.log(belief.sum())
        filtered.append(belief := belief / belief.sum())
        first, second = kernels(arm, paid)
        belief = first.T @ belief @ second
    smoothed = [filtered[-1]]
    for t in range(len(choice) - 2, -1, -1):
        first, second = kernels(choice[t], reward[t])
        smoothed.insert(0, filtered[t] * (first @ (smoothed[0] / (predicted[t + 1] + 1e-300)) @ second.T))
    return total, *(np.array([moments(each) for each in beliefs]) for beliefs in (predicted, filtered, smoothed))


def binned_values(outcomes, bins, arms, alpha, zeta, q0):
    """Bin by bin. `outcomes` maps a bin to (arm, reward)."""
    q, values = np.full(arms, float(q0)), np.empty((bins, arms))
    for t in range(bins):
        values[t], q = q, zeta * q
        if t in outcomes:
            arm, paid = outcomes[t]
            q[arm] += alpha * (paid - values[t, arm])
    return values


def open_bins(licks, gate):
    """Eq 22: no lick in the `gate` bins before."""
    return np.array([not licks[max(t - gate, 0) : t].any() for t in range(len(licks))])


def wiener_density(time, upper, drift, boundary, start):
    """The Fourier series, taken to very many terms."""
    drift, start, k = (-drift, 1 - start, np.arange(1, 4000)) if upper else (drift, start, np.arange(1, 4000))
    series = np.sum(
        k * np.exp(-(k**2) * np.pi**2 * np.asarray(time)[..., None] / (2 * boundary**2)) * np.sin(k * np.pi * start),
        axis=-1,
    )
    return np.pi / boundary**2 * np.exp(-drift * boundary * start - drift**2 * time / 2) * series


def diffuse(drift, boundary, start, count, random, dt=2e-4):
    """Euler paths: which boundary each reached, and when."""
    position, time = np.full(count, boundary * start), np.zeros(count)
    while (going := (position > 0) & (position < boundary)).any():
        position[going] += drift * dt + np.sqrt(dt) * random.standard_normal(going.sum())
        time[going] += dt
    return position > 0, time
