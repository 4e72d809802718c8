"""A run's folder: its settings, its checkpoint, and the files made from that checkpoint."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from whatwhere.errors import InputError, some
from whatwhere.models import runs
from whatwhere.storage.atomic import PART, atomic_path
from whatwhere.training.objective import Objective

CONFIG, CHECKPOINT, METRICS, SNAPSHOTS = (
    "config.json",
    "checkpoint.safetensors",
    "metrics.csv",
    "snapshots",
)
_FREE_TO_CHANGE = ("steps", "validate_every", "snapshot_every")


@dataclass
class History:
    step: int = 0
    seconds: float = 0.0
    rows: list[dict[str, float]] = field(default_factory=list)
    """Of metrics.csv."""
    recent: list[dict[str, float]] = field(default_factory=list)
    """The measures of each step since the last row."""


class RunFolder:
    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        self.path, self._config = path, {"format": runs.FORMAT, **config}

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
        try:
            stored = json.loads((self.path / CONFIG).read_text("utf-8"))
            old, new = _identity(stored), _identity(self._config)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.path / CONFIG} is damaged or not a run's; choose another folder."
            ) from None
        if stored["format"] > runs.FORMAT:
            raise InputError(
                f"{self.path} was written by a later whatwhere; upgrade to go on with it."
            )
        if changed := [name for name in new if old.get(name) != new[name]]:
            what = (
                f"other {name}"
                if name in ("data", "starting weights")
                else f"{name} {old.get(name)}, not {new[name]}"
                for name in changed
            )
            raise InputError(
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
        with atomic_path(self.path / METRICS) as part:
            pd.DataFrame(history.rows, columns=list(history.rows[-1])).to_csv(part, index=False)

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
