"""The default search finds slow modes, and a status or an estimate says only what the data support."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from tests.synthetic_tasks import play_bandit

TRIALS = play_bandit([0] * 400)
QUICK = dr.QLearning(intervals=False)


def fit_summary(model, table, **options):
    return dr.fit(model, dr.read_trials(table), **options).summary.iloc[0]


@pytest.mark.parametrize(
    ("switches", "truth"),
    [
        ({}, {"alpha": 0.0008, "zeta": 1.0, "beta": 90.0}),
        ({"choice_kernel": True}, {"alpha": 0.8, "beta": 2.0, "bias": 0.6, "kernel_rate": 0.003, "kernel_weight": -10}),
    ],
)
def test_default_search_reaches_slow_modes(switches, truth):
    model = QUICK.replace(**switches)
    trials = dr.read_trials(dr.simulate(model, 400, subjects=12, parameters=truth))
    default, thorough = (dr.fit(model, trials, restarts=count).summary["log_likelihood"] for count in (None, 64))
    assert (thorough - default).max() < 0.5


def test_parameter_that_no_trial_uses_has_no_estimate():
    table = pd.concat([TRIALS.assign(subject="gains", reward=TRIALS["reward"] + 1), TRIALS.assign(subject="mixed")])
    summary = dr.fit(dr.QLearning(separate_rates=True), dr.read_trials(table)).summary
    assert summary[["alpha_omission", "alpha_omission_low"]].isna().to_numpy().tolist() == [[True] * 2, [False] * 2]
    assert summary["status"].str.contains("no data inform: alpha_omission").tolist() == [True, False]
    assert summary["alpha"].notna().all()


def test_learning_rate_above_zeta_is_flagged():
    statuses = [fit_summary(QUICK, TRIALS, fix={"alpha": 0.6, "zeta": zeta})["status"] for zeta in (0.5, 0.7)]
    assert ["values oscillate" in status for status in statuses] == [True, False]


def test_deterministic_choices_are_no_ridge():
    rng = np.random.default_rng(0)
    values = np.zeros(2)
    rows = []
    for _ in range(400):
        choice = int(values[1] > values[0])
        rows.append((choice, rng.uniform(-1, 0.8)))
        values[choice] += 0.07 * (rows[-1][1] - values[choice])
    table = pd.DataFrame(rows, columns=["choice", "reward"])
    row = fit_summary(dr.QLearning(fixed={"zeta": 1.0}), table)
    assert (row["beta_high"], "ridge" in row["status"]) == (pytest.approx(100, 0.01), False)
    assert 0.03 < row["alpha_low"] < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_interval_ends_lie_on_the_profile(seed):
    table = play_bandit([0] * 150, seed, alpha=0.3, beta=4.0)
    row = fit_summary(dr.QLearning(), table)
    for name, end in (("alpha", "alpha_low"), ("beta", "beta_high")):
        # The cap on beta is lifted, since it can end the profile of alpha.
        model = QUICK.replace(bounds={"beta": (0, 1e5)}) if name == "alpha" else QUICK
        fall = row["log_likelihood"] - fit_summary(model, table, fix={name: max(row[end], 1e-3)})["log_likelihood"]
        assert fall < 1.92 if row[end] in (0, 100) else fall == pytest.approx(1.92, abs=0.1)


def test_predictive_check_passes_the_true_model_on_any_task():
    rng = np.random.default_rng(0)
    means = 50 + np.cumsum(rng.normal(0, 2, (3000, 2)), axis=0) % 40
    values = np.full(2, 50.0)
    rows = []
    for trial_means in means:
        choice = int(rng.logistic() < 0.2 * (values[1] - values[0]))
        rows.append((choice, rng.normal(trial_means[choice], 8)))
        values[choice] += 0.4 * (rows[-1][1] - values[choice])
    trials = dr.read_trials(pd.DataFrame(rows, columns=["choice", "reward"]))
    view = dr.fit(QUICK, trials, fix={"zeta": 1, "bias": 0, "q0": 50}).unit()
    axes = plt.figure().add_subplot()
    dr.plots.run_lengths(view, axes)
    observed, predicted = (line.get_ydata() for line in axes.lines)
    plt.close("all")
    assert predicted.sum() == pytest.approx(1)
    np.testing.assert_allclose(predicted, observed, atol=0.05)


@dataclass(frozen=True)
class SummingRule(dr.UpdateRule):
    def parameters(self):
        return {"alpha": dr.Parameter(0, 1, usual=0.3)}

    def update(self, q, chosen, reward, theta):
        return q + theta["alpha"] * chosen * (reward - (chosen * q).sum())


@pytest.mark.parametrize("noisy", [False, True])
def test_users_rule_sees_one_fit(noisy):
    model = QUICK.replace(noisy=noisy)
    expected = fit_summary(model, TRIALS, fix={"zeta": 1})["log_likelihood"]
    assert fit_summary(model.replace(rule=SummingRule()), TRIALS)["log_likelihood"] == pytest.approx(expected, abs=1e-3)


def test_biases_of_four_arms_can_be_fixed_by_either_name(command, tmp_path):
    assert command("simulate", "q", "--arms", "a,b,c,d", "--steps", 200, "--out", tmp_path / "trials.csv")[0] == 0

    def run_fit(assignment):
        arguments = "--choices", "a=a,b=b,c=c,d=d", "--fix", assignment, "--no-intervals", "--overwrite"
        return command("fit", "q", tmp_path / "trials.csv", *arguments, "--out", tmp_path / "out")

    for assignment, expected in (("bias_a=0", [True, False, False]), ("bias=0", [True] * 3)):
        assert run_fit(assignment)[0] == 0
        assert (dr.load(tmp_path / "out").summary.loc[0, ["bias_a", "bias_b", "bias_c"]] == 0).tolist() == expected
    assert "bias_a, bias_b, bias_c, q0, not 'bias_z'" in run_fit("bias_z=0")[2]


def test_rprop_takes_its_first_step_from_the_learning_rate():
    trials = dr.read_trials(TRIALS)
    for rate in (0.003, 0.2):
        state = dr.start(QUICK.replace(optimizer="rprop", learning_rate=rate), trials)[1]
        np.testing.assert_allclose(state.memory[3][0].step_sizes, rate, rtol=1e-6)


@pytest.mark.parametrize("model", [dr.QLearning(carry_over=True), dr.RLDDM(carry_over=True)], ids=["q", "rl-ddm"])
def test_simulator_carries_values_across_sessions_but_not_subjects(model):
    table = dr.simulate(model, 40, sessions=3, subjects=2)
    first_rows = table.groupby(["subject", "session"]).head(1)
    assert first_rows.filter(like="true_q").any(axis=1).tolist() == [False, True, True] * 2


def test_fit_simulates_rewards_of_its_own_size():
    fit = dr.fit(QUICK, dr.read_trials(TRIALS.assign(reward=30 * TRIALS["reward"])))
    assert set(fit.simulate(steps=200)["reward"]) == {0, 30}


def test_compare_goes_by_what_is_scored():
    table = dr.simulate(dr.RLDDM(), 150)

    def fit(model, frame):
        return dr.fit(model.replace(intervals=False), dr.read_trials(frame), restarts=1, test=0.2)

    ranking = dr.compare(split=fit(dr.QLearning(), table), shared=fit(dr.QLearning(), table.drop(columns="condition")))
    assert {"split", "shared"} <= set(ranking["fit"])
    with pytest.raises(dr.InputError, match="different data"):
        dr.compare(fit(dr.RLDDM(), table), fit(dr.RLDDM(), table.assign(rt=table["rt"] / 2)))


def test_first_arms_bias_is_fixed_alone_among_three_arms():
    table = pd.DataFrame({"choice": np.random.default_rng(0).choice(3, 200, p=[0.2, 0.6, 0.2]), "reward": 1})
    trials = dr.read_trials(table, choices={"left": 0, "middle": 1, "right": 2})
    row = dr.fit(QUICK.replace(fixed={"bias_left": 0, "beta": 0}), trials).summary.iloc[0]
    counts = np.bincount(table["choice"])
    assert (row["bias_left"], row["bias_middle"]) == pytest.approx((0, np.log(2 * counts[1] / counts[::2].sum())), 1e-3)
    assert fit_summary(QUICK.replace(fixed={"bias_left": 0.5}), TRIALS)["bias"] == 0.5


def test_rule_may_have_a_parameter_named_reward_scale():
    class ScaledRule(dr.UpdateRule):
        def parameters(self):
            return {"alpha": dr.Parameter(0, 1, 0.3), "reward_scale": dr.Parameter(0, 20, 1.0)}

        def update(self, q, chosen, reward, theta):
            return q + theta["alpha"] * chosen * (theta["reward_scale"] * reward - q)

    row = fit_summary(QUICK.replace(rule=ScaledRule(), fixed={"beta": 1}), TRIALS)
    expected = fit_summary(QUICK.replace(fixed={"zeta": 1}), TRIALS)
    assert row["reward_scale"] == pytest.approx(expected["beta"], 0.01)
