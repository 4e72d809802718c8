"""Input past a stated limit is refused before it is read."""

import struct
import zlib

import numpy as np
import pytest

import whatwhere as ww
from tests.helpers import raw
from whatwhere._io import images, tables


@pytest.mark.parametrize("read", [images.read_image, images.read_depth])
def test_an_image_is_refused_by_its_header(tmp_path, read):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(ww.InputError, match="over 80,000,000 pixels"):
        read(tmp_path / "a.png")


def test_a_table_is_refused_by_its_size(tmp_path):
    with (tmp_path / "trials.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(ww.InputError, match=r"limited to 1\.0 GB"):
        tables.read_table(tmp_path / "trials.csv", "stimulus")


def test_a_clip_of_too_many_frames():
    with pytest.raises(ww.InputError, match="over 10,000 frames"):
        ww.extract(raw(), np.zeros((1, 10_001, 1, 1, 3), np.uint8))
