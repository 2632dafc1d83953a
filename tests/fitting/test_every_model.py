import gc
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from tests.cases import MODELS, fit, fitted, numbers, read, table

every_model = pytest.mark.parametrize("name", MODELS)
OBSERVED = {
    "irl": ["location", "action"],
    "q": ["choice"],
    "q-ssm": ["choice"],
    "rl-ddm": ["choice"],
    "glm": ["spikes"],
    "lds": [f"spikes_{k}" for k in range(8)],
}


@every_model
def test_interleaved_rows_give_the_result_of_sorted_ones(name):
    frame = table(name)
    order = np.lexsort((-frame["subject"], frame["session"], frame.groupby(["subject", "session"]).cumcount()))
    found = fit(name, frame.iloc[order], test=0.25)
    np.testing.assert_allclose(numbers(found.summary), numbers(fitted(name).summary), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(numbers(found.latents()), numbers(fitted(name).latents())[order], rtol=1e-5, atol=1e-6)


@every_model
def test_nothing_crosses_a_session_boundary(name):
    frame, found = table(name), fitted(name)
    apart = sum(found.score(read(name, part))["log_likelihood"] for _, part in frame.groupby("session"))
    np.testing.assert_allclose(found.score(read(name, frame))["log_likelihood"], apart)
    np.testing.assert_allclose(apart, found.summary["log_likelihood"] + found.summary["test_log_likelihood"], atol=1e-4)


@every_model
def test_changing_the_test_block_changes_no_parameter(name):
    frames = [
        pd.concat([table(name).query("session == 0"), table(name, seed).query("session == 1")]) for seed in (0, 1)
    ]
    first, second = (fit(name, frame, test=0.5) for frame in frames)
    assert (first.summary["test_log_likelihood"] != second.summary["test_log_likelihood"]).all()
    pd.testing.assert_frame_equal(
        *(each.summary.drop(columns=["test_steps", "test_log_likelihood"]) for each in (first, second))
    )


@pytest.mark.parametrize("name", OBSERVED)
def test_missing_observations_add_nothing_and_keep_their_rows(name):
    frame = table(name).astype(dict.fromkeys(OBSERVED[name], object))
    frame.loc[[0, 40, MODELS[name][1] - 1], OBSERVED[name]] = np.nan
    frame.loc[frame["subject"] == 1, OBSERVED[name]] = np.nan
    found = fit(name, frame)
    # A GLM also leaves out the 20 bins whose history holds each of the first two.
    missing_count = 3 + 40 * (name == "glm")
    assert found.summary["steps"].tolist() == [2 * MODELS[name][1] - missing_count, 0]
    assert found.summary["status"][1] == "too few steps to fit"
    assert len(found.latents()) == len(frame)
    with pytest.raises(dr.InputError, match="no step to fit"):
        fit(name, frame[frame["subject"] == 1])


@every_model
def test_new_data_and_seeds_compile_nothing(name, compilations):
    fit(name, table(name), test=0.25).latents()
    frame = table(name, seed=5)
    jax.jit(lambda x: x + 1)(1)
    assert compilations
    compilations.clear()
    fit(name, frame, seed=3, test=0.24).latents()
    assert not compilations


@every_model
def test_the_callers_precision_and_data_are_left_alone(name):
    before, frame = table(name), table(name)
    with jax.enable_x64(True):
        found = fit(name, frame, test=0.25)
    pd.testing.assert_frame_equal(found.summary, fitted(name).summary)
    pd.testing.assert_frame_equal(frame, before)
    assert not jax.config.jax_enable_x64


@every_model
def test_a_saved_fit_loads_whole_and_plots(name, tmp_path):
    (found := fitted(name)).save(tmp_path)
    loaded = dr.load(tmp_path)
    for each in {path.stem for path in tmp_path.glob("*.csv")} - {"latents", "steps", "bouts"}:
        pd.testing.assert_frame_equal(getattr(loaded, each), getattr(found, each))
    pd.testing.assert_frame_equal(loaded.latents(read(name, table(name))), found.latents())
    assert len(pd.read_csv(tmp_path / "latents.csv")) == len(table(name))
    assert len(found.plot("1").axes) > 2 and loaded.plot().axes and len(loaded.simulate(steps=50))
    loaded.save(tmp_path / "again")
    plt.close("all")


def test_frozen_fits_of_every_model_load_in_a_new_process():
    folder = Path(__file__).parents[1] / "frozen"
    script = (
        "import sys, json, dynairl as dr; print(json.dumps([dr.load(p).summary['log_likelihood'].tolist() for p in "
        "sys.argv[1:]]))"
    )
    paths = [folder / f"{name}.v1.npz" for name in MODELS]
    found = json.loads(subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, check=True).stdout)
    assert np.shape(found) == (8, 2)
    assert np.all(np.less(found, 0))


@every_model
def test_a_frozen_fit_still_gives_its_own_scores(name):
    folder = Path(__file__).parents[1] / "frozen"
    loaded = dr.load(folder / f"{name}.v1.npz")
    found = loaded.score(read(name, folder / f"{name}.csv.gz"))
    np.testing.assert_allclose(found["log_likelihood"], loaded.summary["log_likelihood"], atol=1e-4)


def test_500_fits_in_a_row_keep_memory_flat():
    trials, sizes = read("q", table("q")), []
    tracemalloc.start()
    for index in range(520):
        dr.fit(dr.QLearning(intervals=False), trials, restarts=1, seed=index, per="all")
        if index in (19, 519):
            gc.collect()
            sizes.append((tracemalloc.get_traced_memory()[0], len(jax.live_arrays())))
    tracemalloc.stop()
    assert sizes[1][0] - sizes[0][0] < 2**20
    assert sizes[1][1] <= sizes[0][1]


@pytest.mark.parametrize(
    ("name", "grid"),
    [("q", {"lapses": [False, True]}), ("glm", {"ridge": [1.0, 0.0]}), ("lds", {"dimensions": [1, 2]})],
)
def test_a_sweep_of_one_unit_saves_its_report(name, grid, tmp_path):
    fit(name, table(name), grid=grid, per="all", out=tmp_path)
    assert "Choice of settings" in (tmp_path / "report.html").read_text("utf-8")
