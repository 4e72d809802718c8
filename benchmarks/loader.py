"""Training samples from the video cache, against JPEG frames read with Pillow. One thread each."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import measure, report
from whatwhere._storage.cache import open_cache
from whatwhere.datasets.readers.folder.write import write_video
from whatwhere.training.objectives.cpc import CPC
from whatwhere.world import render, sample_scenes

N_VIDEOS, N_FRAMES, BATCH = 12, 150, 40


def cached(root):
    settings = CPC.resolve("full", "paper", {"frame_interval": 3 / 8})
    data = CPC.open_data(str(root), settings, open_cache(True))
    rng = np.random.default_rng(0)
    return lambda: tuple(data.batch(rng, BATCH, slice(None), held_out=False)["clips"].shape)


def jpeg(root):
    rng = np.random.default_rng(0)

    def sample():
        video, start, left, top, flip = rng.integers([N_VIDEOS, N_FRAMES - 120, 96, 16, 2])
        frames = []
        for index in range(start, start + 120, 3):
            with Image.open(root / f"{video}-{index}.jpg") as image:
                frames.append(
                    image.resize((64, 64), Image.NEAREST, (left, top, left + 224, top + 224))
                )
        return np.stack(frames)[:, :, :: -1 if flip else 1]

    return lambda: np.stack([sample() for _ in range(BATCH)]).shape


def main():
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for video, clip in enumerate(render(sample_scenes(N_VIDEOS), N_FRAMES, 160).colour):
            frames = [Image.fromarray(frame).resize((320, 240)) for frame in clip]
            write_video(root / f"{video}.mp4", [np.asarray(frame) for frame in frames])
            for index, frame in enumerate(frames):
                frame.save(root / f"{video}-{index}.jpg")
        ours, peer = measure(cached, root), measure(jpeg, root)
    assert ours.value == peer.value
    report(f"{BATCH} samples of 40 frames", ours, {"JPEG and Pillow": peer}, 5)
