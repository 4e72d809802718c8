"""The sheets of Excel and OpenDocument workbooks, as the lines of a table of text."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from whatwhere._storage.memory import format_size
from whatwhere._utils.errors import InputError, first_line

SUFFIXES = (".xlsx", ".xls", ".ods", ".xlsm", ".xlsb")
DELIMITER = "\x1f"
"""ASCII's separator of fields, which no text file is tried with: it marks a table as a sheet."""
MAX_BYTES = 30 * 10**6

type CellRange = tuple[tuple[int, int], tuple[int, int]]
"""The row and column, from 0, of its first and of its last cell."""


def read_sheets(path: Path) -> dict[str, list[str]]:
    """The lines of each sheet that is not empty; a line's number is that of its row."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    size = path.stat().st_size
    if size > MAX_BYTES:
        raise InputError(
            f"{path} is {format_size(size)}, and workbooks, which can only be read whole, are "
            f"limited to {format_size(MAX_BYTES)}; save the sheet as .csv."
        )
    sheets = {}
    try:
        # From the open file, so that its kind is told by its content and not by its ending.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            for about in workbook.sheets_metadata:
                if about.typ != SheetTypeEnum.WorkSheet:
                    continue
                sheet, merged = _open_sheet(workbook, about.name)
                rows = _rows(sheet, merged)
                if sheet.start and any(map(any, rows)):
                    sheets[about.name] = ["\n"] * sheet.start[0] + _lines(_without_margin(rows))
    except (CalamineError, OSError) as error:
        raise InputError(f"{path} cannot be read as a workbook ({first_line(error)}).") from error
    return sheets


def _open_sheet(workbook: Any, name: str) -> tuple[Any, list[CellRange]]:
    """A sheet and its merged cells, which calamine cannot tell of an OpenDocument file."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _rows(sheet: Any, merged: list[CellRange]) -> list[list[str]]:
    """From the first filled row and column on. A cell merged over several rows is in each of them."""
    rows = [list(map(_as_text, row)) for row in sheet.to_python(preserve_errors=True)]
    for (top, left), (bottom, _) in merged if rows else ():
        first = top - sheet.start[0]
        column = left - sheet.start[1]
        if 0 <= first < len(rows) and 0 <= column < sheet.width and rows[first][column]:
            after = first + bottom - top + 1
            rows += [[""] * sheet.width for _ in range(after - len(rows))]
            for row in rows[first:after]:
                row[column] = rows[first][column]
    return rows


def _as_text(cell: Any) -> str:
    """A workbook holds every number as a float, and the id 7 must not become 7.0."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    # An error such as #DIV/0! has its text in `value`.
    return " ".join(str(getattr(cell, "value", cell)).splitlines()).strip()


def _without_margin(rows: list[list[str]]) -> list[list[str]]:
    """Drop the columns, on either side of the table, that only a title above it reaches into."""
    wide = (number for number, row in enumerate(rows) if sum(map(bool, row)) > 1)
    first = next(wide, len(rows) // 2)
    used = [number for number, cells in enumerate(zip(*rows[first:], strict=True)) if any(cells)]
    return [row[used[0] : used[-1] + 1] for row in rows] if used else rows


def _lines(rows: Iterable[list[str]]) -> list[str]:
    text = io.StringIO()
    csv.writer(text, delimiter=DELIMITER, lineterminator="\n").writerows(rows)
    text.seek(0)
    return text.readlines()
