import numpy as np
import pandas as pd
import pytest
from scipy import stats
from torch import nn

import whatwhere as ww
from tests.helpers import Channel, images, raw, responses_to, small_cnn
from whatwhere.comparison.rsa import brain_matrices
from whatwhere.comparison.rsa.scorer import RSAScorer


def arrays(n=30, **options):
    stimuli = images(n)
    return ww.Dataset.from_arrays(stimuli, responses_to(stimuli, **options))


@pytest.mark.parametrize(
    ("metric", "oracle"), [("tau-b", stats.kendalltau), ("spearman", stats.spearmanr)]
)
def test_scores_match_numpy_and_scipy(metric, oracle):
    def pairs(values):
        values = values.reshape(30, -1)
        return np.corrcoef(values - values.mean(0))[np.triu_indices(30, 1)]

    stimuli = images(30)
    model = raw(small_cnn())
    responses = responses_to(stimuli)
    padded = np.concatenate([responses, np.ones((4, 30, 1)), np.full((4, 30, 1), np.nan)], axis=2)
    result = ww.compare(model, ww.Dataset.from_arrays(stimuli, padded), metric=metric)
    expected = [
        oracle(pairs(f), pairs(responses.mean(0)))[0] for f in ww.extract(model, stimuli).values()
    ]
    np.testing.assert_allclose(result.scores["score"], expected, atol=1e-4)
    assert any("2 constant or missing units" in note for note in result.notes)


class TwoPathways(nn.Module):
    pathway_names = ("red", "blue")

    def __init__(self):
        super().__init__()
        self.red = Channel([1.0, 0, 0.5])
        self.blue = Channel([0.5, 0, 1.0])

    def forward(self, x):
        return self.red(x) + self.blue(x)


def test_a_planted_interaction_is_found_for_models_and_for_pathways():
    stimuli = images(50, 3)
    streams = [responses_to(stimuli, 100, channels=channel) for channel in (0, 2)]
    dataset = ww.Dataset.from_arrays(
        stimuli,
        np.concatenate(streams, axis=2),
        areas=["MT"] * 100 + ["V4"] * 100,
        streams={"MT": "Dorsal", "V4": "ventral"},
    )
    both = TwoPathways()
    result = ww.compare(
        [raw(both.red, 3, name="r"), raw(both.blue, 3, name="b"), raw(both, 3, name="both")],
        dataset,
    )
    rows = result.interactions.set_index(["a", "b"]).loc[[("r", "b"), ("both/red", "both/blue")]]
    assert (rows["lead_dorsal"] > 0).all()
    assert (rows["lead_ventral"] < 0).all()
    assert (rows["p_adjusted"] < 0.01).all()
    assert result.summary.query("model == 'both'")["pathway"].tolist() == ["red", "blue"]
    assert "relative to b, r does better in dorsal" in result.finding


def test_the_hierarchy_index_is_the_depth_of_the_best_layer():
    stimuli = images(40, 3)
    chain = nn.Sequential(
        Channel([1.0, 1, 1]), Channel([1.0, 1, 0]), Channel([1.0, 0, 0]), nn.AvgPool2d(3)
    )
    responses = [responses_to(stimuli, 300, channels=c) for c in (slice(None), 0)]
    dataset = ww.Dataset.from_arrays(
        stimuli, np.concatenate(responses, axis=2), areas=["low"] * 300 + ["high"] * 300
    )
    summary = ww.compare(raw(chain, 3, layers=list("0123")), dataset).summary
    np.testing.assert_allclose(summary["hierarchy_index"], [0.25, 0.75], atol=0.02)


def test_a_dead_layer_is_named_and_skipped():
    network = nn.Sequential(nn.Identity(), Channel([0.0, 0, 0]))
    result = ww.compare(raw(network, layers=["0", "1"]), arrays())
    assert result.scores["layer"].tolist() == ["0"]
    assert any("1 left out" in note for note in result.notes)


@pytest.mark.parametrize(
    ("n", "empty", "reason"), [(5, ["low", "p"], "needs 8"), (14, ["low"], "needs 20")]
)
def test_a_design_too_small_is_told_so(n, empty, reason, tmp_path):
    result = ww.compare([raw(), "pixels"], arrays(n), out=tmp_path)
    assert [
        column for column in ("score", "low", "p") if result.summary[column].isna().all()
    ] == empty
    assert result.scores["score"].notna().all()
    assert any(reason in note for note in result.notes)


def test_one_more_model_pays_only_for_itself(monkeypatch):
    first = ww.compare(raw(name="a"), arrays())
    scored = []
    score_afresh = RSAScorer._score_afresh

    def counting(self, source):
        scored.append(source.name)
        return score_afresh(self, source)

    monkeypatch.setattr(RSAScorer, "_score_afresh", counting)
    second = ww.compare([raw(small_cnn(), name="b"), raw(name="a")], arrays())
    assert scored == ["b"]
    pd.testing.assert_frame_equal(second.summary[1:].reset_index(drop=True), first.summary)
    assert (
        ww.compare(raw(), arrays(), seed=1).summary["score"].item() != first.summary["score"].item()
    )


def test_subjects_with_different_stimuli_and_disjoint_subsets(monkeypatch):
    stimuli = images(150, 3)
    responses = responses_to(stimuli, 60)
    seen = {"a": np.arange(100), "b": np.arange(50, 150), "c": np.arange(0, 150, 2)}
    dataset = ww.Dataset.from_arrays(
        stimuli,
        {name: responses[:, shown].reshape(-1, 60) for name, shown in seen.items()},
        trials={name: np.tile(shown, 4) for name, shown in seen.items()},
    )
    whole = ww.compare(raw(size=3), dataset).summary.iloc[0]
    monkeypatch.setattr(brain_matrices, "MAX_STIMULI", 100)
    monkeypatch.setattr(brain_matrices, "SUBSET_STIMULI", 50)
    result = ww.compare(raw(size=3), dataset)
    parts = result.summary.iloc[0]
    assert any("3 disjoint subsets" in note for note in result.notes)
    assert parts["low"] < whole["score"] < parts["high"]
    assert parts["p"] < 0.002
    assert parts["ceiling"] == pytest.approx(whole["ceiling"], abs=0.02)


def test_intervals_over_units_narrow_as_units_grow():
    few, many = (
        ww.compare(raw(), arrays(n_units=n), resample="units").summary.iloc[0] for n in (200, 5000)
    )
    assert 0 < many["high"] - many["low"] < 0.5 * (few["high"] - few["low"])


def test_a_movie_is_tested_against_shifts(tmp_path):
    rng = np.random.default_rng(0)
    walks = np.cumsum(rng.normal(size=(2, 160, 3, 3, 3)), axis=1)
    movie, unrelated = (128 + 4 * walks).clip(0, 255).astype(np.uint8)
    blocks = [frames.reshape(80, 2, 3, 3, 3).mean(axis=1) for frames in (movie, unrelated)]
    responses = np.concatenate([responses_to(b, 60, noise=0.05) for b in blocks], axis=2)
    dataset = ww.Dataset.from_arrays(
        movie[None], responses, areas=["driven"] * 60 + ["other"] * 60, block_frames=2
    )
    driven, other = ww.compare(raw(size=3), dataset, out=tmp_path).summary.itertuples()
    assert driven.p == 1 / 41
    assert other.score > 0.3
    assert other.null_level > 0.2
    assert other.p > 0.05


def test_threads_and_the_memory_budget_change_no_result(monkeypatch, tmp_path):
    alone = ww.compare(raw(small_cnn()), arrays())
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("WHATWHERE_CACHE", str(tmp_path))
    shared = ww.compare(raw(small_cnn()), arrays(), memory="100MB")
    pd.testing.assert_frame_equal(shared.summary, alone.summary)
