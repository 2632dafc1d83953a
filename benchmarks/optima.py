"""How often the default Q search misses the optimum of 256 restarts on Hou's sessions, and what it costs.

Given the directory of another checkout with its own `dynairl.egg-info`, the cost is compared with that one's.
"""

import itertools
import json
import os
import subprocess
import sys
from functools import partial

from common import best_of, describe, header, need, row

SWITCHES = ("separate_rates", "forget_unchosen", "choice_kernel", "lapses")
COMBINATIONS = [names for count in range(5) for names in itertools.combinations(SWITCHES, count)]
REFERENCE_RESTARTS = 256
TOLERANCE_NATS = 0.5


def fit_sessions(restarts: int | None) -> None:
    """Print each combination's log-likelihoods and, for the default search, its time once compiled."""
    import dynairl as dr

    trials = dr.read_trials(need("foraging", "hou_trials.csv.gz"))
    results = []
    for names in COMBINATIONS:
        model = dr.QLearning(intervals=False, **dict.fromkeys(names, True))
        fit = partial(dr.fit, model, trials, per="session", restarts=restarts)
        seconds = None if restarts else best_of(2, fit)
        results.append({"seconds": seconds, "log_likelihoods": fit().summary["log_likelihood"].tolist()})
    print(json.dumps(results))


def run_in_process(restarts: int | None, checkout: str | None = None) -> list[dict]:
    environment = os.environ | ({"PYTHONPATH": checkout} if checkout else {})
    command = [sys.executable, __file__, "fit_sessions", json.dumps(restarts)]
    return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def count_misses(result: dict, reference: dict) -> int:
    pairs = zip(result["log_likelihoods"], reference["log_likelihoods"], strict=True)
    return sum(best - reached > TOLERANCE_NATS for reached, best in pairs)


def main(checkout: str | None = None) -> None:
    need("foraging", "hou_trials.csv.gz")
    describe()
    current = run_in_process(None)
    baseline = run_in_process(None, checkout) if checkout else current
    reference = run_in_process(REFERENCE_RESTARTS)
    header("switches", "fits", "misses", "the baseline's misses", "seconds", "against the baseline")
    for names, ours, theirs, best in zip(COMBINATIONS, current, baseline, reference, strict=True):
        misses = count_misses(ours, best), count_misses(theirs, best)
        cost = ours["seconds"], ours["seconds"] / theirs["seconds"]
        row(", ".join(names) or "none", len(best["log_likelihoods"]), *misses, *cost)


if __name__ == "__main__":
    if sys.argv[1:2] == ["fit_sessions"]:
        fit_sessions(json.loads(sys.argv[2]))
    else:
        main(*sys.argv[1:])
