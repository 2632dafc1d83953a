"""Test whether a column of a trial table marks separate values, by a plain model of choices with and without it.

The model is a logistic regression on exponentially weighted sums of past choices and of past choices times rewards.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from dynairl.data.column_roles import ColumnRole
from dynairl.data.counting import pair_keys, tally
from dynairl.data.extra_columns import (
    MIN_EVIDENCE_NATS,
    ExtraColumn,
    iterate_extra_columns,
    refuse_ambiguous_column,
    sample_rows,
)
from dynairl.data.recording import Rows, first_of_runs
from dynairl.errors import InputError

Design = Float[np.ndarray, "trial feature"]
_DECAYS = np.array([0.5, 0.9])
# Each round doubles the lags that a trace covers.
_TRACE_ROUNDS = 6
_NEWTON_ITERATIONS = 8
_MIN_TRIALS_PER_LABEL = 4
_MIN_BLOCK_LENGTH = 5
_MIN_SUBJECT_LENGTH = 50
_MAX_INTERLEAVED_LABELS = 200
# A column is an outcome if it accounts for this share of the changes of choice.
_OUTCOME_ERROR_REDUCTION = 0.7
# Values are shared across conditions if their own rewards explain at most this share of what the others' do.
_MAX_OWN_REWARD_SHARE = 0.25
_MAX_CARRIED_SHARE = 0.3


def _compute_traces(signal: Float[np.ndarray, " trial"], sequence: Int[np.ndarray, " trial"]) -> Design:
    """For each decay, the weighted sum of `signal` over the earlier trials of the same sequence."""
    order = np.argsort(sequence, kind="stable")
    sorted_sequence = sequence[order]
    traces = np.outer(np.roll(signal[order], 1) * ~first_of_runs(sorted_sequence), 1 - _DECAYS)
    for lag in 2 ** np.arange(_TRACE_ROUNDS):
        is_same_sequence = sorted_sequence[lag:] == sorted_sequence[:-lag]
        traces[lag:] += _DECAYS**lag * traces[:-lag] * is_same_sequence[:, None]
    return traces[np.argsort(order)]


def compute_logistic_weights(design: Design, outcome: Float[np.ndarray, " trial"]) -> Float[np.ndarray, " feature"]:
    """Logistic regression by Newton's method, with a standard normal prior on each weight."""
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_ITERATIONS):
        probability = 0.5 + 0.5 * np.tanh(design @ weights / 2)
        curvature = (design.T * probability * (1 - probability)) @ design + np.eye(len(weights))
        weights += np.linalg.solve(curvature, (outcome - probability) @ design - weights)
    return weights


@dataclass(frozen=True)
class _TrialSample:
    """Trials with a choice. `sign` is +1 for the most frequent arm, and `reward` is standardised in each segment."""

    choice: Int[np.ndarray, " trial"]
    sign: Float[np.ndarray, " trial"]
    reward: Float[np.ndarray, " trial"]
    sequence: Int[np.ndarray, " trial"]
    label: Int[np.ndarray, " trial"]

    def compute_reward_traces(self, sequence: Int[np.ndarray, " trial"]) -> Design:
        return _compute_traces(self.sign * self.reward, sequence)

    def compute_history(self, sequence: Int[np.ndarray, " trial"]) -> Design:
        return np.hstack([self.compute_reward_traces(sequence), _compute_traces(self.sign, sequence)])

    def score(self, *designs: Design, mask: Bool[np.ndarray, " trial"] | slice = np.s_[:]) -> float:
        """The log-likelihood of the choices under a regression on `designs` and an intercept."""
        # Scaled so that the prior is weak.
        design = 5 * np.column_stack([*designs, np.ones(len(self.sign))])[mask]
        sign = self.sign[mask]
        return -np.logaddexp(0, -sign * (design @ compute_logistic_weights(design, 1.0 * (sign > 0)))).sum()


def _sample_trials(rows: Rows, column: ExtraColumn, values: dict[str, np.ndarray]) -> _TrialSample | None:
    """The trials on which to test `column`; None if its labels are too rare for learning to show."""
    indices = sample_rows(rows, column)
    input_indices = indices if isinstance(rows.order, slice) else rows.order[indices]
    has_choice = values["choice"][input_indices] >= 0
    indices = indices[has_choice]
    input_indices = input_indices[has_choice]
    segment = rows.segment[input_indices]
    sequence = pair_keys(segment, values["condition"][input_indices]) if "condition" in values else segment
    sequence = pd.factorize(sequence)[0]
    label = pd.factorize(column.values[indices], use_na_sentinel=False)[0]
    pair_count = len(pd.unique(pair_keys(sequence, label)))
    if not len(indices) or len(indices) < _MIN_TRIALS_PER_LABEL * pair_count or pair_count == sequence.max() + 1:
        return None
    choice = values["choice"][input_indices]
    trial_counts = tally(segment, np.ones(len(segment)))
    reward = values["reward"][input_indices]
    reward = reward - tally(segment, reward) / trial_counts
    reward /= np.sqrt(tally(segment, reward**2) / trial_counts) + 1e-300
    return _TrialSample(choice, np.where(choice == np.bincount(choice).argmax(), 1.0, -1.0), reward, sequence, label)


def _count_prediction_errors(context: Int[np.ndarray, " trial"], outcome: Int[np.ndarray, " trial"]) -> int:
    """The errors made by predicting the most frequent outcome of each context."""
    pair_counts = pd.Series(tally(pair_keys(context, outcome), np.ones(len(outcome))))
    return len(outcome) - int(pair_counts.groupby(context).max().sum())


def _has_long_runs(sample: _TrialSample) -> bool:
    return bool(len(sample.label) >= _MIN_BLOCK_LENGTH * first_of_runs(sample.label).sum())


def _is_outcome(sample: _TrialSample) -> bool:
    """Whether the label records the choice, its accuracy or a switch, and so predicts choices without marking any."""
    no_context = np.zeros(len(sample.label), int)
    switches = first_of_runs(sample.choice)
    if _has_long_runs(sample) and np.mean(first_of_runs(sample.label)[switches]) > _OUTCOME_ERROR_REDUCTION:
        return True
    contexts = (sample.label, first_of_runs(sample.label))
    max_error_count = (1 - _OUTCOME_ERROR_REDUCTION) * _count_prediction_errors(no_context, switches)
    return any(_count_prediction_errors(context, switches) < max_error_count for context in contexts)


def _check_blocks(rows: Rows, column: ExtraColumn, sample: _TrialSample) -> None:
    """Refuse a column of long runs at which learning starts afresh, or between which its parameters differ."""
    run = np.cumsum(first_of_runs(sample.label))
    continued_history = sample.compute_history(sample.sequence)
    continued_score = sample.score(continued_history)
    restarted_history = sample.compute_history(pair_keys(sample.sequence, run))
    restarted_score = sample.score(restarted_history)
    gain = restarted_score - continued_score
    # A block that ends according to performance can predict choices too, but what came before it still does.
    carried_gain = sample.score(restarted_history, continued_history - restarted_history) - restarted_score
    if gain > MIN_EVIDENCE_NATS and carried_gain < _MAX_CARRIED_SHARE * gain:
        evidence = f"choices are predicted {gain:.0f} nats better if learning restarts where it changes"
        refuse_ambiguous_column(rows.table, column, evidence, ["session"])
    is_one_run_each = run[-1] == sample.label.max() + 1 and len(run) >= _MIN_SUBJECT_LENGTH * run[-1]
    if column.role is ColumnRole.UNKNOWN and "subject" not in rows.table and is_one_run_each:
        gain = sum(sample.score(restarted_history, mask=run == each) for each in np.unique(run)) - continued_score
        # The penalty of AIC for each further set of weights, which is twice what chance gains.
        if gain > MIN_EVIDENCE_NATS + (restarted_history.shape[1] + 1) * (run[-1] - 1):
            evidence = f"choices are predicted {gain:.0f} nats better if each of its values has its own parameters"
            refuse_ambiguous_column(rows.table, column, evidence, ["subject", "session"])


def _compute_reward_gains(sample: _TrialSample) -> tuple[float, float]:
    """The nats that the rewards of a trial's own label add to the model, and those that the other labels' add."""
    own_sequence = pair_keys(sample.sequence, sample.label)
    own_rewards = sample.compute_reward_traces(own_sequence)
    shared_rewards = sample.compute_reward_traces(sample.sequence)
    choices = np.hstack([_compute_traces(sample.sign, sequence) for sequence in (own_sequence, sample.sequence)])
    full_score = sample.score(choices, own_rewards, shared_rewards)
    return full_score - sample.score(choices, shared_rewards), full_score - sample.score(choices, own_rewards)


def _are_values_shared(sample: _TrialSample) -> bool:
    own_gain, shared_gain = _compute_reward_gains(sample)
    return shared_gain > MIN_EVIDENCE_NATS and own_gain < _MAX_OWN_REWARD_SHARE * shared_gain


def _check_interleaved(rows: Rows, column: ExtraColumn, sample: _TrialSample) -> None:
    """Refuse a column whose interleaved labels may each have their own values."""
    if column.role is ColumnRole.STIMULUS:
        if not _are_values_shared(sample):
            refuse_ambiguous_column(rows.table, column, "its name suggests sets of stimuli", ["condition"])
    elif sample.label.max() < _MAX_INTERLEAVED_LABELS:
        # Both models get a bias for each label, since a label can predict choices without marking values.
        biases = np.eye(sample.label.max() + 1)[sample.label]
        own_history = sample.compute_history(pair_keys(sample.sequence, sample.label))
        gain = sample.score(own_history, biases) - sample.score(sample.compute_history(sample.sequence), biases)
        if gain > MIN_EVIDENCE_NATS and not _are_values_shared(sample):
            evidence = f"choices are predicted {gain:.0f} nats better if each of its labels has its own values"
            refuse_ambiguous_column(rows.table, column, evidence, ["condition", "subject"])


def _check_condition_column(rows: Rows, values: dict[str, np.ndarray]) -> None:
    """Refuse an undeclared column named `condition` if the choices show that its labels share their values."""
    table = rows.table
    if table.headers.get("condition") != "condition" or "condition" in table.layout.declared:
        return
    for column in iterate_extra_columns(rows, [ColumnRole.STIMULUS], names=["condition"]):
        sample = _sample_trials(rows, column, {name: values[name] for name in ("choice", "reward")})
        if sample is not None and _are_values_shared(sample):
            raise InputError(
                f"{table.name}: the column 'condition' would give each of its labels separate values, but the choices "
                "follow rewards from all of them. Pass --ignore-columns condition if it marks a treatment, or "
                "--column condition=condition if it marks sets of stimuli"
            )


def check_trial_structure(rows: Rows, values: dict[str, np.ndarray]) -> None:
    """Refuse a table in which a column's effect on the values is in doubt."""
    _check_condition_column(rows, values)
    roles = set(ColumnRole) - {ColumnRole.SUBJECT, ColumnRole.TRIAL, ColumnRole.ANNOTATION}
    for column in iterate_extra_columns(rows, roles):
        is_rarely_changed = _MIN_BLOCK_LENGTH * np.count_nonzero(column.changes) < len(column.changes)
        if column.role is ColumnRole.PROBABILITY and is_rarely_changed:
            continue
        sample = _sample_trials(rows, column, values)
        is_named = column.role in (ColumnRole.BLOCK, ColumnRole.STIMULUS)
        if sample is None or (not is_named and _is_outcome(sample)):
            continue
        if _has_long_runs(sample):
            _check_blocks(rows, column, sample)
        else:
            _check_interleaved(rows, column, sample)
