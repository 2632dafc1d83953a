"""Tell users' functions apart by what they compute."""

import hashlib
from collections.abc import Callable
from typing import Any

import jax


def code_digest(function: Callable[..., Any], *arguments: Any) -> str:
    """A hash of `function` as JAX traces it now, which takes in every helper and constant that it reaches."""
    with jax.enable_x64(True):
        # A new function each time, or JAX would answer from its cache.
        traced = jax.jit(lambda *given: function(*given)).trace(*arguments)
        return hashlib.sha256(traced.lower(lowering_platforms=("cpu",)).as_text().encode()).hexdigest()[:32]
