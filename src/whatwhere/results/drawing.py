"""Drawing a report's figures in our style, for the page or for the user to restyle."""

import functools
import io
from collections.abc import Callable
from contextlib import AbstractContextManager

import matplotlib.style
from matplotlib.figure import Figure

from whatwhere._utils.errors import InputError, require_known
from whatwhere.results import style
from whatwhere.results.result import Result


def report_style() -> AbstractContextManager[None]:
    """Our Matplotlib settings in place of the user's, until the block ends."""
    return matplotlib.style.context(["default", style.RC])


def draw(draw_figure: Callable[[], Figure], *, simulated: bool) -> Figure:
    """Draw a section's figure, and label it if its data are simulated."""
    figure = draw_figure()
    if simulated:
        figure.text(
            0.003, 0.997, "simulated data", ha="left", va="top", fontsize=6, color=style.GREY
        )
    return figure


def plot(result: Result, name: str | None) -> Figure:
    """Draw the figure called `name`, or the report's first, and no other."""
    with report_style():
        sections = result.report_module().sections(result)
        figures = dict(section.figure for section in sections if section.figure)
        if not figures:
            raise InputError(f"This result has no figure, only tables: {', '.join(result.tables)}.")
        name = name or next(iter(figures))
        require_known("figure", name, figures)
        figure = draw(figures[name], simulated=result.simulated)
        # Ticks are made at the first drawing, with the settings that hold then.
        figure.draw_without_rendering()
    # Without this, a notebook shows figures only once pyplot has drawn one.
    figure._repr_png_ = functools.partial(_as_png, figure)  # type: ignore[attr-defined]
    return figure


def _as_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
