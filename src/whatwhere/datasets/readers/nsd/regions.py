"""The regions of NSD and Algonauts 2023 by name, as labels of their atlases."""

from collections.abc import Mapping

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.vocabulary import STREAM_REGIONS
from whatwhere.datasets.space import Space

N_VERTICES = 163_842
"""In each hemisphere of fsaverage."""
HEMISPHERES = ("lh", "rh")
_EARLY = {"V1": [1, 2], "V2": [3, 4], "V3": [5, 6], "hV4": [7]}
ATLASES: dict[str, dict[str, list[int]]] = {
    "streams": {name: [label] for label, name in enumerate(STREAM_REGIONS, 1)},
    "prf-visualrois": _EARLY,
    "Kastner2015": _EARLY
    | {"V3AB": [16, 17], **{f"IPS{n}": [18 + n] for n in range(6)}, "SPL": [24], "PHC": [10, 11]},
    "HCP_MMP1": {"PHA": [126, 155, 127], "VMV": [153, 160, 154], "VVC": [163]},
    "floc-places": {"OPA": [1], "PPA": [2], "RSC": [3]},
}
"""Where two atlases have a region of one name, the first that is present gives it."""


def regions(labels: Mapping[str, IntArray]) -> tuple[IntArray, dict[str, IntArray]]:
    """From each atlas's flat labels: (n_units,) indices that are in any region, and each one's units."""
    masks: dict[str, np.ndarray] = {}
    present = [atlas for atlas in ATLASES if atlas in labels]
    for atlas in present:
        for name, numbers in ATLASES[atlas].items():
            masks.setdefault(name, np.isin(labels[atlas], numbers))
    index = np.flatnonzero(np.any(list(masks.values()), axis=0))
    areas = {name: np.flatnonzero(mask[index]) for name, mask in masks.items() if mask.any()}
    return index, areas


def space(
    index: IntArray,
    shape: tuple[int, ...],
    areas: Mapping[str, IntArray],
    affine: FloatArray | None = None,
) -> Space:
    """The units' places, with the borders of the streams among the `areas`."""
    outline = np.zeros(len(index), np.int16)
    for number, name in enumerate(STREAM_REGIONS, 1):
        outline[areas.get(name, [])] = number
    return Space(index, shape, outline, affine)
