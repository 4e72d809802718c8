"""Finding a subject that is a copy of another: it would agree perfectly, and count twice."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from whatwhere._storage.hashing import digest
from whatwhere._utils.errors import InputError
from whatwhere.datasets.recording import Matrices, Recording, Responses, responses_digest

_SAMPLED_UNITS = 16
_FEWEST_DISTINCT_VALUES = 10
"""Arrays with fewer, such as a model's categories, can be equal without being copies."""


def require_distinct_subjects(subjects: Mapping[str, Recording | Matrices]) -> None:
    """Refuse two subjects with the same responses, or with the same matrix of one area."""
    by_shape: dict[tuple[str, tuple[int, ...]], dict[str, Responses]] = defaultdict(dict)
    for name, subject in subjects.items():
        if isinstance(subject, Recording):
            by_shape["responses", subject.responses.shape][name] = subject.responses
            continue
        for area, matrix in subject.areas.items():
            by_shape[f"matrix of {area}", matrix.similarity.shape][name] = matrix.similarity
    for (what, _), arrays in by_shape.items():
        copies = _first_copies(arrays) if len(arrays) > 1 else None
        if copies:
            raise InputError(
                f"The subjects '{copies[0]}' and '{copies[1]}' have exactly the same {what}. A copy "
                "is no second subject: it raises the ceiling and narrows the intervals. Remove "
                "one, or give it its real data."
            )


def _first_copies(arrays: Mapping[str, Responses]) -> tuple[str, str] | None:
    """A few units are compared first, so that large files are seldom read whole."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name, array in arrays.items():
        units = np.unique(np.linspace(0, array.shape[1] - 1, _SAMPLED_UNITS).astype(np.int64))
        sample = np.ascontiguousarray(array[:, units])
        earlier_names = alike[digest(sample)]
        for earlier in earlier_names:
            is_varied = len(np.unique(sample)) >= _FEWEST_DISTINCT_VALUES
            if is_varied and responses_digest(arrays[earlier]) == responses_digest(array):
                return earlier, name
        earlier_names.append(name)
    return None
