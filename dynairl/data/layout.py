"""Which columns a reader needs, and how a file's headers map onto them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from dynairl.data.column_roles import ColumnRole, classify_column
from dynairl.errors import InputError, check_choice

_IDS = frozenset({"subject", "session", "split", "trial"})
_ALIASES = {
    "subject": ("animal", "mouse", "subj_idx", "subject_id", "animal_id", "mouse_id"),
    "session": ("bout", "recording", "session_id"),
}
_ALIAS_ROLES = {"subject": ColumnRole.SUBJECT, "session": ColumnRole.SESSION}


def plain_name(header: object) -> str:
    """A header without its letter case, stray spaces, and the comment mark that `numpy.savetxt` writes."""
    return re.sub(r"\s+", "_", str(header).strip().strip("\ufeff").removeprefix("# ").casefold())


def _among(name: str, names: list[str]) -> bool:
    """A needed name that ends in * is met by any that starts with the rest."""
    return any(each.startswith(name[:-1]) for each in names) if name.endswith("*") else name in names


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Column names as a table has them, from a list or from comma-separated text."""
    return tuple(map(plain_name, filter(None, names.split(",") if isinstance(names, str) else names)))


@dataclass(frozen=True)
class Layout:
    """A table fits if it has every column of one of `needs`. `labels` are read as text, the rest as numbers."""

    needs: tuple[tuple[str, ...], ...]
    labels: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)
    # Columns whose empty cell is an observation that was missed, so that a row of only those is not a blank line.
    may_be_empty: frozenset[str] = frozenset()
    # Headers that mark no subject, session or stimulus set.
    ignored: frozenset[str] = frozenset()
    has_subjects: bool = True

    @property
    def text(self) -> frozenset[str]:
        return self.labels | {"subject", "session", "split"}

    @property
    def required_names(self) -> set[str]:
        return {name.rstrip("*") for names in self.needs for name in names}

    @property
    def known(self) -> set[str]:
        return self.required_names | self.labels | _IDS | self.optional

    def declaring(self, columns: Mapping[str, str] | None, ignore_columns: str | Sequence[str] | None = None) -> Self:
        """This layout, with the user's own headers standing for some of its names, and others ignored."""
        declared = {plain_name(name): plain_name(header) for name, header in (columns or {}).items()}
        for name in declared:
            check_choice("the NAME of --column NAME=HEADER", name, sorted(self.known))
        ignored = frozenset(as_names(ignore_columns or ()))
        conflicting = sorted(ignored.intersection(declared.values()))
        if conflicting:
            raise InputError(f"column {conflicting[0]!r} is named by both --column and --ignore-columns")
        return replace(self, declared=declared, ignored=ignored)

    def _list_aliases(self, name: str, headers: list[str]) -> list[str]:
        """The headers that can stand for `name`, in order of priority."""
        aliases = list({**_ALIASES, **self.aliases}[name])
        if name in _ALIAS_ROLES:
            aliases += [header for header in headers if classify_column(header) is _ALIAS_ROLES[name]]
        reserved = self.ignored | self.known
        return [alias for alias in aliases if alias in headers and alias not in reserved]

    def names(self, header: Sequence[object]) -> list[str]:
        """The name of each column. A known name that is ignored, or declared for another column, gets a prefix."""
        renamed = {source: name for name, source in self.declared.items()}
        shadowed = self.declared.keys() | (self.ignored & self.known)
        names = [renamed.get(cell, f"_{cell}" if cell in shadowed else cell) for cell in map(plain_name, header)]
        for name in (*(_ALIASES if self.has_subjects else ()), *self.aliases):
            if name in names or name in self.declared:
                continue
            aliases = self._list_aliases(name, names)
            if aliases:
                names[names.index(aliases[0])] = name
        return names

    def _missing(self, header: Sequence[object]) -> list[str]:
        names = self.names(header)
        lacking = min(([name.rstrip("*") for name in need if not _among(name, names)] for need in self.needs), key=len)
        return list(dict.fromkeys(lacking + [name for name in self.declared if name not in names]))

    def fits(self, header: Sequence[object]) -> bool:
        return not self._missing(header)

    def likeness(self, row: Sequence[str]) -> tuple[int, int]:
        """How much a row looks like the header, to quote the right one in a complaint."""
        return len(self.known.intersection(self.names(row))), sum(bool(cell.strip()) for cell in row)

    def complaint(self, source: str, header: Sequence[object]) -> str:
        name = self._missing(header)[0]
        if name in self.declared.values():
            return f"{source} has no {name} left: --column gave that column another name"
        if name in self.ignored:
            return f"{source} needs its column {name!r}: remove it from --ignore-columns"
        found = ", ".join(repr(str(cell)[:40]) for cell in header[:20])
        advice = "" if name in self.declared else f". If one of those holds it, say so with --column {name}=HEADER"
        return f"{source} has no column {self.declared.get(name, name)!r}; it has {found}{advice}"
