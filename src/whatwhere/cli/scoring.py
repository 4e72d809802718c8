"""The commands that look at data and models: check, compare, areas, similarity and layers."""

from typing import Annotated

from typer import Option

import whatwhere as ww
from whatwhere._utils.errors import InputError
from whatwhere.cli import options as o
from whatwhere.cli.printing import print_table, show

Metric = Annotated[str | None, Option(help="For RSA: tau-b, tau-a or spearman.  [default: tau-b]")]


def compare(
    dataset: o.DatasetPath,
    model: o.Models,
    out: o.Out,
    method: Annotated[
        str | None, Option(help="rsa or encoding.  [default: encoding for NSD, else rsa]")
    ] = None,
    protocol: Annotated[str, Option(help="paper scores as the two papers did.")] = "default",
    metric: Metric = None,
    layers: o.Layers = None,
    readout: Annotated[
        str, Option(help="full maps or tokens, pooled, or cls for the class token.")
    ] = "full",
    subjects: o.Subjects = None,
    areas: o.Areas = None,
    variable: o.Variable = None,
    orientation: o.Orientation = None,
    white: o.White = None,
    space: o.Space = None,
    stimulus: o.Stimulus = None,
    signal: o.Signal = None,
    depths: o.Depths = None,
    cre: o.Cre = None,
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
    options = o.given(space=space, stimulus=stimulus, signal=signal, depths=depths, cre=cre)
    options |= o.given(variable=o.listed(variable), orientation=orientation, white=white)
    result = ww.compare(
        model,
        ww.load_dataset(dataset, subjects=o.listed(subjects), areas=o.listed(areas), **options),
        method=method,
        protocol=protocol,
        metric=metric,
        layers=o.listed(layers),
        readout=readout,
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
    variable: o.Variable = None,
    orientation: o.Orientation = None,
    white: o.White = None,
    space: o.Space = None,
    stimulus: o.Stimulus = None,
    signal: o.Signal = None,
    depths: o.Depths = None,
    cre: o.Cre = None,
    pool: o.Pool = False,
    seed: o.Seed = 0,
    device: Annotated[
        str | None, Option(help="This command runs no network, and uses the CPU.")
    ] = None,
    memory: o.Memory = None,
) -> None:
    """Compare areas with each other, with V- and D-scores."""
    options = o.given(space=space, stimulus=stimulus, signal=signal, depths=depths, cre=cre)
    options |= o.given(variable=o.listed(variable), orientation=orientation, white=white)
    result = ww.areas(
        ww.load_dataset(dataset, subjects=o.listed(subjects), areas=o.listed(areas), **options),
        metric=metric or "tau-b",
        ventral=ventral,
        dorsal=dorsal,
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


def similarity(
    dataset: o.DatasetPath,
    model: o.Models,
    out: o.Out,
    subjects: o.Subjects = None,
    variable: o.Variable = None,
    orientation: o.Orientation = None,
    white: o.White = None,
    layers: o.Layers = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    memory: o.Memory = None,
) -> None:
    """Compare layers and pathways with each other."""
    options = o.given(variable=o.listed(variable), orientation=orientation, white=white)
    result = ww.similarity(
        model,
        ww.load_dataset(dataset, subjects=o.listed(subjects), **options),
        layers=o.listed(layers),
        seed=seed,
        device=device,
        memory=memory,
        out=out,
    )
    show(result, "summary", "model_a pathway_a model_b pathway_b score", out)


def check(
    dataset: o.DatasetPath,
    subjects: o.Subjects = None,
    areas: o.Areas = None,
    variable: o.Variable = None,
    orientation: o.Orientation = None,
    white: o.White = None,
    space: o.Space = None,
    stimulus: o.Stimulus = None,
    signal: o.Signal = None,
    depths: o.Depths = None,
    cre: o.Cre = None,
    seed: o.Seed = 0,
    memory: o.Memory = None,
) -> None:
    """Say what was understood of a data set, and what is wrong."""
    options = o.given(space=space, stimulus=stimulus, signal=signal, depths=depths, cre=cre)
    options |= o.given(variable=o.listed(variable), orientation=orientation, white=white)
    checked = ww.check(
        dataset,
        subjects=o.listed(subjects),
        areas=o.listed(areas),
        seed=seed,
        memory=memory,
        **options,
    )
    print_table(checked.table, checked.notes)
    if checked.faults:
        raise InputError("\n".join(checked.faults))
