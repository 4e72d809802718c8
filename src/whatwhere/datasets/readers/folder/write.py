"""Writing a data set in the layout of a user's own folder."""

from pathlib import Path

import av
import numpy as np
import pandas as pd
from PIL import Image

from whatwhere._utils.arrays import Pixels
from whatwhere.datasets.dataset import Dataset, Recording
from whatwhere.datasets.readers.folder.reader import SIMULATED_MARK
from whatwhere.datasets.stimuli.collect import read_frames

_FRAME_RATE = 8


def write_folder(dataset: Dataset, root: Path) -> None:
    """For recordings of whole images or clips, with each unit in one area."""
    (root / "stimuli").mkdir(parents=True)
    clips = read_frames(dataset.stimuli, None, np.asarray)
    for stimulus, frames in zip(dataset.stimuli, clips, strict=True):
        (root / "stimuli" / stimulus.name).parent.mkdir(parents=True, exist_ok=True)
        if len(frames) == 1:
            Image.fromarray(frames[0]).save(root / "stimuli" / f"{stimulus.name}.png")
        else:
            write_video(root / "stimuli" / f"{stimulus.name}.mp4", frames)
    streams = pd.DataFrame(dataset.streams.items(), columns=["area", "stream"])
    streams.to_csv(root / "areas.csv", index=False)
    for name, subject in dataset.subjects.items():
        assert isinstance(subject, Recording)
        folder = root / name
        folder.mkdir()
        np.save(
            folder / "responses.npy",
            subject.responses[:, np.concatenate(list(subject.areas.values()))],
        )
        trials = [dataset.stimuli[index].name for index in subject.stimulus]
        pd.DataFrame({"stimulus": trials}).to_csv(folder / "trials.csv", index=False)
        units = [area for area, members in subject.areas.items() for _ in members]
        pd.DataFrame({"area": units}).to_csv(folder / "units.csv", index=False)
    if dataset.simulated:
        (root / SIMULATED_MARK).write_text(
            "These responses are simulated, and reports say so while this file is here.\n"
            "Delete it once the folder holds your own data.\n"
        )


def write_video(path: Path, frames: list[Pixels]) -> None:
    """H.264, from frames of (height, width, 3)."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "libx264", rate=_FRAME_RATE, options={"crf": "8", "threads": "1"}
        )
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
