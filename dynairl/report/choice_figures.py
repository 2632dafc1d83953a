"""Figures of Q-learning from choices."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynairl.analysis import checks
from dynairl.fitting.findings import UnitView
from dynairl.report.check_plots import excerpt, legend_above, real_and_simulated, steps_of, with_band
from dynairl.report.learner_figures import cautions, estimates_only, sections
from dynairl.report.style import INK, PALE, colour, panels, short

__all__ = ["CAPTION", "TITLE", "cautions", "overview", "sections"]

TITLE = "Q-learning"
CAPTION = (
    "Long ticks are rewarded choices: above the mean, where every outcome is a gain. Values are predictive, with 95% "
    "bands where there is noise. In the lower row dots are the data, and lines the same statistics of the model's "
    "predictions for the subject's own trials, each given the real ones before it."
)
_LAGS, _LONGEST_RUN, _OFFSETS = 8, 15, np.arange(-10, 26)


def choices(view: UnitView, ax: Axes, trials: int = 400) -> None:
    """Choices and rewards at the start of the longest session, with the predicted probability of the first arm."""
    part, arms = excerpt(view, trials), view.model.arms
    choice, reward = (steps_of(view).columns[name][part] for name in ("credited", "reward"))
    is_rewarded = reward > _get_reward_threshold(view)
    for arm in range(len(arms)):
        x, (base, sign) = np.flatnonzero(choice == arm), (1.04, 1) if arm == 0 else (-0.04, -1)
        ax.vlines(x, base, base + sign * np.where(is_rewarded[x], 0.24, 0.09), color=colour(arm), linewidth=0.9)
    ax.plot(view.latents[f"p_{arms[0]}"][part], color=INK, linewidth=0.9)
    ax.set(
        title="Choices and rewards",
        ylabel=f"P({short(arms[0])})",
        yticks=(0, 0.5, 1),
        ylim=(-0.3, 1.3),
        xlim=(0, max(len(choice) - 1, 1)),
    )


def values(view: UnitView, ax: Axes, trials: int = 400) -> None:
    """Each arm's predictive value at the start of the longest session."""
    part = excerpt(view, trials)
    for index, arm in enumerate(view.model.arms[:8]):
        with_band(ax, np.arange(part.stop - part.start), view.latents, f"q_{arm}", part, colour(index), arm)
    ax.set(title="Values", xlabel="trial", ylabel="Q")
    legend_above(ax)


class _Behaviour(NamedTuple):
    """The trials with a choice. `outcomes` are the choice of the first arm, and its predicted probability."""

    first_arm: np.ndarray
    is_rewarded: np.ndarray
    start: np.ndarray
    outcomes: tuple[np.ndarray, np.ndarray]
    advantage: np.ndarray


def _get_reward_threshold(view: UnitView) -> float:
    """An outcome above this counts as a reward: 0 if any outcome is that low, and otherwise the mean."""
    rewards = steps_of(view).columns["reward"][steps_of(view).scored]
    return 0.0 if not len(rewards) or rewards.min() <= 0 or np.ptp(rewards) == 0 else rewards.mean()


def _collect_behaviour(view: UnitView) -> _Behaviour:
    has_choice = steps_of(view).scored
    steps = checks.answered(steps_of(view))
    first_arm = steps.columns["credited"] == 0
    probability = view.latents[f"p_{view.model.arms[0]}"][has_choice]
    advantage = -np.diff(view.schedule[has_choice])[:, 0] if len(view.schedule) else np.zeros(len(steps))
    is_rewarded = steps.columns["reward"] > _get_reward_threshold(view)
    return _Behaviour(first_arm, is_rewarded, steps.start, (1.0 * first_arm, probability), advantage)


def history_kernels(view: UnitView, ax: Axes) -> None:
    """How past rewarded and unrewarded choices raise the log-odds of repeating them: data (dots) and model."""
    behaviour = _collect_behaviour(view)
    real, predicted = (checks.history_kernels(*behaviour[:3], _LAGS, outcome) for outcome in behaviour.outcomes)
    for index, label in enumerate(("rewarded", "unrewarded")):
        real_and_simulated(ax, np.arange(1, _LAGS + 1), (real[index], predicted[index]), colour(2 + index), label)
    ax.axhline(0, color=PALE, zorder=0)
    ax.set(title="History kernels", xlabel="trials back", ylabel="weight")
    ax.margins(y=0.25)
    ax.legend(loc="upper right", ncols=2, columnspacing=0.8, handletextpad=0.2, borderaxespad=0)


def block_switches(view: UnitView, ax: Axes) -> None:
    """Choices around the trial at which the richer arm changes. The table must give `p_left` and `p_right`."""
    behaviour = _collect_behaviour(view)
    curves = [
        checks.around_switches(outcome, behaviour.advantage, behaviour.start, _OFFSETS)
        for outcome in behaviour.outcomes
    ]
    real_and_simulated(ax, _OFFSETS, curves)
    ax.axvline(0, color=PALE, zorder=0)
    ax.set(title="Block switches", xlabel="trials from the switch", ylabel="P(newly richer arm)", ylim=(0, 1))


def run_lengths(view: UnitView, ax: Axes) -> None:
    """How long the animal keeps to one side, and how long it would at the model's probabilities of switching."""
    behaviour = _collect_behaviour(view)
    shares = [
        checks.compute_run_length_shares(behaviour.first_arm, behaviour.start, _LONGEST_RUN, outcome)
        for outcome in behaviour.outcomes
    ]
    real_and_simulated(ax, np.arange(1, _LONGEST_RUN + 1), shares)
    ax.set(title="Run lengths", xlabel=f"trials (last: {_LONGEST_RUN} or more)", ylabel="share of runs")
    ax.legend(ax.lines, ["data", "model"])


def overview(view: UnitView, figure: Figure) -> Figure:
    if view.unit is None:
        return estimates_only(view, figure)
    lower = [history_kernels, *([block_switches] if len(view.schedule) else []), run_lengths]
    first, second, *axes = panels(figure, [(1.2, [1]), (1.2, [1]), (1.5, [1 / 3] * len(lower))])
    choices(view, first)
    values(view, second)
    for plot, ax in zip(lower, axes, strict=True):
        plot(view, ax)
    return figure
