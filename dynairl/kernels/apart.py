"""An array whose first few, short axes are taken apart, so that a GPU can keep it in registers.

XLA fuses a chain of elementwise operations into one kernel, but not across a slice or a broadcast along such an axis.
Each of those then costs a launch and a trip through memory.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


@jax.tree_util.register_pytree_node_class
class Apart:
    """Indexes and broadcasts like the array, along the axes taken apart. A plain array stands for one cell."""

    def __init__(self, cells: list[Any], shape: tuple[int, ...]) -> None:
        self.cells, self.shape = cells, shape

    def tree_flatten(self) -> tuple[list[Any], tuple[int, ...]]:
        return self.cells, self.shape

    @classmethod
    def tree_unflatten(cls, shape: tuple[int, ...], cells: Any) -> "Apart":
        return cls(list(cells), shape)

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self.cells)).reshape(self.shape)

    def _at(self, places: np.ndarray) -> Any:
        return Apart([self.cells[place] for place in places.flat], places.shape) if places.ndim else self.cells[places]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        return self._at(self.places[index])

    def swapaxes(self, first: int, second: int) -> "Apart":
        return self._at(self.places.swapaxes(first, second))

    def __add__(self, other: Any) -> Any:
        return cellwise(operator.add, self, other)

    def __mul__(self, other: Any) -> Any:
        return cellwise(operator.mul, self, other)

    def __truediv__(self, other: Any) -> Any:
        return cellwise(operator.truediv, self, other)

    def __gt__(self, other: Any) -> Any:
        return cellwise(operator.gt, self, other)


def cellwise(function: Callable[..., Array], *arguments: Any) -> Any:
    """Apply an elementwise function to arrays, any of which may be apart."""
    if not any(isinstance(each, Apart) for each in arguments):
        return function(*arguments)
    parts = [each if isinstance(each, Apart) else Apart([each], ()) for each in arguments]
    places = np.broadcast_arrays(*(part.places for part in parts))
    spread = [[part.cells[place] for place in own.flat] for part, own in zip(parts, places, strict=True)]
    return Apart(list(map(function, *spread)), places[0].shape)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return cellwise(jnp.where, condition, if_true, if_false)


def apart(array: Array, axes: int) -> Apart:
    """`array` with its first `axes` axes taken apart."""
    return Apart([array[index] for index in np.ndindex(array.shape[:axes])], array.shape[:axes])


def together(array: Apart | Array) -> Array:
    """The plain array, whether or not it was apart."""
    if not isinstance(array, Apart):
        return array
    return jnp.stack(array.cells).reshape(*array.shape, *array.cells[0].shape)
