"""The fitted map from one layer's features to some units."""

from dataclasses import dataclass

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class LinearMap:
    """Responses are (features - mean) @ projection @ weights + intercept."""

    layer: str
    mean: FloatArray
    """(n_features,)"""
    projection: FloatArray
    """(n_features, n_components) The principal axes.

    Where the units are fewer than those, it is already multiplied by the ridge weights, and
    `weights` is the identity.
    """
    weights: FloatArray
    """(n_components, n_units)"""
    intercept: FloatArray
    """(n_units,)"""
    columns: IntArray
    """(n_units,) Each unit's place among the units of all subjects, side by side."""

    def predict(self, features: FloatArray) -> FloatArray:
        """From (n_stimuli, ...) to (n_stimuli, n_units)."""
        centred = features.reshape(len(features), -1) - self.mean
        return centred @ self.projection @ self.weights + self.intercept


def subject_columns(n_units: dict[str, int]) -> dict[str, slice]:
    """Give each subject's place among the units of all subjects, side by side."""
    ends = np.cumsum(list(n_units.values())).tolist()
    return {
        subject: slice(end - count, end)
        for (subject, count), end in zip(n_units.items(), ends, strict=True)
    }
