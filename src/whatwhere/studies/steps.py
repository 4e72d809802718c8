"""The steps of a study, and when one is done. Each can run in any process that sees the folders."""

import json
import threading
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
from whatwhere.studies import file
from whatwhere.studies.analyses import analyse
from whatwhere.studies.inputs import files_stamp, files_under
from whatwhere.studies.training import train_run
from whatwhere.training.run_folder import CONFIG, model_files, read_config

_DONE = ".whatwhere-step"
# Steps on two threads of one worker would share PyTorch's random numbers.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Step:
    name: str
    folder: Path
    spec: file.Run | file.Analysis
    data: file.Data | None
    seed: int
    models: dict[str, str] = field(default_factory=dict)
    """Each model's name, and what loads it."""
    needs: tuple[str, ...] = ()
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


def perform(step: Step, device: str | None, memory: str | None, *_needed: object) -> None:
    """The last arguments only make a cluster wait for the steps that this one needs."""
    step.folder.mkdir(parents=True, exist_ok=True)
    # A worker that was given up for lost may still be at it.
    with _ONE_AT_A_TIME, FileLock(step.folder / f"{_DONE}.lock"):
        if step.is_done():
            return
        (step.folder / _DONE).unlink(missing_ok=True)
        options: dict[str, Any] = {"seed": step.seed, "device": device, "memory": memory}
        models = step.load_models()
        record: dict[str, Any] = {"key": step.key, "models": _models_digest(step, models)}
        if isinstance(step.spec, file.Run):
            assert step.data
            train_run(step.spec, step.data, step.folder, options)
            results = model_files(step.folder)
        else:
            analyse(step.spec, step.data, models, step.models, step.folder, options)
            results = list(files_under(step.folder))
        record["results"] = {
            path.relative_to(step.folder).as_posix(): file_digest(path) for path in results
        }
        with atomic_path(step.folder / _DONE) as part:
            part.write_text(json.dumps(record), "utf-8")


def _models_digest(step: Step, models: list[Model]) -> str | None:
    """None if a model cannot be identified, so that its step is never taken for done."""
    probed = models if isinstance(step.spec, file.Probe) else []
    identities = [model_digest(model) for model in models]
    identities += [model_digest(untrained_twin(model, step.seed)) for model in probed]
    if None in identities:
        return None
    declared = [repr(model.paper_input) for model in models]
    return digest(identities, declared, [_run_digest(step, s) for s in step.models.values()])


def _run_digest(step: Step, source: str) -> list[str]:
    """What some analyses read of a run besides its network: head, snapshots, measures and data."""
    kind = step.spec.task if isinstance(step.spec, file.Probe) else getattr(step.spec, "kind", "")
    reads_data = kind in ("objectives", "prediction", "correspondence")
    if is_built_in(source) or not (reads_data or kind in ("seeds", "training")):
        return []
    path = Path(source)
    for folder in (path, *path.parents[:2]):
        if (folder / CONFIG).exists():
            digests = [file_digest(part) for part in model_files(folder)]
            data = read_config(folder)["data"]
            if reads_data and data != WORLD:
                digests.append(files_stamp(Path(data)))
            return digests
    return []
