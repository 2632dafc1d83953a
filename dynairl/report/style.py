"""The look of every figure, and a fixed layout that costs no second drawing pass."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#F0E442", "#444444")
GREY, PALE, INK = "#8a8a8a", "#dcdcdc", "#222222"
_WIDTH = 10.0
# Inches around each panel: left, right, above and below.
_MARGINS = 0.76, 0.16, 0.34, 0.52


def colour(index: int) -> str:
    return _PALETTE[index % len(_PALETTE)]


def styled() -> AbstractContextManager[Any]:
    """Settings for making and for drawing figures. Users' labels are never read as mathematics."""
    settings: Any = {
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.titley": 1.0,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": INK,
        "axes.linewidth": 0.7,
        "axes.formatter.useoffset": False,
        "lines.linewidth": 1.3,
        "lines.markersize": 4,
        "legend.frameon": False,
        "legend.fontsize": 8,
        "legend.handlelength": 1.2,
        "svg.fonttype": "none",
        "svg.hashsalt": "dynairl",
        "text.parse_math": False,
    }
    return matplotlib.rc_context(settings)


def panels(figure: Figure, rows: Sequence[tuple[float, Sequence[float]]], footer: float = 0.0) -> list[Axes]:
    """Size `figure` and add its axes, row by row. A row is its height in inches and its panels' shares of the width."""
    (left, right, above, below), found = _MARGINS, []
    top = height = footer + sum(inches + above + below for inches, _ in rows)
    figure.set_size_inches(_WIDTH, height)
    for inches, shares in rows:
        top, x = top - above - inches - below, 0.0
        for share in shares:
            box = x + left / _WIDTH, (top + below) / height, share - (left + right) / _WIDTH, inches / height
            found.append(axes := figure.add_axes(box))
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            x += share
    return found


def wrapped(count: int, height: float, per_row: int = 4) -> list[tuple[float, list[float]]]:
    """Rows for `count` panels of equal size."""
    return [(height, [1 / per_row] * min(per_row, count - first)) for first in range(0, count, per_row)]


def short(label: object, length: int = 14) -> str:
    """A user's label, cut to fit a tick."""
    text = "".join(character if character.isprintable() else " " for character in str(label))
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-(length // 2) + 1 :]}"


def label_units(ax: Axes, labels: Sequence[object]) -> None:
    """Name the units along the x axis, where they are few enough to read."""
    characters = sum(len(short(label, 8)) + 1 for label in labels) / ax.get_position().width
    if characters < 160:
        ax.set_xticks(range(len(labels)), [short(label, 8) for label in labels], size=8 if characters < 130 else 6.5)
    else:
        ax.set_xlabel("row of the summary", loc="right", labelpad=1, size=8)
    ax.set_xlim(-0.6, len(labels) - 0.4)
