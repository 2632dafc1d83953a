"""Named scalar parameters, their bounds, and the coordinates in which they are searched."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dynairl.errors import InputError, check_choice, check_number

# Holds a fit's largest reward among its parameters, under a name that no user's rule takes.
REWARD_SCALE_KEY = "_reward_scale"


@dataclass(frozen=True)
class Parameter:
    """A scalar between `low` and `high`. `usual` is its value in simulations, and while it is `held`.

    Random starts are drawn from `starts`, by default the middle of the range. The search runs on the log of the
    distance from `pole`, a point just outside the range, where there is one: that straightens the ridge on which
    only a product is determined. A standard deviation is `squared` first, since the likelihood is flat in it at 0.
    `minor` parameters, such as a filter's weights, get no interval. The bounds of one with a `reward_exponent` are
    multiplied by that power of each unit's largest reward.
    """

    low: float
    high: float
    usual: float
    starts: tuple[float, float] | None = None
    pole: float | None = None
    squared: bool = False
    held: bool = False
    minor: bool = False
    reward_exponent: int = field(default=0, repr=False)

    @property
    def unit(self) -> float:
        """The size of one step of a linear coordinate."""
        return (self.high - self.low) / 10

    @property
    def possible(self) -> tuple[float, float]:
        """The values that it can be held at, which go beyond its bounds where those only limit the search."""
        return (-np.inf, np.inf) if self.pole is None else (self.low, np.inf if self.high > 1 else 1)

    def coordinate(self, value: Any, xp: Any = np) -> Any:
        """Rises with the value."""
        value = xp.asarray(value)
        if self.squared:  # At exactly 0 the filter would lose the slope with respect to the variance.
            value = xp.maximum(xp.square(value), -1e-7 * (self.pole or 0))
        if self.pole is None:
            return value / self.unit
        return xp.log(value - self.pole) if self.pole < self.low else -xp.log(self.pole - value)

    def value(self, coordinate: Any, xp: Any = jnp) -> Any:
        if self.pole is None:
            return coordinate * self.unit
        found = self.pole + xp.exp(coordinate) if self.pole < self.low else self.pole - xp.exp(-coordinate)
        return xp.sqrt(found) if self.squared else found

    def exact_value(self, coordinate: Float[np.ndarray, " *fits"]) -> Float[np.ndarray, " *fits"]:
        """The value, and exactly the bound where the coordinate is at one."""
        low, high = self.coordinate([self.low, self.high])
        at_bounds = [coordinate <= low + 1e-9, coordinate >= high - 1e-9]
        return np.select(at_bounds, [self.low, self.high], self.value(coordinate, np))

    def start_range(self) -> tuple[float, float]:
        starts = self.starts or (self.low + self.unit, self.high - self.unit)
        inside = max(starts[0], self.low), min(starts[1], self.high)
        return tuple(self.coordinate(inside if inside[0] <= inside[1] else (self.low, self.high)))

    def within(self, name: str, low: Any, high: Any) -> Self:
        """The same parameter between a user's bounds, which may not pass its pole."""
        limits = -np.inf, np.inf
        if self.pole is not None:
            limits = self.low, np.inf if self.pole < self.low else self.high
        check_number(f"the lower bound of {name}", low, *limits)
        check_number(f"the upper bound of {name}", high, low, limits[1], "(]")
        return replace(self, low=float(low), high=float(high), usual=min(max(self.usual, low), high), reward_exponent=0)


def rate(usual: float, starts: tuple[float, float] = (0.02, 0.8)) -> Parameter:
    """A learning rate."""
    return Parameter(0.0, 1.0, usual, starts, pole=-1e-4)


def weight(size: float = 20.0) -> Parameter:
    """One weight of a filter."""
    return Parameter(-size, size, 0.0, (0.0, 0.0), minor=True)


def customised(table: dict[str, Parameter], bounds: Mapping[str, Any], free: tuple[str, ...]) -> dict[str, Parameter]:
    """A model's parameters with the user's bounds, and those released that are held by default."""
    for name in (*bounds, *free):
        check_choice("a parameter of this model", name, table)
    for name, ends in bounds.items():
        if np.shape(ends) != (2,):
            raise InputError(f"the bounds of {name} must be (low, high), not {ends!r}")
        table[name] = table[name].within(name, *ends)
    return table | {name: replace(table[name], held=False) for name in free}


def values_at(free: Mapping[str, Parameter], point: Float[Array, "parameter *fits"]) -> dict[str, Array]:
    return {name: parameter.value(point[index]) for index, (name, parameter) in enumerate(free.items())}


def point_of(free: Mapping[str, Parameter], values: Mapping[str, Any]) -> Float[np.ndarray, "parameter *fits"]:
    return np.stack([parameter.coordinate(values[name]) for name, parameter in free.items()])
