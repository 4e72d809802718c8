"""Windows of spikes and traces, against counting and averaging one window at a time."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from whatwhere.datasets import spikes
from whatwhere.datasets.combined import Gaps, between
from whatwhere.datasets.presentation import in_presentation_order
from whatwhere.datasets.recording import Recording
from whatwhere.datasets.traces import Traces

seeds = st.integers(0, 10**6)


def windows(rng, n):
    """In whole milliseconds, so that the oracle is exact. They overlap, and one lies far away."""
    return np.append(rng.integers(1000, size=n), 10**7), rng.integers(1, 200, size=n + 1)


@given(seeds)
def test_rates_are_counts_over_durations(seed):
    rng = np.random.default_rng(seed)
    onsets, lengths = windows(rng, 30)
    onsets = onsets[: rng.integers(1, 32)]
    lengths = lengths[: len(onsets)]
    trains = [rng.integers(-100, 1300, size=rng.integers(300)) * 1.0 for _ in range(5)]
    trains[2] = np.append(trains[2], [np.nan, np.inf])
    stops = np.cumsum([len(train) for train in trains])
    ranges = np.column_stack([np.append(0, stops[:-1]), stops])[[0, 2, 3, 4]]
    course = spikes.Spikes(spikes.SpikeTrains(np.concatenate(trains) / 1000, ranges), onsets / 1000)
    expected = [
        [np.sum((train >= start) & (train < start + length)) / length for train in trains]
        for start, length in zip(onsets - 70, lengths, strict=True)
    ]
    rates = course.mean(-0.07, (lengths - 70) / 1000)
    np.testing.assert_allclose(rates, 1000 * np.delete(expected, 1, axis=1), rtol=1e-6)


@given(seeds)
def test_means_of_traces_pass_over_missing_samples_in_any_order_of_trials(seed):
    rng = np.random.default_rng(seed)
    onsets, lengths = windows(rng, 8)
    onsets = 10 * onsets + np.arange(9)
    times = np.arange(0, 9000, 30)
    values = pd.DataFrame(rng.normal(size=(300, 3))).where(lambda table: table < 1)
    course = Traces(values.to_numpy(), times / 1000, onsets / 1000)
    trials = pd.DataFrame({"onset": onsets / 1000, "length": lengths / 1000})
    recording = Recording(np.arange(9), np.zeros((9, 3)), {}, trials=trials, time_course=course)
    recording = in_presentation_order(recording)
    expected = [
        values[(times >= onset) & (times < onset + length)].mean()
        for onset, length in sorted(zip(onsets, lengths, strict=True))
    ]
    means = recording.window(0.0, recording.trials["length"].to_numpy()).responses
    np.testing.assert_allclose(means, expected)


@given(seeds)
def test_a_window_is_lost_if_any_of_it_was_not_observed(seed):
    rng = np.random.default_rng(seed)
    firsts = rng.integers(50, size=rng.integers(12))
    intervals = np.column_stack([firsts, firsts + rng.integers(1, 15, size=len(firsts))])
    observed = {time for first, stop in intervals for time in range(first, stop)}
    starts = np.arange(-2, 60)
    expected = [not observed >= {start, start + 1, start + 2} for start in starts]
    gaps = Gaps(between(intervals / 10), slice(None))
    assert gaps.touch(starts / 10, starts / 10 + 0.3).tolist() == expected
