"""How often the goal tops the reward map of walkers that do not know where it is, with and without habits."""

import pandas as pd
from common import header, need, row

import dynairl as dr


def main() -> None:
    maze = dr.read_maze(need("arenas", "hexmaze", "edges.csv"))
    path = need("arenas", "hexmaze", "blind_walkers.csv.gz")
    paths = dr.read_paths(path, maze, columns={"subject": "day"})
    goals = pd.read_csv(path, dtype=str).groupby("day")["goal"].first()
    header("model", "days", "days on which the goal tops the map", "by chance")
    for label, habits in (("default", None), ("--no-habits", False)):
        rewards = dr.fit(dr.SwitchingIRL(maze, states=1, habits=habits, intervals=False), paths).rewards
        top_locations = rewards.loc[rewards.groupby("subject")["reward"].idxmax()].set_index("subject")["location"]
        row(label, len(goals), int((top_locations[goals.index] == goals).sum()), len(goals) / len(maze.locations))


if __name__ == "__main__":
    main()
