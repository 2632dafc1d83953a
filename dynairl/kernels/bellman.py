"""The soft Bellman equation, on a decision process stored as lists of edges."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from dynairl.kernels.lanes import add_up, gather, per_row

PerLocation = Float[Array, "location *maps"]
PerChoice = Float[Array, "choice *maps"]
Discount = Float[Array, "..."] | float
Habit = Float[Array, "choice *#maps"] | float


class Dynamics(eqx.Module):
    """Where actions lead. A *choice* is a legal action at a location, and has one or more *outcomes*.

    `outcome_choice` and `probability` are None when each choice has exactly one outcome.
    """

    size: int = eqx.field(static=True)
    origin: Int[ArrayLike, " choice"]
    destination: Int[ArrayLike, " outcome"]
    outcome_choice: Int[ArrayLike, " outcome"] | None = None
    probability: Float[ArrayLike, " outcome"] | None = None

    def expected_next(self, value: PerLocation) -> PerChoice:
        """The mean of `value` over where each choice leads."""
        reached = gather(value, self.destination)
        if self.outcome_choice is None:
            return reached
        weight = per_row(jnp.asarray(self.probability, value.dtype), reached)
        return add_up(weight * reached, self.outcome_choice, jnp.size(self.origin))

    def soft_maximum(self, per_choice: PerChoice) -> PerLocation:
        """The logsumexp over each location's choices."""
        peak = jax.ops.segment_max(lax.stop_gradient(per_choice), self.origin, self.size, mode="promise_in_bounds")
        return peak + jnp.log(add_up(jnp.exp(per_choice - gather(peak, self.origin)), self.origin, self.size))


def policy_and_reward(
    value: PerLocation, dynamics: Dynamics, gamma: Discount, habit: Habit = 0.0
) -> tuple[PerChoice, PerLocation]:
    """The log-policy and the reward that go with a soft value. `habit` is a bonus for each choice."""
    prospect = habit + gamma * dynamics.expected_next(value)
    best = dynamics.soft_maximum(prospect)
    # The sign goes inside the gather: see `add_up`.
    return prospect + gather(-best, dynamics.origin), value - best


def log_policy(value: PerLocation, dynamics: Dynamics, gamma: Discount, habit: Habit = 0.0) -> PerChoice:
    """The log-probability of each choice. The reward cancels in the softmax, so the value is enough."""
    return policy_and_reward(value, dynamics, gamma, habit)[0]


def reward_from_value(value: PerLocation, dynamics: Dynamics, gamma: Discount, habit: Habit = 0.0) -> PerLocation:
    """Invert the soft Bellman equation: the reward map whose soft value is `value`."""
    return policy_and_reward(value, dynamics, gamma, habit)[1]


def soft_bellman(reward: PerLocation, dynamics: Dynamics, gamma: Discount, habit: Habit = 0.0) -> PerLocation:
    """The soft value of a reward map, iterated to the precision of its dtype and differentiated implicitly.

    Trailing axes of `reward` are separate maps, and `gamma` broadcasts against them.
    """
    reward = jnp.asarray(reward)
    gamma = jnp.asarray(gamma, reward.dtype)
    precision = jnp.finfo(reward.dtype).eps
    # Rounding can keep the residual from vanishing; by this many sweeps the contraction has done all it can.
    most_sweeps = lax.stop_gradient(2 + 2 * jnp.log(precision) / jnp.log(jnp.max(gamma)))

    def solve(residual: Callable[[Array], Array], start: Array) -> Array:
        def unsettled(carry: tuple[Array, Array, Array]) -> Array:
            guess, change, sweeps = carry
            return jnp.any(jnp.abs(change) > 2 * precision * jnp.abs(guess).max(axis=0)) & (sweeps < most_sweeps)

        def sweep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            change = residual(carry[0])
            return carry[0] - change, change, carry[2] + 1

        return lax.while_loop(unsettled, sweep, (start, jnp.full_like(start, jnp.inf), jnp.int32(0)))[0]

    def solve_linear(operator: Callable[[Array], Array], target: Array) -> Array:
        return solve(lambda guess: operator(guess) - target, target)

    return lax.custom_root(
        lambda value: reward_from_value(value, dynamics, gamma, habit) - reward,
        reward,
        solve,
        lambda operator, target: lax.custom_linear_solve(operator, target, solve_linear, solve_linear),
    )
