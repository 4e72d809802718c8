"""Videos as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import whatwhere as ww
from whatwhere._io import videos
from whatwhere.datasets.arrange import with_lag
from whatwhere.datasets.stimuli.collect import as_stimuli, describe_stimuli, read_frames, with_white
from whatwhere.training.data.video_cache import Decoding, PackedVideos

NOISE = np.random.default_rng(0).integers(0, 256, (30, 32, 48, 3), np.uint8)


def write(path, frames, codec, layout="yuv420p", *, stamps=None, prepare=None, sound=0, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=25)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = layout
        if prepare:
            prepare(stream)
        audio = container.add_stream("aac", rate=8000, layout="mono") if sound else None
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgba" if pixels.shape[-1] == 4 else "rgb24")
            frame.pts = stamps[number] if stamps else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = np.zeros((1, 8000 * sound), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate = 8000
            samples.pts = 0
            container.mux(audio.encode(samples) + audio.encode())
    return path


def trained_on(path, short_side):
    decoding = Decoding(short_side, square=False, nearest=True, interval=0.04, n_frames=1)
    return PackedVideos([path], [path.read_bytes().hex()], decoding).frames(0)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_the_display_matrix_turns_and_mirrors(tmp_path, degrees, mirrored):
    def prepare(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    path = write(tmp_path / "a.mov", NOISE[:2], "png", "rgb24", prepare=prepare)
    expected = np.rot90(NOISE[0], degrees // 90)[:, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(next(videos.decode(path))(), expected)
    np.testing.assert_array_equal(trained_on(path, 32)[0], expected)
    assert ("mirrored" in " ".join(describe_stimuli(as_stimuli([path])))) == mirrored


@pytest.mark.parametrize(("degrees", "shape"), [(0, (32, 96)), (90, (96, 32))])
def test_pixels_are_made_square(tmp_path, degrees, shape):
    def prepare(stream):
        stream.cctx.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    path = write(tmp_path / "a.mp4", NOISE[:2], "libx264", prepare=prepare)
    assert next(videos.decode(path))().shape[:2] == shape
    assert trained_on(path, 16).shape[1:3] == (shape[0] // 2, shape[1] // 2)


@pytest.mark.parametrize(
    ("name", "codec", "layout"),
    [("a.mov", "qtrle", "argb"), ("a.webm", "libvpx-vp9", "yuva420p"), ("a.gif", "", "")],
)
def test_what_is_transparent_shows_mid_grey(tmp_path, name, codec, layout):
    frames = np.full((2, 32, 32, 4), 255, np.uint8)
    frames[:, :16, :, 3] = 0
    if codec:
        write(tmp_path / name, frames, codec, layout)
    else:
        Image.fromarray(frames[0]).save(tmp_path / name)
    for frame in videos.decode(tmp_path / name):
        np.testing.assert_allclose(frame()[[2, -2], 0], [[128] * 3, [255] * 3], atol=3)


@pytest.mark.parametrize(("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (5, 0.299, 0.114)])
@pytest.mark.parametrize("full_range", [False, True])
def test_the_stated_colour_matrix_and_range_are_used(tmp_path, matrix, red, blue, full_range):
    colour = np.array([200, 60, 30]) / 255
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = (colour[[2, 0]] - luma) / (2 - 2 * np.array([blue, red]))
    stored = [255 * luma, *(128 + 255 * chroma)]
    if not full_range:
        stored = [16 + 219 * luma, *(128 + 224 * chroma)]
    planes = np.rint(stored).astype(np.uint8)[:, None, None].repeat(16, 1).repeat(16, 2)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=25)
        stream.cctx.width = stream.cctx.height = 16
        stream.cctx.pix_fmt = "yuv444p"
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        frame.colorspace = stream.cctx.colorspace = matrix
        frame.color_range = stream.cctx.color_range = 1 + full_range
        container.mux(stream.encode(frame) + stream.encode())
    np.testing.assert_allclose(
        next(videos.decode(tmp_path / "a.mkv"))()[0, 0], 255 * colour, atol=2
    )


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")]
)
def test_frames_last_until_the_next_time_stamp(tmp_path, name, codec):
    stamps = [0, 1, 2, 52, 53, 56, 57, 58]
    path = write(tmp_path / name, NOISE[[0] * 8], codec, stamps=stamps)
    seconds = [frame.seconds for frame in videos.decode(path)]
    np.testing.assert_allclose(seconds, np.diff([*stamps, 59]) / 25)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.webm", "libvpx", {}),
        ("live.mkv", "libx264", {"live": "1"}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("pieces.mp4", "libx264", {"movflags": "empty_moov", "frag_duration": "200000"}),
        ("a.avi", "mjpeg", {"layout": "yuvj420p"}),
        ("a.mpg", "mpeg2video", {}),
        ("a.ts", "libx264", {}),
        ("a.wmv", "wmv2", {}),
        ("a.ogv", "libvpx", {}),
        ("a.flv", "flv", {}),
        ("a.gif", "gif", {"layout": "rgb8"}),
    ],
)
def test_a_half_copied_video_is_refused_before_its_first_frame(tmp_path, name, codec, options):
    path = write(tmp_path / name, NOISE, codec, **options)
    assert len(list(videos.decode(path))) == len(NOISE)
    whole = path.read_bytes()
    for share in (0.31, 0.53, 0.87):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(ww.InputError, match=name):
            next(videos.decode(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path, name):
    path = write(tmp_path / name, NOISE[:5], "libx264", sound=3)
    path.write_bytes(path.read_bytes() + b"a note from the camera")
    assert sum(frame.seconds for frame in videos.decode(path)) == pytest.approx(0.2)


@pytest.mark.parametrize("layout", ["gray16le", "gbrp16le"])
def test_12_bits_in_a_16_bit_video_are_asked_about(tmp_path, layout):
    values = np.rint(NOISE[0] * (4095 / 255)).astype(np.uint16)
    is_grey = layout == "gray16le"
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=25)
        stream.cctx.height, stream.cctx.width = values.shape[:2]
        stream.cctx.pix_fmt = layout
        frame = av.VideoFrame.from_ndarray(values[..., 0].copy() if is_grey else values, layout)
        container.mux(stream.encode(frame) + stream.encode())
    with pytest.raises(ww.InputError, match="white=4095"):
        with_white(as_stimuli(tmp_path), None)
    ((pixels,),) = read_frames(with_white(as_stimuli(tmp_path), 4095), None, np.asarray)
    np.testing.assert_array_equal(pixels, NOISE[0][..., [0, 0, 0] if is_grey else [0, 1, 2]])


@pytest.mark.parametrize(
    ("name", "codec"), [("a.webm", "libvpx"), ("a.avi", "mpeg4"), ("a.wmv", "wmv2")]
)
def test_a_copy_that_has_its_full_size_but_not_its_content(tmp_path, name, codec):
    whole = write(tmp_path / name, NOISE, codec).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(ww.InputError, match=f"{name} is cut off"):
        next(videos.decode(tmp_path / name))


def test_a_lag_in_seconds_follows_the_frames_own_times(tmp_path):
    frames = [Image.new("L", (8, 8), 20 * number) for number in range(12)]
    delays = [200] * 6 + [50] * 6
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=delays)
    data = ww.Dataset.from_arrays([tmp_path / "a.gif"], np.eye(4), block_frames=3)
    lagged = with_lag(data, 0.2)
    assert [(block.start, block.stop) for block in lagged.stimuli] == [(2, 5), (5, 6), (6, 8)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
@pytest.mark.parametrize("stamps", [[0, 16, 17, 18, 19], [0, 1, 2, 18, 19], [0, 1, 2, 3, 4]])
def test_the_last_frame_takes_no_other_frames_duration(tmp_path, name, stamps):
    frames = np.full((5, 16, 16, 3), 255, np.uint8)
    frames[0] = 0
    path = write(tmp_path / name, frames, "libx264", stamps=stamps)
    seconds = [frame.seconds for frame in videos.decode(path)]
    np.testing.assert_allclose(seconds, np.diff([*stamps, stamps[-1] + 1]) / 25)
