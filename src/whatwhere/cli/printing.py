"""What commands print."""

from pathlib import Path
from typing import TYPE_CHECKING

from whatwhere.progress import say

if TYPE_CHECKING:
    from whatwhere.api.result import Result


def show(result: "Result", table: str, columns: str, out: Path) -> None:
    """The main table, the finding, and where the report is. Notes go to standard error."""
    shown = result.tables[table][columns.split()].dropna(axis="columns", how="all")
    print(shown.to_string(index=False, float_format="{:.3f}".format, na_rep=""), flush=True)
    for note in result.notes:
        say(f"Note: {note}")
    print(f"\n{result.finding}\nReport: {out / 'report.html'}")
