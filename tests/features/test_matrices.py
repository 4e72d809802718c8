"""Models given as a matrix or a column of labels."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy.spatial.distance import pdist, squareform
from scipy.stats import kendalltau

import whatwhere as ww
from whatwhere.features.matrices import classical_scaling

N = 30
IDS = [f"s{number}" for number in range(N)]
KIND = np.arange(N) % 3
TENTHS = np.arange(N) % 7


@pytest.fixture
def brain(tmp_path, monkeypatch):
    """A data set without stimulus files, whose pairs of stimuli are returned."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    pairs = pdist(np.eye(3)[KIND] + 0.5 * rng.normal(size=(N, 3)))
    (tmp_path / "data/s1").mkdir(parents=True)
    pd.DataFrame(squareform(pairs), IDS, IDS).to_csv("data/s1/IT.rdm.csv")
    labels = {
        "stimulus": IDS,
        "Kind": np.array(["face", "none", "tool"])[KIND],
        "size": TENTHS / 10,
    }
    pd.DataFrame(labels).sample(frac=1, random_state=0).to_csv("labels.csv", index=False)
    return pairs


def test_every_form_scores_as_scipy_does_on_exact_ties(brain):
    kinds = pdist(KIND[:, None], "hamming")
    order = np.random.default_rng(0).permutation(N)
    ids = [IDS[row] for row in order]
    shuffled = pd.DataFrame(squareform(kinds), IDS, IDS).loc[ids, ids]
    shuffled.to_csv("a.rdm.csv")
    (1 - shuffled).to_csv("b.rsm.csv")
    scipy.io.savemat("c.rdm.mat", {"rdm": shuffled.to_numpy(), "ids": np.array(ids, object)})
    models = [
        *("labels.csv:Kind", "a.rdm.csv", "b.rsm.csv", "c.rdm.mat"),
        ww.RDM(shuffled[IDS], name="table"),
        ww.RDM(kinds, ids=IDS, name="condensed"),
        "labels.csv:size",
    ]
    result = ww.compare(models, "data", controls=True)
    names = ["Kind", "a", "b", "c", "table", "condensed", "size"]
    assert result.scores["model"].tolist() == names
    expected = [kendalltau(kinds, brain)[0]] * 6 + [kendalltau(pdist(TENTHS[:, None]), brain)[0]]
    np.testing.assert_allclose(result.scores["score"], expected, atol=1e-6)
    assert {record["role"] for record in result.record["models"].values()} == {"matrix"}


def test_encoding_takes_a_matrix_as_the_features_that_it_came_from():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 4))
    np.testing.assert_allclose(
        pdist(classical_scaling(squareform(pdist(features)))), pdist(features)
    )
    responses = features @ rng.normal(size=(4, 8)) + 0.3 * rng.normal(size=(3, 60, 8))
    data = ww.Dataset.from_arrays(rng.integers(256, size=(60, 4, 4, 3), dtype=np.uint8), responses)
    result = ww.compare(
        [ww.RDM(pdist(features)), ww.Features({"x": features})], data, method="encoding"
    )
    of_matrix, of_features = result.summary["score"]
    assert of_matrix == pytest.approx(of_features, abs=0.02)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("labels.csv:colour", "no column 'colour'.* one of kind, size"),
        ("labels.csv", "Write labels.csv:COLUMN"),
        ("nothing.rdm.csv", "does not exist"),
        (ww.RDM(pdist(KIND[1:, None]), ids=IDS[1:]), "has no row for s0"),
        (ww.RDM(pdist(KIND[:, None])), "name its rows with `ids`"),
        (ww.RDM(1 - squareform(pdist(KIND[:, None])), ids=IDS), "least like itself"),
        (ww.RDM(np.append(np.nan, pdist(KIND[:, None])[1:]), ids=IDS), "such as s0 and s1"),
    ],
)
def test_what_cannot_be_joined_is_named(model, message, brain):
    with pytest.raises(ww.InputError, match=message):
        ww.compare(model, "data")


def test_an_empty_label_is_no_category(brain):
    labels = pd.read_csv("labels.csv")
    labels.loc[labels["stimulus"] == "s4", ["Kind", "size"]] = np.nan
    labels.to_csv("labels.csv", index=False)
    for column in ("kind", "size"):
        with pytest.raises(ww.InputError, match="is empty for s4"):
            ww.compare(f"labels.csv:{column}", "data")
