"""What `check` says of planted responses, aligned and not."""

import html
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import whatwhere as ww
from tests.helpers import images, responses_to
from whatwhere.comparison.checking import alignment
from whatwhere.comparison.checking.sample import UnitSample
from whatwhere.datasets.recording import Matrices, Matrix, Recording
from whatwhere.datasets.traces import Traces

N_STIMULI = 20
N_REPEATS = 12


def planted(seed=0, signal=0.7, slow_noise=0.0, fixed=False):
    """A shuffled order of trials, and (n_trials, 30) responses to it."""
    rng = np.random.default_rng(seed)
    blocks = [
        np.arange(N_STIMULI) if fixed else rng.permutation(N_STIMULI) for _ in range(N_REPEATS)
    ]
    order = np.concatenate(blocks)
    noise = rng.normal(size=(len(order), 30))
    for trial in range(1, len(order)):
        noise[trial] += slow_noise * noise[trial - 1]
    return order, signal * rng.normal(size=(N_STIMULI, 30))[order] + noise


def check(order, responses, **options):
    data = ww.Dataset.from_arrays(images(N_STIMULI), responses, trials=order, **options)
    return ww.check(data)


def with_traces(window, with_gaps=False):
    """A trial each second, whose response lasts from 0.3 to 0.5 s after its onset."""
    order, responses = planted()
    times = np.arange(50 * len(order)) / 50
    trial = times.astype(int)
    is_on = (times - trial > 0.29) & (times - trial < 0.49)
    values = np.random.default_rng(1).normal(size=(len(times), 30))
    values += is_on[:, None] * (2 + responses[trial])
    values[(times - trial > 0.8) & with_gaps] = np.nan
    data = ww.Dataset.from_arrays(images(N_STIMULI), responses, trials=order, areas="_V1 $x^$")
    onsets = np.arange(len(order), dtype=float)
    recording = replace(
        data.subjects["subject"],
        time_course=Traces(values, times, onsets),
        trials=pd.DataFrame({"onset": onsets}),
    )
    return replace(data, subjects={"subject": recording.window(*window)})


def test_reliability_is_the_correlation_between_trials_of_a_stimulus():
    order, responses = planted()
    recording = Recording(order, responses, {"V1": np.arange(30)})
    z = (responses - responses.mean(axis=0)) / responses.std(axis=0)
    same = (order[:, None] == order) & ~np.eye(len(order), dtype=bool)
    expected = (z @ z.T / 30)[same].mean()
    sample = UnitSample(recording, np.random.default_rng(0))
    np.testing.assert_allclose(sample.as_given, expected, rtol=1e-4)


@pytest.mark.parametrize("design", [{}, {"slow_noise": 0.8}, {"fixed": True, "slow_noise": 0.8}])
def test_aligned_data_raise_no_doubt(design):
    for seed in range(15):
        order, responses = planted(seed, **design)
        sample = UnitSample(
            Recording(order, responses, {"V1": np.arange(30)}), np.random.default_rng(0)
        )
        assert not list(alignment.doubts("m1", sample))


@pytest.mark.parametrize(("shift", "words"), [(1, "1 row later"), (-2, "2 rows earlier")])
def test_shifted_rows_are_named_with_their_direction(shift, words):
    order, responses = planted()
    checked = check(np.roll(order, shift), responses)
    assert checked.finding == "The data look misaligned."
    assert "near zero" in checked.doubts[0]
    assert words in checked.doubts[1]
    assert set(checked.doubts) <= set(checked.notes)


def test_a_dropped_trial_is_found_where_it_was_dropped():
    order, responses = planted()
    (doubt,) = check(order[:-1], np.delete(responses, 170, axis=0)).doubts
    assert "1 row later" in doubt
    assert abs(int(doubt.split("about trial ")[1].split()[0]) - 171) <= 3


def test_one_silent_area_is_not_called_misaligned():
    order, responses = planted()
    responses[:, 15:] = planted(signal=0)[1][:, 15:]
    checked = check(order, responses, areas=["V1"] * 15 + ["CA1"] * 15)
    assert checked.finding.startswith("No sign of misalignment")
    assert "near zero in CA1:" in checked.doubts[0]


def test_a_fixed_order_admits_that_a_shift_would_not_show():
    assert "would not show" in check(*planted(fixed=True)).finding
    assert check(*planted()).finding == "No sign of misalignment."


def test_a_subject_whose_matrix_is_in_another_order_stands_out():
    data = ww.Dataset.from_arrays(images(60), responses_to(images(60)))
    means = [responses_to(images(60), 300, seed=seed).mean(axis=0) for seed in range(4)]
    means[2] = np.roll(means[2], 1, axis=0)
    subjects = {
        f"s{index}": Matrices({"IT": Matrix(np.arange(60), np.corrcoef(mean))})
        for index, mean in enumerate(means)
    }
    checked = ww.check(replace(data, subjects=subjects))
    assert checked.finding == "The data of 1 of 4 subjects are very noisy, or misaligned."
    assert checked.doubts[0].startswith("s2: agreement")


def test_a_window_before_the_response_is_told_of_a_later_one():
    doubts = ww.check(with_traces((0.1, 0.3))).doubts
    assert "a later window, from 0.3 to 0.5 s" in doubts[-1]


def test_a_window_after_the_response_is_told_of_an_earlier_one():
    doubts = ww.check(with_traces((0.5, 0.7))).doubts
    assert "an earlier window, from 0.3 to 0.5 s" in doubts[-1]


def test_the_page_draws_the_time_course_and_opens_again(tmp_path):
    checked = ww.check(with_traces((0.3, 0.5), with_gaps=True), out=tmp_path)
    assert not checked.doubts
    course = checked.time_course
    assert 0.3 < course.loc[course["reliability"].idxmax(), "time"] < 0.5
    # The last fifth of each second was not recorded.
    assert not course["time"].between(-0.17, -0.04).any()

    figure = checked.plot()
    window = figure.axes[0].patches[0]
    assert (window.get_x(), window.get_width()) == pytest.approx((0.3, 0.2))
    assert "_V1 $x^$" in [text.get_text() for text in figure.legends[0].texts]
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert all(note in page for note in checked.notes)
    assert "from 0.3 to 0.5 s after onset" in page
    pd.testing.assert_frame_equal(ww.load_result(tmp_path).table, checked.table)
