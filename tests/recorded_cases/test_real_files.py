"""Real recordings are read with no option to settle a doubt, and harmless columns change nothing."""

import numpy as np
import pandas as pd
import pytest

import dynairl as dr


def add_harmless_columns(table, schedule_changes=None):
    """A rig and a body weight that change every few sessions, and a block that follows the reward schedule."""
    labels = [name for name in ("subject", "subj_idx", "animal", "session", "bout", "recording") if name in table]
    session = table.groupby(labels, sort=False).ngroup()
    is_block_start = np.arange(len(table)) % 60 == 0 if schedule_changes is None else schedule_changes
    return table.assign(
        rig="rig " + (session // 3 % 4).astype(str),
        body_weight=22 + session % 17 / 10,
        block=pd.Series(is_block_start, table.index).groupby(session).cumsum(),
    )


def assert_same_steps(model, plain, annotated):
    expected = model.encode(plain).steps
    actual = model.encode(annotated).steps
    assert annotated.rows.names == plain.rows.names
    np.testing.assert_equal((actual.columns, actual.arrays()), (expected.columns, expected.arrays()))


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("foraging/hou_trials.csv.gz", dr.QLearning()),
        ("foraging/allen_trials.csv.gz", dr.QLearning()),
        ("rlddm/rlddm_data.csv", dr.RLDDM()),
        ("tasks/two_step_rats.csv.gz", dr.QLearning()),
        ("tasks/volatile_bandit.csv.gz", dr.QLearning()),
    ],
)
def test_trials_with_harmless_columns(name, model, real):
    table = pd.read_csv(real(name))
    schedule_changes = table["p_left"].diff() != 0 if "p_left" in table else None
    annotated = add_harmless_columns(table, schedule_changes)
    assert_same_steps(model, dr.read_trials(real(name)), dr.read_trials(annotated))


@pytest.mark.parametrize("name", ["foraging/hou_trials.csv.gz", "foraging/allen_trials.csv.gz"])
def test_no_single_session_is_refused_for_its_schedule_blocks(name, real):
    table = pd.read_csv(real(name))
    annotated = add_harmless_columns(table, table["p_left"].diff() != 0)
    for _, session in annotated.groupby(["subject", "session"]):
        assert dr.read_trials(session.drop(columns=["subject", "session"])).rows.segment_starts.sum() == 1


@pytest.mark.parametrize(
    ("name", "maze_name", "options"),
    [
        ("labyrinth/ten_mice.csv.gz", None, {}),
        ("labyrinth/control_mice.csv.gz", None, {}),
        ("labyrinth/timed_visits.csv", None, {"frame_rate": 30, "step": 1}),
        ("labyrinth/D9a_nose_xy.csv.gz", None, {}),
        ("labyrinth/swirl_windows.csv.gz", "labyrinth/swirl_maze.csv", {}),
        ("labyrinth/dirl/restricted.csv", "labyrinth/dirl/maze.csv", {}),
        ("arenas/hexmaze/paths.csv.gz", "arenas/hexmaze/edges.csv", {}),
    ],
)
def test_paths_with_harmless_columns(name, maze_name, options, real):
    maze = dr.read_maze(real(maze_name)) if maze_name else dr.labyrinth()
    annotated = add_harmless_columns(pd.read_csv(real(name)))
    plain = dr.read_paths(real(name), maze, **options)
    assert_same_steps(dr.SwitchingIRL(maze), plain, dr.read_paths(annotated, maze, **options))


@pytest.mark.parametrize(
    ("name", "model", "read"),
    [
        ("foraging/allen_events.csv.gz", dr.LickModel(bin=0.1), dr.read_events),
        ("spikes/grasshopper_1ms.csv.gz", dr.PoissonGLM(), dr.read_series),
    ],
)
def test_timed_tables_with_harmless_columns(name, model, read, real):
    assert_same_steps(model, read(real(name)), read(add_harmless_columns(pd.read_csv(real(name)))))


def test_every_water_maze_export_is_read_alone(real):
    for path in sorted(real("arenas/water_maze/tracks").iterdir())[::5]:
        paths = dr.read_paths(path, dr.grid(10, 10), arena=(-10, -10, 210, 210), step=0.5)
        assert np.mean(paths.samples.location >= 0) > 0.3
