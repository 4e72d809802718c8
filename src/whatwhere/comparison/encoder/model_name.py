"""How a kept encoder finds its model again."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from whatwhere._storage.hashing import digest, file_digest, file_stamp
from whatwhere._utils.errors import InputError
from whatwhere.models import load
from whatwhere.models.model import Model


def describe_source(source: object, seed: int) -> dict[str, Any]:
    """Give the entries of the record that `reload_model` reads."""
    if not isinstance(source, str | os.PathLike):
        return {"source": None, "seed": seed, "file_stamp": None}
    name = _from_anywhere(source)
    code = _code_file(name)
    return {"source": name, "seed": seed, "file_stamp": _stamp(code) if code else None}


def reload_model(fitted: Mapping[str, Any]) -> Model:
    """Load the model that a record names.

    An encoder may come from anyone, so a Python file is run only if it is the very file that the
    fit ran, untouched since.
    """
    source = fitted["source"]
    if source is None:
        raise InputError(
            f"This encoder was fitted to {fitted['name']}, a network in memory, which it does not "
            "hold. Give that network with `model` (--model)."
        )
    code = _code_file(source)
    if code and not (code.is_file() and _stamp(code) == fitted["file_stamp"]):
        raise InputError(
            f"This encoder was fitted to {source}, and that file has been changed or moved since, "
            "or was on another machine. Code is not run unasked: name it with `model` (--model)."
        )
    try:
        return load.load_model(source, seed=fitted["seed"])
    except InputError as error:
        raise InputError(
            f"The encoder's model, {source}, cannot be loaded. If it has moved, name it with "
            f"`model` (--model). {error}"
        ) from error


def _from_anywhere(source: str | os.PathLike[str]) -> str:
    """Make any path in a model's name absolute."""
    name = str(source)
    if not (isinstance(source, str) and load.is_built_in(name)):
        function = f":{name.rpartition(':')[2]}" if load.is_function(source) else ""
        return f"{load.model_file(name).resolve()}{function}"
    name = name.removeprefix(load.BUILT_IN)
    family, colon, member = name.partition(":")
    if family + colon == load.UNTRAINED:
        return load.UNTRAINED + _from_anywhere(member)
    if family + colon == load.HUGGING_FACE and Path(member).expanduser().is_dir():
        return f"{load.HUGGING_FACE}{Path(member).expanduser().resolve()}"
    # Wherever it is loaded, a run folder of the same name is then no rival.
    return name if colon else load.BUILT_IN + name


def _code_file(name: str) -> Path | None:
    """Give the Python file that loading this name would run."""
    while name.removeprefix(load.BUILT_IN).startswith(load.UNTRAINED):
        name = name.removeprefix(load.BUILT_IN).removeprefix(load.UNTRAINED)
    return load.model_file(name) if load.is_function(name) else None


def _stamp(path: Path) -> str:
    """No copy of a file has this stamp, since unpacking cannot choose the inode and its time."""
    return digest(path.stat().st_ino, file_stamp(path), file_digest(path))
