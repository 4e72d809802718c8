"""Models that are given as a dissimilarity matrix or a column of labels, and need no pixels."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from whatwhere._io import tables

_MATRIX = re.compile(r"(?P<file>.+\.(?P<kind>rdm|rsm)\.\w+)(:(?P<part>.+))?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class RDM:
    """A model given as the dissimilarity between every two stimuli.

    RSA takes the matrix as it is. Encoding and CKA take its classical-scaling embedding.

    Parameters
    ----------
    matrix
        (n, n) and symmetric, or condensed to its pairs as by `scipy.spatial.distance.pdist`. A
        DataFrame's index holds the ids.
    name
        For tables and figures.
    ids
        Each row's stimulus. By default "0", "1" and so on, as in a data set made from arrays.

    Examples
    --------
    >>> import whatwhere as ww
    >>> ww.RDM([[0, 0, 1], [0, 0, 1], [1, 1, 0]], name="animacy", ids=["dog", "cat", "car"])
    RDM(name='animacy')
    """

    matrix: ArrayLike = field(repr=False)
    _: KW_ONLY
    name: str = "rdm"
    ids: Sequence[str] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class MatrixInFile:
    """As in animacy.rdm.csv, or models.rdm.mat:animacy for one of several."""

    path: Path
    part: str
    is_similarity: bool

    @property
    def name(self) -> str:
        return self.part or Path(self.path.stem).stem


@dataclass(frozen=True)
class LabelColumn:
    """As in labels.csv:animacy."""

    path: Path
    name: str


type Matrix = RDM | MatrixInFile | LabelColumn


def matrix_named(text: str) -> MatrixInFile | LabelColumn | None:
    """The matrix or column that `text` stands for, if it has such a form. Nothing is read."""
    matrix = _MATRIX.fullmatch(text)
    if matrix:
        path = Path(matrix["file"]).expanduser()
        return MatrixInFile(path, matrix["part"] or "", matrix["kind"].lower() == "rsm")
    endings = "|".join(map(re.escape, tables.SUFFIXES))
    column = re.fullmatch(rf"(.+?(?:{endings}))(?::(.*))?", text, re.IGNORECASE)
    return LabelColumn(Path(column[1]).expanduser(), column[2] or "") if column else None
