"""Scoring models against brains."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from whatwhere._storage.cache import open_cache
from whatwhere._storage.memory import Budget
from whatwhere.comparison.dependence import Dependence, declared_movie, measure_dependence
from whatwhere.comparison.method import Job, Method, choose_method
from whatwhere.comparison.result import Comparison
from whatwhere.comparison.run import run_comparison
from whatwhere.datasets import arrange
from whatwhere.datasets.dataset import Dataset
from whatwhere.datasets.load import load_dataset
from whatwhere.datasets.stimuli.collect import fingerprint
from whatwhere.features.source import FeatureSources
from whatwhere.models.load import Scorable
from whatwhere.models.spec import model_specs
from whatwhere.results.result import Folder, check_output


def compare(
    models: Scorable | Sequence[Scorable],
    dataset: Dataset | Folder,
    *,
    method: str | Method | None = None,
    protocol: Literal["default", "paper"] = "default",
    metric: Literal["tau-b", "tau-a", "spearman", "r2"] | None = None,
    layers: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    readout: Literal["full", "pooled", "cls"] = "full",
    subjects: Sequence[str] | None = None,
    areas: Sequence[str] | None = None,
    lag: float | str = 0.0,
    pool: bool = False,
    resample: Literal["stimuli", "units"] = "stimuli",
    independent: bool = False,
    depth_model: str | None = None,
    seed: int = 0,
    device: str | None = None,
    memory: str | int | None = None,
    cache: bool = True,
    out: Folder | None = None,
    **options: Any,
) -> Comparison:
    """Score each model against each area of a data set, with intervals and tests.

    Parameters
    ----------
    models
        One or more models: names, paths, networks or features. They are loaded one at a time.
    dataset
        A data set's folder, or a loaded data set.
    method
        "rsa", "encoding", or another registered method. By default encoding for NSD and
        Algonauts, and otherwise RSA.
    protocol
        "paper" scores as the two papers did, for comparing with their figures.
    metric
        How RSA compares matrices; by default tau-b. Encoding is always scored by r2.
    layers
        Names, patterns, or "default", "convs" or "all"; or such a list for each model's name.
        A model that has none of the named layers keeps its default ones.
    readout
        "full" maps or tokens, "pooled" over them, or "cls" for the class token.
    subjects
        Only these subjects. By default all.
    areas
        Only these areas. By default all.
    lag
        The responses' delay behind a movie: seconds, or text such as "6frames".
    pool
        Take the units of all subjects together.
    resample
        What RSA's intervals generalise to, besides subjects.
    independent
        The stimuli are no movie and the rows are not in the order of presentation, so dependence
        is not measured. Blocks of a movie that are given as such still count as a movie.
    depth_model
        For a GRNN on images without depth: a Hugging Face name or a local folder. By default
        MiDaS (Intel/dpt-large).
    seed
        For splits, resamples, permutations and untrained weights.
    device
        "cpu", "cuda" or "mps". By default the best that there is.
    memory
        A budget such as "8GB". By default half of what is free.
    cache
        Keep features and scores on disk, so that a later call need not work them out again.
    out
        A folder to save the result in.
    **options
        For the data set's reader; see `load_dataset`.

    Returns
    -------
    Comparison
        The tables `summary`, `scores`, `subjects`, `pathways`, `contrasts` and `interactions`,
        and for encoding `units`.

    Examples
    --------
    >>> import numpy as np
    >>> import whatwhere as ww
    >>> rng = np.random.default_rng(0)
    >>> images = rng.integers(256, size=(30, 8, 8, 3), dtype=np.uint8)
    >>> causes = rng.normal(size=(30, 20))
    >>> data = ww.Dataset.from_arrays(images, causes + rng.normal(size=(4, 30, 20)))
    >>> result = ww.compare(ww.Features({"causes": causes}), data)
    >>> bool(result.summary["p"].item() < 0.01)
    True
    """
    check_output(out)
    budget = Budget(memory)
    store = open_cache(cache)
    data = load_dataset(dataset, subjects=subjects, areas=areas, cache=store, **options)
    data = arrange.with_lag(data, lag)
    if pool:
        data = arrange.pooled(data)

    method_options: dict[str, object] = {}
    if metric is not None:
        method_options["metric"] = metric
    if resample != "stimuli":
        method_options["resample"] = resample
    method = choose_method(method or data.method, protocol, method_options)

    sources = FeatureSources(
        model_specs(models, seed=seed),
        data.stimuli,
        layers,
        readout=readout,
        device=device,
        budget=budget,
        cache=store,
        depth_model=depth_model,
        adapt=method.adapt,
    )
    if independent:
        dependence = Dependence(declared_movie(data))
    else:
        dependence = measure_dependence(data, sources, cache=store)
    job = Job(dependence, fingerprint(data.stimuli), seed, device, budget, store)
    settings = {"readout": readout, "lag": lag, "pool": pool, "independent": independent}
    return run_comparison(sources, data, method, job, settings).saved_to(out)
