import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

from dynairl.kernels import wiener_log_density
from dynairl.kernels.wiener import upper_probability
from tests.oracles.learning import wiener_density

density = jax.jit(wiener_log_density)


@given(st.floats(-4, 4), st.floats(0.5, 3), st.floats(0.1, 0.9))
def test_the_density_matches_the_long_series_and_integrates_to_one(drift, boundary, start):
    some, fine = boundary**2 * np.array([0.03, 0.1, 0.299, 0.301, 1, 5]), np.geomspace(1e-6, 100, 4001)
    with jax.enable_x64(True):
        for upper in False, True:
            np.testing.assert_allclose(
                density(some, upper, drift, boundary, start),
                np.log(wiener_density(some, upper, drift, boundary, start)),
                atol=1e-8,
            )
        masses = [
            np.trapezoid(fine * np.exp(density(fine, upper, drift, boundary, start)), np.log(fine))
            for upper in (False, True)
        ]
        np.testing.assert_allclose([sum(masses), masses[1]], [1, upper_probability(drift, boundary, start)], atol=1e-8)


def test_extreme_times_stay_finite_and_differentiable(x64):
    times = np.array([1e-3, 0.5, 60.0])
    assert np.isfinite(density(times, True, 1.0, 2.0, 0.4)).all()
    assert density(-0.1, True, 1.0, 2.0, 0.4) == -np.inf
    check_grads(lambda *rest: density(times, True, *rest), (1.0, 2.0, 0.4), order=1, eps=1e-6)


def test_the_density_matches_hddm(x64):
    wfpt = pytest.importorskip("hddm_wfpt.wfpt", reason="hddm-wfpt is only installed for benchmarks")
    times = np.geomspace(0.05, 8, 50)
    np.testing.assert_allclose(
        density(times, True, 0.7, 1.8, 0.4), wfpt.pdf_array(times, 0.7, 0, 1.8, 0.4, 0, 0, 0, 1e-14, True), atol=1e-6
    )
