"""The whole pipeline, small, with nothing to download."""

import shutil
from pathlib import Path

from whatwhere._storage.atomic import part_beside
from whatwhere._utils.errors import InputError
from whatwhere._utils.progress import logger
from whatwhere.comparison.compare import compare
from whatwhere.comparison.simulation import simulate
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.readers.folder.reader import SIMULATED_MARK
from whatwhere.datasets.readers.folder.write import write_folder
from whatwhere.models.load import load_model
from whatwhere.models.sources import baselines
from whatwhere.models.sources.untrained import untrained_twin
from whatwhere.results.result import Folder, Result, check_output
from whatwhere.training.train import train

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
    logger.info("1/3 Simulating a mouse that watches generated clips")
    _leave_template(simulate("mouse", seed=seed).dataset, folder / DATASET)
    logger.info("2/3 Training a small two-pathway network on other clips")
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
    logger.info("3/3 Comparing it and three baselines with the simulated areas")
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
