"""MATLAB files up to v7, without reading their large arrays.

SciPy reads a variable whole, with all that a struct holds. So it is given a copy of the file in
which a short text stands for each large array. The format is a tree of parts, each after a tag of
its type and size; every variable may be compressed on its own.
"""

import functools
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from whatwhere._io.large_arrays import is_read_late, is_sizeable
from whatwhere._io.raw_arrays import PIECE_BYTES, UnreadArray

_HEADER_BYTES = 128
_TAG_BYTES = 8
_PACKED_BYTES_AT_ONCE = 1 << 20

# The types of parts.
_INT32 = 5
_UINT32 = 6
_MATRIX = 14
_COMPRESSED = 15
_UTF8 = 16
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8"}
_NUMBERS |= {12: "i8", 13: "u8"}

# The classes of arrays, and a flag beside the class.
_TEXT_CLASS = 4
_NUMERIC_CLASSES = range(6, 16)
_IS_COMPLEX = 0x800


def load(path: Path) -> tuple[dict[str, Any], dict[str, UnreadArray]]:
    """What `scipy.io.loadmat` gives, and the large arrays by the texts that stand for them."""
    import scipy.io

    try:
        with path.open("rb") as file:
            if scipy.io.matlab.matfile_version(file)[0] != 1:
                return scipy.io.loadmat(file, spmatrix=False), {}
            copier = _Copier(path, file)
            return scipy.io.loadmat(copier.copy(), spmatrix=False), copier.unread
    except (scipy.io.matlab.MatReadError, struct.error, IndexError) as error:
        raise ValueError(error) from error


class _Variable:
    """The bytes of one variable, unpacked as they are asked for. It never goes back."""

    def __init__(self, file: BinaryIO, start: int, byte_order: str) -> None:
        file.seek(start)
        kind, size = struct.unpack(f"{byte_order}II", file.read(_TAG_BYTES))
        self.start = start
        self.end = start + _TAG_BYTES + size
        self.is_compressed = kind == _COMPRESSED
        self._file = file
        self._inflater = zlib.decompressobj()
        self._n_unpacked = 0

    def read(self, position: int, n_bytes: int) -> bytes:
        if self.is_compressed:
            while self._n_unpacked < position:
                if not self._unpack(min(position - self._n_unpacked, PIECE_BYTES)):
                    break
            content = self._unpack(n_bytes)
        else:
            self._file.seek(self.start + position)
            content = self._file.read(n_bytes)
        if len(content) < n_bytes:
            raise EOFError("it ends too early")
        return content

    def verify(self) -> None:
        """zlib compares its checksum only at the end."""
        while self.is_compressed and self._unpack(PIECE_BYTES):
            pass

    def _unpack(self, n_bytes: int) -> bytes:
        parts = []
        while n_bytes and not self._inflater.eof:
            n_packed = min(_PACKED_BYTES_AT_ONCE, self.end - self._file.tell())
            packed = self._inflater.unconsumed_tail or self._file.read(n_packed)
            part = self._inflater.decompress(packed, n_bytes)
            if not packed and not part:
                break
            parts.append(part)
            n_bytes -= len(part)
            self._n_unpacked += len(part)
        return b"".join(parts)


def _pieces(path: Path, start: int, byte_order: str, position: int, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        variable = _Variable(file, start, byte_order)
        for done in range(0, size, PIECE_BYTES):
            yield variable.read(position + done, min(PIECE_BYTES, size - done))
        variable.verify()


class _Copier:
    """Copies a file, uncompressed, and collects the arrays that it leaves out."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.unread: dict[str, UnreadArray] = {}
        self._path = path
        self._file = file
        self._header = file.read(_HEADER_BYTES)
        self._byte_order = "<" if self._header.endswith(b"IM") else ">"

    def copy(self) -> BinaryIO:
        copy = io.BytesIO()
        copy.write(self._header)
        start = _HEADER_BYTES
        size = self._path.stat().st_size
        while start < size:
            variable = _Variable(self._file, start, self._byte_order)
            if variable.end > size:
                raise EOFError("it ends too early")
            n_unread = len(self.unread)
            copy.write(self._part(variable, 0)[0])
            if len(self.unread) == n_unread:
                variable.verify()
            start = variable.end
        copy.seek(0)
        return copy

    def _part(self, variable: _Variable, position: int, tag: bytes = b"") -> tuple[bytes, int]:
        """The copy of the part at `position`, whose `tag` may be read already, and where it ends."""
        tag = tag or variable.read(position, _TAG_BYTES)
        kind, size = self._unpack("II", tag)
        position += _TAG_BYTES
        if kind >> 16:
            return tag, position  # Up to four bytes are held in the tag itself.
        if kind == _MATRIX and is_sizeable(size):
            content = self._array(variable, position, position + size)
            return self._tagged(_MATRIX, content), position + size
        padding = 0 if kind == _MATRIX else -size % 8
        return tag + variable.read(position, size) + bytes(padding), position + size + padding

    def _array(self, variable: _Variable, position: int, end: int) -> bytes:
        """An array's parts are its flags, shape and name, and then its numbers, fields or cells."""
        parts: list[bytes] = []
        while position < end:
            tag = variable.read(position, _TAG_BYTES)
            unread = self._unread(variable, position, parts, tag) if len(parts) == 3 else None
            if unread:
                text = f"(large array {len(self.unread)} of whatwhere)"
                self.unread[text] = unread
                return self._text_array(text, name=parts[2])
            part, position = self._part(variable, position, tag)
            parts.append(part)
        return b"".join(parts)

    def _unread(
        self, variable: _Variable, position: int, parts: list[bytes], tag: bytes
    ) -> UnreadArray | None:
        (flags,) = self._unpack("8xI4x", parts[0])
        kind, size = self._unpack("II", tag)
        if flags & 0xFF not in _NUMERIC_CLASSES or flags & _IS_COMPLEX or kind not in _NUMBERS:
            return None
        n_axes = self._unpack("4xI", parts[1])[0] // 4
        shape = self._unpack(f"8x{n_axes}i", parts[1])
        dtype = np.dtype(self._byte_order + _NUMBERS[kind])
        if not is_read_late(shape, dtype):
            return None
        position += _TAG_BYTES
        pieces = functools.partial(
            _pieces, self._path, variable.start, self._byte_order, position, size
        )
        offset = None if variable.is_compressed else variable.start + position
        return UnreadArray(self._path, shape, dtype, True, pieces, offset)

    def _text_array(self, text: str, name: bytes) -> bytes:
        flags = self._tagged(_UINT32, struct.pack(f"{self._byte_order}II", _TEXT_CLASS, 0))
        shape = self._tagged(_INT32, struct.pack(f"{self._byte_order}ii", 1, len(text)))
        return flags + shape + name + self._tagged(_UTF8, text.encode())

    def _tagged(self, kind: int, content: bytes) -> bytes:
        tag = struct.pack(f"{self._byte_order}II", kind, len(content))
        return tag + content + bytes(-len(content) % 8)

    def _unpack(self, fields: str, content: bytes) -> tuple[int, ...]:
        return struct.unpack_from(self._byte_order + fields, content)
