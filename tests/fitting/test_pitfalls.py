"""What goes wrong in similar tools, tried on every model that it can apply to. See also `test_every_model.py`."""

import tracemalloc
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from dynairl.fitting import task
from tests.cases import MODELS, fit, fitted, numbers, read, table

every_model = pytest.mark.parametrize("name", MODELS)
LEARNERS = ["q", "q-ssm", "lick", "poisson-rl", "rl-ddm"]
NEEDED = {
    "q": "reward",
    "q-ssm": "reward",
    "lick": "time",
    "poisson-rl": "time",
    "rl-ddm": "rt",
    "glm": "stimulus",
    "lds": "stimulus",
    "irl": "time",
}


def one_session(name, seed=0):
    return table(name, seed).query("subject == 0 and session == 0")


def total(name, frame):
    return fitted(name).score(read(name, frame))["log_likelihood"][0]


@pytest.mark.parametrize("name", LEARNERS)
def test_an_animal_with_one_answer_gets_a_finite_fit_that_says_so(name):
    frame = one_session(name)
    if "event" in frame:
        frame = frame[frame["event"].isin(["start", "go_cue", "end"])]
    else:
        frame = frame.assign(choice=frame["choice"][0], reward=0)
    row = fit(name, frame).summary.iloc[0]
    assert np.isfinite(row["log_likelihood"])
    assert "undetermined" in row["status"]


@every_model
def test_a_million_steps_keep_their_total(name):
    frame, copies = one_session(name), 1_000_000 // MODELS[name][1]
    many = frame.iloc[np.tile(np.arange(len(frame)), copies)].assign(session=np.repeat(range(copies), len(frame)))
    assert total(name, many) == pytest.approx(copies * total(name, frame), abs=0.01)


@every_model
def test_sessions_of_1_7_and_5000_steps_add_up(name):
    model = MODELS[name][0]
    parts = [dr.simulate(model, steps, seed=steps).assign(session=steps) for steps in (1, 7, 5000)]
    # Alone, so short a session need not show that there are two spouts, so each keeps a companion.
    companion = one_session(name)
    apart = [total(name, pd.concat([companion, part])) - total(name, companion) for part in parts]
    assert total(name, pd.concat([companion, *parts])) == pytest.approx(total(name, companion) + sum(apart), abs=1e-6)


@pytest.mark.parametrize("name", ["q", "q-ssm", "rl-ddm"])
def test_ragged_gradients_add_up_whatever_fills_the_padding(x64, name):
    model = MODELS[name][0]
    parts = [dr.simulate(model, steps, seed=steps).assign(session=steps) for steps in (1, 7, 5000)]
    theta = {key: each.usual for key, each in model.parameters.items()}

    def slopes(frame, padding=0):
        adapted, _, batch = dr.start(model, read(name, frame))
        length = np.int32(len(batch.start))
        padded = jax.tree.map(lambda column: np.concatenate([column, np.full_like(column[:padding], 77)]), batch)
        padded = replace(jax.tree.map(jax.numpy.asarray, padded), length=length)
        return np.array(jax.tree.leaves(jax.jacfwd(lambda at: adapted.log_likelihoods(at, padded).sum())(theta)))

    np.testing.assert_allclose(slopes(pd.concat(parts), 100), sum(map(slopes, parts)), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("name", [*LEARNERS, "glm"])
def test_a_thousand_iterations_past_convergence_stay_finite_and_never_fall(x64, name):
    # The data of q have no noise, which q-ssm's therefore runs to.
    model, state, batch = dr.start(MODELS[name][0], read(name, one_session("q" if name == "q-ssm" else name)))
    batch = replace(batch, length=np.int32(len(batch.start)))
    state, trace = jax.lax.scan(lambda state, _: model.improve(state, batch), state, length=1100)
    assert np.isfinite(np.hstack([trace, *jax.tree.leaves(state.parameters)])).all()
    assert np.diff(trace).min() > -1e-6


@pytest.mark.parametrize("name", [*LEARNERS, "glm", "lds"])
def test_a_restart_that_turns_nan_is_flagged_and_harms_no_other(name, monkeypatch):
    draw = task._starts

    def poisoned(own):
        state = jax.tree.map(np.array, draw(own))
        for array in jax.tree.leaves(state):
            if array.dtype.kind == "f":
                array[..., 0] = np.nan
        return state

    clean = fit(name, one_session(name), restarts=2).sweep
    monkeypatch.setattr(task, "_starts", poisoned)
    found = fit(name, one_session(name), restarts=2).sweep
    assert found.loc[0, ["status", "best"]].tolist() == ["not finite", False]
    assert found["log_posterior"][1] == pytest.approx(clean["log_posterior"][1], abs=1e-6)


@every_model
@pytest.mark.parametrize("bad", ["NaN", "inf", "soon"])
def test_a_bad_needed_number_names_its_line(name, bad, tmp_path):
    frame = one_session(name).assign(**({"time": range(MODELS[name][1])} if name == "irl" else {}))
    frame = frame.astype({NEEDED[name]: object})
    frame.loc[5, NEEDED[name]] = bad
    frame.to_csv(tmp_path / "bad.csv", index=False)
    with pytest.raises(dr.InputError, match=rf"bad.csv, line 7: {NEEDED[name]} '{bad}'"):
        fit(name, tmp_path / "bad.csv")


def test_one_session_in_milliseconds_is_questioned():
    frame = table("rl-ddm")
    frame.loc[(frame["subject"] == 1) & (frame["session"] == 0), "rt"] *= 1000
    with pytest.raises(dr.InputError, match=r"in session '1/0' is .* milliseconds"):
        fit("rl-ddm", frame)


@pytest.mark.parametrize("name", ["irl", "lick", "poisson-rl", "glm", "lds"])
def test_clock_times_of_millions_of_seconds_lose_nothing_and_come_back(name):
    frame, model = one_session(name), MODELS[name][0]
    if "event" not in frame:
        frame = frame.assign(time=0.01 * np.arange(len(frame))).drop(columns="action", errors="ignore")
    reading = (lambda each: dr.read_paths(each, model.maze, step=0.02, skip=0.095)) if name == "irl" else None
    near, far = (
        dr.fit(model, reading(each) if reading else read(name, each), restarts=1)
        for each in (frame, frame.assign(time=frame["time"] + 5e6))
    )
    assert far.summary["log_likelihood"][0] == pytest.approx(near.summary["log_likelihood"][0], abs=1e-6)
    np.testing.assert_array_equal(far.latents()["time"], frame["time"] + 5e6)


@pytest.mark.parametrize("name", [*LEARNERS, "glm", "lds"])
def test_later_steps_change_no_predictive_value(name):
    frame, other = one_session(name), one_session(name, seed=1)
    if "event" in frame:
        changed = pd.concat([frame[frame["time"] < 25], other[other["time"] >= 25]])
    else:
        changed = pd.concat([frame[:60], other[60:]])
    first, second = (
        fitted(name).steps(read(name, each)).filter(regex="^(?!.*(filtered|smoothed))") for each in (frame, changed)
    )
    cut = 1000 if "event" in frame else 60
    np.testing.assert_allclose(numbers(first)[:cut], numbers(second)[:cut], atol=1e-12)
    assert not np.allclose(numbers(first)[cut:], numbers(second)[cut:], equal_nan=True)


@pytest.mark.parametrize("name", ["irl", "q", "lick", "poisson-rl", "glm", "lds"])
def test_what_follows_a_removed_block_starts_afresh(name):
    model, _, batch = dr.start(MODELS[name][0], read(name, one_session(name)))
    steps = model.encode(read(name, one_session(name))).steps
    cut = np.flatnonzero(steps.columns["licks"].any(axis=1))[5] + 3 if "licks" in steps.columns else 60
    after = steps[np.isin(np.arange(len(steps)), range(20, cut), invert=True)]
    assert np.flatnonzero(after.start).tolist() == [0, 20]
    columns = model.columns(after)
    if name == "glm":
        assert not columns["design"][20, -3:].any() and np.any(batch.columns["design"][:, -3:])
    if "since_lick" in columns:
        assert columns["since_lick"][20] > 10**6 > steps.columns["since_lick"][cut]


@every_model
def test_a_split_that_shreds_a_session_is_refused_and_one_block_is_not(name):
    frame = one_session(name)
    rows = np.arange(len(frame))
    with pytest.raises(dr.InputError, match="split column interrupts the training steps of session '0/0'"):
        fit(name, frame.assign(split=np.where(rows % 5 == 4, "test", "train")))
    middle = fit(name, frame.assign(split=np.where(rows * 5 // len(rows) == 2, "test", "train")))
    assert np.isfinite(middle.summary["test_log_likelihood"][0])


@pytest.mark.parametrize("name", [*LEARNERS, "glm", "lds"])
def test_some_or_all_parameters_can_be_fixed(name):
    frame = one_session(name)
    free = fit(name, frame)
    view = free.unit()
    values = view.model.generating(view.estimate)
    names = [name for name in getattr(view.model, "free_parameters", values) if name != "signals"]
    # A matrix refers to centred inputs only while none is fixed.
    frame = frame.assign(stimulus=frame["stimulus"] - frame["stimulus"].mean()) if name == "lds" else frame
    some, every = (fit(name, frame, fix={key: values[key] for key in keys}) for keys in (names[::2], names))
    assert 0 == every.summary["free_parameters"][0] < some.summary["free_parameters"][0]
    assert name == "lds" or some.summary["free_parameters"][0] == len(names[1::2])
    assert every.summary["log_likelihood"][0] == pytest.approx(free.summary["log_likelihood"][0], abs=1e-6)
    kept = some.model.generating(some.unit().estimate)
    for key in names[::2]:
        np.testing.assert_allclose(kept[key], values[key], rtol=1e-12)


def test_peak_memory_is_flat_in_the_number_of_settings(monkeypatch):
    monkeypatch.setattr("dynairl.fitting.plan._FITS_PER_TASK", 128)
    model, peaks = dr.SwitchingIRL(dr.grid(8, 8), states=2, intervals=False), []
    paths = dr.read_paths(dr.simulate(model, 200), model.maze)
    for settings in 8, 8, 48:
        tracemalloc.start()
        dr.fit(model, paths, grid={"sigma": np.linspace(1, 2, settings)}, restarts=32)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


@pytest.mark.parametrize(
    ("name", "column", "unit"),
    [
        ("lds", "spikes", 1e-6),
        ("lds", "spikes", 1e6),
        ("lds", "stimulus", 1e-11),
        ("glm", "stimulus", 1e-11),
        ("glm", "stimulus", 1e8),
        ("q", "reward", 1e-6),
        ("rl-ddm", "reward", 1e4),
    ],
)
def test_the_unit_of_a_signal_changes_nothing(name, column, unit):
    frame = table(name)
    scaled = frame.assign(**{key: unit * frame[key] for key in frame if key.startswith(column)})
    found, plain = fit(name, scaled, test=0.25), fitted(name)
    jacobian = 8 * np.log(unit) * plain.summary["steps"] if column == "spikes" else 0
    np.testing.assert_allclose(found.summary["log_likelihood"] + jacobian, plain.summary["log_likelihood"], atol=0.5)
    np.testing.assert_allclose(found.baselines["test_advantage"], plain.baselines["test_advantage"], atol=1)
    assert found.summary["status"].tolist() == plain.summary["status"].tolist()
