"""An array of ready matrices: which axes hold a matrix, and each matrix made square and symmetric."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from whatwhere._io.labels import Labels
from whatwhere._io.raw_arrays import RawArray
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError

_FEWEST_STIMULI_TO_TELL_ORDER = 30
_CLEARLY_MORE_STRUCTURE = 2


@dataclass(frozen=True)
class MatrixStack:
    """A file's matrices, one or many. They are numbered along the other axes, the last fastest."""

    path: Path
    variable: str
    values: np.ndarray | RawArray
    matrix_axes: tuple[int, ...]
    """Two for square matrices; one for condensed ones."""
    ids: list[str] | None = None
    """(n_stimuli,), if the file holds them."""
    vectors: Labels = field(default_factory=dict)
    """What the file says along the other axes: "subject", "session", "area", "time" or "name"."""

    @property
    def n_stimuli(self) -> int:
        length = self.values.shape[self.matrix_axes[0]]
        return length if len(self.matrix_axes) == 2 else _n_condensed(length)

    @property
    def _other_axes(self) -> list[int]:
        return [axis for axis in range(len(self.values.shape)) if axis not in self.matrix_axes]

    @property
    def lengths(self) -> list[int]:
        """Of the axes along which matrices are stacked."""
        lengths = [self.values.shape[axis] for axis in self._other_axes]
        return [length for length in lengths if length > 1]

    def __len__(self) -> int:
        return math.prod(self.lengths)

    @property
    def form(self) -> str:
        """For people: "a condensed matrix", "15 x 20 square matrices ('rdms')"."""
        shape = "square" if len(self.matrix_axes) == 2 else "condensed"
        count = " x ".join(f"{length:,}" for length in self.lengths)
        form = f"{count} {shape} matrices" if count else f"a {shape} matrix"
        return f"{form} ('{self.variable}')" if self.variable else form

    def read(self, numbers: IntArray) -> FloatArray:
        """(len(numbers), n, n), symmetric; NaN marks a pair that is missing."""
        stored = self._stored(numbers).astype(np.float64, order="C")
        if stored.ndim == 2:
            matrices = _from_pairs(stored, np.triu_indices(self.n_stimuli, 1))
        else:
            # Fisher's z of a stimulus with itself.
            stored[np.isinf(stored) & np.eye(self.n_stimuli, dtype=bool)] = np.nan
            matrices = stored
        if np.isinf(matrices).any():
            raise InputError(f"{self.path} holds infinite values; mark a missing pair as NaN.")
        return matrices if stored.ndim == 2 else self._symmetric(matrices)

    def _stored(self, numbers: IntArray) -> np.ndarray:
        """(len(numbers), n, n) or (len(numbers), n_pairs)."""
        indices = [np.arange(length) for length in self.values.shape]
        other_axes = self._other_axes
        if not other_axes:
            return np.asarray(self.values[:])[None]
        positions = np.unravel_index(numbers, [self.values.shape[axis] for axis in other_axes])
        places = []
        for axis, position in zip(other_axes, positions, strict=True):
            indices[axis], place = np.unique(position, return_inverse=True)
            places.append(place)
        if isinstance(self.values, RawArray):
            block = self.values.take(indices)
        else:
            block = self.values[np.ix_(*indices)]
        return block.transpose(*other_axes, *self.matrix_axes)[tuple(places)]

    def _symmetric(self, matrices: FloatArray) -> FloatArray:
        if np.array_equal(matrices, matrices.mT, equal_nan=True):
            return matrices
        is_upper = np.triu(np.ones(matrices.shape[1:], bool), 1)
        is_filled = np.abs(matrices) > 0
        has_upper = (is_filled & is_upper).any(axis=(1, 2), keepdims=True)
        has_lower = (is_filled & is_upper.T).any(axis=(1, 2), keepdims=True)
        # Zeros stand for "empty" only where a triangle holds nothing else.
        matrices[has_lower & ~has_upper & is_upper] = np.nan
        matrices[has_upper & ~has_lower & is_upper.T] = np.nan
        matrices = np.where(np.isnan(matrices), matrices.mT, matrices)

        largest = np.fmax.reduce(np.abs(matrices), axis=(1, 2), keepdims=True)
        differs = np.abs(matrices - matrices.mT) > 1e-3 * largest
        if differs.any():
            number, row, column = np.unravel_index(differs.argmax(), differs.shape)
            names = self.ids or [f"row {row + 1}" for row in range(self.n_stimuli)]
            raise InputError(
                f"{self.path} is not symmetric: {names[row]} against {names[column]} is "
                f"{matrices[number, row, column]:g} one way and "
                f"{matrices[number, column, row]:g} the other."
            )
        return (matrices + matrices.mT) / 2

    def require_pdist_order(self, matrix: FloatArray) -> None:
        """Refuse one of its matrices, (n, n), if it was plainly condensed along the other triangle.

        MATLAB's D(triu(true(n), 1)) and NumPy's tril_indices list the pairs in another order than
        pdist does. Pairs in the wrong places lose the structure that rows and columns give.
        """
        n = self.n_stimuli
        if len(self.matrix_axes) == 2 or n < _FEWEST_STIMULI_TO_TELL_ORDER:
            return
        pairs = matrix[np.triu_indices(n, 1)]
        if 2 * len(np.unique(pairs)) < n:
            return  # Small categories can fall into more of a pattern when they are misplaced.
        other = _from_pairs(pairs[None], np.tril_indices(n, -1))[0]
        if _structure(other) > _CLEARLY_MORE_STRUCTURE * _structure(matrix):
            raise InputError(
                f"The pairs of {self.path} are not in the order of pdist and squareform (1-2, 1-3, "
                "1-4 ...), but seem to run 1-2, 1-3, 2-3 ... Save the matrix square."
            )


def _structure(matrix: FloatArray) -> float:
    """How far a few eigenvalues of the ranks stand out. Shuffled pairs give the least."""
    from scipy.stats import rankdata

    pairs = np.triu_indices(len(matrix), 1)
    ranks = rankdata(matrix[pairs], nan_policy="omit")
    centred = np.nan_to_num(_from_pairs((ranks - np.nanmean(ranks))[None], pairs)[0])
    return float(np.sum((centred @ centred) ** 2))


def _from_pairs(pairs: FloatArray, places: tuple[IntArray, IntArray]) -> FloatArray:
    """From (k, n_pairs) and each pair's row and column to (k, n, n), with an empty diagonal."""
    n = _n_condensed(pairs.shape[1])
    matrices = np.full((len(pairs), n, n), np.nan)
    matrices[:, places[0], places[1]] = pairs
    matrices[:, places[1], places[0]] = pairs
    return matrices


def _n_condensed(n_pairs: int) -> int:
    """The number of stimuli that have so many pairs, or 0."""
    n = (1 + math.isqrt(1 + 8 * n_pairs)) // 2
    return n if math.comb(n, 2) == n_pairs else 0


def find_matrices(
    path: Path, variable: str, values: np.ndarray | RawArray, has_ids: Callable[[int], bool]
) -> MatrixStack:
    """Find the axes that hold a matrix: 15 subjects could also be the pairs of 6 stimuli.

    `has_ids` tells whether ids are listed for so many stimuli, which settles it. Where none are,
    the largest matrices are those that the refusal speaks of.
    """
    shape = values.shape
    long_axes = [axis for axis, length in enumerate(shape) if length > 1]
    choices: list[tuple[int, ...]] = [
        (axis, axis + 1) for axis in long_axes if shape[axis + 1 : axis + 2] == (shape[axis],)
    ]
    if not (choices and len(long_axes) == 2):
        choices += [(axis,) for axis in long_axes if _n_condensed(shape[axis])]
    if not choices or 0 in shape:
        named = f"'{variable}'" if variable else "an array"
        raise InputError(
            f"{path} holds {named} of shape {shape}, but must hold matrices: square, or condensed "
            "to their n (n - 1) / 2 pairs."
        )
    first = MatrixStack(path, variable, values, choices[0])
    stacks = [replace(first, matrix_axes=axes) for axes in choices]
    if len(stacks) > 1:
        stacks = [stack for stack in stacks if has_ids(stack.n_stimuli)] or stacks
    most = max(stack.n_stimuli for stack in stacks)
    stacks = [stack for stack in stacks if stack.n_stimuli == most]
    if len(stacks) > 1:
        stacks = list(filter(_is_symmetric, stacks))
    if len(stacks) != 1:
        raise InputError(
            f"{path} holds an array of shape {shape}, and which axes are the stimuli cannot be "
            "told. Save square, symmetric matrices, or one file for each subject."
        )
    return stacks[0]


def _is_symmetric(stack: MatrixStack) -> bool:
    try:
        stack.read(np.unique(np.linspace(0, len(stack) - 1, 5).astype(np.int64)))
    except InputError:
        return False
    return True
