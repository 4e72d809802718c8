"""A kept encoder's folder: a result, whose record and arrays also hold the fitted maps.

`record["encoder"]` has the format's version, the model, each subject's number of units, and the
layer of each map. The arrays are "encoder/map0/projection" and so on.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whatwhere._storage import output
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, some
from whatwhere.comparison.encoder.linear_map import LinearMap
from whatwhere.comparison.encoder.result import EncoderResult
from whatwhere.results.result import Result, load_result

FORMAT = 1
MAP_ARRAYS = [field.name for field in dataclasses.fields(LinearMap) if field.name != "layer"]


def as_result(
    scored: Result,
    model: Mapping[str, Any],
    n_units: Mapping[str, int],
    maps: Sequence[LinearMap],
    samples: Mapping[str, FloatArray],
) -> EncoderResult:
    """Add an encoder to the comparison that `scored` it. `samples` are those of `Network`."""
    arrays = dict(scored.arrays)
    for index, linear_map in enumerate(maps):
        for name in MAP_ARRAYS:
            arrays[f"encoder/map{index}/{name}"] = getattr(linear_map, name)
        if samples:
            arrays[f"encoder/map{index}/sample"] = samples[linear_map.layer]
    layers = [linear_map.layer for linear_map in maps]
    encoder = {"format": FORMAT, "model": model, "n_units": n_units, "layers": layers}
    return EncoderResult(scored.tables, {**scored.record, "encoder": encoder}, arrays)


def maps_of(result: Result) -> list[LinearMap]:
    return [
        LinearMap(layer, *(result.arrays[f"encoder/map{index}/{name}"] for name in MAP_ARRAYS))
        for index, layer in enumerate(result.record["encoder"]["layers"])
    ]


def samples_of(result: Result) -> dict[str, FloatArray]:
    layers = result.record["encoder"]["layers"]
    names = {layer: f"encoder/map{index}/sample" for index, layer in enumerate(layers)}
    return {layer: result.arrays[name] for layer, name in names.items() if name in result.arrays}


def kind_in(folder: Path) -> str | None:
    """Give the kind of result that whatwhere wrote in a folder, if any."""
    try:
        with output.read_contents(folder) as record:
            return record.get("kind")
    except InputError:
        return None


def require_free(folder: Path) -> None:
    """Refuse a folder that holds anything, unless that is an earlier encoder."""
    output.check_writable(folder)
    if not folder.is_dir() or kind_in(folder) == EncoderResult.kind:
        return
    held = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if held:
        raise InputError(
            f"{folder} holds {some(held)}, and is no encoder. Give the encoder a new or empty folder."
        )


def read(folder: Path) -> Result:
    if kind_in(folder) != EncoderResult.kind:
        raise InputError(
            f"{folder} is not an encoder. Give a folder that fit-encoder or Encoder.save wrote."
        )
    result = load_result(folder)
    try:
        if result.record["encoder"]["format"] > FORMAT:
            raise InputError(f"{folder} was written by a later whatwhere; upgrade to open it.")
        maps_of(result)
    except KeyError as error:
        raise InputError(
            f"The encoder in {folder} has been changed or damaged: it lacks {error}."
        ) from error
    return result
