"""Results, as users hold, save and reopen them."""

import importlib
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from whatwhere._storage import output
from whatwhere._utils.errors import InputError, first_line
from whatwhere._utils.registry import Registry
from whatwhere.results.tables import column_kinds, read_csv, write_csv

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Folder = str | os.PathLike[str]

FORMAT = 1
_ARRAYS = "arrays.npz"
_STORAGE_KEYS = ("format", "kind", "tables", "files")
"""What result.json holds beside a result's record."""
KINDS: Registry[type[Result]] = Registry(
    "kind of result",
    "whatwhere.results",
    {
        "compare": "whatwhere.comparison.result:Comparison",
        "partition": "whatwhere.comparison.partition.result:Partition",
        "timecourse": "whatwhere.comparison.timecourse.result:TimeCourseResult",
        "searchlight": "whatwhere.comparison.searchlight.result:Searchlight",
        "encoder": "whatwhere.comparison.encoder.result:EncoderResult",
        "check": "whatwhere.comparison.checking.result:Checked",
        "areas": "whatwhere.comparison.areas.result:AreaComparison",
        "layers": "whatwhere.comparison.layer_similarity.result:LayerSimilarity",
        "units": "whatwhere.comparison.streams.result:DorsalUnits",
        "seeds": "whatwhere.comparison.streams.result:SeedSplits",
        "training": "whatwhere.comparison.streams.result:ScoresOverTraining",
        "probe": "whatwhere.probes.linear.result:LinearProbe",
        "tuning": "whatwhere.probes.tuning.result:Tuning",
        "correspondence": "whatwhere.probes.correspondence.result:Correspondence",
        "specialisation": "whatwhere.probes.specialisation.result:Specialisation",
        "prediction": "whatwhere.probes.prediction.result:Prediction",
        "objectives": "whatwhere.studies.objectives.result:ObjectiveComparison",
        "study": "whatwhere.studies.result:StudyResult",
    },
)


class Table:
    """Declares one of a result's tables as an attribute, which editors can then complete.

    The first that a class declares is its main table.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Result | None, owner: type | None = None) -> pd.DataFrame:
        return self if result is None else result.__getattr__(self._name)


@dataclass(frozen=True, repr=False)
class Result:
    """What a task found. Each task returns a subclass, which documents its tables.

    Attributes
    ----------
    tables
        DataFrames by name. Each is also an attribute, such as ``result.summary``.
    record
        Versions, seed, settings, digests of weights and data, and notes.
    arrays
        What the figures need beside the tables, such as similarity matrices.

    Examples
    --------
    >>> import whatwhere as ww
    >>> result = ww.probe("pixels", "motion", samples=40)
    >>> list(result.tables)
    ['probe', 'curves']
    >>> result.probe["model"].tolist()
    ['pixels', 'untrained']
    """

    kind: ClassVar[str]
    """The name under which it is stored, in `KINDS`."""
    report: ClassVar[str] = ""
    """The module that has its `finding`, `sections` and `methods`. It loads Matplotlib, so late.

    It may also have `overview`, for sentences under the finding, and `cautions`, for notes to
    highlight.
    """

    tables: Mapping[str, pd.DataFrame]
    record: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __getattr__(self, name: str) -> pd.DataFrame:
        # Through vars: while a result is being unpickled, it has no tables yet.
        tables = vars(self).get("tables", {})
        if name not in tables:
            raise AttributeError(f"This result has the tables {', '.join(tables)}, not '{name}'.")
        return tables[name]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.finding!r}, tables={list(self.tables)})"

    def _repr_html_(self) -> str:
        from whatwhere.results.page import notebook_html

        return notebook_html(self)

    @property
    def simulated(self) -> bool:
        """Whether the brain data are simulated. Then every saved table and figure says so."""
        return bool(self.record["dataset"]["simulated"])

    @property
    def finding(self) -> str:
        """The sentence that opens the report."""
        sentence = self.report_module().finding(self)
        return f"On simulated data: {sentence}" if self.simulated else sentence

    @property
    def notes(self) -> list[str]:
        """What was left out or left empty, and why."""
        return list(self.record["notes"])

    @property
    def main_table(self) -> pd.DataFrame:
        """The table that answers the task's question, which a notebook shows."""
        attributes = vars(type(self))
        declared = [name for name in attributes if isinstance(attributes[name], Table)]
        present = [name for name in (*declared, *self.tables) if name in self.tables]
        return self.tables[present[0]]

    def plot(
        self,
        name: str | None = None,
        *,
        areas: Sequence[str] | None = None,
        models: Sequence[str] | None = None,
        axes: Axes | Sequence[Axes] | None = None,
    ) -> Figure:
        """Draw one of the report's figures, to restyle or to save.

        Parameters
        ----------
        name
            The figure's name, which is that of its files in figures/. By default the main figure,
            the first of the report. An unknown name is answered with the known ones.
        areas
            Draw only these, in this order.
        models
            Draw only these, in this order. What is marked as best or as reliable still refers to
            all models.
        axes
            For a comparison's figure "models": your own axes to draw into, one for each area.

        Returns
        -------
        matplotlib.figure.Figure
            A new figure, which pyplot does not hold; or that of `axes`.

        Examples
        --------
        >>> import whatwhere as ww
        >>> figure = ww.probe("pixels", "motion", samples=40).plot()
        >>> figure.axes[0].get_ylabel()
        'Accuracy (%)'
        >>> figure.savefig("dots.png")
        """
        from whatwhere.results.drawing import plot

        return plot(self, name, areas=areas, models=models, axes=axes)

    def save(self, folder: Folder) -> Path:
        """Write the tables, the figures and report.html.

        Parameters
        ----------
        folder
            Where to write. An earlier result there is replaced as a whole, or not at all.

        Returns
        -------
        Path
            The path of report.html.

        Examples
        --------
        >>> import whatwhere as ww
        >>> ww.probe("pixels", "motion", samples=40).save("dots").name
        'report.html'
        """
        from whatwhere.results.page import REPORT, write_report

        path = Path(folder).expanduser()
        with output.replace_contents(path, self.stored_record()) as stage:
            self.write(stage)
            write_report(self, stage)
        return path / REPORT

    def saved_to(self, out: Folder | None) -> Self:
        """Save the result if a public call was given `out`, and return it.

        :meta private:
        """
        if out is not None:
            self.save(out)
        return self

    def report_module(self) -> ModuleType:
        """Import the module that `report` names.

        :meta private:
        """
        if not self.report:
            raise InputError(
                "A study's report and figures are made from its analyses. Open one of those with "
                "load_result, or run the study again to write the report."
            )
        return importlib.import_module(self.report)

    def stored_record(self) -> dict[str, Any]:
        """The contents of result.json.

        :meta private:
        """
        columns = {name: column_kinds(table) for name, table in self.tables.items()}
        return {"format": FORMAT, "kind": self.kind, **self.record, "tables": columns}

    def write(self, folder: Path) -> None:
        """Write the tables and the arrays, with no report.

        :meta private:
        """
        for name, table in self.tables.items():
            labelled = table.assign(data="simulated") if self.simulated else table
            write_csv(labelled, folder / f"{name}.csv")
        if self.arrays:
            np.savez(folder / _ARRAYS, **self.arrays)  # type: ignore[arg-type]


def load_result(folder: Folder) -> Result:
    """Reopen what `Result.save` or a command wrote.

    Parameters
    ----------
    folder
        The folder that holds result.json.

    Returns
    -------
    Result
        Of the subclass that was saved, with the same tables.

    Examples
    --------
    >>> import whatwhere as ww
    >>> saved = ww.probe("pixels", "motion", samples=40, out="dots")
    >>> ww.load_result("dots").probe.equals(saved.probe)
    True
    """
    path = Path(folder).expanduser()
    with output.read_contents(path) as stored:
        return _read(path, stored)


def _read(folder: Path, stored: Mapping[str, Any]) -> Result:
    if stored["format"] > FORMAT:
        raise InputError(f"{folder} was written by a later whatwhere; upgrade to open it.")
    if stored["kind"] == "predictions":
        raise InputError(f"{folder} holds predictions, not a result: read its .csv or .npy files.")
    try:
        tables = {
            name: read_csv(folder / f"{name}.csv", kinds)
            for name, kinds in stored["tables"].items()
        }
        arrays = {}
        if _ARRAYS in stored["files"]:
            # Given a path, np.load would leave a damaged archive open.
            with (folder / _ARRAYS).open("rb") as raw, np.load(raw, allow_pickle=False) as file:
                arrays = dict(file)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The result in {folder} has been changed or damaged ({first_line(error)})."
        ) from error
    record = {key: value for key, value in stored.items() if key not in _STORAGE_KEYS}
    result_class = KINDS[stored["kind"]]
    return result_class(tables, record, arrays)


def check_output(folder: Folder | None) -> None:
    """Refuse an `out` that cannot be written, before the work is done."""
    if folder is not None:
        output.check_writable(Path(folder).expanduser())
