"""Whether neighbours in a sequence are alike, and whether they form a chain, as frames do."""

import numpy as np

from whatwhere._utils.arrays import FloatArray, IntArray

_SIGN_TEST_Z = 2.5


def squared_distances(products: FloatArray) -> FloatArray:
    """Between the rows whose (n, n) Gram matrix this is."""
    lengths = np.diag(products)
    return lengths[:, None] + lengths - 2 * products


def _sign_test(larger: FloatArray, smaller: FloatArray) -> float:
    """The z of `larger` exceeding `smaller` more than half of the time; 0 if not significant."""
    differences = larger - smaller
    rounding = 1e-5 * np.abs(larger).mean() if larger.size else 0.0
    signs = np.sign(differences[np.abs(differences) > rounding])
    z = signs.sum() / np.sqrt(max(len(signs), 1))
    return float(z) if z > _SIGN_TEST_Z else 0.0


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
    # Every second item too, for frames that are held or noisy.
    for step in (1, 2):
        first = runs[:, : -2 * step]
        middle = runs[:, step:-step]
        last = runs[:, 2 * step :]
        inner = np.maximum(distances[first, middle], distances[middle, last])
        strengths.append(_sign_test(distances[first, last], inner))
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
