"""A sweep over a run's snapshots, against the forward passes alone; and one more model.

Run ``python -m benchmarks.sweep``. The snapshots have random weights, and the brain is simulated.
"""

import argparse
import time
from dataclasses import asdict

import numpy as np
import torch

import whatwhere as ww
from benchmarks.measure import HEADER, measure, report, scratch
from tests.helpers import images, responses_to
from whatwhere.models.networks import pathways
from whatwhere.models.sources import runs

BATCH = 16
TARGET = 1.25


def write_snapshot(step):
    architecture = pathways.Architecture(2)
    weights = pathways.untrained(architecture, seed=step).state_dict()
    description = {
        "objective": "cpc",
        "network": "pathways",
        "architecture": asdict(architecture),
        "seed": 0,
        "step": step,
        "frame_rate": None,
    }
    path = scratch() / f"run/snapshots/step-{step:06}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {runs.BACKBONE + name: value for name, value in weights.items()}
    runs.save_tensors(path, tensors, description)
    return path


def dataset(n_stimuli):
    stimuli = images(n_stimuli, size=64)
    responses = responses_to(stimuli[:, ::8, ::8], n_units=100)
    return ww.Dataset.from_arrays(stimuli, responses, areas=np.repeat(["VISl", "VISam"], 50))


def forward_passes(n_models, n_stimuli):
    """Plain PyTorch, with the networks and their input ready: nothing is read or scored."""
    models = [ww.load_model(write_snapshot(step)) for step in range(n_models)]
    stills = torch.from_numpy(images(n_stimuli, size=64))
    inputs = models[0].as_input(stills[:, None].expand(-1, models[0].frames, -1, -1, -1))

    @torch.inference_mode()
    def job():
        for model in models:
            for batch in inputs.split(BATCH):
                model.module.eval()(batch)

    return job


def sweep(n_models, n_stimuli):
    data = dataset(n_stimuli)
    # Compiled kernels and the libraries are loaded once for a sweep of any length.
    ww.compare("untrained-2p", dataset(24))
    paths = [write_snapshot(step) for step in range(n_models + 1)]

    def job():
        start = time.perf_counter()
        first = ww.compare(paths[:-1], data)
        middle = time.perf_counter()
        second = ww.compare(paths, data)
        assert second.summary[: len(first.summary)].equals(first.summary)
        return middle - start, time.perf_counter() - middle

    return job


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=5)
    parser.add_argument("--stimuli", type=int, default=92)
    options = parser.parse_args(arguments)
    size = (options.models, options.stimuli)
    bare = measure(forward_passes, *size, repeats=1)
    both = measure(sweep, *size, repeats=1)
    seconds, one_more = both.value
    ours = type(both)(seconds, both.peak_bytes, None)
    ratio = seconds / bare.seconds
    title = f"A sweep of {options.models} snapshots on {options.stimuli} images"
    target = (f"{ratio:.2f} times the passes; at most {TARGET}", ratio <= TARGET)
    report(title, ours, {"forward passes alone": bare}, target)
    share = one_more / (seconds / options.models)
    report(
        "One more snapshot", f"{one_more:.2f} s", target=(f"{share:.2f} of one model", share < 1.5)
    )


if __name__ == "__main__":
    import sys

    print(HEADER)
    main(sys.argv[1:])
