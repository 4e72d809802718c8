"""From the names in an analysis's `models` to what loads each model."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from whatwhere._utils.errors import InputError
from whatwhere.models.load import BUILT_IN, is_built_in, model_file
from whatwhere.models.sources.runs import WEIGHTS
from whatwhere.studies.kinds import KINDS
from whatwhere.studies.tables import Analysis, Run

_ALWAYS_BY_SEED = ("seeds", "objectives")
"""The kinds that name a model by its seed even if its run has only one."""


@dataclass(frozen=True)
class _Candidate:
    """A model whose name is not settled yet."""

    short_name: str
    full_name: str
    """For when another has the same short name."""
    source: str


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

    def sources(self, analysis: Analysis) -> dict[str, str]:
        """Give what loads each of an analysis's models, under a name that no other has."""
        candidates = [
            candidate
            for name in analysis.models
            for candidate in self._candidates(name, analysis.kind)
        ]
        return _by_distinct_names(list(dict.fromkeys(candidates)))

    def _candidates(self, name: str, kind: str) -> Iterator[_Candidate]:
        """Yield the models that `name` means: for a run, every one of its seeds."""
        needs_runs = KINDS[kind].takes("runs")
        run = self.runs.get(name)
        if run is None:
            if needs_runs:
                raise InputError(f"'{name}' is not one of the study's runs.")
            short_name = name.removeprefix(BUILT_IN) if is_built_in(name) else Path(name).name
            yield _Candidate(short_name, name, self._source(name))
        elif not self.published:
            is_by_seed = len(run.seeds) > 1 or kind in _ALWAYS_BY_SEED
            for seed in run.seeds:
                folder = run_folder(self.out, name, seed)
                yield _Candidate(folder.name if is_by_seed else name, folder.name, str(folder))
        elif run.published and not needs_runs:
            yield _Candidate(name, name, self._source(run.published))

    def _source(self, name: str) -> str:
        """Give what loads a model that is not one of the study's runs."""
        if is_built_in(name):
            if (self.study_folder / name / WEIGHTS).exists():
                raise InputError(
                    f"'{name}' is both a built-in model and a run folder. Write ./{name} for the "
                    f"folder, or {BUILT_IN}{name} for the built-in one."
                )
            return BUILT_IN + name.removeprefix(BUILT_IN)
        source = str(self.study_folder / Path(name).expanduser())
        if not model_file(source).exists():
            raise InputError(
                f"The model '{name}' is not a run of the study, a known name, or a file."
            )
        return source


def _by_distinct_names(candidates: Sequence[_Candidate]) -> dict[str, str]:
    counts = Counter(candidate.short_name for candidate in candidates)
    sources: dict[str, str] = {}
    for candidate in candidates:
        name = candidate.short_name if counts[candidate.short_name] == 1 else candidate.full_name
        if name in sources:
            raise InputError(f"Two of the models would be called '{name}'; rename one of them.")
        sources[name] = candidate.source
    return sources
