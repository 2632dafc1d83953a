"""One source's table, and the file access that every format shares."""

import bz2
import gzip
import io
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import IO

import pandas as pd

from dynairl.data import limits
from dynairl.data.layout import Layout
from dynairl.errors import InputError

HEADER_SEARCH_LINES = 200
_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Sheet:
    """One source's table.

    `place` describes where a row stands in the source, given its index label. `above` holds the rows before the
    header, and `notes` counts what the format's reader decided.
    """

    name: str
    frame: pd.DataFrame
    place: Callable[[int], str] = field(default=lambda index: f"row {index}")
    delimiter: str = ""
    above: Sequence[list[str]] = ()
    notes: Mapping[str, int] = field(default_factory=dict)
    has_body_parts: bool = False


def import_optional_module(name: str, path: Path) -> ModuleType:
    """Import a package of the extra `nwb`, which reading `path` needs."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"reading {path} needs {name.split('.')[0]}: install dynairl with the extra 'nwb'") from None


def get_file_name(path: str) -> str:
    """A path's last component as valid Unicode, with any undecodable byte escaped."""
    return os.fsencode(Path(path).name).decode("utf-8", "backslashreplace")


def _open_zip_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        # macOS adds a metadata file beside each file that it compresses.
        members = [member for member in members if not member.filename.startswith("__MACOSX/")]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files, but a zip archive must hold one table: unpack it")
        return archive.open(members[0])


DECOMPRESSORS: dict[str, Callable[[Path], IO[bytes] | io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip_member,
}


def read_bytes(path: Path) -> bytes:
    """A file's content, decompressed if its suffix is one of `DECOMPRESSORS`."""
    try:
        limits.check_bytes(path.stat().st_size, path)
        if path.suffix.lower() not in DECOMPRESSORS:
            return path.read_bytes()
        content = io.BytesIO()
        with DECOMPRESSORS[path.suffix.lower()](path) as stream:
            for chunk in iter(lambda: stream.read(_CHUNK_BYTES), b""):
                limits.check_bytes(content.tell() + len(chunk), path)
                content.write(chunk)
        return content.getvalue()
    # zipfile raises RuntimeError for an encrypted member.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def find_header(path: Path, layout: Layout, candidate_rows: Iterable[Sequence[object]]) -> tuple[int, list[str]]:
    """The index and the cells of the first candidate row that names the columns that `layout` needs."""
    closest_row: list[str] = []
    for index, row in enumerate(candidate_rows):
        cells = [str(cell) for cell in row]
        if layout.fits(cells):
            return index, cells
        if layout.likeness(cells) > layout.likeness(closest_row):
            closest_row = cells
    raise InputError(layout.complaint(str(path), closest_row) if closest_row else f"{path} is empty")
