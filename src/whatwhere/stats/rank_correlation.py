"""Kendall's tau and Spearman's rho between many vectors, each sorted only once."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from whatwhere.arrays import FloatArray, IntArray
from whatwhere.errors import InputError, require_known
from whatwhere.parallel import thread_spans
from whatwhere.stats.rank_counter import Levels, at_least, empty_counter, insert

METRICS = ("tau-b", "tau-a", "spearman")
_TAU_B, _TAU_A, _SPEARMAN = range(3)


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


@njit(nogil=True, cache=True)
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


@njit(nogil=True, cache=True, error_model="numpy")
def correlate_in_order(
    entries: IntArray, level: IntArray, ranks: Ranks, metric: int, out: FloatArray
) -> None:
    """Correlate one vector with each of `ranks`, over some of their entries.

    Parameters
    ----------
    entries : (n,)
        Distinct entries of `ranks`, listed in the ascending order of the one vector.
    level : (n,)
        Equal for neighbours that are tied in the one vector.
    metric
        An index into `METRICS`.
    out : (n_vectors,)
    """
    n, capacity = len(entries), ranks.code.shape[1]
    if metric == _SPEARMAN:
        _spearman(entries, level, ranks, out)
        return
    tied, run = 0, 0
    for i in range(1, n):
        run = run + 1 if level[i] == level[i - 1] else 0
        tied += run
    pairs = n * (n - 1) / 2
    words, nodes, levels = empty_counter(capacity)
    codes = np.empty(n, np.uint32)
    for vector in range(len(out)):
        # Gathering first keeps cache misses out of the counting loop.
        table = ranks.code[vector]
        for i in range(n):
            codes[i] = table[entries[i]]
        words[:], nodes[:] = 0, 0
        own = (codes, level, ranks.first[vector], ranks.stop[vector], words, nodes)
        # A tuple's length is known when compiling, which unrolls the loops over levels.
        if len(levels) == 1:
            balance, other_tied = _balance(*own, (levels[0],))
        elif len(levels) == 2:
            balance, other_tied = _balance(*own, (levels[0], levels[1]))
        elif len(levels) == 3:
            balance, other_tied = _balance(*own, (levels[0], levels[1], levels[2]))
        else:
            balance, other_tied = _balance(*own, levels)
        scale = np.sqrt((pairs - tied) * (pairs - other_tied)) if metric == _TAU_B else pairs
        out[vector] = balance / scale


@njit(nogil=True, cache=True, _nrt=False)
def _balance(
    codes: IntArray,
    level: IntArray,
    first: IntArray,
    stop: IntArray,
    words: IntArray,
    nodes: IntArray,
    levels: Levels,
) -> tuple[int, int]:
    """Concordant minus discordant pairs, and the pairs tied in `codes`."""
    balance, tied, start, n = 0, 0, 0, len(codes)
    while start < n:
        code, end = codes[np.uint64(start)], start + 1
        if end < n and level[np.uint64(end)] != level[np.uint64(start)] and not code & 1:
            balance += start - 2 * at_least(words, nodes, levels, np.uint64(code >> 1))
            insert(words, nodes, levels, np.uint64(code >> 1))
            start = end
            continue
        while end < n and level[end] == level[start]:
            end += 1
        # A run of equal level is compared with what came before it, not with itself.
        for i in range(start, end):
            own = np.uint64(codes[i] >> 1)
            below = start - at_least(words, nodes, levels, np.uint64(first[own]))
            balance += below - at_least(words, nodes, levels, np.uint64(stop[own]))
        for i in range(start, end):
            own = np.uint64(codes[i] >> 1)
            tied += at_least(words, nodes, levels, np.uint64(first[own]))
            tied -= at_least(words, nodes, levels, np.uint64(stop[own]))
            insert(words, nodes, levels, own)
        start = end
    return balance, tied


@njit(nogil=True, cache=True, error_model="numpy")
def _spearman(entries: IntArray, level: IntArray, ranks: Ranks, out: FloatArray) -> None:
    n = len(entries)
    # Twice the centred mid-rank: the count below a value minus the count above it.
    own = np.searchsorted(level, level, "left") + np.searchsorted(level, level, "right") - n * 1.0
    words, nodes, levels = empty_counter(ranks.code.shape[1])
    for vector in range(len(out)):
        words[:], nodes[:] = 0, 0
        for entry in entries:
            insert(words, nodes, levels, np.uint64(ranks.code[vector, entry] >> 1))
        product, square = 0.0, 0.0
        for i in range(n):
            position = ranks.code[vector, entries[i]] >> 1
            other = n - at_least(words, nodes, levels, np.uint64(ranks.first[vector, position]))
            other -= at_least(words, nodes, levels, np.uint64(ranks.stop[vector, position]))
            product += own[i] * other
            square += float(other) ** 2
        out[vector] = product / np.sqrt(square * np.sum(own**2))


@njit(nogil=True, cache=True)
def _correlate_rows(
    order: IntArray, level: IntArray, ranks: Ranks, metric: int, out: FloatArray
) -> None:
    for row in range(len(order)):
        correlate_in_order(order[row], level[row], ranks, metric, out[row])


def rank_correlation(a: ArrayLike, b: ArrayLike, metric: str = "tau-b") -> FloatArray:
    """One of `METRICS` between each row of `a`, (n, m), and each row of `b`, (k, m): (n, k).

    A row that holds NaN gives NaN, as does a constant one for tau-b and Spearman.
    """
    require_known("metric", metric, METRICS)
    left, right = np.atleast_2d(np.asarray(a)), np.atleast_2d(np.asarray(b))
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[1]:
        raise InputError(
            f"Shapes (n, m) and (k, m) are needed, not {left.shape} and {right.shape}."
        )
    if len(left) < len(right):
        return rank_correlation(right, left, metric).T
    out = np.empty((len(left), len(right)))
    own, other = rank(left), rank(right)
    index = METRICS.index(metric)
    thread_spans(
        lambda rows: _correlate_rows(own.order[rows], own.first[rows], other, index, out[rows]),
        len(left),
    )
    out[np.isnan(left).any(axis=1)] = np.nan
    out[:, np.isnan(right).any(axis=1)] = np.nan
    return out


def kendall_tau(a: ArrayLike, b: ArrayLike, variant: str = "b") -> FloatArray:
    """Kendall's tau between each row of `a`, (n, m), and each row of `b`, (k, m): (n, k).

    Variant "b" discounts tied pairs; variant "a" divides by all pairs.
    """
    require_known("variant", variant, "ab")
    return rank_correlation(a, b, f"tau-{variant}")


def to_pearson(score: FloatArray, metric: str) -> FloatArray:
    """The Pearson correlation at which normal variables have this rank correlation."""
    return 2 * np.sin(np.pi * score / 6) if metric == "spearman" else np.sin(np.pi * score / 2)


def from_pearson(r: FloatArray, metric: str) -> FloatArray:
    """The inverse of `to_pearson`."""
    return 6 / np.pi * np.arcsin(r / 2) if metric == "spearman" else 2 / np.pi * np.arcsin(r)
