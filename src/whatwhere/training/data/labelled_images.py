"""Images with classes, for probes: CIFAR-10 in any of its forms, or a folder for each class."""

import io
import itertools
import pickle
import re
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from whatwhere._utils.arrays import BoolArray, IntArray, Pixels, generator
from whatwhere._utils.errors import InputError, first_line, some
from whatwhere.datasets.stimuli.collect import Stimulus, as_stimuli, stimulus_files, with_white

_BATCH = re.compile(r"(data_batch_\d|test_batch)(\.bin)?")
_TEST_SHARE = 0.25


@dataclass(frozen=True)
class Labelled:
    stimuli: list[Stimulus]
    labels: IntArray
    """From 0."""


def read_labelled(path: Path, seed: int) -> tuple[Labelled, Labelled]:
    """The training and the test images."""
    if not path.exists():
        raise InputError(f"The images {path} do not exist.")
    try:
        if path.suffix.lower() == ".npz":
            return _from_npz(path)
        if batches := dict(_cifar_batches(path)):
            return _from_cifar(path, batches)
    except (
        ValueError,
        KeyError,
        EOFError,
        pickle.UnpicklingError,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{path} cannot be read as labelled images ({first_line(error)})."
        ) from error
    return _from_folders(path, seed)


def _from_npz(path: Path) -> tuple[Labelled, Labelled]:
    with path.open("rb") as file:
        arrays = dict(np.load(file, allow_pickle=False))

    def part(side: str) -> Labelled:
        named = [array for name, array in arrays.items() if side in name.lower()]
        pixels = [array for array in named if array.ndim in (3, 4)]
        labels = [array.ravel() for array in named if array.ndim < 3]
        if len(pixels) != 1 or len(labels) != 1 or len(pixels[0]) != len(labels[0]):
            raise InputError(
                f"{path} needs {side}_images and as many {side}_labels; it has {some(arrays)}."
            )
        return Labelled(with_white(as_stimuli(pixels[0]), None), labels[0])

    return part("train"), part("test")


def _cifar_batches(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.is_dir():
        for file in (*path.glob("*batch*"), *path.glob("cifar-10*/*batch*")):
            if _BATCH.fullmatch(file.name):
                yield file.name, file.read_bytes()
        return
    with tarfile.open(path) as archive:
        for member in archive:
            if _BATCH.fullmatch(name := Path(member.name).name) and (
                file_in := archive.extractfile(member)
            ):
                yield name, file_in.read()


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-10's Python batches are pickles. This builds their arrays, and refuses all else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.zeros(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
        }
        if module.split(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}")
        return allowed[name]


def _from_cifar(path: Path, batches: dict[str, bytes]) -> tuple[Labelled, Labelled]:
    def decode(name: str) -> tuple[Pixels, IntArray]:
        if name.endswith(".bin"):
            rows = np.frombuffer(batches[name], np.uint8).reshape(-1, 1 + 3 * 32 * 32)
            return rows[:, 1:], rows[:, 0]
        batch = _ArraysOnly(io.BytesIO(batches[name]), encoding="bytes").load()
        return batch[b"data"], np.array(batch[b"labels"])

    def part(prefix: str) -> Labelled:
        if not (names := sorted(name for name in batches if name.startswith(prefix))):
            raise InputError(f"{path} has no {prefix} file of CIFAR-10.")
        pixels, labels = map(np.concatenate, zip(*map(decode, names), strict=True))
        return Labelled(as_stimuli(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), labels)

    return part("data_batch"), part("test_batch")


def _from_folders(root: Path, seed: int) -> tuple[Labelled, Labelled]:
    """A folder for each class; under train/ and test/ (or val/), or else split at random."""
    files = stimulus_files(root)
    parts = [path.relative_to(root).parts for path in files]
    tops = {names[0].lower() for names in parts}
    held = next((name for name in ("test", "val", "validation") if {"train", name} <= tops), None)
    level = 1 if held else 0
    kept = [
        i
        for i, names in enumerate(parts)
        if len(names) > level + 1 and (not held or names[0].lower() in ("train", held))
    ]
    classes, labels = np.unique([parts[i][level] for i in kept], return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"{root} must be CIFAR-10, or hold a folder of images for each of two or more classes."
        )
    is_test = np.array([parts[i][0].lower() == held for i in kept])
    for label in [] if held else range(len(classes)):
        members = generator(seed, "classes", label).permutation(np.flatnonzero(labels == label))
        is_test[members[: max(1, round(_TEST_SHARE * len(members)))]] = True
    stimuli = with_white(as_stimuli([files[i] for i in kept]), None)

    def part(chosen: BoolArray) -> Labelled:
        if not chosen.any():
            raise InputError(f"{root} needs images both to train and to test on, in each class.")
        return Labelled(list(itertools.compress(stimuli, chosen)), labels[chosen])

    return part(~is_test), part(is_test)
