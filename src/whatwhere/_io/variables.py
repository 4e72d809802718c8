"""The variables of NumPy, MATLAB and HDF5 files, by name. Reading them runs no code."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

ATTRIBUTE = "@"
"""Marks the name of an HDF5 attribute, which may label an array but is never the array."""

type Variables = Iterator[tuple[str, Any]]
"""By name: an array of numbers or text, a sparse matrix, or None for what cannot be read."""


def read_variables(path: Path) -> Variables:
    """By the file's ending."""
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        yield from _numpy_variables(path)
        return

    import h5py
    import scipy.io

    if suffix != ".mat" or h5py.is_hdf5(path):
        with h5py.File(path) as file:
            yield from _hdf5_variables("", file, is_matlab=suffix == ".mat")
        return
    try:
        loaded = scipy.io.loadmat(path, spmatrix=False)
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from error
    for name, value in loaded.items():
        if not name.startswith("__"):
            yield from _matlab_variables(name, value)


def _numpy_variables(path: Path) -> Variables:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            yield "the array", loaded
        elif {"format", "shape", "data"} <= set(loaded):
            yield "the sparse matrix", sparse.load_npz(path)
        else:
            yield from loaded.items()


def _matlab_variables(name: str, value: Any) -> Variables:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabFunction):
        return
    if isinstance(value, matlab.MatlabOpaque):
        yield name, None
    elif value.dtype.names:
        for number, record in enumerate(value.ravel(order="F"), 1):
            prefix = name if value.size == 1 else f"{name}({number})"
            for field in value.dtype.names:
                yield from _matlab_variables(f"{prefix}.{field}", record[field])
    elif value.dtype.kind == "O":
        cells = [
            _matlab_variables(f"{name}{{{number}}}", cell)
            for number, cell in enumerate(value.ravel(order="F"), 1)
            if cell is not None
        ]
        yield from _cell_variables(name, cells)
    else:
        yield name, value


def _cell_variables(name: str, cells: list[Variables]) -> Variables:
    """A cell array of strings is one vector of text; any other is a variable for each cell."""
    items = [item for cell in cells for item in cell]
    values = [value for _, value in items]
    if len(items) == len(cells) and all(v is not None and v.dtype.kind == "U" for v in values):
        yield name, np.array(["".join(value.ravel()) for value in values], str)
    else:
        yield from items


def _hdf5_variables(name: str, item: Any, *, is_matlab: bool) -> Variables:
    import h5py

    if item is None:
        yield name, None  # A link to a file that is not there.
        return
    if not is_matlab:
        yield from _hdf5_attributes(name, item)
    if isinstance(item, h5py.Datatype):
        return
    if isinstance(item, h5py.Dataset):
        if is_matlab:
            yield from _matlab_dataset(name, item)
        elif item.shape is not None:  # No shape stands for Python's None, as rsatoolbox saves it.
            yield name, np.asarray(item)
    elif "MATLAB_sparse" in item.attrs:
        shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
        parts = [np.asarray(item.get(part, [])) for part in ("data", "ir", "jc")]
        yield name, sparse.csc_array((parts[0], parts[1].astype(int), parts[2].astype(int)), shape)
    else:
        for key in item:
            if not key.startswith("#"):
                inner = f"{name}{'.' if is_matlab else '/'}{key}" if name else key
                yield from _hdf5_variables(inner, item.get(key), is_matlab=is_matlab)


def _hdf5_attributes(name: str, item: Any) -> Variables:
    """Those that are vectors of numbers or text."""
    for key in item.attrs:
        with contextlib.suppress(OSError, TypeError):
            value = item.attrs[key]
            if not isinstance(value, np.ndarray) or value.size < 2:
                continue
            if value.dtype.kind in "fiuSU" or isinstance(value.flat[0], str | bytes):
                yield f"{name}{ATTRIBUTE}{key}", value


def _matlab_dataset(name: str, item: Any) -> Variables:
    import h5py

    # MATLAB writes column by column, so its axes are read in reverse.
    value = np.asarray(item).T
    if "MATLAB_empty" in item.attrs:
        yield name, np.array([""]) if item.attrs.get("MATLAB_class") == b"char" else np.empty(0)
    elif "MATLAB_object_decode" in item.attrs:
        yield name, None
    elif item.attrs.get("MATLAB_class") == b"char":
        yield name, np.array(["".join(map(chr, row)) for row in value.reshape(len(value), -1)])
    elif h5py.check_ref_dtype(item.dtype):
        cells = [
            _hdf5_variables(f"{name}{{{number}}}", item.file[reference], is_matlab=True)
            for number, reference in enumerate(value.ravel(order="F"), 1)
        ]
        yield from _cell_variables(name, cells)
    else:
        yield name, value
