"""Ready matrices, in a file for each area: V1.rdm.csv, MT.rsm.npy. A file may stack many."""

from collections import defaultdict
from pathlib import Path

from whatwhere._io import array_files
from whatwhere._utils.errors import InputError, some
from whatwhere.datasets.readers.folder import layout
from whatwhere.datasets.readers.folder.matrix_files import (
    variables_by_area,
)
from whatwhere.datasets.readers.folder.stack_reader import (
    SAYS_DISSIMILARITY,
    BySubject,
    StackReader,
    is_named_for_area,
)
from whatwhere.datasets.readers.folder.subject import SubjectFolder
from whatwhere.datasets.recording import Matrices


class MatricesReader:
    """Dissimilarities (rdm) or similarities (rsm), with ids inside or in stimuli.csv."""

    expected = "matrices named like V1.rdm.csv, with the same endings"
    tables = ("stimuli", "subjects", "times")

    def files(self, folder: Path) -> list[Path]:
        return [
            path
            for path in layout.children(folder)
            if is_named_for_area(path) and path.suffix.lower() in array_files.SUFFIXES
        ]

    def opens(self, path: Path) -> bool:
        """MATLAB's and HDF5 files say inside what they hold. Others must do so in their name."""
        suffix = path.suffix.lower()
        is_named = is_named_for_area(path) or SAYS_DISSIMILARITY.search(path.name)
        return suffix in (".mat", ".h5", ".hdf5") or bool(
            is_named and suffix in array_files.SUFFIXES
        )

    def read(self, subject: SubjectFolder, files: list[Path]) -> Matrices | dict[str, Matrices]:
        found = {}
        are_numbered = False
        for path in files:
            wanted = subject.options.variable or ()
            by_area = {} if is_named_for_area(path) else variables_by_area(path, wanted)
            for area, variable in by_area.items() or [("", "")]:
                reader = StackReader(subject, path, area, variable)
                found[path, variable] = reader.read()
                are_numbered |= reader.numbers_its_subjects
        stacked = {source: each for source, each in found.items() if None not in each}
        if are_numbered:
            _require_shared_subjects(stacked)
        if stacked:
            # Beside stacks of subjects, a single matrix is nobody's: as a rule it is a model.
            others = [
                f"{path.name} {variable}".strip()
                for path, variable in found
                if (path, variable) not in stacked
            ]
            if others:
                subject.notes.append(
                    f"These matrices are no subject's, and not read: {some(others)}."
                )
        areas_of: BySubject = defaultdict(dict)
        for by_subject in (stacked or found).values():
            for name, areas in by_subject.items():
                twice = areas.keys() & areas_of[name].keys()
                if twice:
                    raise InputError(
                        f"{subject.path} has two matrices for {some(twice)}; keep one of them."
                    )
                areas_of[name] |= areas
        if not stacked:
            return Matrices(areas_of[None])
        return {str(name): Matrices(areas) for name, areas in areas_of.items()}


def _require_shared_subjects(stacks: dict[tuple[Path, str], BySubject]) -> None:
    """Subjects that are only numbered can be paired across files only if all have as many."""
    if len({frozenset(found) for found in stacks.values()}) > 1:
        counts = some(
            f"{name or path.name} has {len(found)}" for (path, name), found in stacks.items()
        )
        raise InputError(
            f"The stacks do not list the same subjects ({counts}), so they cannot be paired. Name "
            "the subjects in each file, in a vector 'subjects'."
        )
