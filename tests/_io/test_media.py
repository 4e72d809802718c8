import av
import numpy as np
import pytest
from PIL import Image

import whatwhere as ww
from tests.helpers import images, numbered_frames, write_video
from whatwhere._io import videos
from whatwhere._io.images import read_image
from whatwhere.datasets.stimuli.collect import File, Stimulus, read_frames

COLOUR = images(1, 6)[0, :4]
GREY = np.repeat(COLOUR[..., :1], 3, axis=2)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.PNG", Image.fromarray(GREY[..., 0]), GREY),
        ("palette.png", Image.fromarray(GREY[..., 0]).convert("P"), GREY),
        ("deep.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY),
        ("float.tif", Image.fromarray(GREY[..., 0].astype(np.float32) / 255), GREY),
        ("opaque.png", Image.fromarray(COLOUR).convert("RGBA"), COLOUR),
        ("clear.png", Image.fromarray(np.dstack([COLOUR, 0 * GREY[..., 0]])), 0 * GREY + 128),
        ("print.tif", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
    ],
)
def test_images_as_people_save_them(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), expected)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), COLOUR)


@pytest.mark.parametrize("length", [0, 60])
def test_a_corrupt_image_is_named(tmp_path, length):
    Image.fromarray(images(1, 32)[0]).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:length])
    with pytest.raises(ww.InputError, match=r"a\.png cannot be read as an image"):
        read_image(tmp_path / "a.png")


def test_frame_ranges_in_any_order(tmp_path):
    write_video(tmp_path / "m.mkv", numbered_frames(40))
    ranges = [(0, 15), (10, 25), (35, 40), (3, 5), (0, None)]
    stimuli = [Stimulus("m", File(tmp_path / "m.mkv"), *r) for r in ranges]
    assert list(read_frames(stimuli, 5, lambda frame: frame[0, 0, 0])) == [
        [0, 3, 6, 9, 12],
        [10, 13, 16, 19, 22],
        [35, 36, 37, 38, 39],
        [3, 3, 3, 4, 4],
        [0, 8, 16, 24, 32],
    ]
    with pytest.raises(ww.InputError, match="has 40 frames, but frames 30 to 41"):
        list(read_frames([Stimulus("m", File(tmp_path / "m.mkv"), 30, 41)], 5, np.array))


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = tmp_path / "m.avi"
    write_video(path, numbered_frames(3), title="cafe noir")
    assert b"cafe noir" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe noir", b"caf\xe9 noir"))
    assert len(list(videos.decode(path))) == 3


def test_frames_are_counted_by_decoding_whatever_the_header_says(tmp_path):
    uncounted = tmp_path / "a.mkv"
    write_video(uncounted, numbered_frames(20))
    overstated = tmp_path / "a.avi"
    write_video(overstated, numbered_frames(20))
    content = bytearray(overstated.read_bytes())
    content[content.index(b"strh") + 40] = 24
    overstated.write_bytes(content)
    for path, stated in ((uncounted, 0), (overstated, 24)):
        with av.open(path) as container:
            assert container.streams.video[0].frames == stated
        frames = read_frames([Stimulus("a", File(path))], 5, lambda frame: frame[0, 0, 0])
        assert list(frames) == [[0, 4, 8, 12, 16]]


@pytest.mark.parametrize("guess", [0, 15, 20, 25])
def test_a_wrong_guess_at_a_clips_length_changes_no_frame(tmp_path, monkeypatch, guess):
    path = tmp_path / "a.mkv"
    write_video(path, numbered_frames(20))
    assert videos.likely_frames(path) == 20
    monkeypatch.setattr(videos, "likely_frames", lambda _: guess)
    frames = read_frames([Stimulus("a", File(path))], 5, lambda frame: frame[0, 0, 0])
    assert list(frames) == [[0, 4, 8, 12, 16]]


def test_real_videos_decode_and_stand_upright(data):
    last = {path.name: list(videos.decode(path))[-1]() for path in (data / "videos").iterdir()}
    assert all(frame.shape[2] == 3 and frame.dtype == np.uint8 for frame in last.values())
    assert last["video_90.mov"].shape[:2] == last["video_0.mov"].shape[1::-1]


def test_a_cut_video_is_named(data, tmp_path):
    whole = next((data / "ucf101").rglob("*.avi")).read_bytes()
    (tmp_path / "cut.avi").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ww.InputError, match=r"cut\.avi"):
        list(videos.decode(tmp_path / "cut.avi"))
