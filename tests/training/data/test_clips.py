import shutil

import numpy as np
import pytest

import whatwhere as ww
from tests.helpers import numbered_frames, write_video
from whatwhere._io import videos
from whatwhere._storage.cache import open_cache
from whatwhere.training.data.clips import ClipSettings, FolderClips


def clips(root, n_frames=40, labelled=False, **changes):
    settings = ClipSettings(**changes)
    return FolderClips(root, settings, 16, n_frames, open_cache(True), labelled=labelled)


def batch(data, size=4, held_out=False):
    made = data.batch(np.random.default_rng(0), size, slice(None), held_out=held_out)
    return made["clips"].numpy().astype(int)


@pytest.mark.parametrize(("rate", "n_frames", "stride"), [(25, 130, 3), (50, 250, 6), (25, 80, 2)])
def test_frames_are_taken_by_time_and_closer_in_short_clips(tmp_path, rate, n_frames, stride):
    for number in range(2):
        write_video(
            tmp_path / f"{number}.mkv",
            numbered_frames(n_frames + number * stride)[number * stride :],
            rate,
        )
    steps = np.diff(batch(clips(tmp_path))[:, :, 8, 8, 0])
    assert np.abs(steps - stride).max() <= 1
    assert steps.mean() == pytest.approx(stride, abs=0.05)


def test_crop_and_flip_can_be_switched_off(tmp_path):
    ramp = np.broadcast_to(np.linspace(0, 255, 32).astype(np.uint8)[:, None], (130, 16, 32, 3))
    for number in range(2):
        write_video(tmp_path / f"{number}.mkv", ramp[number:].copy(), 25)
    varied, fixed = (
        batch(clips(tmp_path, crop=on, flip=on), 32)[:, :, 0, [0, -1], 0] for on in (True, False)
    )
    assert (varied == varied[:, :1]).all()
    assert len(np.unique(varied[:, 0, 0])) > 8
    assert 0.2 < (varied[:, 0, 0] > varied[:, 0, 1]).mean() < 0.8
    assert (fixed[..., 1] - fixed[..., 0]).min() > 230


def test_a_varied_clip_runs_either_way_in_one_colouring_and_held_out_ones_are_plain(tmp_path):
    for number in range(2):
        write_video(tmp_path / f"{number}.mkv", numbered_frames(125) + np.uint8(60 + number), 25)
    varied = clips(tmp_path, vary=True)
    steps = np.diff(batch(varied, 40)[:, :, 8, 8], axis=1)
    assert (np.sign(steps) == np.sign(steps[:, :1, :1])).all()
    assert 0.2 < (steps[:, 0, 0] > 0).mean() < 0.8
    assert np.ptp(np.abs(steps.mean(axis=1))) > 1
    np.testing.assert_array_equal(
        batch(varied, held_out=True), batch(clips(tmp_path), held_out=True)
    )


def test_one_long_recording_is_split_with_a_gap(tmp_path):
    write_video(tmp_path / "day.mkv", numbered_frames(250), rate=8)
    data = clips(tmp_path)
    assert batch(data, 64).max() + 30 < batch(data, 64, held_out=True).min()


@pytest.mark.parametrize("with_lists", [True, False])
def test_no_ucf101_group_is_on_both_sides(data, tmp_path, with_lists):
    for name in ("Archery", "BandMarching"):
        (tmp_path / "UCF-101" / name).mkdir(parents=True)
        sources = sorted((data / "ucf101/UCF-101" / name).iterdir())
        for number, source in enumerate(sources[:10]):
            shutil.copy(
                source,
                tmp_path
                / "UCF-101"
                / name
                / f"v_{name}_g{number // 2 + 6:02}_c0{number % 2 + 1}.avi",
            )
    if with_lists:
        shutil.copytree(
            data / "ucf101/ucfTrainTestlist", tmp_path / "lists", copy_function=shutil.copyfile
        )
    folder = clips(tmp_path, 5, labelled=True).folder
    training, validation = (
        {folder._files[s.video].stem[:-4] for s in side}
        for side in (folder.training, folder.validation)
    )
    assert not training & validation
    assert len(training | validation) == 10
    assert folder.classes == ["Archery", "BandMarching"]
    assert {s.label for s in folder.validation} == {0, 1}
    if with_lists:
        assert {name[-3:] for name in validation} == {"g06", "g07"}


def test_ordinary_videos_are_used_or_counted_and_decoded_only_once(data, tmp_path, monkeypatch):
    shutil.copytree(data / "videos", tmp_path / "v", copy_function=shutil.copyfile)
    (tmp_path / "v").chmod(0o755)
    (tmp_path / "v/broken.mp4").write_bytes((data / "videos/chaplin.mp4").read_bytes()[:5000])
    first = clips(tmp_path / "v", 5)
    assert "broken.mp4" in first.notes[0]
    assert first.notes[-1].startswith("5 of 8 videos are used; 2 are shorter")
    assert first.notes[-1].endswith("1 are damaged.")
    monkeypatch.setattr(videos, "decode", None)
    np.testing.assert_array_equal(batch(clips(tmp_path / "v", 5)), batch(first))


def test_a_folder_with_nothing_usable_says_what_it_needs(tmp_path):
    with pytest.raises(ww.InputError, match="holds no videos"):
        clips(tmp_path)
    write_video(tmp_path / "a.mkv", numbered_frames(20))
    with pytest.raises(ww.InputError, match="1 are shorter than the 40 frames"):
        clips(tmp_path)
    with pytest.raises(ww.InputError, match=r"shorter than the 4\.8 s"):
        clips(tmp_path, short_clips=False)
    with pytest.raises(ww.InputError, match="subfolder for its class"):
        clips(tmp_path, 5, labelled=True)
