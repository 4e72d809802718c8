"""From tuning curves to the indices that physiologists report. Units are on the last axis."""

import numpy as np

from whatwhere._utils.arrays import FloatArray
from whatwhere.probes.tuning.stimuli import (
    COHERENCES,
    DIRECTIONS,
    FLOWS,
    N_DIRECTIONS,
    PLAID_STEPS,
)

PATTERN_CRITERION = 1.28
_HIGHEST_CORRELATION = 0.9999
"""A model has no noise, and a perfect correlation would have an infinite z-score."""

type Columns = dict[str, np.ndarray]


def direction_indices(curves: FloatArray) -> Columns:
    """From (N_DIRECTIONS, n_units) responses to gratings."""
    weights = curves / curves.sum(axis=0)
    once = np.exp(1j * DIRECTIONS)
    best = curves.argmax(axis=0)
    steps_from_best = (np.arange(N_DIRECTIONS)[:, None] + best) % N_DIRECTIONS
    turned = np.take_along_axis(curves, steps_from_best, axis=0)
    quarter = N_DIRECTIONS // 4
    opposite = turned[2 * quarter]
    orthogonal = (turned[quarter] + turned[3 * quarter]) / 2
    # Of the peak's lobe alone: the sum over both lobes points anywhere if they are nearly equal.
    in_lobe = np.cos(DIRECTIONS[:, None] - DIRECTIONS[best]) > 0.1
    return {
        "osi": np.abs(once**2 @ weights),
        "dsi": np.abs(once @ weights),
        "osi_peak": _contrast(turned[0], orthogonal),
        "dsi_peak": _contrast(turned[0], opposite),
        "preferred_direction": np.angle(once @ (weights * in_lobe), deg=True).round(6) % 360,
    }


def pattern_indices(gratings: FloatArray, plaids: FloatArray) -> Columns:
    """From (N_DIRECTIONS, n_units) twice, as Smith, Majaj and Movshon (2005) do."""
    components = np.roll(gratings, PLAID_STEPS, axis=0) + np.roll(gratings, -PLAID_STEPS, axis=0)
    with_pattern = _correlation(plaids, gratings)
    with_components = _correlation(plaids, components)
    between = _correlation(gratings, components)
    pattern_z = _partial_z(with_pattern, with_components, between)
    component_z = _partial_z(with_components, with_pattern, between)
    is_pattern = pattern_z - np.maximum(component_z, 0) > PATTERN_CRITERION
    is_component = component_z - np.maximum(pattern_z, 0) > PATTERN_CRITERION
    return {
        "pattern_index": pattern_z - component_z,
        "pattern_z": pattern_z,
        "component_z": component_z,
        "cell_type": np.select([is_pattern, is_component], ["pattern", "component"], "unclassed"),
    }


def dot_indices(coherent: FloatArray, by_coherence: FloatArray, flows: FloatArray) -> Columns:
    """Find the coherence threshold, and the preference for optic flow over translation.

    Parameters
    ----------
    coherent : (n_directions, n_samples, n_units)
        To fully coherent dots. They choose each unit's direction, on samples of their own.
    by_coherence : (n_coherences, n_directions, n_samples, n_units)
    flows : (n_flows, n_samples, n_units)
    """
    n_directions, _, n_units = coherent.shape
    units = np.arange(n_units)
    best = coherent.mean(axis=1).argmax(axis=0)
    opposite = (best + n_directions // 2) % n_directions
    preferred = by_coherence[:, best, :, units]  # (n_units, n_coherences, n_samples)
    null = by_coherence[:, opposite, :, units]
    deviation = np.sqrt((preferred.var(axis=2, ddof=1) + null.var(axis=2, ddof=1)) / 2)
    is_told = (preferred.mean(axis=2) - null.mean(axis=2)) > deviation
    is_told_from_here = np.logical_and.accumulate(is_told[:, ::-1], axis=1)[:, ::-1]
    lowest = np.array(COHERENCES)[is_told_from_here.argmax(axis=1)]

    # The cardinal directions only: the best of more candidates would be the larger by chance.
    translation = by_coherence[-1, :: n_directions // len(FLOWS)].mean(axis=1).max(axis=0)
    by_flow = flows.mean(axis=1)
    flow_index = _contrast(by_flow.max(axis=0), translation)
    best_flow = np.array(list(FLOWS))[by_flow.argmax(axis=0)]
    return {
        "coherence_threshold": np.where(is_told[:, -1], lowest, np.nan),
        "flow_index": flow_index,
        "preferred_flow": np.select(
            [flow_index > 0, flow_index <= 0], [best_flow, "translation"], ""
        ),
    }


def shape_indices(usual: FloatArray, moved: FloatArray, resized: FloatArray) -> Columns:
    """From (n_shapes, n_units), and (n_places or n_sizes, n_shapes, n_units) twice.

    Selectivity is the sparseness of Vinje and Gallant (2000). Tolerance is how well the order of
    preference keeps, as a correlation; where the unit falls silent, that counts as 0.
    """
    density = usual.mean(axis=0) ** 2 / (usual**2).mean(axis=0)
    is_tuned = np.ptp(usual, axis=0) > 0
    columns = {"shape_selectivity": (1 - density) / (1 - 1 / len(usual))}
    for name, changed in (("place_tolerance", moved), ("size_tolerance", resized)):
        kept = np.nan_to_num([_correlation(usual, responses) for responses in changed])
        columns[name] = np.where(is_tuned, kept.mean(axis=0), np.nan)
    return columns


def _contrast(a: FloatArray, b: FloatArray) -> FloatArray:
    return (a - b) / (a + b)


def _correlation(a: FloatArray, b: FloatArray) -> FloatArray:
    """Along the first axis; NaN where either is constant."""
    products = (a - a.mean(axis=0)) * (b - b.mean(axis=0))
    r = products.mean(axis=0) / (a.std(axis=0) * b.std(axis=0))
    return np.clip(r, -_HIGHEST_CORRELATION, _HIGHEST_CORRELATION)


def _partial_z(wanted: FloatArray, other: FloatArray, between: FloatArray) -> FloatArray:
    partial = (wanted - other * between) / np.sqrt((1 - other**2) * (1 - between**2))
    partial = np.clip(partial, -_HIGHEST_CORRELATION, _HIGHEST_CORRELATION)
    return np.arctanh(partial) * np.sqrt(N_DIRECTIONS - 3)
