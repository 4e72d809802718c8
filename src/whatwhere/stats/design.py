"""Which stimuli go into each split, resample and null draw.

One design serves every model, area and subject of a comparison, so that their scores are paired.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from whatwhere._utils.arrays import BoolArray, FloatArray, IntArray

N_SPLITS = 5
N_RESAMPLES = 1000
N_PERMUTATIONS = 1000
MIN_FOR_SCORE = 4
MIN_FOR_HELD_OUT = 10
MIN_FOR_INTERVAL = 20
MIN_BLOCKS = 40
MAX_SHIFT = 100
N_SEGMENTS = 2 * N_SPLITS
_MIN_STRATUM = 20


@dataclass(frozen=True)
class Plan:
    """A design as it applies to one subject. Columns are all the design's stimuli."""

    folds: BoolArray
    """(2 * N_SPLITS, n). Rows 2s and 2s + 1 are the halves of split s."""
    resamples: BoolArray
    """(n_resamples, n). Rows 2r and 2r + 1 are disjoint halves. No rows if stimuli are too few."""
    null_window: BoolArray
    """(n,) the stimuli on which the null is scored."""
    null_folds: BoolArray
    """The folds of that window."""
    null_maps: IntArray
    """(1 + n_null, n): the model's stimulus for each of the brain's. Row 0 is the true pairing."""

    def without_draws(self) -> Plan:
        """For scores alone, where no resample and no null is valid."""
        return replace(self, resamples=self.resamples[:0], null_maps=self.null_maps[:0])


def strata(presence: BoolArray) -> IntArray:
    """Group stimuli by who saw them, pooling small groups. `presence` is (n_sets, n_stimuli)."""
    _, group, size = np.unique(presence.T, axis=0, return_inverse=True, return_counts=True)
    return np.where(size[group] >= _MIN_STRATUM, group + 1, 0)


def random_halves(groups: IntArray, n_draws: int, rng: np.random.Generator) -> BoolArray:
    """`n_draws` pairs of complementary halves, each holding half of every group."""
    places = np.argsort(_shuffled_by_group(groups, n_draws, rng), axis=1)
    # Alternate places go to each half; which half comes first is drawn too.
    half = (places + rng.integers(2, size=(n_draws, 1))) % 2 == 0
    return _with_complements(half)


def _shuffled_by_group(groups: IntArray, n_draws: int, rng: np.random.Generator) -> IntArray:
    """(n_draws, n): the stimuli group after group, in a random order within each."""
    return np.argsort(groups + rng.random((n_draws, len(groups))), axis=1)


def _with_complements(halves: BoolArray) -> BoolArray:
    """Each row of (n_draws, n), followed by its complement."""
    return np.stack([halves, ~halves], axis=1).reshape(-1, halves.shape[1])


class IndependentDesign:
    """For images or separate clips: random splits and resamples, and a permutation null."""

    def __init__(
        self,
        groups: IntArray,
        rng: np.random.Generator,
        n_resamples: int = N_RESAMPLES,
        n_permutations: int = N_PERMUTATIONS,
    ) -> None:
        self.n_null = n_permutations
        self.folds = random_halves(groups, N_SPLITS, rng)
        # Halving within the first two splits keeps small folds from emptying in a resample.
        finer_groups = 4 * groups + 2 * self.folds[0] + self.folds[2]
        self.resamples = random_halves(finer_groups, n_resamples // 2, rng)
        shuffled = _shuffled_by_group(groups, n_permutations, rng)
        place_by_group = np.argsort(np.argsort(groups, kind="stable"))
        self.maps = np.vstack([np.arange(len(groups)), shuffled[:, place_by_group]])

    def plan(self, present: BoolArray) -> Plan:
        """For a subject who saw the stimuli of `present`, (n,)."""
        n_present = present.sum()
        resamples = self.resamples if n_present >= MIN_FOR_INTERVAL else self.resamples[:0]
        folds = self.folds & present & (n_present >= MIN_FOR_HELD_OUT)
        return Plan(folds, resamples, present, folds, self.maps)


class MovieDesign:
    """For consecutive blocks of a movie: contiguous splits and resamples, and a shift null.

    Parameters
    ----------
    clip, time : (n,)
        The clip that each block is part of, and its place in that clip.
    max_shift
        The model slides this many blocks either way past each clip's central window.
    """

    def __init__(self, clip: IntArray, time: FloatArray, max_shift: int) -> None:
        self.clip = clip
        self.max_shift = max_shift
        self.n_null = 2 * max_shift
        self.order = np.lexsort((time, clip))

    def plan(self, present: BoolArray) -> Plan:
        """For a subject who saw the blocks of `present`, (n,)."""
        n = len(present)
        blocks = self.order[present[self.order]]
        segment = _segments(blocks, n)
        resamples = _segment_halves()[:, segment] & present
        window, maps = self._shifts(blocks)
        has_null = self.max_shift > 0 and len(window) >= MIN_FOR_HELD_OUT
        return Plan(
            folds=_contiguous_folds(segment) & (len(blocks) >= MIN_FOR_HELD_OUT),
            resamples=resamples if len(blocks) >= MIN_BLOCKS else resamples[:0],
            null_window=np.isin(np.arange(n), window),
            null_folds=_contiguous_folds(_segments(window, n)),
            null_maps=maps if has_null else maps[:0],
        )

    def _shifts(self, blocks: IntArray) -> tuple[IntArray, IntArray]:
        """The `blocks` that stay in their clip at every shift, and the (1 + n_null, n) maps."""
        reach = self.max_shift
        shifts = np.array([0, *range(-reach, 0), *range(1, reach + 1)])
        maps = np.tile(np.arange(len(self.clip)), (len(shifts), 1))
        window = []
        for clip in np.unique(self.clip[blocks]):
            in_clip = blocks[self.clip[blocks] == clip]
            centre = np.arange(reach, len(in_clip) - reach)
            maps[:, in_clip[centre]] = in_clip[centre + shifts[:, None]]
            window.extend(in_clip[centre])
        return np.array(window, int), maps


def max_shift(clip_lengths: Sequence[int]) -> int:
    """How far to slide, given the blocks in the longest clip of each subject; 0 if too few."""
    enough = [length for length in clip_lengths if length >= MIN_BLOCKS]
    return min(int(min(enough)) // 4, MAX_SHIFT) if enough else 0


def independent_stretches(similarity: FloatArray) -> int:
    """How many independent pieces a movie is worth, from the matrix of its blocks in order.

    A piece is three times the distance at which similarity has fallen to 1 / e of a neighbour's.
    """
    n = len(similarity)
    by_distance = []
    for distance in range(1, n // 2 + 1):
        diagonal = np.diagonal(similarity, distance)
        known = diagonal[np.isfinite(diagonal)]
        if known.size:
            by_distance.append(known.mean())
    decayed = [value <= by_distance[0] / np.e for value in by_distance]
    decay_length = decayed.index(True) if any(decayed) else len(decayed)
    return int(np.clip(n // max(3 * decay_length, 1), 4, N_SEGMENTS))


def _segments(blocks: IntArray, n: int) -> IntArray:
    """(n,): which of `N_SEGMENTS` equal stretches of `blocks` each stimulus is in, or -1."""
    segment = np.full(n, -1)
    segment[blocks] = np.arange(len(blocks)) * N_SEGMENTS // max(len(blocks), 1)
    return segment


def _contiguous_folds(segment: IntArray) -> BoolArray:
    """(2 * N_SPLITS, n): each split sets consecutive segments against the rest."""
    stretch = (segment - np.arange(N_SPLITS)[:, None]) % N_SEGMENTS < N_SPLITS
    return _with_complements(stretch) & (segment >= 0)


def _segment_halves() -> BoolArray:
    """Every way to halve the segments that leaves two or more of each fold in each half."""
    folds = _contiguous_folds(np.arange(N_SEGMENTS)).astype(int)
    halves = np.array(list(itertools.product([False, True], repeat=N_SEGMENTS)))
    is_half = halves.sum(axis=1) == N_SPLITS
    fills_every_fold = (halves @ folds.T).min(axis=1) >= 2
    # Those that hold the first segment; the others are their complements.
    return _with_complements(halves[is_half & fills_every_fold & halves[:, 0]])
