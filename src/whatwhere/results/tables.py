"""Tables of results, and their form as CSV files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# A spreadsheet runs a cell that starts with one of these. An apostrophe before it keeps it text.
_RISKY_START = re.compile(r"^(?=[=+\-@\t\r'])")


def column_kinds(table: pd.DataFrame) -> dict[str, str]:
    """What `read_csv` needs to give the table back exactly."""
    return {name: "text" if _is_text(table[name]) else str(table[name].dtype) for name in table}


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    texts = {
        c: table[c].astype(str).str.replace(_RISKY_START, "'", regex=True)
        for c in table
        if _is_text(table[c])
    }
    table.assign(**texts).to_csv(path, index=False)


def read_csv(path: Path, kinds: Mapping[str, str]) -> pd.DataFrame:
    cells = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False)
    return pd.DataFrame(
        {
            column: cells[column].str.removeprefix("'")
            if kind == "text"
            else np.array([float(cell or "nan") for cell in cells[column]], kind)
            for column, kind in kinds.items()
        }
    )


def table_of(rows: list[dict[str, Any]], texts: str, numbers: str) -> pd.DataFrame:
    """A table with these space-separated columns, which it keeps even without rows."""
    kinds = dict.fromkeys(texts.split(), str) | dict.fromkeys(numbers.split(), float)
    return pd.DataFrame(rows, columns=list(kinds)).astype(kinds)
