"""What the figures of a comparison share: the scale of its scores, and the noise ceiling."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from whatwhere._utils.vocabulary import BETWEEN_SUBJECTS
from whatwhere.comparison.method import method_of
from whatwhere.comparison.reporting.text import is_contiguous
from whatwhere.results import style
from whatwhere.results.parts import few_in_words
from whatwhere.results.result import Result

_CEILING_EDGE = "#9a9a9a"
CEILING_BAND: dict[str, Any] = {"facecolor": style.PALE_GREY, "linewidth": 0, "zorder": 0.5}
CEILING_LINE: dict[str, Any] = {"color": _CEILING_EDGE, "linewidth": 2, "zorder": 0.6}


class Scale:
    """Held-out scores as figures show them: as they are, or as a share of each area's ceiling."""

    def __init__(self, result: Result) -> None:
        summary = result.tables["summary"]
        method = method_of(result)
        settings = result.record["settings"]
        self.is_normalized = method.plots_normalized and bool(summary["ceiling"].notna().all())
        self.column = "normalized" if self.is_normalized else "score"
        self.has_null_level = is_contiguous(settings) and bool(summary["null_level"].notna().any())
        self._areas = summary.drop_duplicates("area").set_index("area")

        kind = "Held-out" if method.held_out else "Best layer's"
        if self.is_normalized:
            kind = "Noise-corrected"
        self.label = f"{kind} {style.metric_label(settings)}"
        if settings.get("given"):
            self.label += f", beyond {few_in_words(settings['given'], 2)}"

    def divisor(self, area: str) -> float:
        return float(self._areas.loc[area, "ceiling"]) if self.is_normalized else 1.0

    def ceiling(self, area: str) -> tuple[float, float]:
        """Give its lower and upper bound. The upper is NaN for a single estimate."""
        row = self._areas.loc[area]
        bounds = np.array([row["ceiling"], row.get("ceiling_upper", np.nan)], float)
        lower, upper = bounds / self.divisor(area)
        return lower, upper

    def ceiling_entry(self, area: str) -> dict[str, Artist]:
        """Give what the legend says of this area's ceiling."""
        lower, upper = self.ceiling(area)
        if pd.isna(lower):
            return {}
        if not pd.isna(upper):
            return {"noise ceiling, both bounds": Patch(**CEILING_BAND)}
        is_bound = self._areas.loc[area, "ceiling_kind"] == BETWEEN_SUBJECTS
        label = "noise ceiling, lower bound" if is_bound else "noise ceiling"
        return {label: Line2D([], [], **CEILING_LINE)}

    def draw_level_ceiling(self, ax: Axes, area: str) -> dict[str, Artist]:
        """Draw the ceiling across a panel whose scores rise upward."""
        lower, upper = self.ceiling(area)
        if not pd.isna(upper):
            ax.axhspan(lower, upper, **CEILING_BAND)
        elif not pd.isna(lower):
            ax.axhline(lower, **CEILING_LINE)
        return self.ceiling_entry(area)

    def title(self, area: str, separator: str = " ") -> str:
        """Give an area's name, with its stream where that says more."""
        name = style.short_labels([area], longest=22)[area]
        return style.area_title(name, str(self._areas.loc[area, "stream"])).replace("\n", separator)
