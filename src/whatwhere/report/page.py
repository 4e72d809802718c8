"""One self-contained page for any kind of result, and its figures as files."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from whatwhere.report import areas, compare, correspondence, probe, style
from whatwhere.results.findings import Findings

REPORT = "report.html"
FIGURES = "figures"
_KINDS = {"compare": compare, "areas": areas, "probe": probe, "correspondence": correspondence}
_OPEN_ROWS = 24


def finding(findings: Findings) -> str:
    return "On simulated data: " * findings.simulated + _KINDS[findings.kind].finding(findings)


def write_report(findings: Findings, folder: Path) -> None:
    kind, sections = _KINDS[findings.kind], []
    (folder / FIGURES).mkdir()
    with matplotlib.style.context(["default", style.RC]):
        for section in kind.sections(findings):
            table = (
                _table(section.table) if section.table is not None and len(section.table) else None
            )
            image = (
                _save(section.figure, folder / FIGURES, findings.simulated)
                if section.figure
                else None
            )
            if section.write:
                section.write(folder)
            if table or image:
                sections.append(
                    {"title": section.title, "text": section.text, "table": table, "image": image}
                )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("whatwhere.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        finding=finding(findings),
        record=findings.record,
        sections=sections,
        methods=kind.methods(findings),
    )
    (folder / REPORT).write_text(page, "utf-8")


def _save(named: tuple[str, Figure], folder: Path, simulated: bool) -> dict[str, Any]:
    name, figure = named
    if simulated:
        figure.text(
            0.995, 0.005, "simulated data", ha="right", va="bottom", fontsize=6, color=style.GREY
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
        return "< 0.001" if column in ("p", "p_adjusted") and value < 0.001 else f"{value:.3f}"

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
