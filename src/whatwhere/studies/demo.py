"""The whole pipeline, small, with nothing to download."""

import shutil
from pathlib import Path
from typing import Any

import whatwhere as ww
from whatwhere._storage.atomic import part_beside
from whatwhere._utils.errors import InputError
from whatwhere._utils.progress import logger
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.readers.folder.reader import SIMULATED_MARK
from whatwhere.datasets.readers.folder.write import write_folder
from whatwhere.models.load import BUILT_IN
from whatwhere.models.sources.untrained import untrained_twin
from whatwhere.results.result import Folder, Result, check_output


def demo(
    out: Folder = "whatwhere-demo",
    *,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    cache: bool = True,
) -> Result:
    """Train, compare and report on simulated data.

    It simulates a mouse, trains a small two-pathway network on the generated world, and compares
    that and three baselines with the mouse's areas.

    Parameters
    ----------
    out
        The folder for the report, the run, and the data set, which is a template for yours.
    seed
        For everything that is drawn at random.
    device
        cpu, cuda, cuda:1 and so on. By default the best that is present.
    memory
        A budget such as 8GB. By default half of what is free.
    cache
        Keep the features for later calls.

    Returns
    -------
    Result
        The comparison.

    Examples
    --------
    It trains a network, so it is slow for an example.

    >>> import whatwhere as ww
    >>> result = ww.demo("demo")  # doctest: +SKIP
    """
    check_output(out)
    folder = Path(out).expanduser()
    run_options: dict[str, Any] = {"seed": seed, "device": device, "memory": memory, "cache": cache}

    logger.info("1/3 Simulating a mouse that watches generated clips")
    dataset = folder / "dataset"
    _write_template(ww.simulate("mouse", seed=seed).dataset, dataset)

    logger.info("2/3 Training a small two-pathway network on other clips")
    run = ww.train(
        "cpc",
        "world",
        out=folder / "small-cpc",
        preset="laptop",
        depth=3,
        width=128,
        steps=200,
        validate_every=50,
        **run_options,
    )

    logger.info("3/3 Comparing it and three baselines with the simulated areas")
    model = ww.load_model(run)
    baselines = [ww.load_model(BUILT_IN + name) for name in ("gabor", "pixels")]
    models = [model, untrained_twin(model, seed), *baselines]
    return ww.compare(models, dataset, out=folder, **run_options)


def _write_template(dataset: Dataset, folder: Path) -> None:
    """One that is already there is kept: the user may have begun to fill it."""
    if folder.exists():
        if not (folder / SIMULATED_MARK).exists():
            raise InputError(f"{folder} is not the demo's data set; choose another output folder.")
        return
    part = part_beside(folder)
    try:
        write_folder(dataset, part)
        part.rename(folder)
    finally:
        shutil.rmtree(part, ignore_errors=True)
