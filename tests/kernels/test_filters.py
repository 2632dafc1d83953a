import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import dynairl as dr
from dynairl import kernels
from tests.oracles import learning as oracle
from tests.oracles.linear import joint_gaussian

THETA = {"alpha": 0.3, "zeta": 0.9, "beta": 4.0, "bias": 0.2, "noise": 0.1, "q0": 0.0}
MODEL = dr.QStateSpace()
pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture(scope="module")
def session():
    table = dr.simulate(MODEL, 150, parameters=THETA)
    choice, reward = (table["choice"] == "right").to_numpy(int), table["reward"].to_numpy()
    inputs = {"credited": choice, "reward": reward, "start": np.arange(150) == 0, "scored": np.ones(150, bool)}
    return inputs, oracle.grid_smoother(choice, reward, *list(THETA.values())[:5])


def test_the_gaussian_filter_and_smoother_match_a_dense_grid(session):
    inputs, (likelihood, *moments) = session
    found = kernels.gaussian_smoother(MODEL.system(THETA), inputs)
    assert found.log_likelihoods.sum() == pytest.approx(likelihood, abs=0.05)
    for belief, wanted in zip(found[1:4], moments, strict=True):
        np.testing.assert_allclose(belief.mean, wanted[:, 0], atol=0.005)
        np.testing.assert_allclose(np.sqrt(np.diagonal(belief.covariance, 0, 1, 2)), wanted[:, 1], atol=0.005)


def test_the_particle_filter_and_smoother_match_a_dense_grid(session):
    inputs, (likelihood, _, filtered, smoothed) = session
    runs = jax.vmap(lambda key: kernels.particle_filter(key, MODEL.system(THETA), inputs, 2000))(
        jax.random.split(jax.random.key(0), 16)
    )
    totals = runs.log_likelihoods.sum(axis=1)
    assert abs(totals.mean() - likelihood) < 4 * totals.std() / 4 < 0.2
    np.testing.assert_allclose(
        np.mean((runs.particles * runs.weights[:, :, None]).sum(-1), axis=0), filtered[:, 0], atol=0.01
    )
    paths = kernels.particle_smoother(jax.random.key(1), MODEL.system(THETA), inputs, 1000, 400)
    assert np.abs(paths.mean(axis=-1) - smoothed[:, 0]).mean() < 0.012
    assert np.abs(paths.std(axis=-1) - smoothed[:, 1]).mean() < 0.01


def test_without_noise_every_filter_is_forward_q_learning(session):
    inputs, system = session[0], MODEL.system(THETA | {"noise": 0.0})
    likelihood, values = oracle.q_learning(inputs["credited"], inputs["reward"], *list(THETA.values())[:4])
    smoothed = kernels.gaussian_smoother(system, inputs)
    for each in (
        kernels.forward_values(system, inputs)[0],
        smoothed[0],
        kernels.particle_filter(jax.random.key(0), system, inputs, 10)[0],
    ):
        assert each.sum() == pytest.approx(likelihood, abs=1e-10)
    np.testing.assert_allclose(smoothed.smoothed.mean, values, atol=1e-10)


def test_filters_work_under_grad_and_vmap(session):
    inputs = {name: column[:30] for name, column in session[0].items()}

    def likelihood(theta):
        return kernels.gaussian_filter(MODEL.system(theta), inputs).log_likelihoods.sum()

    def estimate(theta):
        return kernels.particle_filter(jax.random.key(0), MODEL.system(theta), inputs, 20_000).log_likelihoods.sum()

    check_grads(jax.jit(likelihood), (THETA,), order=1, eps=1e-6)
    check_grads(
        jax.jit(lambda theta: kernels.gaussian_smoother(MODEL.system(theta), inputs).smoothed.mean),
        (THETA,),
        order=1,
        eps=1e-6,
    )
    assert jax.vmap(likelihood)({name: np.full(3, value) for name, value in THETA.items()})[1] == pytest.approx(
        float(likelihood(THETA))
    )
    assert jax.grad(estimate)(THETA)["alpha"] == pytest.approx(
        float(jax.grad(likelihood)(THETA)["alpha"]), rel=0.1, abs=0.1
    )


def test_three_arms_agree_between_the_filters():
    model = dr.QStateSpace(arms=("a", "b", "c"))
    table, theta = dr.simulate(model, 100), {name: each.usual for name, each in model.parameters.items()}
    inputs = model.inputs(dr.start(model, dr.read_trials(table, choices={arm: arm for arm in "abc"}))[2])
    particles = kernels.particle_filter(jax.random.key(0), model.system(theta), inputs, 40_000)
    assert kernels.gaussian_filter(model.system(theta), inputs)[0].sum() == pytest.approx(
        float(particles[0].sum()), abs=0.15
    )


def test_the_kalman_smoother_matches_one_joint_gaussian():
    random = np.random.default_rng(0)
    system = kernels.LinearSystem(
        0.4 * random.normal(size=(3, 3)),
        np.diag([0.1, 0.2, 0.3]) + 0.05,
        random.normal(size=(2, 3)),
        np.array([0.3, 0.6]),
    )
    push, offset, outputs = random.normal(size=(12, 3)), random.normal(size=(12, 2)), random.normal(size=(12, 2))
    outputs[[0, 3, 3, 11], [0, 0, 1, 1]] = np.nan
    found = kernels.kalman_smoother(
        system,
        kernels.Observations(np.nan_to_num(outputs), ~np.isnan(outputs), np.isin(np.arange(12), [0, 7]), push, offset),
    )
    parts = [joint_gaussian(*system, push[part], offset[part], outputs[part]) for part in (slice(7), slice(7, 12))]
    assert found.log_likelihoods.sum() == pytest.approx(parts[0][0] + parts[1][0], abs=1e-9)
    np.testing.assert_allclose(found.smoothed.mean, np.vstack([parts[0][1], parts[1][1]]), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "output"), [("poisson", 0.0), ("poisson", 40.0), ("bernoulli", 1.0), ("bernoulli", 0.0)]
)
def test_count_sites_match_numerical_integration(name, output):
    from scipy import stats

    from dynairl.lds.em import SITES

    drive = np.linspace(-8, 8, 20_001)
    seen = stats.poisson.pmf(output, np.exp(drive)) if name == "poisson" else stats.norm.cdf((2 * output - 1) * drive)
    joint = seen * stats.norm.pdf(drive, 0.3, 0.8) * (drive[1] - drive[0])
    log_density, slope, bend = SITES[name](*map(jax.numpy.array, (output, 0.3, 0.64, 1.0)))
    mean = joint @ drive / joint.sum()
    wanted = np.log(joint.sum()), mean, joint @ (drive - mean) ** 2 / joint.sum()
    np.testing.assert_allclose([log_density, 0.3 + 0.64 * slope, 0.64 - 0.64**2 * bend], wanted, atol=2e-3)
