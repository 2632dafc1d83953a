"""Simulate a linear dynamical system, driven by white-noise inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dynairl.fitting.protocol import Columns, Parameters

if TYPE_CHECKING:
    from dynairl.lds.model import LDS


def true_system(model: LDS, given: Mapping[str, Any]) -> Parameters:
    """By default, damped rotations of unit variance, each faster than the last, seen through fixed random loadings."""
    size, random, shapes = model.dimensions, np.random.default_rng(0), model.shapes
    transition = np.diag(np.full(size, 0.9))
    for pair in range(size // 2):
        angle, block = 0.15 + 0.25 * pair, slice(2 * pair, 2 * pair + 2)
        transition[block, block] = 0.95 * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    usual = {
        "transition": transition,
        "input_to_state": 0.1 * random.standard_normal(shapes["input_to_state"]),
        "state_noise": np.eye(size) - transition @ transition.T,
        "loading": 0.7 * random.standard_normal(shapes["loading"]) / np.sqrt(size),
        "input_to_output": 0.1 * random.standard_normal(shapes["input_to_output"]),
        "offset": np.full(shapes["offset"], -0.5),
        "observation_noise": np.full(shapes["offset"], 0.5),
    }
    return usual | model.replace(fixed=model.fixed | dict(given)).held()


def simulate_series(model: LDS, system: Parameters, lengths: list[int], random: np.random.Generator) -> Columns:
    session = np.repeat(np.arange(len(lengths)), lengths)
    place = np.arange(len(session)) - np.searchsorted(session, session)
    inputs, states = (random.standard_normal((len(session), count)) for count in (len(model.inputs), model.dimensions))
    inputs *= 1 if model.input_spread is None else model.input_spread
    shocks = random.multivariate_normal(np.zeros(model.dimensions), system["state_noise"], len(session))
    shocks += inputs @ system["input_to_state"].T
    for step in np.flatnonzero(place).tolist():
        states[step] = system["transition"] @ states[step - 1] + shocks[step - 1]
    drive = states @ system["loading"].T + inputs @ system["input_to_output"].T + system["offset"]
    noise = random.standard_normal((len(session), len(model.outputs)))
    if model.observations == "poisson":
        outputs = random.poisson(np.exp(np.minimum(drive, 20)))
    elif model.observations == "bernoulli":
        outputs = (drive + noise > 0).astype(int)
    else:
        outputs = drive + noise * np.sqrt(system["observation_noise"])
    named = [
        (model.inputs, inputs + model.centre),
        (model.outputs, outputs),
        ([f"true_x_{k}" for k in range(model.dimensions)], states),
    ]
    columns = {name: column for names, array in named for name, column in zip(names, array.T, strict=True)}
    return {"session": session, "time": place * (model.bin or 1.0), **columns}
