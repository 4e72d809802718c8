"""The commands for long jobs: study and fetch."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import whatwhere as ww
from whatwhere._utils.errors import InputError
from whatwhere.cli import options as o


def study(
    file: Annotated[
        str,
        Argument(
            metavar="FILE.toml|NAME",
            help="A study file, or bakhtiari2021, sarch2023 or specialisation.",
        ),
    ],
    out: o.Out,
    quick: Annotated[bool, Option("--quick", help="Run small, on simulated data.")] = False,
    published: Annotated[
        bool,
        Option("--published", help="Use published weights, and skip what would need training."),
    ] = False,
    data: Annotated[
        list[str] | None, Option(metavar="NAME=PATH", help="Where one of the study's data lies.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the steps, with rough time and disk.")
    ] = False,
    scheduler: Annotated[
        str | None,
        Option(help="A Dask scheduler's address; or slurm, for the study's [slurm] table."),
    ] = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    memory: o.Memory = None,
) -> None:
    """Train, compare and probe as one resumable job."""
    if wrong := [pair for pair in data or () if "=" not in pair]:
        raise InputError(
            f"--data takes a name and a path, as in allen=/data/allen; not '{wrong[0]}'."
        )
    paths = dict(pair.split("=", 1) for pair in data or ())
    steps = ww.study(
        file,
        out,
        quick=quick,
        published=published,
        data=paths,
        dry_run=dry_run,
        scheduler=scheduler,
        seed=seed,
        device=device,
        memory=memory,
    )
    if dry_run:
        print(f"{steps.to_string(index=False)}\n\nTime and disk are rough, for two cores.")
        return
    for name, finding in steps.itertuples(index=False):
        print(f"{name}: {finding}")
    print(f"\nReport: {out / 'report.html'}")


def fetch(
    name: Annotated[
        str, Argument(help="allen, nsd, ucf101, cifar10, weights, or a model such as cpc-2p.")
    ],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="[default: a folder of that name; for weights, the cache]"),
    ] = None,
    subjects: o.Subjects = None,
    areas: o.Areas = None,
    space: o.Space = None,
    stimulus: o.Stimulus = None,
    signal: o.Signal = None,
    depths: o.Depths = None,
    cre: o.Cre = None,
    accept_agreement: Annotated[
        bool, Option("--accept-agreement", help="You have accepted NSD's data access agreement.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before downloading.")] = False,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Another server with the same layout.")
    ] = None,
) -> None:
    """Download public data or weights."""
    ww.fetch(
        name,
        out,
        subjects=o.listed(subjects),
        areas=o.listed(areas),
        accept_agreement=accept_agreement,
        confirm=lambda: yes or (sys.stdin.isatty() and typer.confirm("Download?", err=True)),
        mirror=mirror,
        **o.given(space=space, stimulus=stimulus, signal=signal, depths=depths, cre=cre),
    )
