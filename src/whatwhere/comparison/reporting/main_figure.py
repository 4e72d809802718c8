"""The figure that answers a comparison's question: each area's models, side by side."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from whatwhere._utils.errors import InputError
from whatwhere.comparison.reporting import marks
from whatwhere.comparison.reporting.grid import score_grid
from whatwhere.comparison.reporting.scale import CEILING_BAND, CEILING_LINE, Scale
from whatwhere.comparison.reporting.standings import Standings
from whatwhere.results import style
from whatwhere.results.drawing import chosen
from whatwhere.results.parts import counted
from whatwhere.results.result import Result

MAX_PANELS = 10
"""With more areas, each model gets a panel instead; with many of both, there is a grid."""
_MAX_MODEL_PANELS = 5
_MAX_MODELS = 20
_MAX_ROWS_WITH_SUBJECTS = 8


def shown_models(standings: Standings) -> list[str]:
    """Choose the figure's rows: all that fit, and first those that its marks refer to."""
    rows = standings.without_twins()
    baselines = [name for name in rows if standings.role(name) == "baseline"]
    network_of = {twin: network for network, twin in standings.twin_of.items()}
    needed = [standings.reference, *baselines, *standings.best.values()]
    wanted = [network_of.get(name, name) for name in needed if name]
    kept = list(dict.fromkeys([*wanted, *rows]))[:_MAX_MODELS]
    return [name for name in rows if name in kept]


def is_grid(n_models: int, n_areas: int) -> bool:
    return n_areas > MAX_PANELS and n_models > _MAX_MODEL_PANELS


def side_by_side(
    result: Result,
    *,
    areas: Sequence[str] | None = None,
    models: Sequence[str] | None = None,
    axes: Axes | Sequence[Axes] | None = None,
    narrow: bool = False,
) -> Figure:
    """Draw scores, intervals, twins, seeds, reliable differences and the noise ceiling."""
    standings = Standings(result)
    areas = chosen("area", areas, standings.areas)
    others = []
    if models is None:
        models = shown_models(standings)
        others = [name for name in standings.without_twins() if name not in models]
    models = chosen("model", models, standings.models)
    if axes is None and is_grid(len(models), len(areas)):
        return score_grid(result, areas=areas, models=models, narrow=narrow)

    by_model = axes is None and len(areas) > MAX_PANELS
    layout = _Layout(result, standings, areas, models, others, by_model=by_model)
    if axes is not None:
        return layout.draw_into(np.ravel(axes).tolist())  # type: ignore[arg-type]
    return layout.draw(narrow)


class _Layout:
    """A panel for each area with a row for each model, or `by_model` the other way round."""

    def __init__(
        self,
        result: Result,
        standings: Standings,
        areas: list[str],
        models: list[str],
        others: list[str],
        *,
        by_model: bool,
    ) -> None:
        self.result = result
        self.standings = standings
        self.scale = Scale(result)
        self.by_model = by_model
        self.panels = models if by_model else areas
        self.rows = areas if by_model else models
        self.models = models
        self.others = others
        """These share one last row."""
        self.has_twins = any(model in standings.twin_of for model in models)
        # Beside twins or seeds, or in many rows, the subjects' dots would only hide them.
        is_plain = not self.has_twins and "seeds" not in result.tables
        self.has_subjects = is_plain and len(self.rows) <= _MAX_ROWS_WITH_SUBJECTS

    def draw(self, narrow: bool) -> Figure:
        """Draw a new figure, for a page or for a phone."""
        labels = self._row_labels(longest=24 if narrow else 34)
        per_row = 5
        if narrow:
            per_row = 1
        elif max(map(len, labels)) > 16 and len(self.panels) > 5:
            per_row = 4
        n_bands = math.ceil(len(self.panels) / per_row)
        n_columns = math.ceil(len(self.panels) / n_bands)
        row_height = 0.38 if self.has_twins or self.has_subjects else 0.24
        if len(labels) * n_bands > 12:
            row_height *= 0.56 if self.has_twins else 0.62
        width = style.PAGE_WIDTH if n_columns > 1 else 5.4
        height = n_bands * (row_height * len(labels) + 0.5) + (1.0 if narrow else 0.6)
        figure = Figure((style.PHONE_WIDTH if narrow else width, height), layout="constrained")
        grid = figure.subplots(n_bands, n_columns, sharex=True, squeeze=False)
        axes = list(grid.flat)
        for spare in axes[len(self.panels) :]:
            spare.remove()
        axes = axes[: len(self.panels)]

        entries = self._draw_panels(axes, n_columns, labels)
        if n_columns == 1:
            axes[-1].set_xlabel(self.scale.label)
        else:
            figure.supxlabel(self.scale.label)
        if list(entries) != ["score"]:
            style.legend(figure, entries)
        return figure

    def draw_into(self, axes: list[Axes]) -> Figure:
        """Draw into the user's axes, and leave the rest of their figure alone."""
        if len(axes) != len(self.panels) or not all(isinstance(ax, Axes) for ax in axes):
            raise InputError(
                f"The figure needs one Matplotlib Axes for each of its {len(self.panels)} areas, "
                f"and got {len(axes)} objects. Give that many, or choose areas with `areas`."
            )
        self._draw_panels(axes, len(axes), self._row_labels(longest=34))
        for ax in axes:
            ax.set_xlabel(self.scale.label)
        figure = axes[0].get_figure(root=True)
        assert figure is not None
        return figure

    def _row_labels(self, longest: int) -> list[str]:
        labels = list(style.short_labels(self.rows, longest).values())
        if self.others:
            labels.append(counted(len(self.others), "other"))
        return labels

    def _draw_panels(
        self, axes: list[Axes], n_columns: int, labels: list[str]
    ) -> dict[str, Artist]:
        """Draw every panel, and give the legend's entries."""
        drawn: set[str] = set()
        titles = style.short_labels(self.panels, longest=max(16, 80 // n_columns))
        for index, (ax, name) in enumerate(zip(axes, self.panels, strict=True)):
            drawn |= self._draw_panel(ax, name)
            if not self.by_model:
                titles[name] = self.scale.title(name, "\n" if n_columns > 3 else " ")
            ax.set_title(titles[name], fontweight="bold", fontsize=7 if self.by_model else 8, pad=4)
            if index % n_columns == 0:
                ax.set_yticks(range(len(labels)), labels)
            else:
                ax.set_yticks([])
            ax.set_ylim(len(labels) - 0.5, -0.5)
            ax.spines["left"].set_visible(False)
            ax.tick_params(axis="y", length=0)
            ax.tick_params(axis="x", labelbottom=True)
            ax.xaxis.set_major_locator(MaxNLocator(3 if n_columns > 2 else 5, steps=[1, 2, 5, 10]))
            ax.xaxis.set_major_formatter("{x:g}")
        entries = marks.legend_entries(drawn)
        for area in self.rows if self.by_model else self.panels:
            entries |= self.scale.ceiling_entry(area)
        return entries

    def _draw_panel(self, ax: Axes, name: str) -> set[str]:
        panel = marks.Panel(self.result, self.standings, self.scale)
        for y, row in enumerate(self.rows):
            area, model = (row, name) if self.by_model else (name, row)
            has_row = self.standings.twin_of.get(model) in self.models
            panel.add_model(area, model, y, with_twin=not has_row)
            if self.has_subjects:
                panel.add_subjects(area, model, y)
            if self.by_model:
                self._draw_ceiling(ax, area, y - 0.42, y + 0.42)
                if len(self.standings.models) > 1:
                    panel.add_highest(area, y)
        n_rows = len(self.rows) + bool(self.others)
        if self.others:
            panel.add_others(name, self.others, len(self.rows))
        if not self.by_model:
            self._draw_ceiling(ax, name, -0.5, n_rows - 0.5)
            if self.standings.reference:
                score = self.standings.rows[self.standings.reference, name][self.scale.column]
                ax.axvline(score, color="black", linewidth=0.6, linestyle=style.DASHES[1])
        between_rows = np.arange(n_rows) - 0.5
        across = ax.get_yaxis_transform()
        ax.hlines(between_rows, 0, 1, transform=across, color="#ececec", linewidth=0.5, zorder=0)
        ax.axvline(0, color="black", linewidth=0.5, zorder=1)
        return panel.draw(ax)

    def _draw_ceiling(self, ax: Axes, area: str, top: float, bottom: float) -> None:
        lower, upper = self.scale.ceiling(area)
        if not np.isnan(upper):
            ax.fill_betweenx([top, bottom], lower, upper, **CEILING_BAND)
        elif not np.isnan(lower):
            ax.plot([lower, lower], [top, bottom], solid_capstyle="butt", **CEILING_LINE)
