"""Whether a video file is whole. FFmpeg reads most half-copied files as shorter ones, in silence.

Each container is a series of parts that state their sizes, so a file that was cut ends inside one.
Stated durations and frame counts prove nothing: sound files often have them wrong.
"""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_ASF_DATA_HEADER = 50
_OGG_LAST_PAGE = 4
_GIF_EXTENSION = b"!"
_GIF_IMAGE = b","


def is_cut_off(path: Path, container: str) -> bool:
    """`container` is FFmpeg's name for the format."""
    check = _CHECKS.get(container.split(",")[0])
    if check is None:
        return False
    with path.open("rb") as file:
        try:
            return check(file, path.stat().st_size)
        except struct.error, IndexError:
            # The file ends inside the header of a part.
            return True


def _read(file: BinaryIO, position: int, n_bytes: int) -> bytes:
    file.seek(position)
    return file.read(n_bytes)


def _mp4(file: BinaryIO, end: int) -> bool:
    position = 0
    while position + 8 <= end:
        size, kind = struct.unpack(">I4s", _read(file, position, 8))
        if size == 1:
            (size,) = struct.unpack(">Q", file.read(8))
        if size < 8:
            return False
        position += size
        if position > end:
            # Phones append notes of their own, which are no boxes.
            return kind in (b"mdat", b"moov", b"moof")
    return False


def _avi(file: BinaryIO, end: int) -> bool:
    position = 0
    stated_end = 0
    while position + 12 <= end:
        kind, size, content = struct.unpack("<4sI4s", _read(file, position, 12))
        if kind == b"RIFF":
            stated_end = position + 8 + size
            position += 12
            continue
        if not any(kind):
            # Room that a copy had claimed and not yet filled, unless it is only padding.
            return position < stated_end
        position += 8 + size
        if size in (0, 0xFFFFFFFF):
            return False
        if position > end:
            return content == b"movi"
        position += size % 2
    return False


def _asf(file: BinaryIO, end: int) -> bool:
    (header_size,) = struct.unpack("<Q", _read(file, 16, 8))
    kind, size, n_packets = struct.unpack("<16sQ16xQ", _read(file, header_size, 48))
    if kind != _ASF_DATA or not n_packets or size <= _ASF_DATA_HEADER:
        return False
    packet_size = (size - _ASF_DATA_HEADER) // n_packets
    last_packet = _read(file, header_size + size - packet_size, packet_size)
    return header_size + size > end or not any(last_packet)


def _matroska(file: BinaryIO, end: int) -> bool:
    position = 0
    while position < end:
        header = _read(file, position, 12)
        if header[0] == 0:
            # Room that a copy had claimed and not yet filled.
            return True
        id_length = 9 - header[0].bit_length()
        size_length = 9 - header[id_length].bit_length()
        unknown = 2 ** (7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown
        position += id_length + size_length
        # A live recording leaves sizes unknown. The walk then goes on inside.
        if size == unknown:
            continue
        if position + size > end:
            return True
        if header.startswith(_MATROSKA_SEGMENT):
            end = position + size
        else:
            position += size
    return position > end


def _ogg(file: BinaryIO, end: int) -> bool:
    position = 0
    flags = 0
    while _read(file, position, 4) == b"OggS":
        flags, n_segments = struct.unpack("<xB20xB", file.read(23))
        position += 27 + n_segments + sum(file.read(n_segments))
    return position > end or (position < end and not flags & _OGG_LAST_PAGE)


def _flv(file: BinaryIO, end: int) -> bool:
    position = int.from_bytes(_read(file, 5, 4)) + 4
    while position < end:
        header = _read(file, position, 4)
        if header[0] == 0:
            return True
        position += 15 + int.from_bytes(header[1:])
    return position > end + 4


def _gif(file: BinaryIO, end: int) -> bool:
    def palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 128 else 0

    position = 13 + palette_size(_read(file, 10, 1)[0])
    while True:
        kind = _read(file, position, 1)
        if kind == _GIF_EXTENSION:
            position += 2
        elif kind == _GIF_IMAGE:
            position += 11 + palette_size(_read(file, position + 9, 1)[0])
        else:
            return kind == b"\0"
        # Blocks follow, each after its size, up to an empty one.
        block_size = None
        while block_size != 0:
            block_size = _read(file, position, 1)[0]
            position += 1 + block_size


def _mpeg_program(file: BinaryIO, end: int) -> bool:
    position = 0
    while _read(file, position, 3) == b"\0\0\1":
        header = _read(file, position, 14)
        if header[3] == 0xB9:
            return False
        if header[3] != 0xBA:
            position += 6 + struct.unpack_from(">H", header, 4)[0]
        elif header[4] & 0x40:
            position += 14 + (header[13] & 7)
        else:
            position += 12
    return position > end


def _mpeg_transport(file: BinaryIO, end: int) -> bool:
    """The last packet, of 188 bytes or 204, must start with its sync byte."""
    return all(_read(file, max(0, end - size), 1) != b"G" for size in (188, 204))


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "mov": _mp4,
    "avi": _avi,
    "asf": _asf,
    "matroska": _matroska,
    "ogg": _ogg,
    "flv": _flv,
    "gif": _gif,
    "mpeg": _mpeg_program,
    "mpegts": _mpeg_transport,
}
