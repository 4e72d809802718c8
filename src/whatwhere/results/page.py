"""A result as HTML: a self-contained page with its figures as files, or a summary for notebooks."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from whatwhere.results import style
from whatwhere.results.drawing import draw, report_style
from whatwhere.results.parts import SMALLEST_P
from whatwhere.results.result import Result

REPORT = "report.html"
FIGURES = "figures"
_OPEN_ROWS = 24
"""A longer table starts folded."""
_NOTEBOOK_ROWS = 60
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("whatwhere.results", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Chapter:
    """One analysis of a study. A single result's page is one chapter without a name."""

    name: str
    title: str
    reported: str
    """What the paper found."""
    show: Sequence[str]
    """The titles of the sections to include; all if empty."""
    result: Result


def write_report(result: Result, folder: Path) -> None:
    """Write the page and the figures of a single result."""
    chapter = Chapter(name="", title="", reported="", show=(), result=result)
    write_page(result, [chapter], folder)


def write_page(result: Result, chapters: Sequence[Chapter], folder: Path) -> None:
    """Write a page headed by the finding of `result`, and the figures of `chapters`."""
    (folder / FIGURES).mkdir()
    contents = []
    with report_style():
        for chapter in chapters:
            sections = list(_sections(chapter, folder))
            methods = chapter.result.report_module().methods(chapter.result)
            contents.append((chapter, sections, methods))
    template = _TEMPLATES.get_template("page.html")
    page = template.render(finding=result.finding, record=result.record, chapters=contents)
    (folder / REPORT).write_text(page, "utf-8")


def notebook_html(result: Result) -> str:
    """The finding, the start of the main table, and the notes."""
    table = result.main_table
    cells = _table_cells(table.head(_NOTEBOOK_ROWS))
    template = _TEMPLATES.get_template("notebook.html")
    return template.render(result=result, table=cells, n_rows=len(table))


def _sections(chapter: Chapter, folder: Path) -> Iterator[dict[str, Any]]:
    """Write each section's files, and yield what the template shows of it."""
    result = chapter.result
    for section in result.report_module().sections(result):
        if chapter.show and section.title not in chapter.show:
            continue
        table = None
        if section.table is not None and len(section.table):
            table = _table_cells(section.table)
        image = None
        if section.figure:
            name, draw_figure = section.figure
            if chapter.name:
                name = f"{chapter.name}-{name}"
            figure = draw(draw_figure, simulated=result.simulated)
            image = _save_figure(figure, name, folder / FIGURES)
        # A study's analyses have their other files in folders of their names.
        if section.write and not chapter.name:
            section.write(folder)
        if table or image:
            yield {"title": section.title, "text": section.text, "table": table, "image": image}


def _save_figure(figure: Figure, name: str, folder: Path) -> dict[str, Any]:
    """Write the SVG and the PDF, and return what the template needs to embed the SVG."""
    svg = folder / f"{name}.svg"
    figure.savefig(svg, dpi=300, metadata={"Date": None})
    # The layout is settled; working it out again would double the time.
    figure.set_layout_engine("none")
    figure.savefig(folder / f"{name}.pdf", dpi=300, metadata={"CreationDate": None})
    return {
        "data": base64.b64encode(svg.read_bytes()).decode(),
        "name": f"{FIGURES}/{name}",
        "width": round(100 * figure.get_figwidth() / style.PAGE_WIDTH),
    }


def _table_cells(table: pd.DataFrame) -> dict[str, Any]:
    """Each heading and cell as its text and whether it is a number. Empty columns are dropped."""
    table = table.dropna(axis="columns", how="all")
    headings = []
    columns = []
    for name in table:
        is_number = pd.api.types.is_numeric_dtype(table[name])
        headings.append((name.replace("_", " "), is_number))
        columns.append([(_cell_text(name, value), is_number) for value in table[name]])
    rows = list(zip(*columns, strict=True))
    return {"columns": headings, "rows": rows, "open": len(table) <= _OPEN_ROWS}


def _cell_text(column: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return ""
    if column in ("p", "p_adjusted") and value < SMALLEST_P:
        return f"< {SMALLEST_P}"
    return f"{value:z.3f}"
