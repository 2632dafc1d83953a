"""Rows out of order, repeated, missing or in another unit are put right or refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import dynairl as dr
from tests.synthetic_tasks import play_bandit, track_circle, walk_grid

TRIAL = np.arange(120)
TRIALS = play_bandit(0 * TRIAL)
GRID = dr.grid(4, 4)
ARENA = (0, 0, 400, 400)


def read_locations(table, **options):
    return dr.read_paths(table, GRID, arena=ARENA, **options).samples.location.tolist()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TRIALS.assign(start_time=4.5 * TRIAL)[::-1], "time .* is earlier"),
        (TRIALS.assign(time=4.5 * TRIAL).sample(frac=1, random_state=0), "time .* is earlier"),
        (TRIALS.assign(time=4.5 * (TRIAL % 60)), "time .* is earlier"),
        (TRIALS.assign(trial=[f"t{index}" for index in TRIAL]).sort_values("trial"), "trial 't11' is earlier"),
        (TRIALS.assign(trial_number=TRIAL % 60, Teil=TRIAL // 60), "--column session=teil"),
        (TRIALS.assign(trial=TRIAL).iloc[np.repeat(TRIAL, 2)], "trial '0' repeats the row before"),
        (TRIALS.assign(time=4.5 * TRIAL).iloc[np.sort([*TRIAL, 7])], "row 8: time '31.5' repeats the row before"),
        (TRIALS.iloc[np.repeat(TRIAL, 2)], "as every second row does"),
    ],
)
def test_trials_out_of_order_or_repeated_are_refused(table, message):
    with pytest.raises(dr.InputError, match=message):
        dr.read_trials(table)


@pytest.mark.parametrize(
    "columns",
    [
        {"time": np.random.default_rng(0).lognormal(6, 0.5, 120)},
        {"go_cue_time": np.random.default_rng(0).uniform(1, 3, 120)},
        {"time": TRIAL // 10},
        {"trial": TRIAL // 2},
    ],
)
def test_latencies_and_coarse_counters_are_accepted(columns):
    assert dr.read_trials(TRIALS.assign(**columns)).digest() == dr.read_trials(TRIALS).digest()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["3", "2", "1"], ["1", "2", "3"]),
        (["day1", "day10", "day2"], ["day1", "day2", "day10"]),
        (["2024-03-02", "2024-02-28"], ["2024-02-28", "2024-03-02"]),
        (["30/01", "15/02", "01/03"], None),
        (["mon", "tue", "fri"], None),
        (["8812", "17", "4050"], None),
    ],
)
def test_sessions_follow_their_numbers_where_those_give_the_order(labels, expected):
    trials = dr.read_trials({"session": labels, "choice": 0, "reward": 1})
    assert [session for _, session in trials.rows.names] == (expected or labels)


def test_values_restart_after_a_pause():
    trials = dr.read_trials(TRIALS.assign(time=5.0 * TRIAL + 86_400 * (TRIAL >= 60)))
    assert np.flatnonzero(dr.QLearning().encode(trials).steps.start).tolist() == [0, 60]
    assert dr.read_trials(TRIALS.assign(time=5000.0 * TRIAL)).rows.segment_starts.sum() == 1


@pytest.mark.parametrize("step", [None, 0.5])
@pytest.mark.parametrize("lost_count", [10, 100])
def test_absent_frames_equal_empty_ones(step, lost_count):
    track = track_circle()
    is_lost = track["frame"].between(300, 299 + lost_count)
    expected = read_locations(track.assign(x=track["x"].mask(is_lost)), frame_rate=30, step=step)
    assert (-1 in expected[2:]) == (lost_count > 15)
    assert read_locations(track[~is_lost], frame_rate=30, step=step) == expected
    timed = track.assign(time=track["frame"] / 30).drop(columns="frame")
    assert read_locations(timed[~is_lost], step=step) == expected
    for placeholder in (0, -1):
        filled = track.assign(x=track["x"].mask(is_lost, placeholder), y=track["y"].mask(is_lost, placeholder))
        assert read_locations(filled, frame_rate=30, step=step) == expected


def test_cell_coordinates_at_the_origin_are_no_placeholder():
    cells = np.repeat(walk_grid(200), 5)
    paths = dr.read_paths({"x": cells % 4, "y": cells // 4}, GRID)
    assert paths.samples.location.tolist() == cells[::5].tolist()


def test_absent_frames_of_locations_are_no_stays():
    table = pd.DataFrame({"location": np.repeat(walk_grid(40), 10), "time": np.arange(400) / 10})
    location = dr.read_paths(table.drop(range(100, 300)), GRID, step=1).samples.location
    assert np.flatnonzero(location == -1).tolist() == list(range(10, 30))


def test_pause_in_visits_starts_a_bout_and_costs_no_steps():
    times = np.arange(100) + 604_800 * (np.arange(100) >= 50)
    samples = dr.read_paths({"location": walk_grid(100), "time": times}, GRID, step=1).samples
    assert np.bincount(samples.bout).tolist() == [50, 50]


def test_gaps_in_a_time_support_are_not_observed():
    nap = pytest.importorskip("pynapple")
    support = nap.IntervalSet([0, 20], [9.99, 30])
    track = nap.TsdFrame(np.arange(900) / 30, track_circle()[["x", "y"]].to_numpy(), columns=["x", "y"])
    assert len(read_locations(track.restrict(support), step=1)) == 20
    group = nap.TsGroup({0: nap.Ts(np.arange(0.1, 30, 0.25))}, time_support=support, metadata={"event": ["lick"]})
    assert dr.LickModel(bin=0.1).encode(dr.read_events(group)).steps.start.sum() == 2


def test_events_after_a_pause_equal_a_second_session():
    table = pd.DataFrame({"time": (6.0 * np.arange(20)[:, None] + [0, 0.3, 0.4]).ravel()})
    table["event"] = ["go_cue", "lick", "reward"] * 20
    is_later = table["time"] >= 60
    table["time"] += 86_400 * is_later
    paused, split = (
        dr.LickModel().encode(dr.read_events(each)).steps for each in (table, table.assign(session=is_later))
    )
    np.testing.assert_equal((paused.columns, paused.start), (split.columns, split.start))


def test_bouts_and_resampling_stop_at_exits():
    table = {"location": [0, 1, 0, 127, 0, 2, 0], "time": [0.0, 1, 2, 2.5, 100, 101, 102]}
    paths = dr.read_paths(table, dr.labyrinth(), step=1)
    fit = dr.fit(dr.SwitchingIRL(dr.labyrinth(), states=1, habits=False, intervals=False), paths, restarts=1)
    assert fit.bouts()[["start", "stop"]].to_numpy().tolist() == [[0, 2], [100, 102]]
    for stamps in ([1.5, 50, 101], np.array([1500, 50_000, 101_000], "timedelta64[ms]")):
        np.testing.assert_array_equal(fit.resample(stamps)["row_time"], [1, np.nan, 101])


def test_clock_times_are_read_as_seconds():
    stamps = ["2024-03-01 10:00:01", "2024-03-01T10:00:12.5"]
    for times in (stamps, pd.to_datetime(stamps, format="ISO8601"), ["0:00:01", "0:00:12.5"]):
        assert np.diff(dr.read_trials({"time": times, "choice": 0, "reward": 1}).frame()["time"]).item() == 11.5
    with pytest.raises(dr.InputError, match="'01/02/2024 10:00:00' is not a time"):
        dr.read_trials({"time": ["01/02/2024 10:00:00"], "choice": 0, "reward": 1})


def test_times_in_frames_are_converted_or_refused():
    track = track_circle()
    expected = read_locations(track, frame_rate=30, step=0.5)
    in_frames = track.rename(columns={"frame": "time"})
    assert read_locations(in_frames, frame_rate=30, step=0.5) == expected
    assert read_locations(in_frames.assign(time=track["frame"] / 30), frame_rate=30, step=0.5) == expected
    with pytest.raises(dr.InputError, match=r"--step 0.5 is shorter than the 1 s between positions"):
        read_locations(in_frames, step=0.5)
    with pytest.raises(dr.InputError, match="--frame-rate 30 disagrees"):
        read_locations(in_frames.assign(time=np.round(track["frame"] / 0.03)), frame_rate=30, step=0.5)
    with pytest.raises(dr.InputError, match="must be in seconds, but all are whole numbers"):
        dr.LickModel().encode(dr.read_events({"time": 150 * np.arange(60), "event": "lick"}))


@pytest.mark.parametrize(("divisor", "arena"), [(4, ARENA), (400, ARENA), (400, None)])
def test_positions_in_another_unit_are_refused(divisor, arena):
    with pytest.raises(dr.InputError, match=r"the positions span x .* but the arena spans x"):
        dr.read_paths(track_circle()[["x", "y"]] / divisor, GRID, arena=arena)


def test_two_animals_in_one_column_are_refused():
    track = track_circle()
    both = pd.concat([track, track.assign(x=400 - track["x"])]).sort_values("frame", kind="stable")
    with pytest.raises(dr.InputError, match="several positions"):
        read_locations(both)


def make_refractory_counts(bin_count=4000):
    rng = np.random.default_rng(0)
    counts = [0]
    for _ in range(bin_count - 1):
        counts.append(rng.poisson(0.4 * np.exp(-1.5 * counts[-1])))
    return pd.DataFrame({"time": 0.01 * np.arange(bin_count), "spikes": np.array(counts, float)})


def test_glm_skips_bins_whose_history_or_regressor_is_missing():
    table = make_refractory_counts().assign(speed=np.random.default_rng(1).standard_normal(4000))
    table.loc[3::7, "spikes"] = np.nan
    table.loc[5::11, "speed"] = np.nan
    known = table.assign(previous=table["spikes"].shift(fill_value=0)).dropna()
    design = sm.add_constant(known[["speed", "previous"]])
    expected = sm.GLM(known["spikes"], design, sm.families.Poisson(), offset=np.full(len(known), np.log(0.01))).fit()
    fit = dr.fit(dr.PoissonGLM(history=0.01, regressors="speed"), dr.read_series(table))
    np.testing.assert_allclose(
        fit.summary.loc[0, ["bias", "speed", "history_0"]].astype(float), expected.params, atol=1e-4
    )
    assert fit.summary["steps"].item() == len(known)
    assert fit.latents()["rate"][[4, 5]].isna().all()


def test_glm_treats_a_short_gap_as_missing_bins():
    table = make_refractory_counts()
    is_lost = table.index % 50 == 7
    model = dr.PoissonGLM(history=0.03)
    emptied, dropped = (
        dr.fit(model, dr.read_series(each)).summary
        for each in (table.mask(np.outer(is_lost, [0, 1]) > 0), table[~is_lost])
    )
    pd.testing.assert_frame_equal(emptied, dropped, rtol=1e-5)


def test_counting_windows_shorter_than_their_spacing():
    series = dr.read_series({"time": 2.0 * np.arange(50), "spikes": 10})
    assert dr.fit(dr.PoissonGLM(bin=0.5, history=0), series).summary["bias"].item() == pytest.approx(np.log(20))
    with pytest.raises(dr.InputError, match="separate windows, pass --history 0"):
        dr.fit(dr.PoissonGLM(bin=0.5), series)


def test_sessions_with_different_bin_widths_are_refused():
    times = np.concatenate([0.02 * np.arange(50), 0.01 * np.arange(50)])
    with pytest.raises(dr.InputError, match="one bin width"):
        dr.read_series({"session": np.repeat([0, 1], 50), "time": times, "spikes": 1})


@pytest.mark.parametrize("label", ["Total", ""])
def test_row_of_totals_is_refused(label):
    with pytest.raises(dr.InputError, match=r"row 30: .*remove"):
        dr.read_series({"bin": [*map(str, range(30)), label], "spikes": [2] * 30 + [60]})


UNTIMED_SERIES = {"stimulus": np.arange(100.0) % 7, "spikes": np.arange(100) % 3}
LICKS = {"time": np.arange(100) * 0.21, "event": "lick"}


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (dr.PoissonGLM(stimulus_window=0.2), dr.read_series(UNTIMED_SERIES), {}, "pass --bin"),
        (dr.PoissonGLM(history=0.004, bin=0.01), dr.read_series(UNTIMED_SERIES), {}, "shorter than a bin"),
        (dr.PoissonGLM(stimulus_window=3), dr.read_series(UNTIMED_SERIES, inputs=[]), {}, "--stimulus-window has no"),
        (dr.LickModel(history=0.01), dr.read_events(LICKS), {}, "--history is shorter than a bin"),
        (dr.LickModel(refractory=0.005), dr.read_events(LICKS), {}, "--refractory is shorter than a bin"),
        (dr.LickModel(cue_window=1), dr.read_events(LICKS), {}, "--cue-window has no effect"),
        (dr.QLearning(learning_rate=0.5), dr.read_trials(TRIALS), {}, "needs --optimizer"),
        (dr.QLearning(optimizer="lbfgs", learning_rate=0.5), dr.read_trials(TRIALS), {}, "no effect on lbfgs"),
        (dr.QLearning(), dr.read_trials(TRIALS), {"validation": 0.3}, "validation only chooses"),
        (dr.SwitchingIRL(GRID), dr.read_paths({"location": [0, 1]}, GRID, arena=ARENA), {}, "--arena has no effect"),
        (dr.SwitchingIRL(GRID), dr.read_paths(track_circle(), GRID, arena=ARENA, body_part="nose"), {}, "--body-part"),
        (dr.SwitchingIRL(GRID, switching_scale=2), dr.read_paths({"location": [0, 1]}, GRID), {}, "needs --switching"),
    ],
)
def test_option_without_effect_is_refused(model, data, options, message):
    with pytest.raises(dr.InputError, match=message):
        dr.fit(model, data, **options)


@pytest.mark.parametrize("header", ["TrialNumber", "trials.thisN", "time_elapsed", "onset", "step"])
def test_reversed_rows_are_refused_under_any_counters_name(header):
    with pytest.raises(dr.InputError, match="sort the rows"):
        dr.read_trials(TRIALS.assign(**{header: TRIAL})[::-1])


def test_countdown_is_not_a_reversal():
    assert dr.read_trials(TRIALS.assign(trials_remaining=TRIAL[::-1])).digest() == dr.read_trials(TRIALS).digest()


COUNTS = np.random.default_rng(0).poisson(2, 60).tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"spikes": [sum(COUNTS), *COUNTS]},
        {"spikes": [*COUNTS, sum(COUNTS), round(np.mean(COUNTS), 2)]},
        {"spikes": [*COUNTS, sum(COUNTS)] * 2, "session": np.repeat([1, 2], 61)},
    ],
)
def test_totals_are_refused_wherever_they_stand(columns):
    with pytest.raises(dr.InputError, match=f"'{sum(COUNTS)}' is the sum of the rows"):
        dr.read_series(columns)


def test_missing_value_codes_are_refused():
    with pytest.raises(dr.InputError, match="reward '-999' looks like a code"):
        dr.read_trials(TRIALS.assign(reward=TRIALS["reward"].mask(TRIAL == 9, -999)))
    with pytest.raises(dr.InputError, match="stimulus '9999' looks like a code"):
        dr.read_series({"spikes": COUNTS, "stimulus": [9999, *COUNTS[1:]]})
    assert dr.read_trials(TRIALS.assign(reward=TRIAL + 880)).values["reward"].max() == 999


@pytest.mark.parametrize("other_width", [0.01, 0.05])
def test_bin_width_that_changes_within_a_session_is_refused(other_width):
    times = np.cumsum([0.02] * 80 + [other_width] * 40)
    with pytest.raises(dr.InputError, match="give all rows one bin width"):
        dr.read_series({"time": times, "spikes": COUNTS * 2})


def test_bins_in_milliseconds_are_refused():
    table = {"time": 20 * np.arange(60), "spikes": COUNTS}
    with pytest.raises(dr.InputError, match="--column time_ms=time"):
        dr.fit(dr.PoissonGLM(), dr.read_series(table))
    assert dr.read_series(table, columns={"time_ms": "time"}).bin == pytest.approx(0.02)


def test_lick_times_in_minutes_are_refused():
    with pytest.raises(dr.InputError, match="convert minutes"):
        dr.fit(dr.LickModel(), dr.read_events({"time": TRIAL / 7 / 60, "event": "lick"}))


def test_rare_repeated_event_counts_once():
    events = dr.read_events({"time": np.sort([*TRIAL, 7]) / 7, "event": "lick"})
    assert events.timeline.time.tolist() == (TRIAL / 7).tolist()


@pytest.mark.parametrize("placeholder", [(400, 400), (1023, 1023)])
def test_other_placeholders_are_lost_frames(placeholder):
    track = track_circle()
    is_lost = track["frame"] % 300 == 200
    marked = track.copy()
    marked.loc[is_lost, ["x", "y"]] = placeholder
    marked.loc[track["frame"].between(150, 158), ["x", "y"]] = placeholder
    assert read_locations(marked) == read_locations(track)
