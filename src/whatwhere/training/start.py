"""Setting up a run: its objective, its starting weights and its folder."""

import contextlib
import importlib.metadata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock

from whatwhere._storage.memory import Budget
from whatwhere._utils.arrays import generator
from whatwhere._utils.errors import InputError, require_known
from whatwhere._utils.progress import logger
from whatwhere.models.fingerprint import weights_digest
from whatwhere.models.networks.processes import n_processes, process_index
from whatwhere.models.seeding import seeded
from whatwhere.models.sources import runs
from whatwhere.training.launch import joined
from whatwhere.training.loop import Loop
from whatwhere.training.objective import Objective, Settings
from whatwhere.training.objectives.action import Action
from whatwhere.training.objectives.cpc import CPC
from whatwhere.training.objectives.dino import DINO
from whatwhere.training.objectives.frames import Frames
from whatwhere.training.objectives.simclr import SimCLR
from whatwhere.training.objectives.view_prediction import ViewPrediction
from whatwhere.training.run_folder import (
    CHECKPOINT,
    RunFolder,
    kept_settings,
    read_config,
    stored_settings,
)
from whatwhere.training.starting_weights import read_starting_weights

OBJECTIVES: dict[str, type[Objective]] = {
    "cpc": CPC,
    "frames": Frames,
    "action": Action,
    "grnn": ViewPrediction,
    "simclr": SimCLR,
    "dino": DINO,
}


def make_objective(name: str, settings: Settings, data: str, seed: int) -> Objective:
    with seeded(int(generator(seed, "head").integers(2**62))):
        return OBJECTIVES[name](settings, data, seed)


def reopen(weights: Path, folder: Path, data: str) -> tuple[Objective, Objective]:
    """The objective of the run in `folder`, on `data`: as it started, and with `weights`."""
    config = read_config(folder)
    kind = OBJECTIVES[config["objective"]].settings_class
    settings = kind(**stored_settings(config, kind))
    start, end = (
        make_objective(config["objective"], settings, data, config["seed"]) for _ in range(2)
    )
    end.load_state_dict(runs.load_tensors(runs.weights_file(weights))[0])
    return start, end


def train(
    name: str,
    data: str,
    out: Path | None,
    *,
    preset: str,
    recipe: str,
    changes: Mapping[str, Any],
    init: str | None,
    seed: int,
    device: str | None,
    memory: str | int | None,
) -> None:
    """Without `out`, only prepare the data."""
    require_known("objective", name, OBJECTIVES)
    start = read_starting_weights(init) if init else None
    if start:
        start.check(name, OBJECTIVES[name].network, changes)
    fixed = start.architecture if start else {}
    kind = OBJECTIVES[name].settings_class
    config: dict[str, Any] = {
        "objective": name,
        "preset": preset,
        "recipe": recipe,
        "changed": sorted(changes),
    }
    kept = kept_settings(out, config, kind) if out else {}
    settings = OBJECTIVES[name].resolve(preset, recipe, kept | fixed | dict(changes))
    config |= {"seed": seed, "settings": settings.model_dump(), "data": data}
    if out:
        # Before the data are prepared, which can take long.
        RunFolder(out, config, kind).check()
    objective = make_objective(name, settings, data, seed)
    with joined(device) as chosen, contextlib.ExitStack() as held:
        if process_index() == 0 and objective.data.notes:
            logger.info("\n".join(objective.data.notes))
        if out is None:
            return
        if settings.batch_size % n_processes():
            raise InputError(
                f"A batch of {settings.batch_size} cannot be shared equally among "
                f"{n_processes()} processes."
            )
        if chosen.type == "cpu":
            share = settings.batch_size // n_processes()
            Budget(memory, default_share=0.9).require(
                share * objective.bytes_per_sample(settings), f"A batch of {share}"
            )
        if start:
            taken = start.load_into(objective)
            if process_index() == 0 and not (out / CHECKPOINT).exists():
                logger.info(taken)
        config |= {
            "data_digest": objective.data.digest,
            "classes": list(getattr(objective.data, "classes", ())),
            "init": init,
            "init_digest": weights_digest(objective.backbone) if init else "",
            "versions": {
                library: importlib.metadata.version(library) for library in ("whatwhere", "torch")
            },
        }
        if process_index() == 0:
            out.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(filelock.FileLock(out / ".lock", timeout=0))
            except filelock.Timeout:
                raise InputError(f"Another command is training in {out}.") from None
        run = RunFolder(out, config, kind)
        run.check()
        Loop(objective, run, chosen, seed).run()
        if process_index() == 0 and objective.data.notes:
            logger.info(objective.data.notes[-1])
