"""The report of the correspondence probe."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from whatwhere.probes.linear import report as probe
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section
from whatwhere.results.result import Result


def finding(result: Result) -> str:
    model, untrained, colour, _ = result.tables["probe"].itertuples()
    return (
        f"In held-out views of {result.record['dataset']['name']}, {model.model} finds the "
        f"same point {model.accuracy:.0%} of the time, "
        f"against {untrained.accuracy:.0%} for the untrained network, {colour.accuracy:.0%} for "
        f"colour and {model.chance:.0%} by chance."
    )


def sections(result: Result) -> Iterator[Section]:
    yield Section(
        "Two views",
        "For points that both views see. Matching by place in the grid is listed to show that "
        "it cannot answer.",
        table=result.tables["probe"].drop(columns=["pathway", "task", "layer"]),
    )
    yield Section(
        "One example",
        "The first sample drawn. Features are shown by their three leading components, so "
        "that the same "
        "colour means the same feature. Occupancy is predicted from the first view alone, and "
        "is shown from "
        "above, in the level with the most surface; the camera looks up the page, and grey "
        "was never seen.",
        ("example", _example(result)),
    )
    yield Section(
        "Memory",
        "For all of a view's points in the grid, whether or not the remembered views see them.",
        ("memory", probe.curves_figure(result)),
        result.tables["curves"]
        .drop(columns=["pathway", "task", "layer", "curve"])
        .rename(columns={"x": "views"}),
    )


def _example(result: Result) -> Figure:
    colour, features, predicted, observed = (
        result.arrays[name].astype(float)
        for name in ("colour", "features", "predicted", "observed")
    )
    known = features[np.isfinite(features).all(axis=-1)]
    leading = np.linalg.svd(known - known.mean(axis=0), full_matrices=False).Vh[:3]
    low, high = np.percentile(known @ leading.T, [2, 98], axis=0)
    painted = np.nan_to_num(
        (features @ leading.T - low) / np.maximum(high - low, 1e-9), nan=1
    ).clip(0, 1)
    level = int(result.arrays["level"])
    images = {
        "First view": colour[0].clip(0, 1),
        "Its features": painted[0],
        "Predicted occupancy": predicted[::-1, level],
        "Second view": colour[1].clip(0, 1),
        "Its features ": painted[1],
        "Occupancy in both views": observed[::-1, level],
    }
    figure, axes = style.panels(len(images), per_row=3, height=2.3, extra=0)
    for ax, (title, image) in zip(axes, images.items(), strict=True):
        ax.imshow(image, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        ax.set(title=title.strip(), xticks=[], yticks=[], facecolor="#c8c8c8")
        ax.spines[:].set_visible(True)
    return figure


def methods(result: Result) -> Methods:
    record, settings = result.record, result.record["settings"]
    text = (
        f"Using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, we drew "
        f"{settings['n_samples']} sets of overlapping "
        f"held-out views. Each was encoded on a grid of {settings['grid']} voxels a side (Sarch "
        "et al., 2023), and the last view's grid was "
        f"turned, and shifted by {settings['shift'][0]:.0%} to {settings['shift'][1]:.0%} of its "
        "side. For each surface point we found the nearest "
        f"feature among {settings['n_candidates']:,} surface points of the last view, and "
        "counted it right within one feature voxel of the true point. "
        "Intervals are t intervals over the sets, and hold for these scenes."
    )
    return Methods(text, record["dataset"]["citations"])
