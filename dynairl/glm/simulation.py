"""Simulate spikes, driven by a fit's own inputs and regressors, or else by white noise."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dynairl.data.bases import filtered
from dynairl.errors import check_choice, check_number
from dynairl.fitting.protocol import Columns

if TYPE_CHECKING:
    from dynairl.glm.model import PoissonGLM

# Keeps a history filter that feeds on itself finite.
_HIGHEST_LOG_COUNT = 5.0


def true_weights(model: PoissonGLM, given: Mapping[str, Any]) -> dict[str, float]:
    """By default: a tenth of a spike a bin, a biphasic answer to each input, and a relative refractory period."""
    weights = {"bias": math.log(0.1 / model.width)} | dict.fromkeys(model.regressors, 0.5)
    for name, basis in model.filters.items():
        phase = np.linspace(0, 1, basis.shape[1])
        biphasic = 0.3 * np.sin(2 * np.pi * phase + 0.5) * (1 - 0.7 * phase)
        shape = -2 * np.exp(-4 * phase) if name == "history" else biphasic
        weights |= {f"{name}_{k}": weight for k, weight in enumerate(shape.tolist())}
    given = {name: value for name, value in given.items() if name != "signals"}
    for name, value in given.items():
        check_choice("a parameter of glm", name, weights)
        check_number(name, value)
    return weights | dict(given)


def _draw_signals(
    model: PoissonGLM, recorded_signals: np.ndarray | None, bin_count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Centred inputs, and regressors. Recorded ones are replayed in a cycle."""
    names = (*model.inputs, *model.regressors)
    if recorded_signals is None:
        signals = rng.standard_normal((len(names), bin_count)).T
        signals[:, : len(model.inputs)] *= model.input_spread
    else:
        signals = recorded_signals[np.arange(bin_count) % len(recorded_signals)]
        signals[:, : len(model.inputs)] -= model.input_mean
    return dict(zip(names, signals.T, strict=True))


def simulate_spikes(
    model: PoissonGLM, given: Mapping[str, Any], lengths: list[int], random: np.random.Generator
) -> Columns:
    weights, session = true_weights(model, given), np.repeat(np.arange(len(lengths)), lengths)
    place = np.arange(len(session)) - np.searchsorted(session, session)
    shapes = {
        name: basis @ [weights[f"{name}_{k}"] for k in range(basis.shape[1])] for name, basis in model.filters.items()
    }
    signals = _draw_signals(model, given.get("signals"), len(session), random)
    drive = np.full(len(session), weights["bias"] + math.log(model.width))
    for name, signal in signals.items():
        if name in shapes:
            drive += filtered(signal, place == 0, shapes[name][:, None])[0]
        elif name in model.regressors:
            drive += weights[name] * signal
    history, spikes = shapes.get("history", np.zeros(1)), np.zeros(len(session), int)
    for step, end in enumerate(np.cumsum(lengths)[session].tolist()):
        if count := random.poisson(math.exp(min(drive[step], _HIGHEST_LOG_COUNT))):
            spikes[step] = count
            drive[step : min(end, step + len(history))] += count * history[: end - step]
    for name, mean in zip(model.inputs, np.broadcast_to(model.input_mean, len(model.inputs)), strict=True):
        signals[name] += mean
    return {"session": session, "time": place * model.width, **signals, "spikes": spikes}
