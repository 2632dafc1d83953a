"""Join files, data frames, mappings and pynapple objects into one `Table`."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from dynairl.data import limits
from dynairl.data.cells import as_text, create_labels, get_natural_sort_key, select_labelled_rows
from dynairl.data.layout import Layout, plain_name
from dynairl.data.sheet import DECOMPRESSORS, Sheet, get_file_name
from dynairl.data.table import EPOCH_COLUMN, Table, get_column
from dynairl.data.text_tables import read_text_table
from dynairl.data.workbooks import WORKBOOK_SUFFIXES, read_workbook
from dynairl.errors import InputError, check_choice

Source = str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]
Sources = Source | Sequence[Source]
FileReader = Callable[[Path, Layout], Sheet]


def read_sheet(path: Path, layout: Layout) -> Sheet:
    """The table in a text file or a workbook."""
    return read_workbook(path, layout) if path.suffix.lower() in WORKBOOK_SUFFIXES else read_text_table(path, layout)


def _expand_wildcards(sources: Sources) -> list[Any]:
    """Windows shells pass a pattern such as `*.csv` to the program unexpanded."""
    expanded: list[Any] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        matches = []
        if isinstance(source, str | os.PathLike) and not os.path.lexists(source):
            matches = sorted(glob.glob(os.fspath(source)), key=get_natural_sort_key)
        expanded += matches or [source]
    return expanded


def _convert_pynapple(source: Any, layout: Layout) -> Any:
    """A pynapple series or frame, or a group or mapping of time stamps by event, as a frame; anything else as it is."""
    if hasattr(source, "as_dataframe"):
        frame = source.as_dataframe().rename_axis("time").reset_index()
    elif hasattr(source, "as_series") and hasattr(source, "d"):
        frame = source.as_series().rename(layout.needs[0][0].rstrip("*")).rename_axis("time").reset_index()
    elif isinstance(source, Mapping) and source and all(hasattr(each, "t") for each in source.values()):
        names = getattr(source, "metadata", {}).get("event", {key: key for key in source})
        parts = [pd.DataFrame({"time": source[key].t, "event": names[key]}) for key in source]
        frame = pd.concat(parts).sort_values("time", kind="stable")
    elif hasattr(source, "time_support"):
        raise ValueError("it does not name its event, so pass a mapping such as {'lick': time_stamps}")
    else:
        return source
    members: Any = source.values() if isinstance(source, Mapping) and not hasattr(source, "time_support") else [source]
    # Nothing was observed between the intervals of a time support.
    epoch_starts = [each.time_support.start[1:] for each in members if hasattr(each, "time_support")]
    epoch_starts = np.unique(np.concatenate([[], *epoch_starts]))
    if len(epoch_starts):
        frame[EPOCH_COLUMN] = np.searchsorted(epoch_starts, frame["time"], side="right")
    return frame


def _read_from_memory(source: Any, layout: Layout) -> Sheet:
    try:
        source = _convert_pynapple(source, layout)
        frame = pd.DataFrame(source if isinstance(source, pd.DataFrame) else dict(source))
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot read a {type(source).__name__} as a table: {error}") from None
    index_names = [level for level in frame.index.names if level is not None and level not in frame]
    return Sheet("the table", (frame.reset_index(index_names) if index_names else frame).reset_index(drop=True))


def _drop_filler_rows(sheet: Sheet, header: list[object], layout: Layout, notes: Counter[str]) -> Sheet:
    """Drop a file's blank rows, and the headers that joining files leaves among the rows."""
    frame = sheet.frame
    is_blank = np.full(len(frame), not set(frame.columns) - {""} <= layout.may_be_empty)
    is_header = np.ones(len(frame), bool)
    for index, title in enumerate(header):
        if not (is_blank.any() or is_header.any()):
            break
        column = frame.iloc[:, index]
        if is_numeric_dtype(column):
            is_blank &= column.isna().to_numpy()
            is_header &= not plain_name(title)
        else:
            labels = as_text(column)
            is_blank &= labels == ""
            is_title = [plain_name(label) == plain_name(title) for label in labels.categories]
            is_header &= select_labelled_rows(labels, is_title)
    notes["blank rows skipped"] += int(np.count_nonzero(is_blank))
    notes["repeated header rows skipped"] += int(np.count_nonzero(is_header))
    is_filler = is_blank | is_header
    return replace(sheet, frame=frame[~is_filler]) if is_filler.any() else sheet


def _name_sheets(sheets: list[Sheet]) -> list[str]:
    """A distinct label for each sheet: the file's stem if those differ, else its path, else its index."""
    paths = [Path(sheet.name) for sheet in sheets]
    unpacked_paths = [path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path for path in paths]
    candidates = (
        [get_file_name(path.stem) for path in unpacked_paths],
        [os.fsencode(sheet.name).decode("utf-8", "backslashreplace") for sheet in sheets],
        [str(index) for index in range(len(sheets))],
    )
    return next(labels for labels in candidates if len(set(labels)) == len(sheets))


def _have_clashing_labels(sheets: list[Sheet], names: tuple[str, ...]) -> bool:
    """Whether some combination of labels in the columns `names` occurs in more than one sheet."""
    distinct_rows = []
    for sheet in sheets:
        labels = {name: as_text(get_column(sheet, name)) if name in sheet.frame else "" for name in names}
        distinct_rows.append(pd.DataFrame(labels, index=sheet.frame.index).drop_duplicates().astype(object))
    return bool(pd.concat(distinct_rows).duplicated().any())


def _label_sheets(sheets: list[Sheet], name: str) -> list[Sheet]:
    """Keep sources apart as subjects or sessions: each one's name is its label, or a prefix where labels clash."""
    has_clash = _have_clashing_labels(sheets, ("subject",) if name == "subject" else ("subject", "session"))
    labelled_sheets = []
    for sheet, sheet_label in zip(sheets, _name_sheets(sheets), strict=True):
        frame = sheet.frame
        if name not in frame:
            frame = frame.assign(**{name: sheet_label})
        elif has_clash:
            labels = as_text(get_column(sheet, name))
            prefixed = [label and f"{sheet_label}:{label}" for label in labels.categories]
            frame = frame.assign(**{name: create_labels(labels.codes, prefixed)})
        labelled_sheets.append(replace(sheet, frame=frame))
    return labelled_sheets


def read_table(sources: Sources, layout: Layout, files: str = "sessions", read_file: FileReader = read_sheet) -> Table:
    """Read and join the sources. Several become `files`: 'sessions' or 'subjects'."""
    check_choice("files", files, ("sessions", "subjects"))
    source_list = _expand_wildcards(sources)
    paths = tuple(Path(source).resolve() for source in source_list if isinstance(source, str | os.PathLike))
    if not source_list or len(set(paths)) < len(paths):
        raise InputError("a file was given twice" if source_list else "no file was given")
    sheets = []
    notes = Counter({"rows read": 0})
    headers: dict[str, str] = {}
    for source in source_list:
        is_file = isinstance(source, str | os.PathLike)
        sheet = read_file(Path(source), layout) if is_file else _read_from_memory(source, layout)
        header: list[object] = list(sheet.frame.columns)
        if not layout.fits(header):
            raise InputError(layout.complaint(sheet.name, header))
        sheet = replace(sheet, frame=sheet.frame.set_axis(layout.names(header), axis=1))
        if is_file:
            sheet = _drop_filler_rows(sheet, header, layout, notes)
        if not len(sheet.frame):
            raise InputError(f"{sheet.name} has a header but no rows")
        for title, name in zip(header, sheet.frame.columns, strict=True):
            headers.setdefault(name, plain_name(title))
            if name in layout.known and name != plain_name(title):
                notes[f"files whose column {str(title)!r} was read as {name}"] += 1
        notes.update(sheet.notes)
        notes["rows read"] += len(sheet.frame)
        limits.check_rows(notes["rows read"], sheet.name)
        sheets.append(sheet)
    if files == "subjects":
        sheets = _label_sheets(sheets, "subject")
    if len(sheets) > 1 or files == "subjects":
        sheets = _label_sheets(sheets, "session")
    return Table(tuple(sheets), dict(notes), layout, headers, paths)
