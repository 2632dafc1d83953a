"""Small data sets from plain NumPy generators, independent of dynairl's simulators."""

import numpy as np
import pandas as pd


def play_bandit(value_labels, seed=0, alpha=0.4, beta=6.0, reversal_interval=40):
    """A Q-learner that keeps separate values for each of `value_labels`, one per trial, on reversing arms."""
    rng = np.random.default_rng(seed)
    values = {}
    better_arms = {}
    rows = []
    for trial, label in enumerate(value_labels):
        q = values.setdefault(label, np.zeros(2))
        better_arm = (better_arms.setdefault(label, rng.integers(2)) + trial // reversal_interval) % 2
        choice = int(rng.random() < 1 / (1 + np.exp(-beta * (q[1] - q[0]))))
        reward = float(rng.random() < (0.85 if choice == better_arm else 0.15))
        q[choice] += alpha * (reward - q[choice])
        rows.append((choice, reward))
    return pd.DataFrame(rows, columns=["choice", "reward"])


def walk_grid(step_count, seed=0, size=4, start=0):
    """A random walk between the neighbouring cells of a square grid, with no stays."""
    rng = np.random.default_rng(seed)
    cells = [start]
    while len(cells) < step_count:
        row, column = np.add(divmod(cells[-1], size), [(0, 1), (0, -1), (1, 0), (-1, 0)][rng.integers(4)])
        if 0 <= row < size and 0 <= column < size:
            cells.append(row * size + column)
    return np.array(cells)


def track_circle(frame_count=900):
    """Positions in pixels, at 30 frames a second, around the middle of an arena of 400 by 400."""
    frame = np.arange(frame_count)
    return pd.DataFrame({"frame": frame, "x": 200 + 160 * np.cos(frame / 50), "y": 200 + 160 * np.sin(frame / 50)})
