"""A study file: what it may say, and its checked form. It is data, and runs no code."""

import importlib.resources
import tomllib
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints

from whatwhere._utils.errors import InputError, require_known

SHIPPED = ("bakhtiari2021", "sarch2023", "specialisation")
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.+-]*$")]


class _Table(pydantic.BaseModel, extra="forbid"):
    pass


class Data(_Table):
    path: str = ""
    """A folder or file, relative to the study file; or "world"."""
    simulated: Literal["mouse", "human"] | None = None
    options: dict[str, Any] = {}
    """For `load_dataset`, or for `simulate`."""


class Run(_Table):
    objective: str
    data: str
    preset: str = "laptop"
    recipe: str = "default"
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0]
    settings: dict[str, Any] = {}
    published: str = ""
    """The model that stands in for this run under --published."""


class _Analysis(_Table):
    title: str = ""
    reported: str = ""
    """What a paper found, to show beside the result."""
    show: list[str] = []
    """The titles of the sections that go into the study's report; by default all."""


class _OnBrains(_Analysis):
    data: str
    subjects: list[str] | None = None


class _Scored(_OnBrains):
    models: Annotated[list[str], Field(min_length=1)]
    method: Literal["rsa", "encoding"] | None = None
    protocol: Literal["default", "paper"] = "default"
    pool: bool = False


class Compare(_Scored):
    kind: Literal["compare"]
    areas: list[str] | None = None
    layers: list[str] | None = None
    readout: Literal["full", "pooled", "cls"] = "full"
    lag: float | str = 0.0
    depth_model: str | None = None


class Areas(_OnBrains):
    kind: Literal["areas"]
    ventral: str | None = None
    dorsal: str | None = None
    pool: bool = False


class Similarity(_OnBrains):
    kind: Literal["similarity"]
    models: Annotated[list[str], Field(min_length=1)]


class Specialisation(_Scored):
    kind: Literal["seeds", "training"]
    ventral: str = "VISl"
    dorsal: str = "VISam"


class Units(_OnBrains):
    kind: Literal["units"]
    models: Annotated[list[str], Field(min_length=1)]
    ventral: str = "VISl"
    dorsal: str = "VISam"


class Probe(_Analysis):
    kind: Literal["probe"]
    model: str
    task: Literal["motion", "objects", "shape", "specialisation", "prediction", "correspondence"]
    data: str = ""
    samples: PositiveInt | None = None


class Objectives(_OnBrains):
    kind: Literal["objectives"]
    models: Annotated[list[str], Field(min_length=1)]
    samples: PositiveInt | None = None


Analysis = Compare | Areas | Similarity | Specialisation | Units | Probe | Objectives


class Study(_Table):
    title: str
    data: dict[Name, Data] = {}
    runs: dict[Name, Run] = {}
    analyses: Annotated[
        dict[Name, Annotated[Analysis, Field(discriminator="kind")]], Field(min_length=1)
    ]
    slurm: dict[str, Any] = {}
    """For dask-jobqueue's SLURMCluster, and `jobs`."""


def _require_distinct_folders(study: Study, source: str) -> None:
    """Windows and macOS take names that differ only in case for the same folder."""
    for group, tables in (("runs", study.runs), ("analyses", study.analyses)):
        by_folder = defaultdict(list)
        for name in tables:
            by_folder[name.casefold().rstrip(".")].append(name)
        for names in by_folder.values():
            if len(names) > 1:
                raise InputError(
                    f"In {source}, the {group} {' and '.join(names)} would share a folder on some "
                    "systems; rename one."
                )


def read_study(source: str, *, quick: bool, paths: Mapping[str, str]) -> tuple[Study, Path]:
    """The study, and the folder that its paths are relative to."""
    if source in SHIPPED:
        text, folder = (
            (importlib.resources.files("whatwhere.studies") / f"{source}.toml").read_text("utf-8"),
            Path.cwd(),
        )
    elif (path := Path(source).expanduser()).is_file():
        text, folder = path.read_text("utf-8-sig", "replace"), path.absolute().parent
    else:
        raise InputError(f"The study {source} is neither a file nor one of {', '.join(SHIPPED)}.")
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source} is not valid TOML: {error}.") from None
    for group in ("data", "runs", "analyses"):
        for table in tables[group].values() if isinstance(tables.get(group), dict) else ():
            changes = table.pop("quick", {}) if isinstance(table, dict) else {}
            if quick and isinstance(table, dict) and isinstance(changes, dict):
                table |= ({"preset": "tiny"} if group == "runs" else {}) | changes
    try:
        study = Study(**tables)
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and its spelling is the more useful to show.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        place = [
            str(part)
            for index, part in enumerate(fault["loc"])
            if (fault["loc"][0], index) != ("analyses", 2)
        ]
        cause = (
            "is not a known key"
            if fault["type"] == "extra_forbidden"
            else f"is wrong: {fault['msg']}"
        )
        raise InputError(f"In {source}, {'.'.join(place)} {cause}.") from None
    _require_distinct_folders(study, source)
    for name, where in paths.items():
        require_known("name of data", name, study.data)
        options = {} if study.data[name].simulated else study.data[name].options
        study.data[name] = Data(path=str(Path(where).expanduser().absolute()), options=options)
    return study, folder
