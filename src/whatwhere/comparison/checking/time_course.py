"""The mean response, and its reliability, in bins around a subject's response window."""

import itertools

import numpy as np
import pandas as pd

from whatwhere.comparison.checking.sample import UnitSample, mean_of_recorded, z_scored

_N_BINS = 30
"""Each bin is one pass over the recording."""


def binned(subject: str, sample: UnitSample) -> pd.DataFrame:
    """Give a row for each area and bin, without the bins in which nothing was recorded."""
    recording = sample.recording
    assert recording.time_course is not None
    start, stop = np.nanmedian(recording.window_bounds, axis=1)
    earliest = min(start, 0)
    span = max(stop, 0) - earliest
    edges = np.linspace(earliest - span / 2, max(stop, 0) + span, _N_BINS + 1)

    parts = []
    for left, right in itertools.pairwise(edges):
        responses = sample.read(recording.time_course.mean(left, right))
        columns = {
            "subject": subject,
            "area": sample.areas,
            "time": (left + right) / 2,
            "response": sample.by_area(mean_of_recorded(responses))[:-1],
            "reliability": sample.reliability(z_scored(responses), recording.stimulus)[:-1],
            "window_start": start,
            "window_stop": stop,
        }
        parts.append(pd.DataFrame(columns))
    table = pd.concat(parts).dropna(subset="response")
    return table.reset_index(drop=True)
