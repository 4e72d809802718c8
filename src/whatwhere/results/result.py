"""Results, as users hold, save and reopen them."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from whatwhere._storage import output
from whatwhere.results.findings import Findings

type Folder = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Result(Findings):
    """Each of `tables` is also an attribute: ``result.summary``, ``result.scores`` and so on."""

    @classmethod
    def of(cls, findings: Findings, out: Folder | None = None) -> Result:
        result = cls(**vars(findings))
        if out is not None:
            result.save(out)
        return result

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in (tables := vars(self).get("tables", {})):
            raise AttributeError(f"This result has the tables {', '.join(tables)}, not '{name}'.")
        return tables[name]

    def __repr__(self) -> str:
        return f"Result({self.finding!r}, tables={list(self.tables)})"

    @property
    def finding(self) -> str:
        """The sentence that opens the report."""
        from whatwhere.results.page import finding

        return finding(self)

    @property
    def notes(self) -> list[str]:
        """What was left out or left empty, and why."""
        return list(self.record["notes"])

    def save(self, folder: Folder) -> Path:
        """Write the tables, figures and report.html, whose path is returned.

        An earlier result in `folder` is replaced as a whole, or not at all.
        """
        from whatwhere.results.page import REPORT, write_report

        path = Path(folder).expanduser()
        with output.replace_contents(path, self.stored_record()) as stage:
            self.write(stage)
            write_report(self, stage)
        return path / REPORT


def load_result(folder: Folder) -> Result:
    """Reopen what `Result.save` or a command wrote."""
    path = Path(folder).expanduser()
    with output.read_contents(path) as record:
        return Result.read(path, record)


def check_output(folder: Folder | None) -> None:
    if folder is not None:
        output.check_writable(Path(folder).expanduser())
