"""One self-contained page for any kind of result, and its figures as files."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from whatwhere._utils.errors import InputError
from whatwhere.results import style
from whatwhere.results.result import Result

REPORT = "report.html"
FIGURES = "figures"
_OPEN_ROWS = 24


@dataclass(frozen=True)
class Chapter:
    """One analysis of a study."""

    name: str
    title: str
    reported: str
    show: Sequence[str]
    """The titles of the sections to include; all if empty."""
    result: Result


def write_report(result: Result, folder: Path) -> None:
    if not result.report:
        raise InputError(
            "A study's report is made from its analyses; run the study again to write it."
        )
    write_page(result, [Chapter("", "", "", (), result)], folder)


def write_page(result: Result, chapters: Sequence[Chapter], folder: Path) -> None:
    (folder / FIGURES).mkdir()
    with matplotlib.style.context(["default", style.RC]):
        drawn = [
            (c, list(_sections(c, folder)), import_module(c.result.report).methods(c.result))
            for c in chapters
        ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("whatwhere.results", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        finding=result.finding, record=result.record, chapters=drawn
    )
    (folder / REPORT).write_text(page, "utf-8")


def _sections(chapter: Chapter, folder: Path) -> Iterator[dict[str, Any]]:
    for section in import_module(chapter.result.report).sections(chapter.result):
        if chapter.show and section.title not in chapter.show:
            continue
        table = _table(section.table) if section.table is not None and len(section.table) else None
        image = None
        if section.figure:
            name = "-".join(filter(None, (chapter.name, section.figure[0])))
            image = _save(name, section.figure[1], folder / FIGURES, chapter.result.simulated)
        # A study's analyses have their other files in their own folders.
        if section.write and not chapter.name:
            section.write(folder)
        if table or image:
            yield {"title": section.title, "text": section.text, "table": table, "image": image}


def _save(name: str, figure: Figure, folder: Path, simulated: bool) -> dict[str, Any]:
    if simulated:
        figure.text(
            0.003, 0.997, "simulated data", ha="left", va="top", fontsize=6, color=style.GREY
        )
    figure.savefig(folder / f"{name}.svg", dpi=300, metadata={"Date": None})
    # The layout is settled; working it out again would double the time.
    figure.set_layout_engine("none")
    figure.savefig(folder / f"{name}.pdf", dpi=300, metadata={"CreationDate": None})
    data = base64.b64encode((folder / f"{name}.svg").read_bytes()).decode()
    return {
        "data": data,
        "name": f"{FIGURES}/{name}",
        "width": round(100 * figure.get_figwidth() / style.PAGE_WIDTH),
    }


def _table(table: pd.DataFrame) -> dict[str, Any]:
    table = table.dropna(axis="columns", how="all")
    numeric = [pd.api.types.is_numeric_dtype(table[column]) for column in table]

    def cell(column: str, value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        if pd.isna(value):
            return ""
        return "< 0.001" if column in ("p", "p_adjusted") and value < 0.001 else f"{value:z.3f}"

    return {
        "columns": [
            (column.replace("_", " "), is_number)
            for column, is_number in zip(table, numeric, strict=True)
        ],
        "rows": [
            [(cell(c, v), n) for c, v, n in zip(table, row, numeric, strict=True)]
            for row in table.itertuples(index=False)
        ],
        "open": len(table) <= _OPEN_ROWS,
    }
