"""The steps of a study, and when one is done. Each can run in any process that sees the folders."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from whatwhere._storage.atomic import atomic_path
from whatwhere._storage.hashing import digest, file_digest
from whatwhere._utils.vocabulary import WORLD
from whatwhere.models.fingerprint import model_digest
from whatwhere.models.load import is_built_in, load_model
from whatwhere.models.model import Model
from whatwhere.models.sources.untrained import untrained_twin
from whatwhere.studies.analyses import analyse
from whatwhere.studies.inputs import files_stamp, files_under
from whatwhere.studies.kinds import KINDS, PROBE
from whatwhere.studies.tables import Analysis, Data, Run
from whatwhere.studies.training import train_run
from whatwhere.training.run_folder import CONFIG, model_files, read_config

_DONE = ".whatwhere-step"
"""The file in which a finished step records what it used and what it wrote."""
# Steps on two threads of one worker would share PyTorch's random numbers.
_ONE_AT_A_TIME = threading.Lock()

type Resources = Mapping[str, Any]
"""The `device`, `memory` and `cache` of every step. None of them changes a result."""


@dataclass(frozen=True)
class Step:
    """Training one seed of a run, or doing one analysis."""

    name: str
    folder: Path
    table: Run | Analysis
    data: Data | None
    seed: int
    models: dict[str, str] = field(default_factory=dict)
    """Each model's name, and what loads it."""
    needs: tuple[str, ...] = ()
    """The names of the steps that must be done first."""
    key: str = ""
    """A digest of what the result depends on, but for the models: those may not exist yet."""
    seconds: float = 0.0
    n_bytes: float = 0.0
    """Both are rough, for two cores."""

    def load_models(self) -> list[Model]:
        return [
            replace(load_model(source, seed=self.seed), name=name)
            for name, source in self.models.items()
        ]

    def is_done(self) -> bool:
        """Whether its results are as it left them, and nothing that it used has changed since."""
        try:
            record = json.loads((self.folder / _DONE).read_text("utf-8"))
            if record["key"] != self.key or record["models"] is None:
                return False
            for name, written in record["results"].items():
                if file_digest(self.folder / name) != written:
                    return False
        except OSError, ValueError, KeyError, TypeError:
            return False
        try:
            return bool(record["models"] == _models_digest(self, self.load_models()))
        except Exception:  # A user's model can raise anything; doing the step will report it.
            return False


def perform(step: Step, resources: Resources, *_needed: object) -> None:
    """Do a step, unless it is done. The last arguments only make a cluster wait for other steps."""
    step.folder.mkdir(parents=True, exist_ok=True)
    # A worker that was given up for lost may still be at it.
    with _ONE_AT_A_TIME, FileLock(step.folder / f"{_DONE}.lock"):
        if step.is_done():
            return
        (step.folder / _DONE).unlink(missing_ok=True)
        run_options = {"seed": step.seed, **resources}
        models = step.load_models()
        record: dict[str, Any] = {"key": step.key, "models": _models_digest(step, models)}
        if isinstance(step.table, Run):
            assert step.data
            train_run(step.table, step.data, step.folder, run_options)
            written = model_files(step.folder)
        else:
            analyse(step.table, step.data, models, step.models, step.folder, run_options)
            written = list(files_under(step.folder))
        record["results"] = {
            path.relative_to(step.folder).as_posix(): file_digest(path) for path in written
        }
        with atomic_path(step.folder / _DONE) as part:
            part.write_text(json.dumps(record), "utf-8")


def _models_digest(step: Step, models: Sequence[Model]) -> str | None:
    """None if a model cannot be identified, so that its step is never taken for done."""
    identities = [model_digest(model) for model in models]
    run_digests = []
    if isinstance(step.table, Analysis):
        if step.table.kind == PROBE:
            identities += [model_digest(untrained_twin(model, step.seed)) for model in models]
        run_digests = [_run_digests(step.table, source) for source in step.models.values()]
    if None in identities:
        return None
    paper_inputs = [repr(model.paper_input) for model in models]
    return digest(identities, paper_inputs, run_digests)


def _run_digests(analysis: Analysis, source: str) -> list[str]:
    """Of what some analyses read of a run besides its network: head, snapshots, metrics and data."""
    task = analysis.keywords.get("task")
    reads_data = analysis.kind == "objectives" or task in ("prediction", "correspondence")
    reads_run = reads_data or KINDS[analysis.kind].takes("runs")
    if is_built_in(source) or not reads_run:
        return []
    # The source is a run's folder, its weights, or a snapshot one folder further down.
    path = Path(source)
    for folder in (path, *path.parents[:2]):
        if (folder / CONFIG).exists():
            digests = [file_digest(file) for file in model_files(folder)]
            data = read_config(folder)["data"]
            if reads_data and data != WORLD:
                digests.append(files_stamp(Path(data)))
            return digests
    return []
