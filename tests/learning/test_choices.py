from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import dynairl as dr
from tests.oracles.learning import q_learning

THETA = {"alpha": 0.3, "zeta": 0.9, "beta": 4.0, "bias": 0.2}


@pytest.fixture(scope="module")
def table():
    found = dr.simulate(dr.QLearning(), 400, parameters=THETA)
    return found.assign(choice=(found["choice"] == "right").astype(float).mask(found["trial"].isin([0, 50, 51, 399])))


def arrays(table):
    return table["choice"].fillna(-1).to_numpy(int), table["reward"].to_numpy()


@pytest.mark.parametrize(
    ("options", "more", "oracle"),
    [
        ({}, {"q0": 0.4}, {"q0": 0.4}),
        ({"ignored": "decay", "forget_unchosen": False}, {}, {"decay_ignored": True}),
        (
            {"separate_rates": True, "forget_unchosen": True},
            {"alpha_omission": 0.1},
            {"alpha_omission": 0.1, "unchosen_only": True},
        ),
        (
            {"choice_kernel": True, "lapses": True},
            {"kernel_rate": 0.4, "kernel_weight": 1.5, "lapse": 0.1},
            {"kernel": (0.4, 1.5), "lapse": 0.1},
        ),
    ],
)
def test_every_option_matches_the_oracle(table, options, more, oracle):
    fit = dr.fit(dr.QLearning(**options), dr.read_trials(table), fix=THETA | more)
    likelihood, values = q_learning(*arrays(table), **THETA, **oracle)
    assert fit.summary["log_likelihood"][0] == pytest.approx(likelihood, abs=1e-9)
    assert (fit.summary["status"][0], fit.summary["steps"][0]) == ("fixed", 396)
    np.testing.assert_allclose(fit.latents()[["q_left", "q_right"]], values, atol=1e-12)


def test_three_arms_match_the_oracle():
    table, coding = dr.simulate(dr.QLearning(arms=("a", "b", "c")), 300), {arm: arm for arm in "abc"}
    row = dr.fit(dr.QLearning(intervals=False), dr.read_trials(table, choices=coding)).summary.iloc[0]
    wanted = q_learning(
        table["choice"].map("abc".index),
        table["reward"],
        *row[["alpha", "zeta", "beta"]],
        row[["bias_a", "bias_b"]].to_numpy(float),
        arms=3,
    )
    assert row["log_likelihood"] == pytest.approx(wanted[0], abs=1e-8)


def test_rewarding_left_raises_the_probability_of_left():
    latents = dr.fit(
        dr.QLearning(), dr.read_trials({"choice": ["L", "L", "R"], "reward": [1, 1, 0]}), fix=THETA
    ).latents()
    assert latents["p_left"].is_monotonic_increasing
    np.testing.assert_allclose(latents[["q_chosen", "rpe", "q_difference"]][:2], [[0, 1, 0], [0.3, 0.7, 0.3]])


def test_the_authors_likelihoods_are_reproduced_and_default_fits_reach_them(real):
    trials = pd.read_csv(real("foraging/hou_trials.csv.gz"), dtype={"session": str})
    authors = pd.read_csv(real("foraging/hou_author_fits.csv"))
    assert len(authors) == 137
    for row in authors.itertuples():
        own = trials[(trials["subject"] == row.subject) & ((trials["session"] == row.session) | (row.session == "all"))]
        found = dr.fit(dr.QLearning(), dr.read_trials(own), fix={name: getattr(row, name) for name in THETA})
        assert found.summary["log_likelihood"][0] == pytest.approx(row.log_likelihood, abs=1e-6)
    fits = [dr.fit(dr.QLearning(), dr.read_trials(trials), per=per).summary for per in ("session", "subject")]
    both = pd.concat([fits[0], fits[1].assign(session="all")]).merge(authors, on=["subject", "session"])
    assert len(both) == 137
    assert (both["log_likelihood_x"] > both["log_likelihood_y"] - 0.01).all()
    assert both["status"].str.contains("ridge").mean() > 0.5


def test_interval_ends_lie_where_the_oracles_profile_has_fallen_by_1_92(table):
    row = dr.fit(dr.QLearning(), dr.read_trials(table)).summary.iloc[0]
    for end in row["bias_low"], row["bias_high"]:
        best = minimize(
            lambda x, end=end: -q_learning(*arrays(table), *x, end)[0],
            row[["alpha", "zeta", "beta"]].to_numpy(float),
            bounds=[(0, 1), (0, 1), (0, 100)],
        )
        assert row["log_likelihood"] + best.fun == pytest.approx(1.92, abs=0.05)


def test_noisy_parameters_are_recovered_with_honest_intervals():
    found = dr.recover(dr.QStateSpace(), 30, steps=5000, rivals=False, restarts=1).coverage.set_index("parameter")
    assert (found["median_error"].abs() < 0.12 * found["true"] + 0.02).all()
    assert (found["coverage"] >= 0.8).all()


def test_zero_noise_is_q_learning_and_a_boundary_is_named(table):
    trials = dr.read_trials(table)
    plain, held, free = (
        dr.fit(*pair[:1], trials, fix=pair[1]).summary.iloc[0]
        for pair in [(dr.QLearning(), {}), (dr.QStateSpace(), {"noise": 0}), (dr.QStateSpace(), {})]
    )
    assert held["log_likelihood"] == pytest.approx(plain["log_likelihood"], abs=1e-5)
    assert free["log_likelihood"] > plain["log_likelihood"] - 1e-4
    assert free["noise_low"] == 0
    assert ("noise" in free["status"]) == (free["noise"] == 0)


def test_em_and_optax_agree_with_the_default_search():
    trials = dr.read_trials(dr.simulate(dr.QStateSpace(), 250, sessions=4))
    routes = [{}, {"method": "em"}, {"optimizer": "lbfgs"}, {"optimizer": "adam", "minibatch": 2}]
    best, *others = (
        dr.fit(dr.QStateSpace(intervals=False, **route), trials, restarts=1).summary["log_likelihood"][0]
        for route in routes
    )
    np.testing.assert_allclose(others, best, atol=0.5)
    assert others[1] == pytest.approx(best, abs=0.01)


def test_predictive_values_ignore_later_trials_and_smoothed_ones_do_not(table):
    changed = table.assign(choice=table["choice"].where(table["trial"] < 200, 1 - table["choice"]))
    first, second = (
        dr.fit(dr.QStateSpace(intervals=False), dr.read_trials(each), fix=THETA | {"noise": 0.1}).latents()[:201]
        for each in (table, changed)
    )
    pd.testing.assert_frame_equal(*(each[["q_left", "q_right_sd", "p_left"]] for each in (first, second)))
    assert abs(first["q_left_smoothed"][199] - second["q_left_smoothed"][199]) > 1e-3


def test_declared_codings_give_the_same_fit_and_swapping_sides_flips_the_bias(table):
    plain = dr.fit(dr.QLearning(), dr.read_trials(table)).summary.iloc[0]
    for left, right, none in (1, 2, 0), (-1, 1, 0), (0, 1, 2):
        coded = table.assign(choice=table["choice"].map({0: left, 1: right}).fillna(none))
        with pytest.raises(dr.InputError, match=r"row \d+: choice .* --choices"):
            dr.read_trials(coded)
        swapped = dr.fit(
            dr.QLearning(), dr.read_trials(coded, choices={"left": right, "right": left, "none": none})
        ).summary.iloc[0]
        np.testing.assert_allclose(
            swapped[list(THETA)].to_numpy(float), plain[list(THETA)].to_numpy(float) * [1, 1, 1, -1], rtol=5e-3
        )


def test_values_cross_sessions_only_when_carried_over(table):
    halves = table.assign(session=table["trial"] // 200)
    apart, carried = (
        dr.fit(dr.QLearning(carry_over=carry), dr.read_trials(halves), fix=THETA).summary["log_likelihood"][0]
        for carry in (False, True)
    )
    assert apart == pytest.approx(sum(q_learning(*arrays(half), **THETA)[0] for _, half in halves.groupby("session")))
    assert carried == pytest.approx(q_learning(*arrays(table), **THETA)[0])


def test_an_animal_that_always_goes_left_gets_a_finite_fit_that_says_so():
    row = dr.fit(dr.QLearning(), dr.read_trials({"choice": [0] * 100, "reward": [0, 1] * 50})).summary.iloc[0]
    assert np.isfinite(row["log_likelihood"])
    assert "undetermined" in row["status"]


def test_bounds_hold_and_beta_follows_the_size_of_rewards(table):
    plain, large = (
        dr.fit(dr.QLearning(intervals=False), dr.read_trials(table.assign(reward=size * table["reward"]))).summary.iloc[
            0
        ]
        for size in (1, 50)
    )
    assert (50 * large["beta"], large["log_likelihood"]) == pytest.approx(
        (plain["beta"], plain["log_likelihood"]), rel=1e-2
    )
    bounded = dr.fit(
        dr.QLearning(bounds={"zeta": (0.2, 0.5)}, free="q0", intervals=False), dr.read_trials(table)
    ).summary.iloc[0]
    assert (bounded["zeta"], bounded["free_parameters"]) == (0.5, 5)


@dataclass(frozen=True)
class Counterfactual(dr.UpdateRule):
    def parameters(self):
        return {"alpha": dr.Parameter(0, 1, usual=0.3)}

    def update(self, q, chosen, reward, theta):
        return q + theta["alpha"] * chosen.sum(axis=0) * ((2 * chosen - 1) * reward - q)


def test_a_users_rule_fits_saves_and_scores_once_it_is_passed_again(tmp_path):
    trials = dr.read_trials(dr.simulate(model := dr.QLearning(rule=Counterfactual()), 2000))
    fit = dr.fit(model, trials, out=tmp_path)
    assert fit.summary["alpha_low"][0] < 0.3 < fit.summary["alpha_high"][0]
    pd.testing.assert_frame_equal(dr.load(tmp_path).summary, fit.summary)
    with pytest.raises(dr.InputError, match="rule="):
        dr.load(tmp_path).score(trials)
    assert dr.load(tmp_path, rule=Counterfactual()).score(trials)["log_likelihood"][0] == pytest.approx(
        fit.summary["log_likelihood"][0]
    )


@pytest.mark.parametrize("intervals", [True, False])
def test_an_optimiser_that_stops_short_is_not_called_converged(table, intervals):
    model = dr.QLearning(optimizer="sgd", learning_rate=1e-12, intervals=intervals)
    row = dr.fit(model, dr.read_trials(table), restarts=1).summary.iloc[0]
    assert row["status"].startswith("stalled; the default search does")
    assert np.isnan(row["alpha_low"])


def test_an_optimiser_that_leaps_to_where_the_likelihood_is_flat_is_not_called_converged():
    trials = dr.read_trials(dr.simulate(dr.QLearning(), 200, sessions=3, subjects=3))
    found, best = (
        dr.fit(dr.QLearning(**own), trials).summary for own in ({"optimizer": "sgd", "learning_rate": 10}, {})
    )
    behind = best["log_likelihood"] - found["log_likelihood"]
    assert behind.max() > 50
    assert found["status"].str.startswith("stalled").tolist() == (behind > 0.5).tolist()


def test_values_cannot_be_carried_between_sessions_fitted_apart(table):
    with pytest.raises(dr.InputError, match="fitted apart"):
        dr.fit(
            dr.QLearning(carry_over=True), dr.read_trials(table.assign(session=table["trial"] // 200)), per="session"
        )
