"""The true white of images that are not 8-bit, and every frame of those that have several."""

import struct
import zlib

import av
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import whatwhere as ww
from whatwhere._io.images import read_depth, read_image
from whatwhere.datasets.stimuli.collect import (
    as_stimuli,
    describe_stimuli,
    fingerprint,
    read_clips,
    with_white,
)

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
GREY = RGB[..., 0]


def seen(stimuli, white=None):
    return list(read_clips(with_white(as_stimuli(stimuli), white), None, np.asarray))


def stills(stimuli, white=None):
    return np.array([np.squeeze(clip.frames, 0) for clip in seen(stimuli, white)])


def scaled(pixels, white, dtype=np.uint16):
    values = pixels * (white / 255)
    return (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype)


def in_colour(pixels):
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def write_png(path, values, bits=None):
    """16 bits a sample, which Pillow writes only for grey."""

    def chunk(content):
        return struct.pack(f">I{len(content)}sI", len(content) - 4, content, zlib.crc32(content))

    height, width, n_channels = np.atleast_3d(values).shape
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[n_channels]
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, kind, 0, 0, 0)]
    chunks += [b"sBIT" + bytes([bits] * n_channels)] if bits else []
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def write_tiff(path, values, **options):
    colour = values.ndim == 3 and values.shape[-1] > 2
    tifffile.imwrite(path, values, **{"photometric": "rgb" if colour else "minisblack"} | options)


def write_netpbm(path, values, maxval=65535):
    header = f"P{5 if values.ndim == 2 else 6} {values.shape[1]} {len(values)} {maxval}\n"
    path.write_bytes(header.encode() + values.astype(">u2").tobytes())


def write_lzw_tiff(path, values):
    encoder = av.CodecContext.create("tiff", "w")
    encoder.height, encoder.width = values.shape[:2]
    encoder.pix_fmt = "gray16le" if values.ndim == 2 else "rgb48le"
    encoder.options = {"compression_algo": "lzw"}
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(values, format=encoder.pix_fmt))
    path.write_bytes(bytes(packet))


WRITERS = {"a.png": write_png, "a.tif": write_tiff, "a.pnm": write_netpbm, "b.tif": write_lzw_tiff}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "rgb"])
def test_16_bits_are_measured_and_fewer_are_asked_about(tmp_path, name, pixels):
    path = tmp_path / name
    WRITERS[name](path, scaled(pixels, 65535))
    np.testing.assert_array_equal(stills([path])[0], in_colour(pixels))
    for white in (1023, 4095, 16383):
        WRITERS[name](path, scaled(pixels, white))
        with pytest.raises(ww.InputError, match=rf"{name} reach only .* white=4095"):
            stills([path])
        np.testing.assert_array_equal(stills([path], white)[0], in_colour(pixels))


def test_a_dark_image_in_a_16_bit_set_stays_dark(tmp_path):
    write_png(tmp_path / "1.png", scaled(GREY, 3000))
    write_png(tmp_path / "2.png", scaled(RGB, 65535))
    dark = with_white(as_stimuli(tmp_path), None)[:1]
    np.testing.assert_allclose(stills(dark)[0, ..., 0], GREY * (3000 / 65535), atol=0.51)


def test_a_white_that_the_file_states_is_read(tmp_path):
    dim = GREY // 5
    write_tiff(tmp_path / "max.tif", scaled(dim, 4095), extratags=[(281, "H", 1, 4095)])
    write_netpbm(tmp_path / "grey.pgm", scaled(dim, 1023), 1023)
    write_netpbm(tmp_path / "rgb.ppm", scaled(in_colour(dim), 4095), 4095)
    write_png(tmp_path / "unscaled.png", scaled(dim, 4095), bits=12)
    write_png(tmp_path / "scaled.png", scaled(dim, 1023) << 6, bits=10)
    write_png(tmp_path / "from_8_bits.png", scaled(dim, 65535))
    for pixels in stills(tmp_path):
        np.testing.assert_array_equal(pixels, in_colour(dim))


def test_each_images_brightest_value_is_not_its_white(tmp_path):
    for highest in (1023, 60000):
        values = scaled(np.array([[0, 99, 255]]), highest)
        write_tiff(tmp_path / f"{highest}.tif", values, extratags=[(281, "H", 1, highest)])
    assert stills(tmp_path).max(axis=(1, 2, 3)).tolist() == [round(1023 / 257), round(60000 / 257)]


@pytest.mark.parametrize(
    ("dtype", "white", "is_measured"),
    [
        ("float16", 1, True),
        ("float32", 1, True),
        ("float64", 1, True),
        ("uint32", 2**32 - 1, True),
        ("float32", 255, False),
        ("int32", 255, False),
        ("uint32", 65535, False),
    ],
)
def test_wide_types_in_files_and_in_memory(tmp_path, dtype, white, is_measured):
    values = scaled(RGB, white, dtype)
    write_tiff(tmp_path / "a.tif", np.moveaxis(values, -1, 0), planarconfig="separate")
    for stimuli in (tmp_path, [values]):
        if not is_measured:
            with pytest.raises(ww.InputError, match="white="):
                stills(stimuli)
        np.testing.assert_array_equal(stills(stimuli, None if is_measured else white)[0], RGB)


def test_values_that_no_white_explains_are_refused():
    with pytest.raises(ww.InputError, match="without normalisation"):
        stills([RGB / 127.5 - 1])
    with pytest.raises(ww.InputError, match="NaN"):
        stills([np.where(RGB > 9, RGB / 255, np.nan)])
    with pytest.raises(ww.InputError, match="white is 1023"):
        stills([scaled(RGB, 4095)], 1023)
    with pytest.raises(ww.InputError, match="reach only 3,072"):
        stills([np.tile(np.array([0, 512, 1024, 2048, 3072], np.uint16), (5, 1))])
    with pytest.raises(ww.InputError, match="above 0"):
        stills([RGB], 0)


def test_the_white_is_part_of_the_fingerprint(tmp_path):
    write_png(tmp_path / "a.png", scaled(GREY, 1023))
    for stimuli in (tmp_path, [scaled(GREY, 1023)]):
        assert len({fingerprint(with_white(as_stimuli(stimuli), w)) for w in (1023, 4095)}) == 2


def test_what_is_transparent_shows_mid_grey_at_any_depth(tmp_path):
    alpha = RGB[..., 2]
    share = alpha[..., None] / 255
    stored = np.dstack([in_colour(GREY), alpha])
    write_png(tmp_path / "rgb.png", scaled(stored, 65535))
    write_png(tmp_path / "grey.png", scaled(stored[..., 2:], 65535))
    write_tiff(tmp_path / "float.tif", scaled(stored, 1, np.float32))
    premultiplied = np.dstack([stored[..., :3] * share, alpha])
    write_tiff(tmp_path / "pre.tif", scaled(premultiplied, 65535), extrasamples=["assocalpha"])
    expected = share * stored[..., :3] + (1 - share) * 128
    for pixels in stills([*tmp_path.iterdir(), stored, Image.fromarray(stored)]):
        np.testing.assert_allclose(pixels, expected, atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_tags_are_applied_as_pillow_applies_them(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=exif)
    Image.fromarray(RGB).save(tmp_path / "lzw.tif", exif=exif, compression="tiff_lzw")
    write_tiff(tmp_path / "deep.tif", scaled(RGB, 65535), extratags=[(274, "H", 1, orientation)])
    with Image.open(tmp_path / "a.png") as image:
        expected = np.array(ImageOps.exif_transpose(image))
    for pixels in stills(tmp_path):
        np.testing.assert_array_equal(pixels, expected)


def test_a_tiff_in_which_0_is_white(tmp_path):
    write_tiff(tmp_path / "8.tif", 255 - GREY, photometric="miniswhite")
    write_tiff(tmp_path / "16.tif", scaled(255 - GREY, 65535), photometric="miniswhite")
    np.testing.assert_array_equal(stills(tmp_path)[..., 0], [GREY, GREY])


@pytest.mark.parametrize("ending", ["png", "webp", "avif", "gif", "tif"])
def test_every_frame_of_an_animation_and_its_time(tmp_path, ending):
    frames = [Image.new("RGB", (16, 16), (level,) * 3) for level in (0, 100, 255)]
    path = tmp_path / f"a.{ending}"
    options = {"duration": [2500, 100, 40], "lossless": True}
    frames[0].save(path, save_all=True, append_images=frames[1:], **options)
    with Image.open(path) as image:
        clips = seen([path, image])
    for clip in clips:
        np.testing.assert_allclose(np.mean(clip.frames, axis=(1, 2, 3)), [0, 100, 255], atol=2)
        if ending == "tif":
            assert clip.seconds is None
        else:
            np.testing.assert_allclose(clip.seconds, [2.5, 0.1, 0.04])


def test_previews_are_not_frames(tmp_path):
    white = Image.new("RGB", (10, 6), "white")
    black = Image.new("RGB", (10, 6))
    white.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[black])
    black.save(tmp_path / "a.png", save_all=True, append_images=[white], default_image=True)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(np.array(black)[::2, ::2], subfiletype=1)
        file.write(np.array(white), subifds=1)
        file.write(np.array(black)[::2, ::2], subfiletype=1)
    assert stills(tmp_path).min() == 255


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}])
def test_a_tiff_stack_is_whole_or_refused(tmp_path, options):
    stack = np.stack([np.tile(GREY, (9, 9)) // n for n in range(1, 6)])
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, scaled(stack, 65535), metadata={"axes": "TYX", "fps": 4}, **options)
    (clip,) = seen([path])
    np.testing.assert_array_equal(np.array(clip.frames)[..., 0], stack)
    assert clip.seconds is None if not options else clip.seconds.tolist() == [0.25] * 5
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ww.InputError, match=r"a\.tif"):
        seen([path])


def test_pages_that_are_not_frames_are_refused(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, np.moveaxis(RGB, -1, 0), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(ww.InputError, match="channels, not frames"):
        read_image(path)
    Image.fromarray(RGB).save(path, save_all=True, append_images=[Image.fromarray(RGB[:2])])
    with pytest.raises(ww.InputError, match="pages differ"):
        read_image(path)


def test_depth_maps_keep_their_values(tmp_path):
    depth = GREY / 7
    write_tiff(tmp_path / "a.tif", depth)
    np.testing.assert_allclose(read_depth(tmp_path / "a.tif"), depth, rtol=1e-6)
    write_tiff(tmp_path / "a.tif", np.stack([depth] * 2), photometric="minisblack")
    with pytest.raises(ww.InputError, match="several frames"):
        read_depth(tmp_path / "a.tif")


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.integers(5, 8), st.integers(5, 9), st.integers(5, 9), st.integers(0, 99))
def test_arrays_and_tensors_in_any_usual_layout(n_frames, height, width, seed):
    clip = np.random.default_rng(seed).integers(0, 256, (n_frames, height, width, 3), np.uint8)
    tensor = (torch.from_numpy(clip) / 255).requires_grad_()
    frames = [Image.fromarray(frame) for frame in clip]
    for layout in (clip / 255, tensor.permute(0, 3, 1, 2), tensor.permute(3, 0, 1, 2), frames):
        np.testing.assert_array_equal(seen([layout])[0].frames, clip)
    np.testing.assert_array_equal(stills(tensor.permute(0, 3, 1, 2)), clip)
    grey = clip[..., :1].repeat(3, axis=-1)
    np.testing.assert_array_equal(stills(clip[..., 0]), grey)
    np.testing.assert_array_equal(seen([clip[..., 0]])[0].frames, grey)


@pytest.mark.parametrize(
    "stimuli", [RGB, np.zeros((2, 3, 8, 8)), torch.zeros(3, 8, 8), torch.zeros(1, 3, 3, 8, 8), 7]
)
def test_arrays_that_can_be_read_in_two_ways_are_refused(stimuli):
    with pytest.raises(ww.InputError, match=r"channels last|\[tensor\]|not int"):
        as_stimuli(stimuli)


def test_namesakes_get_distinct_names(tmp_path):
    names = ["cats/1.png", "dogs/1.png", "dogs/2.png", "dogs/3.bmp", "dogs/3.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(RGB).save(tmp_path / name)
    found = [stimulus.name for stimulus in as_stimuli(tmp_path)]
    assert found == ["cats/1", "dogs/1", "2", "3.bmp", "3.png"]


@pytest.mark.parametrize("name", ["b.heic", "b", "b.001"])
def test_no_image_in_a_folder_is_passed_over(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    (tmp_path / "notes.txt").write_text("BMI was not recorded")
    (tmp_path / "a.svg").touch()
    assert len(as_stimuli(tmp_path)) == 1
    Image.fromarray(RGB).save(tmp_path / name, "PNG")
    with pytest.raises(ww.InputError, match=f": {name}. Save"):
        as_stimuli(tmp_path)


def test_what_was_understood_is_described(tmp_path):
    write_png(tmp_path / "a.png", scaled(RGB, 4095))
    frames = [Image.new("RGBA", (8, 4), (level, 0, 0, level)) for level in (0, 255)]
    frames[0].save(tmp_path / "b.png", save_all=True, append_images=frames[1:], duration=[400, 100])
    (tmp_path / "unreadable.png").touch()
    assert describe_stimuli(with_white(as_stimuli(tmp_path), 4095)) == [
        "Still images: 1, 10 pixels wide and 6 high.",
        "Clips: 1, 8 pixels wide and 4 high, of 2 frames, at 4 frames a second.",
        "In 1 of the stimuli, frames are shown for unequal times, and count by those.",
        "In 1 of the stimuli, values are 16-bit integers, and white is 4,095.",
        "In 1 of the stimuli, what is transparent shows mid-grey.",
    ]
