import numpy as np
import pandas as pd
import pytest

import dynairl as dr
from dynairl.analysis.states import symmetric_locations
from dynairl.fitting.job import prepare
from dynairl.fitting.options import Options
from dynairl.irl.uncertainty import blind_directions

LABYRINTH = dr.labyrinth()


def job(table, maze=LABYRINTH, test=0.0, reading=None, **options):
    return prepare(
        dr.SwitchingIRL(maze, **options), dr.read_paths(table, maze, **reading or {}), None, Options(1, test=test)
    )


def test_the_labyrinth_has_its_real_geometry(real):
    nodes, (source, action, target, _) = pd.read_csv(real("labyrinth/maze_nodes.csv")), LABYRINTH.outcomes
    np.testing.assert_array_equal(LABYRINTH.coordinates, nodes[["x", "y"]])
    for code, name in enumerate(("left_child", "right_child", "parent")):
        np.testing.assert_array_equal(target[action == code], nodes[name][source[action == code]])
    assert nodes["is_water_port"][LABYRINTH.index(LABYRINTH.landmarks[0][0])]


def test_the_labyrinth_is_symmetric_in_its_leaves_and_blind_to_alternation_without_stay():
    np.testing.assert_array_equal(symmetric_locations(LABYRINTH, 116), np.arange(63, 127))
    assert [blind_directions(LABYRINTH.with_stay(stay).world).shape[1] for stay in (False, True)] == [2, 1]


def test_a_grid_masks_walls_and_edges():
    maze = dr.grid(2, 3, walls=[4, (0, 1)])
    assert maze.locations == ("0", "1", "2", "3", "5")
    assert [(maze.locations[a], maze.locations[b]) for a, b in maze.edges] == [("0", "3"), ("1", "2"), ("2", "5")]
    assert len(maze.world.choices) == 2 * 3 + 5


def test_cost_follows_edges_even_around_a_hub():
    maze = dr.maze_from_edges(("hub", f"arm {index}") for index in range(20_000))
    assert len(maze.world.choices) == 40_000
    assert dr.SwitchingIRL(maze, habits=False).footprint(0) < 100 * 40_000
    with pytest.raises(dr.InputError, match="pass --no-habits"):
        dr.SwitchingIRL(maze).footprint(0)


def test_jumps_are_filled_where_the_way_is_unique_and_counted_otherwise():
    filled = job({"location": [3, 2, 2, 0]}, stay=False).encoded
    assert filled.steps.columns["location"].tolist() == [3, 1, 0, 2, 2, 0]
    assert filled.steps.scored.tolist() == [True, True, True, False, True, False]
    assert (filled.step_of_row.tolist(), list(filled.notes.values())) == ([0, 3, 4, 5], [1, 2, 0, 1])
    assert list(job({"location": [0, 2, 4]}, dr.grid(3, 3)).encoded.notes.values()) == [1, 1, 1, 0]


def test_staying_is_an_action_only_if_clocked_or_repeated_in_training():
    walk = [0, 1] * 10
    assert job({"location": walk}).model.stay is False
    assert job({"location": [0, *walk]}).model.stay is True
    assert job({"location": [*walk, 1]}, test=0.2).model.stay is False
    assert job({"location": walk, "time": range(20)}, reading={"step": 1}).model.stay is True


def test_a_move_into_a_test_row_is_a_test_step():
    found = job({"location": [0, 1, 3, 1, 0], "split": ["train", "train", "test", "train", "train"]})
    assert found.units[0].test.tolist() == [False, True, True, False, False]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"location": ["a"], "action": ["go"], "next_location": ["b"]}, "'b' has no action"),
        ({"location": ["a"], "action": ["go"], "next_location": ["a"], "probability": [0.5]}, "do not add up to 1"),
        ({"from": ["a"], "to": [""]}, "is empty"),
    ],
)
def test_bad_mazes_are_refused(table, message):
    with pytest.raises(dr.InputError, match=message):
        dr.read_maze(table)


@pytest.mark.parametrize(
    ("actions", "message"),
    [(["back", "left"], "row 0: action 'back' is not legal"), (["right", "left"], "cannot lead")],
)
def test_impossible_actions_are_refused(actions, message):
    with pytest.raises(dr.InputError, match=message):
        job({"location": [0, 1], "action": actions})
