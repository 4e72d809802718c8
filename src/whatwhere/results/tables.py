"""Tables of results, and their form as CSV files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# A spreadsheet runs a cell that starts with one of these. An apostrophe before it keeps it text.
_FORMULA_START = re.compile(r"^(?=[=+\-@\t\r'])")
_TEXT = "text"


def table_of(rows: list[dict[str, Any]], texts: str, numbers: str) -> pd.DataFrame:
    """A table with these space-separated columns, which it keeps even without rows."""
    dtypes = dict.fromkeys(texts.split(), str) | dict.fromkeys(numbers.split(), float)
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)


def column_kinds(table: pd.DataFrame) -> dict[str, str]:
    """Each column's dtype, or "text": what `read_csv` needs to give the table back exactly."""
    return {
        name: str(column.dtype) if pd.api.types.is_numeric_dtype(column) else _TEXT
        for name, column in table.items()
    }


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table so that no spreadsheet takes a user's name for a formula."""
    escaped = table.copy()
    for name, kind in column_kinds(table).items():
        if kind == _TEXT:
            escaped[name] = table[name].astype(str).str.replace(_FORMULA_START, "'", regex=True)
    escaped.to_csv(path, index=False)


def read_csv(path: Path, kinds: Mapping[str, str]) -> pd.DataFrame:
    """Read what `write_csv` wrote. Names such as "007" and "NA" stay text."""
    cells = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False)
    columns = {}
    for name, kind in kinds.items():
        if kind == _TEXT:
            columns[name] = cells[name].str.removeprefix("'")
        else:
            columns[name] = np.array([float(cell or "nan") for cell in cells[name]], kind)
    return pd.DataFrame(columns)
