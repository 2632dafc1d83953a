import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from dynairl.api.demo import demo, gridworld
from dynairl.irl.estimates import renumbered
from tests.irl.test_em import GRID, STRONG
from tests.oracles import irl

MODEL = dr.SwitchingIRL(GRID, states=2, habits=False)
REFERENCE = {"B1": -6537.6, "B2": -9087.8, "B3": -5702.7, "B4": -11905.9, "C1": -11146.2}


def test_the_demo_recovers_maps_and_transitions_for_most_seeds():
    runs = [demo(seed) for seed in range(100, 120)]
    assert sum(min(run.correlations) >= 0.9 and run.transition_error <= 0.02 for run in runs) >= 18


def test_a_sweeps_few_starts_reach_the_optimum_of_a_full_search_under_a_strong_prior():
    model = gridworld()[0].replace(intervals=False)
    paths = dr.read_paths(dr.simulate(model, 5000, subjects=4), model.maze)
    swept = dr.fit(model, paths, grid={"states": [1, 2]}, restarts=10).sweep.query("best and states == 2")
    np.testing.assert_allclose(
        swept["log_posterior"], dr.fit(model, paths, test=0.2).summary["log_posterior"], atol=0.3
    )


def test_the_gridworld_selects_two_states_given_enough_steps():
    model = gridworld()[0]
    paths = dr.read_paths(dr.simulate(model, 20_000, subjects=2), model.maze)
    fit = dr.fit(model, paths, grid={"states": [1, 2, 3, 4]}, folds=5, restarts=6, intervals=False)
    assert fit.summary["states"].tolist() == [2, 2]


def test_real_mice_beat_the_references_and_the_tables_give_the_likelihood(real, command, tmp_path):
    source = real("labyrinth/ten_mice.csv.gz")
    assert command("fit", "irl", source, "--maze", "labyrinth", "--states", 3, "--no-habits", "--out", tmp_path)[0] == 0
    summary, rewards, transitions = (
        pd.read_csv(tmp_path / f"{name}.csv").set_index("subject") for name in ("summary", "rewards", "transitions")
    )
    water, gains = 0, []
    for mouse, rows in pd.read_csv(source).groupby("subject"):
        maps, initial, transition = irl.from_tables(rewards.loc[mouse], transitions.loc[mouse])
        each = irl.step_log_likelihoods(
            irl.labyrinth(), maps, initial, transition, 0.8, rows["session"].to_numpy(), rows["location"].to_numpy()
        )
        assert (each.sum(), len(each)) == pytest.approx(
            (summary.loc[mouse, "log_likelihood"], summary.loc[mouse, "steps"]), abs=0.01
        )
        water += (maps > maps[:, [116]]).sum(axis=1).min() < 5
        gains += (
            [each.sum() + irl.log_prior(irl.labyrinth(), maps, transition, 2, 10) - REFERENCE[mouse]]
            if mouse in REFERENCE
            else []
        )
    assert np.mean(gains) > 10
    assert water >= 9


def test_baselines_reach_the_published_count_tables(real):
    maze = dr.read_maze(real("labyrinth/swirl_maze.csv"))
    fit = dr.fit(
        dr.SwitchingIRL(maze, states=1, intervals=False),
        dr.read_paths(real("labyrinth/swirl_windows.csv.gz"), maze),
        per="all",
        restarts=1,
    )
    np.testing.assert_allclose(
        fit.baselines["test_log_likelihood"] / fit.summary["test_steps"][0], [-1.386, -0.875, -0.680], atol=0.003
    )


def test_a_million_steps_are_scored_in_float64():
    table = dr.simulate(MODEL, 1000, parameters=STRONG).drop(columns="action")
    fixed = STRONG | {"initial": [0.5, 0.5]}
    many = pd.concat([table] * 1000).assign(session=np.repeat(range(1000), 1000))
    scores = [
        dr.fit(MODEL, dr.read_paths(each, GRID), fix=fixed).summary["log_likelihood"][0] for each in (table, many)
    ]
    assert scores[1] == pytest.approx(1000 * scores[0], abs=0.01)


def test_an_animal_that_never_moves_gets_a_finite_fit_that_says_so():
    fit = dr.fit(MODEL, dr.read_paths({"location": [4] * 200}, GRID), restarts=2)
    assert np.isfinite(fit.rewards["reward"]).all()
    assert "undetermined" in fit.summary["status"][0]


def test_six_states_on_one_state_data_are_called_undetermined():
    paths = dr.read_paths(dr.simulate(MODEL.replace(states=1), 1000), GRID)
    assert "states undetermined" in dr.fit(MODEL, paths, states=6, restarts=1, intervals=False).summary["status"][0]


@pytest.mark.parametrize(
    ("names", "count"),
    [((), 19), (("initial", "transition"), 16), (("reward",), 3), (("initial", "transition", "reward"), 0)],
)
def test_any_parameters_can_be_fixed(names, count):
    values = STRONG | {"initial": [0.3, 0.7]}
    fit = dr.fit(
        MODEL,
        dr.read_paths(dr.simulate(MODEL, 200, parameters=STRONG), GRID),
        fix={name: values[name] for name in names},
        restarts=1,
    )
    rewards, initial, transition = irl.from_tables(fit.rewards, fit.transitions)
    assert fit.summary["free_parameters"][0] == count
    for name, found in {"initial": initial, "transition": transition[0, 0], "reward": rewards}.items():
        assert np.allclose(found, values[name]) == (name in names)


def test_renumbering_moves_maps_transitions_and_posteriors_together():
    table = dr.simulate(MODEL, 1500, parameters=STRONG)
    fit = dr.fit(MODEL, paths := dr.read_paths(table, GRID), restarts=4)
    parameters, details = renumbered(fit.unit().estimate, np.array([1, 0]))
    swapped = dr.fit(
        MODEL,
        paths,
        fix={"initial": parameters["initial"], "transition": parameters["transition"], "reward": details["reward"].T},
    )
    np.testing.assert_allclose(swapped.latents()["p_state_0"], fit.latents()["p_state_1"], atol=1e-8)
    assert fit.summary["occupancy_0"][0] == pytest.approx(np.mean(fit.latents()["state"] == 0))
    assert abs(np.mean(fit.latents()["state"] == table["true_state"]) - 0.5) > 0.4


def test_reward_intervals_cover_the_truth():
    reward = 3 * np.exp(-np.square(dr.grid(4, 4).world.distances([0, 15])) / 4)
    study = dr.recover(
        dr.SwitchingIRL(dr.grid(4, 4), states=2, habits=False),
        30,
        steps=8000,
        parameters={"reward": reward, "transition": 0.9},
        rivals=False,
        restarts=2,
    )
    assert study.coverage["coverage"].between(0.88, 0.995).all()


@pytest.mark.parametrize("tracked", [False, True])
def test_visits_to_a_grids_cells_are_not_asked_to_explain_why_they_never_stay(tracked):
    walk = dr.simulate(MODEL.replace(states=1, stay=False), 1500, parameters={"reward": np.zeros((1, 9))})
    cell = np.repeat(walk["location"].astype(int), 3)
    paths = dr.read_paths({"x": cell % 3, "y": cell // 3} if tracked else walk[["location"]], GRID)
    fit = dr.fit(MODEL, paths, grid={"states": [1, 2]}, restarts=4, intervals=False)
    assert (fit.model.stay, fit.summary["states"][0]) == (False, 1)


def test_scored_data_get_their_own_occupancy():
    table = dr.simulate(MODEL, 1500, parameters=STRONG)
    fit = dr.fit(MODEL, dr.read_paths(table, GRID), restarts=4)
    other = dr.simulate(MODEL, 300, parameters=STRONG | {"initial": [1 - 1e-9, 1e-9], "transition": 1 - 1e-9})
    applied = fit.apply(dr.read_paths(other, GRID))
    assert applied.summary["occupancy_0"][0] == pytest.approx(np.mean(applied.latents()["state"] == 0))
    assert abs(applied.summary["occupancy_0"][0] - fit.summary["occupancy_0"][0]) > 0.2


def test_each_part_of_a_maze_has_a_level_of_its_own():
    model = dr.SwitchingIRL(dr.maze_from_edges(zip("ABXYZ", "BCYZX", strict=True)), states=1)
    rewards = dr.fit(model, dr.read_paths(dr.simulate(model, 100, sessions=12), model.maze), restarts=1).rewards
    assert rewards.groupby(rewards["location"] < "X")["reward"].min().tolist() == [0, 0]
    assert rewards["reward_sd"].max() < 1


def test_a_fits_parameters_can_be_changed_for_a_recovery_and_bad_ones_are_refused():
    fit = dr.fit(MODEL, dr.read_paths(dr.simulate(MODEL, 1500, parameters=STRONG), GRID), restarts=2)
    changes = {"transition": 0.8, "reward": 3 * np.eye(9)[[2, 6]]}
    found = dr.recover(fit, 1, steps=6000, parameters=changes, rivals=False, restarts=4).recovery
    assert found.query("parameter == 'stay'")["true"].tolist() == [0.8, 0.8]
    assert found["true"].corr(found["estimate"]) > 0.9
    for bad, message in ({"nonsense": 3}, "one of"), ({"value": 2}, "one of"), ({"reward": [[1]]}, "shape"):
        with pytest.raises(dr.InputError, match=message):
            dr.recover(fit, 1, parameters=bad)
    with pytest.raises(dr.InputError, match="shape"):
        dr.simulate(MODEL.replace(habits=True), 10, parameters={"habit": [1, 2]})
    assert len(dr.simulate(MODEL.replace(switching="location", habits=True), 10, parameters={"habit": 1})) == 10


def test_a_model_with_features_is_simulated_from_maps_that_it_can_have():
    model = dr.SwitchingIRL(GRID, states=1, features=GRID.coordinates)
    assert dr.recover(model, 4, steps=2000, rivals=False, restarts=1).coverage["coverage"][0] > 0.7
