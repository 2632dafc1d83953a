"""Habits as the default, and the status that says whether the states are needed."""

import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from tests.synthetic_tasks import walk_grid

GRID = dr.grid(3, 3)
STRONG = {"reward": 4 * np.eye(9)[[0, 8]], "transition": 0.95}


@pytest.mark.parametrize(
    "options", [{"features": GRID.coordinates}, {"optimizer": "adam"}, {"fixed": {"reward": np.zeros((3, 9))}}]
)
def test_habits_are_the_default_wherever_they_can_be_fitted(options):
    model = dr.SwitchingIRL(GRID)
    assert model.habits is True
    assert model.replace(**options).habits is dr.SwitchingIRL(GRID, **options).habits is False
    assert dr.SwitchingIRL(GRID, habits=False).replace(states=2).habits is False
    with pytest.raises(dr.InputError, match="habits need free reward maps"):
        dr.SwitchingIRL(GRID, habits=True).replace(**options)


def test_default_simulation_has_no_habits():
    default, plain, habitual = (dr.simulate(dr.SwitchingIRL(GRID, habits=each), 300) for each in (None, False, True))
    pd.testing.assert_frame_equal(default, plain)
    assert not default.equals(habitual)


def test_walkers_that_seldom_reverse_show_no_goal_by_default():
    maze = dr.grid(4, 4)
    rng = np.random.default_rng(0)
    goals = rng.integers(16, size=16)
    neighbours = [np.flatnonzero(maze.world.distances(cell) == 1) for cell in range(16)]
    rows = []
    for subject, goal in enumerate(goals):
        for session in range(40):
            path = [-1, rng.choice(np.flatnonzero(maze.world.distances(goal) > 1))]
            while path[-1] != goal:
                weights = np.where(neighbours[path[-1]] == path[-2], 0.03, 1)
                path.append(rng.choice(neighbours[path[-1]], p=weights / weights.sum()))
            rows += [(subject, session, location) for location in path[1:]]
    paths = dr.read_paths(pd.DataFrame(rows, columns=["subject", "session", "location"]), maze)

    def count_goals_found(**options):
        rewards = dr.fit(dr.SwitchingIRL(maze, states=1, intervals=False, **options), paths, restarts=1).rewards
        return np.sum(rewards["reward"].to_numpy().reshape(16, 16).argmax(axis=1) == goals)

    assert count_goals_found() <= 3 < count_goals_found(habits=False)


@pytest.mark.parametrize("habits", [False, True])
def test_states_are_called_redundant_only_if_one_would_do(habits):
    model = dr.SwitchingIRL(GRID, states=2, habits=habits, intervals=False)
    tables = [
        dr.simulate(model.replace(states=1), 2000, parameters={"reward": STRONG["reward"][:1] / 2}),
        dr.simulate(model, 50, sessions=200, parameters=STRONG | {"reward": STRONG["reward"] / 2}).assign(subject=1),
    ]
    statuses = dr.fit(model, dr.read_paths(pd.concat(tables), GRID), restarts=4).summary["status"]
    assert statuses.str.contains("one policy explains").tolist() == [True, False]


def test_one_copied_row_makes_no_stay_action_and_unused_habits_have_no_estimate():
    visits = walk_grid(300, size=3)
    paths = dr.read_paths({"location": np.insert(visits, 50, visits[50])}, GRID)
    fit = dr.fit(dr.SwitchingIRL(GRID, states=1, intervals=False), paths, restarts=1)
    assert (fit.model.stay, fit.summary["steps"].item()) == (False, 299)
    assert fit.summary.loc[0, ["turn_back", "go_straight", "stop", "keep_staying"]].isna().tolist() == [0, 0, 1, 1]
