import pandas as pd
import pytest
from scipy import stats

from whatwhere.studies.objectives.table import means_over_seeds

MEASURES = ["step_accuracy", "dots", "shapes", "index", "ventral", "dorsal"]


def intervals(values, metric):
    seeds = pd.DataFrame({"run": "ours", **dict.fromkeys(MEASURES, values)})
    table = means_over_seeds(seeds, metric)
    return {row.measure: (row.low, row.high) for row in table.itertuples()}


def test_an_interval_inside_its_range_is_the_t_interval():
    values = [0.41, 0.44, 0.5]
    expected = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    assert intervals(values, "tau-b") == dict.fromkeys(MEASURES, pytest.approx(expected))


def test_an_interval_is_cut_to_the_range_of_its_measure():
    values = [0.2, 0.9]
    uncut = stats.ttest_1samp(values, 0).confidence_interval()
    found = intervals(values, "tau-b")
    assert found["step_accuracy"] == found["dots"] == found["shapes"] == (0, 1)
    assert found["index"] == found["ventral"] == found["dorsal"] == (-1, 1)
    assert intervals(values, "r2")["dorsal"] == pytest.approx((uncut.low, 1))
