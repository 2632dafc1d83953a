import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from tests.cases import MODELS, fit, fitted, table


def test_compare_ranks_by_held_out_score_with_criteria_and_baselines():
    worse = fit("q", table("q"), test=0.25, fix={"alpha": 0.0})
    found = dr.compare(learning=fitted("q"), none=worse).set_index("fit")
    summary = fitted("q").summary
    assert found.index[0] == "learning"
    assert found.loc["none", "difference"] == pytest.approx(
        worse.summary["test_log_likelihood"].sum() - summary["test_log_likelihood"].sum()
    )
    assert found.loc["learning", "aic"] == pytest.approx(16 - 2 * summary["log_likelihood"].sum())
    assert found.loc["learning", "bic"] == pytest.approx(8 * np.log(180) - 2 * summary["log_likelihood"].sum())
    assert (found["standard_error"][1:] > 0).all() and "constant bias" in found.index
    assert dr.compare(fitted("irl"))["aic"].isna().all()


def test_compare_refuses_other_data_steps_observations_and_bins():
    choices_only = dr.fit(dr.QLearning(), dr.read_trials(table("rl-ddm")), test=0.25, restarts=1)
    coarse = dr.fit(dr.PoissonRL(bin=0.05, intervals=False), dr.read_events(table("poisson-rl")), test=0.25, restarts=1)
    for name, other, message in [
        ("q", fitted("q-ssm"), "different data"),
        ("q", fit("q", table("q"), test=0.5), "test blocks"),
        ("rl-ddm", choices_only, "choices and response times; choices"),
        ("poisson-rl", coarse, "bin widths"),
    ]:
        with pytest.raises(dr.InputError, match=message):
            dr.compare(fitted(name), other)


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_fit_can_be_recovered_at_its_own_parameters(name, tmp_path):
    study = dr.recover(fitted(name), 2, rivals=False, restarts=1, out=tmp_path)
    assert study.recovery["run"].nunique() == 2
    assert np.isfinite(study.recovery[["true", "estimate"]]).all(axis=None)
    assert "<img" in (tmp_path / "report.html").read_text()


def test_the_confusion_matrix_tells_learning_from_none():
    rival = {"no learning": dr.QLearning(fixed={"alpha": 0.0})}
    shares = dr.recover(dr.QLearning(), 10, rivals=rival).confusion.pivot(
        index="true", columns="chosen", values="share"
    )
    assert np.diag(shares).min() >= 0.8


def test_a_cohort_matches_states_and_tests_a_preference():
    maze = dr.grid(3, 3)
    model, tables = dr.SwitchingIRL(maze, states=2, intervals=False), []
    for animal in range(6):
        stays = [[0.97, 0.03], [0.1, 0.9]] if animal < 3 else [[0.9, 0.1], [0.03, 0.97]]
        tables.append(
            dr.simulate(
                model, 2000, parameters={"reward": 4 * np.eye(9)[[0, 5]], "transition": stays}, seed=animal
            ).assign(subject=animal)
        )
    found = dr.fit(model, dr.read_paths(pd.concat(tables), maze), restarts=4)
    cohort = dr.cohort(found, prefers=0)
    peaks = found.rewards.groupby(["subject", "state"])["reward"].agg(np.argmax).to_numpy()
    assert cohort.states["shared_state"].tolist() == (peaks == 5).tolist()
    assert cohort.states.groupby("subject")["cluster"].first().tolist() == [0, 0, 0, 1, 1, 1]
    assert (cohort.preference.p_value, len(cohort.preference.null)) == (0.25, 4)
    assert dr.cohort(found, prefers=6).preference.p_value > 0.25
    assert pd.crosstab(dr.cohort(found).states["shared_state"], peaks).max(axis=1).tolist() == [6, 6]


@pytest.fixture(scope="module")
def short_sessions():
    random = np.random.default_rng(0)
    truth = pd.DataFrame(
        {
            "alpha": 0.3 * np.exp(random.normal(0, 0.2, 40)),
            "zeta": 0.85,
            "beta": 4 * np.exp(random.normal(0, 0.2, 40)),
            "bias": random.normal(0, 0.2, 40) + np.repeat([-0.4, 0.4], 20),
        }
    )
    tables = [
        dr.simulate(dr.QLearning(), 100, parameters=dict(row), seed=index).assign(subject=index)
        for index, row in truth.iterrows()
    ]
    return truth, dr.read_trials(pd.concat(tables))


def test_pooling_lowers_the_error_of_short_sessions_and_groups_differ_where_they_do(short_sessions):
    truth, trials = short_sessions
    alone, pooled = (dr.fit(dr.QLearning(intervals=False), trials, pool=pool) for pool in (False, True))
    errors = [(each.summary[truth.columns] - truth).abs().mean() for each in (alone, pooled)]
    assert (errors[1] < errors[0]).all()
    found = dr.group_differences(pooled, {subject: subject < 20 for subject in range(40)}).set_index("parameter")[
        "p_value"
    ]
    assert found["bias"] < 1e-4 < 0.01 < found["beta"]


def test_bouts_and_resampling_keep_the_recordings_clock():
    frame = table("irl").query("subject == 0")
    frame = frame.assign(time=1e6 + 0.5 * np.arange(240) + 100 * frame["session"])
    found = fit("irl", frame)
    latents, bouts = found.latents(), found.bouts()
    assert (bouts["stop"] - bouts["start"]).sum() == pytest.approx(2 * 119 * 0.5)
    assert found.resample(bouts["start"])["state"].tolist() == bouts["state"].tolist()
    resampled = found.resample(1e6 + np.array([-1, 0.7, 100, 160.2, 999]))["p_state_0"]
    np.testing.assert_array_equal(
        resampled, [np.nan, latents["p_state_0"][1], np.nan, latents["p_state_0"][120], np.nan]
    )
    with pytest.raises(dr.InputError, match="overlap"):
        fitted("lick").resample([1.0])


def test_recovery_takes_each_unit_of_a_sweep_with_its_own_setting():
    tables = [dr.simulate(dr.LDS(size), 600).assign(subject=size) for size in (1, 2)]
    swept = dr.fit(dr.LDS(), dr.read_series(pd.concat(tables)), grid={"dimensions": [1, 2]})
    found = dr.recover(swept, 4, rivals=False).recovery
    assert found.query("parameter == 'modulus'").groupby("run").size().tolist() == [1, 2, 1, 2]


def test_resampling_keeps_the_ids_outside_a_named_session():
    trials = dr.read_trials(
        dr.simulate(dr.QLearning(), 120, sessions=2).assign(time=lambda table: table["trial"] + 1.0)
    )
    found = dr.fit(dr.QLearning(intervals=False), trials).resample([0.0, 5.0], session=1)
    assert found["session"].tolist() == ["1", "1"]
    assert found["q_left"].isna().tolist() == [True, False]
