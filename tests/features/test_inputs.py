"""Which frames of a clip a model is shown, and how much each counts."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import numbered_frames, raw, write_video
from whatwhere.datasets.stimuli.collect import File, Stimulus, as_stimuli
from whatwhere.features.inputs import inputs_of
from whatwhere.features.windows import windows


def shown(stimuli, **declared):
    """Of one stimulus, each input's frame numbers and weight."""
    (inputs,) = inputs_of(raw(**declared), as_stimuli(stimuli), None)
    return inputs.pixels[:][..., 0, 0, 0].tolist(), inputs.weights.tolist()


@pytest.fixture
def held(tmp_path):
    """Frames 0, 1 and 2, for 0.3, 0.1 and 0.2 s."""
    frames = [Image.fromarray(frame) for frame in numbered_frames(3)]
    frames[0].save(
        tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=[300, 100, 200]
    )
    return [tmp_path / "a.gif"]


def test_frames_count_by_their_time(held):
    assert shown(held) == ([0, 1, 2], pytest.approx([3 / 6, 1 / 6, 2 / 6]))
    assert shown(held, frames=3) == ([[0, 0, 0], [1, 2, 2]], [0.5, 0.5])
    assert shown(held, frames=3, frame_rate=5) == ([[0, 0, 2]], [1])


def test_the_papers_sampling_ignores_time(held):
    assert shown(held, sampling="even") == ([0, 1, 2], pytest.approx([1 / 3] * 3))
    assert shown(held, first_frame=True) == ([0], [1])
    assert shown([numbered_frames(20)], frames=5, sampling="even") == ([[0, 4, 8, 12, 16]], [1])


@pytest.mark.parametrize(("rate", "stride"), [(None, 1), (30, 1), (29.97, 1), (10, 3), (7.5, 4)])
def test_a_window_steps_at_the_models_rate(tmp_path, rate, stride):
    write_video(tmp_path / "a.mkv", numbered_frames(70), rate=30)
    block = Stimulus("a", File(tmp_path / "a.mkv"), 7, 67)
    expected = np.arange(7, 67, stride).reshape(-1, 5).tolist()
    assert shown([block], frames=5, frame_rate=rate)[0] == expected


def test_clips_without_times_and_still_images():
    assert shown([numbered_frames(6)], frames=3, frame_rate=2)[0] == [[0, 1, 2], [3, 4, 5]]
    assert shown(numbered_frames(8)[7:], frames=3, frame_rate=2) == ([[7, 7, 7]], [1])


def test_a_long_clip_is_sliced_as_a_tensor_is():
    (inputs,) = inputs_of(raw(frames=4, size=16), as_stimuli([numbered_frames(12)]), None)
    expected = torch.from_numpy(numbered_frames(12)).unflatten(0, (3, 4))
    assert len(inputs.pixels) == 3
    assert torch.equal(inputs.pixels[1:3], expected[1:3])


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 200), st.integers(1, 32), st.sampled_from([None, 8, 24, 29.97]))
def test_windows_cover_a_clip_and_never_skip_a_frame(n_frames, length, clip_rate):
    seconds = clip_rate and np.full(n_frames, 1 / clip_rate)
    frames, weights = windows(n_frames, seconds, length, None)
    assert set(frames.ravel()) == set(range(n_frames))
    assert weights.sum() == pytest.approx(1)
    if n_frames >= length:
        assert (np.diff(frames) == 1).all()
    else:
        assert frames.tolist() == [[index * n_frames // length for index in range(length)]]


@settings(deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=20), st.integers(1, 8))
def test_a_held_frame_is_as_that_frame_repeated(repeats, length):
    numbers = np.repeat(np.arange(len(repeats)), repeats)
    held, held_weights = windows(len(repeats), np.array(repeats) / 30, length, 30)
    plain, plain_weights = windows(len(numbers), np.full(len(numbers), 1 / 30), length, 30)
    np.testing.assert_allclose(held_weights @ held**2, plain_weights @ numbers[plain] ** 2)
