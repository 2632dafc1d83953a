"""The files in `../shared/cases`, each with its reference result, through the command line and through Python."""

import shlex

import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from dynairl.api import catalog
from tests.conftest import DATA

CASES = DATA.parent / "cases"
pytestmark = pytest.mark.skipif(not CASES.exists(), reason="../shared/cases is not here")

ARENA_4 = "irl --maze grid:4x4 --arena 0,0,400,400 --states 1 --no-habits"
ARENA_5 = "irl --maze grid:5x5 --arena 0,0,500,500 --states 1 --no-habits"
PST = "rl-ddm --choices left=2,right=1 --column subject=subjID"
GLM_TRIALS = "glm --bin 0.05 --history 0 --stimulus-window 0.4 --bases 16"
SHORT_WINDOWS = "glm --stimulus-window 0.2 --history 0.1"
PLAIN_GLM = "glm --regressors speed,laser --history 0"
ALL_SWITCHES = "q --separate-rates --forget-unchosen --choice-kernel --lapses"
# File, model and options, and the expected columns of the summary as text, whose last digit gives the tolerance.
FITTED = [
    ("cage_ids.csv", "q", {"alpha": "0.118 0.440 0.668"}),
    ("subjid.csv", "q --column reward=outcome --choices left=1,right=2", {"alpha": "0.084 0.440 0.743"}),
    ("blocks.csv", "q --column session=block", {"log_likelihood": "-61.93", "alpha": "0.286"}),
    ("../data/tasks/hbayesdm_pstRT.txt", f"{PST} --column condition=cond", {"log_likelihood": "_ -72.76"}),
    ("laser_condition.csv", "q --forget-unchosen --ignore-columns condition", {"log_likelihood": "-52.5"}),
    ("sessions_descending.csv", "q --carry-over", {"zeta": "0.958"}),
    ("frames_absent.csv", f"{ARENA_4} --frame-rate 30 --step 0.5", {"steps": "138"}),
    ("week_gap.csv", "irl --maze grid:3x3 --step 1 --states 1", {"steps": "198"}),
    ("rt_999.csv", "rl-ddm", {"log_likelihood": "-68.42", "steps": "262", "alpha": "0.212"}),
    ("deadline.csv", "rl-ddm --deadline 1.117", {"boundary": "1.54"}),
    ("deadline.csv", "rl-ddm --deadline 1.117 --outliers 0", {"boundary": "1.574"}),
    ("blanked_bins.csv", "glm --history 0.005", {"bias": "4.085"}),
    ("count_windows.csv", "glm --history 0 --bin 0.5", {"bias": "2.959"}),
    ("zero_dropouts.csv", f"{ARENA_4} --step 0.5", {"steps": "77", "log_likelihood": "-87.76"}),
    ("short_windows.csv", f"{SHORT_WINDOWS} --bin 0.02", {"log_likelihood": "-1638.6"}),
    ("time_in_frames.csv", f"{ARENA_4} --frame-rate 30 --step 0.5", {"steps": "103", "log_likelihood": "-117.86"}),
    ("reward_units.csv", "q", {"alpha": "0.292", "beta": "3.82"}),
    ("one_repeat.csv", "irl --maze grid:4x4 --states 1 --no-habits", {"log_likelihood": "-2836.2"}),
    ("mixed_omissions.csv", "lick", {"log_likelihood": "-383.77", "alpha": "0.146"}),
    ("shifted_stimulus.csv", "glm --history 0", {"bias": "0.044"}),
    ("dlc_two_animals.h5", f"{ARENA_5} --body-part ind1/nose", {"steps": "26", "log_likelihood": "-16.16"}),
    *(
        (name, f"{ARENA_4} --frame-rate 30", {"steps": "199", "log_likelihood": "-218.81"})
        for name in ("sleap_export.csv", "sleap_no_scores.h5", "sleap_fragments.h5")
    ),
    ("windows_1252.csv", "q", {"steps": "300"}),
    ("r_na.csv", "irl --maze grid:3x3 --states 1", {"steps": "16"}),
    ("clock_times.csv", "q", {"steps": "2"}),
    ("savetxt.csv", "q", {"steps": "2"}),
    ("empty_regressor.csv", PLAIN_GLM, {"speed": "0.5415"}),
    ("missed_optimum.csv", "q", {"log_likelihood": "-224.49"}),
    ("kernel_optimum.csv", ALL_SWITCHES, {"log_likelihood": "-257.99"}),
    ("false_ridge.csv", "q", {"alpha_low": "0.1"}),
]
REFUSED = [
    ("blocks.csv", "q", "--column session=block.*--ignore-columns block"),
    ("../data/tasks/hbayesdm_pstRT.txt", PST, "--column condition=cond"),
    ("laser_condition.csv", "q --forget-unchosen", "--ignore-columns condition"),
    ("newest_first.csv", "q", "line 3: time .* sort the rows"),
    ("doubled.csv", "q", "line 3: trial '0' repeats the row before"),
    ("deadline.csv", "rl-ddm", "stop abruptly at 1.117 s. Pass --deadline"),
    ("totals_row.csv", "glm --history 0 --stimulus-window 0 --regressors stimulus", "line 1002: .* summary row"),
    ("stray_quotes.csv", "q", "line 2: a quote opens"),
    ("error_cells.xlsx", "q", "row 3: choice '#REF!'"),
    ("short_windows.csv", SHORT_WINDOWS, "--bin"),
    ("other_units.csv", f"{ARENA_4} --step 0.5", r"x 2\.5 to 97\.5 .* x 0 to 400"),
    ("mixed_bins.csv", "glm --history 0", r"0\.01 apart .* 0\.02"),
    ("heading_only.nwb", "irl --maze grid:5x5 --states 1", "no tracked positions"),
    ("twin_channels.csv", "lds", "spikes_0 and spikes_5"),
    ("hub_paths.csv", f"irl --maze {CASES / 'hub_maze.csv'}", "limit of 20,000: pass --no-habits"),
]


@pytest.fixture
def fit_file(command, tmp_path):
    """Run `dynairl fit` on a case, and give its status and its error output."""

    def run_fit(name, options):
        model_name, *flags = shlex.split(options)
        status, _, error = command("fit", model_name, CASES / name, *flags, "--out", tmp_path / "out")
        return status, error

    return run_fit


@pytest.mark.parametrize(("name", "options", "expected"), FITTED)
def test_case_gives_reference_values(name, options, expected, fit_file, tmp_path):
    assert fit_file(name, options) == (0, "")
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    for column, texts in expected.items():
        for actual, text in zip(summary[column], texts.split(), strict=False):
            if text != "_":
                tolerance = 10.0 ** -len(text.partition(".")[2]) if "." in text else 0
                assert actual == pytest.approx(float(text), abs=0.6 * tolerance), column


@pytest.mark.parametrize(("name", "options", "message"), REFUSED)
def test_ambiguous_case_is_refused(name, options, message, fit_file, tmp_path):
    status, error = fit_file(name, options)
    assert status == 2
    assert pd.Series([error]).str.contains(message).item(), error
    assert not (tmp_path / "out").exists()


def test_filters_stop_at_trials():
    model = dr.PoissonGLM(bin=0.05, history=0, stimulus_window=0.4, bases=16)
    filters = dr.fit(model, dr.read_series(CASES / "glm_trials.csv")).filters
    assert filters.loc[np.isclose(filters["lag"], 0.25), "log_gain"].item() == pytest.approx(0.826, abs=6e-4)


def test_day_gap_costs_no_bins():
    assert len(dr.LickModel().encode(dr.read_events(CASES / "day_gap.csv")).steps) < 15_000


def test_blank_lines_of_one_column_are_missing_bins():
    counts = dr.read_series(CASES / "one_column.csv").values["outputs"][:, 0]
    np.testing.assert_array_equal(counts, [1, np.nan, 2, np.nan, np.nan, 3])


def test_bouts_end_at_exits_without_a_bout_column():
    visits = pd.read_csv(DATA / "labyrinth" / "timed_visits.csv").query("animal == 'A1b'").drop(columns="bout")
    paths = dr.read_paths(visits, dr.labyrinth(), frame_rate=30, step=1)
    bouts = dr.fit(dr.SwitchingIRL(dr.labyrinth(), states=2, intervals=False), paths, restarts=1).bouts()
    assert (bouts["stop"] - bouts["start"]).sum() == pytest.approx(1695)


@pytest.mark.parametrize(
    ("name", "prefix", "expected_count"),
    [("lick_sensor.nwb", "lick", 114), ("no_outcome_time.nwb", "reward", 18), ("events_table.nwb", "lick", 90)],
)
def test_nwb_event_counts(name, prefix, expected_count, fit_file, tmp_path):
    assert fit_file(name, "lick --no-intervals") == (0, "")
    assert pd.read_csv(tmp_path / "out" / "latents.csv")["event"].str.startswith(prefix).sum() == expected_count


def test_free_water_is_no_omission(fit_file, tmp_path):
    assert fit_file("auto_water.nwb", "q") == (0, "")
    assert (
        dr.load(tmp_path / "out").findings.result.source["notes"]["choices rewarded by free water at the chosen spout"]
        == 120
    )


def test_position_is_read_rather_than_gaze():
    def read_y(body_part):
        paths = dr.read_paths(
            CASES / "position_and_eye.nwb", dr.grid(5, 5), arena=(0, 0, 500, 500), body_part=body_part
        )
        return paths.positions[0, 1]

    assert [read_y(part) for part in (None, "Position/SpatialSeries", "EyeTracking/SpatialSeries")] == [0, 0, 4]


def test_unused_rate_has_no_estimate():
    model = dr.QLearning(separate_rates=True, fixed={"zeta": 1, "bias": 0, "q0": 27.5})
    summary = dr.fit(model, dr.read_trials(CASES / "only_gains.csv"), pool=True).summary
    assert summary["alpha_omission"].isna().all()
    assert summary["status"].str.contains("no data inform: alpha_omission").all()


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("negative_values.csv", dr.QLearning(), "values oscillate"),
        (
            "separation.csv",
            dr.PoissonGLM(regressors="speed,laser", history=0, intervals=False),
            "without a ridge: laser",
        ),
        ("silent_neuron.csv", dr.LDS(observations="poisson"), r"never vary: spikes_\d$"),
    ],
)
def test_status_names_the_cause(name, model, expected):
    assert dr.fit(model, catalog.read_for(model, CASES / name)).summary["status"].str.contains(expected).all()


def test_two_real_states_are_not_called_one():
    maze = dr.read_maze(DATA / "labyrinth" / "dirl" / "maze.csv")
    paths = dr.read_paths(DATA / "labyrinth" / "dirl" / "restricted.csv", maze)
    summary = dr.fit(dr.SwitchingIRL(maze, states=2, habits=False, intervals=False), paths, restarts=8).summary
    assert "one policy" not in summary["status"].item()


def test_blind_walkers_do_not_find_the_goal():
    maze = dr.read_maze(DATA / "arenas" / "hexmaze" / "edges.csv")
    path = DATA / "arenas" / "hexmaze" / "blind_walkers.csv.gz"
    model = dr.SwitchingIRL(maze, states=1, intervals=False)
    rewards = dr.fit(model, dr.read_paths(path, maze, columns={"subject": "day"}), restarts=1).rewards
    top_locations = rewards.loc[rewards.groupby("subject")["reward"].idxmax()].set_index("subject")["location"]
    goals = pd.read_csv(path, dtype=str).groupby("day")["goal"].first()
    assert len(goals) == 76
    assert (top_locations[goals.index] == goals).sum() <= 8
