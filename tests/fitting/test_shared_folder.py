"""Jobs that meet in one output folder never lose or mix each other's work."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import Mock

import equinox as eqx
import jax
import optax
import pandas as pd
import pytest

import dynairl as dr
from dynairl.api.output_directory import claim_study_directory
from dynairl.fitting.findings import Findings
from dynairl.fitting.job import prepare
from dynairl.fitting.options import Options

MODEL = dr.QLearning(intervals=False)
SCALE = 1.0


@pytest.fixture(scope="module")
def trials():
    return dr.read_trials(dr.simulate(MODEL, 200, subjects=2))


@pytest.fixture
def run(trials, tmp_path, monkeypatch):
    monkeypatch.setattr("dynairl.report.page.fit_page", lambda *_: "")
    return lambda seed, **options: dr.fit(MODEL, trials, seed=seed, out=tmp_path, **options)


def write_study(directory, tables, render_page, overwrite):
    with claim_study_directory(directory, tables, overwrite, ()) as write:
        write(tables, render_page)


def batches(folder):
    return sorted(folder.glob(".batches/*/*.npz"))


def test_rewriting_a_finished_job_keeps_the_shards_that_are_to_replace_it(run, tmp_path):
    run(1)
    run(2, shard=(1, 2), overwrite=True)
    before = batches(tmp_path)
    run(1)
    assert before and batches(tmp_path) == before
    assert set(run(2).sweep["seed"]) == {2} and not (tmp_path / ".batches").exists()


def test_a_shard_that_outlives_another_job_gives_no_leave_to_replace_it(run, tmp_path):
    run(1, shard=(1, 2))
    (late,) = batches(tmp_path)
    content = late.read_bytes()
    run(2, overwrite=True)
    late.parent.mkdir(parents=True)
    late.write_bytes(content)
    with pytest.raises(dr.InputError, match="already holds"):
        run(1)
    assert set(dr.load(tmp_path).sweep["seed"]) == {2}


def test_a_job_cut_short_while_it_replaces_another_resumes(run, tmp_path, monkeypatch):
    run(1)
    move = Path.replace

    def interrupted(source, target):
        if target == tmp_path / "fit.npz":
            raise KeyboardInterrupt
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        run(2, overwrite=True)
    assert set(run(2).sweep["seed"]) == {2}


def test_a_job_whose_first_batch_found_the_disk_full_resumes(run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", Mock(side_effect=OSError("No space")))
        run(1)
    assert set(run(1).sweep["seed"]) == {1}


def test_leave_to_replace_one_study_does_not_extend_to_the_next(run, tmp_path):
    write_study(tmp_path, {}, lambda: "first", overwrite=False)
    run(1, shard=(1, 2), overwrite=True)
    write_study(tmp_path, {}, lambda: "second", overwrite=True)
    with pytest.raises(dr.InputError, match="already holds"):
        run(1)


def test_a_damaged_batch_is_fitted_again(run, trials, tmp_path):
    run(1, shard=(1, 2))
    batches(tmp_path)[0].write_bytes(b"")
    pd.testing.assert_frame_equal(run(1).summary, dr.fit(MODEL, trials, seed=1).summary)


def test_a_saved_fits_name_for_its_job_is_never_a_path(run, tmp_path):
    result = run(1).findings.result
    dr.Fit(Findings(replace(result, job="../.."), None)).save(tmp_path / "copy")
    assert (tmp_path / "fit.npz").exists() and (tmp_path / "copy" / "fit.npz").exists()


def scaled(value):
    return SCALE * value


@dataclass(frozen=True)
class Scaled(dr.UpdateRule):
    def parameters(self):
        return {"alpha": dr.Parameter(0, 1, usual=0.3)}

    def update(self, q, chosen, reward, theta):
        return q + theta["alpha"] * chosen * (scaled(reward) - q)


def test_an_edit_to_a_rules_helper_reaches_the_next_fit(trials, tmp_path, monkeypatch):
    model = MODEL.replace(rule=Scaled())
    before = dr.fit(model, trials, out=tmp_path).summary["beta"]
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    with pytest.raises(dr.InputError, match="already holds"):
        dr.fit(model, trials, out=tmp_path)
    assert dr.fit(model, trials).summary["beta"].tolist() == pytest.approx((before / 2).tolist(), rel=0.01)


def test_an_edit_to_an_optimisers_helper_reaches_the_next_fit(trials, monkeypatch):
    model = MODEL.replace(optimizer=lambda rate: optax.adam(scaled(rate)))
    for scale, stalled in (1e-9, True), (1.0, False):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert (dr.fit(model, trials).summary["status"].str.startswith("stalled") == stalled).all()


def test_a_network_and_an_optimiser_are_known_by_what_they_compute(monkeypatch):
    maze = dr.grid(2, 2)
    paths = dr.read_paths(pd.DataFrame({"location": [0, 1, 3, 2]}), maze)

    def fingerprint(optimizer):
        network = eqx.nn.MLP(2, "scalar", 2, 1, activation=scaled, key=jax.random.key(0))
        model = dr.SwitchingIRL(maze, features=maze.coordinates, network=network, optimizer=optimizer)
        return prepare(model, paths, None, Options(1)).fingerprint

    first, again, other = map(fingerprint, [optax.adam(0.1), optax.adam(0.1), optax.adam(0.2)])
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert first == again and len({first, other, fingerprint(optax.adam(0.1))}) == 3
