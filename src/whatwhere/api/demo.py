"""The whole pipeline, small, with nothing to download."""

import shutil
from pathlib import Path

from whatwhere.api.result import Folder, Result, check_output
from whatwhere.api.scoring import compare
from whatwhere.api.simulation import simulate
from whatwhere.api.training import train
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.folder import SIMULATED_MARK
from whatwhere.datasets.write import write_folder
from whatwhere.errors import InputError
from whatwhere.models import baselines
from whatwhere.models.load import load_model
from whatwhere.models.untrained import untrained_twin
from whatwhere.progress import say
from whatwhere.storage.atomic import part_beside

DATASET, RUN = "dataset", "small-cpc"


def demo(
    out: Folder = "whatwhere-demo",
    *,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
) -> Result:
    """Simulate a mouse, train a small two-pathway network on the generated world, and compare them.

    `out` gets the report, the run, and the data set as a template for a folder of your own.
    """
    check_output(out)
    folder = Path(out).expanduser()
    say("1/3 Simulating a mouse that watches generated clips")
    _leave_template(simulate("mouse", seed=seed).dataset, folder / DATASET)
    say("2/3 Training a small two-pathway network on other clips")
    run = train(
        "cpc",
        "world",
        out=folder / RUN,
        preset="laptop",
        depth=3,
        width=128,
        steps=200,
        validate_every=50,
        seed=seed,
        device=device,
        memory=memory,
    )
    say("3/3 Comparing it and three baselines with the simulated areas")
    model = load_model(run)
    models = [model, untrained_twin(model, seed), baselines.gabor(), baselines.pixels()]
    return compare(models, folder / DATASET, seed=seed, device=device, memory=memory, out=folder)


def _leave_template(dataset: Dataset, folder: Path) -> None:
    """One that is already there is kept: the user may have begun to fill it."""
    if folder.exists():
        if not (folder / SIMULATED_MARK).exists():
            raise InputError(
                f"{folder} is not the demo's own data set; choose another output folder."
            )
        return
    part = part_beside(folder)
    try:
        write_folder(dataset, part)
        part.rename(folder)
    finally:
        shutil.rmtree(part, ignore_errors=True)
