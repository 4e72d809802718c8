"""On a GPU: the CPC step against plain float32, whole training, and one subject of NSD's size.

Memory is the process's, not the GPU's. All data are generated.
"""

import numpy as np
import pandas as pd
import torch

import whatwhere as ww
from benchmarks import hooks
from benchmarks.measure import Measured, measure, report
from tests.support.training import twins
from whatwhere._storage.cache import cache_folder
from whatwhere._utils.parallel import thread_map
from whatwhere.datasets.readers.folder.write import write_video
from whatwhere.training.gradients import differentiate
from whatwhere.world import render, sample_scenes

N_TIMED, N_TRAINED, PAPER_STEPS = 10, 678, 22_600


def steps(which):
    ours, plain, clips, blocks = (part.cuda() for part in twins(40, drop=True))
    model = ours if which == "ours" else plain
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-5, fused=True)

    def step():
        if which == "ours":
            loss = differentiate(ours, {"clips": clips}, clips.device, bfloat16=True)["loss"]
        else:
            optimizer.zero_grad()
            loss = plain(blocks)
            loss.backward()
        optimizer.step()
        return loss.item()

    return lambda: np.mean([step() for _ in range(N_TIMED)])


def training():
    folder = cache_folder() / "videos"
    folder.mkdir()
    videos = enumerate(render(sample_scenes(64), 160, 96).colour)
    thread_map(lambda item: write_video(folder / f"{item[0]}.mp4", list(item[1])), videos)

    def job():
        # With the paper's batch, validation and checkpoints.
        options = {"preset": "full", "recipe": "paper", "steps": 2 * N_TRAINED}
        run = ww.train("cpc", folder, out=folder.with_name("run"), device="cuda", **options)
        return pd.read_csv(run / "metrics.csv").set_index("step")

    return job


def subject():
    """30,000 trials of 10,000 images, and 20,000 voxels."""
    images = render(sample_scenes(10_000, 3), size=64).colour[:, 0]
    responses = hooks.simulated_responses(10_000, 20_000)
    noise = np.random.default_rng(1).standard_normal((3, *responses.shape), np.float32)
    data, network = (
        ww.Dataset.from_arrays(images, responses + noise, simulated=True),
        hooks.network(),
    )
    options = {"method": "encoding", "layers": hooks.STAGES, "device": "cuda"}
    return lambda: ww.compare(network, data, **options).summary["score"].item()


def main():
    ours, plain = (measure(steps, which) for which in ("ours", "plain"))
    # Dropout differs, so the losses agree only roughly; tests/test_gpu.py has the exact checks.
    np.testing.assert_allclose(ours.value, plain.value, rtol=0.2)
    each = [Measured(run.seconds / N_TIMED, run.peak_bytes, None) for run in (ours, plain)]
    report(
        f"{torch.cuda.get_device_name()}: CPC step, batch 40",
        each[0],
        {"plain float32": each[1]},
        5,
    )
    run = measure(training, repeats=1)
    pace = (run.value["seconds"].iloc[-1] - run.value["seconds"][N_TRAINED]) / N_TRAINED
    waiting = run.value["data_wait_share"].iloc[-3:].mean()
    report(
        f"{2 * N_TRAINED:,} steps from videos; at their pace, "
        f"{PAPER_STEPS:,} take {pace * PAPER_STEPS / 60:.1f} minutes",
        run,
        target=(f"waits for data under 5%: {waiting:.1%}", waiting < 0.05),
    )
    report(
        "Encoding: 10,000 images, 3 repeats, ResNet-18's stages, 20,000 voxels",
        measure(subject, repeats=1),
    )
