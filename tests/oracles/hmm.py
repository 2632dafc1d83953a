import itertools

import numpy as np
from scipy.special import logsumexp


def enumerate_paths(initial, transition, log_emissions, starts):
    """Every state path and its log joint probability. `transition` may be one matrix per step."""
    steps, states = log_emissions.shape
    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    transition = np.broadcast_to(transition, (steps, states, states))
    with np.errstate(divide="ignore"):
        entering = [
            np.log(initial[paths[:, t]] if t == 0 or starts[t] else transition[t, paths[:, t - 1], paths[:, t]])
            for t in range(steps)
        ]
    return paths, np.sum(entering, axis=0) + log_emissions[np.arange(steps), paths].sum(axis=1)


def posterior(initial, transition, log_emissions, starts):
    """The log-likelihood, counts of starts and of transitions, and each step's posterior."""
    paths, joint = enumerate_paths(initial, transition, log_emissions, starts)
    weight, onehot = np.exp(joint - logsumexp(joint)), np.eye(len(initial))[paths]
    smoothed, fresh = np.einsum("p,ptk->tk", weight, onehot), np.array([True, *starts[1:]])
    pairs = np.einsum("p,t,ptj,ptk->jk", weight, ~fresh[1:], onehot[:, :-1], onehot[:, 1:])
    return logsumexp(joint), smoothed[fresh].sum(axis=0), pairs, smoothed


def forward(initial, transition, likelihoods, starts):
    """Each step's predictive log-probability."""
    found, belief = np.empty(len(likelihoods)), initial
    for t, likelihood in enumerate(likelihoods):
        belief = (initial if starts[t] else belief @ transition) * likelihood
        found[t] = np.log(belief.sum())
        belief = belief / belief.sum()
    return found
