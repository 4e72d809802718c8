"""The result of a searchlight, from its maps."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from whatwhere._utils.arrays import FloatArray
from whatwhere.comparison.scan.record import scan_record
from whatwhere.comparison.scan.scan import Scan
from whatwhere.comparison.searchlight.mapping import Map, Volume
from whatwhere.comparison.searchlight.result import GROUP, Searchlight
from whatwhere.results.parts import ALPHA
from whatwhere.results.tables import table_of
from whatwhere.stats.similarity import MIN_UNITS


def make_result(
    scan: Scan,
    volumes: Mapping[str, Volume],
    maps: Mapping[str, Map],
    group: Map | None,
    radius: float,
) -> Searchlight:
    """Gather the arrays, the table of peaks and the record."""
    scan.require_scores(
        np.hstack([found.score for found in maps.values()]),
        f"No sphere of {radius:g} mm holds {MIN_UNITS} voxels that vary; give a larger radius.",
    )
    subjects = {str(number): name for number, name in enumerate(maps, 1)}
    owners = {owner: (name, maps[name]) for owner, name in subjects.items()}
    if group:
        owners = {GROUP: (f"mean of {len(maps)}", group)} | owners

    arrays: dict[str, np.ndarray] = {}
    rows = []
    for owner, (name, found) in owners.items():
        scores = scan.layers.mean_over_seeds(found.score)
        p = np.where(np.isnan(scores), np.nan, found.test.corrected_p())
        arrays |= found.space.to_arrays(owner) | {f"score/{owner}": scores}
        if not np.isnan(p).all():
            # Rounded down, so that a p of exactly 0.05 is not above it in single precision.
            single = p.astype(np.float32)
            arrays[f"p/{owner}"] = np.where(single > p, np.nextafter(single, 0), single)
        for number, model in enumerate(scan.layers.groups):
            peak = _peak(scan, found, model, scores[number], p[number])
            rows.append({"model": model, "subject": name} | peak)

    summary = table_of(rows, "model subject layer", "score x y z p_corrected")
    for column in ("n_voxels", "n_above_chance"):
        summary[column] = [row[column] for row in rows]
    settings = {
        "radius": float(radius),
        "sphere_voxels": sorted({volume.sphere_size for volume in volumes.values()}),
        "mapped_models": list(scan.layers.groups),
        "mapped_subjects": subjects,
    }
    record = scan_record(scan, settings, list(_notes(volumes, maps, group)))
    return Searchlight({"summary": summary}, record, arrays)


def _peak(scan: Scan, found: Map, model: str, scores: FloatArray, p: FloatArray) -> dict[str, Any]:
    n_above_chance = np.nan if np.isnan(p).all() else int(np.sum(p <= ALPHA))
    counts = {"n_voxels": int(np.isfinite(scores).sum()), "n_above_chance": n_above_chance}
    if not counts["n_voxels"]:
        return {"layer": "", **counts}
    best = np.nanargmax(scores)
    voxel = np.unravel_index(found.index[best], found.space.shape)
    x, y, z, _ = np.asarray(found.space.affine) @ [*voxel, 1]
    layer = scan.layers.most_chosen(model, found.chosen[:, best])
    place = {"x": x, "y": y, "z": z}
    return {"layer": layer, "score": scores[best], "p_corrected": p[best], **place, **counts}


def _notes(
    volumes: Mapping[str, Volume], maps: Mapping[str, Map], group: Map | None
) -> Iterator[str]:
    for name, volume in volumes.items():
        if volume.n_left_out:
            yield f"{name}: {volume.n_left_out:,} constant or missing voxels are left out."
        n_empty = np.isnan(maps[name].score).all(axis=0).sum()
        if n_empty:
            yield f"{name}: {n_empty:,} spheres have too few voxels or stimuli for a score."
    if len(volumes) > 1 and group is None:
        yield (
            "The subjects' grids differ, or their masks share no voxel, so their mean is left "
            "empty. For that, give responses that were all normalised to one template and grid."
        )
    elif group:
        yield (
            "The subjects have one grid, and their mean takes them to be aligned on it. Its p is "
            "against chance in these subjects, and does not generalise to others."
        )
