"""Drawing a report's figures in our style, for the page or for the user to restyle."""

import functools
import inspect
import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

from whatwhere._utils.errors import InputError, require_known, some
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


def takes(draw_figure: Callable[..., Figure], keyword: str) -> bool:
    """Whether a section's figure offers this choice."""
    return keyword in inspect.signature(draw_figure).parameters


def figures_of(result: Result) -> dict[str, Callable[..., Figure]]:
    """The functions that draw a result's figures, by name and with the main one first."""
    sections = result.report_module().sections(result)
    return dict(section.figure for section in sections if section.figure)


def plot(result: Result, name: str | None, **choices: Any) -> Figure:
    """Draw the figure called `name`, or the report's first, with those `choices` that are set."""
    choices = {keyword: value for keyword, value in choices.items() if value is not None}
    with report_style():
        figures = figures_of(result)
        if not figures:
            raise InputError(f"This result has no figure, only tables: {', '.join(result.tables)}.")
        name = name or next(iter(figures))
        require_known("figure", name, figures)
        for keyword in choices:
            if not takes(figures[name], keyword):
                raise InputError(f"The figure '{name}' has no choice of {keyword}; leave it out.")
        figure = draw(functools.partial(figures[name], **choices), simulated=result.simulated)
        # Ticks are made at the first drawing, with the settings that hold then.
        figure.draw_without_rendering()
    # Without this, a notebook shows figures only once pyplot has drawn one.
    figure._repr_png_ = functools.partial(as_png, figure)  # type: ignore[attr-defined]
    return figure


def as_png(figure: Figure, dpi: int = 130) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=dpi)
    return file.getvalue()


def chosen(kind: str, wanted: str | Sequence[str] | None, known: Sequence[str]) -> list[str]:
    """The areas or models that `Result.plot` was asked for; by default all that are `known`."""
    if wanted is None:
        return list(known)
    names = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    if not names:
        raise InputError(f"A figure needs at least one {kind}; choose from {some(known)}.")
    for name in names:
        require_known(kind, name, known)
    return names
