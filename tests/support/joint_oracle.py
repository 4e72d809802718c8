"""The joint fits of encoding, made with himalaya."""

import numpy as np
from sklearn.metrics import r2_score

import whatwhere as ww
from whatwhere.comparison.encoding.targets import split_stimuli
from whatwhere.stats.banded_ridge import candidate_shares


def blank_dataset(responses, **options):
    """`responses` is (n_stimuli, n_units), or has the repeats before those."""
    images = np.zeros((responses.shape[-2], 1, 1, 3), np.uint8)
    return ww.Dataset.from_arrays(images, responses, **options)


def named(arrays):
    return [ww.Features({"x": values}, name=name) for name, values in arrays.items()]


def held_out_r2(bands, responses, dataset, shares=None):
    """(n_units,) For bands of one width, on the split that `compare` makes."""
    from himalaya.ridge import GroupRidgeCV
    from himalaya.scoring import l2_neg_loss

    train, test = split_stimuli(dataset, 0)["subject"]
    shares = candidate_shares(len(bands)) if shares is None else shares
    mean_eigenvalues = [len(train) * band[train].var(axis=0).mean() for band in bands]
    search = {
        "n_iter": np.maximum(shares, 1e-12) / mean_eigenvalues,
        "alphas": np.logspace(-3, 5, 20),
        "score_func": l2_neg_loss,
        "progress_bar": False,
    }
    model = GroupRidgeCV("input", solver_params=search, fit_intercept=True, cv=7)
    model.fit([band[train] for band in bands], responses[train])
    predicted = model.predict([band[test] for band in bands])
    return r2_score(responses[test], predicted, multioutput="raw_values")
