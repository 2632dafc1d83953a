"""Statistics of behaviour, to set real data beside data simulated from their fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from dynairl.data.recording import first_of_runs
from dynairl.data.steps import Steps
from dynairl.data.trial_structure import compute_logistic_weights
from dynairl.fitting.findings import UnitView

_MOST_SIMULATED_STEPS = 50_000


def imitation(view: UnitView) -> pd.DataFrame:
    """A table simulated from a fit, with sessions as long as its own, up to a bounded total."""
    lengths = np.minimum(view.fit.lengths, _MOST_SIMULATED_STEPS)
    kept = lengths[np.cumsum(lengths) <= _MOST_SIMULATED_STEPS].tolist()
    return pd.DataFrame(view.model.simulate(view.model.generating(view.estimate), kept, np.random.default_rng(0)))


def run_lengths(values: np.ndarray, start: Bool[np.ndarray, " step"], longest: int) -> Float[np.ndarray, " length"]:
    """The share of runs of one value that have each length from 1; the last holds all longer ones too."""
    lengths = np.diff(np.append(np.flatnonzero(first_of_runs(values) | start), len(values)))
    return np.bincount(np.minimum(lengths, longest), minlength=longest + 1)[1:] / max(len(lengths), 1)


def reversal_rate(
    location: Int[np.ndarray, " step"], start: Bool[np.ndarray, " step"], has_choice: Bool[np.ndarray, " location"]
) -> float:
    """How often a move goes back to where the one before came from, where there was another way."""
    keep = first_of_runs(location) | start
    location, sequence = location[keep], np.cumsum(start)[keep]
    before, here, after = location[:-2], location[1:-1], location[2:]
    known = (sequence[2:] == sequence[:-2]) & (before >= 0) & (here >= 0) & (after >= 0) & has_choice[here]
    return float(np.mean((after == before)[known])) if known.any() else np.nan


def answered(steps: Steps) -> Steps:
    """The trials with a choice, those around an ignored one being neighbours."""
    has_choice = steps.columns["credited"] >= 0
    return replace(steps[has_choice], start=first_of_runs(np.cumsum(steps.start)[has_choice]))


def history_kernels(
    first_arm: Bool[np.ndarray, " trial"],
    rewarded: Bool[np.ndarray, " trial"],
    start: np.ndarray,
    lags: int,
    outcome: Float[np.ndarray, " trial"],
) -> Float[np.ndarray, "2 lag"]:
    """Logistic weights of past rewarded and unrewarded choices on `outcome`: the first arm, or its probability."""
    sign, sequence = np.where(first_arm, 1.0, -1.0), np.cumsum(start)
    signals = sign * rewarded, sign * ~rewarded
    past = [
        np.where((np.roll(sequence, lag) == sequence) & (np.arange(len(sign)) >= lag), np.roll(s, lag), 0)
        for s in signals
        for lag in range(1, lags + 1)
    ]
    return compute_logistic_weights(np.column_stack([*past, np.ones(len(sign))]), outcome)[:-1].reshape(2, lags)


def compute_run_length_shares(
    first_arm: Bool[np.ndarray, " trial"], start: np.ndarray, longest: int, outcome: Float[np.ndarray, " trial"]
) -> Float[np.ndarray, " length"]:
    """The share of runs on one side that have each length from 1, given the rate at which `outcome` ends real runs.

    `outcome` is the first arm, or its probability. The last share holds all longer runs too.
    """
    index = np.arange(len(start))
    run_length = index + 1 - np.maximum.accumulate(np.where(first_of_runs(first_arm) | start, index, 0))
    has_next = ~start[1:]
    lengths = run_length[:-1][has_next]
    switches = np.where(first_arm[:-1], 1 - outcome[1:], outcome[1:])[has_next]
    hazard = np.bincount(lengths, switches, longest) / np.maximum(np.bincount(lengths, minlength=longest), 1)
    hazard = np.append(hazard[1:longest], 1)
    return hazard * np.cumprod(np.append(1, 1 - hazard[:-1]))


def around_switches(
    first_arm: Float[np.ndarray, " trial"],
    advantage: Float[np.ndarray, " trial"],
    start: np.ndarray,
    offsets: np.ndarray,
) -> Float[np.ndarray, " offset"]:
    """The rate of choosing the arm that has just become the richer, around the trials at which it does."""
    side, sequence = np.sign(advantage), np.cumsum(start)
    switches = np.flatnonzero((side * np.roll(side, 1) < 0) & ~start)
    index = np.clip(wanted := switches[:, None] + offsets, 0, len(side) - 1)
    inside = (index == wanted) & (sequence[index] == sequence[switches, None])
    chosen = np.where(side[switches, None] > 0, first_arm[index], 1 - first_arm[index])
    return (chosen * inside).sum(axis=0) / np.where(inside.any(axis=0), inside.sum(axis=0), np.nan)


def rescaled_intervals(
    counts: Int[np.ndarray, " step"], expected: Float[np.ndarray, " step"], start: np.ndarray, at_start: bool = False
) -> Float[np.ndarray, " interval"]:
    """Sorted time-rescaled intervals, which are uniform on (0, 1) if the rate is right.

    An event is put anywhere in its step, which is exact for Poisson counts, or else `at_start` of it.
    """
    step = np.repeat(np.arange(len(counts)), counts.astype(int))
    within = 0 if at_start else np.random.default_rng(0).random(len(step))
    clock = np.sort((np.cumsum(expected) - expected)[step] + within * expected[step])
    return np.sort(-np.expm1(-np.diff(clock)[np.diff(np.cumsum(start)[step]) == 0]))


def stopping_hazard(
    licks: Int[np.ndarray, " step"], outcome: Bool[np.ndarray, " step"], start: np.ndarray, longest: int
) -> Float[np.ndarray, "step count"]:
    """For each outcome and number of further licks: 1 if licking stopped there, 0 if it went on, NaN if it had."""
    stretch = np.cumsum(start | np.roll(outcome, 1))
    ends_sequence = np.append(start[1:], True)[outcome]
    further = np.where(ends_sequence, 0, np.append(np.bincount(stretch, licks), 0)[stretch[outcome] + 1])[:, None]
    return np.where(further >= np.arange(longest), further == np.arange(longest), np.nan)
