from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import whatwhere as ww
from tests.support.method_simulations import compare, dataset_of
from whatwhere.datasets.recording import Matrices, Matrix


def with_trials(dataset, **columns):
    (recording,) = dataset.subjects.values()
    return replace(dataset, subjects={"0": replace(recording, trials=pd.DataFrame(columns))})


def as_matrices(dataset, matrices):
    stimuli = np.arange(len(dataset.stimuli))
    subjects = {str(i): Matrices({"V": Matrix(stimuli, m)}) for i, m in enumerate(matrices)}
    return replace(dataset, subjects=subjects)


def test_euclidean_scores_match_scipy_even_for_one_feature():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(24, 1))
    trials = features + rng.normal(size=(1, 3, 24, 10))
    result = compare({"a": [features]}, dataset_of({"V": trials}), distance="euclidean")
    expected = stats.kendalltau(pdist(features), pdist(trials[0].mean(axis=0))).statistic
    assert result.scores["score"].item() == pytest.approx(expected, abs=1e-4)


def test_crossnobis_sees_through_shared_noise_that_hides_the_model_from_other_distances():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(24, 30))
    shared_noise = 10 * rng.normal(size=(1, 6, 24, 2)) @ rng.normal(size=(2, 30))
    data = dataset_of({"V": features + shared_noise + rng.normal(size=shared_noise.shape)})
    whitened = compare({"a": [features]}, data, distance="crossnobis")
    plain = compare({"a": [features]}, data, distance="euclidean")
    assert whitened.summary["score"].item() > plain.summary["score"].item() + 0.2
    assert whitened.summary["p"].item() <= 0.01


def test_rare_repeats_pass_for_a_category_unless_the_distance_is_cross_validated():
    rng = np.random.default_rng(0)
    trials = rng.normal(size=(1, 6, 24, 200))
    trials[:, 2:, :12] = np.nan
    spread_out = rng.normal(size=(24, 30)) * np.repeat([2, 1], 12)[:, None]
    data = dataset_of({"V": trials})
    assert compare({"a": [spread_out]}, data, distance="euclidean").summary["p"].item() <= 0.01
    assert compare({"a": [spread_out]}, data, distance="crossnobis").summary["p"].item() > 0.05


@pytest.mark.parametrize(
    ("options", "n_rare", "warns"),
    [
        ({}, 12, True),
        ({}, 0, False),
        ({"distance": "euclidean"}, 1, True),
        ({"distance": "euclidean"}, 0, False),
        ({"distance": "crossnobis"}, 12, False),
        ({"method": "cka"}, 12, False),
    ],
)
def test_repeats_that_are_nan_count_as_missing_in_the_warning(options, n_rare, warns):
    rng = np.random.default_rng(0)
    trials = rng.normal(size=(1, 6, 24, 10))
    trials[:, 2:, :n_rare] = np.nan
    models = {"a": [rng.normal(size=(24, 5))]}
    result = compare(models, dataset_of({"V": trials}), n_draws=20, **options)
    assert any("number of repeats" in note for note in result.notes) == warns


def test_crossnobis_is_cross_validated_over_the_runs_of_the_trials_table():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(24, 40))
    # The model matches only what the two repeats of the first run share.
    trials = rng.normal(size=(1, 6, 24, 40))
    trials[:, :2] += 3 * features
    data = dataset_of({"V": trials})
    by_run = with_trials(data, run=np.repeat([1, 2, 1], 48), session=np.repeat([1, 1, 2], 48))
    over_repeats = compare({"a": [features]}, data, distance="crossnobis")
    over_runs = compare({"a": [features]}, by_run, distance="crossnobis")
    assert over_repeats.summary["score"].item() > over_runs.summary["score"].item() + 0.15
    assert over_runs.record["settings"]["crossnobis_folds"] == ["runs"]
    areas = ww.areas(by_run, distance="crossnobis")
    assert areas.record["settings"]["distance"] == "crossnobis"


def test_what_allows_no_crossnobis_distance_is_refused():
    rng = np.random.default_rng(0)
    models = {"a": [rng.normal(size=(12, 5))]}
    repeated = dataset_of({"V": rng.normal(size=(1, 2, 12, 5))})
    refusals = {
        "is repeated": dataset_of({"V": rng.normal(size=(1, 12, 5))}),
        "more than one run": with_trials(repeated, run=np.arange(24) % 2),
        "have no `run`": with_trials(repeated, run=[1] * 12 + [2] * 11 + [None]),
        "only ready matrices": as_matrices(repeated, [np.corrcoef(models["a"][0])]),
    }
    for message, data in refusals.items():
        with pytest.raises(ww.InputError, match=message):
            compare(models, data, distance="crossnobis")


def test_a_model_matrix_keeps_its_ties_and_the_ceiling_has_both_bounds():
    rng = np.random.default_rng(0)
    category = np.repeat([0, 1, 2], [12, 8, 4])
    different = pdist(category[:, None]) > 0
    brains = different + rng.normal(size=(4, len(different)))
    data = as_matrices(dataset_of({"V": np.zeros((1, 24, 3))}), [-squareform(b) for b in brains])
    ids = [stimulus.label for stimulus in data.stimuli]
    result = ww.compare(ww.RDM(squareform(1.0 * different), ids=ids), data)
    expected = [stats.kendalltau(different, brain).statistic for brain in brains]
    np.testing.assert_allclose(result.scores["score"], expected, atol=1e-6)

    ranks = stats.rankdata(brains, axis=1)
    upper = np.mean([stats.kendalltau(brain, ranks.sum(axis=0)).statistic for brain in brains])
    assert result.summary["ceiling_upper"].item() == pytest.approx(upper, abs=0.002)
    assert result.summary["ceiling"].item() < upper - 0.1


def test_texture_family_is_said_to_be_confounded_with_the_order_of_trials(data):
    folder = data / "mouse-textures"
    models = [f"{folder}/labels.csv:family", f"{folder}/labels.csv:direction"]
    sessions = ["session01", "session02", "session03"]
    result = ww.compare(models, folder, distance="crossnobis", subjects=sessions)
    assert result.summary["score"].notna().all()
    assert result.summary[["low", "p"]].isna().all(axis=None)
    named = [note.split()[0] for note in result.notes if "is confounded with the order" in note]
    assert named == ["family"]
