"""A table as the text that a page shows of it."""

from dataclasses import dataclass

import pandas as pd

from whatwhere.results.parts import ALPHA, SMALLEST_P

_P_COLUMNS = ("p", "p_adjusted", "p_corrected")
_LONGEST_UNBROKEN = 24
"""A column with longer text may wrap."""


@dataclass(frozen=True)
class Cells:
    """The first rows of a table. A column's kind is "number", "name" or "text"."""

    headings: list[str]
    kinds: list[str]
    rows: list[tuple[str, ...]]
    reliable: list[bool]
    """For each row, whether its adjusted p is small enough to call the difference reliable."""
    n_rows: int
    """Of the whole table."""


def table_cells(table: pd.DataFrame, max_rows: int) -> Cells:
    """Write out up to `max_rows` rows. Empty columns are dropped."""
    is_empty = (table.isna() | table.isin([""])).all()
    shown = table.loc[:, ~is_empty].head(max_rows)
    kinds = []
    columns = []
    for name in shown:
        texts = [_cell_text(name, value) for value in shown[name]]
        columns.append(texts)
        if pd.api.types.is_numeric_dtype(shown[name]):
            kinds.append("number")
        else:
            kinds.append("text" if max(map(len, texts)) > _LONGEST_UNBROKEN else "name")
    reliable = [False] * len(shown)
    if "p_adjusted" in shown:
        reliable = (shown["p_adjusted"] <= ALPHA).tolist()
    headings = [str(name).replace("_", " ") for name in shown]
    return Cells(headings, kinds, list(zip(*columns, strict=True)), reliable, len(table))


def _cell_text(column: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return ""
    if column in _P_COLUMNS and value < SMALLEST_P:
        return f"< {SMALLEST_P}"
    return f"{value:z.3f}"
