import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import dynairl as dr
from dynairl.report import maze_drawing


@pytest.mark.parametrize("most_joined", [7, 10_000])
def test_each_half_of_a_corridor_has_the_shade_of_its_location(monkeypatch, most_joined):
    monkeypatch.setattr(maze_drawing, "_MOST_JOINED", most_joined)
    maze, ax = dr.labyrinth(), Figure().add_subplot()
    values = np.random.default_rng(0).integers(5, size=127) / 4
    maze_drawing.draw_values(maze, values, ax)
    halves, location = ax.collections[1], {tuple(xy): index for index, xy in enumerate(maze.coordinates)}
    starts = [path.vertices[::3] for path in halves.get_paths()]
    assert sum(map(len, starts)) == 2 * len(maze.edges) and max(map(len, starts)) <= most_joined
    for own, shade in zip(starts, halves.get_colors(), strict=True):
        assert (matplotlib.colormaps["viridis"](values[[location[tuple(xy)] for xy in own]]) == shade).all()
