"""No column that marks subjects, sessions or stimulus sets is dropped, and no harmless one splits the data."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynairl as dr
from tests.synthetic_tasks import play_bandit, track_circle, walk_grid

TRIAL = np.arange(600)
ONE_SET = play_bandit(0 * TRIAL)


@pytest.mark.parametrize("labels", [["3.1", "3.10"], ["001", "1"], ["1e3", "1000"], ["True", "true1"], ["x", "NA"]])
def test_labels_stay_text(labels, tmp_path):
    path = tmp_path / "trials.csv"
    path.write_text("subject,session,choice,reward,cage\n" + "".join(f"{s},{s},0,1,{s}\n" for s in labels))
    trials = dr.read_trials(path)
    assert sorted(trials.rows.names) == sorted((label, label) for label in labels)
    if labels[0] != "1e3":
        assert list(trials.get_extra_columns()["cage"]) == labels


@pytest.mark.parametrize("header", ["subjID", "Participant", "rat", "Rat No.", "sub", "monkey_name", "PROLIFIC_PID"])
def test_subject_column_is_recognized(header):
    assert len(dr.read_trials(ONE_SET.assign(**{header: TRIAL // 200})).rows.names) == 3


def test_ignored_subject_column_does_not_split():
    assert len(dr.read_trials(ONE_SET.assign(rat=TRIAL // 200), ignore_columns="rat").rows.names) == 1


@pytest.mark.parametrize("columns", [{"id": TRIAL // 200}, {"animal": "rat", "rat_id": TRIAL // 200}])
def test_possible_subject_column_is_refused(columns):
    with pytest.raises(dr.InputError, match=f"--column subject={list(columns)[-1]}"):
        dr.read_trials(ONE_SET.assign(**columns))


def test_unknown_column_with_reused_sessions_is_refused():
    with pytest.raises(dr.InputError, match=r"'tier' .* session labels repeat"):
        dr.read_trials(ONE_SET.assign(Tier=TRIAL // 300, session=TRIAL // 100 % 3))


def test_unknown_column_of_different_learners_is_refused():
    learners = [play_bandit([0] * 300, seed, alpha, beta) for seed, (alpha, beta) in enumerate([(0.9, 8), (0.05, 1)])]
    with pytest.raises(dr.InputError, match="--column subject=tier"):
        dr.read_trials(pd.concat(learners).assign(Tier=TRIAL // 300))


def test_days_become_sessions_unless_the_clock_runs_through():
    by_day = ONE_SET.assign(day=TRIAL // 300)
    assert dr.read_trials(by_day).rows.names == [("0", "0"), ("0", "1")]
    sessions = [name for _, name in dr.read_trials(by_day.assign(session=TRIAL // 150 % 2)).rows.names]
    assert sessions == ["0:0", "0:1", "1:0", "1:1"]
    assert len(dr.read_trials(by_day.assign(time=5.0 * TRIAL)).rows.names) == 1


@pytest.mark.parametrize("header", ["block", "Abschnitt"])
def test_block_of_new_stimuli_is_refused_until_settled(header):
    table = play_bandit(TRIAL // 20, reversal_interval=10**6).assign(**{header: TRIAL // 20})
    with pytest.raises(dr.InputError, match=f"--column session={header.lower()}.*--ignore-columns"):
        dr.read_trials(table)
    assert len(dr.read_trials(table, columns={"session": header}).rows.names) == 30
    assert len(dr.read_trials(table, ignore_columns=[header]).rows.names) == 1


@pytest.mark.parametrize("header", ["cond", "stim_pair", "Bild"])
def test_interleaved_stimuli_are_refused_until_settled(header):
    labels = np.random.default_rng(0).integers(3, size=600)
    table = play_bandit(labels, reversal_interval=150).assign(**{header: labels})
    with pytest.raises(dr.InputError, match=f"--column condition={header.lower()}"):
        dr.read_trials(table)
    assert "condition" in dr.read_trials(table, columns={"condition": header}).values
    assert "condition" in dr.read_trials(table.rename(columns={header: "condition"})).values


def test_treatment_named_condition_is_refused_until_settled():
    table = ONE_SET.assign(condition=np.random.default_rng(0).choice(["on", "off"], 600))
    with pytest.raises(dr.InputError, match="--ignore-columns condition"):
        dr.read_trials(table)
    assert "condition" not in dr.read_trials(table, ignore_columns="condition").values
    assert "condition" in dr.read_trials(table, columns={"condition": "condition"}).values


@given(seed=st.integers(0, 1000))
def test_harmless_columns_are_accepted(seed):
    table = play_bandit(0 * TRIAL, seed)
    rng = np.random.default_rng(seed)
    harmless = {
        "block": TRIAL // 40,
        "trial": TRIAL % 40,
        "rig": TRIAL // 300,
        "body weight": 20 + TRIAL // 100 / 10,
        "Licht": rng.integers(2, size=600),
        "Zufall": rng.random(600),
        "Taste": table["choice"],
        "Richtig": table["choice"] == TRIAL // 40 % 2,
        "Wechsel": table["choice"].diff().abs(),
        "Plan": TRIAL // 40 % 2,
    }
    assert dr.read_trials(table.assign(**harmless)).digest() == dr.read_trials(table).digest()


def test_unknown_ignored_column_is_refused_by_a_fit():
    with pytest.raises(dr.InputError, match="--ignore-columns names 'blok'"):
        dr.fit(dr.QLearning(), dr.read_trials(ONE_SET, ignore_columns="blok"))


def test_other_columns_travel_with_their_rows():
    table = ONE_SET.assign(subject=TRIAL % 2, drug=np.where(TRIAL % 2, "=on", "off"), p_left=0.5, dose=TRIAL / 7)
    latents = dr.fit(dr.QLearning(intervals=False), dr.read_trials(table), restarts=1).latents()
    assert latents["drug"].tolist() == table["drug"].tolist()
    np.testing.assert_array_equal(latents[["dose", "input_p_left"]], table[["dose", "p_left"]])


def test_spellings_of_one_subject():
    names = [unicodedata.normalize(form, "Zoë") for form in ("NFC", "NFD")]
    assert dr.read_trials({"subject": names, "choice": 0, "reward": 1}).rows.names == [("Zoë", "0")]
    with pytest.raises(dr.InputError, match="'M1' and 'm1' differ only in letter case"):
        dr.read_trials({"subject": ["M1", "m1"], "choice": 0, "reward": 1})


def test_files_with_one_subject_label_stay_two_subjects(tmp_path):
    for name in ("left_rig", "right_rig"):
        ONE_SET.assign(subject=1).to_csv(tmp_path / f"{name}.csv", index=False)
    trials = dr.read_trials(tmp_path / "*.csv", files="subjects")
    assert [subject for subject, _ in trials.rows.names] == ["left_rig:1", "right_rig:1"]


def test_one_unit_for_all_holds_out_the_end_of_every_subject():
    trials = dr.read_trials(ONE_SET.assign(subject=TRIAL // 200))
    fit = dr.fit(dr.QLearning(intervals=False), trials, per="all", test=0.2, restarts=1)
    np.testing.assert_array_equal(fit.unit().unit.test, TRIAL % 200 >= 160)
    np.testing.assert_array_equal(fit.unit().unit.validation(0, 0.25, None), np.arange(480) % 160 >= 120)


def test_scoring_refuses_data_read_with_another_meaning():
    table = ONE_SET.assign(points=2 * ONE_SET["reward"])
    options = {"choices": {"left": 1, "right": 0}, "columns": {"reward": "points"}}
    fit = dr.fit(dr.QLearning(intervals=False), dr.read_trials(table, **options), restarts=1)
    for name in options:
        with pytest.raises(dr.InputError, match=f"{name}="):
            fit.score(dr.read_trials(table, **{key: value for key, value in options.items() if key != name}))
    named = table.assign(choice=np.where(table["choice"], "left", "right"))
    scores = fit.score(dr.read_trials(named, columns=options["columns"]))
    assert scores["log_likelihood"].item() == pytest.approx(fit.summary["log_likelihood"].item())


def make_delayed_response(sequence):
    stimulus = np.random.default_rng(0).standard_normal(len(sequence))
    delayed = np.roll(stimulus, 4) * (np.roll(sequence, 4) == sequence)
    return pd.DataFrame({"stimulus": stimulus, "spikes": np.random.default_rng(1).poisson(np.exp(0.8 * delayed))})


def test_series_filters_stop_at_trials_unless_the_signals_run_through():
    trial = np.arange(3000) // 12
    separate = make_delayed_response(trial)
    assert dr.read_series(separate.assign(trial=trial)).rows.segment_starts.sum() == 250
    assert dr.read_series(make_delayed_response(0 * trial).assign(trial=trial)).rows.segment_starts.sum() == 1
    assert dr.read_series(separate.assign(trial=trial, time=np.arange(3000) % 12)).rows.segment_starts.sum() == 250
    with pytest.raises(dr.InputError, match="--column session=lauf"):
        dr.read_series(separate.assign(Lauf=trial))


def test_paths_restart_at_trials_that_begin_with_a_jump():
    maze = dr.grid(6, 6)
    trial = np.arange(400) // 40
    restarted = np.concatenate([walk_grid(40, seed, 6, start=35 * (seed % 2)) for seed in range(10)])
    assert dr.read_paths({"location": restarted, "trial": trial}, maze).samples.bout.max() == 9
    assert dr.read_paths({"location": walk_grid(400, 0, 6), "trial": trial}, maze).samples.bout.max() == 0
    with pytest.raises(dr.InputError, match="'lauf' is ambiguous: the animal jumps"):
        dr.read_paths({"location": restarted, "Lauf": trial}, maze)
    tracks = pd.concat([track_circle(150).drop(columns="frame").assign(trial=index) for index in range(4)])
    assert dr.read_paths(tracks, dr.grid(4, 4), arena=(0, 0, 400, 400)).samples.bout.max() == 3


@pytest.mark.parametrize("labels", [np.random.default_rng(0).integers(4, size=600), TRIAL // 100])
def test_stimulus_file_column_does_not_split(labels):
    table = ONE_SET.assign(trial=TRIAL, file=[f"picture{label}.png" for label in labels])
    assert len(dr.read_trials(table).rows.names) == 1


def test_day_column_is_judged_for_each_subject():
    overnight = ONE_SET.assign(subject="a", day=TRIAL // 300, time=5.0 * TRIAL)
    two_days = ONE_SET.assign(subject="b", day=TRIAL // 300, time=5.0 * (TRIAL % 300))
    assert dr.read_trials(pd.concat([overnight, two_days])).rows.names == [("a", "0"), ("b", "0"), ("b", "1")]


def test_animal_column_that_names_a_stimulus_is_refused():
    table = ONE_SET.assign(trial=TRIAL, animal=np.random.default_rng(0).choice(["cat", "dog"], 600))
    with pytest.raises(dr.InputError, match=r"--column subject=animal .* or --ignore-columns animal"):
        dr.read_trials(table)
    assert len(dr.read_trials(table, ignore_columns="animal").rows.names) == 1
    assert len(dr.read_trials(table, columns={"subject": "animal"}).rows.names) == 2


def test_interleaved_probabilities_that_mark_stimuli_are_refused():
    labels = np.random.default_rng(0).choice([0.6, 0.7, 0.8], 600)
    with pytest.raises(dr.InputError, match="--column condition=reward_prob"):
        dr.read_trials(play_bandit(labels).assign(reward_prob=labels))


@pytest.mark.parametrize(("columns", "meaning"), [({}, "subject"), ({"mouse": "a"}, "session")])
def test_long_table_of_neurons_is_refused(columns, meaning):
    table = pd.DataFrame({"neuron_id": TRIAL // 200, "spikes": ONE_SET["choice"], **columns})
    with pytest.raises(dr.InputError, match=f"--column {meaning}=neuron_id"):
        dr.read_series(table)
    assert len(dr.read_series(table, columns={meaning: "neuron_id"}).rows.names) == 3


def test_negative_session_numbers_are_in_order():
    table = pd.DataFrame({"session": [1, -3, -1, -2], "choice": 0, "reward": 1})
    assert [session for _, session in dr.read_trials(table).rows.names] == ["-3", "-2", "-1", "1"]


def test_trials_of_a_series_are_judged_for_each_subject():
    rng = np.random.default_rng(0)
    stimulus = rng.normal(size=6000)
    trial = np.arange(6000) // 10
    lagged = np.roll(stimulus, 5)
    continuous = pd.DataFrame(
        {"subject": "b", "trial": trial, "stimulus": stimulus, "spikes": rng.poisson(np.exp(lagged))}
    )
    restarted = continuous.assign(subject="a", spikes=rng.poisson(np.exp(lagged * (np.arange(6000) % 10 >= 5))))
    rows = dr.read_series(pd.concat([restarted, continuous])).rows
    assert rows.sum_by_subject(rows.segment_starts).tolist() == [600, 1]


def test_trials_of_a_path_are_judged_for_each_subject():
    walk = pd.DataFrame({"subject": "b", "trial": TRIAL // 20, "location": walk_grid(600)})
    bouts = [walk_grid(20, seed, start=0) for seed in range(60)]
    replaced = pd.DataFrame({"subject": "a", "trial": np.arange(1200) // 20, "location": np.concatenate(bouts)})
    rows = dr.read_paths(pd.concat([replaced, walk]), dr.grid(4, 4)).rows
    assert rows.sum_by_subject(rows.segment_starts).tolist() == [60, 1]


def test_free_water_has_the_size_of_its_own_subjects_rewards():
    small = pd.DataFrame({"subject": "a", "choice": 0, "reward": [2, 0, 0], "auto_water_left": [0, 1, 0]})
    trials = dr.read_trials(pd.concat([small, small.assign(subject="b", reward=100)]))
    assert trials.values["reward"][:3].tolist() == [2, 2, 0]
