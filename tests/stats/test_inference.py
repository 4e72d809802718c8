import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

from whatwhere.stats.inference import benjamini_hochberg


@given(st.lists(st.floats(0, 1) | st.sampled_from([np.nan, 0.05]), max_size=30))
def test_the_adjustment_equals_scipys_and_passes_over_missing_tests(values):
    p = np.array(values, float)
    known = ~np.isnan(p)
    expected = p.copy()
    expected[known] = false_discovery_control(p[known])
    np.testing.assert_allclose(benjamini_hochberg(p), expected)
