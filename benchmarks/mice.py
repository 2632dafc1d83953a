"""What the manual says of the labyrinth mice: optima, habits, SWIRL and the gridworld.

Every setting is chosen on training data. Name sections to run only those.
"""

import sys

import numpy as np
import pandas as pd
from common import Workspace, header, need, row

import dynairl as dr
from dynairl.api.demo import demo, gridworld
from dynairl.fitting.selection import choose, contenders
from dynairl.irl.simulation import true_parameters

MAZE, MICE = dr.labyrinth(), need("labyrinth", "ten_mice.csv.gz")
REFERENCE = pd.Series({"B1": -6537.6, "B2": -9087.8, "B3": -5702.7, "B4": -11905.9, "C1": -11146.2})


def water(fit: dr.Fit) -> None:
    cohort = dr.cohort(fit, prefers=116)
    named, best = cohort.states.query("role == 0"), cohort.states.groupby("subject")["rank_of_location"].min()
    print(f"\nMice with a state that ranks the port in its top five: {(best <= 5).sum()} (ranks {best.tolist()})")
    print(
        f"Occupancy of the state that most prefers it: {named['occupancy'].min():.0%} to {named['occupancy'].max():.0%}"
    )
    print(
        f"Preference: {cohort.preference.score:.2f} SD; other end nodes up to "
        f"{np.sort(cohort.preference.null)[-2]:.2f}; p = {cohort.preference.p_value:.3f}"
    )


def against_markov(fit: dr.Fit) -> None:
    table = fit.summary.merge(
        fit.baselines.query("baseline == 'second-order Markov'"), on="subject", suffixes=("", "_markov")
    )
    header(
        "mouse", *fit.findings.result.grid, "test, nats per step", "ahead of second-order Markov, millinats per step"
    )
    for own in table.to_dict("records"):
        ahead, error = (1e3 * own[name] / own["test_steps"] for name in ("test_advantage", "standard_error"))
        row(
            own["subject"],
            *(own[name] for name in fit.findings.result.grid),
            own["test_log_likelihood"] / own["test_steps"],
            f"{ahead:+.1f} ± {error:.1f}",
        )
    ahead = 1e3 * table["test_advantage"] / table["test_steps"]
    print(f"\nMean: {ahead.mean():+.1f} ± {ahead.sem():.1f}")


def optima() -> None:
    with Workspace() as space:
        run = space.dynairl("fit", "irl", MICE, "--maze", "labyrinth", "--states", 3, "--restarts", 64, "--no-habits")
        fit = dr.load(run.out)
    above = (fit.summary.set_index("subject")["log_posterior"] - REFERENCE).dropna()
    print(
        f"{run.seconds:.0f} s, {run.gigabytes:.2f} GB; nats above the references: {above.round(1).to_dict()}, "
        f"mean {above.mean():.1f}"
    )
    water(fit)


def claims(fit: dr.Fit) -> None:
    curve = fit.selection.assign(score=lambda t: t["validation_log_likelihood"] / t["validation_steps"]).pivot(
        index="subject", columns="states", values="score"
    )
    print(
        "Validation score by states:",
        curve.mean().round(4).to_dict(),
        "SE of each gain:",
        curve.diff(axis=1).sem().round(4).tolist(),
    )
    against_markov(fit)
    water(fit)


def habits() -> None:
    paths, model = dr.read_paths(MICE, MAZE), dr.SwitchingIRL(MAZE, habits=True, intervals=False)
    fit = dr.fit(model, paths, grid={"states": [1, 2, 3], "sigma": [2, 4, 8, 16]}, restarts=16, test=0.2)
    against_markov(fit)
    water(fit)


def swirl() -> None:
    maze = dr.read_maze(need("labyrinth", "swirl_maze.csv"))
    paths = dr.read_paths(need("labyrinth", "swirl_windows.csv.gz"), maze)
    model = dr.SwitchingIRL(maze, habits=True, intervals=False)
    header("SWIRL's windows", "chosen", "test, nats per step")
    for switching in (), "location":
        grid = {"states": [3, 5], "sigma": [2, 8], "habit_scale": [0.5, 1]}
        fit = dr.fit(model, paths, per="all", grid=grid, restarts=16, switching=switching)
        own = fit.summary.iloc[0]
        row(
            f"habits, switching {switching or 'constant'}",
            own[list(grid)].to_dict(),
            f"{own['test_log_likelihood'] / own['test_steps']:.4f}",
        )


def grid() -> None:
    runs, model = [demo(seed) for seed in range(100, 120)], gridworld()[0]
    print(
        f"Demo: lowest correlation {min(min(run.correlations) for run in runs):.3f}, largest transition error "
        f"{max(run.transition_error for run in runs):.4f}"
    )
    scores = [
        [
            dr.fit(model, paths, states=states, intervals=False).summary["test_log_likelihood"][0]
            for states in range(1, 5)
        ]
        for paths in (dr.read_paths(gridworld(seed)[1], model.maze) for seed in range(100, 120))
    ]
    peaks = np.bincount(np.argmax(scores, axis=1), minlength=4).tolist()
    print(f"The paper's rule: the test trajectory's score peaks at 1, 2, 3, 4 states in {peaks} runs")
    selection(model)


def selection(model: dr.SwitchingIRL) -> None:
    """How often two states are chosen, and how often they would be if neither model had anything to estimate."""
    long = dr.read_paths(dr.simulate(model, 400_000), model.maze)
    truth = {"reward": true_parameters(model, {})["reward"].T, "transition": 0.98}
    ideals = [dr.fit(model, long, restarts=1, intervals=False, **own) for own in ({"states": 1}, {"fix": truth})]
    lead = (ideals[1].summary["log_likelihood"][0] - ideals[0].summary["log_likelihood"][0]) / 400
    print(f"The truth leads the best single state by {lead:.2f} nats per 1,000 steps")
    header(
        "steps", "held out", "states chosen in 20 runs", "share of 200 that pick the truth over the best single state"
    )
    for steps, folds in (5000, None), (5000, 5), (20_000, 5):
        paths = dr.read_paths(dr.simulate(model, steps, subjects=20, seed=7), model.maze)
        fit = dr.fit(model, paths, grid={"states": [1, 2, 3, 4]}, restarts=10, folds=folds, intervals=False)
        many = dr.read_paths(dr.simulate(model, steps, subjects=200, seed=8), model.maze)
        units = [ideal.apply(many, test=0.999 if folds else 0.2).findings.result.units for ideal in ideals]
        picks = [
            choose(contenders(np.array([a.test_blocks, b.test_blocks]), [1, 2])) for a, b in zip(*units, strict=True)
        ]
        chosen = fit.summary["states"].value_counts().sort_index().to_dict()
        row(f"{steps:,}", f"{folds} folds" if folds else "the last fifth", chosen, float(np.mean(picks)))


if __name__ == "__main__":
    for section in sys.argv[1:] or ["optima", "habits", "swirl", "grid"]:
        print(f"\n## {section}\n")
        globals()[section]()
