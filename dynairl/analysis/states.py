"""Internal states across animals: matching them, naming one by a rule, and clustering the animals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.cluster import hierarchy
from scipy.optimize import linear_sum_assignment
from scipy.special import stdtrit

from dynairl.fitting.findings import UnitView
from dynairl.irl.maze import Maze
from dynairl.irl.uncertainty import identifiable

Maps = Float[np.ndarray, "location state"]
_MATCHING_ROUNDS = 10


def standardised(maze: Maze, reward: Maps, visits: Float[np.ndarray, " location"]) -> Maps:
    """The identifiable part of each map, in units of its own spread over the visited locations."""
    maps = identifiable(maze.world, reward, visits > 0) * (visits > 0)[:, None]
    return maps / (maps[visits > 0].std(axis=0) + 1e-12)


def match(maps: Maps, reference: Maps) -> Int[np.ndarray, " state"]:
    """The state of `reference`, which has at least as many, that each of `maps` is most like."""
    return linear_sum_assignment(maps.T @ reference, maximize=True)[1]


def symmetric_locations(maze: Maze, location: int) -> Int[np.ndarray, " location"]:
    """The locations, itself included, whose surroundings look the same as this one's at every distance."""
    return np.flatnonzero(maze.world.symmetry_class == maze.world.symmetry_class[location])


def _matched(maps: list[Maps], named: list[int] | None) -> list[np.ndarray]:
    """Each unit's states in a numbering that all share. A named state is number 0, and is not matched."""
    fixed = int(named is not None)
    rest = [np.delete(np.arange(own.shape[1]), named[i] if named else []) for i, own in enumerate(maps)]
    others = [own[:, kept] for own, kept in zip(maps, rest, strict=True)]
    template, shared = max(others, key=lambda own: own.shape[1]), [np.zeros(own.shape[1], int) for own in maps]
    for _ in range(_MATCHING_ROUNDS):
        found, template = [match(own, template) for own in others], np.zeros_like(template)
        for own, kept, slots, numbers in zip(others, rest, found, shared, strict=True):
            template[:, slots] += own
            numbers[kept] = slots + fixed
    return shared


def _clusters(profiles: Float[np.ndarray, "unit state"]) -> Int[np.ndarray, " unit"]:
    """Two groups, by Ward's method."""
    if len(profiles) < 4:
        return np.zeros(len(profiles), int)
    return pd.factorize(hierarchy.fcluster(hierarchy.linkage(profiles, "ward"), 2, "maxclust"))[0]


def mean_with_interval(values: Any) -> tuple[float, float, float]:
    """A mean of shares, and its 95% Student interval."""
    count = len(values)
    half = stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return np.mean(values), max(np.mean(values) - half, 0), min(np.mean(values) + half, 1)


class Preference(NamedTuple):
    """How much the state that most prefers a location does so, in SDs of its map and on average over the animals.

    `null` holds the same statistic, with the same choice of state, for each location that is symmetric to it.
    `p_value` is the share of those, itself included, that score at least as high.
    """

    location: str
    score: float
    null: Float[np.ndarray, " location"]
    p_value: float

    def __str__(self) -> str:
        return (
            f"Preference for location {self.location}: {self.score:.2f} SD, p = {self.p_value:.3g} among "
            f"{len(self.null)} symmetric locations."
        )


class Cohort(NamedTuple):
    """`states` has a row per unit and state; `occupancy` a row per cluster and role; `maps` are means."""

    maze: Maze
    states: pd.DataFrame
    occupancy: pd.DataFrame
    maps: Maps
    preference: Preference | None


def analyse_states(views: list[UnitView], key_names: tuple[str, ...], prefers: object = None) -> Cohort:
    """A *role* is 0 for the named state, and then counts a unit's other states from the most occupied."""
    details, maze = [view.estimate.details for view in views], views[0].model.acting_maze
    maps = [standardised(maze, own["reward"], own["visits"].sum(axis=1)) for own in details]
    named, preference, rows = None, None, []
    if prefers is not None:
        place = maze.index(prefers)
        named = [int(own[place].argmax()) for own in maps]
        strongest = np.mean([own.max(axis=1) for own in maps], axis=0)
        null = strongest[symmetric_locations(maze, place)]
        preference = Preference(str(prefers), strongest[place], null, np.mean(null >= strongest[place]).item())
    shared, most = _matched(maps, named), max(own.shape[1] for own in maps)
    profiles, means = np.zeros((len(views), most)), np.zeros((len(maze.locations), most))
    for index, (view, own, numbers) in enumerate(zip(views, maps, shared, strict=True)):
        occupancy = details[index]["occupancy"]
        roles = np.argsort(np.argsort(-occupancy - 2 * (numbers == 0) * (named is not None), kind="stable"))
        profiles[index, roles] = occupancy
        means[:, numbers] += own
        table: dict[str, Any] = dict(zip(key_names, view.fit.key, strict=True))
        table |= {"state": range(len(roles)), "shared_state": numbers, "role": roles, "occupancy": occupancy}
        if prefers is not None:
            reward = details[index]["reward"]
            table |= {
                "preference": own[maze.index(prefers)],
                "rank_of_location": 1 + (reward > reward[maze.index(prefers)]).sum(axis=0),
            }
        rows.append(pd.DataFrame(table))
    clusters = _clusters(profiles)
    groups = {"all": profiles} | {str(cluster): profiles[clusters == cluster] for cluster in range(2 * clusters.max())}
    summary = [
        (name, role, len(own), *mean_with_interval(own[:, role]))
        for name, own in groups.items()
        for role in range(most)
    ]
    states = pd.concat([own.assign(cluster=each) for own, each in zip(rows, clusters, strict=True)], ignore_index=True)
    shares = pd.DataFrame(summary, columns=["cluster", "role", "units", "occupancy", "occupancy_low", "occupancy_high"])
    return Cohort(maze, states, shares, means / np.bincount(np.concatenate(shared)), preference)
