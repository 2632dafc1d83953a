"""Response times that a deadline cut off, and codes for no response."""

import jax
import numpy as np
import pytest
from scipy.integrate import quad

import dynairl as dr
from dynairl.kernels.wiener import wiener_log_density, wiener_log_survival

TRUTH = {"alpha": 0.2, "drift_scale": 2.0, "boundary": 1.6, "start": 0.5, "non_decision": 0.3}


@pytest.mark.parametrize("seed", range(8))
def test_survival_is_the_tail_of_the_density(seed, x64):
    rng = np.random.default_rng(seed)
    drift, boundary, start = rng.normal(0, 3), rng.uniform(0.5, 3), rng.uniform(0.1, 0.9)
    time = boundary**2 * [0.01, 0.07, 0.09, 0.6][seed % 4]
    density = jax.jit(
        lambda t: jax.numpy.exp(wiener_log_density(t, np.array([False, True]), drift, boundary, start)).sum()
    )
    expected = np.log(quad(density, time, time + 15 * boundary**2, epsabs=0, epsrel=1e-9, limit=200)[0])
    assert wiener_log_survival(time, drift, boundary, start) == pytest.approx(expected, abs=1e-6)


def test_survival_and_its_gradient_are_finite_at_extremes(x64):
    grids = np.meshgrid([-1.0, 1e-4, 0.5, 50], [-200.0, 0, 200], [0.05, 20.0], [0.02, 0.98])
    values, gradients = jax.vmap(jax.value_and_grad(wiener_log_survival, (0, 1, 2, 3)))(*map(np.ravel, grids))
    assert np.isfinite([values, *gradients]).all()
    assert np.all(values < 1e-9)


def test_cut_off_times_are_refused_until_the_deadline_is_given():
    table = dr.simulate(dr.RLDDM(deadline=1.0), 3000, parameters=TRUTH)
    assert 0.1 < table["choice"].isna().mean() < 0.5
    assert table["rt"].max() <= 1
    with pytest.raises(dr.InputError, match="Pass --deadline SECONDS"):
        dr.fit(dr.RLDDM(), dr.read_trials(table))
    fit = dr.fit(dr.RLDDM(deadline=1.0), dr.read_trials(table), restarts=2)
    assert fit.summary["steps"].item() == 3000
    for name in ("boundary", "drift_scale", "non_decision"):
        assert fit.summary[name].item() == pytest.approx(TRUTH[name], rel=0.1)
    assert fit.summary["log_likelihood"].item() > fit.baselines["log_likelihood"].item()
    assert fit.plot().axes
    with pytest.raises(dr.InputError, match=r"is later than --deadline 0\.9"):
        dr.fit(dr.RLDDM(deadline=0.9), dr.read_trials(table))


def test_simulated_share_of_late_trials_is_that_of_an_uncut_simulation():
    parameters = TRUTH | {"alpha": 0.0}
    late_share = (dr.simulate(dr.RLDDM(), 8000, parameters=parameters)["rt"] > 1).mean()
    table = dr.simulate(dr.RLDDM(deadline=1.0), 8000, parameters=parameters, seed=1)
    assert table["choice"].isna().mean() == pytest.approx(late_share, abs=0.025)


@pytest.mark.parametrize("seed", range(5))
def test_trials_missing_at_random_and_marked_999_are_ignored(seed):
    table = dr.simulate(dr.RLDDM(outliers=0.0), 400, seed=seed)
    is_missed = np.random.default_rng(seed).random(400) < 0.15
    emptied = dr.RLDDM().encode(dr.read_trials(table.assign(choice=table["choice"].mask(is_missed)))).steps
    marked = dr.RLDDM().encode(dr.read_trials(table.assign(rt=table["rt"].mask(is_missed, 999)))).steps
    assert emptied.scored.sum() == 400 - is_missed.sum()
    np.testing.assert_equal(marked.columns, emptied.columns)


@pytest.mark.parametrize("code", [0, -1, -999, 9999, 8.0])
def test_other_codes_for_no_response_name_the_remedy(code):
    table = dr.simulate(dr.RLDDM(outliers=0.0), 200)
    table.loc[::20, "rt"] = code
    with pytest.raises(dr.InputError, match="leave that trial's choice empty"):
        dr.RLDDM().encode(dr.read_trials(table))
