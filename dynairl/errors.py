"""The one error that users are meant to read, and checks that raise it."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A file or an option cannot be used. The message names it, quotes the bad value and gives the cause."""


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> None:
    """Require a finite number from `low` to `high`. A round bracket in `ends` leaves that end out."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(number := float(value)):
        above = number > low or (ends[0] == "[" and number == low)
        below = number < high or (ends[1] == "]" and number == high)
        if above and below:
            return
    limits = [f"{'at least' if ends[0] == '[' else 'above'} {low:g}"] if low > -math.inf else []
    limits += [f"{'at most' if ends[1] == ']' else 'below'} {high:g}"] if high < math.inf else []
    raise InputError(f"{name} must be a finite number {' and '.join(limits)}".rstrip() + f", not {value!r}")


def check_count(name: str, value: Any, low: int, high: int) -> None:
    """Require a whole number from `low` to `high`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of `choices`."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices)) or '(nothing)'}, not {value!r}")


def finite_array(name: str, value: Any) -> Any:
    """A copy of `value` as an array of finite numbers."""
    import numpy as np  # Not at the top, so that `dynairl --help` need not wait for it.

    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must hold only finite numbers, not {value!r}")
    return array
