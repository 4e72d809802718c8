"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

MODELS = (
    "pixels, gabor, untrained-1p/2p/4p, cpc-1p/2p, action-1p/2p, simclr, slowfast, timm:NAME, "
    "torchvision:NAME, "
    "file.py:function, or the path of a run or a published checkpoint."
)

DatasetPath = Annotated[Path, Argument(metavar="DATASET", help="A data set folder.")]
ModelName = Annotated[str, Argument(metavar="MODEL", help=MODELS)]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
Seed = Annotated[int, Option(min=0, help="For everything that is drawn at random.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 ...  [default: the best present]")]
Memory = Annotated[
    str | None, Option(help="A budget such as 8GB.  [default: half of what is free]")
]
Subjects = Annotated[
    list[str] | None,
    Option("--subjects", "--subject", help="Only these; separate them with commas."),
]
Areas = Annotated[
    list[str] | None,
    Option(
        "--areas", "--area", "--regions", "--region", help="Only these; separate them with commas."
    ),
]
Layers = Annotated[
    list[str] | None,
    Option(
        "--layers",
        "--layer",
        help="Names, patterns such as 'layer4.*', convs or all; separate them with commas.",
    ),
]
Space = Annotated[
    str | None, Option(help="For NSD: func1pt8mm or fsaverage.  [default: the first present]")
]
DepthModel = Annotated[
    str | None,
    Option(
        help="For a GRNN on images without depth: a Hugging Face name or a folder.  [default: "
        "Intel/dpt-large]"
    ),
]
Stimulus = Annotated[
    str | None, Option(help="For Allen: natural_movie_one, _two, _three, or natural_scenes.")
]
Signal = Annotated[str | None, Option(help="For Allen: events or dff.  [default: events]")]
Depths = Annotated[str | None, Option(help="For Allen: micrometres, or any.  [default: 175-275]")]
Cre = Annotated[str | None, Option(help="For Allen: a Cre line, or any.  [default: Cux2-CreERT2]")]
Variable = Annotated[
    list[str] | None,
    Option(help="The array to read from files that hold several, such as data.responses."),
]
Orientation = Annotated[
    str | None, Option(help="For square responses: trials-by-units or units-by-trials.")
]
White = Annotated[
    float | None, Option(help="The stored value that is white, in images of more than 8 bits.")
]
Models = Annotated[list[str], Option("--model", "-m", help=f"Repeat for each model. {MODELS}")]
Pool = Annotated[bool, Option("--pool", help="Take the units of all subjects together.")]


def listed(values: list[str] | None) -> list[str] | None:
    """An option may be repeated, or hold several names with commas between."""
    return [
        name.strip() for value in values or () for name in value.split(",") if name.strip()
    ] or None


def given(**options: object) -> dict[str, Any]:
    """The options that were not left at their default, None."""
    return {name: value for name, value in options.items() if value is not None}
