import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp

import dynairl as dr
from dynairl.analysis.checks import rescaled_intervals
from dynairl.learning.response_times import draw_response_times
from tests.oracles import learning as oracle

BIN, BINS, LEARNING = 0.025, 4000, {"alpha": 0.3, "zeta": 0.999, "beta": 3.0}


def binned(table, arms):
    """Licks by bin and spout, and outcomes by bin."""
    at, side = (table["time"] // BIN).astype(int), table["event"].str.endswith("right").astype(int)
    licks, is_lick = np.zeros((BINS, arms)), table["event"].str.startswith("lick")
    np.add.at(licks, (at[is_lick], side[is_lick]), 1)
    return licks, {
        at[i]: (side[i], name.startswith("reward"))
        for i, name in table["event"].items()
        if name.startswith(("reward", "omission"))
    }


@pytest.mark.parametrize("arms", [("",), ("left", "right")])
def test_the_lick_likelihood_matches_the_oracle(arms):
    model, theta = dr.LickModel(arms=arms, cue_window=0), LEARNING | {"bias": -0.5, "baseline": 1.5}
    licks, outcomes = binned(table := dr.simulate(model, BINS, parameters=theta), len(arms))
    q, gate = oracle.binned_values(outcomes, BINS, len(arms), 0.3, 0.999, 0), 1 - np.exp(-BIN * np.exp(1.5))
    first = expit(3 * (q[:, 0] - q[:, 1:].sum(axis=1)) - 0.5)
    chances = gate * np.stack([first, 1 - first], axis=1)[:, : len(arms)]
    seen = np.where(licks.any(axis=1), (chances * licks).sum(axis=1), 1 - chances.sum(axis=1))
    is_open = oracle.open_bins(licks, 2)
    row = dr.fit(model, dr.read_events(table), fix=theta).summary.iloc[0]
    assert (row["log_likelihood"], row["steps"]) == pytest.approx((np.log(seen[is_open]).sum(), is_open.sum()))
    assert len(outcomes) > 5


@pytest.mark.parametrize(
    ("link", "gate", "zeta"),
    [("identity", 0, 0.999), ("identity", 3, 0.999), ("identity", 3, 1.0), ("exp", 0, 0.999), ("softplus", 2, 0.999)],
)
def test_the_poisson_likelihood_and_eq_19_match_the_bin_by_bin_recursion(link, gate, zeta):
    model = dr.PoissonRL(link=link, refractory=gate * BIN)
    theta = LEARNING | {"zeta": zeta} | ({} if link == "identity" else {"bias": 0.2})
    licks, outcomes = binned(table := dr.simulate(model, BINS, parameters=theta), 2)
    q = oracle.binned_values(outcomes, BINS, 2, 0.3, zeta, link == "identity")
    expected = BIN * {"identity": 3 * q, "exp": np.exp(3 * q + 0.2), "softplus": np.logaddexp(0, 3 * q + 0.2)}[link]
    row = dr.fit(model, dr.read_events(table), fix=theta).summary.iloc[0]
    assert row["log_likelihood"] == pytest.approx(
        (licks * np.log(expected) - expected)[oracle.open_bins(licks, gate)].sum(), abs=1e-8
    )
    assert link != "identity" or row["steps"] < BINS / 4


@pytest.mark.parametrize(
    "model",
    [dr.LickModel(), dr.PoissonRL(history=0.5, bases=3), dr.PoissonRL(link="identity"), dr.RLDDM()],
    ids=lambda m: m.name + getattr(m, "link", ""),
)
def test_parameters_are_recovered(model):
    found = dr.recover(model, 1, steps=3000 if model.name == "rl-ddm" else 100_000, rivals=False, restarts=1).recovery
    width = found["high"] - found["low"]
    assert ((found["estimate"] - found["true"]).abs() < width).all()
    assert (width < np.maximum(1.2 * found["true"].abs(), 1.2)).all()


@pytest.mark.parametrize(
    "model", [dr.LickModel(noisy=True), dr.PoissonRL(noisy=True), dr.RLDDM(noisy=True)], ids=lambda m: m.name
)
def test_each_readout_works_with_noise_through_both_filters(x64, model):
    theta = {name: each.usual for name, each in model.parameters.items()}
    table = dr.simulate(model, 100 if model.name == "rl-ddm" else 1500)
    model, _, batch = dr.start(model, (dr.read_trials if model.name == "rl-ddm" else dr.read_events)(table))
    system, inputs = model.system(theta), model.inputs(batch)
    particles = dr.kernels.particle_filter(jax.random.key(0), system, inputs, 4000)[0].sum()
    assert dr.kernels.gaussian_filter(system, inputs)[0].sum() == pytest.approx(float(particles), abs=0.3)


def test_halving_the_bin_keeps_the_per_second_parameters():
    events = dr.read_events(
        dr.simulate(dr.LickModel(bin=0.005, refractory=0.08), 400_000, parameters={"zeta": 0.97**0.005})
    )
    coarse, fine = (
        dr.fit(dr.LickModel(bin=width, refractory=0.08, intervals=False), events, restarts=1).summary.iloc[0]
        for width in (0.02, 0.01)
    )
    for name in "alpha", "beta", "baseline":
        assert coarse[name] == pytest.approx(fine[name], rel=0.05)
    assert 1 - coarse["zeta_per_second"] == pytest.approx(1 - fine["zeta_per_second"], rel=0.05)


def test_in_the_stop_task_an_omission_collapses_q_and_ends_licking():
    table = dr.simulate(dr.LickModel(cue_window=0), 200, sessions=100, parameters={"task": "stop"})
    trials = table.groupby("session").agg(
        licks=("event", lambda e: (e == "lick").sum()),
        paid=("event", lambda e: (e == "reward").any()),
        q=("true_q", "last"),
    )
    means = trials.groupby("paid").mean()
    assert means.loc[True, "licks"] > 2 * means.loc[False, "licks"] > 8
    assert means.loc[True, "q"] > 2 * means.loc[False, "q"]


def test_time_rescaling_passes_the_true_rate_and_fails_a_wrong_one():
    expected = 0.3 * (1 + np.sin(np.arange(20_000) / 50))
    counts, start = np.random.default_rng(0).poisson(expected), np.arange(20_000) == 0
    right, wrong = (rescaled_intervals(counts, rate, start) for rate in (expected, np.full(20_000, 0.3)))
    assert (
        np.abs(right - np.linspace(0, 1, len(right))).max()
        < 1.36 / len(right) ** 0.5
        < np.abs(wrong - np.linspace(0, 1, len(wrong))).max()
    )


def test_an_animal_that_never_licks_gets_a_finite_fit_that_says_so():
    row = dr.fit(
        dr.LickModel(cue_window=0), dr.read_events({"time": np.arange(50) + 0.5, "event": "go_cue"}), restarts=1
    ).summary.iloc[0]
    assert np.isfinite(row["log_likelihood"])
    assert "undetermined" in row["status"]


def test_clock_times_of_millions_of_seconds_lose_nothing():
    model, theta = dr.PoissonRL(), LEARNING | {"bias": 0.2}
    table = dr.simulate(model, BINS)
    near, far = (
        dr.fit(model, dr.read_events(table.assign(time=table["time"] + origin)), fix=theta) for origin in (0, 5e6)
    )
    assert far.summary["log_likelihood"][0] == pytest.approx(near.summary["log_likelihood"][0], abs=1e-9)
    np.testing.assert_array_equal(far.latents()["time"], table["time"] + 5e6)


DIFFUSION = {"alpha": 0.2, "drift_scale": 2.0, "boundary": 1.5, "start": 0.45, "non_decision": 0.3}


def test_the_diffusion_likelihood_matches_the_oracle_with_interleaved_conditions():
    table, total = dr.simulate(dr.RLDDM(), 90, parameters=DIFFUSION), 0
    for _, own in table.groupby("condition"):
        q = oracle.q_learning(own["choice"], own["reward"], 0.2, 1, 1)[1]
        for upper, rt, drift in zip(own["choice"], own["rt"], 2 * (q[:, 1] - q[:, 0]), strict=True):
            total += np.log(
                0.95 * (oracle.wiener_density(rt - 0.3, upper, drift, 1.5, 0.45) if rt > 0.3 else 0)
                + 0.05 * 1.5 / (3 + rt) ** 2
            )
    fit = dr.fit(dr.RLDDM(), dr.read_trials(table), fix=DIFFUSION)
    assert fit.summary["log_likelihood"][0] == pytest.approx(total)
    np.testing.assert_allclose(fit.latents()["q_upper"], table["true_q_upper"], atol=1e-12)


def test_simulated_times_match_euler_paths():
    upper, times = oracle.diffuse(0.8, 1.5, 0.45, 1500, np.random.default_rng(0))
    ours = (
        draw_response_times(upper, np.full(1500, 0.8), np.zeros(1500, bool), DIFFUSION, np.random.default_rng(1)) - 0.3
    )
    assert ks_2samp(times, ours).pvalue > 0.01


@pytest.mark.parametrize("outliers", [0.05, 0])
def test_outlying_times_leave_the_fit_finite_and_milliseconds_are_questioned(outliers):
    table = dr.simulate(dr.RLDDM(outliers=0), 200)
    table.loc[[3, 7], "rt"] = 0.001, 60
    row = dr.fit(dr.RLDDM(outliers=outliers, intervals=False), dr.read_trials(table)).summary.iloc[0]
    assert np.isfinite(row["log_likelihood"])
    assert not outliers or abs(row["non_decision"] - 0.4) < 0.06
    with pytest.raises(dr.InputError, match="milliseconds"):
        dr.fit(dr.RLDDM(), dr.read_trials(table.assign(rt=1000 * table["rt"])))


def test_hddms_file_is_read_as_it_is_and_agrees_with_its_tutorial(real):
    fit = dr.fit(
        dr.RLDDM(intervals=False), dr.read_trials(real("rlddm/rlddm_data.csv")), fix={"start": 0.5}
    ).summary.set_index("subject")
    theirs = (
        pd.read_csv(real("rlddm/tutorial_posteriors.csv"))
        .query("model == 'rlddm'")
        .pivot(index="subject", columns="parameter", values="mean")
    )
    assert (fit["q0"] == 0.5).all()
    assert min(fit["boundary"].corr(theirs["a"]), fit["non_decision"].corr(theirs["t"])) > 0.9


def test_real_licks_are_predicted_better_than_by_the_baselines(real):
    events = pd.read_csv(real("foraging/allen_events.csv.gz")).query("subject == 727456")
    fit = dr.fit(dr.LickModel(intervals=False), dr.read_events(events), test=0.2, restarts=1)
    assert (fit.baselines["test_advantage"] > 0).all()


def test_coarse_bins_get_no_refractory_gate_and_lost_licks_are_pointed_out(tmp_path):
    events = dr.read_events({"time": np.arange(400) * 0.11, "event": "lick"})
    model = dr.LickModel(bin=0.1, intervals=False)
    assert model.encode(events).notes["licks debounced"] == 0
    dr.fit(model, events, refractory=0.1, restarts=1, out=tmp_path)
    assert "% of the licks were left out" in (tmp_path / "report.html").read_text("utf-8")


def test_a_trial_table_on_another_clock_is_refused():
    events = {"time": np.arange(100.0), "event": ["go_cue", "lick"] * 50}
    trials = pd.DataFrame({"choice": 0, "reward": 1, "outcome_time": np.arange(1.1, 100, 2)})
    assert dr.PoissonRL().encode(dr.read_events(events, trials=trials)).steps.columns["reward"].sum() == 50
    with pytest.raises(dr.InputError, match="one clock"):
        dr.PoissonRL().encode(dr.read_events(events, trials=trials.assign(outcome_time=trials["outcome_time"] + 5000)))
