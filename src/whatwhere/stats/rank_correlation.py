"""Kendall's tau and Spearman's rho between many vectors, each sorted only once."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from whatwhere._kernels.compilation import bare, inlined
from whatwhere._kernels.rank_counter import Counter, at_least, clear, empty_counter, insert
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.parallel import thread_spans

METRICS = ("tau-b", "tau-a", "spearman")


class Ranks(NamedTuple):
    """Vectors in sorted form. Every field is (n_vectors, n_entries)."""

    order: IntArray
    """The entry that has each rank."""
    code: IntArray
    """For each entry, twice its rank, plus one if it is tied. Tied entries get distinct ranks."""
    first: IntArray
    """For each rank, the lowest rank of equal value."""
    stop: IntArray
    """For each rank, one more than the highest rank of equal value."""


def rank(vectors: FloatArray) -> Ranks:
    """Sort the rows of `vectors`, (n_vectors, n_entries), which hold no NaN."""
    ranks = Ranks(*(np.empty(vectors.shape, np.uint32) for _ in Ranks._fields))

    def fill(rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            order, code, first, stop = (field[row] for field in ranks)
            order[:] = np.argsort(vectors[row])
            _mark_ties(vectors[row][order].astype(np.float64), order, code, first, stop)

    if vectors.size > 50_000:
        thread_spans(fill, len(vectors))
    else:
        fill(slice(0, len(vectors)))
    return ranks


@bare
def _mark_ties(
    values: FloatArray, order: IntArray, code: IntArray, first: IntArray, stop: IntArray
) -> None:
    start = 0
    while start < len(values):
        end = start + 1
        while end < len(values) and values[end] == values[start]:
            end += 1
        for position in range(start, end):
            code[order[position]] = 2 * position + (end - start > 1)
            first[position], stop[position] = start, end
        start = end


def correlate_in_order(
    entries: IntArray, level: IntArray, counts: IntArray, ranks: Ranks, metric: str
) -> FloatArray:
    """Correlate some vectors with each of `ranks`, over some of their entries: (n_rows, n_vectors).

    Parameters
    ----------
    entries : (n_rows, n)
        Distinct entries of `ranks`, listed in the ascending order of each row's own vector.
    level : (n_rows, n)
        It rises along a row, and is equal for entries that are tied in that vector.
    counts : (n_rows,)
        How much of each row is used.
    """
    out, counter = np.empty((len(entries), len(ranks.code))), empty_counter(ranks.code.shape[1])
    if metric == "spearman":
        _spearman(entries, level, counts, ranks, counter, np.empty(entries.shape[1]), out)
    else:
        codes = np.empty(entries.shape[1], np.uint32)
        _kendall(entries, level, counts, ranks, counter, codes, metric == "tau-b", out)
    return out


@bare
def _kendall(
    entries: IntArray,
    levels: IntArray,
    counts: IntArray,
    ranks: Ranks,
    counter: Counter,
    codes: IntArray,
    discounting_ties: bool,
    out: FloatArray,
) -> None:
    for row in range(len(entries)):
        n, own, level = counts[row], entries[row], levels[row]
        pairs, tied, run = n * (n - 1) / 2, 0, 0
        for i in range(1, n):
            run = run + 1 if level[i] == level[i - 1] else 0
            tied += run
        for vector in range(len(ranks.code)):
            # Gathering first keeps cache misses out of the counting loop.
            table = ranks.code[vector]
            for i in range(n):
                codes[i] = table[own[i]]
            clear(counter)
            balance, other_tied = _balance(
                codes[:n], level, ranks.first[vector], ranks.stop[vector], counter
            )
            scale = math.sqrt((pairs - tied) * (pairs - other_tied)) if discounting_ties else pairs
            out[row, vector] = balance / scale


@inlined
def _balance(
    codes: IntArray, level: IntArray, first: IntArray, stop: IntArray, counter: Counter
) -> tuple[int, int]:
    """Concordant minus discordant pairs, and the pairs tied in `codes`."""
    balance, tied, start, n = 0, 0, 0, len(codes)
    while start < n:
        code, end = codes[np.uint64(start)], start + 1
        if end < n and level[np.uint64(end)] != level[np.uint64(start)] and not code & 1:
            balance += start - 2 * at_least(counter, np.uint64(code >> 1))
            insert(counter, np.uint64(code >> 1))
            start = end
            continue
        while end < n and level[end] == level[start]:
            end += 1
        # A run of equal level is compared with what came before it, not with itself.
        for i in range(start, end):
            own = np.uint64(codes[i] >> 1)
            below = start - at_least(counter, np.uint64(first[own]))
            balance += below - at_least(counter, np.uint64(stop[own]))
        for i in range(start, end):
            own = np.uint64(codes[i] >> 1)
            tied += at_least(counter, np.uint64(first[own])) - at_least(
                counter, np.uint64(stop[own])
            )
            insert(counter, own)
        start = end
    return balance, tied


@bare
def _spearman(
    entries: IntArray,
    levels: IntArray,
    counts: IntArray,
    ranks: Ranks,
    counter: Counter,
    own: FloatArray,
    out: FloatArray,
) -> None:
    """On twice the centred mid-ranks: the count below a value minus the count above it."""
    for row in range(len(entries)):
        n, level, start, own_square = counts[row], levels[row], 0, 0.0
        for end in range(1, n + 1):
            if end == n or level[end] != level[start]:
                for i in range(start, end):
                    own[i] = start + end - n
                    own_square += own[i] * own[i]
                start = end
        for vector in range(len(ranks.code)):
            clear(counter)
            for i in range(n):
                insert(counter, np.uint64(ranks.code[vector, entries[row, i]] >> 1))
            product, square = 0.0, 0.0
            for i in range(n):
                position = ranks.code[vector, entries[row, i]] >> 1
                other = float(n - at_least(counter, np.uint64(ranks.first[vector, position])))
                other -= at_least(counter, np.uint64(ranks.stop[vector, position]))
                product += own[i] * other
                square += other * other
            out[row, vector] = product / math.sqrt(square * own_square)


def rank_correlation(a: ArrayLike, b: ArrayLike, metric: str = "tau-b") -> FloatArray:
    """One of `METRICS` between each row of `a`, (n, m), and each row of `b`, (k, m): (n, k).

    A column that is NaN throughout `a` or `b` is left out. A row that holds any other NaN gives
    NaN, as does a constant one for tau-b and Spearman.
    """
    require_known("metric", metric, METRICS)
    left, right = np.atleast_2d(np.asarray(a)), np.atleast_2d(np.asarray(b))
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[1]:
        raise InputError(
            f"Shapes (n, m) and (k, m) are needed, not {left.shape} and {right.shape}."
        )
    if len(left) < len(right):
        return rank_correlation(right, left, metric).T
    missing = np.isnan(left).all(axis=0) | np.isnan(right).all(axis=0)
    if missing.any():
        left = left[:, ~missing]
        right = right[:, ~missing]
    out = np.empty((len(left), len(right)))
    counts = np.full(len(left), left.shape[1])
    ranked = rank(left)
    other = rank(right)

    def fill(rows: slice) -> None:
        out[rows] = correlate_in_order(
            ranked.order[rows], ranked.first[rows], counts[rows], other, metric
        )

    thread_spans(fill, len(left))
    out[np.isnan(left).any(axis=1)] = np.nan
    out[:, np.isnan(right).any(axis=1)] = np.nan
    return out


def kendall_tau(a: ArrayLike, b: ArrayLike, variant: str = "b") -> FloatArray:
    """Kendall's tau between each row of `a`, (n, m), and each row of `b`, (k, m): (n, k).

    Variant "b" discounts tied pairs; variant "a" divides by all pairs. A row that holds NaN gives
    NaN.
    """
    require_known("variant", variant, "ab")
    tau = rank_correlation(a, b, f"tau-{variant}")
    tau[np.isnan(np.atleast_2d(a)).any(axis=1)] = np.nan
    tau[:, np.isnan(np.atleast_2d(b)).any(axis=1)] = np.nan
    return tau


def to_pearson(score: FloatArray, metric: str) -> FloatArray:
    """The Pearson correlation at which normal variables have this rank correlation."""
    return 2 * np.sin(np.pi * score / 6) if metric == "spearman" else np.sin(np.pi * score / 2)


def from_pearson(r: FloatArray, metric: str) -> FloatArray:
    """The inverse of `to_pearson`."""
    return 6 / np.pi * np.arcsin(r / 2) if metric == "spearman" else 2 / np.pi * np.arcsin(r)
