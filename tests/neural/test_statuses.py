"""What a GLM or an LDS says of degenerate data, and what a fitted GLM simulates."""

import numpy as np
import pandas as pd
import pytest

import dynairl as dr

RNG = np.random.default_rng(0)
SPEED = RNG.normal(20, 2, 2000)
BINS = pd.DataFrame({"speed": SPEED, "spikes": RNG.poisson(np.exp(0.1 * SPEED - 2)), "laser": np.arange(2000) % 9 == 0})


def test_separation_is_flagged_with_or_without_intervals():
    series = dr.read_series(BINS.assign(spikes=BINS["spikes"] * ~BINS["laser"]))
    model = dr.PoissonGLM(regressors="speed,laser", history=0)
    statuses = {dr.fit(model, series, intervals=intervals).summary["status"].item() for intervals in (True, False)}
    assert statuses == {"converged; undetermined without a ridge: laser"}


def test_regressor_that_is_always_zero_has_no_estimate():
    model = dr.PoissonGLM(regressors="speed,laser", history=0, ridge=1.0)
    row = dr.fit(model, dr.read_series(BINS.assign(laser=0))).summary.iloc[0]
    assert np.isnan(row["laser"])
    assert row["status"].endswith("no data inform: laser")


def test_saved_glm_simulates_with_its_own_regressors(tmp_path):
    dr.fit(dr.PoissonGLM(regressors="speed", history=0), dr.read_series(BINS), out=tmp_path)
    simulated = dr.load(tmp_path).simulate(steps=2000)
    np.testing.assert_array_equal(simulated["speed"], SPEED)
    assert simulated["spikes"].mean() == pytest.approx(BINS["spikes"].mean(), rel=0.1)
    assert dr.recover(tmp_path, 4, rivals=False).coverage.set_index("parameter").loc["speed", "rms_error"] < 0.03


def test_copied_channel_is_named():
    table = dr.simulate(dr.LDS(), 200)
    copied = table.assign(spikes_6=3 - 2 * table["spikes_1"])
    with pytest.raises(dr.InputError, match="spikes_1 and spikes_6 are copies"):
        dr.fit(dr.LDS(), dr.read_series(copied))
    assert "spikes_6" not in dr.read_series(copied, ignore_columns="spikes_6").outputs


def test_bernoulli_is_advised_only_for_regular_binary_counts():
    counts = np.random.default_rng(0).poisson(1.0, (400, 3))
    model = dr.LDS(dimensions=1, observations="poisson")

    def fit_status(last_counts, other_counts):
        columns = {f"spikes_{index}": column for index, column in enumerate([*other_counts.T, last_counts])}
        return dr.fit(model, dr.read_series(columns)).summary["status"].item()

    assert "regular" not in fit_status(np.zeros(400), counts)
    assert fit_status(np.arange(400) % 2, counts).endswith("their moments were floored")
    assert fit_status(np.arange(400) % 2, np.minimum(counts, 1)).endswith("try bernoulli")


def test_only_lags_beyond_the_sessions_have_no_gain():
    stimulus = np.random.default_rng(1).normal(size=3000)
    spikes = np.random.default_rng(2).poisson(np.exp(0.5 * stimulus))
    series = dr.read_series({"session": np.arange(3000) // 10, "stimulus": stimulus, "spikes": spikes})
    gains = dr.fit(dr.PoissonGLM(history=0), series).filters["log_gain"]
    assert gains.iloc[0] == pytest.approx(0.5, abs=0.05)
    assert np.isnan(gains.iloc[-1])


def test_simulation_replays_all_parts_of_a_long_recording():
    laser = 1.0 * (np.arange(120_000) >= 60_000)
    series = dr.read_series({"laser": laser, "spikes": np.random.default_rng(1).poisson(np.exp(2 * laser - 2))})
    fit = dr.fit(dr.PoissonGLM(regressors="laser", history=0), series)
    assert fit.simulate(steps=50_000)["laser"].mean() == pytest.approx(0.5, abs=0.01)


def test_windows_are_compared_on_a_common_test_block():
    series = dr.read_series(BINS.assign(spikes=BINS["spikes"].mask(BINS.index == 100)))
    table = dr.compare(*[dr.fit(dr.PoissonGLM(history=history), series, test=0.2) for history in (0, 5)])
    assert table["test_log_likelihood"].notna().all()
    assert table["bic"].isna().all()
    with pytest.raises(dr.InputError, match="different scored steps"):
        dr.compare(*[dr.fit(dr.PoissonGLM(history=history), series) for history in (0, 5)])


def test_confusion_counts_the_runs_of_every_unit():
    model = dr.PoissonGLM(history=0, bases=2, stimulus_window=3, intervals=False)
    fit = dr.fit(model, dr.read_series(dr.simulate(model, 120, subjects=8)))
    # A single run would give only shares of 0 and 1.
    assert dr.recover(fit, runs=8).confusion["share"].between(0.1, 0.9).any()
