"""Text tables, NWB, DeepLabCut and SLEAP files, as their makers' tools write them."""

import os
import pickle
from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd
import pynwb
import pytest
import sleap_io
from pynwb.behavior import CompassDirection, EyeTracking, Position, SpatialSeries
from pynwb.misc import IntervalSeries

import dynairl as dr
from tests.synthetic_tasks import track_circle

GRID = dr.grid(4, 4)
TRACK = track_circle(200)
XY = TRACK[["x", "y"]].to_numpy()


def read_locations(source, **options):
    return dr.read_paths(source, GRID, arena=(0, 0, 400, 400), **options).samples.location.tolist()


def write_text(directory, text, encoding="utf-8"):
    path = directory / "table.csv"
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("marker", ["NA", "NaN", "-", "#N/A"])
def test_missing_markers(marker, tmp_path):
    trials = dr.read_trials(write_text(tmp_path, f"subject,choice,reward\nNA,0,1\nNA,{marker},{marker}\n"))
    assert (trials.rows.names, trials.values["choice"].tolist()) == ([("NA", "0")], [0, -1])
    path = write_text(tmp_path, f"location\n0\n{marker}\n1\n")
    assert dr.read_paths(path, GRID).values["location"].tolist() == [0, -1, 1]
    assert dr.read_paths(path, dr.maze_from_edges([(0, marker), (marker, 1)])).values["location"].min() == 0


def test_windows_1252_with_few_accents(tmp_path):
    path = write_text(tmp_path, "subject;choice;reward\n" + "n°1;0;0,5\n" * 300, "cp1252")
    assert dr.read_trials(path).rows.names == [("n°1", "0")]


@pytest.mark.parametrize("delimiter", [",", " "])
def test_numpy_savetxt(delimiter, tmp_path):
    np.savetxt(tmp_path / "table.txt", [[0, 0.5], [1, 0]], delimiter=delimiter, header=f"choice{delimiter}reward")
    np.testing.assert_equal(dr.read_trials(tmp_path / "table.txt").values, {"choice": [0, 1], "reward": [0.5, 0]})


@pytest.mark.parametrize(
    ("text", "expected"),
    [("spikes\n1\n\n2\n\n\n3\n\n", [1, np.nan, 2, np.nan, np.nan, 3]), ("spikes\n\n1\n\n2\n", [1, 2])],
)
def test_blank_lines_in_one_column(text, expected, tmp_path):
    np.testing.assert_array_equal(dr.read_series(write_text(tmp_path, text)).values["outputs"][:, 0], expected)


def test_stray_quotes_are_refused_and_multiline_notes_are_read(tmp_path):
    with pytest.raises(dr.InputError, match="line 2: a quote opens in 'slow'"):
        dr.read_trials(write_text(tmp_path, 'choice,reward,note\n0,1,"slow\n1,0,"fast\n1,1,\n'))
    assert len(dr.read_trials(write_text(tmp_path, 'choice,reward,note\n0,1,"slow,\nthen fine"\n1,0,\n'))) == 2


def test_workbook_error_cell_is_refused(tmp_path):
    pd.DataFrame({"choice": [0, 1], "reward": [1, "#DIV/0!"]}).to_excel(tmp_path / "table.xlsx", index=False)
    with pytest.raises(dr.InputError, match="row 3: reward '#DIV/0!' is not a number"):
        dr.read_trials(tmp_path / "table.xlsx")


@pytest.mark.parametrize("suffix", ["xlsx", "zip", "csv.gz", "csv.bz2", "csv.xz", "tsv"])
def test_whatever_simulate_writes_is_read(suffix, command, tmp_path):
    assert command("simulate", "q", "--steps", 30, "--out", tmp_path / f"trials.{suffix}")[0] == 0
    expected = dr.read_trials(dr.simulate(dr.QLearning(), 30)).digest()
    assert dr.read_trials(tmp_path / f"trials.{suffix}").digest() == expected


def create_nwb(*acquisitions, trials=None):
    file = pynwb.NWBFile("", "id", datetime(2020, 1, 1, tzinfo=UTC), acquisition=list(acquisitions))
    if trials is not None:
        file.trials = pynwb.epoch.TimeIntervals.from_dataframe(pd.DataFrame(trials), "trials")
    return file


def write_nwb(directory, file):
    with pynwb.NWBHDF5IO(directory / "session.nwb", "w") as io:
        io.write(file)
    return directory / "session.nwb"


def create_series(name, values, **timing):
    return pynwb.TimeSeries(name=name, data=np.array(values), unit="n/a", **timing)


def get_event_times(path):
    frame = dr.read_events(path).frame()
    return {str(name): group["time"].round(6).tolist() for name, group in frame.groupby("event", observed=True)}


@pytest.mark.parametrize(
    "create_licks",
    [
        lambda: create_series("lick_sensor", [0, 5, 5, 0, 0, 5, 0, 0], rate=10.0),
        lambda: create_series("LickSensor", [0, 1, 1, 0, 0, 1, 0, 0], timestamps=np.arange(8) / 10),
        lambda: create_series("lick_edges", [1, 0, 1, 0], timestamps=[0.1, 0.13, 0.5, 0.57]),
        lambda: IntervalSeries(name="licks", data=[1, -1, 1, -1], timestamps=[0.1, 0.13, 0.5, 0.57]),
        lambda: create_series("licks", [1, 1], timestamps=[0.1, 0.5]),
    ],
)
def test_nwb_licks_are_onsets(create_licks, tmp_path):
    clicks = create_series("clicks", [1, 1], timestamps=[0.2, 0.3])
    assert get_event_times(write_nwb(tmp_path, create_nwb(create_licks(), clicks))) == {"lick": [0.1, 0.5]}


def test_nwb_analog_sensor_is_refused(tmp_path):
    sensor = create_series("lick_voltage", np.random.default_rng(0).random(50), rate=100.0)
    with pytest.raises(dr.InputError, match="'lick_voltage' holds neither events nor a sensor"):
        dr.read_events(write_nwb(tmp_path, create_nwb(sensor)))


def test_nwb_events_table(tmp_path):
    events = pytest.importorskip("pynwb.event")
    table = events.EventsTable(name="behaviour", description="")
    table.add_column("event_type", "")
    for time, label in ((0.1, "lick_left"), (0.2, "reward_left"), (0.3, "tone"), (0.5, "RightLick")):
        table.add_row(timestamp=time, event_type=label)
    times = get_event_times(write_nwb(tmp_path, create_nwb(table)))
    assert times == {"lick_left": [0.1], "lick_right": [0.5], "reward_left": [0.2]}


ALLEN_TRIALS = {
    "start_time": [0.0, 4.0, 8.0, 12.0],
    "stop_time": [3.0, 7.0, 11.0, 15.0],
    "goCue_start_time": [1.0, 5.0, 9.0, 13.0],
    "animal_response": [0, 1, 1, 2],
    "rewarded_historyL": [True, False, False, False],
    "rewarded_historyR": [False] * 4,
    "auto_waterL": [0, 1, 0, 0],
    "auto_waterR": [0, 0, 1, 1],
}


def create_allen_nwb():
    left = create_series("left_lick_time", [1], timestamps=[1.2])
    return create_nwb(left, create_series("right_lick_time", [1, 1], timestamps=[5.3, 9.4]), trials=ALLEN_TRIALS)


def test_nwb_outcomes_without_times_and_with_free_water(tmp_path):
    path = write_nwb(tmp_path, create_allen_nwb())
    times = get_event_times(path)
    assert (times["reward_left"], times["omission_right"], times["reward_right"]) == ([1.2], [5.3], [9.4])
    trials = dr.read_trials(path)
    assert trials.values["reward"].tolist() == [1, 0, 1, 0]
    assert trials.notes["choices rewarded by free water at the chosen spout"] == 1


def write_zarr(directory):
    from hdmf_zarr import NWBZarrIO

    with NWBZarrIO(str(directory / "session.nwb.zarr"), "w") as io:
        io.write(create_allen_nwb())
    return directory / "session.nwb.zarr"


def test_nwb_as_zarr_equals_hdf5(tmp_path):
    paths = write_zarr(tmp_path), write_nwb(tmp_path, create_allen_nwb())
    for read in (dr.read_trials, dr.read_events):
        assert read(paths[0]).digest() == read(paths[1]).digest()


def test_zarr_pickle_runs_no_code(tmp_path):
    import numcodecs
    import zarr

    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = write_zarr(tmp_path)
    group = zarr.open_group(str(path))
    group.create_dataset("identifier", shape=1, dtype=object, object_codec=numcodecs.Pickle(), overwrite=True)
    group["identifier"].attrs["zarr_dtype"] = "scalar"
    (path / "identifier" / "0").write_bytes(group["identifier"].compressor.encode(pickle.dumps(MakesDirectory())))
    zarr.consolidate_metadata(str(path))
    with pytest.raises(dr.InputError, match="only NumPy arrays"):
        dr.read_trials(path)
    assert not (tmp_path / "ran").exists()


def create_spatial_series(values):
    return SpatialSeries(name="SpatialSeries", data=values, reference_frame="top left", rate=30.0)


def test_nwb_series_are_named_by_their_container(tmp_path):
    heading = CompassDirection(create_spatial_series(XY[:, :1]))
    path = write_nwb(
        tmp_path, create_nwb(Position(create_spatial_series(XY)), EyeTracking(create_spatial_series(XY[::-1])))
    )
    assert read_locations(path) == read_locations(TRACK)
    assert read_locations(path, body_part="EyeTracking/SpatialSeries") == read_locations(TRACK[["x", "y"]][::-1])
    with pytest.raises(dr.InputError, match="no tracked positions"):
        read_locations(write_nwb(tmp_path, create_nwb(heading)))


def test_deeplabcut_key_named_tracks(tmp_path):
    columns = pd.MultiIndex.from_product([["net"], ["a", "b"], ["nose"], ["x", "y"]])
    pd.DataFrame(np.hstack([XY, XY[::-1]]), columns=columns).to_hdf(tmp_path / "video.h5", key="tracks", format="table")
    assert read_locations(tmp_path / "video.h5", body_part="a/nose") == read_locations(TRACK)


def create_sleap_labels(positions_by_track):
    skeleton = sleap_io.Skeleton(["nose"], name="mouse")
    video = sleap_io.Video("video.mp4", open_backend=False, backend_metadata={"shape": (200, 400, 400, 1)})
    tracks = [sleap_io.Track(name) for name in positions_by_track]
    frames = []
    for index in range(len(XY)):
        instances = [
            sleap_io.PredictedInstance.from_numpy(xy[index][None], skeleton, np.array([0.9]), 0.9, track=track)
            for track, xy in zip(tracks, positions_by_track.values(), strict=True)
            if np.isfinite(xy[index]).all()
        ]
        frames.append(sleap_io.LabeledFrame(video, index, instances))
    return sleap_io.Labels(frames, [video], [skeleton], tracks)


SLEAP_WRITERS = {"slp": sleap_io.save_slp, "h5": sleap_io.save_analysis_h5, "csv": sleap_io.save_csv}


@pytest.mark.parametrize("suffix", SLEAP_WRITERS)
def test_sleap_fragments_are_joined_and_animals_are_not(suffix, tmp_path):
    path = tmp_path / f"video.{suffix}"
    is_early = np.arange(200)[:, None] < 80
    fragments = {"first": np.where(is_early, XY, np.nan), "second": np.where(is_early, np.nan, XY)}
    SLEAP_WRITERS[suffix](create_sleap_labels(fragments), str(path))
    assert read_locations(path) == read_locations(TRACK)
    assert read_locations(path, body_part="second/nose")[0] == -1
    SLEAP_WRITERS[suffix](create_sleap_labels({"male": XY, "female": XY[::-1]}), str(path))
    assert read_locations(path, body_part="male/nose") == read_locations(TRACK)
    with pytest.raises(dr.InputError, match="several parts: give --body-part as one of male/nose, female/nose"):
        read_locations(path)


def test_sleap_animals_in_nwb(tmp_path):
    path = tmp_path / "video.nwb"
    labels = create_sleap_labels({"male": XY, "female": XY[::-1]})
    sleap_io.save_nwb(labels, str(path), nwb_format="predictions")
    assert read_locations(path, body_part="male/nose") == read_locations(TRACK)


def test_sleap_analysis_file_without_scores(tmp_path):
    with h5py.File(tmp_path / "video.h5", "w") as file:
        file["tracks"] = XY.T[None, :, None]
        file["node_names"] = [b"nose"]
        file["track_names"] = [b"track_0"]
    assert read_locations(tmp_path / "video.h5") == read_locations(TRACK)


def test_chunks_of_a_large_file_join_as_one(tmp_path, monkeypatch):
    subjects = ["x", "3.10", "3.1", "c", "b"]
    rows = [f'{subjects[index // 40]},{index % 2},{index if index < 150 else "0.5"},"a\nb"\n' for index in range(200)]
    path = write_text(tmp_path, "subject,choice,reward,note\n" + "".join(rows))
    whole = dr.read_trials(path)
    monkeypatch.setattr("dynairl.data.text_tables._CHUNK_BYTES", 100)
    assert dr.read_trials(path).digest() == whole.digest()
    write_text(tmp_path, path.read_text().replace('"a\nb"', ""))
    assert dr.read_trials(path).digest() == whole.digest()
    assert len(whole.rows.names) == 5


def test_nwb_invalid_times_are_left_out(tmp_path):
    file = pynwb.NWBFile("licks", "id", datetime(2024, 1, 1, tzinfo=UTC))
    file.add_acquisition(pynwb.TimeSeries(name="licks", data=np.ones(10), unit="n/a", timestamps=np.arange(10) + 0.5))
    file.add_invalid_time_interval(3.0, 6.0)
    with pynwb.NWBHDF5IO(tmp_path / "licks.nwb", "w") as stream:
        stream.write(file)
    line = dr.read_events(tmp_path / "licks.nwb").timeline
    assert line.time.tolist() == [0.5, 1.5, 2.5, 6.5, 7.5, 8.5, 9.5]
    assert line.segment.tolist() == [0, 0, 0, 1, 1, 1, 1]
