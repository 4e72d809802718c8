"""Scoring models against brains, and areas against each other."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from whatwhere._storage.memory import Budget
from whatwhere._utils.errors import InputError, require_known
from whatwhere.datasets import arrange
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.results.result import Folder, Result, check_output

if TYPE_CHECKING:
    from whatwhere.models.load import Scorable


def compare(
    models: Scorable | Sequence[Scorable],
    dataset: Dataset | Folder,
    *,
    method: str | None = None,
    protocol: str = "default",
    metric: str | None = None,
    layers: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    readout: str = "full",
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    lag: float | str = 0.0,
    pool: bool = False,
    resample: str = "stimuli",
    depth_model: str | None = None,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    out: Folder | None = None,
) -> Result:
    """Score each model against each area of `dataset`, with intervals and tests.

    Parameters
    ----------
    method
        "rsa" or "encoding". By default encoding for NSD and Algonauts, and otherwise RSA.
    protocol
        "paper" scores as the two papers did, for comparing with their figures.
    metric
        For RSA: "tau-b" (the default), "tau-a" or "spearman".
    layers
        Names, patterns, or "default", "convs" or "all"; or such a list for each model's name.
        A model that has none of the named layers keeps its default ones.
    readout
        "full" maps or tokens, "pooled" over them, or "cls" for the class token.
    lag
        The responses' delay behind a movie: seconds, or text such as "6frames".
    pool
        Take the units of all subjects together.
    resample
        For RSA, what intervals generalise to besides subjects: "stimuli" or "units".
    depth_model
        For a GRNN on images without depth: a Hugging Face name or a local folder. By default
        MiDaS (Intel/dpt-large).
    out
        A folder to save the result in.
    """
    check_output(out)
    require_known("protocol", protocol, ("default", "paper"))
    budget, data = (
        Budget(memory),
        _arranged(load_dataset(dataset, subjects=subjects, areas=areas), lag, pool),
    )
    require_known("method", method := method or data.method, ("rsa", "encoding"))
    if method == "encoding" and (metric not in (None, "r2") or resample != "stimuli"):
        raise InputError("Encoding is scored by R^2 over stimuli; metric and resample are for RSA.")

    from whatwhere.comparison import paper
    from whatwhere.comparison.encoding.scorer import Encoding
    from whatwhere.comparison.rsa.scorer import RSA
    from whatwhere.comparison.run import compare as run
    from whatwhere.features.source import make_sources
    from whatwhere.models.load import load_models

    by_paper, loaded = protocol == "paper", load_models(models, seed=seed)
    if by_paper and method == "rsa":
        loaded = [paper.as_the_authors_show(model) for model in loaded]
    sources = make_sources(
        loaded,
        data.stimuli,
        layers,
        readout=readout,
        device=device,
        budget=budget,
        depth_model=depth_model,
    )
    scoring = (
        (paper.PaperRSA if by_paper else RSA)(
            data, metric=metric, resample=resample, seed=seed, budget=budget
        )
        if method == "rsa"
        else (paper.PaperEncoding if by_paper else Encoding)(
            data, sources, seed=seed, device=device, budget=budget
        )
    )
    settings = {
        "method": method,
        "protocol": protocol,
        "readout": readout,
        "lag": lag,
        "pool": pool,
    }
    return run(sources, data, scoring, settings, seed).saved_to(out)


def areas(
    dataset: Dataset | Folder,
    *,
    metric: str = "tau-b",
    ventral: str | None = None,
    dorsal: str | None = None,
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    pool: bool = False,
    seed: int = 0,
    memory: str | int | None = None,
    out: Folder | None = None,
) -> Result:
    """Compare each area's similarity matrix with every other's, and give V- and D-scores.

    `ventral` and `dorsal` name the two anchor areas. By default they are VISl and VISam, or a
    stream's only area.
    """
    from whatwhere.comparison.areas.areas import compare_areas

    check_output(out)
    data = _arranged(load_dataset(dataset, subjects=subjects, areas=areas), 0.0, pool)
    return compare_areas(
        data, metric=metric, ventral=ventral, dorsal=dorsal, seed=seed, budget=Budget(memory)
    ).saved_to(out)


def _arranged(dataset: Dataset, lag: float | str, pool: bool) -> Dataset:
    data = arrange.with_lag(dataset, lag)
    return arrange.pooled(data) if pool else data
