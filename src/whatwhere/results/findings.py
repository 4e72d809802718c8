"""What an analysis found, and its stored form."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from whatwhere._utils.errors import InputError, first_line

FORMAT = 1
_ARRAYS = "arrays.npz"
# A spreadsheet runs a cell that starts with one of these. An apostrophe before it keeps it text.
_RISKY_START = re.compile(r"^(?=[=+\-@\t\r'])")


@dataclass(frozen=True, repr=False)
class Findings:
    kind: str
    """The command that made them."""
    tables: Mapping[str, pd.DataFrame]
    record: Mapping[str, Any]
    """Versions, seed, settings, digests of weights and data, and notes."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def simulated(self) -> bool:
        """Whether the brain data are. Then every saved table and figure says so."""
        return bool(self.record["dataset"]["simulated"])

    def stored_record(self) -> dict[str, Any]:
        columns = {
            name: {
                column: "text" if _is_text(table[column]) else str(table[column].dtype)
                for column in table
            }
            for name, table in self.tables.items()
        }
        return {"format": FORMAT, "kind": self.kind, **self.record, "tables": columns}

    def write(self, folder: Path) -> None:
        for name, table in self.tables.items():
            labelled = table.assign(data="simulated") if self.simulated else table
            write_csv(labelled, folder / f"{name}.csv")
        if self.arrays:
            np.savez(folder / _ARRAYS, **self.arrays)  # type: ignore[arg-type]

    @classmethod
    def read(cls, folder: Path, stored: Mapping[str, Any]) -> Self:
        if stored["format"] > FORMAT:
            raise InputError(f"{folder} was written by a later whatwhere; upgrade to open it.")
        try:
            tables = {
                name: _read_csv(folder / f"{name}.csv", kinds)
                for name, kinds in stored["tables"].items()
            }
            arrays = {}
            if _ARRAYS in stored["files"]:
                with np.load(folder / _ARRAYS, allow_pickle=False) as file:
                    arrays = dict(file)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"The result in {folder} has been changed or damaged ({first_line(error)})."
            ) from error
        record = {k: v for k, v in stored.items() if k not in ("format", "kind", "tables", "files")}
        return cls(stored["kind"], tables, record, arrays)


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    texts = {
        c: table[c].astype(str).str.replace(_RISKY_START, "'", regex=True)
        for c in table
        if _is_text(table[c])
    }
    table.assign(**texts).to_csv(path, index=False)


def _read_csv(path: Path, kinds: Mapping[str, str]) -> pd.DataFrame:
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
