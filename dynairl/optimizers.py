"""Run any optax optimiser on many fits side by side. optax is imported only when one is used."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from dynairl.errors import InputError
from dynairl.tracing import code_digest

# The name of an optimiser in optax, a function from a learning rate to one, or one that is ready made.
Optimizer = Any
LEARNING_RATE = 0.1
_UNSAVED = "custom: "


def _factory(optimizer: Optimizer) -> Callable[[Any], Any]:
    import optax

    if not isinstance(optimizer, str):
        return optimizer if callable(optimizer) else lambda _: optimizer
    if optimizer == "lbfgs":  # Its line search sets the step.
        return lambda _: optax.lbfgs()
    found = getattr(optax, optimizer, None)
    if not inspect.isfunction(found) or next(iter(inspect.signature(found).parameters), "") != "learning_rate":
        raise InputError(f"optimizer must name one in optax, such as adam, sgd or lbfgs, not {optimizer!r}")
    return found


def check_optimizer(optimizer: Optimizer) -> None:
    if optimizer is not None and not (isinstance(optimizer, str) and optimizer.startswith(_UNSAVED)):
        try:
            _factory(optimizer)(0.1).init(np.zeros(1, np.float32))
        except InputError:
            raise
        except (TypeError, AttributeError, ValueError) as error:
            raise InputError(f"cannot use optimizer {optimizer!r}: {error}") from None


def optimizer_code(optimizer: Optimizer) -> str:
    """The digest of one step of a user's own optimiser, and nothing for a name."""

    def step(point: Array, learning_rate: Array) -> tuple[PyTree, PyTree, Array]:
        return ascend(jnp.sum, point, _factory(optimizer)(0.1).init(point), optimizer, learning_rate)

    return "" if isinstance(optimizer, str | None) else code_digest(step, np.zeros(2), np.float64(0.1))


def optimizer_record(optimizer: Optimizer) -> str | None:
    """What is saved of an optimiser: its name, or that it was the user's own."""
    return optimizer if isinstance(optimizer, str | None) else _UNSAVED + type(optimizer).__name__


def check_learning_rate(optimizer: Optimizer, learning_rate: float) -> None:
    """Refuse a learning rate other than the default that `optimizer` would ignore."""
    if learning_rate == LEARNING_RATE:
        return
    if optimizer is None:
        raise InputError("--learning-rate needs --optimizer: the default search has none")
    if optimizer == "lbfgs" or not (isinstance(optimizer, str) or callable(optimizer)):
        raise InputError(
            "--learning-rate has no effect on lbfgs or on a ready-made optimiser, which set their own steps"
        )


def fresh_memory(optimizer: Optimizer, points: PyTree, learning_rate: float) -> PyTree:
    """The optimiser's first state for each of `points`, whose arrays end in the axis of fits."""
    return jax.vmap(_factory(optimizer)(learning_rate).init, -1, -1)(points)


def ascend(
    objective: Callable[[PyTree], Float[Array, ""]],
    point: PyTree,
    memory: PyTree,
    optimizer: Optimizer,
    learning_rate: Float[Array, ""] | float,
    scale: Float[Array, ""] | float = 1.0,
) -> tuple[PyTree, PyTree, Float[Array, ""]]:
    """One step of one fit, `scale` times as long as usual: the new point and memory, and the old objective."""
    import optax

    def loss(at: PyTree) -> Array:
        return -objective(at)

    value, gradient = jax.value_and_grad(loss)(point)
    transformation = optax.with_extra_args_support(_factory(optimizer)(learning_rate))
    update, updated = transformation.update(gradient, memory, point, value=value, grad=gradient, value_fn=loss)
    moved = jax.tree.map(lambda old, change: old + scale * change, point, update)
    return moved, jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), memory, updated), -value
