"""The commands that make and examine models: demo, train and probe."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import whatwhere as ww
from whatwhere._utils.errors import InputError
from whatwhere.cli import options as o
from whatwhere.cli.printing import show

Count = Annotated[int | None, Option(help="[default: the preset's]")]


def demo(
    out: o.Out = Path("whatwhere-demo"),
    seed: o.Seed = 0,
    device: o.Device = None,
    memory: o.Memory = None,
) -> None:
    """Train, compare and report on simulated data."""
    result = ww.demo(out, seed=seed, device=device, memory=memory)
    show(result, "summary", "model area layer score low high ceiling p", out)
    print(
        f"\nFor real data, lay a folder out like {out / 'dataset'} and run:\n"
        "  whatwhere compare my-recordings --model cpc-2p --model timm:resnet18.a1_in1k --model "
        "gabor --out results"
    )


def train(
    objective: Annotated[
        str,
        Argument(
            help="cpc, frames or action (videos), grnn (posed RGB-D), simclr or dino (images)."
        ),
    ],
    out: Annotated[
        Path, Option(metavar="DIR", help="The run folder. The same command again resumes.")
    ],
    data: Annotated[str, Argument(help="A folder, or world for generated data.")] = "world",
    preset: Annotated[
        str, Option(help="tiny (seconds), laptop (minutes) or full (the paper's).")
    ] = "laptop",
    recipe: Annotated[
        str, Option(help="default, or paper for the paper's method exactly.")
    ] = "default",
    steps: Count = None,
    batch_size: Annotated[
        int | None, Option(help="Over all processes.  [default: the preset's]")
    ] = None,
    learning_rate: Annotated[float | None, Option(help="[default: the preset's]")] = None,
    pathways: Count = None,
    depth: Count = None,
    width: Count = None,
    size: Count = None,
    crop: Annotated[bool | None, Option(help="Crop videos at random.  [default: crop]")] = None,
    flip: Annotated[bool | None, Option(help="Mirror videos at random.  [default: flip]")] = None,
    others: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other setting.")
    ] = None,
    init: Annotated[
        str | None, Option(help="A run or a published checkpoint to start from.")
    ] = None,
    prepare_only: Annotated[
        bool, Option("--prepare-only", help="Decode the data into the cache, and stop.")
    ] = False,
    seed: o.Seed = 0,
    device: o.Device = None,
    memory: o.Memory = None,
) -> None:
    """Train a model, or go on training one."""
    settings: dict[str, Any] = {
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "crop": crop,
        "flip": flip,
    }
    settings |= {"pathways": pathways, "depth": depth, "width": width, "size": size}
    for pair in others or ():
        name, equals, value = pair.partition("=")
        if not equals or name in (
            "out",
            "preset",
            "recipe",
            "init",
            "seed",
            "device",
            "memory",
            "data",
            "objective",
            "prepare_only",
        ):
            raise InputError(
                f"--set takes a setting and its value, as in weight_decay=0; not '{pair}'."
            )
        settings[name.strip().replace("-", "_")] = value.strip()
    run = ww.train(
        objective,
        data,
        out=out,
        preset=preset,
        recipe=recipe,
        init=init,
        prepare_only=prepare_only,
        seed=seed,
        device=device,
        memory=memory,
        **settings,
    )
    if not prepare_only and os.environ.get("RANK", "0") == "0":
        import pandas as pd

        metrics = pd.read_csv(run / "metrics.csv").filter(regex="^(step$|val_)")
        print(
            metrics.iloc[[0, -1]]
            .drop_duplicates()
            .to_string(index=False, float_format="{:.3f}".format)
        )
        print(
            f"\nScore it with: whatwhere compare DATASET --model {shlex.quote(str(run))} "
            "--out results"
        )


def probe(
    model: o.ModelName,
    task: Annotated[
        str,
        Option(
            help="motion, objects, shape, specialisation, prediction, or for a GRNN correspondence."
        ),
    ],
    out: o.Out,
    data: Annotated[
        str | None,
        Option(
            help="For objects: CIFAR-10, or a folder of images for each class. For "
            "prediction: videos. For correspondence: RGB-D scenes."
        ),
    ] = None,
    layers: o.Layers = None,
    samples: Annotated[int | None, Option(min=1, help="How many stimuli to use.")] = None,
    shuffle: Annotated[bool, Option("--shuffle", help="Shuffle the labels, as a check.")] = False,
    depth_model: o.DepthModel = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    memory: o.Memory = None,
) -> None:
    """Read a task from each pathway with a linear classifier."""
    result = ww.probe(
        model,
        task,
        data=data,
        layers=o.listed(layers),
        samples=samples,
        shuffle=shuffle,
        depth_model=depth_model,
        seed=seed,
        device=device,
        memory=memory,
        out=out,
    )
    show(result, "probe", "model pathway task layer accuracy low high chance", out)
