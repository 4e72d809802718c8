"""Whether neighbours in a sequence are alike, and whether they form a chain, as frames do."""

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray

_SIGN_TEST_Z = 2.5
_CHAIN_Z_BY_STEP = {1: _SIGN_TEST_Z, 2: _SIGN_TEST_Z, 4: 3.3}
"""Longer steps find frames that are held or grainy. Their triples overlap more, so they need more."""


def squared_distances(products: FloatArray) -> FloatArray:
    """Between the rows whose (n, n) Gram matrix this is."""
    lengths = np.diag(products)
    return lengths[:, None] + lengths - 2 * products


def noise_variance(products: FloatArray) -> float:
    """What an item does not share with its neighbour, from the (n, n) Gram matrix of a sequence."""
    to_next = np.diagonal(squared_distances(products), 1)
    return float(max(np.median(to_next) / 2, 1e-4 * np.diag(products).mean()))


def effective_dimensions(products: FloatArray) -> float:
    """How many independent dimensions a sequence is worth, from its (n, n) Gram matrix.

    Two steps that share no item are correlated only by chance, and less so in more dimensions.
    """
    step_products = np.diff(np.diff(products, axis=0), axis=1)
    lengths = np.sqrt(np.diag(step_products).clip(1e-9 * np.abs(products).max() + 1e-30))
    correlations = step_products / np.outer(lengths, lengths)
    distant = correlations[np.triu_indices(len(lengths), 2)]
    return 1 / max(float(np.square(distant).mean()), 1e-3)


def _sign_test(larger: FloatArray, smaller: FloatArray, least_z: float = _SIGN_TEST_Z) -> float:
    """The z of `larger` exceeding `smaller` more than half of the time; 0 if not significant."""
    differences = larger - smaller
    rounding = 1e-5 * np.abs(larger).mean() if larger.size else 0.0
    signs = np.sign(differences[np.abs(differences) > rounding])
    z = signs.sum() / np.sqrt(max(len(signs), 1))
    return float(z) if z > least_z else 0.0


def chain_strength(distances: FloatArray, runs: IntArray) -> float:
    """How clearly each item lies between its two neighbours, as a z; 0 if it does not.

    Of three frames of a movie, the outer two are the furthest apart. In a set that is only sorted
    by category, however nested, that holds at most half of the time: two of any three share a
    category, and the third is as far from one as from the other.

    Parameters
    ----------
    distances : (n, n)
    runs : (n_runs, length)
        Each row lists consecutive items.
    """
    strengths = []
    for step, least_z in _CHAIN_Z_BY_STEP.items():
        first = runs[:, : -2 * step]
        middle = runs[:, step:-step]
        last = runs[:, 2 * step :]
        inner = np.maximum(distances[first, middle], distances[middle, last])
        strengths.append(_sign_test(distances[first, last], inner, least_z))
    return max(strengths)


def seam_strength(starts: FloatArray, ends: FloatArray, runs: IntArray) -> float:
    """How clearly each clip starts where the one before it ends, as a z; 0 if it does not.

    Parameters
    ----------
    starts, ends : (n, n_values)
        An early and a late frame of each clip.
    runs : (n_runs, length)
        Each row lists consecutive clips.
    """
    earlier = runs[:, :-1]
    later = runs[:, 1:]
    forwards = np.square(ends[earlier] - starts[later]).sum(axis=-1)
    backwards = np.square(ends[later] - starts[earlier]).sum(axis=-1)
    return _sign_test(backwards, forwards)


def closeness(times: FloatArray, duration: float) -> FloatArray:
    """(n, n): how near in time two items are, both from trial to trial and over the `duration`."""
    apart = np.abs(times[:, None] - times)
    return np.exp(-apart / 2) + np.exp(-8 * apart / duration) / 2


def matrices_agree(
    a: FloatArray, b: FloatArray, n_permutations: int, rng: np.random.Generator
) -> bool:
    """Mantel's test: whether two (n, n) matrices covary more than under every permutation.

    It ends at the first permutation that does as well, so unrelated matrices cost only a few.
    """
    a = _centred_off_diagonal(a)
    b = _centred_off_diagonal(b)
    observed = np.vdot(a, b)
    orders = (rng.permutation(len(a)) for _ in range(n_permutations))
    return all(np.vdot(a, b[order][:, order]) < observed for order in orders)


def _centred_off_diagonal(matrix: FloatArray) -> FloatArray:
    """Without what belongs to single items, such as being far from all others."""
    n = len(matrix)
    off_diagonal = 1 - np.eye(n)
    sums = (matrix * off_diagonal).sum(axis=1) / (n - 2)
    return (matrix - sums[:, None] - sums + sums.sum() / (n - 1)) * off_diagonal
