"""Correlations between the values of two matrices, not their ranks, on every draw of a design.

Linear CKA with the unbiased HSIC (Song et al., 2012) is the cosine between two Gram matrices once
their diagonals are dropped and each row and column is centred without them (U-centring). Over m
stimuli, with row sums a_i and b_i and totals a and b, the product of two such matrices is

    sum_{i != j} A_ij B_ij - 2 sum_i a_i b_i / (m - 2) + a b / ((m - 1) (m - 2)).

U-centring removes any term of one stimulus alone, so minus the squared distances serve as well as
the Gram matrix. Pearson's r differs only in that it removes the mean and nothing more.
"""

import math

import numpy as np

from whatwhere._kernels.compilation import bare, inlined
from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray
from whatwhere._utils.parallel import thread_spans
from whatwhere.stats.design import MIN_FOR_SCORE, Plan
from whatwhere.stats.held_out import LayerScores, over_plan

CKA = "cka"


def u_centred(matrix: FloatArray, centre_on: BoolArray | None = None) -> FloatArray:
    """Centre the rows and columns of a symmetric (n, n) matrix, with its diagonal left out.

    The means are over the stimuli of `centre_on`, (n,); by default over all.
    """
    inside = np.ones(len(matrix), bool) if centre_on is None else centre_on
    n = inside.sum()
    is_diagonal = np.eye(len(matrix), dtype=bool)
    values = np.where(is_diagonal, 0.0, matrix)
    sums = values[:, inside].sum(axis=1)
    mean = sums[inside].sum() / (n * (n - 1))
    # A stimulus outside has a pair with every one inside; one inside has none with itself.
    effects = np.where(inside, (sums - (n - 1) * mean) / (n - 2), sums / n - mean)
    return np.where(is_diagonal, 0.0, values - mean - effects[:, None] - effects)


def with_all_pairs(matrix: FloatArray) -> IntArray:
    """Give stimuli among which (n, n) has no NaN, by dropping those that lack most pairs."""
    missing = np.isnan(matrix) & ~np.eye(len(matrix), dtype=bool)
    n_missing = missing.sum(axis=1)
    kept = np.ones(len(matrix), bool)
    while n_missing.max(initial=0) > 0:
        worst = n_missing.argmax()
        kept[worst] = False
        n_missing = np.where(kept, n_missing - missing[worst], 0)
    return np.flatnonzero(kept)


def cka(a: FloatArray, b: FloatArray) -> float:
    """Compute the unbiased CKA of two (n, n) similarity matrices, on the stimuli that both have."""
    shared = with_all_pairs(a + b)
    if len(shared) < MIN_FOR_SCORE:
        return np.nan
    left = u_centred(a[np.ix_(shared, shared)])
    right = u_centred(b[np.ix_(shared, shared)])
    with np.errstate(invalid="ignore"):
        return float(np.vdot(left, right) / (np.linalg.norm(left) * np.linalg.norm(right)))


def score_values(
    layers: FloatArray, brain: FloatArray, present: BoolArray, plan: Plan, *, u_centre: bool
) -> LayerScores:
    """Score every layer in every fold of `plan`: by CKA if `u_centre`, and else by Pearson's r.

    Parameters
    ----------
    layers : (n_layers, n, n)
    brain : (n, n)
        Only the stimuli of `present`, (n,), are read. Pearson's r leaves out a pair that is NaN.
    """
    layers = np.ascontiguousarray(layers, np.float64)
    brain = np.ascontiguousarray(brain, np.float64)

    def scores(folds: BoolArray, maps: IntArray) -> FloatArray:
        out = np.empty((len(folds), len(maps), len(layers)), np.float32)

        def fill(draws: slice) -> None:
            some_maps = np.ascontiguousarray(maps[draws], np.int64)
            for number, fold in enumerate(folds):
                members = np.flatnonzero(fold)
                # The kernel can make no arrays, so it is given its scratch space.
                stimuli = np.empty((2, len(members)), np.uint64)
                row_sums = np.empty((2, len(members)))
                pairs = np.empty(len(members) ** 2 // 2)
                scratch = (stimuli, row_sums, pairs)
                _correlate(
                    layers, brain, members, some_maps, u_centre, *scratch, out[number, draws]
                )

        thread_spans(fill, len(maps))
        return out.transpose(1, 0, 2)

    return over_plan(scores, present, plan)


@bare
def _correlate(
    layers: FloatArray,
    brain: FloatArray,
    members: IntArray,
    maps: IntArray,
    u_centre: bool,
    stimuli: IntArray,
    row_sums: FloatArray,
    pairs: FloatArray,
    out: FloatArray,
) -> None:
    """Fill `out`, (n_maps, n_layers). A map gives the model's stimulus for each of the brain's."""
    in_brain = stimuli[0]
    in_model = stimuli[1]
    for draw in range(len(maps)):
        n = 0
        for member in members:
            if maps[draw, member] >= 0:
                in_brain[n] = member
                in_model[n] = maps[draw, member]
                n += 1
        n_pairs = _gather_pairs(brain, in_brain[:n], pairs)
        brain_rows = row_sums[0, :n]
        layer_rows = row_sums[1, :n]
        brain_squares, _ = _sum_pairs(brain, in_brain[:n], pairs, brain_rows)
        brain_variance = _centred(brain_squares, brain_rows, brain_rows, n_pairs, u_centre)
        for layer in range(len(layers)):
            squares, products = _sum_pairs(layers[layer], in_model[:n], pairs, layer_rows)
            variance = _centred(squares, layer_rows, layer_rows, n_pairs, u_centre)
            covariance = _centred(products, layer_rows, brain_rows, n_pairs, u_centre)
            # Of a flat matrix, only rounding error is left.
            both_vary = variance > 1e-10 * squares and brain_variance > 1e-10 * brain_squares
            if n >= MIN_FOR_SCORE and both_vary:
                out[draw, layer] = covariance / math.sqrt(variance * brain_variance)
            else:
                out[draw, layer] = np.nan


@inlined
def _gather_pairs(matrix: FloatArray, stimuli: IntArray, pairs: FloatArray) -> int:
    """Copy the entries below the diagonal into `pairs`, and count those that are not NaN."""
    place = 0
    n_known = 0
    for i in range(len(stimuli)):
        row = matrix[stimuli[i]]
        for j in range(i):
            value = row[stimuli[j]]
            pairs[np.uint64(place)] = value
            n_known += value == value
            place += 1
    return n_known


@inlined
def _sum_pairs(
    matrix: FloatArray, stimuli: IntArray, pairs: FloatArray, row_sums: FloatArray
) -> tuple[float, float]:
    """Fill `row_sums`; sum the squares, and the products with `pairs` where those are known."""
    squares = 0.0
    products = 0.0
    place = 0
    for i in range(len(stimuli)):
        row = matrix[stimuli[i]]
        row_sum = 0.0
        for j in range(i):
            other = pairs[np.uint64(place)]
            place += 1
            if other == other:
                value = row[stimuli[j]]
                squares += value * value
                products += value * other
                row_sum += value
                row_sums[j] += value
        row_sums[i] = row_sum
    return squares, products


@inlined
def _centred(
    products: float, rows: FloatArray, other_rows: FloatArray, n_pairs: int, u_centre: bool
) -> float:
    """Turn a sum of `products` over pairs into that of the centred matrices."""
    total = 0.0
    other_total = 0.0
    row_products = 0.0
    for i in range(len(rows)):
        total += rows[i]
        other_total += other_rows[i]
        row_products += rows[i] * other_rows[i]
    if u_centre:
        n = len(rows)
        return products - row_products / (n - 2) + total * other_total / (2 * (n - 1) * (n - 2))
    # Row sums count each pair twice.
    return products - total * other_total / (4 * n_pairs)
