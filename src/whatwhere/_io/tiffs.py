"""TIFF files: which of their pages are frames, and what their samples mean."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from whatwhere._io import pictures
from whatwhere._io.levels import Encoding, Picture, is_deep

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def encoding(path: Path) -> Encoding | None:
    with tifffile.TiffFile(path) as file:
        page = next(_shown_pages(file), file.pages.first)
        if not _is_deep(page):
            return None
        dtype: np.dtype = np.dtype(page.dtype)
        if dtype.kind == "f":
            return Encoding("TIFF", dtype)
        stated = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
        if not stated and page.bitspersample < 8 * dtype.itemsize:
            stated = 2**page.bitspersample - 1
        # Many writers state the type's largest value whatever the camera's was.
        return Encoding("TIFF", dtype, stated if 0 < stated < np.iinfo(dtype).max else None)


def read(path: Path) -> Iterator[Picture]:
    with tifffile.TiffFile(path) as file:
        pages = _frame_pages(file)
        seconds = _frame_seconds(file)
        for page in pages:
            pictures.require_usual_size(page.imagewidth, page.imagelength)
            decoded_here = _tifffile_decodes(page)
            if not decoded_here and not (_is_deep(page) and page.samplesperpixel > 1):
                with Image.open(path) as image:
                    image.seek(page.index)
                    picture = pictures.current_picture(image)
                inverted = _is_deep(page) and page.photometric == PHOTOMETRIC.MINISWHITE
                yield replace(picture, seconds=seconds, inverted=inverted)
            elif decoded_here:
                yield from (_picture(page, values, seconds) for values in _planes(file, page))
            elif page.index == 0 and page.bitspersample == 16 and page.planarconfig == 1:
                yield _picture(page, pictures.decode_16_bits(path, "tiff"), seconds)
            else:
                raise ValueError("its compression needs a library: pip install imagecodecs")


def _is_deep(page: Any) -> bool:
    return is_deep(np.dtype(page.dtype)) and page.photometric != PHOTOMETRIC.PALETTE


def _shown_pages(file: tifffile.TiffFile) -> Iterator[Any]:
    """All but thumbnails, the smaller levels of a pyramid, and masks."""
    pages = (page.aspage() for page in file.pages)
    return (page for page in pages if not page.is_reduced and not page.is_mask)


def _frame_pages(file: tifffile.TiffFile) -> list[Any]:
    pages = list(_shown_pages(file))
    file.filehandle.seek(file.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))
    if next_page:
        raise ValueError(f"it is cut off after {len(file.pages):,} of its pages")
    if not pages:
        raise ValueError("it holds only previews")
    if len({(page.imagewidth, page.imagelength, _is_deep(page)) for page in pages}) > 1:
        raise ValueError(
            "its pages differ in size or depth, so they are not the frames of one clip, and none "
            "is marked as a thumbnail; save the page that was shown by itself"
        )
    if (file.is_imagej or file.is_ome) and "C" in file.series[0].axes:
        raise ValueError(
            "it says that its pages are channels, not frames; save it as RGB, or with the axes TYX"
        )
    return pages


def _frame_seconds(file: tifffile.TiffFile) -> float | None:
    """Only ImageJ's stacks state how fast they are played."""
    stated = file.imagej_metadata or {}
    if stated.get("fps"):
        return 1 / stated["fps"]
    return stated.get("finterval") if stated.get("tunit", "s") in ("s", "sec") else None


def _tifffile_decodes(page: Any) -> bool:
    """Without imagecodecs it lacks some compressions, such as LZW. Pillow has those."""
    return (
        page.photometric in (*_GREY, PHOTOMETRIC.RGB)
        and page.bitspersample in (8, 16, 32, 64)
        and page.compression in tifffile.TIFF.DECOMPRESSORS
        and page.predictor in tifffile.TIFF.UNPREDICTORS
    )


def _planes(file: tifffile.TiffFile, page: Any) -> np.ndarray:
    """(n_frames, height, width, n_samples). A large stack may keep all its frames in one page."""
    whole_stack = len(file.pages) == 1 and (file.is_imagej or file.is_shaped)
    stored = file.series[0].asarray() if whole_stack else page.asarray()
    n_stated = (file.imagej_metadata or {}).get("images", 1)
    if whole_stack and stored.size < n_stated * page.size:
        raise ValueError(f"it is cut off before the last of its {n_stated:,} frames")
    # (n_frames, separate samples, depth, height, width, interleaved samples)
    stored = stored.reshape(-1, *page.shaped)
    return np.moveaxis(stored, 1, -1).reshape(-1, *page.shaped[2:4], page.samplesperpixel)


def _picture(page: Any, values: np.ndarray, seconds: float | None) -> Picture:
    if page.photometric not in (*_GREY, PHOTOMETRIC.RGB):
        raise ValueError("its deep colours are neither grey nor RGB")
    n_colours = 1 if page.photometric in _GREY else 3
    extras = list(page.extrasamples)
    alphas = [n_colours + place for place, kind in enumerate(extras) if kind in _ALPHA][:1]
    if n_colours == 1 and values.shape[-1] > 1 + len(alphas):
        raise ValueError(f"it has {values.shape[-1]} bands and does not say that they are RGB")
    if values.shape[-1] > n_colours:
        values = values[..., [*range(n_colours), *alphas]]
    return Picture(
        values,
        seconds,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in extras,
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        orientation=int(page.tags.valueof("Orientation", 1)),
    )
