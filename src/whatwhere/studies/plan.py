"""From a study to its steps. Every name, path and setting is checked here, before any work."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from whatwhere._storage.hashing import digest
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.vocabulary import WORLD
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.models.load import BUILT_IN, is_built_in, model_file
from whatwhere.models.sources.runs import WEIGHTS
from whatwhere.studies import file
from whatwhere.studies.analyses import open_data
from whatwhere.studies.inputs import files_stamp, software_digest
from whatwhere.studies.steps import Step
from whatwhere.training.start import OBJECTIVES

# For estimates alone, from the presets and the published network on two cores.
_SECONDS_PER_STEP_BYTE = 1e-9
_SECONDS_PER_STIMULUS = 0.1
_BYTES_PER_STIMULUS = 7e6
_PROBE_SECONDS = 120.0
_REPORT_BYTES = 2e6
_ONLY_RUNS = ("seeds", "training", "objectives")


@contextlib.contextmanager
def _at(key: str) -> Iterator[None]:
    try:
        yield
    except (InputError, TypeError) as error:
        raise InputError(f"In the study, {key}: {error}") from None


@dataclass(frozen=True)
class _Listed:
    """One model of an analysis."""

    short_name: str
    full_name: str
    """For when another has the same short name."""
    source: str


def _by_distinct_names(listed: Sequence[_Listed]) -> dict[str, str]:
    listed = list(dict.fromkeys(listed))
    counts = Counter(model.short_name for model in listed)
    sources: dict[str, str] = {}
    for model in listed:
        name = model.short_name if counts[model.short_name] == 1 else model.full_name
        if name in sources:
            raise InputError(f"Two of the models would be called '{name}'; rename one of them.")
        sources[name] = model.source
    return sources


class Planner:
    def __init__(
        self, study: file.Study, folder: Path, out: Path, *, published: bool, seed: int
    ) -> None:
        self._study = study
        self._folder = folder
        self._out = out.absolute()
        self._published = published
        self._seed = seed
        self._opened: dict[str, tuple[Dataset, str]] = {}
        self._stamps: dict[str, str] = {}
        self.steps: dict[str, Step] = {}
        self.skipped: list[str] = []
        """Analyses that would need training, under --published."""
        for name, run in study.runs.items():
            with _at(f"runs.{name}"):
                self._add_run(name, run)
        for name, analysis in study.analyses.items():
            with _at(f"analyses.{name}"):
                self._add_analysis(name, analysis)

    def _data(self, name: str) -> file.Data:
        if name == WORLD and name not in self._study.data:
            return file.Data(path=WORLD)
        require_known("data", name, self._study.data)
        data = self._study.data[name]
        if data.simulated or data.path == WORLD:
            return data
        path = self._folder / Path(data.path).expanduser()
        if not data.path or not path.exists():
            raise InputError(
                f"data.{name}.path '{data.path}' does not exist; fetch it, or pass --data {name}=PATH."
            )
        return data.model_copy(update={"path": str(path)})

    def _stamp(self, data: file.Data) -> list[object]:
        on_disk = not data.simulated and data.path != WORLD
        if on_disk and data.path not in self._stamps:
            self._stamps[data.path] = files_stamp(Path(data.path), without=self._out)
        return [data.simulated, data.options, self._stamps.get(data.path)]

    def _dataset(self, spec: file.Analysis) -> tuple[Dataset, str]:
        """With its stimuli's digest: a table may list stimuli that lie outside its folder."""
        choice = spec.model_dump(include={"subjects", "areas"})
        key = digest(spec.data, choice.get("subjects"), choice.get("areas"))
        if key not in self._opened:
            dataset = open_data(self._data(spec.data), **choice)
            self._opened[key] = (dataset, fingerprint(dataset.stimuli))
        return self._opened[key]

    def _add_run(self, name: str, run: file.Run) -> None:
        require_known("objective", run.objective, OBJECTIVES)
        objective = OBJECTIVES[run.objective]
        settings = objective.resolve(run.preset, run.recipe, run.settings)
        if self._published:
            return
        data = self._data(run.data)
        if data.simulated:
            raise InputError(
                f"A run trains on a folder or on {WORLD}, and {run.data} is a simulated cortex."
            )
        batch_bytes = objective.bytes_per_sample(settings) * settings.batch_size
        n_files = 4 + settings.steps // settings.snapshot_every
        for seed in run.seeds:
            label = f"{name}-seed{seed}"
            self.steps[f"train {label}"] = Step(
                f"train {label}",
                self._out / "runs" / label,
                run,
                data,
                seed,
                key=digest(run.objective, settings.model_dump(), seed, self._stamp(data)),
                seconds=settings.steps * batch_bytes * _SECONDS_PER_STEP_BYTE,
                n_bytes=n_files * objective.bytes_of_weights(settings),
            )

    def _source(self, name: str) -> str:
        """What loads a model that is not one of the study's runs."""
        if is_built_in(name):
            if (self._folder / name / WEIGHTS).exists():
                raise InputError(
                    f"'{name}' is both a built-in model and a run folder. Write ./{name} for the "
                    f"folder, or {BUILT_IN}{name} for the built-in one."
                )
            return BUILT_IN + name.removeprefix(BUILT_IN)
        source = str(self._folder / Path(name).expanduser())
        if not model_file(source).exists():
            raise InputError(
                f"The model '{name}' is not a run of the study, a known name, or a file."
            )
        return source

    def _listed(self, name: str, kind: str) -> Iterator[_Listed]:
        """The models that `name` means: for a run, every one of its seeds."""
        run = self._study.runs.get(name)
        if run is None:
            if kind in _ONLY_RUNS:
                raise InputError(f"'{name}' is not one of the study's runs.")
            short_name = name.removeprefix(BUILT_IN) if is_built_in(name) else Path(name).name
            yield _Listed(short_name, name, self._source(name))
        elif not self._published:
            is_numbered = len(run.seeds) > 1 or kind in ("seeds", "objectives")
            for seed in run.seeds:
                label = f"{name}-seed{seed}"
                folder = self._out / "runs" / label
                yield _Listed(label if is_numbered else name, label, str(folder))
        elif run.published and kind not in _ONLY_RUNS:
            yield _Listed(name, name, self._source(run.published))

    def _add_analysis(self, name: str, spec: file.Analysis) -> None:
        names = [spec.model] if isinstance(spec, file.Probe) else getattr(spec, "models", [])
        models = _by_distinct_names(
            [model for written in names for model in self._listed(written, spec.kind)]
        )
        if names and not models:
            self.skipped.append(spec.title or name)
            return
        data = self._data(spec.data) if spec.data else None
        used: list[object] = [software_digest(), self._seed, list(models)]
        used.append(spec.model_dump(exclude={"title", "reported", "show"}))
        used.append(data and self._stamp(data))
        if isinstance(spec, file.Compare) and spec.depth_model:
            depth_folder = self._folder / Path(spec.depth_model).expanduser()
            if depth_folder.is_dir():
                spec = spec.model_copy(update={"depth_model": str(depth_folder)})
                used.append(files_stamp(depth_folder))
        if isinstance(spec, file.Probe):
            if spec.task == "objects" and not data:
                raise InputError("The objects probe needs data.")
            if data and data.simulated:
                raise InputError(f"A probe takes stimuli, and {spec.data} is a simulated cortex.")
            seconds = _PROBE_SECONDS * len(models)
            n_bytes = _REPORT_BYTES * len(models)
        else:
            dataset, stimuli_digest = self._dataset(spec)
            used.append(stimuli_digest)
            anchors = [getattr(spec, stream, None) for stream in ("ventral", "dorsal")]
            n_stimuli = len(dataset.select(None, list(filter(None, anchors))).stimuli)
            work = n_stimuli * max(len(models), 1) * (10 if spec.kind == "training" else 1)
            seconds = work * _SECONDS_PER_STIMULUS
            n_bytes = _REPORT_BYTES + work * _BYTES_PER_STIMULUS * bool(models)
        self.steps[name] = Step(
            name,
            self._out / "analyses" / name,
            spec,
            data,
            self._seed,
            models=models,
            needs=self._needs(models),
            key=digest(used),
            seconds=seconds,
            n_bytes=n_bytes,
        )

    def _needs(self, models: dict[str, str]) -> tuple[str, ...]:
        """The steps that train these models, whether they are named as runs or by their paths."""
        paths = [Path(source).resolve() for source in models.values() if not is_built_in(source)]
        return tuple(
            step.name
            for step in self.steps.values()
            if any(path.is_relative_to(step.folder.resolve()) for path in paths)
        )
