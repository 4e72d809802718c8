"""Whether time or the stimuli better explain the responses, where similar stimuli came together.

Each explanation is a Gaussian process: every unit is white noise plus a multiple of one kernel.
An explanation's fit is its log likelihood, less that of white noise alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere.stats.drift import rough_kernel, smooth_kernel, standardised, straight_kernel
from whatwhere.stats.neighbours import effective_dimensions, noise_variance

_SIGNAL_TO_NOISE = np.logspace(-2, 5, 43)
"""The multiples of a kernel to try, as its largest eigenvalue over the noise variance."""
_TIME_KERNELS = (
    (rough_kernel, 1 / 32),
    (rough_kernel, 1 / 8),
    (rough_kernel, 1),
    (smooth_kernel, 1 / 8),
    (smooth_kernel, 1 / 2),
    (straight_kernel, 1),
)
"""Each with its time scale, as a share of the recording's length."""


class Explanations:
    """One subject's responses, ready to be fitted by kernels of time and of the stimuli.

    The trials are reduced to two rows for each stimulus: its mean, and its early repeats less its
    late ones. Tuning can show only in the first, and drift shows in both.

    Parameters
    ----------
    repeats : (n_repeats, n_stimuli, n_units)
        With the stimuli in the order in which they first came.
    times : (n_repeats, n_stimuli)
        Each trial's place in the order of presentation.
    """

    def __init__(self, repeats: FloatArray, times: IntArray) -> None:
        n_repeats, n_stimuli, _ = repeats.shape
        self._times = times
        repeats = repeats - repeats.mean(axis=1, keepdims=True)
        means = repeats.mean(axis=0)
        self._mean_products = means @ means.T

        mean = np.ones(n_repeats)
        late_less_early = np.arange(n_repeats) - (n_repeats - 1) / 2
        weights = []
        for contrast in (mean, late_less_early):
            values = np.tensordot(contrast, repeats, 1)
            if np.abs(values).max(initial=0) > 1e-6:
                weights.append(contrast / np.sqrt(noise_variance(values @ values.T)))
        self._weights = np.reshape(weights, (-1, n_repeats))
        """(n_contrasts, n_repeats) Scaled so that the rows of both contrasts have equal noise."""
        rows = np.tensordot(self._weights, repeats, 1).reshape(len(weights) * n_stimuli, -1)
        self._products = rows @ rows.T
        self._n_units = effective_dimensions(self._mean_products)
        self._n_free = len(weights) * (n_stimuli - 1)

    @classmethod
    def of_trials(cls, responses: FloatArray, times: IntArray) -> Explanations | None:
        """From (n_trials, n_units) responses, of which `times` are rows. None if all are flat."""
        repeats = standardised(responses)[times]
        if not repeats.size or np.ptp(repeats.mean(axis=0), axis=0).max() < 1e-6:
            return None
        return cls(repeats, times)

    def fit_of_time(self) -> float:
        """The best fit of drift that runs on through the recording, or restarts in each repeat."""
        return max(self._fit(kernel) for kernel in self._time_kernels())

    def fit_of_steps(self) -> float:
        """The fit of tuning to unknown, sorted categories, less the cost of placing their edges."""
        steps = find_steps(self._mean_products)
        n_stimuli = len(self._mean_products)
        kernel = np.zeros((n_stimuli, n_stimuli))
        for step in steps:
            kernel += step.variance * np.outer(step.contrast, step.contrast)
        return self._fit_of_tuning(kernel) - len(steps) * (np.log(n_stimuli) + 1)

    def fit_of_stimuli(self, products: FloatArray) -> float:
        """The fit of tuning to some features or to their categories, from their Gram matrix."""
        edges = sorted(step.place for step in find_steps(products))
        category = np.searchsorted(edges, np.arange(len(products)), side="right")
        same_category = (category[:, None] == category).astype(float)
        return max(self._fit_of_tuning(products), self._fit_of_tuning(same_category))

    def _time_kernels(self) -> Iterator[FloatArray]:
        times = self._times
        n_repeats, n_stimuli = times.shape
        clocks = [times]
        if n_repeats > 1 and (np.median(times[1:], axis=1) > times[:-1].max(axis=1)).all():
            clocks.append(times - times.min(axis=1, keepdims=True))
        to_rows = np.kron(self._weights, np.eye(n_stimuli))
        for clock in clocks:
            scaled = (clock.ravel() - clock.mean()) / np.ptp(clock)
            for kernel, scale in _TIME_KERNELS:
                yield to_rows @ kernel(scaled / scale) @ to_rows.T

    def _fit_of_tuning(self, kernel: FloatArray) -> float:
        """For an (n_stimuli, n_stimuli) kernel, which is the same in every repeat."""
        gains = self._weights.sum(axis=1)
        return self._fit(np.kron(np.outer(gains, gains), kernel))

    def _fit(self, kernel: FloatArray) -> float:
        """At the best multiple of an (n_rows, n_rows) kernel, and the best noise variance."""
        centring = np.kron(np.eye(len(self._weights)), _centring(self._times.shape[1]))
        eigenvalues, vectors = np.linalg.eigh(centring @ kernel @ centring)
        if eigenvalues[-1] <= 1e-9 * np.trace(kernel):
            return 0.0
        power = np.sum(vectors * (self._products @ vectors), axis=0).clip(0)
        # (n_multiples, n_rows)
        variances = 1 + np.outer(_SIGNAL_TO_NOISE, eigenvalues.clip(0) / eigenvalues[-1])
        unexplained = (power / variances).sum(axis=1) / power.sum()
        deviance = self._n_free * np.log(unexplained) + np.log(variances).sum(axis=1)
        return float(-self._n_units / 2 * deviance.min())


def _centring(n: int) -> FloatArray:
    return np.eye(n) - 1 / n


class Step(NamedTuple):
    """A change of level in a sequence of n items."""

    place: int
    """The first item after the change, from 0."""
    contrast: FloatArray
    """(n,) The items before the change against those after it, with a length of one."""
    variance: float
    """Along that contrast, beyond what noise gives."""


def find_steps(products: FloatArray) -> list[Step]:
    """Binary segmentation of a sequence, from its (n, n) Gram matrix."""
    n = len(products)
    noise = noise_variance(products)
    # The chi-square bound of Laurent and Massart, for the best of n places.
    tail = np.log(n) / effective_dimensions(products)
    threshold = noise * (1 + 2 * np.sqrt(tail) + 2 * tail)
    steps = []
    segments = [(0, n)]
    while segments:
        start, stop = segments.pop()
        if stop - start < 2:
            continue
        # (n_places, segment length)
        contrasts = np.tri(stop - start - 1, stop - start)
        contrasts -= contrasts.mean(axis=1, keepdims=True)
        contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
        variances = np.sum(contrasts @ products[start:stop, start:stop] * contrasts, axis=1)
        best = int(variances.argmax())
        if variances[best] > threshold:
            place = start + best + 1
            contrast = np.pad(contrasts[best], (start, n - stop))
            steps.append(Step(place, contrast, variances[best] - noise))
            segments += [(start, place), (place, stop)]
    return steps
