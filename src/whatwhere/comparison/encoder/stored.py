"""A kept encoder's folder: its record as JSON, its tables as CSV, and its arrays as safetensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

from whatwhere._storage import output
from whatwhere._storage.hashing import digest
from whatwhere._utils.arrays import FloatArray
from whatwhere._utils.errors import InputError, first_line, some
from whatwhere.comparison.encoder.linear_map import LinearMap
from whatwhere.results.tables import column_kinds, read_csv, write_csv

FORMAT = 1
KIND = "encoder"
_ARRAYS = "encoder.safetensors"
_MAP_ARRAYS = ("mean", "projection", "weights", "intercept", "columns")
_STORAGE_KEYS = ("format", "kind", "tables", "files", "maps", "samples", "arrays_digest")


@dataclass(frozen=True)
class Contents:
    """All of an encoder but its network."""

    record: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    maps: list[LinearMap]
    samples: Mapping[str, FloatArray]
    """By layer, as `Network.samples` gave them at the fit."""

    @property
    def layers(self) -> list[str]:
        return list(dict.fromkeys(linear_map.layer for linear_map in self.maps))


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
    if not folder.is_dir() or kind_in(folder) == KIND:
        return
    held = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if held:
        raise InputError(
            f"{folder} holds {some(held)}, and is no encoder. Give the encoder a new or empty folder."
        )


def write(contents: Contents, folder: Path) -> None:
    require_free(folder)
    arrays = {
        f"map{index}/{name}": np.ascontiguousarray(getattr(linear_map, name))
        for index, linear_map in enumerate(contents.maps)
        for name in _MAP_ARRAYS
    }
    for index, sample in enumerate(contents.samples.values()):
        arrays[f"sample{index}"] = sample
    record = {
        "format": FORMAT,
        "kind": KIND,
        **contents.record,
        "tables": {name: column_kinds(table) for name, table in contents.tables.items()},
        "maps": [linear_map.layer for linear_map in contents.maps],
        "samples": list(contents.samples),
        "arrays_digest": _digest(arrays),
    }
    with output.replace_contents(folder, record) as stage:
        safetensors.numpy.save_file(arrays, stage / _ARRAYS)
        for name, table in contents.tables.items():
            is_simulated = contents.record["dataset"]["simulated"]
            write_csv(
                table.assign(data="simulated") if is_simulated else table, stage / f"{name}.csv"
            )


def read(folder: Path) -> Contents:
    if kind_in(folder) != KIND:
        raise InputError(
            f"{folder} is not an encoder. Give a folder that `fit-encoder` or Encoder.save wrote."
        )
    with output.read_contents(folder) as stored:
        try:
            return _read(folder, stored)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
            raise InputError(
                f"The encoder in {folder} has been changed or damaged ({first_line(error)})."
            ) from error


def _read(folder: Path, stored: Mapping[str, Any]) -> Contents:
    if stored["format"] > FORMAT:
        raise InputError(f"{folder} was written by a later whatwhere; upgrade to open it.")
    arrays = safetensors.numpy.load_file(folder / _ARRAYS)
    if _digest(arrays) != stored["arrays_digest"]:
        raise ValueError(f"{_ARRAYS} does not match its checksum")
    maps = [
        LinearMap(layer, *(arrays[f"map{index}/{name}"] for name in _MAP_ARRAYS))
        for index, layer in enumerate(stored["maps"])
    ]
    samples = {layer: arrays[f"sample{index}"] for index, layer in enumerate(stored["samples"])}
    tables = {
        name: read_csv(folder / f"{name}.csv", stored["tables"][name])
        for name in ("scores", "units")
    }
    record = {key: value for key, value in stored.items() if key not in _STORAGE_KEYS}
    return Contents(record, tables, maps, samples)


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    return digest(*(arrays[name] for name in sorted(arrays)))
