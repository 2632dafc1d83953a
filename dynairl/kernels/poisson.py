"""Poisson regression with a log link, in as few readings of the design as can be."""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, ArrayLike, Bool, Float, Int

Weights = Float[Array, " column"]
Curvature = Float[Array, "column column"]
PerRow = Float[Array, " row"]
Scalar = Float[Array, ""]
_MOST_STEPS, _MOST_TRIALS, _SAMPLED_ROWS_PER_COLUMN = 100, 30, 300
# No step moves a row's log rate further.
_LONGEST_CHANGE = 20.0
# A guess of the curvature is trusted only if each column has this share of its own that the others do not explain.
_LEAST_PIVOT = 1e-4


class Regression(NamedTuple):
    """The weights, the curvature of the objective near them, and whether the search converged."""

    weights: Weights
    information: Curvature
    converged: Bool[Array, ""]


def _dot(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


class _Problem(NamedTuple):
    design: Float[Array, "row column"]
    counts: PerRow
    exposure: PerRow
    ridge: Weights
    free: Bool[Array, " column"]

    def rate(self, weights: Weights) -> PerRow:
        return jnp.where(self.exposure > 0, self.exposure * jnp.exp(_dot(self.design, weights)), 0)

    def gradient(self, weights: Weights, rate: PerRow) -> Weights:
        # On a CPU, a batch of shorter products is a third faster than one long one.
        surprise = (self.counts - rate).reshape(math.gcd(len(rate), 120), 1, -1)
        found = _dot(surprise, self.design.reshape(len(surprise), -1, len(weights))).sum(axis=(0, 1))
        return jnp.where(self.free, found - self.ridge * weights, 0)

    def curvature(self, rate: PerRow) -> Curvature:
        scaled = self.design * jnp.sqrt(rate)[:, None]
        found = _dot(scaled.T, scaled) + jnp.diag(self.ridge)
        floor = jnp.where(self.free & (jnp.diag(found) > 0), 16 * jnp.finfo(rate.dtype).eps * jnp.diag(found), 1)
        return jnp.where(self.free[:, None] & self.free, found, 0) + jnp.diag(floor)

    def along(self, weights: Weights, step: Weights, rate: PerRow, slack: Scalar) -> tuple[Scalar, PerRow]:
        """Roughly the best multiple of `step`, and the rates there. All the trials share one reading of the design."""
        change = _dot(self.design, step)
        longest = _LONGEST_CHANGE / jnp.max(jnp.abs(change) * (rate > 0))
        pull = _dot(self.counts, change) - _dot(self.ridge * step, weights)
        stiffness = _dot(self.ridge * step, step)

        def unsettled(loop: tuple[Array, ...]) -> Array:
            size, _, trial, trials = loop
            return (jnp.abs(trial - size) > 0.05 * size) & (trials < _MOST_TRIALS)

        def attempt(loop: tuple[Array, ...]) -> tuple[Array, ...]:
            size, best, trial, trials = loop
            moved = rate * jnp.exp(trial * change)
            gain = trial * (pull - trial * stiffness / 2) - jnp.sum(moved - rate)
            slope, bend = pull - trial * stiffness - _dot(moved, change), stiffness + _dot(moved * change, change)
            # A weight that runs off to −∞ always gains a little more, which is not worth following.
            newton = jnp.clip(trial + slope / bend, trial / 4, jnp.minimum(2 * trial, longest))
            onward = jnp.where(slope**2 > slack * bend, newton, trial)
            accepted, refused = jnp.stack([trial, gain, onward]), jnp.stack([size, best, (3 * size + trial) / 4])
            return *jnp.where(gain >= best - slack, accepted, refused), trials + 1

        zero = jnp.zeros((), rate.dtype)
        size = lax.while_loop(unsettled, attempt, (zero, zero, jnp.minimum(longest, 1), jnp.int32(0)))[0]
        return size, rate * jnp.exp(size * change)


class _Search(NamedTuple):
    """Where a search stands, and what it knows of its last step: the `move`, and the gain `promised` by it."""

    weights: Weights
    rate: PerRow
    information: Curvature
    stale: Bool[Array, ""]
    gradient: Weights
    move: Weights
    promised: Scalar
    settled: Bool[Array, ""]
    steps: Int[Array, ""]


def _bfgs(information: Curvature, move: Weights, turn: Weights) -> Curvature:
    expected = _dot(information, move)
    actual, predicted = _dot(move, turn), _dot(move, expected)
    updated = information + jnp.outer(turn, turn) / actual - jnp.outer(expected, expected) / predicted
    return jnp.where(actual > 0.2 * predicted, updated, information)


def _maximise(problem: _Problem, weights: Weights, nats: ArrayLike, guess: Curvature | None = None) -> Regression:
    """Search until about `nats` is left: by Newton's method or, near the optimum, from a `guess` of the curvature."""
    dtype = weights.dtype
    # A sum of n terms cannot resolve much less than this.
    slack = jnp.asarray(nats, dtype) + float(jnp.finfo(dtype).eps) * len(problem.counts) ** 0.5

    def improve(old: _Search) -> _Search:
        gradient = problem.gradient(old.weights, old.rate)
        fresh = partial(problem.curvature, old.rate)
        updated = partial(_bfgs, old.information, old.move, old.gradient - gradient)
        information = fresh() if guess is None else lax.cond(old.stale, fresh, updated)
        step = cho_solve(cho_factor(information), gradient)
        promised = jnp.abs(_dot(gradient, step)) / 2
        # The step will leave this share of what it promises, at a cautious guess.
        settled = promised * jnp.clip(4 * promised / old.promised, 0.02, 1) <= slack
        size, rate = lax.cond(
            settled, lambda: (jnp.ones((), dtype), old.rate), lambda: problem.along(old.weights, step, old.rate, slack)
        )
        # An updated curvature serves while its steps have about the right length and cut what is left by 20 times.
        stale = (jnp.abs(size - 1) > 0.25) | (promised > old.promised / 20)
        move = size * step
        return _Search(old.weights + move, rate, information, stale, gradient, move, promised, settled, old.steps + 1)

    never, no, still = jnp.full((), jnp.inf, dtype), jnp.array(False), jnp.zeros_like(weights)
    known, trusted = jnp.diag(problem.ridge), no
    if guess is not None:
        known, trusted = guess, jnp.all(jnp.diag(cho_factor(guess)[0]) ** 2 > _LEAST_PIVOT * jnp.diag(guess))
    first = _Search(weights, problem.rate(weights), known, ~trusted, still, still, never, no, jnp.int32(0))
    last = lax.while_loop(lambda search: ~search.settled & (search.steps < _MOST_STEPS), improve, first)
    return Regression(last.weights, last.information, last.settled)


def _from_sample(problem: _Problem, start: Weights, stride: int) -> tuple[Weights, Curvature]:
    """Rough weights and curvature, from every `stride`th row in single precision."""
    design, counts, exposure = (part[::stride].astype(jnp.float32) for part in problem[:3])
    # In case the sample holds few events.
    prior = jnp.where(problem.free, jnp.mean(design**2, axis=0), 0)
    sample = _Problem(design, counts, exposure, problem.ridge.astype(jnp.float32) / stride + prior, problem.free)
    weights, information, converged = _maximise(sample, start.astype(jnp.float32), 1.0)
    guess = jnp.where(converged & jnp.all((prior > 0) | ~problem.free), stride * (information - jnp.diag(prior)), 0)
    return jnp.where(converged & problem.free, weights, start), guess.astype(start.dtype)


@jax.jit
def poisson_regression(
    design: Float[ArrayLike, "row column"],
    counts: Float[ArrayLike, " row"],
    exposure: Float[ArrayLike, "..."] = 1.0,
    ridge: Float[ArrayLike, "..."] = 0.0,
    start: Float[ArrayLike, "..."] = 0.0,
    free: Bool[ArrayLike, "..."] = True,
    tolerance: Float[ArrayLike, ""] = 1e-6,
) -> Regression:
    """Fit counts whose means are `exposure` · exp(`design` @ weights), to within about `tolerance` nats.

    The objective is the log-likelihood less ½ Σ `ridge` · weights². A row with no exposure is ignored, and weights
    that are not `free` stay at `start`.
    """
    design = jnp.asarray(design, jnp.result_type(design, float))
    (rows, columns), dtype = design.shape, design.dtype
    exposure = jnp.broadcast_to(jnp.asarray(exposure, dtype), rows)
    counts = jnp.where(exposure > 0, jnp.asarray(counts, dtype), 0)
    ridge, start = (jnp.broadcast_to(jnp.asarray(each, dtype), columns) for each in (ridge, start))
    problem = _Problem(design, counts, exposure, ridge, jnp.broadcast_to(jnp.asarray(free), columns))
    if (stride := rows // (_SAMPLED_ROWS_PER_COLUMN * columns)) < 4:
        return _maximise(problem, start, tolerance)
    weights, guess = _from_sample(problem, start, stride)
    return _maximise(problem, weights, tolerance, guess)
