"""Models given as a matrix or a column of labels, joined to the stimuli of a data set by id."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._io import labelled_arrays, tables
from whatwhere._io.labelled_arrays import LabelledArray
from whatwhere._io.labels import label_name
from whatwhere._storage.cache import Cache
from whatwhere._storage.hashing import digest
from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import FloatArray, IntArray
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.progress import logger
from whatwhere.datasets.readers.folder import matrix_files
from whatwhere.datasets.stimuli.collect import Stimulus
from whatwhere.datasets.stimuli.ids import StimulusIndex
from whatwhere.features.given import GivenFeatures, stimulus_rows
from whatwhere.features.stored import StoredLayer
from whatwhere.models.model import Features
from whatwhere.models.ready import RDM, LabelColumn, Matrix, MatrixInFile
from whatwhere.stats.similarity import above_diagonal
from whatwhere.stats.ties import rejoin_ties

_LAYER = "matrix"
_MAX_FOR_TIES = 1000
_LEAST_EIGENVALUE = 1e-9
"""As a share of the largest. Smaller ones are rounding error."""


class GivenMatrix(GivenFeatures, ABC):
    """A source of one layer, whose dissimilarities are known exactly.

    RSA takes `dissimilarities`. Other methods take features, as from any source.
    """

    def __init__(
        self,
        name: str,
        layer: str,
        features: FloatArray,
        provenance: str,
        budget: Budget,
        cache: Cache,
    ) -> None:
        """`features` is (n_stimuli, n_features), in the order of the stimuli."""
        self.name = name
        self.budget = budget
        self.cache = cache
        self.layers = {layer: features}
        self._rows = {layer: np.arange(len(features))}
        self._digests = {layer: digest(type(self).__name__, features)}
        self._provenance = provenance

    @abstractmethod
    def dissimilarities(self, rows: IntArray) -> FloatArray:
        """(len(rows), len(rows)) for these stimuli. Equal values are exactly equal."""

    def record(self) -> dict[str, Any]:
        record = super().record()
        provenance = f"{self._provenance}; digest {record['weights_digest'][:12]}"
        return record | {"provenance": provenance, "ties": self._share_tied()}

    def _share_tied(self) -> float:
        """The chance that two pairs of stimuli have the same dissimilarity."""
        (rows,) = self._rows.values()
        sample = rows[:: 1 + len(rows) // _MAX_FOR_TIES]
        _, counts = np.unique(above_diagonal(self.dissimilarities(sample)), return_counts=True)
        n_pairs = int(counts.sum())
        return float(counts @ (counts - 1) / max(n_pairs * (n_pairs - 1), 1))


class _Categories(GivenMatrix):
    """Its features are one-hot."""

    def dissimilarities(self, rows: IntArray) -> FloatArray:
        (one_hot,) = self.layers.values()
        category = one_hot[rows].argmax(axis=1)
        return (category[:, None] != category).astype(float)


class _Numbers(GivenMatrix):
    def dissimilarities(self, rows: IntArray) -> FloatArray:
        (numbers,) = self.layers.values()
        # In binary, 0.3 - 0.2 is not 0.2 - 0.1.
        return rejoin_ties(np.abs(numbers[rows] - numbers[rows].T))


class _Dissimilarities(GivenMatrix):
    """Its features are worked out only if they are asked for, since that is cubic in the stimuli."""

    def __init__(
        self,
        name: str,
        matrix: FloatArray,
        provenance: str,
        budget: Budget,
        cache: Cache,
        *,
        are_squared: bool,
    ) -> None:
        super().__init__(name, _LAYER, matrix, provenance, budget, cache)
        self._digests[_LAYER] = digest(self._digests[_LAYER], are_squared)
        self._matrix = matrix
        self._are_squared = are_squared

    def dissimilarities(self, rows: IntArray) -> FloatArray:
        return self._matrix[np.ix_(rows, rows)]

    def stored(
        self, stimuli: Sequence[Stimulus], stimuli_digest: str, layers: Iterable[str] | None = None
    ) -> Iterator[tuple[str, StoredLayer]]:
        if self.layers[_LAYER] is self._matrix:
            self.layers[_LAYER] = classical_scaling(self._matrix, are_squared=self._are_squared)
        return super().stored(stimuli, stimuli_digest, layers)


def classical_scaling(dissimilarities: FloatArray, *, are_squared: bool = False) -> FloatArray:
    """(n, n_dimensions) points whose distances come closest to the (n, n) `dissimilarities`."""
    # A constant added to every pair keeps their order, and makes distances of negative values.
    distances = dissimilarities - min(dissimilarities.min(), 0)
    np.fill_diagonal(distances, 0)
    squares = distances if are_squared else distances**2
    centred = squares - squares.mean(axis=0)
    products = -(centred - centred.mean(axis=1, keepdims=True)) / 2
    eigenvalues, eigenvectors = np.linalg.eigh(products)
    kept = eigenvalues > _LEAST_EIGENVALUE * eigenvalues.max()
    return (eigenvectors[:, kept] * np.sqrt(eigenvalues[kept]))[:, ::-1]


def ready_source(
    model: Features | Matrix, name: str, stimuli: Sequence[Stimulus], budget: Budget, cache: Cache
) -> GivenFeatures:
    """Read a model that is no network, and join it to the stimuli."""
    if isinstance(model, Features):
        named = Features(model.layers, name=name, ids=model.ids)
        return GivenFeatures(named, stimuli, budget, cache=cache)
    if isinstance(model, LabelColumn):
        return _from_column(model, name, stimuli, budget, cache)

    is_similarity = isinstance(model, MatrixInFile) and model.is_similarity
    if isinstance(model, RDM):
        given, ids = _from_memory(model, name)
        provenance = "a dissimilarity matrix given in memory"
    else:
        given, ids = _from_file(model, name)
        kind = "similarity" if is_similarity else "dissimilarity"
        provenance = f"the {kind} matrix {model.part} in {model.path.name}".replace("  ", " ")
    rows = stimulus_rows(given, ids, StimulusIndex(stimuli), name, "row")
    matrix = given.values[np.ix_(rows, rows)]
    dissimilarities = _checked(-matrix if is_similarity else matrix, name, stimuli, is_similarity)
    # A similarity is a dot product, and so falls with the square of the distance.
    return _Dissimilarities(
        name, dissimilarities, provenance, budget, cache, are_squared=is_similarity
    )


def _from_memory(model: RDM, name: str) -> tuple[LabelledArray, list[str] | None]:
    given: Any = model.matrix
    if isinstance(given, pd.DataFrame):
        side = labelled_arrays.as_texts(given.index)
        top = labelled_arrays.as_texts(given.columns)
        if sorted(side) == sorted(top) and len(set(side)) == len(side):
            given = given.iloc[:, pd.Index(top).get_indexer(pd.Index(side))]
    values = labelled_arrays.as_numbers(given, name).astype(float)
    ids = None if model.ids is None else labelled_arrays.as_texts(model.ids)
    matrix = matrix_files.as_square(values, name)
    if ids is not None and len(ids) != len(matrix):
        raise InputError(f"{name} is a matrix of {len(matrix):,} stimuli, with {len(ids):,} ids.")
    labels = labelled_arrays.first_axis_labels(given) if values.ndim == 2 else {}
    return LabelledArray(matrix, labels), ids


def _from_file(model: MatrixInFile, name: str) -> tuple[LabelledArray, list[str]]:
    matrices = matrix_files.read_matrices(model.path, [model.part] if model.part else ())
    if len(matrices) > 1:
        raise InputError(
            f"{model.path} holds the matrices {some(matrices, 12)}. Name one, as in "
            f"{model.path}:{next(iter(matrices))}."
        )
    (matrix,) = matrices.values()
    if matrix.ids is None:
        raise InputError(
            f"{model.path} has no ids, so the order of its stimuli is unknown. List them in the "
            "matrix's order in a column 'stimulus' of stimuli.csv beside it."
        )
    return LabelledArray(matrix.values), matrix.ids


def _checked(
    matrix: FloatArray, name: str, stimuli: Sequence[Stimulus], is_similarity: bool
) -> FloatArray:
    """Dissimilarities with every pair known, the right way round, and with a diagonal of zero."""
    is_pair = ~np.eye(len(matrix), dtype=bool)
    gaps = np.argwhere(~np.isfinite(matrix) & is_pair)
    if len(gaps):
        first, second = (stimuli[position].label for position in gaps[0])
        raise InputError(
            f"{name} has no finite value for {len(gaps) // 2:,} pairs of stimuli, such as {first} "
            f"and {second}. A model needs every pair."
        )
    pairs = matrix[is_pair]
    if not len(pairs) or pairs.min() == pairs.max():
        raise InputError(f"{name} has the same value for every pair of stimuli, and predicts none.")
    diagonal = np.diag(matrix)
    # Distances that are all negative, such as -r, may have their diagonal left at 0.
    is_backwards = diagonal.min() >= pairs.max() and (diagonal.any() or is_similarity)
    if is_backwards:
        given, other = ("similarities", "rdm") if is_similarity else ("dissimilarities", "rsm")
        raise InputError(
            f"{name} is given as {given}, but has each stimulus least like itself. Name its file "
            f".{other}., or give 1 - matrix; if it is right as it is, leave its diagonal empty."
        )
    if is_similarity:
        matrix = matrix - min(pairs.min(), np.nan_to_num(diagonal, nan=np.inf).min())
    return rejoin_ties(np.where(is_pair, matrix, 0.0))


def _from_column(
    model: LabelColumn, name: str, stimuli: Sequence[Stimulus], budget: Budget, cache: Cache
) -> GivenMatrix:
    table = tables.read_table(model.path, "stimulus")
    column = label_name(model.name)
    choices = [other for other in table.names if other not in ("stimulus", "")]
    if not model.name or column not in table:
        wanted = f"has no column '{model.name}'" if model.name else "is a table"
        raise InputError(
            f"{model.path} {wanted}. Write {model.path}:COLUMN, with one of {some(choices, 12)}; "
            "or if it is a matrix, end its name in .rdm.csv."
        )
    texts = table.text(column, optional=True)
    # A table of trials has a stimulus many times, and will do if its label is always the same.
    lines = {
        pair: line for line, pair in enumerate(zip(table.text("stimulus"), texts, strict=True))
    }
    ids = [stimulus for stimulus, _ in lines]
    distinct = LabelledArray(np.array(list(lines.values())))
    origin = f"{model.path}:{model.name}"
    rows = distinct.values[stimulus_rows(distinct, ids, StimulusIndex(stimuli), origin, "row")]
    labels = [texts[row] for row in rows]

    is_numeric = all(map(tables.is_value, labels))
    # Among words, "none" is a category like any other.
    gaps = [
        stimulus.label
        for stimulus, label in zip(stimuli, labels, strict=True)
        if tables.is_missing(label) and (is_numeric or label.lower() not in ("none", "null"))
    ]
    if gaps:
        raise InputError(
            f"{origin} is empty for {some(gaps)}. Every stimulus needs a value, and NA counts as none."
        )
    source = f"the column {model.name} of {model.path.name}"
    if is_numeric:
        cells = table.cells
        used = tables.Cells(
            cells.path,
            cells.delimiter,
            [[label] for label in labels],
            [cells.lines[row] for row in rows],
        )
        numbers = used.numbers([0])
        if np.ptp(numbers) == 0:
            raise InputError(f"{origin} has the same value for every stimulus.")
        levels = np.unique(numbers)
        if 2 < len(levels) < len(numbers) / 2 and (np.diff(levels) == 1).all():
            logger.info(
                f"{origin} is taken as numbers, so {levels[0]:g} is nearer {levels[1]:g} than "
                f"{levels[2]:g}. If they stand for categories, write them as words."
            )
        provenance = f"{source}, as numbers (the absolute difference)"
        return _Numbers(name, model.name, numbers, provenance, budget, cache)

    _require_categories(labels, origin)
    categories, category = np.unique(labels, return_inverse=True)
    one_hot = (category[:, None] == np.arange(len(categories))).astype(np.float32)
    provenance = f"{source}, as {len(categories)} categories (0 within, 1 between)"
    return _Categories(name, model.name, one_hot, provenance, budget, cache)


def _require_categories(labels: list[str], origin: str) -> None:
    categories = set(labels)
    words = sorted(label for label in categories if not tables.is_number(label))
    if len(categories) - len(words) > max(len(words), 2):
        raise InputError(
            f"{origin} holds numbers, apart from {some(words)}. Make them all numbers; or for "
            "categories, all words."
        )
    spellings: dict[str, str] = {}
    for word in words:
        other = spellings.setdefault(word.casefold(), word)
        if other != word and len(word) > 1:
            raise InputError(
                f"{origin} has both '{other}' and '{word}'. Spell them alike, or apart."
            )
    if len(categories) in (1, len(labels)):
        how = "all stimuli in one category" if len(categories) == 1 else "no two stimuli alike"
        raise InputError(f"{origin} has {how}, so it predicts the same for every pair.")
