"""A run's folder: its settings, its checkpoint, and the files made from that checkpoint."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from whatwhere._storage.atomic import PART, atomic_path
from whatwhere._utils.errors import InputError, some
from whatwhere._utils.progress import logger
from whatwhere.models.sources import runs
from whatwhere.training.objective import Objective, Settings

CONFIG = runs.CONFIG
CHECKPOINT = "checkpoint.safetensors"
METRICS = "metrics.csv"
SNAPSHOTS = "snapshots"
_FREE_TO_CHANGE = ("steps", "validate_every", "snapshot_every")


class OtherRunError(InputError):
    """The folder holds a run that cannot go on as the one asked for."""


@dataclass
class History:
    step: int = 0
    seconds: float = 0.0
    rows: list[dict[str, float]] = field(default_factory=list)
    """Of metrics.csv."""
    recent: list[dict[str, float]] = field(default_factory=list)
    """The measures of each step since the last row."""


def snapshot_files(folder: Path) -> dict[int, Path]:
    """By step, rising."""
    paths = (folder / SNAPSHOTS).glob("step-*.safetensors")
    return dict(sorted((int(path.stem.removeprefix("step-")), path) for path in paths))


def model_files(folder: Path) -> list[Path]:
    """What analyses read of a finished run."""
    return [folder / runs.WEIGHTS, folder / METRICS, *snapshot_files(folder).values()]


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG).read_text("utf-8"))
        _identity(config)
        later = config["format"] > runs.FORMAT
    except ValueError, KeyError, TypeError, AttributeError:
        raise InputError(
            f"{folder / CONFIG} is damaged or not a run's; choose another folder."
        ) from None
    if later:
        raise InputError(f"{folder} was written by a later whatwhere; upgrade to go on with it.")
    return config


def stored_settings(config: Mapping[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """A setting that is newer than the run takes its default, which is how runs used to be."""
    return {name: field.default for name, field in kind.model_fields.items()} | config["settings"]


def kept_settings(folder: Path, asked: Mapping[str, Any], kind: type[Settings]) -> dict[str, Any]:
    """Of the run in `folder`, if the same command made it: presets may have changed since."""
    if not (folder / CONFIG).exists():
        return {}
    stored = read_config(folder)
    dropped = set(stored.get("changed", ())) - {*asked["changed"], *_FREE_TO_CHANGE}
    if dropped or any(stored.get(key) != asked[key] for key in ("objective", "preset", "recipe")):
        return {}
    changed = stored.get("changed", _FREE_TO_CHANGE)
    free = [name for name in _FREE_TO_CHANGE if name in changed]
    return {name: own for name, own in stored_settings(stored, kind).items() if name not in free}


class RunFolder:
    def __init__(self, path: Path, config: dict[str, Any], kind: type[Settings]) -> None:
        self.path, self._config, self._kind = path, {"format": runs.FORMAT, **config}, kind

    def check(self) -> None:
        """Refuse a folder that holds another run, or files of the same names as a run's."""
        if not (self.path / CONFIG).exists():
            if self.path.exists() and (
                others := [p.name for p in self.path.iterdir() if _is_in_the_way(p)]
            ):
                raise InputError(
                    f"{self.path} holds {some(others)} but is not a run; choose another folder."
                )
            return
        stored = read_config(self.path)
        old = _identity(stored | {"settings": stored_settings(stored, self._kind)})
        new = _identity(self._config)
        if changed := [name for name in new if old.get(name) != new[name]]:
            what = (
                f"other {name}"
                if name in ("data", "starting weights")
                else f"{name} {old.get(name)}, not {new[name]}"
                for name in changed
            )
            raise OtherRunError(
                f"{self.path} holds a run made with {'; '.join(what)}. Choose another folder, or "
                "the same settings."
            )

    def begin(self) -> None:
        for leftover in (*self.path.glob(f".*{PART}"), *self.path.glob(f"{SNAPSHOTS}/.*{PART}")):
            leftover.unlink()
        with atomic_path(self.path / CONFIG) as part:
            part.write_text(json.dumps(self._config, indent=2), "utf-8")

    def restore(self, objective: Objective, optimizer: torch.optim.Optimizer) -> History:
        if not (self.path / CHECKPOINT).exists():
            if (self.path / runs.WEIGHTS).exists():
                raise InputError(
                    f"{self.path} has weights but no {CHECKPOINT} to go on from; start a new run "
                    "from it with --init."
                )
            return History()
        tensors, description = runs.load_tensors(self.path / CHECKPOINT)
        moments: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        for name in [name for name in tensors if name.startswith("optimizer/")]:
            _, index, moment = name.split("/")
            moments[int(index)][moment] = tensors.pop(name)
        objective.load_state_dict(tensors)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(moments)})
        return History(**description["history"])

    def save(
        self, objective: Objective, optimizer: torch.optim.Optimizer, history: History
    ) -> None:
        """The checkpoint goes first: all else can be made again from it."""
        weights, description = objective.state_dict(), self._description(objective, history.step)
        moments = {
            f"optimizer/{index}/{name}": moment
            for index, own in optimizer.state_dict()["state"].items()
            for name, moment in own.items()
        }
        runs.save_tensors(
            self.path / CHECKPOINT, weights | moments, description | {"history": asdict(history)}
        )
        runs.save_tensors(self.path / runs.WEIGHTS, weights, description)
        metrics = pd.DataFrame(history.rows, columns=list(history.rows[-1]))
        try:
            with atomic_path(self.path / METRICS) as part:
                metrics.to_csv(part, index=False)
        except PermissionError:
            if history.step == objective.settings.steps:
                raise
            # A spreadsheet on Windows locks the file. The next save writes every row again.
            logger.info(f"{self.path / METRICS} is open in another program, and was not updated.")

    def snapshot(self, objective: Objective, step: int) -> None:
        path = self.path / SNAPSHOTS / f"step-{step:06}.safetensors"
        runs.save_tensors(path, objective.state_dict(), self._description(objective, step))

    def _description(self, objective: Objective, step: int) -> dict[str, Any]:
        architecture = asdict(objective.backbone.architecture)
        return {
            "network": objective.network,
            "architecture": architecture,
            "seed": self._config["seed"],
            "step": step,
            "frame_rate": runs.training_frame_rate(self._config),
        }


def _is_in_the_way(path: Path) -> bool:
    return path.name in (CHECKPOINT, METRICS, SNAPSHOTS, runs.WEIGHTS) or path.stem == "curves"


def _identity(config: dict[str, Any]) -> dict[str, Any]:
    """What must stay the same for a run to go on."""
    settings = {
        name: value for name, value in config["settings"].items() if name not in _FREE_TO_CHANGE
    }
    known = {"data": config.get("data_digest"), "starting weights": config.get("init_digest")}
    return {"objective": config["objective"], "seed": config["seed"], **settings} | {
        k: v for k, v in known.items() if v is not None
    }
