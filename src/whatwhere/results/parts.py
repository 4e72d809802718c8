"""What a report is made of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    figure: tuple[str, Figure] | None = None
    """With the name of its files."""
    table: pd.DataFrame | None = None
    write: Callable[[Path], None] | None = None
    """Writes other files into the output folder."""


@dataclass(frozen=True)
class Methods:
    text: str
    references: Sequence[str] = field(default_factory=list)


def in_words(names: Iterable[object]) -> str:
    """As in "a, b and c"."""
    *rest, last = map(str, names)
    return f"{', '.join(rest)} and {last}" if rest else last


def counted(n: int, noun: str, plural: str = "") -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
