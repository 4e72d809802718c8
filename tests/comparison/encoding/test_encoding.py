import dataclasses
import shutil
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import whatwhere as ww
from tests.support.simulations import scratch_cache, simulate_encoding
from whatwhere.comparison.dependence import Timeline
from whatwhere.comparison.encoding import scorer
from whatwhere.comparison.encoding.regression import Regression
from whatwhere.comparison.encoding.targets import split_stimuli
from whatwhere.features.extractor import Extractor

N = 200


def planted(n_repeats=3, seed=0):
    rng = np.random.default_rng(seed)
    causes = rng.normal(size=(N, 6))
    signal = causes @ rng.normal(size=(6, 20))
    responses = signal / signal.std(0) + rng.normal(size=(n_repeats, N, 20)) * np.linspace(
        0.5, 9, 20
    )
    wide = causes @ rng.normal(size=(6, 400)) + 3 * rng.normal(size=(N, 400))
    return responses, ww.Features(
        {"noise": rng.normal(size=(N, 30)), "wide": wide, "dead": np.ones((N, 5))}
    )


def dataset(responses, **options):
    return ww.Dataset.from_arrays(np.zeros((N, 1, 1, 3), np.uint8), responses, **options)


def encode(features, responses, **options):
    return ww.compare(features, dataset(responses, **options), method="encoding")


def test_units_match_scikit_learn():
    responses, features = planted()
    result = encode(features, responses)
    train, test = split_stimuli(dataset(responses), 0)["subject"]
    assert (len(train), len(test)) == (170, 30)
    units = result.units
    wide = features.layers["wide"]
    x = PCA().fit(wide[train]).transform(wide)
    y = responses.mean(0)[:, units["unit"]]
    predicted = Ridge(units["penalty"].to_numpy()).fit(x[train], y[train]).predict(x[test])
    np.testing.assert_allclose(
        units["r2"], r2_score(y[test], predicted, multioutput="raw_values"), atol=1e-4
    )
    np.testing.assert_allclose(
        units["r"],
        [np.corrcoef(a, b)[0, 1] for a, b in zip(y[test].T, predicted.T, strict=True)],
        atol=1e-4,
    )
    (row,) = result.summary.itertuples()
    assert row.layer == "wide"
    assert row.normalized == pytest.approx(units["r2"].mean() / units["ceiling"].mean())
    assert units["ceiling"].min() >= 0.1
    assert 5 < len(units) < 20
    assert any("dead left out" in note for note in result.notes)


def test_the_test_responses_choose_nothing(monkeypatch):
    components = []
    principal_scores = scorer.principal_scores

    def recording(*arguments):
        components.append(principal_scores(*arguments))
        return components[-1]

    monkeypatch.setattr(scorer, "principal_scores", recording)
    responses, features = planted()
    before = encode(features, responses)
    _, test = split_stimuli(dataset(responses), 0)["subject"]
    responses[:, test] = 50 * features.layers["noise"][test, :20]
    after = encode(features, responses)
    chosen = ["unit", "layer", "penalty", "ceiling"]
    pd.testing.assert_frame_equal(after.units[chosen], before.units[chosen], check_exact=True)
    assert len(components) == 6
    np.testing.assert_equal(components[:3], components[3:])
    assert after.summary["score"].item() < 0 < before.summary["score"].item()


def test_an_r2_below_zero_is_not_called_above_chance():
    responses, features = planted()
    _, test = split_stimuli(dataset(responses), 0)["subject"]
    responses[:, test] += 10
    result = encode(features, responses)
    (row,) = result.summary.itertuples()
    assert row.score < 0
    assert row.p < 0.01
    assert result.finding.startswith("No model scores above chance")


def test_scaling_a_layer_changes_no_score():
    responses, features = planted()
    scaled = ww.Features({name: 1000 * values for name, values in features.layers.items()})
    np.testing.assert_allclose(
        *(encode(f, responses).scores["score"] for f in (features, scaled)), atol=1e-5
    )


def test_constant_and_missing_units_are_left_out_and_counted():
    responses, features = planted()
    padded = np.concatenate(
        [responses, np.ones((3, N, 1)), np.full((3, N, 1), np.nan), responses[..., :1]], axis=2
    )
    padded[:, :40, -1] = np.nan
    given = padded.copy()
    result = encode(features, padded, areas=["all"] * 21 + ["gone", "all"])
    pd.testing.assert_frame_equal(result.summary, encode(features, responses).summary)
    assert any("3 constant or missing" in note for note in result.notes)
    assert any("no unit left in gone" in note for note in result.notes)
    np.testing.assert_array_equal(padded, given)


def test_without_repeats_all_units_are_kept():
    responses, features = planted(n_repeats=1)
    result = encode(features, responses)
    assert len(result.units) == 20
    assert result.summary["normalized"].isna().all()


def test_a_killed_job_goes_on_from_its_layer_and_subject(monkeypatch):
    def dying(self, subject, draws):
        calls.append(subject.name)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return fit(self, subject, draws)

    calls = []
    fit = Regression.fit
    monkeypatch.setattr(Regression, "fit", dying)
    responses, features = planted()
    both = {"a": responses, "b": planted(seed=1)[0]}
    with pytest.raises(KeyboardInterrupt):
        encode(features, both)
    assert encode(features, both).subjects["layer"][0] == "wide"
    assert calls[4:] == ["b", "a", "b"]


def test_a_model_that_cannot_fit_is_refused_before_it_is_run(monkeypatch):
    responses = np.random.default_rng(0).normal(size=(9000, 1))
    many = ww.Dataset.from_arrays(np.zeros((9000, 1, 1, 3), np.uint8), responses)
    monkeypatch.setattr(Extractor, "stored", None)
    with pytest.raises(
        ww.InputError, match=r"Encoding 9,000 stimuli from pixels of pixels needs about \d\.\d GB"
    ):
        ww.compare("pixels", many, method="encoding", memory="1GB")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    with pytest.raises(ww.InputError, match="needs 442 MB of disk"):
        ww.compare("pixels", many, method="encoding")


def test_a_movie_is_tested_on_its_end_against_shifts():
    rng = np.random.default_rng(0)
    causes, others = np.cumsum(rng.normal(size=(2, 400, 4)), axis=1)
    responses = np.hstack([causes, others]) + 0.3 * rng.normal(size=(400, 8))
    movie = ww.Dataset.from_arrays(
        np.zeros((1, 400, 1, 1, 3), np.uint8),
        responses,
        areas=["driven"] * 4 + ["other"] * 4,
        block_frames=1,
    )
    train, test = split_stimuli(movie, 0, Timeline.of_one_clip(np.arange(400)))["subject"]
    assert train.max() + 5 < test.min() == 340
    features = ww.Features({"causes": causes}, ids=[stimulus.label for stimulus in movie.stimuli])
    driven, other = ww.compare(features, movie, method="encoding").summary["p"]
    assert driven == 1 / 31
    assert other > 0.05


def test_the_true_causes_reach_the_simulated_ceiling():
    made = ww.simulate("human", size=8, n_subjects=3, n_units=40)
    result = ww.compare(
        [made.causes["dorsal"], made.causes["ventral"]], made.dataset, method="encoding"
    )
    matching = result.summary[result.summary["model"] == result.summary["stream"] + " causes"]
    np.testing.assert_allclose(matching["ceiling"], made.ceiling, atol=0.015)
    np.testing.assert_allclose(matching["normalized"], 1, atol=0.06)
    assert result.interactions["p"].item() < 0.001


def test_false_positives_power_and_coverage():
    with scratch_cache():
        rates = simulate_encoding(n_runs=40, n_subjects=1)
    assert (
        np.mean([rates[test][0] for test in ("no content", "equal models", "one stream noisier")])
        <= 0.1
    )
    assert min(rates[test][0] for test in ("planted", "better model")) >= 0.8
    assert rates["planted"][1] >= 0.85


def test_a_fit_that_noise_hurts_more_is_not_an_interaction():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(1000, 4))
    signal = np.tile(causes @ rng.normal(size=(4, 50)) / 2, 2)
    noise = np.repeat([0.5, 2.5], 50)
    data = ww.Dataset.from_arrays(
        np.zeros((1000, 1, 1, 3), np.uint8),
        signal + noise * rng.normal(size=signal.shape),
        areas=["V"] * 50 + ["D"] * 50,
        streams={"V": "ventral", "D": "dorsal"},
    )
    padded = np.hstack([causes, rng.normal(size=(1000, 150))])
    models = [ww.Features({"x": x}, name=name) for name, x in (("a", causes), ("b", padded))]
    (row,) = ww.compare(models, data, method="encoding").interactions.itertuples()
    assert row.difference > 0.2
    assert row.p > 0.05
    assert row.low < 0


def test_monkey_v4_is_predicted_and_not_once_shuffled(data):
    real = ww.load_dataset(data / "monkey-v4")
    resnet = dataclasses.replace(ww.load_model("timm:resnet18.a1_in1k"), size=96)
    network = ww.Features(
        ww.extract(resnet, real, layers=["layer3.0"]),
        ids=[s.name for s in real.stimuli],
    )
    shuffled = ww.Features(
        network.layers, name="shuffled", ids=np.random.default_rng(0).permutation(network.ids)
    )
    result = ww.compare([network, "pixels", shuffled], real, method="encoding")
    assert result.contrasts["low"][0] > 0.1
    assert result.summary["low"][2] < 0
    assert result.summary["p"][2] > 0.05
