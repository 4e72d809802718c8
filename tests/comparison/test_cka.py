import itertools

import numpy as np
import pytest

from tests.support.method_simulations import compare, dataset_of
from whatwhere.stats import design
from whatwhere.stats.alignment import score_values


def hsic(x, y):
    """Equation 5 of Song et al. (2012)."""
    n = len(x)
    off_diagonal = 1 - np.eye(n)
    k = x @ x.T * off_diagonal
    m = y @ y.T * off_diagonal
    total = np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)
    return total / (n * (n - 3))


def plain_cka(x, y):
    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))


def test_scores_match_the_formula_and_a_planted_layer_is_found():
    rng = np.random.default_rng(0)
    layers = [5 + rng.normal(size=(30, width)) for width in (1, 6, 50)]
    brain = layers[1] @ rng.normal(size=(6, 20)) + rng.normal(size=(30, 20))
    result = compare({"a": layers}, dataset_of({"V": brain[None]}), method="cka")
    expected = [plain_cka(layer, brain) for layer in layers]
    np.testing.assert_allclose(result.scores["score"], expected, atol=1e-5)
    assert result.summary[["layer", "metric", "p"]].to_numpy().tolist() == [["1", "cka", 0.01]]


def test_every_fold_of_every_draw_is_centred_afresh():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 24, 5))
    present = np.arange(24) > 1
    plan = design.IndependentDesign(np.zeros(24, int), rng, 4, 3).plan(present)
    scores = score_values((x @ x.T)[None], y @ y.T, present, plan, u_centre=True)
    for fold, draw in itertools.product(range(4), repeat=2):
        inside = plan.folds[fold]
        permuted = plain_cka(x[plan.null_maps[draw]][inside], y[inside])
        assert scores.null[1, draw, fold, 0] == pytest.approx(permuted, abs=1e-6)
        inside = inside & plan.resamples[draw]
        resampled = plain_cka(x[inside], y[inside])
        assert scores.resampled[1, draw, fold, 0] == pytest.approx(resampled, abs=1e-6)


def test_wide_noise_scores_zero():
    # The usual estimator gives these about 0.98.
    layer, brain = np.random.default_rng(0).normal(size=(2, 60, 3000))
    row = compare({"a": [layer]}, dataset_of({"V": brain[None]}), method="cka").summary.iloc[0]
    assert row["low"] < 0 < row["high"] < 0.15
