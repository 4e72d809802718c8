"""Results, as users hold, save and reopen them."""

import importlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from whatwhere._storage import output
from whatwhere._utils.errors import InputError, first_line
from whatwhere._utils.registry import Registry
from whatwhere.results.tables import column_kinds, read_csv, write_csv

type Folder = str | os.PathLike[str]

FORMAT = 1
_ARRAYS = "arrays.npz"
KINDS: Registry[type[Result]] = Registry(
    "kind of result",
    "whatwhere.results",
    {
        "compare": "whatwhere.comparison.result:Comparison",
        "areas": "whatwhere.comparison.areas.result:AreaComparison",
        "layers": "whatwhere.comparison.layer_similarity.result:LayerSimilarity",
        "units": "whatwhere.comparison.streams.result:DorsalUnits",
        "seeds": "whatwhere.comparison.streams.result:SeedSplits",
        "training": "whatwhere.comparison.streams.result:ScoresOverTraining",
        "probe": "whatwhere.probes.linear.result:LinearProbe",
        "correspondence": "whatwhere.probes.correspondence.result:Correspondence",
        "specialisation": "whatwhere.probes.specialisation.result:Specialisation",
        "prediction": "whatwhere.probes.prediction.result:Prediction",
        "objectives": "whatwhere.studies.objectives.result:ObjectiveComparison",
        "study": "whatwhere.studies.result:StudyResult",
    },
)


class Table:
    """Declares one of a result's tables as an attribute, which editors can then complete."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Result | None, owner: type | None = None) -> pd.DataFrame:
        return self if result is None else result.__getattr__(self._name)


@dataclass(frozen=True, repr=False)
class Result:
    """What a task found. Each of `tables` is also an attribute, such as ``result.summary``."""

    kind: ClassVar[str]
    """The name under which it is stored, in `KINDS`."""
    report: ClassVar[str] = ""
    """The module that has its `finding`, `sections` and `methods`. It loads Matplotlib, so late."""

    tables: Mapping[str, pd.DataFrame]
    record: Mapping[str, Any]
    """Versions, seed, settings, digests of weights and data, and notes."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables = vars(self).get("tables", {})
        if name not in tables:
            raise AttributeError(f"This result has the tables {', '.join(tables)}, not '{name}'.")
        return tables[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.finding!r}, tables={list(self.tables)})"

    @property
    def simulated(self) -> bool:
        """Whether the brain data are. Then every saved table and figure says so."""
        return bool(self.record["dataset"]["simulated"])

    @property
    def finding(self) -> str:
        """The sentence that opens the report."""
        sentence = importlib.import_module(self.report).finding(self)
        return f"On simulated data: {sentence}" if self.simulated else sentence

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

    def saved_to(self, out: Folder | None) -> Self:
        """For the `out` option of a public call."""
        if out is not None:
            self.save(out)
        return self

    def stored_record(self) -> dict[str, Any]:
        columns = {name: column_kinds(table) for name, table in self.tables.items()}
        return {"format": FORMAT, "kind": self.kind, **self.record, "tables": columns}

    def write(self, folder: Path) -> None:
        for name, table in self.tables.items():
            labelled = table.assign(data="simulated") if self.simulated else table
            write_csv(labelled, folder / f"{name}.csv")
        if self.arrays:
            np.savez(folder / _ARRAYS, **self.arrays)  # type: ignore[arg-type]


def load_result(folder: Folder) -> Result:
    """Reopen what `Result.save` or a command wrote."""
    path = Path(folder).expanduser()
    with output.read_contents(path) as stored:
        return _read(path, stored)


def _read(folder: Path, stored: Mapping[str, Any]) -> Result:
    if stored["format"] > FORMAT:
        raise InputError(f"{folder} was written by a later whatwhere; upgrade to open it.")
    try:
        tables = {
            name: read_csv(folder / f"{name}.csv", kinds)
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
    return KINDS[stored["kind"]](tables, record, arrays)


def check_output(folder: Folder | None) -> None:
    if folder is not None:
        output.check_writable(Path(folder).expanduser())
