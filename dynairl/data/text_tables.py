"""Read the table in a delimited text file."""

import csv
import io
import os
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dynairl.data import limits
from dynairl.data.cells import create_labels
from dynairl.data.column_roles import ColumnRole, classify_column
from dynairl.data.layout import Layout
from dynairl.data.sheet import HEADER_SEARCH_LINES, Sheet, find_header, read_bytes
from dynairl.errors import InputError

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**22
_MAX_THREADS = 4
_SAMPLED_ROW_COUNT = 1000
_LABEL_ROLES = (ColumnRole.SUBJECT, ColumnRole.SESSION, ColumnRole.DATE, ColumnRole.IDENTIFIER)
# Text that a number would not reproduce: it has a letter, a leading zero or a trailing decimal zero.
_NON_CANONICAL_NUMBER = re.compile(r"[^-+.,\deE\s]|^0\d|\.\d+0$")


def _read_as_utf8(path: Path) -> bytes:
    """A text file's content in UTF-8, with no byte-order mark."""
    content = read_bytes(path)
    head = content[:_HEAD_BYTES]
    if 2 * head.count(b"\n") * len(content) > limits.ROWS * len(head):
        limits.check_rows(content.count(b"\n") - HEADER_SEARCH_LINES, str(path))
    if content.isascii():
        return content
    from bs4 import UnicodeDammit  # Imported here because it takes 0.1 s, and ASCII needs no decoding.

    return (UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or "").encode()


def _iterate_lines(content: bytes) -> Iterator[str]:
    """Lines with their own line endings, so that their lengths add up to byte offsets."""
    stream = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    return iter(lambda: stream.readline(limits.LINE_LENGTH), "")


def _split_line(line: str, delimiter: str) -> list[str]:
    line = line.rstrip().removeprefix("# ") if delimiter == " " else line[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


@dataclass(frozen=True)
class _TextTable:
    """A file's content, of which the rows begin at byte `body_offset`, after line `header_line_number`."""

    path: Path
    content: bytes
    header: list[str]
    delimiter: str
    header_line_number: int
    body_offset: int

    def iterate_records(self, keep_blank_lines: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row's last line number and its cells. This is slow, and is used for samples and error messages."""
        lines = islice(_iterate_lines(self.content), self.header_line_number, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        for cells in reader:
            if keep_blank_lines or len(cells) > 1 or "".join(cells).strip():
                yield self.header_line_number + reader.line_num, cells


def _locate_table(path: Path, layout: Layout) -> _TextTable:
    content = _read_as_utf8(path)
    lines = list(islice(_iterate_lines(content), HEADER_SEARCH_LINES))
    candidates = [(line_index, delimiter) for line_index in range(len(lines)) for delimiter in _DELIMITERS]
    # Spaces come last, since a title can hold the needed names as words.
    candidates += [(index, " ") for index, line in enumerate(lines) if not set(_DELIMITERS).intersection(line)]
    rows = (_split_line(lines[line_index], delimiter) for line_index, delimiter in candidates)
    candidate_index, header = find_header(path, layout, rows)
    line_index, delimiter = candidates[candidate_index]
    body_offset = len("".join(lines[: line_index + 1]).encode())
    return _TextTable(path, content, header, delimiter, line_index + 1, body_offset)


def _find_text_columns(table: _TextTable, layout: Layout) -> list[int]:
    """The indices of the columns to read as labels: those named so, and those whose first rows repeat some text."""
    sample = [cells for _, cells in islice(table.iterate_records(), _SAMPLED_ROW_COUNT)]
    text_columns = []
    for index, name in enumerate(layout.names(table.header)):
        labels = {cells[index].strip() for cells in sample if index < len(cells)}
        has_text = any(_NON_CANONICAL_NUMBER.search(label) for label in labels)
        is_label = name in layout.text or classify_column(name) in _LABEL_ROLES
        is_repeated = 2 * len(labels) <= len(sample) or len(sample) < _SAMPLED_ROW_COUNT
        if name in layout.text or (has_text and name == "trial") or (is_repeated and (is_label or has_text)):
            text_columns.append(index)
    return text_columns


def _has_missing_rows_as_blank_lines(table: _TextTable) -> bool:
    """In a table of one column an empty cell is a blank line, unless the whole file is double-spaced."""
    if len(table.header) > 1:
        return False
    sample = [cells for _, cells in islice(table.iterate_records(keep_blank_lines=True), _SAMPLED_ROW_COUNT)]
    return any(sample[::2])


def _split_body(table: _TextTable, stop: int) -> list[memoryview]:
    """The rows up to byte `stop`, in chunks of whole lines that end outside any quoted cell."""
    chunks = []
    start = table.body_offset
    while start < stop or not chunks:
        end = table.content.find(b"\n", start + _CHUNK_BYTES, stop) + 1 or stop
        if table.content.find(b'"', start, end) >= 0 and table.content.count(b'"', start, end) % 2:
            end = stop
        chunks.append(memoryview(table.content)[start:end])
        start = end
    return chunks


def _join_labels(columns: list[pd.Categorical]) -> pd.Categorical:
    """The chunks of a text column, without their guard rows."""
    codes_by_label: dict[str, int] = {}
    code_maps = []
    for column in columns:
        labels: list[str | None] = column.categories.tolist()
        if not np.any(column.codes[1:] == column.codes[0]):
            labels[column.codes[0]] = None
        code_map = [-1 if label is None else codes_by_label.setdefault(label, len(codes_by_label)) for label in labels]
        code_maps.append([*code_map, -1])
    dtype = np.min_scalar_type(-len(codes_by_label) - 2)
    pairs = zip(code_maps, columns, strict=True)
    codes = np.concatenate([np.array(code_map, dtype).take(column.codes[1:]) for code_map, column in pairs])
    return create_labels(codes, list(codes_by_label))


def _parse_body(table: _TextTable, text_columns: list[int], keep_blank_lines: bool) -> pd.DataFrame:
    column_indices = range(len(table.header))
    # pandas 3.1 converts a categorical column of numbers, so that 3.10 equals 3.1. One row of text prevents that.
    guard_row = table.delimiter.join("x" if index in text_columns else "0" for index in column_indices) + "\n"

    def parse_chunk(chunk: memoryview) -> dict[int, Any]:
        frame = pd.read_csv(
            io.BytesIO(guard_row.encode() + chunk),
            sep=table.delimiter,
            names=column_indices,
            index_col=False,
            dtype=dict.fromkeys(text_columns, "category"),
            keep_default_na=False,
            na_values=[""],
            skipinitialspace=True,
            skip_blank_lines=not keep_blank_lines,
            low_memory=False,
        )
        return {index: frame[index].array for index in column_indices}

    chunks = _split_body(table, len(table.content.rstrip() if keep_blank_lines else table.content))
    # The parser releases the interpreter's lock.
    with (
        warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
        ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), "dynairl-reader") as pool,
    ):
        parsed_chunks = list(pool.map(parse_chunk, chunks))
    columns: dict[int, object] = {}
    for index in column_indices:
        parts = [chunk.pop(index) for chunk in parsed_chunks]
        columns[index] = _join_labels(parts) if index in text_columns else np.concatenate([part[1:] for part in parts])
    return pd.DataFrame(columns, copy=False)


def _check_cell_counts(table: _TextTable) -> None:
    for line_number, cells in table.iterate_records():
        if len(cells) > len(table.header):
            raise InputError(
                f"{table.path}, line {line_number}: {table.delimiter.join(cells)!r} has {len(cells)} cells, but the "
                f"header has {len(table.header)}"
            )


def _check_quotes(table: _TextTable, row_count: int) -> None:
    """Refuse a quoted cell that spans lines which are themselves rows, as two stray quotes cause."""
    if b'"' not in table.content:
        return
    line_count = max(table.content.count(ending, table.body_offset) for ending in (b"\n", b"\r"))
    if line_count + (not table.content.endswith((b"\n", b"\r"))) <= row_count:
        return
    for line_number, cells in table.iterate_records():
        for cell in cells:
            enclosed_lines = cell.splitlines()
            delimiter_counts = [line.count(table.delimiter) for line in enclosed_lines]
            # What stray quotes enclose is whole rows, less the cells before the first quote and after the second.
            expected_count = (len(enclosed_lines) - 1) * (len(table.header) - 1)
            if len(enclosed_lines) > 1 and (sum(delimiter_counts) == expected_count or _holds_row(table, cell)):
                raise InputError(
                    f"{table.path}, line {line_number - len(enclosed_lines) + 1}: a quote opens in "
                    f"{enclosed_lines[0][:40]!r} and encloses the rows up to line {line_number}: remove it, or close it"
                )


def _holds_row(table: _TextTable, cell: str) -> bool:
    """Whether a line of a cell, other than its first and last, has as many cells as the header."""
    return any(line.count(table.delimiter) == len(table.header) - 1 for line in cell.splitlines()[1:-1])


def read_text_table(path: Path, layout: Layout) -> Sheet:
    """The table in a text file, from the first row that names the columns that `layout` needs."""
    try:
        table = _locate_table(path, layout)
        keep_blank_lines = _has_missing_rows_as_blank_lines(table)
        try:
            frame = _parse_body(table, _find_text_columns(table, layout), keep_blank_lines)
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            if "out of memory" in str(error):
                raise MemoryError from None
            _check_cell_counts(table)
            cause = "a quote is never closed" if "EOF inside string" in str(error) else str(error)
            raise InputError(f"cannot read {path}: {cause}") from None
        _check_quotes(table, len(frame))
        title_lines = islice(_iterate_lines(table.content), table.header_line_number - 1)
        title_rows = list(csv.reader(title_lines, delimiter=table.delimiter))
    except csv.Error as error:
        raise InputError(f"{path} is not a text table: {error}") from None

    def describe_row(row: int) -> str:
        line_number, _ = next(islice(table.iterate_records(keep_blank_lines), row, None), ("?", None))
        return f"line {line_number}"

    return Sheet(str(path), frame.set_axis(table.header, axis=1), describe_row, table.delimiter, title_rows)
