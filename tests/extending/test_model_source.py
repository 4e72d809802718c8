"""A family of models added from outside the package."""

import numpy as np
import pytest
from torch import nn

import whatwhere as ww
from tests.helpers import images, responses_to


def blurred(width, seed):
    return ww.Model(nn.AvgPool2d(int(width)), size=8, mean=0.0, std=1.0)


def test_a_registered_source_is_scored_by_name():
    ww.register_source("blurred:", blurred)
    data = ww.Dataset.from_arrays(images(24), responses_to(images(24)))
    scores = ww.compare(["blurred:1", "blurred:4"], data).summary.set_index("model").score
    assert scores["blurred:1"] > scores["blurred:4"] + 0.1
    np.testing.assert_allclose(
        ww.extract("blurred:8", images(1))["output"].mean(), images(1).mean() / 255, rtol=1e-5
    )
    with pytest.raises(ww.InputError, match="blurred:NAME"):
        ww.load_model("blured:2")
