"""The GLM and the LDS on one core. Needs scikit-learn and dynamax."""

import sys
from dataclasses import replace
from functools import partial

from common import best_of, describe, header, pin, row

pin(1)

import jax
import numpy as np

import dynairl as dr

jax.config.update("jax_enable_x64", True)


def _race(label: str, design: np.ndarray, counts: np.ndarray) -> None:
    """We are asked for an accuracy. Each peer solver gets the loosest tolerance that turns out to reach it."""
    from sklearn.linear_model import PoissonRegressor

    without_ones = np.ascontiguousarray(design[:, 1:])

    def scikit(solver: str, tolerance: float) -> np.ndarray:
        found = PoissonRegressor(alpha=0, solver=solver, tol=tolerance, max_iter=1000).fit(without_ones, counts)
        return np.append(found.intercept_, found.coef_)

    def ours(arrays: tuple[np.ndarray, ...], tolerance: float) -> np.ndarray:
        return np.asarray(dr.kernels.poisson_regression(*arrays, tolerance=tolerance).weights)

    def score(weights: np.ndarray) -> float:
        return float(counts @ design @ weights - np.exp(design @ weights).sum())

    best = score(scikit("newton-cholesky", 1e-12))
    for nats in 1e-2, 1e-6:
        seconds = best_of(25, call := partial(ours, jax.device_put((design, counts)), nats))
        row(label, nats, "dynairl", 1e3 * seconds, 1.0, best - score(call()))
        copying = best_of(25, call := partial(ours, (design, counts), nats))
        row(label, nats, "dynairl, copying from NumPy", 1e3 * copying, copying / seconds, best - score(call()))
        for solver in "lbfgs", "newton-cholesky":
            tolerance = next(
                each for each in np.geomspace(1e-2, 1e-12, 31) if best - score(scikit(solver, each)) < nats
            )
            theirs = best_of(25, call := partial(scikit, solver, tolerance))
            row(label, nats, f"scikit-learn {solver}", 1e3 * theirs, theirs / seconds, best - score(call()))


def glm(rows: int = 100_000, columns: int = 30) -> None:
    header("Poisson GLM, 100,000 × 30", "wanted within, nats", "solver", "ms", "relative time", "nats short")
    for seed in 1, 2:
        random = np.random.default_rng(seed)
        design = np.column_stack([np.ones(rows), random.normal(size=(rows, columns))])
        rate = np.exp(design @ np.append(-1.5, random.normal(0, 0.1, columns)))
        _race("independent columns", design, random.poisson(rate).astype(float))
        model = dr.PoissonGLM(stimulus_window=60, history=60, bases=columns // 2)
        batch = dr.start(model, dr.read_series(dr.simulate(model, rows, seed=seed)))[2]
        _race("filtered stimulus and spikes", np.array(batch.columns["design"]), np.array(batch.columns["counts"]))


def lds(steps: int = 5000) -> None:
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM

    header("Gaussian LDS, 5,000 steps, 8 outputs", "dynamax, ms per iteration", "dynairl", "times faster")
    for size in 2, 4, 8:
        model, state, batch = dr.start(model := dr.LDS(size, inputs=()), dr.read_series(dr.simulate(model, steps)))
        peer, outputs = LinearGaussianSSM(size, 8), batch.columns["outputs"]
        parameters, properties = peer.initialize(jax.random.PRNGKey(0))

        def their_step(
            at: object, outputs: jax.Array, peer: LinearGaussianSSM = peer, properties: object = properties
        ) -> object:
            statistics = jax.vmap(lambda own: peer.e_step(at, own)[0])(outputs[None])
            return peer.m_step(at, properties, statistics, None)[0]

        calls = (
            (jax.jit(their_step), parameters, outputs),
            (jax.jit(model.improve), state, replace(batch, length=np.int32(steps))),
        )
        theirs, ours = (best_of(5, lambda call=call: jax.block_until_ready(call[0](*call[1:]))) for call in calls)
        row(f"{size} dimensions", 1e3 * theirs, 1e3 * ours, theirs / ours)


def _traces(model: dr.LDS, series: object, iterations: int) -> np.ndarray:
    """The log-likelihood at each iteration, from the spectral start and then from three random ones."""
    adapted, _, batch = dr.start(model, series)
    batch = replace(batch, length=np.int32(len(batch.start)))
    run = jax.jit(lambda state: jax.lax.scan(lambda at, _: adapted.improve(at, batch), state, length=iterations)[1])
    kinds = enumerate(["spectral", *["random"] * 3])
    return np.array([run(dr.start(model.replace(start=start), series, seed)[1]) for seed, start in kinds])


def starts(iterations: int = 100, systems: int = 5) -> None:
    """How many iterations it takes to come near the best likelihood that any start reaches, on random systems."""
    header(
        "4 dimensions, 3,000 steps: median iterations, spectral / random", "within 100 nats", "within 10", "within 2"
    )
    for observations in "gaussian", "poisson", "bernoulli":
        model, needed = dr.LDS(4, observations), []
        for seed in range(100, 100 + systems):
            random = np.random.default_rng(seed)
            root = 0.12 * random.normal(size=(4, 6))
            system = {"state_noise": root @ root.T, "loading": 0.3 * random.normal(size=(8, 4))}
            traces = _traces(model, dr.read_series(dr.simulate(model, 3000, parameters=system, seed=seed)), iterations)
            best = np.maximum.accumulate(traces, axis=1)
            needed.append([(best < traces.max() - gap).sum(axis=1) for gap in (100, 10, 2)])
        by_gap = np.swapaxes(needed, 0, 1)
        row(observations, *(f"{np.median(own[:, 0]):.0f} / {np.median(own[:, 1:]):.0f}" for own in by_gap))


def q_starts() -> None:
    """Whether a spectral estimate of the decay would help the Q model's search."""
    from dynairl.fitting.job import prepare
    from dynairl.fitting.options import Options

    found = []
    for seed in range(20):
        table = dr.simulate(dr.QLearning(), 1000, seed=seed)
        left = 1.0 * (table["choice"] == "left")
        job = prepare(
            dr.LDS(1, "bernoulli"),
            dr.read_series({"spikes": left, "stimulus": (2 * left - 1) * table["reward"]}),
            None,
            Options(1),
        )
        decay = job.model.spectral(job.units[0].steps).parameters["transition"].item()
        fit = dr.fit(dr.QLearning(intervals=False), dr.read_trials(table))
        found.append(
            (
                decay,
                fit.sweep["iterations"].mean(),
                np.mean(fit.sweep["log_posterior"] > fit.summary["log_posterior"][0] - 0.01),
            )
        )
    (decay, iterations, share), spread = np.mean(found, axis=0), np.std(found, axis=0)[0]
    print(
        f"\nSpectral decay {decay:.2f} ± {spread:.2f} (true 0.9). Random starts: {iterations:.1f} iterations, "
        f"{share:.0%} reach the best."
    )


if __name__ == "__main__":
    describe()
    for section in sys.argv[1:] or ["glm", "lds", "starts", "q_starts"]:
        globals()[section]()
