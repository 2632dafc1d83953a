"""Seeded properties of every model: a unit's likelihood depends on that unit's observations alone."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from tests.cases import MODELS, fit, table
from tests.synthetic_tasks import play_bandit, walk_grid

every_model = pytest.mark.parametrize("name", MODELS)
every_seed = pytest.mark.parametrize("seed", [11, 12])


def compute_likelihoods(name, frame):
    return fit(name, frame, test=0.25).summary.set_index("subject")[["log_likelihood", "test_log_likelihood"]]


def assert_same_likelihoods(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-3)


def create_unrelated_subject(name, seed):
    """A subject whose rewards, stimuli, actions or recorded events are of another kind than the others'."""
    frame = table(name, seed + 100).query("subject == 0").assign(subject=7)
    if "reward" in frame:
        return frame.assign(reward=100 * frame["reward"])
    if "stimulus" in frame:
        return frame.assign(stimulus=50 + 10 * frame["stimulus"])
    if "event" in frame:
        return frame[~frame["event"].str.startswith("omission")]
    visits = walk_grid(len(frame), seed, size=3)
    return frame.assign(location=visits.astype(str), action="")


@every_model
@every_seed
def test_rearranging_the_table_changes_no_likelihood(name, seed):
    frame = table(name, seed)
    expected = compute_likelihoods(name, frame)
    rng = np.random.default_rng(seed)

    shuffled_subjects = rng.permutation(frame["subject"].to_numpy())
    interleaved = frame.iloc[np.argsort(np.argsort(shuffled_subjects, kind="stable"))]
    assert_same_likelihoods(compute_likelihoods(name, interleaved), expected)

    renamed = frame.assign(
        subject=frame["subject"].map({0: "z 3.10", 1: "007"}), session=frame["session"].map({0: "tue", 1: "fri"})
    )
    assert_same_likelihoods(compute_likelihoods(name, renamed).loc[["z 3.10", "007"]], expected)

    annotated = frame.assign(
        rig=frame["session"] % 2, Gewicht=rng.random(len(frame)), Licht=rng.integers(2, size=len(frame))
    )
    assert_same_likelihoods(compute_likelihoods(name, annotated), expected)

    extended = pd.concat([create_unrelated_subject(name, seed), frame])
    assert_same_likelihoods(compute_likelihoods(name, extended).loc[["0", "1"]], expected)


@pytest.mark.parametrize("name", ["q", "q-ssm", "rl-ddm", "glm", "lds"])
@pytest.mark.parametrize("factor", [0.003, 250.0])
def test_unit_of_a_reward_or_an_input_changes_no_likelihood(name, factor):
    frame = table(name, 11)
    column = "reward" if "reward" in frame else "stimulus"
    rescaled = frame.assign(**{column: factor * frame[column]})
    assert_same_likelihoods(compute_likelihoods(name, rescaled), compute_likelihoods(name, frame))


@pytest.mark.parametrize("has_network", [False, True])
def test_unit_of_a_feature_changes_no_likelihood(has_network):
    maze = dr.grid(3, 3)
    paths = dr.read_paths(dr.simulate(dr.SwitchingIRL(maze, states=1, habits=False), 500), maze)
    network = eqx.nn.MLP(2, "scalar", 4, 1, activation=jax.nn.tanh, key=jax.random.key(0)) if has_network else None
    likelihoods = []
    for factors in ([1, 1], [300, 0.001]):
        model = dr.SwitchingIRL(maze, states=1, features=maze.coordinates * factors, network=network, intervals=False)
        likelihoods.append(dr.fit(model, paths, restarts=1).summary["log_likelihood"].item())
    assert likelihoods[1] == pytest.approx(likelihoods[0], abs=0.01)


def test_each_unit_has_its_own_reward_scale_and_no_compilation(compilations):
    trials = play_bandit([0] * 300)
    alone = dr.fit(dr.QLearning(), dr.read_trials(pd.concat([trials.assign(subject=each) for each in "ab"])))
    compilations.clear()
    both = pd.concat([trials.assign(subject="a"), trials.assign(subject="b", reward=40 * trials["reward"])])
    summary = dr.fit(dr.QLearning(), dr.read_trials(both)).summary
    assert not compilations
    for column in ("beta", "beta_low", "beta_high"):
        np.testing.assert_allclose(summary[column] * [1, 40], alone.summary[column], rtol=1e-6)


def test_unit_fields_survive_saving_and_apply_to_scoring(tmp_path):
    maze = dr.grid(4, 4)
    visits = walk_grid(300)
    frame = pd.DataFrame(
        {"subject": np.repeat(["stays", "visits"], [600, 300]), "location": [*np.repeat(visits, 2), *visits]}
    )
    paths = dr.read_paths(frame, maze)
    dr.fit(dr.SwitchingIRL(maze, states=1, intervals=False), paths, restarts=1, out=tmp_path)
    loaded = dr.load(tmp_path)
    assert [loaded.unit(subject).model.acting_maze.stay for subject in ("stays", "visits")] == [True, False]
    np.testing.assert_allclose(loaded.score(paths)["log_likelihood"], loaded.summary["log_likelihood"])


def test_first_lick_rule_applies_to_each_subject_alone():
    frame = table("lick")
    without_omissions = frame[~(frame["event"].str.startswith("omission") & (frame["subject"] == 0))]
    notes = [
        dr.LickModel().encode(dr.read_events(each)).notes["omissions supplied by the first-lick rule"]
        for each in (without_omissions, without_omissions.query("subject == 0"))
    ]
    assert notes[0] == notes[1] > 0


def test_refitting_a_fits_model_decides_each_units_stay_again():
    visits = pd.DataFrame({"subject": "a", "location": walk_grid(1200, size=3)})
    samples = pd.DataFrame({"subject": "b", "location": np.repeat(walk_grid(200, size=3), 2)})
    paths = dr.read_paths(pd.concat([visits, samples]), dr.grid(3, 3))
    first = dr.fit(dr.SwitchingIRL(dr.grid(3, 3), states=1, intervals=False), paths, restarts=1)
    second = dr.fit(first.model, paths, restarts=1)
    assert not first.model.stay
    assert_same_likelihoods(second.summary["log_likelihood"], first.summary["log_likelihood"])
