"""What `compare` does whichever method it is given."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest

import whatwhere as ww
from tests.helpers import images, responses_to
from whatwhere.comparison.reporting.text import methods
from whatwhere.comparison.rsa.method import RSA
from whatwhere.models.spec import ModelSpec


@pytest.fixture(scope="module")
def data():
    stimuli = images(40)
    responses = responses_to(stimuli, 20)
    return ww.Dataset.from_arrays(stimuli, responses, areas=np.repeat(["VISl", "VISam"], 10))


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (ww.compare, {}),
        (ww.compare, {"method": "encoding"}),
        (ww.similarity, {}),
        (ww.dorsal_units, {}),
    ],
)
def test_each_network_is_loaded_once_and_freed_before_the_next(call, options, data, monkeypatch):
    networks = []
    load = ModelSpec.load

    def watched(spec):
        if any(network() for network in networks):
            gc.collect()
        assert not any(network() for network in networks)
        model = load(spec)
        networks.append(weakref.ref(model.module))
        return model

    monkeypatch.setattr(ModelSpec, "load", watched)
    call(["pixels", "pixels"], data, **options)
    assert len(networks) == 2


def test_a_method_with_options_equals_its_keywords(data):
    by_keywords = ww.compare("pixels", data, metric="spearman", cache=False)
    by_object = ww.compare("pixels", data, method=RSA(metric="spearman"), cache=False)
    assert set(by_object.summary["metric"]) == {"spearman"}
    pd.testing.assert_frame_equal(by_object.summary, by_keywords.summary)


@pytest.mark.parametrize("call", ["compare", "similarity", "dorsal_units", "areas", "check"])
def test_without_the_cache_nothing_is_left_in_it(call, data, cache):
    models = [] if call in ("areas", "check") else ["pixels"]
    getattr(ww, call)(*models, data, cache=False)
    assert not [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "cca"}, "Unknown method 'cca'; choose from rsa"),
        ({"protocol": "mine"}, "Unknown protocol 'mine'; choose from default, paper"),
        ({"metric": "r2"}, "Unknown metric 'r2'"),
        ({"method": "encoding", "metric": "tau-b"}, "Encoding is scored by r2"),
        ({"method": "encoding", "resample": "units"}, "no choice of resample"),
        ({"method": RSA(), "protocol": "paper"}, "does not follow the protocol 'paper'"),
        ({"method": RSA}, "a name or an instance"),
    ],
)
def test_options_that_do_not_fit_the_method_are_refused(options, message, data):
    with pytest.raises(ww.InputError, match=message):
        ww.compare("pixels", data, **options)


def test_independent_skips_the_detection_of_a_movie_but_not_given_blocks():
    rng = np.random.default_rng(0)
    walk = np.cumsum(rng.normal(size=(40, 3, 3, 3)), axis=0)
    frames = (128 + 8 * walk).clip(0, 255).astype(np.uint8)
    responses = responses_to(frames, 20, n_repeats=1)
    stills = ww.Dataset.from_arrays(frames, responses)
    blocks = ww.Dataset.from_arrays(frames[None], responses, block_frames=1)

    assert ww.compare("pixels", stills).record["settings"]["movie"]
    declared = ww.compare("pixels", stills, independent=True)
    assert not declared.record["settings"]["movie"]
    assert "dependence between them was not measured" in methods(declared).text
    assert ww.compare("pixels", blocks, independent=True).record["settings"]["movie"]
