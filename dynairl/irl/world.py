"""The decision process that a fit works on, as arrays that grow with the number of edges."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from dynairl.data import limits
from dynairl.data.counting import pair_keys
from dynairl.data.graphs import Graph
from dynairl.data.recording import first_of_runs
from dynairl.kernels.bellman import Dynamics
from dynairl.kernels.lanes import add_up, gather, per_row

_REFINEMENTS = 200


class Outcomes(NamedTuple):
    """One row for each place that an action can lead to, sorted by source and action."""

    source: Int[np.ndarray, " outcome"]
    action: Int[np.ndarray, " outcome"]
    target: Int[np.ndarray, " outcome"]
    probability: Float[np.ndarray, " outcome"]

    @classmethod
    def sorted(cls, source: Any, action: Any, target: Any, probability: Any = 1.0) -> Self:
        order = np.lexsort((target, action, source))
        source, action, target = (np.asarray(column, np.int32)[order] for column in (source, action, target))
        return cls(source, action, target, np.broadcast_to(probability, order.shape).astype(float)[order])

    def only(self, rows: Bool[np.ndarray, " outcome"] | Int[np.ndarray, " some"]) -> Self:
        return self._make(column[rows] for column in self)


def find(keys: Int[np.ndarray, " key"], first: Any, second: Any) -> Int[np.ndarray, " pair"]:
    """Where each pair stands among sorted `keys`, or -1."""
    wanted = pair_keys(first, second)
    found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[found] == wanted, found, -1).astype(np.int32)


def _distinct_pairs(first: Any, second: Any) -> Int[np.ndarray, "pair 2"]:
    return np.stack(np.divmod(np.unique(pair_keys(first, second)), 1 << 32), axis=1).astype(np.int32)


@dataclass(frozen=True, eq=False)
class World:
    """Actions between *places*: the maze's locations or, `with_memory`, each paired with the one before.

    A step is seen as a *symbol*: a choice if the action is known; else a move, which several choices may
    explain; else the last symbol, which is certain and so tells nothing.
    """

    outcomes: Outcomes
    location: Int[np.ndarray, " place"]

    @property
    def size(self) -> int:
        return len(self.location)

    @cached_property
    def choice_of_outcome(self) -> Int[np.ndarray, " outcome"]:
        return np.cumsum(first_of_runs(pair_keys(*self.outcomes[:2])), dtype=np.int32) - 1

    @cached_property
    def choices(self) -> Int[np.ndarray, "choice 2"]:
        """Each legal (place, action)."""
        return _distinct_pairs(*self.outcomes[:2])

    @cached_property
    def moves(self) -> Int[np.ndarray, "move 2"]:
        """Each possible (place, next place)."""
        return _distinct_pairs(self.outcomes.source, self.outcomes.target)

    @cached_property
    def edges(self) -> Int[np.ndarray, "edge 2"]:
        return _distinct_pairs(*np.sort(self.moves[self.moves[:, 0] != self.moves[:, 1]], axis=1).T)

    @cached_property
    def both_ways(self) -> Int[np.ndarray, "2 edge"]:
        """The two ends of each edge, taken in each direction."""
        return np.concatenate([self.edges, self.edges[:, ::-1]]).T

    @cached_property
    def degree(self) -> Int[np.ndarray, " place"]:
        return np.bincount(self.edges.ravel(), minlength=self.size)

    @cached_property
    def dynamics(self) -> Dynamics:
        certain = len(self.choices) == len(self.outcomes.source)
        chance = () if certain else (self.choice_of_outcome, self.outcomes.probability)
        return Dynamics(self.size, self.choices[:, 0].copy(), self.outcomes.target, *chance)

    @cached_property
    def symmetry_class(self) -> Int[np.ndarray, " place"]:
        """Equal for places whose surroundings look the same at every distance, by colour refinement."""
        near, far = self.both_ways
        colour, random = np.zeros(self.size, int), np.random.default_rng(0)
        for _ in range(_REFINEMENTS):
            own, shared = random.integers(2**30, size=(2, colour.max() + 1))
            refined = pd.factorize(own[colour] + np.bincount(near, shared[colour][far], self.size))[0]
            if refined.max() == colour.max():
                break
            colour = refined
        return colour

    def find_choice(self, place: Any, action: Any) -> Int[np.ndarray, " step"]:
        return find(pair_keys(*self.choices.T), place, action)

    def find_move(self, place: Any, following: Any) -> Int[np.ndarray, " step"]:
        return find(pair_keys(*self.moves.T), place, following)

    @cached_property
    def _move_of_outcome(self) -> Int[np.ndarray, " outcome"]:
        return self.find_move(self.outcomes.source, self.outcomes.target)

    @property
    def _moves_reveal_choices(self) -> bool:
        return len(self.choices) == len(self.moves) == len(self.outcomes.source)

    @cached_property
    def symbol_of_move(self) -> Int[np.ndarray, " move"]:
        """Followed by the symbol of no observation, which the index -1 therefore finds."""
        if self._moves_reveal_choices:
            found = np.argsort(self._move_of_outcome)
        else:
            found = len(self.choices) + np.arange(len(self.moves))
        return np.append(found, found.max() + 1).astype(np.int32)

    def emission(self, policy: Float[Array, "choice *maps"]) -> Float[Array, "symbol *maps"]:
        """The probability of each symbol."""
        parts = [policy]
        if not self._moves_reveal_choices:
            chance = per_row(jnp.asarray(self.outcomes.probability, policy.dtype), policy)
            parts.append(
                add_up(chance * gather(policy, self.choice_of_outcome), self._move_of_outcome, len(self.moves))
            )
        return jnp.concatenate([*parts, jnp.ones_like(policy[:1])])

    @cached_property
    def uniform_emission(self) -> Float[np.ndarray, " symbol"]:
        """The probability of each symbol if all legal actions are equally likely."""
        policy = 1 / np.bincount(self.choices[:, 0])[self.choices[:, 0]]
        moves = np.bincount(self._move_of_outcome, self.outcomes.probability * policy[self.choice_of_outcome])
        return np.concatenate([policy, [] if self._moves_reveal_choices else moves, [1]])

    def choice_counts(self, counts: Float[Array, "symbol *maps"], policy: Float[Array, "choice *maps"]) -> Array:
        """Share each move's count among the choices that could have made it."""
        if self._moves_reveal_choices:
            return counts[:-1]
        emission, pull_back = jax.vjp(self.emission, policy)
        return policy * pull_back(counts / jnp.where(counts > 0, emission, 1))[0]

    def laplacian(self, reward: Float[Array, "place *maps"]) -> Float[Array, "place *maps"]:
        """The sum over each place's neighbours of how much higher their reward is."""
        near, far = self.both_ways
        neighbours = add_up(gather(reward, far), near, self.size)
        # With the other sign, the gradient would negate just before a scatter: see `add_up`.
        return neighbours - per_row(jnp.asarray(self.degree, reward.dtype), reward) * reward

    @cached_property
    def with_memory(self) -> "World":
        """This world's own places, as seen with no step before, followed by one place for each of its moves."""
        location = np.concatenate([self.location, self.moves[:, 1]])
        counts = np.bincount(self.outcomes.source)
        limits.check_move_pairs(int(counts[location].sum()), len(self.outcomes.source))
        source = np.repeat(np.arange(len(location)), counts[location])
        rows = (np.cumsum(counts) - counts)[location[source]] + np.arange(len(source)) - np.searchsorted(source, source)
        old = self.outcomes.only(rows)
        return World(
            Outcomes.sorted(source, old.action, self.size + self._move_of_outcome[rows], old.probability), location
        )

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.both_ways.T, self.size)

    @cached_property
    def part(self) -> Int[np.ndarray, " place"]:
        """Which unconnected part of the maze each place lies in."""
        return self._graph.parts()

    def distances(self, sources: Any, limit: float = np.inf) -> Float[np.ndarray, "*source place"]:
        """How many edges lie between each source and every place; infinite past `limit`."""
        return self._graph.distances(sources, limit)
