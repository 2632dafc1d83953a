"""Turn the text of options into values."""

import argparse
import json
import re
from collections.abc import Callable
from typing import Any


def _explained(convert: Callable[[str], Any], expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            return convert(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None

    return parse


def _pair(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name.strip(), value.strip()


def _value(text: str) -> Any:
    try:
        return float(text) if not text.isdigit() else int(text)
    except ValueError:
        return json.loads(text) if text.startswith("[") else text


def _shard(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    return index, count


def _bounds(text: str) -> tuple[str, tuple[float, float]]:
    name, ends = _pair(text)
    low, high = map(float, re.split("[:,]", ends))
    return name, (low, high)


number = _explained(float, "a number")
count = _explained(int, "a whole number")
numbers = _explained(lambda text: list(map(float, text.split(","))), "a number, or a comma-separated list of them")
counts = _explained(lambda text: list(map(int, text.split(","))), "a whole number, or a comma-separated list of them")
names = _explained(lambda text: [part.strip() for part in text.split(",")], "a list of names")
renaming = _explained(_pair, "of the form NAME=HEADER")
assignment = _explained(lambda text: (_pair(text)[0], _value(_pair(text)[1])), "of the form NAME=VALUE")
coding = _explained(lambda text: [_pair(part) for part in text.split(",")], "of the form left=0,right=1,none=2")
bounds = _explained(_bounds, "of the form NAME=LOW:HIGH")
shard = _explained(_shard, "of the form I/N")
walls = _explained(
    lambda text: [tuple(map(int, part.split("-"))) for part in text.split(",")], "a list such as 6,7,12-13"
)
pixels = _explained(
    lambda text: [list(map(float, re.split("[,=]", part))) for part in text.split(";")],
    "of the form 120,80=0,0;620,580=14,14",
)
box = _explained(lambda text: tuple(map(float, text.split(","))), "of the form LEFT,TOP,RIGHT,BOTTOM")
