"""Read the table in an Excel or OpenDocument workbook."""

import io
import zipfile
from pathlib import Path

import pandas as pd

from dynairl.data import limits
from dynairl.data.layout import Layout
from dynairl.data.sheet import HEADER_SEARCH_LINES, Sheet, find_header, read_bytes
from dynairl.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def _read_worksheets(path: Path) -> dict[str, list[list[object]]]:
    """Each worksheet's rows. An error cell becomes its text, such as `#REF!`, as it would in a CSV file."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    content = io.BytesIO(read_bytes(path))
    worksheets: dict[str, list[list[object]]] = {}
    try:
        if zipfile.is_zipfile(content):
            limits.check_bytes(sum(member.file_size for member in zipfile.ZipFile(content).infolist()), path)
        content.seek(0)
        workbook = CalamineWorkbook.from_filelike(content)
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False, preserve_errors=True)
            worksheets[name] = [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in rows]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    return worksheets


def read_workbook(path: Path, layout: Layout) -> Sheet:
    """The one table in a workbook that has the columns that `layout` needs."""
    worksheets = _read_worksheets(path)
    candidates = [
        (name, row_index, row)
        for name, rows in worksheets.items()
        for row_index, row in enumerate(rows[:HEADER_SEARCH_LINES])
    ]
    matching_names = sorted({name for name, _, row in candidates if layout.fits(row)})
    if len(matching_names) > 1:
        raise InputError(f"{path} has a table on several sheets ({', '.join(matching_names)}): save each as a file")
    candidate_index, header = find_header(path, layout, (row for _, _, row in candidates))
    name, header_index, _ = candidates[candidate_index]
    body = pd.DataFrame(worksheets[name], dtype=object).iloc[header_index + 1 :]
    return Sheet(str(path), body.set_axis(header, axis=1), lambda row: f"sheet {name!r}, row {row + 1}")
