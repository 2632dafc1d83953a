"""What the manual says of the real decision and spike recordings, and of recovery. Name sections to run only those."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from common import header, need, row

import dynairl as dr
from dynairl.api.demo import gridworld


def ranked(title: str, **fits: dr.Fit) -> None:
    header(title, "test, nats per step", "total, from the best")
    for own in dr.compare(**fits).to_dict("records"):
        row(own["fit"], f"{own['nats_per_test_step']:.4f}", f"{own['difference']:,.0f} ± {own['standard_error']:,.0f}")


def foraging() -> None:
    for name in "hou", "allen":
        trials = dr.read_trials(need("foraging", f"{name}_trials.csv.gz"))
        models = {
            f"{model.name}{' with a choice kernel' * kernel}": model(choice_kernel=kernel, intervals=False)
            for kernel in (False, True)
            for model in (dr.QLearning, dr.QStateSpace)
        }
        fits = {label: dr.fit(model, trials, test=0.2) for label, model in models.items()}
        ranked(name, **fits)
        pair = dr.compare(fits["q"], fits["q-ssm"]).set_index("fit")
        ahead = fits["q-ssm"].summary["test_log_likelihood"] > fits["q"].summary["test_log_likelihood"] + 0.01
        print(
            f"\nq-ssm − q: {pair['difference']['q-ssm'] - pair['difference']['q']:+.1f} ± "
            f"{pair['standard_error'][['q', 'q-ssm']].max():.1f} nats; ahead in {ahead.sum()} of {len(ahead)} mice"
        )


def licks() -> None:
    events = pd.read_csv(need("foraging", "allen_events.csv.gz")).query("subject in (703548, 717121, 727456)")
    events = dr.read_events(events, trials=need("foraging", "allen_trials.csv.gz"))
    for model, label in (dr.LickModel(), "lick"), (dr.PoissonRL(refractory=0.05), "poisson-rl"):
        variants = {
            label: {},
            f"{label}, no learning": {"fix": {"alpha": 0}},
            f"{label}, cue and history filters": {"history": 1.0, "cue_window": 2.0},
        }
        ranked(
            label, **{name: dr.fit(model, events, test=0.2, intervals=False, **own) for name, own in variants.items()}
        )
    header("subject", "bin, s", "alpha × beta", "zeta per second", "baseline")
    for width in 0.025, 0.0125:
        for own in dr.fit(dr.LickModel(bin=width, intervals=False), events).summary.to_dict("records"):
            row(own["subject"], width, own["alpha"] * own["beta"], own["zeta_per_second"], own["baseline"])


def diffusion() -> None:
    trials = dr.read_trials(need("rlddm", "rlddm_data.csv"))
    ranked(
        "HDDM's file",
        **{
            f"rl-ddm{', pooled' * pool}": dr.fit(dr.RLDDM(intervals=False), trials, test=0.2, pool=pool)
            for pool in (False, True)
        },
    )
    theirs = (
        pd.read_csv(need("rlddm", "tutorial_posteriors.csv"))
        .query("model == 'rlddm' and subject != 'group'")
        .pivot(index="subject", columns="parameter", values="mean")
    )
    theirs = theirs.assign(alpha=1 / (1 + np.exp(-theirs["alpha"]))).rename(
        columns={"a": "boundary", "t": "non_decision", "v": "drift_scale"}
    )
    fits = [
        dr.fit(dr.RLDDM(intervals=False), trials, fix={"start": 0.5}, pool=pool).summary.set_index("subject")
        for pool in (False, True)
    ]
    header("per person", "tutorial's median", "ours", "rank correlation", "ours, pooled", "rank correlation")
    for name in "boundary", "non_decision", "alpha", "drift_scale":
        row(
            name,
            theirs[name].median(),
            *(each for own in fits for each in (own[name].median(), own[name].corr(theirs[name], "spearman"))),
        )


def spikes() -> None:
    series = dr.read_series(need("spikes", "grasshopper_1ms.csv.gz"))
    lds = dr.fit(dr.LDS(observations="bernoulli"), series, grid={"dimensions": [2, 4, 6, 8]}, test=0.2)
    ranked(
        "grasshopper",
        **{
            "glm": dr.fit(dr.PoissonGLM(), series, test=0.2),
            f"lds, Bernoulli, {lds.summary['dimensions'][0]} dimensions": lds,
        },
    )


def stop() -> None:
    """The forward and the state-space estimates of a noisy Q against the truth."""
    model = dr.LickModel(cue_window=0, noisy=True, free="q0", intervals=False)
    table = dr.simulate(model, 200, sessions=400, parameters={"task": "stop", "noise": 0.02})
    fits = {noisy: dr.fit(model, dr.read_events(table), noisy=noisy, test=0.2) for noisy in (False, True)}
    header("estimate of Q at events", "correlation with the truth", "test, nats")
    for label, noisy, column in (
        ("forward", False, "q"),
        ("state-space, predictive", True, "q"),
        ("state-space, smoothed", True, "q_smoothed"),
    ):
        row(label, fits[noisy].latents()[column].corr(table["true_q"]), fits[noisy].summary["test_log_likelihood"][0])


def show(label: str, source: Any, runs: int, **options: Any) -> None:
    coverage = dr.recover(source, runs, rivals=False, **options).coverage
    print(f"\n{label}, {runs} runs\n{coverage.round(4).to_string(index=False)}", flush=True)


def coverage() -> None:
    show("q-ssm, 5,000 trials", dr.QStateSpace(), 200, steps=5000, restarts=2)
    truth = {"reward": 3 * np.exp(-np.square(dr.grid(4, 4).world.distances([0, 15])) / 4), "transition": 0.9}
    show(
        "irl, 4×4 grid",
        dr.SwitchingIRL(dr.grid(4, 4), states=2, habits=False),
        100,
        steps=8000,
        parameters=truth,
        restarts=2,
    )
    show("irl, the demo", gridworld()[0], 100, restarts=8)


def like_behaviour() -> None:
    maze, events = dr.labyrinth(), pd.read_csv(need("foraging", "allen_events.csv.gz")).query("subject == 727456")
    show(
        "irl at B1's fit",
        dr.fit(dr.SwitchingIRL(maze, habits=False), dr.read_paths(need("labyrinth", "B1.csv"), maze)),
        8,
    )
    show("rl-ddm at HDDM's fits", dr.fit(dr.RLDDM(), dr.read_trials(need("rlddm", "rlddm_data.csv")), pool=True), 112)
    for model in dr.LickModel(), dr.PoissonRL():
        show(f"{model.name} at mouse 727456's fit", dr.fit(model, dr.read_events(events)), 8)


def like_spikes() -> None:
    series = dr.read_series(need("spikes", "grasshopper_1ms.csv.gz"))
    show("glm at the grasshopper's fit", dr.fit(dr.PoissonGLM(ridge=0.1), series), 20)
    show("lds at the grasshopper's fit", dr.fit(dr.LDS(2, "bernoulli"), series), 8)


if __name__ == "__main__":
    everything = "foraging licks diffusion spikes stop coverage like_behaviour like_spikes"
    for section in sys.argv[1:] or everything.split():
        globals()[section]()
