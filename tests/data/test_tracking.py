import os
import pickle
from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from tests.oracles.irl import aligned

MAZE, ROUTE = dr.labyrinth(), [0, 1, 3, 7, 15, 31, 63, 31, 64]
# Ten frames to an edge, in an image of 30 pixels to a cell.
XY = np.stack([np.interp(np.arange(81) / 10, range(9), axis) for axis in MAZE.coordinates[ROUTE].T], axis=1)
PIXELS, ARENA = 30 * XY + [115, 65], (100, 50, 550, 500)


def visits(source, maze=MAZE, **options):
    return dr.read_paths(source, maze, **options).samples.location.tolist()


def test_positions_do_not_flicker_cross_walls_or_break_at_short_gaps():
    xy = np.repeat(XY, 3, axis=0)
    xy[181], xy[100:106] = MAZE.coordinates[65], np.nan
    assert visits({"x": xy[:, 0], "y": xy[:, 1]}) == ROUTE
    xy[100:130] = np.nan
    assert -1 in visits({"x": xy[:, 0], "y": xy[:, 1]})
    border = np.concatenate([[0.0] * 5, 0.5 + 0.04 * (-1) ** np.arange(30), [1.0] * 5])
    assert visits({"x": border, "y": 0 * border}, dr.grid(2, 2)) == [0, 1]
    lingering = np.concatenate([[1.0] * 5, [0.5] * 100, [0.0] * 5]) + np.random.default_rng(0).normal(0, 0.05, 110)
    assert len(visits({"x": lingering, "y": 0 * lingering})) <= 4


def test_pixels_are_mapped_by_a_box_or_by_points_and_refused_otherwise():
    table = {"x": PIXELS[:, 0], "y": PIXELS[:, 1]}
    assert visits(table, arena=ARENA) == ROUTE
    assert (
        visits({"x": table["y"], "y": table["x"]}, pixels=[(65, 115, 0, 0), (65, 145, 1, 0), (95, 115, 0, 1)]) == ROUTE
    )
    with pytest.raises(dr.InputError, match=r"outside the maze.*--arena"):
        visits(table)


@pytest.mark.parametrize("layout", ["csv", "table", "fixed"])
@pytest.mark.parametrize("animals", [[], [["mouse"]]])
def test_deeplabcut_files(tmp_path, layout, animals):
    names = ["scorer", *["individuals"] * len(animals), "bodyparts", "coords"]
    frame = pd.DataFrame(
        np.column_stack([0 * PIXELS, np.ones(81), PIXELS, np.ones(81)]),
        columns=pd.MultiIndex.from_product(
            [["net"], *animals, ["tail", "nose"], ["x", "y", "likelihood"]], names=names
        ),
    )
    frame.iloc[33:38, 3:] = 535, 485, 0.1
    path = tmp_path / ("video.csv" if layout == "csv" else "video.h5")
    frame.to_csv(path) if layout == "csv" else frame.to_hdf(path, key="df_with_missing", format=layout)
    paths = dr.read_paths(path, MAZE, body_part="nose", arena=ARENA)
    assert (paths.samples.location.tolist(), paths.notes["frames below the confidence threshold"]) == (ROUTE, 5)
    with pytest.raises(dr.InputError, match=r"--body-part as one of .*tail, .*nose"):
        visits(path)


def test_sleap_analysis_files(tmp_path):
    with h5py.File(path := tmp_path / "video.analysis.h5", "w") as file:
        file["tracks"] = np.stack([np.nan * PIXELS.T, PIXELS.T], axis=1)[None]
        file["point_scores"] = np.ones((1, 2, 81))
        file["node_names"], file["track_names"] = [b"tail", b"nose"], [b"track_0"]
    assert visits(path, body_part="nose", arena=ARENA) == ROUTE


def test_nwb_position_series(tmp_path):
    from pynwb import NWBHDF5IO, NWBFile
    from pynwb.behavior import Position, SpatialSeries

    file = NWBFile("", "id", datetime(2020, 1, 1, tzinfo=UTC))
    series = SpatialSeries(
        name="nose", data=100 * XY, conversion=0.01, reference_frame="top left", starting_time=7.0, rate=10.0
    )
    file.create_processing_module("behavior", "").add(Position(series))
    with NWBHDF5IO(path := tmp_path / "day.nwb", "w") as io:
        io.write(file)
    paths = dr.read_paths(path, MAZE, step=1)
    assert (paths.samples.location.tolist(), paths.samples.time.tolist()) == (ROUTE, list(range(7, 16)))


def test_pynapple_objects():
    nap = pytest.importorskip("pynapple")
    assert visits(nap.TsdFrame(np.arange(81) / 10, XY, columns=["x", "y"]), step=1) == ROUTE
    stamps = {"go_cue": nap.Ts(np.array([0.0, 2.0])), "lick": nap.Ts(np.array([0.5, 1.0]))}
    group = nap.TsGroup(dict(enumerate(stamps.values())), metadata={"event": list(stamps)})
    assert (
        dr.read_events(group).digest()
        == dr.read_events(stamps).digest()
        == dr.read_events({"time": [0, 0.5, 1, 2], "event": ["go_cue", "lick", "lick", "go_cue"]}).digest()
    )
    assert dr.read_series(nap.Tsd(np.arange(5) / 10, np.ones(5))).bin == 0.1


def test_the_clock_holds_locations_skips_the_start_and_stops_at_exits():
    table = {"location": [0, 1, 3, 1, 127, 0, 2], "time": 1e7 + np.array([0, 1.5, 1.8, 4.2, 5.1, 9, 10])}
    paths = dr.read_paths(table, MAZE, step=1)
    assert paths.samples.location.tolist() == [0, 0, 3, 3, 3, 1, 0, 2]
    assert (paths.samples.time - 1e7).tolist() == [0, 1, 2, 3, 4, 5, 9, 10]
    assert len(set(paths.samples.bout)) == 2
    fit = dr.fit(
        dr.SwitchingIRL(MAZE, states=1, intervals=False), dr.read_paths(table, MAZE, step=1, skip=1.6), restarts=1
    )
    assert fit.latents()["time"].tolist() == table["time"].tolist()
    assert fit.latents()["state"].isna().tolist() == [True, True, False, False, True, False, False]


def test_real_nose_positions_yield_the_authors_visits(real):
    paths = dr.read_paths(real("labyrinth/D9a_nose_xy.csv.gz"), MAZE)
    steps = dr.SwitchingIRL(MAZE).encode(paths).steps
    truth = pd.read_csv(real("labyrinth/timed_visits.csv")).query("animal == 'D9a' and node != 127")
    ours = {
        int(name[1]): steps.columns["location"][(steps.session == code) & (steps.columns["location"] >= 0)]
        for code, name in enumerate(paths.rows.names)
    }
    shared = sum(aligned(ours[bout], own["node"]) for bout, own in truth.groupby("bout"))
    print(f"recall {shared / len(truth):.3f}, precision {shared / sum(map(len, ours.values())):.3f}")
    assert min(shared / len(truth), shared / sum(map(len, ours.values()))) >= 0.9


def test_the_authors_own_files(real):
    found = dr.read_paths(real("labyrinth/A1b-tf"), MAZE).frame()[["subject", "session", "location", "frame"]]
    np.testing.assert_array_equal(
        found.astype(str), pd.read_csv(real("labyrinth/timed_visits.csv")).query("animal == 'A1b'").astype(str)
    )
    with pytest.raises(dr.InputError, match="57 of its 59 bouts hold only the exit"):
        dr.read_paths(real("labyrinth/D6-tf"), MAZE)


def test_a_pickle_that_names_anything_else_is_refused_without_running(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "mouse-tf").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(dr.InputError, match="mkdir, and only NumPy arrays"):
        dr.read_paths(path, MAZE)
    assert not (tmp_path / "ran").exists()


def test_allens_nwb_file_gives_the_fit_of_its_rows(real):
    path = real("foraging/703548_2024-03-01_08-51-32.nwb")
    rows = pd.read_csv(real("foraging/allen_trials.csv.gz")).query("subject == 703548")
    pd.testing.assert_frame_equal(*(dr.fit(dr.QLearning(), dr.read_trials(source)).summary for source in (path, rows)))
    events = pd.read_csv(real("foraging/allen_events.csv.gz")).query("subject == 703548")
    ours, theirs = dr.read_events(path).timeline, dr.read_events(events, trials=rows).timeline
    np.testing.assert_array_equal(ours.kind, theirs.kind)
    np.testing.assert_allclose(ours.time - ours.time[0], theirs.time - theirs.time[0], atol=1e-5)


def test_the_one_trial_nwb_file_gets_helpful_messages(real):
    path = real("foraging/705599_2024-05-31_14-06-54.nwb")
    with pytest.raises(dr.InputError, match=r"no step to fit \(rows: 1; ignored trials: 1\)"):
        dr.fit(dr.QLearning(), dr.read_trials(path))
    with pytest.raises(dr.InputError, match="holds no licks"):
        dr.read_events(path)


def test_frames_in_a_closed_cell_are_counted():
    paths = dr.read_paths({"x": [0, 0, 1, 1, 1.1, 0.9, 1, 1], "y": [0, 0, 0, 0, 1, 1, 0, 0]}, dr.grid(3, 3, [4]))
    assert paths.notes["frames in no open cell, as with a wrong arena or walls"] == 2
