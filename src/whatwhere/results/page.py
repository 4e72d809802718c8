"""A result as HTML: a self-contained page with its figures as files, or a summary for notebooks."""

import base64
import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from whatwhere.results import style
from whatwhere.results.cells import table_cells
from whatwhere.results.drawing import as_png, draw, figures_of, report_style, takes
from whatwhere.results.notes import split_notes
from whatwhere.results.result import Result

REPORT = "report.html"
FIGURES = "figures"
_OPEN_ROWS = 24
"""A longer table starts folded."""
_PAGE_ROWS = 4000
"""The rest of a longer table is left to its CSV file, so that the page stays small and quick."""
_NOTEBOOK_ROWS = 60
_NOTEBOOK_DPI = 180
_SCREEN_DPI = 110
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
            contents.append((chapter, _opening(chapter.result), sections, methods))

    opening = _opening(result)
    listed = {line for *_, sections, _ in contents for each in sections for line in each["lines"]}
    opening["notes"] = [note for note in opening["notes"] if note not in listed]
    script = _read_asset("page.js")
    page = _TEMPLATES.get_template("page.html").render(
        opening=opening,
        record=result.record,
        chapters=contents,
        open_rows=_OPEN_ROWS,
        css=_read_asset("page.css"),
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    (folder / REPORT).write_text(page, "utf-8")


def notebook_html(result: Result) -> str:
    """The finding, the main figure, the start of the main table, and the notes."""
    image = None
    with report_style():
        figures = figures_of(result) if result.report else {}
        if figures:
            figure = draw(next(iter(figures.values())), simulated=result.simulated)
            image = {
                "data": _base64(as_png(figure, _NOTEBOOK_DPI)),
                "width": round(_SCREEN_DPI * figure.get_figwidth()),
            }
    return _TEMPLATES.get_template("notebook.html").render(
        opening=_opening(result),
        image=image,
        table=table_cells(result.main_table, _NOTEBOOK_ROWS),
        open_rows=_OPEN_ROWS,
        names=list(result.tables),
    )


def _opening(result: Result) -> dict[str, Any]:
    """The finding, the sentences under it, the highlighted notes and the other notes."""
    overview = []
    if result.report and hasattr(result.report_module(), "overview"):
        overview = list(result.report_module().overview(result))
    cautions, notes = split_notes(result)
    return {"finding": result.finding, "overview": overview, "cautions": cautions, "notes": notes}


def _sections(chapter: Chapter, folder: Path) -> Iterator[dict[str, Any]]:
    """Write each section's files, and yield what the template shows of it."""
    result = chapter.result
    for section in result.report_module().sections(result):
        if chapter.show and not {section.title, section.part_of} & set(chapter.show):
            continue
        table = None
        if section.table is not None and len(section.table):
            table = table_cells(section.table, _PAGE_ROWS)
        image = None
        if section.figure:
            name, draw_figure = section.figure
            if chapter.name:
                name = f"{chapter.name}-{name}"
            figure = draw(draw_figure, simulated=result.simulated)
            image = _save_figure(figure, name, folder / FIGURES)
            if takes(draw_figure, "narrow") and not chapter.name:
                narrow = draw(partial(draw_figure, narrow=True), simulated=result.simulated)
                image["narrow"] = _base64(_as_svg(narrow))
        # A study's analyses have their other files in folders of their names.
        if section.write and not chapter.name:
            section.write(folder)
        if table or image or section.lines:
            yield {
                "title": section.title,
                "text": section.text,
                "lines": section.lines,
                "table": table,
                "in_words": section.in_words,
                "image": image,
            }


def _save_figure(figure: Figure, name: str, folder: Path) -> dict[str, Any]:
    """Write the SVG and the PDF, and return what the template needs to embed the SVG."""
    svg = _as_svg(figure)
    (folder / f"{name}.svg").write_bytes(svg)
    # The layout is settled; working it out again would double the time.
    figure.set_layout_engine("none")
    figure.savefig(folder / f"{name}.pdf", dpi=300, metadata={"CreationDate": None})
    return {
        "data": _base64(svg),
        "narrow": "",
        "name": f"{FIGURES}/{name}",
        "width": round(100 * figure.get_figwidth() / style.PAGE_WIDTH),
    }


def _as_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", dpi=300, metadata={"Date": None})
    return file.getvalue()


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
