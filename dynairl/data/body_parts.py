"""Choose one of the parts that a tracking file holds."""

from collections.abc import Sequence
from pathlib import Path

from dynairl.errors import InputError


def choose_body_part(path: Path, parts: Sequence[str], requested: str | None, defaults: Sequence[str] = ()) -> str:
    """The part that `requested` names, in full or by its last components; by default, the only one of `defaults`."""
    if not parts:
        raise InputError(f"{path} holds no tracked positions")
    if requested is None:
        matches = list(defaults or parts)
    else:
        name = requested.casefold()
        matches = [part for part in parts if part.casefold() == name]
        matches = matches or [part for part in parts if part.casefold().endswith(f"/{name}")]
        matches = matches or [part for part in parts if part.casefold().startswith(f"{name}/")]
    if len(matches) != 1:
        count = "several parts" if matches else "no part"
        description = count if requested is None else f"{count} named {requested!r}"
        raise InputError(f"{path} tracks {description}: give --body-part as one of {', '.join(parts)}")
    return matches[0]
