"""Update rules: how an outcome changes the values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dynairl.errors import InputError
from dynairl.learning.parameters import Parameter, rate

Values = Float[Array, "arm *fits"]
Theta = Mapping[str, Float[Array, " *fits"]]


class UpdateRule(ABC):
    """Subclass this as a frozen dataclass, so that equal rules share their compiled programs."""

    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @abstractmethod
    def update(self, q: Values, chosen: Values, reward: Float[Array, " *fits"], theta: Theta) -> Values:
        """One fit's next values. `chosen` is 1 for the arm that had an outcome, and 0 for all arms if none had."""

    def update_fits(self, q: Values, chosen: Values, reward: Float[Array, " *fits"], theta: Theta) -> Values:
        """`update` for many fits at once. It is mapped over them, so that no reduction in it can mix two fits."""
        fit_shape = jnp.broadcast_shapes(q.shape[1:], jnp.shape(reward), *map(jnp.shape, theta.values()))
        update = self.update
        for _ in fit_shape:
            update = jax.vmap(update, -1, -1)
        q, chosen = (jnp.broadcast_to(array, (len(array), *fit_shape)) for array in (q, chosen))
        theta = {name: jnp.broadcast_to(value, fit_shape) for name, value in theta.items()}
        return update(q, chosen, jnp.broadcast_to(reward, fit_shape), theta)

    def identity(self) -> str:
        """What is saved of a rule, and tells it from another."""
        code = type(self).update.__code__
        constants = [each for each in code.co_consts if isinstance(each, int | float | str)]
        return f"{self!r} {self.parameters()!r} {constants} {code.co_names} {code.co_code.hex()}"


@dataclass(frozen=True)
class Forgetting(UpdateRule):
    """Q ← ζQ + α c (r − Q). `steps_per_trial` says how many steps do the forgetting of one trial."""

    separate_rates: bool = False
    unchosen_only: bool = False
    steps_per_trial: float = 1.0

    def parameters(self) -> dict[str, Parameter]:
        power = 1 / self.steps_per_trial
        zeta = Parameter(0.0, 1.0, 0.9**power, (0.4**power, 0.99**power), pole=1 + 0.02 * power)
        return {"alpha": rate(0.3), **({"alpha_omission": rate(0.1)} if self.separate_rates else {}), "zeta": zeta}

    def update(self, q: Values, chosen: Values, reward: Float[Array, " *fits"], theta: Theta) -> Values:
        alpha = theta["alpha"]
        if self.separate_rates:
            alpha = jnp.where(reward > 0, alpha, theta["alpha_omission"])
        zeta = theta["zeta"] + chosen * (1 - theta["zeta"]) if self.unchosen_only else theta["zeta"]
        return zeta * q + alpha * chosen * (reward - q)

    def update_fits(self, q: Values, chosen: Values, reward: Float[Array, " *fits"], theta: Theta) -> Values:
        return self.update(q, chosen, reward, theta)


@dataclass(frozen=True)
class UnsavedRule(UpdateRule):
    """Stands for a user's rule in a loaded fit, whose tables need no code."""

    description: str

    def parameters(self) -> dict[str, Parameter]:
        return {}

    def update(self, q: Values, chosen: Values, reward: Float[Array, " *fits"], theta: Theta) -> Values:
        raise InputError(f"this fit used the rule {self.description.split()[0]}: load it with load(path, rule=...)")

    def identity(self) -> str:
        return self.description
