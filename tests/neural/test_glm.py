import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import dynairl as dr
from dynairl.data.bases import raised_cosines


def test_raised_cosines_end():
    basis = raised_cosines(np.linspace(0, 3, 301), 1.0, 5)
    assert not basis[100:].any()
    assert (np.count_nonzero(basis, axis=1) <= 2).all()


def test_the_kernel_matches_statsmodels_on_enough_rows_to_start_from_a_sample(x64):
    random = np.random.default_rng(0)
    design = sm.add_constant(random.normal(size=(20_000, 5)) * [1, 1, 100, 0.01, 1])
    counts = random.poisson(np.exp(design @ [-1, 0.5, 0, 0.003, 20, -0.4]))
    found = dr.kernels.poisson_regression(design, counts)
    assert found.converged
    np.testing.assert_allclose(
        found.weights, sm.GLM(counts, design, sm.families.Poisson()).fit().params, rtol=1e-5, atol=1e-6
    )


@pytest.mark.parametrize("rows", [999, 20_001, 24_000])
@pytest.mark.parametrize("trouble", ["far from zero", "nearly twins", "rare", "never fires", "large counts", "masked"])
def test_the_kernel_reaches_the_optimum_of_awkward_designs(x64, rows, trouble):
    random = np.random.default_rng(rows)
    plain, exposure, mixing = sm.add_constant(random.normal(size=(rows, 3))), np.ones(rows), np.eye(4)
    if trouble in ("rare", "never fires"):
        plain[:, 3] = np.isin(np.arange(rows), random.choice(rows, 25))
    counts = random.poisson(np.exp(plain @ [9 if trouble == "large counts" else -1, 0.5, -0.3, 1]))
    if trouble == "far from zero":
        mixing[0, 1] = 1e5
    elif trouble == "nearly twins":
        mixing[1:3, 2] = 1, 1e-5
    elif trouble == "never fires":
        counts[plain[:, 3] > 0] = 0
    elif trouble == "masked":
        exposure[::2] = 0
    # Mixing the columns leaves the optimum as it is, and the oracle gets the easy form.
    found, kept = dr.kernels.poisson_regression(plain @ mixing, counts, exposure), exposure > 0
    theirs = sm.GLM(counts[kept], plain[kept], sm.families.Poisson())
    assert found.converged and np.abs(mixing @ np.asarray(found.weights)).max() < 50
    assert theirs.loglike(mixing @ np.asarray(found.weights)) == pytest.approx(theirs.fit().llf, abs=1e-4)


def test_the_model_matches_statsmodels_on_a_design_built_from_shifted_columns():
    model = dr.PoissonGLM(regressors="q", bases=4)
    table = dr.simulate(model, 3000, sessions=2)
    fit = dr.fit(model, dr.read_series(table))
    table["stimulus"] -= table["stimulus"].mean()
    parts = [
        np.stack(
            [table.groupby("session")[column].shift(lag, fill_value=0) for lag in range(first, first + 20)], axis=1
        )
        @ raised_cosines(np.arange(20.0), 20, 4)
        for column, first in (("stimulus", 0), ("spikes", 1))
    ]
    theirs = sm.GLM(
        table["spikes"].to_numpy(), np.column_stack([np.ones(6000), table["q"], *parts]), sm.families.Poisson()
    ).fit()
    row = fit.summary.iloc[0]
    assert row["log_likelihood"] == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(row[fit.model.weight_names].to_numpy(float), theirs.params, atol=1e-4)
    np.testing.assert_allclose(row[["q_low", "q_high"]].to_numpy(float), theirs.conf_int()[1], atol=1e-4)
    assert row["q_low"] < 0.5 < row["q_high"]


def test_a_ridge_is_chosen_by_validation_and_fixed_weights_stay():
    series = dr.read_series(dr.simulate(dr.PoissonGLM(), 3000))
    fit = dr.fit(dr.PoissonGLM(), series, grid={"ridge": [0.1, 1e6]}, fix={"history_0": -2})
    assert fit.summary.loc[0, ["ridge", "history_0", "free_parameters"]].tolist() == [0.1, -2, 16]


def test_a_silent_cell_gets_a_finite_fit_that_says_so():
    row = dr.fit(dr.PoissonGLM(), dr.read_series({"spikes": np.zeros(300)})).summary.iloc[0]
    assert np.isfinite(row["log_likelihood"])
    assert "undetermined" in row["status"]


@pytest.mark.parametrize(("value", "message"), [(-1, "row 1: spikes '-1' is negative"), (0.5, "whole number")])
def test_bad_counts_are_refused(value, message):
    with pytest.raises(dr.InputError, match=message):
        dr.fit(dr.PoissonGLM(), dr.read_series({"spikes": [0, value, 1]}))


def test_another_models_latents_serve_as_regressors():
    trials = dr.simulate(dr.QLearning(), 300)
    behaviour = dr.fit(dr.QLearning(intervals=False), dr.read_trials(trials.assign(time=5.0 * trials["trial"])))
    bins = behaviour.resample(np.arange(0, 1490, 0.5))
    bins["spikes"] = np.random.default_rng(0).poisson(0.5 * np.exp(2 * bins["q_difference"]))
    row = dr.fit(dr.PoissonGLM(regressors="q_difference", history=0), dr.read_series(bins)).summary.iloc[0]
    assert row["q_difference_low"] < 2 < row["q_difference_high"]
    assert row["bias"] == pytest.approx(0, abs=0.1)


def test_the_grasshopper_is_predicted_better_than_by_a_constant_rate(real):
    fit = dr.fit(dr.PoissonGLM(), dr.read_series(pd.read_csv(real("spikes/grasshopper_1ms.csv.gz"))), test=0.2)
    assert fit.baselines["test_advantage"][0] > 10 * fit.baselines["standard_error"][0]


@pytest.mark.parametrize(("rate", "decimals"), [(30, 2), (60, 2), (400, 3), (1000, 3)])
def test_rounded_time_stamps_and_a_gap_give_the_true_bin(rate, decimals):
    times = np.delete(np.arange(3000), range(500, 600)) / rate
    series = dr.read_series({"time": times.round(decimals), "spikes": np.zeros(len(times))})
    assert series.bin == pytest.approx(1 / rate, rel=1e-3)
    assert dr.PoissonGLM(bin=1 / rate).encode(series).steps.start.sum() == 2


@pytest.mark.parametrize("name", ["steps", "ridge", "bias", "bias_low"])
def test_a_regressor_cannot_take_the_name_of_another_column(name):
    with pytest.raises(dr.InputError, match=f"called '{name}'"):
        dr.fit(dr.PoissonGLM(regressors=name), dr.read_series({"spikes": [0, 1, 0], name: [1, 2, 3]}))
