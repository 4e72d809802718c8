"""From the words in an analysis's `models` to what loads each model."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from whatwhere._utils.errors import InputError
from whatwhere.models import patterns
from whatwhere.models.load import (
    BUILT_IN,
    HUGGING_FACE,
    UNTRAINED,
    is_built_in,
    model_file,
    name_of,
)
from whatwhere.models.ready import matrix_named
from whatwhere.models.sources.runs import WEIGHTS
from whatwhere.studies.kinds import KINDS
from whatwhere.studies.tables import Run

_ALWAYS_BY_SEED = ("seeds", "objectives")
"""The kinds that name a model by its seed even if its run has only one."""


@dataclass(frozen=True)
class _Candidate:
    """A model whose name is not settled yet."""

    short_name: str
    full_name: str
    """For when another has the same short name."""
    source: str
    group: str = ""


@dataclass(frozen=True)
class NamedModels:
    """Models by distinct names. None is loaded."""

    sources: dict[str, str] = field(default_factory=dict)
    """What loads each."""
    groups: dict[str, str] = field(default_factory=dict)
    """For those that are one of several seeds, the name that the seeds share."""

    def grouped(self) -> dict[str, str | list[str]]:
        """As `compare` takes them, with one entry for each group of seeds."""
        rows: dict[str, list[str]] = {}
        for name, source in self.sources.items():
            rows.setdefault(self.groups.get(name, name), []).append(source)
        return {row: sources if len(sources) > 1 else sources[0] for row, sources in rows.items()}


def run_folder(out: Path, run_name: str, seed: int) -> Path:
    """Give the folder in which a study trains one seed of a run."""
    return out / "runs" / f"{run_name}-seed{seed}"


@dataclass(frozen=True)
class ModelFinder:
    """Finds models among a study's runs, the built-in ones, and the files beside the study."""

    runs: Mapping[str, Run]
    study_folder: Path
    out: Path
    published: bool
    """Whether published weights stand in for the runs."""

    def find(self, words: Sequence[str], kind: str) -> NamedModels:
        """Each word is a model or a pattern, perhaps after "NAME=". A repeated NAME is a group."""
        found: list[tuple[str, _Candidate]] = []
        for word in words:
            label, text = self._split_label(word)
            found += [(label, candidate) for candidate in self._candidates(text, kind)]
        n_labelled = Counter(label for label, _ in found)
        candidates: list[_Candidate] = []
        for label, candidate in found:
            if label and n_labelled[label] > 1:
                candidate = replace(candidate, group=label)
                if KINDS[kind].groups_seeds:
                    # A model that is listed again is another seed of it.
                    candidate = replace(candidate, full_name=f"{label}/{len(candidates)}")
            elif label:
                candidate = _Candidate(label, label, candidate.source)
            candidates.append(candidate)
        return _by_distinct_names(list(dict.fromkeys(candidates)))

    def _split_label(self, word: str) -> tuple[str, str]:
        """A path such as runs/lr=0.1 has no label."""
        label, equals, text = word.partition("=")
        is_path = "/" in label or model_file(str(self.study_folder / word)).exists()
        return (label.strip(), text.strip()) if equals and not is_path else ("", word)

    def _candidates(self, name: str, kind: str) -> Iterator[_Candidate]:
        """Yield the models that `name` means: for a run, every one of its seeds."""
        needs_runs = KINDS[kind].takes("runs")
        run = self.runs.get(name)
        if run is None:
            if needs_runs:
                raise InputError(f"'{name}' is not one of the study's runs.")
            yield from self._outside_runs(name, kind)
        elif not self.published:
            is_by_seed = len(run.seeds) > 1 or kind in _ALWAYS_BY_SEED
            group = name if len(run.seeds) > 1 else ""
            for seed in run.seeds:
                folder = run_folder(self.out, name, seed)
                short_name = folder.name if is_by_seed else name
                yield _Candidate(short_name, folder.name, str(folder), group)
        elif run.published and not needs_runs:
            for candidate in self._outside_runs(run.published, kind):
                yield _Candidate(name, name, candidate.source)

    def _outside_runs(self, name: str, kind: str) -> Iterator[_Candidate]:
        if name.startswith(UNTRAINED):
            for trained in self._candidates(name.removeprefix(UNTRAINED), kind):
                yield _Candidate(
                    UNTRAINED + trained.short_name,
                    UNTRAINED + trained.full_name,
                    UNTRAINED + trained.source,
                    trained.group and UNTRAINED + trained.group,
                )
        elif is_built_in(name):
            yield _Candidate(name.removeprefix(BUILT_IN), name, self._built_in(name))
        else:
            written = str(self.study_folder / Path(name).expanduser())
            for source in patterns.expand(written):
                if not file_of(source).exists():
                    raise InputError(
                        f"The model '{name}' is not a run of the study, a known name, or a file."
                    )
                if source == written:
                    matrix = matrix_named(source)
                    yield _Candidate(matrix.name if matrix else Path(name).name, name, source)
                else:
                    relative = source.removeprefix(f"{self.study_folder}{os.sep}")
                    yield _Candidate(name_of(source), relative, source)

    def _built_in(self, name: str) -> str:
        if (self.study_folder / name / WEIGHTS).exists():
            raise InputError(
                f"'{name}' is both a built-in model and a run folder. Write ./{name} for the "
                f"folder, or {BUILT_IN}{name} for the built-in one."
            )
        folder = self.study_folder / Path(name.removeprefix(HUGGING_FACE)).expanduser()
        if name.startswith(HUGGING_FACE) and folder.is_dir():
            return f"{HUGGING_FACE}{folder}"
        return BUILT_IN + name.removeprefix(BUILT_IN)


def file_of(source: str) -> Path:
    """Give the file or folder behind a model that is not built in."""
    matrix = matrix_named(source)
    return matrix.path if matrix else model_file(source)


def _by_distinct_names(candidates: Sequence[_Candidate]) -> NamedModels:
    counts = Counter(candidate.short_name for candidate in candidates)
    models = NamedModels()
    for candidate in candidates:
        name = candidate.short_name if counts[candidate.short_name] == 1 else candidate.full_name
        is_a_groups = not candidate.group and any(name == other.group for other in candidates)
        if name in models.sources or is_a_groups:
            raise InputError(f"Two of the models would be called '{name}'; rename one of them.")
        models.sources[name] = candidate.source
        if candidate.group:
            models.groups[name] = candidate.group
    return models
