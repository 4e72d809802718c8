"""What commands print."""

from pathlib import Path
from typing import TYPE_CHECKING

from whatwhere._utils.progress import logger

if TYPE_CHECKING:
    import pandas as pd

    from whatwhere.results.result import Result


def print_table(table: pd.DataFrame, notes: list[str]) -> None:
    """Notes go to standard error."""
    shown = table.dropna(axis="columns", how="all")
    print(shown.to_string(index=False, float_format="{:.3f}".format, na_rep=""), flush=True)
    for note in notes:
        logger.info(f"Note: {note}")


def show(result: Result, table: str, columns: str, out: Path) -> None:
    """The main table, the finding, and where the report is."""
    print_table(result.tables[table].filter(columns.split()), result.notes)
    print(f"\n{result.finding}\nReport: {out / 'report.html'}")
