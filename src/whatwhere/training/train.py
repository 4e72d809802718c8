"""Training a model."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from whatwhere._utils.vocabulary import WORLD
from whatwhere.results.result import Folder, check_output
from whatwhere.training import start
from whatwhere.training.curves import write_curves
from whatwhere.training.run_folder import METRICS


def train(
    objective: str,
    data: Folder = WORLD,
    *,
    out: Folder,
    preset: str = "laptop",
    recipe: str = "default",
    init: Folder | None = None,
    prepare_only: bool = False,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    **settings: Any,
) -> Path:
    """Train a model, or go on training the one in `out`. Returns that folder, which is a model.

    Parameters
    ----------
    objective
        "cpc", "frames" or "action" on videos, "grnn" on posed RGB-D, "simclr" or "dino" on images.
    data
        A folder, or "world" for generated data.
    preset
        A size: "tiny" (seconds), "laptop" (minutes on two cores) or "full" (the paper's).
    recipe
        "default", or "paper" for the paper's method exactly.
    init
        A run or a published checkpoint to start from.
    prepare_only
        Decode the data into the cache, and stop.
    settings
        Changes to the preset, such as ``steps=5000`` or ``pathways=4``; see docs/training.md.
    """
    check_output(out)
    folder = Path(out).expanduser()
    # Path("./world") loses its dot, but a path is never the built-in name.
    source = WORLD if data == WORLD else str(Path(data).expanduser().absolute())
    changes = {name: value for name, value in settings.items() if value is not None}
    try:
        start.train(
            objective,
            source,
            None if prepare_only else folder,
            preset=preset,
            recipe=recipe,
            changes=changes,
            init=None if init is None else os.fspath(init),
            seed=seed,
            device=device,
            memory=memory,
        )
    except KeyboardInterrupt, SystemExit:
        _draw(folder)
        raise
    _draw(folder)
    return folder


def _draw(folder: Path) -> None:
    if os.environ.get("RANK", "0") == "0" and (folder / METRICS).exists():
        write_curves(pd.read_csv(folder / METRICS), folder)
