"""On a GPU: one EM iteration, agreement with the CPU, the paper's sweep, and a sweep of Q-learning."""

import subprocess
import sys
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from common import Workspace, best_of, describe, header, need, row, timed
from sweep import FITS, MICE, PAPER, command

STEPS = 12_288


def whole_sweep() -> None:
    header("The paper's sweep", "fits", "seconds")
    found, score = [], "validation_log_likelihood"
    with Workspace() as space:
        for label, device in ("nothing compiled", "auto"), ("warm cache", "auto"), ("the cores alone, cold", "cpu"):
            if device == "cpu":
                space.forget_compilations()
            run = space.dynairl(*command(), "--device", device)
            row(label, FITS, run.seconds)
            found.append(pd.read_csv(run.out / "selection.csv"))
    header("Against the first run", "mice with the same setting chosen", "largest change in a best validation score")
    for label, other in zip(("the second", "the cores"), found[1:], strict=True):
        same = found[0].query("chosen").merge(other.query("chosen"), on=["subject", *PAPER])
        row(label, len(same), (other[score] - found[0][score]).abs().max())


def em_iteration() -> None:
    import dynairl as dr
    from dynairl.fitting import hardware, programs
    from dynairl.fitting.job import prepare
    from dynairl.fitting.options import Options
    from dynairl.fitting.protocol import take
    from dynairl.fitting.splits import in_blocks
    from dynairl.fitting.tiles import Demand, Tiles, choose_shape

    gpu, table = hardware.gpus("gpu")[0], pd.read_csv(MICE)
    job = prepare(
        dr.SwitchingIRL(dr.labyrinth(), habits=False),
        dr.read_paths(table[table["subject"] == "C9"], dr.labyrinth()),
        None,
        Options(1),
    )
    model, steps = job.model, in_blocks(job.units[0].steps, True)[:STEPS]

    def tiles(device: object, fits: int, dtype: type) -> Tiles:
        return Tiles([model], [steps], choose_shape(model, steps, Demand(fits, STEPS), device), dtype)

    header(f"EM on {gpu.device_kind}, {STEPS:,} steps, K=3", "µs per iteration and fit")
    for fits in 1280, 5120:
        on_gpu, cells = tiles(gpu, fits, np.float32), np.zeros(fits, int)
        state = model.begin(model.initialize(steps, np.random.default_rng(0), fits))
        state = on_gpu.map(programs.advance, state, cells).state
        seconds = best_of(5, lambda on=on_gpu, state=state, cells=cells: on.map(programs.advance, state, cells))
        row(
            f"{fits:,} fits, to the GPU and back every {model.search.iterations} iterations",
            1e6 * seconds / fits / model.search.iterations,
        )

    def log_posteriors(device: object) -> np.ndarray:
        reached = take(state.parameters, np.arange(64))
        blocks, prior = tiles(device, 64, np.float64).map(programs.evaluate, reached, cells[:64])
        return blocks.sum(0) + prior

    exact, searching = log_posteriors(hardware.cpu()), on_gpu.map(programs.advance, state, cells).first[:64]
    header("Log-posteriors of 64 fits on the GPU", "largest difference from the CPU's in float64, nats")
    row("float32, as the search has them", np.abs(searching - exact).max())
    row("float64", np.abs(log_posteriors(gpu) - exact).max())


def q_sweep() -> None:
    import dynairl as dr

    trials, grid = dr.read_trials(need("foraging", "hou_trials.csv.gz")), {"separate_rates": [False, True]}
    header("Q-learning sweep: 131 sessions, 2 rules", "restarts", "first call, s", "second call, s", "log-likelihood")
    for restarts, device in product((64, 256), ("gpu", "cpu")):
        options = {"per": "session", "grid": grid, "restarts": restarts, "device": device}
        runs = [timed(partial(dr.fit, dr.QLearning(intervals=False), trials, **options)) for _ in range(2)]
        row(device, restarts, runs[0][0], runs[1][0], f"{runs[1][1].summary['log_likelihood'].sum():.3f}")


if __name__ == "__main__":
    parts = {"em": em_iteration, "sweep": whole_sweep, "q": q_sweep}
    if sys.argv[1:]:
        parts[sys.argv[1]]()
    else:
        describe()
        # A process keeps its share of the GPU's memory until it ends.
        for part in parts:
            subprocess.run([sys.executable, __file__, part], check=True)
