"""The commands that score: compare, areas and layers."""

from typing import Annotated

from typer import Option

import whatwhere as ww
from whatwhere.cli import options as o
from whatwhere.cli.printing import show

Metric = Annotated[str | None, Option(help="For RSA: tau-b, tau-a or spearman.  [default: tau-b]")]


def compare(
    dataset: o.DatasetPath,
    model: Annotated[list[str], Option("--model", "-m", help=f"Repeat for each model. {o.MODELS}")],
    out: o.Out,
    method: Annotated[
        str | None, Option(help="rsa or encoding.  [default: encoding for NSD, else rsa]")
    ] = None,
    metric: Metric = None,
    layers: o.Layers = None,
    readout: Annotated[
        str, Option(help="full maps or tokens, pooled, or cls for the class token.")
    ] = "full",
    subjects: o.Subjects = None,
    areas: o.Areas = None,
    space: o.Space = None,
    lag: Annotated[
        str, Option(help="The responses' delay behind a movie: seconds, or as in 6frames.")
    ] = "0",
    pool: o.Pool = False,
    resample: Annotated[
        str, Option(help="For RSA, what intervals generalise to: stimuli or units.")
    ] = "stimuli",
    depth_model: o.DepthModel = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    memory: o.Memory = None,
) -> None:
    """Score models against the areas of a data set."""
    result = ww.compare(
        model,
        dataset,
        method=method,
        metric=metric,
        layers=o.listed(layers),
        readout=readout,
        subjects=o.listed(subjects),
        areas=o.listed(areas),
        space=space,
        lag=lag,
        pool=pool,
        resample=resample,
        depth_model=depth_model,
        seed=seed,
        device=device,
        memory=memory,
        out=out,
    )
    show(result, "summary", "model area layer score low high ceiling normalized p", out)


def areas(
    dataset: o.DatasetPath,
    out: o.Out,
    metric: Metric = None,
    ventral: Annotated[str | None, Option(help="The ventral anchor area.  [default: VISl]")] = None,
    dorsal: Annotated[str | None, Option(help="The dorsal anchor area.  [default: VISam]")] = None,
    subjects: o.Subjects = None,
    areas: o.Areas = None,
    space: o.Space = None,
    pool: o.Pool = False,
    seed: o.Seed = 0,
    device: Annotated[
        str | None, Option(help="This command runs no network, and uses the CPU.")
    ] = None,
    memory: o.Memory = None,
) -> None:
    """Compare areas with each other, with V- and D-scores."""
    result = ww.areas(
        dataset,
        metric=metric or "tau-b",
        ventral=ventral,
        dorsal=dorsal,
        subjects=o.listed(subjects),
        areas=o.listed(areas),
        space=space,
        pool=pool,
        seed=seed,
        memory=memory,
        out=out,
    )
    show(result, "summary", "area stream ceiling v_score d_score", out)


def layers(
    model: o.ModelName,
    every: Annotated[
        bool, Option("--all", help="List every layer, not only the default ones.")
    ] = False,
    device: o.Device = None,
) -> None:
    """List the layers of a model."""
    table = ww.layers(model, device=device)
    table["shape"] = [" x ".join(map(str, shape)) for shape in table["shape"]]
    print(
        (table if every else table[table["default"]].drop(columns="default")).to_string(index=False)
    )
    if not every:
        print(f"\nThese are read by default; --all lists all {len(table)}.")
