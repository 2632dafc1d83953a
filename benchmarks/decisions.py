"""The Q models on one core. Needs aind-dynamic-foraging-models[rl], cpm-toolbox[numba], cuthbert and hddm-wfpt."""

import sys
from functools import partial
from typing import Any

from common import Workspace, best_of, describe, header, need, pin, row

pin(1)

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import dynairl as dr

HOU = pd.read_csv(need("foraging", "hou_trials.csv.gz")).dropna(subset="choice")
SESSIONS = [own for _, own in HOU.groupby(["subject", "session"])]
# The peer's model with one learning rate forgets only the unchosen arm.
PEER_SCRIPT = """
import sys, time
import pandas as pd
from aind_dynamic_foraging_models.generative_model import ForagerQLearning
table = pd.read_csv(sys.argv[1])
agent = ForagerQLearning(number_of_learning_rate=1, number_of_forget_rate=1, choice_kernel="none")
start = time.perf_counter()
agent.fit(table["choice"].to_numpy(), table["reward"].to_numpy(), DE_kwargs={"workers": 1, "seed": 0})
open(sys.argv[2], "w").write(f"{time.perf_counter() - start} {agent.fitting_result.log_likelihood}")
"""


def aind() -> None:
    trials, model = dr.read_trials(HOU), dr.QLearning(forget_unchosen=True)
    per_session = best_of(3, lambda: dr.fit(model, trials, per="session").summary) / len(SESSIONS)
    ours = dr.fit(model, trials, per="session").summary
    header(
        "trials",
        "aind's fit, s",
        "our share of the cohort, ms",
        "times faster",
        "nats better",
        "aind's script, s",
        "our cold command, s",
        "times faster",
    )
    with Workspace() as space:
        for index in 10, 60, 110:
            SESSIONS[index].to_csv(source := space.path("session.csv"), index=False)
            script = space.python("-c", PEER_SCRIPT, source, space.path("result")).seconds
            seconds, likelihood = map(float, space.path("result").read_text().split())
            space.forget_compilations()
            cold = space.dynairl("fit", "q", source, "--forget-unchosen").seconds
            share = per_session * len(SESSIONS[index]) / (len(HOU) / len(SESSIONS))
            own = ours.set_index(["subject", "session"]).loc[
                tuple(SESSIONS[index][["subject", "session"]].iloc[0].astype(str))
            ]
            row(
                len(SESSIONS[index]),
                seconds,
                1e3 * share,
                seconds / share,
                own["log_likelihood"] - likelihood,
                script,
                cold,
                script / cold,
            )


def cpm() -> None:
    from cpm.applications.reinforcement_learning import RLRW
    from cpm.optimisation import FminBound, minimise

    own = SESSIONS[60].head(500)
    choice = own["choice"].astype(int)
    table = pd.DataFrame(
        {
            "ppt": 0,
            "arm_left": 1,
            "arm_right": 2,
            "reward_left": own["reward"],
            "reward_right": own["reward"],
            "response": choice,
            "observed": choice,
        }
    ).reset_index(drop=True)

    def theirs() -> float:
        settings = {"minimisation": minimise.LogLikelihood.bernoulli, "initial_guess": [[0.3, 2]], "approx_grad": True}
        search = FminBound(model=peer, data=table.groupby("ppt"), ppt_identifier="ppt", **settings)
        search.optimise()
        return -search.fit[0]["fun"]

    def ours(model: Any, **options: Any) -> float:
        return dr.fit(model, trials, **options).findings.result.units[0].log_likelihood

    peer, trials = RLRW(data=table, dimensions=2), dr.read_trials(own)
    model = dr.QLearning(fixed={"zeta": 1, "bias": 0, "q0": 0.5}, bounds={"beta": (0, 10)})
    runs = {
        "cpm-toolbox, one start": theirs,
        "dynairl, one start, no intervals": partial(ours, model.replace(intervals=False), restarts=1),
        "dynairl, 8 starts and intervals": partial(ours, model),
    }
    times = {label: best_of(20, run) for label, run in runs.items()}
    header("One warm fit, 500 trials", "ms", "times faster", "log-likelihood")
    for label, run in runs.items():
        row(label, 1e3 * times[label], times["cpm-toolbox, one start"] / times[label], f"{run():.4f}")


def cuthbert() -> None:
    import cuthbert
    from cuthbert.smc import particle_filter
    from cuthbertlib.resampling import adaptive, systematic

    model = dr.QStateSpace()
    theta = {name: each.usual for name, each in model.parameters.items()}
    inputs = model.inputs(dr.start(model, dr.read_trials(dr.simulate(model, 1000)))[2])

    def propagate(key: Any, state: Any, own: Any) -> Any:
        moved = (
            0.9 * state
            + 0.3 * jax.nn.one_hot(own["last_choice"], 2) * (own["last_reward"] - state)
            + 0.1 * jax.random.normal(key, (2,))
        )
        return jnp.where(own["start"], 0, moved)

    def potential(_: Any, state: Any, own: Any) -> Any:
        return jax.nn.log_sigmoid((1 - 2 * own["credited"]) * 4 * (state[0] - state[1]))

    def theirs(resampling: Any, key: Any) -> Any:
        built = particle_filter.build_filter(lambda _: jnp.zeros(2), propagate, potential, 1000, resampling)
        keys = jax.random.split(key)
        steps = inputs | {"last_choice": jnp.roll(inputs["credited"], 1), "last_reward": jnp.roll(inputs["reward"], 1)}
        return cuthbert.filter(built, steps, built.init_prepare(key=keys[0]), key=keys[1]).log_normalizing_constant[-1]

    def particles(count: int, key: Any) -> Any:
        return dr.kernels.particle_filter(key, model.system(theta), inputs, count).log_likelihoods.sum()

    keys = list(jax.random.split(jax.random.key(0), 300))
    truth = np.mean([jax.jit(partial(particles, 100_000))(key) for key in keys[:8]])
    gaussian = jax.jit(
        lambda at, own: dr.kernels.gaussian_filter(model.system(at), own, jnp.int32(1000)).log_likelihoods.sum()
    )
    runs = {
        "cuthbert, 1,000 particles, resampling when needed": jax.jit(
            partial(theirs, adaptive.ess_decorator(systematic.resampling, 0.5))
        ),
        "cuthbert, 1,000 particles, always resampling": jax.jit(partial(theirs, systematic.resampling)),
        "dynairl, 1,000 particles": jax.jit(partial(particles, 1000)),
        "dynairl, Gaussian filter": lambda _: gaussian(theta, inputs),
    }
    found = {
        label: (best_of(20, lambda run=run: float(run(keys[0]))), np.array([run(key) for key in keys]))
        for label, run in runs.items()
    }
    fastest = min(time for time, _ in list(found.values())[:2])
    cheapest = min(time * each.var() for time, each in list(found.values())[:2])
    header("Likelihood of 1,000 noisy trials", "ms", "RMS error, nats", "times faster", "at equal variance")
    for label, (time, each) in found.items():
        row(
            label,
            1e3 * time,
            np.sqrt(np.mean((each - truth) ** 2)).item(),
            fastest / time,
            "" if "Gauss" in label else float(cheapest / (time * each.var())),
        )


def wiener(count: int = 100_000) -> None:
    from hddm_wfpt import wfpt

    random = np.random.default_rng(0)
    times = random.gamma(2, 0.4, count) + 0.02
    upper = random.random(count) < 0.7
    drift = random.normal(1, 1, count)
    one = np.ones(count)
    signed, zero, boundary, start = np.where(upper, times, -times), 0 * one, 1.75 * one, 0.45 * one
    with jax.enable_x64(True):
        density = jax.jit(dr.kernels.wiener_log_density)
        runs = [
            lambda: wfpt.wiener_logp_array(signed, drift, zero, boundary, start, zero, zero, zero, 1e-13),
            lambda: np.asarray(density(times, upper, drift, boundary, start)),
        ]
        seconds, difference = [best_of(9, run) for run in runs], np.abs(runs[0]() - runs[1]()).max()
    header("Wiener log-density, 100,000 trials: hddm-wfpt, ms", "dynairl, ms", "times faster", "largest difference")
    row(1e3 * seconds[0], 1e3 * seconds[1], seconds[0] / seconds[1], difference.item())


def scale() -> None:
    header("Whole command", "seconds", "peak GB")
    with Workspace() as space:
        for sessions in 120, 1200:
            dr.simulate(dr.QLearning(), 500, sessions=sessions).to_csv(source := space.path("trials.csv"), index=False)
            for name in "q", "q-ssm":
                row(
                    f"{name}, {500 * sessions:,} trials, per session",
                    *space.dynairl("fit", name, source, "--per", "session")[:2],
                )
        for minutes in 9, 90:
            dr.simulate(dr.LickModel(bin=0.01), 6000 * minutes).to_csv(source := space.path("events.csv"), index=False)
            row(f"lick, {minutes} minutes in 10 ms bins", *space.dynairl("fit", "lick", source, "--bin", 0.01)[:2])


if __name__ == "__main__":
    describe()
    for section in sys.argv[1:] or ["aind", "cpm", "cuthbert", "wiener", "scale"]:
        globals()[section]()
