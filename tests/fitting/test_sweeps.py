import errno
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from unittest.mock import MagicMock

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from dynairl.fitting import driver, executors, hardware, plan, selection, task
from dynairl.fitting.grid import check_grid
from dynairl.fitting.job import prepare
from dynairl.fitting.options import Options
from dynairl.fitting.search import Fits, Status, converge, started
from tests.irl.test_em import GRID, STRONG

MODEL = dr.SwitchingIRL(GRID, habits=False, intervals=False)
# The fits with one state are few enough for narrow tiles, and those with two fill wide ones.
SWEEP = {"grid": {"states": [1, 2], "sigma": [1.0, 4.0], "kappa": [1.0, 10.0]}, "restarts": 5, "test": 0.2, "folds": 2}
FLAGS = (
    "--maze grid:3x3 --no-habits --no-intervals --states 1,2 --sigma 1,4 --kappa 1,10 --restarts 5 --test 0.2 --folds 2"
)


@pytest.fixture(scope="module")
def table():
    return dr.simulate(MODEL.replace(states=2), 2000, subjects=3, parameters=STRONG)


@pytest.fixture(scope="module")
def plain(table):
    return dr.fit(MODEL, dr.read_paths(table, GRID), **SWEEP)


def assert_same(found, plain):
    for name in "summary", "sweep", "selection", "rewards":
        pd.testing.assert_frame_equal(getattr(found, name), getattr(plain, name), rtol=1e-6, atol=1e-6)


def test_a_sweep_has_a_row_per_fit_and_refits_its_choice(table, plain):
    assert len(plain.sweep) == 3 * 8 * 2 * 5
    assert (plain.summary["states"] == 2).all()
    best = (
        plain.sweep[plain.sweep["status"] != "dropped"]
        .groupby(["subject", "states", "sigma", "kappa", "fold"])["log_posterior"]
        .max()
    )
    np.testing.assert_allclose(np.sort(best), np.sort(plain.sweep.query("best")["log_posterior"]))
    chosen = plain.summary.iloc[0]
    alone = dr.fit(
        MODEL,
        dr.read_paths(table.query("subject == 0"), GRID),
        restarts=5,
        test=0.2,
        **chosen[["states", "sigma", "kappa"]],
    )
    assert alone.summary["log_posterior"][0] == pytest.approx(chosen["log_posterior"], abs=1e-3)


def test_tasks_keep_numpys_algebra_to_one_thread_and_give_the_pool_back(table, monkeypatch):
    numpys, seen = hardware._thread_pools().select(user_api="blas"), []

    def recorded(*arguments):
        seen.extend(pool["num_threads"] for pool in numpys.info())
        return task.run_task(*arguments)

    monkeypatch.setattr(executors, "run_task", recorded)
    with numpys.limit(limits=2):
        dr.fit(MODEL, dr.read_paths(table, GRID), **SWEEP)
        assert set(seen) == {1} and {pool["num_threads"] for pool in numpys.info()} == {2}


def test_overlapping_fits_give_numpys_pool_back_when_the_last_one_ends():
    numpys = hardware._thread_pools().select(user_api="blas")
    with numpys.limit(limits=2), ExitStack() as first, ExitStack() as second:
        first.enter_context(hardware.serial_algebra)
        second.enter_context(hardware.serial_algebra)
        for ending, threads in (first, 1), (second, 2):
            ending.close()
            assert {pool["num_threads"] for pool in numpys.info()} == {threads}


def test_the_test_block_has_no_say_in_the_choice(table, plain):
    other = dr.simulate(MODEL.replace(states=1), 2000, subjects=3, seed=9)
    late = table.groupby("subject").cumcount() >= 1600
    changed = table.mask(late, other).mask(
        np.outer(table.groupby("subject").cumcount() == 1600, table.columns.isin(["location", "action"]))
    )
    pd.testing.assert_frame_equal(dr.fit(MODEL, dr.read_paths(changed, GRID), **SWEEP).sweep, plain.sweep)


def test_a_removed_blocks_two_sides_are_never_joined(table):
    job = prepare(MODEL, dr.read_paths(table, GRID), {"sigma": [1.0, 2.0]}, Options(1, folds=4))
    training, validation = plan.Plan(job.units, None, job.options, "cpu").steps(task.Cell(0, 0, 1))
    assert np.flatnonzero(training.start).tolist() == [0, 500]
    assert np.flatnonzero(validation.block >= 0).tolist() == list(range(500, 1000))


def test_the_smaller_size_wins_within_one_standard_error():
    noise = np.tile([1.0, -1.0], 5)
    assert selection.choose(selection.contenders(np.array([-9 + 0 * noise, -8.8 + noise]), [1, 2])) == 0
    assert (
        selection.choose(selection.contenders(np.array([-9 + 0 * noise, -8.5 + noise, np.nan * noise]), [1, 2, 3])) == 1
    )


def test_a_steady_lead_of_next_to_nothing_does_not_earn_a_larger_size():
    assert selection.choose(selection.contenders(np.array([[-9.0] * 10, [-8.99] * 10]), [1, 2])) == 0


def test_a_switch_is_chosen_only_if_its_parameter_earns_its_place():
    model = dr.QLearning(intervals=False)
    plain = dr.simulate(model, 600, subjects=3)
    sticky = dr.simulate(model.replace(choice_kernel=True), 3000, parameters={"kernel_weight": 3}).assign(subject=9)
    fit = dr.fit(model, dr.read_trials(pd.concat([plain, sticky])), grid={"choice_kernel": [True, False]})
    assert fit.summary["choice_kernel"].tolist() == [False, False, False, True]
    assert fit.selection["choice_kernel"].tolist() == [False, True] * 4


@pytest.mark.parametrize("folds", [None, 5])
def test_an_animal_that_quits_is_validated_on_the_trials_that_it_did(folds):
    table = dr.simulate(model := dr.QLearning(intervals=False), 600)
    table[["choice", "reward"]] = table[["choice", "reward"]][:200]
    options = {"grid": {"choice_kernel": [False, True]}, "folds": folds}
    found, without = (dr.fit(model, dr.read_trials(own), **options).selection for own in (table, table[:200]))
    pd.testing.assert_frame_equal(found, without, atol=1e-3)


def test_a_grid_may_be_a_jax_array():
    assert check_grid(MODEL, {"sigma": jnp.array([1.0, 4.0])}) == {"sigma": [1.0, 4.0]}


def test_results_do_not_depend_on_batches_or_workers(table, plain, monkeypatch):
    monkeypatch.setattr(plan, "_FITS_PER_TASK", 4)
    monkeypatch.setattr(hardware, "cores", lambda: 1)
    assert_same(dr.fit(MODEL, dr.read_paths(table, GRID), **SWEEP), plain)


def test_a_sweep_of_very_few_fits_does_not_depend_on_its_shards(table, tmp_path):
    paths = dr.read_paths(table.query("subject == 0"), GRID)
    options = {"grid": {"sigma": [1.0, 4.0]}, "states": 2, "restarts": 4}
    dr.fit(MODEL, paths, **options, out=tmp_path, shard=(1, 2))
    merged, whole = (dr.fit(MODEL, paths, **options, out=out).sweep for out in (tmp_path, None))
    pd.testing.assert_frame_equal(merged, whole, check_exact=True)


def test_tasks_are_shared_among_gpus(table, plain, monkeypatch):
    used, run = [], executors.run_task
    monkeypatch.setattr(hardware, "gpus", lambda device: ["first", "second"])
    monkeypatch.setattr(executors, "run_task", lambda own, gpu, tick: (used.append(gpu), run(own, None, tick))[1])
    assert_same(dr.fit(MODEL, dr.read_paths(table, GRID), **SWEEP, device="gpu"), plain)
    assert set(used) == {"first", "second"}


def test_a_restart_that_turns_nan_is_flagged_and_harms_no_other(table, monkeypatch):
    paths, model, draw = dr.read_paths(table.query("subject == 0"), GRID), MODEL.replace(states=2), task._starts

    def poisoned(own):
        state = draw(own)
        state.parameters["value"][..., 0] = np.nan
        return state

    clean = dr.fit(model, paths, restarts=3)
    monkeypatch.setattr(task, "_starts", poisoned)
    found = dr.fit(model, paths, restarts=3)
    assert found.sweep.loc[0, ["status", "best"]].tolist() == ["not finite", False]
    np.testing.assert_allclose(found.sweep["log_posterior"][1:], clean.sweep["log_posterior"][1:], atol=0.5)


def test_a_fall_is_never_called_convergence():
    from dynairl.fitting.programs import Round
    from dynairl.fitting.protocol import State

    class Falling:
        dtype, objectives = np.float64, iter([-5.0, -9.0])

        def map(self, _, state, cells):
            return Round(state, np.array([-20.0]), np.array([next(self.objectives)]), np.array([10]), None)

    found: Fits = converge(Falling(), started(State({"x": np.zeros(1)}), np.zeros(1, int)), MODEL.search)
    assert found.status[0] == Status.OBJECTIVE_FELL


def test_shards_merge_into_the_plain_result_without_refitting(table, plain, tmp_path, monkeypatch):
    paths = dr.read_paths(table, GRID)
    assert [dr.fit(MODEL, paths, **SWEEP, out=tmp_path, shard=(index, 3)) for index in (2, 3, 1)] == [None] * 3
    ran, run = [], driver.run_locally
    monkeypatch.setattr(
        driver, "run_locally", lambda tasks, *rest: (ran.extend(c for t in tasks for c in t.cells), run(tasks, *rest))
    )
    assert_same(dr.fit(MODEL, paths, **SWEEP, out=tmp_path), plain)
    assert [cell.fold for cell in ran] == [task.FINAL] * 3
    assert not (tmp_path / ".batches").exists()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_command_resumes(table, plain, tmp_path, command, how):
    table.to_csv(source := tmp_path / "paths.csv", index=False)
    arguments, out = ["fit", "irl", source, *FLAGS.split(), "--out", tmp_path / "out"], tmp_path / "out"
    # A test run that was started in the background would pass on its deafness to Ctrl-C.
    script = "import runpy, signal as s; s.signal(s.SIGINT, s.default_int_handler); runpy.run_module('dynairl')"
    process = subprocess.Popen([sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE)
    deadline = time.time() + 120
    while not list(out.glob(".batches/*/*.npz")) and time.time() < deadline:
        time.sleep(0.005)
    process.send_signal(how)
    assert b"Traceback" not in process.communicate()[1]
    assert list(out.glob(".batches/*/*.npz")) and not (out / "fit.npz").exists()
    status, _, error = command(*arguments, "--seed", 1)
    assert (status, "unfinished job with other data" in error) == (2, True)
    assert command(*arguments)[0] == 0
    assert_same(dr.load(out), plain)


def test_a_full_disk_loses_only_the_batch_in_flight(table, plain, tmp_path, monkeypatch):
    written = []

    def fills_up(_):
        written.append(None)
        if len(written) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fills_up)
        dr.fit(MODEL, dr.read_paths(table, GRID), **SWEEP, out=tmp_path)
    assert [path.suffix for path in tmp_path.glob(".batches/*/*")] == [".npz"] * 3
    assert_same(dr.fit(MODEL, dr.read_paths(table, GRID), **SWEEP, out=tmp_path), plain)


def test_a_cluster_that_loses_a_worker_gives_the_plain_result(table, plain, monkeypatch):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        pids, run, killed = client.run(os.getpid), driver.run_on_cluster, []

        def sabotaged(own, tasks, report, keep):
            def keep_and_kill(outcomes):
                if not killed:
                    killed.append(next(worker for worker, busy in client.processing().items() if busy))
                    os.kill(pids[killed[0]], signal.SIGKILL)
                keep(outcomes)

            run(own, tasks, report, keep_and_kill)

        monkeypatch.setattr(driver, "run_on_cluster", sabotaged)
        assert_same(dr.fit(MODEL, dr.read_paths(table, GRID), **SWEEP, scheduler=cluster.scheduler_address), plain)
        assert killed[0] not in client.nthreads()


def test_a_cluster_without_workers_is_said_to_be_waited_for(monkeypatch, caplog):
    monkeypatch.setattr(executors, "_QUIET_SECONDS", 0)
    finished = MagicMock(**{"has_ready.side_effect": [False, False, False, True]})
    executors._next_finished(MagicMock(**{"nthreads.return_value": {}}), finished)
    assert caplog.text.count("Waiting for workers") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"sigma": []}}, "different values of sigma"),
        ({"grid": {"sigma": [1, 1.0]}}, "different values of sigma"),
        ({"grid": {"alpha": [1]}}, "swept setting of irl must be one of"),
        ({"grid": {"states": [2, 65]}}, "from 1 to 64, not 65"),
        ({"grid": {"sigma": range(1, 1000), "kappa": range(1000)}}, "999,000 settings, over the limit"),
        ({"grid": {"sigma": range(1, 100)}, "restarts": 100_000}, "fits, over the limit"),
        ({"grid": [{"sigma": 1}]}, "must be a dictionary"),
        ({"habits": [False, True]}, "habits must be one of None, True, False"),
        ({"scheduler": 8786}, "an address or a Dask client"),
        ({"shard": 1, "out": "unused"}, "must be a pair"),
        ({"shard": (0, 2)}, "output folder"),
        ({"test": 1}, "test must be"),
    ],
)
def test_bad_jobs_are_refused(table, options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.fit(MODEL, dr.read_paths(table, GRID), **options)


def test_a_job_too_large_for_memory_is_refused(table, monkeypatch):
    monkeypatch.setattr(hardware, "host_bytes", lambda: 2**20)
    with pytest.raises(dr.InputError, match="would need about"):
        dr.fit(MODEL, dr.read_paths(table, GRID), restarts=10_000)


def test_new_settings_compile_nothing(table, plain, compilations):
    paths = dr.read_paths(table, GRID)
    dr.fit(
        MODEL,
        paths,
        **SWEEP | {"grid": {"states": [1, 2], "sigma": [2.0, 3.0], "kappa": [5, 50]}, "seed": 4, "gamma": 0.5},
    )
    assert not compilations
