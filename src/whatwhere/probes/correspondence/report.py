"""The report of the correspondence probe."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from whatwhere._utils.arrays import FloatArray
from whatwhere.probes.correspondence.result import Correspondence
from whatwhere.probes.figures import accuracy_curves
from whatwhere.results import style
from whatwhere.results.parts import Methods, Section


def finding(result: Correspondence) -> str:
    model, untrained, colour, _ = result.probe.itertuples()
    return (
        f"In held-out views of {result.record['dataset']['name']}, {model.model} finds the same "
        f"point {model.accuracy:.0%} of the time, against {untrained.accuracy:.0%} for the "
        f"untrained network, {colour.accuracy:.0%} for colour and {model.chance:.0%} by chance."
    )


def sections(result: Correspondence) -> Iterator[Section]:
    yield Section(
        "Two views",
        "For points that both views see. Matching by place in the grid is listed to show that it "
        "cannot answer.",
        table=result.probe.drop(columns=["pathway", "task", "layer"]),
    )
    yield Section(
        "One example",
        "The first sample drawn. Features are shown by their three leading components, so that the "
        "same colour means the same feature. Occupancy is predicted from the first view alone, and "
        "is shown from above, in the level with the most surface; the camera looks up the page, "
        "and grey was never seen.",
        figure=("example", lambda: _example(result)),
    )
    memory = result.curves.drop(columns=["pathway", "task", "layer", "curve"])
    yield Section(
        "Memory",
        "For all of a view's points in the grid, whether or not the remembered views see them.",
        figure=("memory", lambda: accuracy_curves(result.curves)),
        table=memory.rename(columns={"x": "views"}),
    )


def _example(result: Correspondence) -> Figure:
    """Draw what `example_arrays` describes."""
    arrays = {name: values.astype(float) for name, values in result.arrays.items()}
    views = arrays["colour"].clip(0, 1)
    features = _components_as_colour(arrays["features"])
    level = int(arrays["level"])
    images = [
        ("First view", views[0]),
        ("Its features", features[0]),
        ("Predicted occupancy", arrays["predicted"][::-1, level]),
        ("Second view", views[1]),
        ("Its features", features[1]),
        ("Occupancy in both views", arrays["observed"][::-1, level]),
    ]
    figure, axes = style.panels(len(images), per_row=3, height=2.3, extra=0)
    for ax, (title, image) in zip(axes, images, strict=True):
        ax.imshow(image, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        ax.set(title=title, xticks=[], yticks=[], facecolor="#c8c8c8")
        ax.spines[:].set_visible(True)
    return figure


def _components_as_colour(features: FloatArray) -> FloatArray:
    """(..., n_features) to (..., 3): three principal components from 0 to 1. NaN becomes white."""
    known = features[np.isfinite(features).all(axis=-1)]
    components = np.linalg.svd(known - known.mean(axis=0), full_matrices=False).Vh[:3]
    low, high = np.percentile(known @ components.T, [2, 98], axis=0)
    scaled = (features @ components.T - low) / np.maximum(high - low, 1e-9)
    return np.nan_to_num(scaled, nan=1).clip(0, 1)


def methods(result: Correspondence) -> Methods:
    record = result.record
    settings = record["settings"]
    least_shift, most_shift = settings["shift"]
    text = (
        f"Using whatwhere {record['versions']['whatwhere']} with seed {record['seed']}, we drew "
        f"{settings['n_samples']} sets of overlapping held-out views. Each was encoded on a grid "
        f"of {settings['grid']} voxels a side (Sarch et al., 2023), and the last view's grid was "
        f"turned, and shifted by {least_shift:.0%} to {most_shift:.0%} of its side. For each "
        f"surface point we found the nearest feature among {settings['n_candidates']:,} surface "
        "points of the last view, and counted it right within one feature voxel of the true "
        "point. Intervals are t intervals over the sets, and hold for these scenes."
    )
    return Methods(text, record["dataset"]["citations"])
