"""Write tables as files in which users' text stays text."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from dynairl.api.file_ownership import check_not_input, check_writable
from dynairl.data.sheet import DECOMPRESSORS
from dynairl.errors import InputError

Writer = Callable[[Path], object]
# Spreadsheets run a cell that starts like this, unless it is a plain number.
_FORMULA = re.compile(r"(?![-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)[=+\-@\t\r]")
# Suffixes that promise a format which is not written.
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsm", ".ods", ".nwb", ".zarr", ".h5", ".hdf5", ".slp", ".npz", ".parquet", ".zst")
_MAX_WORKSHEET_ROWS = 1_048_575


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    escaped = frame.copy(deep=False)
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        codes, labels = pd.factorize(frame[name])
        escaped[name] = np.array([*map(_escape_formula, labels), ""], object)[codes]
    return escaped.rename(columns=_escape_formula)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write UTF-8 at full precision, with an apostrophe before text that a spreadsheet would run."""
    delimiter = "\t" if ".tsv" in path.suffixes else ","
    _escape_formulas(frame).to_csv(path, sep=delimiter, index=False, lineterminator="\n")


def create_csv_writers(tables: Mapping[str, pd.DataFrame | None]) -> dict[str, Writer]:
    return {f"{name}.csv": partial(write_csv, table) for name, table in tables.items() if table is not None}


def check_table_path(path: Path, overwrite: bool, input_paths: Iterable[Path]) -> None:
    """Refuse a path for one table that is taken, is an input, or names a format that is not written."""
    check_writable(path.parent)
    check_not_input(path, input_paths)
    if path.is_dir() or (os.path.lexists(path) and not overwrite):
        raise InputError(f"{path} exists: choose another file" + ("" if path.is_dir() else ", or pass --overwrite"))
    suffixes = [suffix.lower() for suffix in path.suffixes]
    is_packed_workbook = ".xlsx" in suffixes[-2:-1] and suffixes[-1] in DECOMPRESSORS
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES or ".tar" in suffixes or is_packed_workbook:
        raise InputError(f"cannot write {path}: name a .csv, .tsv or .xlsx file, or one of {', '.join(DECOMPRESSORS)}")


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write one table in the format that its suffix names, whole or not at all."""
    is_workbook = path.suffix.lower() == ".xlsx"
    if is_workbook and len(frame) > _MAX_WORKSHEET_ROWS:
        raise InputError(f"{path} would have {len(frame):,} rows, and a worksheet holds {_MAX_WORKSHEET_ROWS:,}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging_directory:
        staged_path = Path(staging_directory, path.name)
        if is_workbook:
            with staged_path.open("wb") as stream:
                _escape_formulas(frame).to_excel(stream, index=False, engine="openpyxl")
        else:
            write_csv(frame, staged_path)
        staged_path.replace(path)
