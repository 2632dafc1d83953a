"""A small simulated data set for each model, for the tests that every model must pass."""

from functools import cache

import numpy as np

import dynairl as dr
from dynairl.api import catalog

MODELS = {
    "irl": (dr.SwitchingIRL(dr.grid(3, 3), states=2), 120),
    "q": (dr.QLearning(), 120),
    "q-ssm": (dr.QStateSpace(), 120),
    "lick": (dr.LickModel(bases=2), 2000),
    "poisson-rl": (dr.PoissonRL(), 2000),
    "rl-ddm": (dr.RLDDM(), 120),
    "glm": (dr.PoissonGLM(bases=3), 500),
    "lds": (dr.LDS(), 120),
}


def table(name, seed=0):
    model, steps = MODELS[name]
    return dr.simulate(model, steps, sessions=2, subjects=2, seed=seed)


def read(name, frame):
    return catalog.read_for(MODELS[name][0], frame)


def fit(name, frame, **options):
    return dr.fit(MODELS[name][0], read(name, frame), **{"restarts": 1} | options)


@cache
def fitted(name):
    return fit(name, table(name), test=0.25)


def numbers(frame):
    return frame.select_dtypes("number").to_numpy(float, na_value=np.nan)
