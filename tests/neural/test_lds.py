import jax
import numpy as np
import pytest

import dynairl as dr
from dynairl.fitting.job import prepare
from dynairl.fitting.options import Options
from dynairl.lds.estimates import eigenvalues
from dynairl.lds.simulation import true_system

KINDS = ["gaussian", "poisson", "bernoulli"]


def error(model, transition):
    return np.abs(eigenvalues(transition) - eigenvalues(true_system(model, {})["transition"])).max()


@pytest.mark.parametrize("observations", KINDS)
def test_spectral_eigenvalues_converge_to_the_truth(observations):
    model, errors = dr.LDS(observations=observations), []
    for steps in 500, 50_000:
        jobs = [
            prepare(model, dr.read_series(dr.simulate(model, steps, seed=seed)), None, Options(1)) for seed in range(3)
        ]
        errors.append(
            np.mean([error(model, job.model.spectral(job.units[0].steps).parameters["transition"]) for job in jobs])
        )
    assert errors[1] < min(errors[0] / 3, 0.005)


@pytest.mark.parametrize("observations", KINDS)
def test_em_recovers_the_eigenvalues_and_beats_the_true_system(observations):
    series = dr.read_series(dr.simulate(model := dr.LDS(observations=observations), 1000, sessions=3))
    fit, truth = dr.fit(model, series), dr.fit(model, series, fix=true_system(model, {}))
    assert error(model, fit.unit().estimate.parameters["transition"]) < 0.02
    assert 0 < fit.summary["log_likelihood"][0] - truth.summary["log_likelihood"][0] < fit.summary["free_parameters"][0]


def test_gaussian_em_never_falls_even_with_missing_outputs(x64):
    table = dr.simulate(model := dr.LDS(start="random"), 200)
    table.loc[[0, 50, 51, 199], ["spikes_0", "spikes_3"]] = np.nan
    model, state, batch = dr.start(model, dr.read_series(table))
    trace = jax.lax.scan(lambda state, _: model.improve(state, batch), state, length=1000)[1]
    assert np.diff(trace).min() > -1e-6


def test_validation_finds_the_dimension():
    series = dr.read_series(dr.simulate(dr.LDS(), 3000))
    fit = dr.fit(dr.LDS(), series, grid={"dimensions": [1, 2, 3]})
    singular = fit.spectrum["singular_value"]
    assert fit.summary["dimensions"][0] == 2
    assert singular[1] > 5 * singular[2]


def test_short_series_and_counts_above_one_are_refused():
    with pytest.raises(dr.InputError, match="too short for the Hankel matrix"):
        dr.fit(dr.LDS(), dr.read_series(dr.simulate(dr.LDS(), 15, sessions=20)))
    with pytest.raises(dr.InputError, match="row 2: spikes '2' is above 1"):
        dr.fit(dr.LDS(observations="bernoulli"), dr.read_series({"spikes": [0, 1, 2]}))


@pytest.mark.parametrize("observations", KINDS)
def test_a_silent_cell_gets_a_finite_fit_that_says_so(observations):
    row = dr.fit(dr.LDS(observations=observations), dr.read_series({"spikes": np.zeros(200)})).summary.iloc[0]
    assert np.isfinite(row["log_likelihood"])
    assert "never vary" in row["status"]


def test_the_grasshopper_is_too_regular_for_poisson_and_suits_bernoulli(real):
    series = dr.read_series(real("spikes/grasshopper_1ms.csv.gz"))
    job = prepare(dr.LDS(observations="poisson"), series, None, Options(1))
    assert job.model.spectral(job.units[0].steps).floored
    assert dr.fit(dr.LDS(4, "bernoulli"), series, test=0.2).baselines["test_advantage"][0] > 20
