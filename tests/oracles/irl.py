import numpy as np
from scipy.special import logsumexp

from tests.oracles.hmm import forward


def labyrinth():
    """P[s, a, s'] of the binary tree: two children and the parent."""
    dense = np.zeros((127, 3, 127))
    for child in range(1, 127):
        dense[(child - 1) // 2, (child - 1) % 2, child] = dense[child, 2, (child - 1) // 2] = 1
    return dense


def soft_value_and_policy(dense, reward, gamma):
    legal, value = dense.sum(axis=2) > 0, np.zeros(len(dense))
    for _ in range(int(40 / -np.log(gamma))):
        action_values = np.where(legal, reward[:, None] + gamma * dense @ value, -np.inf)
        value = logsumexp(action_values, axis=1)
    return value, np.exp(action_values - value[:, None])


def log_prior(dense, rewards, transition, sigma, kappa):
    joined = dense.sum(axis=1) > 0
    joined = (joined | joined.T) & ~np.eye(len(dense), dtype=bool)
    laplacian = np.diag(joined.sum(axis=1)) - joined
    return kappa * np.log(np.diag(transition)).sum() - np.sum((rewards @ laplacian) ** 2) / (2 * sigma**2)


def step_log_likelihoods(dense, rewards, initial, transition, gamma, session, location):
    """Of each move, summed over the actions that could have made it."""
    moves = np.stack(
        [np.einsum("sa,sat->st", soft_value_and_policy(dense, each, gamma)[1], dense) for each in rewards], axis=-1
    )
    same = session[1:] == session[:-1]
    return forward(initial, transition, moves[location[:-1], location[1:]][same], np.append(True, ~same[:-1])[same])


def from_tables(rewards, transitions):
    """One subject's rewards (state, location), initial distribution and transition matrix, from its output rows."""
    maps = rewards.astype({"location": int}).pivot(index="state", columns="location", values="reward").to_numpy()
    table = transitions.pivot(index="from", columns="to", values="probability")
    return maps, table.loc["start"].to_numpy(), table.drop("start").to_numpy()


def aligned(first, second):
    """The length of the longest common subsequence."""
    best = np.zeros(len(second) + 1, int)
    for item in first:
        best[1:] = np.maximum.accumulate(np.maximum(best[1:], best[:-1] + (np.asarray(second) == item)))
    return best[-1]
