"""Turn paths into the symbols that the hidden chain emits."""

import numpy as np
from jaxtyping import Int

from dynairl.data import limits
from dynairl.data.counting import pair_keys
from dynairl.data.graphs import Graph
from dynairl.data.paths import Paths
from dynairl.data.recording import Recording, first_of_runs
from dynairl.data.samples import MISSING
from dynairl.data.steps import Encoded, Steps
from dynairl.errors import InputError
from dynairl.irl.maze import STAY, Maze
from dynairl.irl.world import World, find

Indices = Int[np.ndarray, " step"]


def _unique_routes(world: World, jumps: Int[np.ndarray, "jump 2"]) -> list[list[int]]:
    """The places strictly inside each jump's shortest route; none where there are several such routes, or none."""
    graph = Graph(world.moves, world.size)
    into, routes, distance, known = graph.matrix.T.tocsr(), [], np.zeros(0), -1
    for source, place in jumps.tolist():
        if source != known:
            distance, known = graph.distances(source), source
        route = []
        while 1 < distance[place] < np.inf:
            before = into.indices[into.indptr[place] : into.indptr[place + 1]]
            if len(before := before[distance[before] == distance[place] - 1]) > 1:
                route = []
                break
            route.append(place := int(before[0]))
        routes.append(route[::-1])
    return routes


def _fill(world: World, location: Indices, following: Indices, jumps: np.ndarray) -> tuple[Indices, Indices, int]:
    """Insert the locations that jumps passed over. Gives each step's sample and location, and the jumps filled."""
    if not jumps.any():
        return np.arange(len(location)), location, 0
    keys, kind = np.unique(pair_keys(location[jumps], following[jumps]), return_inverse=True)
    routes = _unique_routes(world, np.stack(np.divmod(keys, 1 << 32), axis=1))
    lengths, added = np.array([len(route) for route in routes]), np.zeros(len(location), int)
    added[jumps] = lengths[kind]
    limits.check_rows(len(location) + added.sum(), "filling the jumps in these paths")
    sample = np.repeat(np.arange(len(location)), added + 1)
    filled = location[sample]
    filled[~first_of_runs(sample)] = [place for each in kind.tolist() for place in routes[each]]
    return sample, filled, int(np.count_nonzero(added))


def _following(location: Indices, start: np.ndarray) -> Indices:
    return np.where(np.roll(start, -1), MISSING, np.roll(location, -1))


def _symbols(world: World, place: Indices, action: Indices, following: Indices) -> Indices:
    choice = np.where(action == MISSING, -1, world.find_choice(place, action))
    return np.where(choice >= 0, choice, world.symbol_of_move[world.find_move(place, following)])


def _check_actions(maze: Maze, paths: Paths, action: Indices, following: Indices) -> None:
    world, location = maze.world, paths.samples.location
    # Without the action "stay", a row that names it is a repeat like any other.
    given = (action != MISSING) & (location != MISSING) & (maze.stay or np.array(paths.actions)[action] != STAY)
    choice = world.find_choice(location, action)
    possible = find(pair_keys(world.choice_of_outcome, world.outcomes.target), choice, following) >= 0
    for bad, cause in (
        (choice < 0, "is not legal at this location"),
        (~possible & (following != MISSING), "cannot lead to the next row's location"),
    ):
        rows = np.zeros(len(paths), bool)
        rows[paths.samples.row[bad & given]] = True
        paths.rows.table.refuse(rows, "action", cause)


def encode_paths(paths: Recording, maze: Maze, habits: bool, covariates: tuple[str, ...]) -> Encoded:
    """One step for each sample and each location filled in. A bout's last is scored only if its action is given."""
    if not isinstance(paths, Paths):
        raise InputError(f"irl needs the result of read_paths, not {paths!r}")
    if paths.locations != maze.locations or paths.actions != maze.actions[: len(paths.actions)]:
        raise InputError("these paths were read with another maze than the model's")
    world, samples, rows, has_actions = maze.world, paths.samples, paths.rows, "action" in paths.values
    first = first_of_runs(samples.bout)
    ahead = _following(samples.location, first)
    action = paths.values["action"][samples.row] if has_actions else np.full(len(first), MISSING, np.int32)
    if has_actions:
        _check_actions(maze, paths, action, ahead)
    unexplained = (samples.location != MISSING) & (ahead != MISSING) & (world.find_move(samples.location, ahead) < 0)
    jumps = unexplained & (samples.location != ahead)
    sample, location, filled = _fill(world, samples.location, ahead, jumps)

    own = first_of_runs(sample)
    start, row, action = first[sample] & own, samples.row[sample], action[sample]
    following = _following(location, start)
    columns = {"location": location, "action": action, "symbol": _symbols(world, location, action, following)}
    if habits:
        arrival = np.where(start, -1, world.find_move(np.roll(location, 1), location))
        departure = world.find_move(location, following)
        onward = np.where(departure < 0, MISSING, world.size + departure)
        columns["place"] = np.where(arrival < 0, location, world.size + arrival)
        # Wherever a sequence is cut to start, its first step has no step before it.
        for name, place in ("habit_symbol", columns["place"]), ("opening_symbol", location):
            columns[name] = _symbols(world.with_memory, place, action, onward)
    if covariates:
        columns["covariates"] = rows.table.matrix(covariates)[row]

    has_next = ~np.roll(first, -1)
    test = None if rows.test is None else rows.test[samples.row]
    if test is not None:  # A move is only known from the row that it ends on.
        test = test[sample] | ((np.roll(test, -1) & has_next)[sample] & (action == MISSING))
    scored = columns["symbol"] != world.symbol_of_move[-1]
    steps = Steps(columns, rows.session[row], start, scored, own & (has_next | has_actions)[sample], test=test)
    notes = {
        "jumps filled along the shortest path": filled,
        "steps added by filling": len(sample) - len(first),
        "jumps unscored, with no single shortest path": int(jumps.sum()) - filled,
        "repeats unscored, as staying is no action": int(np.sum(unexplained & ~jumps)),
    }
    step_of_row = np.append(np.flatnonzero(own), -1)[samples.of_row]
    times = samples.time[sample] if samples.time is not None and paths.options["step"] else None
    return Encoded(steps, step_of_row, notes, times)
