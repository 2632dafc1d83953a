"""All that a GPU would be asked to do, done on the CPU in its stead."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import dynairl as dr
from dynairl.fitting import hardware, programs, task, tiles
from dynairl.kernels import lanes
from tests.cases import MODELS, read, table
from tests.irl.test_em import GRID, STRONG

GPU = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 60 * 2**30})


@pytest.fixture
def rounds(monkeypatch):
    """Give fits with `device="gpu"` a GPU's tiles and schedule. The list gets the chunk of each round's tiles."""
    seen, run = [], tiles.Tiles._tiles

    def recorded(self, program, *rest):
        seen.extend([self.shape.chunk] if program is programs.advance else [])
        return run(self, program, *rest)

    monkeypatch.setattr(hardware, "gpus", lambda device: [GPU] if device == "gpu" else [])
    monkeypatch.setattr(task, "choose_shape", lambda *own: replace(tiles.choose_shape(*own), device=hardware.cpu()))
    monkeypatch.setattr(tiles.Tiles, "_tiles", recorded)
    return seen


def test_an_irl_fit_matches_the_cpus(rounds):
    model = dr.SwitchingIRL(GRID, states=2, intervals=False)
    paths = dr.read_paths(dr.simulate(model, 2000, parameters=STRONG), GRID)
    chunked, serial = (dr.fit(model, paths, restarts=2, device=device) for device in ("gpu", "cpu"))
    assert rounds[0] and not rounds[-1]
    assert chunked.summary["log_posterior"][0] == pytest.approx(serial.summary["log_posterior"][0], abs=0.01)
    assert chunked.summary["log_likelihood"][0] == pytest.approx(chunked.score(paths)["log_likelihood"][0], abs=1e-6)


def test_the_gpus_em_update_matches_the_cpus(x64, monkeypatch):
    model, state, batch = dr.start(MODELS["irl"][0].replace(habits=False), read("irl", table("irl")))
    plain = jax.jit(lambda: model.improve(state, batch))()
    monkeypatch.setattr(lanes, "on_cpu", lambda: False)
    found = jax.jit(lambda: model.improve(state, replace(batch, chunk=tiles.GPU_CHUNK)))()
    assert np.abs(plain[0].parameters["value"] - state.parameters["value"]).max() > 0.1
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-3), found, plain)


def test_a_q_sweep_matches_the_cpus_and_hands_its_last_fits_to_the_cores(rounds):
    trials = dr.read_trials(dr.simulate(dr.QLearning(), 200, sessions=16))
    options = {"per": "session", "grid": {"separate_rates": [False, True]}, "restarts": 64, "intervals": False}
    found = dr.fit(dr.QLearning(), trials, device="gpu", **options)
    assert set(rounds) == {tiles.GPU_CHUNK, None}
    plain = dr.fit(dr.QLearning(), trials, device="cpu", **options)
    np.testing.assert_allclose(*(each.sweep.query("best")["log_likelihood"] for each in (found, plain)), atol=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_an_iteration_lowers_for_cuda_with_nothing_that_only_a_cpu_has(x64, name, monkeypatch):
    monkeypatch.setattr(lanes, "on_cpu", lambda: False)
    model, state, batch = dr.start(MODELS[name][0], read(name, table(name)))
    batch = replace(batch, length=np.int32(len(batch.start)), chunk=tiles.GPU_CHUNK)
    text = jax.jit(model.improve).trace(state, batch).lower(lowering_platforms=("cuda",)).as_text()
    assert "while" in text and not any(word in text for word in ("xla_cpu", "lapack", "callback"))
