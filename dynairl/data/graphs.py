"""Distances along a maze's edges."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int


class Graph:
    """Locations joined by `moves`, each from its first location to its second."""

    def __init__(self, moves: Int[np.ndarray, "move 2"], size: int) -> None:
        from scipy.sparse import coo_array  # Not at the top, since most readers never need it.

        self.matrix = coo_array((np.ones(len(moves)), tuple(moves.T)), (size, size)).tocsr()

    def distances(self, sources: Any, limit: float = np.inf) -> Float[np.ndarray, "*source location"]:
        """How many moves lead from each source to every location; infinite past `limit`."""
        from scipy.sparse.csgraph import dijkstra

        return dijkstra(self.matrix, indices=sources, limit=limit)

    def parts(self) -> Int[np.ndarray, " location"]:
        """Equal for locations that moves join, in either direction. They count from 0."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.matrix, directed=False)[1]
