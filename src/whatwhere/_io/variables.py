"""The variables of NumPy, MATLAB and HDF5 files, by name. Reading them runs no code."""

import contextlib
import functools
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from whatwhere._io import matlab_v5
from whatwhere._io.large_arrays import is_read_late
from whatwhere._io.raw_arrays import PIECE_BYTES, RawArray, UnreadArray

ATTRIBUTE = "@"
"""Marks the name of an HDF5 attribute, which may label an array but is never the array."""

type Variables = Iterator[tuple[str, Any]]
"""By name: an array of numbers or text, a sparse matrix, an `UnreadArray` if it is large, or None
for what cannot be read."""


def read_variables(path: Path) -> Variables:
    """By the file's ending."""
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        yield from _numpy_variables(path)
        return

    import h5py

    if suffix != ".mat" or h5py.is_hdf5(path):
        with h5py.File(path) as file:
            yield from _hdf5_variables("", file, is_matlab=suffix == ".mat")
        return
    loaded, unread = matlab_v5.load(path)
    for name, value in loaded.items():
        if not name.startswith("__"):
            yield from _matlab_variables(name, value, unread)


def _numpy_variables(path: Path) -> Variables:
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
    if not is_archive:
        raw = RawArray.from_npy(path)
        if is_read_late(raw.shape, raw.dtype):
            pieces = functools.partial(_file_pieces, path, None, raw.offset)
            yield (
                "the array",
                UnreadArray(path, raw.shape, raw.dtype, raw.is_fortran, pieces, raw.offset),
            )
        else:
            yield "the array", np.load(path, allow_pickle=False)
        return
    with path.open("rb") as file, np.load(file, allow_pickle=False) as loaded:
        if {"format", "shape", "data"} <= set(loaded):
            yield "the sparse matrix", sparse.load_npz(path)
            return
        for member in loaded.zip.namelist():
            yield member.removesuffix(".npy"), _npz_member(path, loaded, member)


def _npz_member(path: Path, loaded: Any, member: str) -> np.ndarray | UnreadArray:
    with loaded.zip.open(member) as file:
        version = np.lib.format.read_magic(file)
        if version != (1, 0):
            return np.asarray(loaded[member])
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        pieces = functools.partial(_file_pieces, path, member, file.tell())
    if is_read_late(shape, dtype):
        return UnreadArray(path, shape, dtype, is_fortran, pieces)
    return np.asarray(loaded[member])


def _file_pieces(path: Path, member: str | None, offset: int) -> Iterator[bytes]:
    """A file from `offset` on, or a member of a zip archive."""
    with contextlib.ExitStack() as stack:
        whole = stack.enter_context(path.open("rb"))
        file = stack.enter_context(zipfile.ZipFile(whole).open(member)) if member else whole
        file.read(offset)
        yield from iter(functools.partial(file.read, PIECE_BYTES), b"")


def dense(path: Path, matrix: Any) -> UnreadArray:
    """A sparse matrix with its zeros filled in, a few columns at a time."""
    columns = sparse.csc_array(matrix)
    step = max(1, PIECE_BYTES // (columns.dtype.itemsize * max(columns.shape[0], 1)))

    def pieces() -> Iterator[bytes]:
        for first in range(0, columns.shape[1], step):
            yield columns[:, first : first + step].toarray().tobytes("F")

    return UnreadArray(path, columns.shape, columns.dtype, True, pieces)


def _matlab_variables(name: str, value: Any, unread: Mapping[str, UnreadArray]) -> Variables:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabFunction):
        return
    if isinstance(value, matlab.MatlabOpaque):
        yield name, None
    elif value.dtype.names:
        for number, record in enumerate(value.ravel(order="F"), 1):
            prefix = name if value.size == 1 else f"{name}({number})"
            for field in value.dtype.names:
                yield from _matlab_variables(f"{prefix}.{field}", record[field], unread)
    elif value.dtype.kind == "O":
        cells = [
            _matlab_variables(f"{name}{{{number}}}", cell, unread)
            for number, cell in enumerate(value.ravel(order="F"), 1)
            if cell is not None
        ]
        yield from _cell_variables(name, cells)
    elif value.dtype.kind == "U" and value.size == 1:
        yield name, unread.get(value.item(), value)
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
            yield name, _hdf5_array(item)
    elif "MATLAB_sparse" in item.attrs:
        shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
        parts = [np.asarray(item.get(part, [])) for part in ("data", "ir", "jc")]
        yield name, sparse.csc_array((parts[0], parts[1].astype(int), parts[2].astype(int)), shape)
    elif item.attrs.get("MATLAB_class") == b"function_handle":
        return
    elif is_matlab and _is_struct_array(item):
        for field, references in item.items():
            for number, reference in enumerate(np.asarray(references).ravel(), 1):
                inner = f"{name}({number}).{field}"
                yield from _hdf5_variables(inner, item.file[reference], is_matlab=True)
    else:
        for key in item:
            if not key.startswith("#"):
                inner = f"{name}{'.' if is_matlab else '/'}{key}" if name else key
                yield from _hdf5_variables(inner, item.get(key), is_matlab=is_matlab)


def _is_struct_array(group: Any) -> bool:
    """In v7.3 each field of a struct array lists references, and, unlike a cell array, has no class."""
    import h5py

    fields = list(group.values())
    return bool(fields) and all(
        isinstance(field, h5py.Dataset)
        and h5py.check_ref_dtype(field.dtype)
        and "MATLAB_class" not in field.attrs
        for field in fields
    )


def _hdf5_array(item: Any) -> np.ndarray | UnreadArray:
    if not is_read_late(item.shape, item.dtype):
        return np.asarray(item)
    path = Path(item.file.filename)
    chunks = item.chunks or (1,) * item.ndim
    # Slabs are cut across the first or the last axis, whichever holds more chunks.
    by_last_axis = bool(item.chunks) and item.shape[-1] / chunks[-1] > item.shape[0] / chunks[0]
    axis = item.ndim - 1 if by_last_axis else 0
    chunk_row_bytes = item.nbytes // item.shape[axis] * chunks[axis]
    step = max(1, PIECE_BYTES // chunk_row_bytes) * chunks[axis]
    pieces = functools.partial(_hdf5_pieces, path, item.name, axis, step)
    return UnreadArray(path, item.shape, item.dtype, by_last_axis, pieces, item.id.get_offset())


def _hdf5_pieces(path: Path, name: str, axis: int, step: int) -> Iterator[bytes]:
    import h5py

    with h5py.File(path) as file:
        item = file[name]
        for first in range(0, item.shape[axis], step):
            slab = slice(first, first + step)
            yield item[..., slab].tobytes("F") if axis else item[slab].tobytes()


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

    is_text = item.attrs.get("MATLAB_class") == b"char"
    # MATLAB writes column by column, so its axes are read in reverse.
    value: Any = (np.asarray(item) if is_text else _hdf5_array(item)).T
    if "MATLAB_empty" in item.attrs:
        yield name, np.array([""]) if is_text else np.empty(0)
    elif "MATLAB_object_decode" in item.attrs:
        yield name, None
    elif is_text:
        yield name, np.array(["".join(map(chr, row)) for row in value.reshape(len(value), -1)])
    elif h5py.check_ref_dtype(item.dtype):
        cells = [
            _hdf5_variables(f"{name}{{{number}}}", item.file[reference], is_matlab=True)
            for number, reference in enumerate(value.ravel(order="F"), 1)
        ]
        yield from _cell_variables(name, cells)
    else:
        yield name, value
