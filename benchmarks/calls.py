"""Python calls on a small input, a usual one, and ten times that: first, and then again.

Each function makes its input, and returns the call to time. All data are generated.
"""

import numpy as np
import pandas as pd

import whatwhere as ww
from benchmarks import hooks, public_layouts
from benchmarks.measure import SIZES_HEADER, first_and_again, report_sizes, scratch
from whatwhere.datasets.readers.folder.write import write_video
from whatwhere.world import render, sample_scenes


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def pixels(*shape):
    return np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)


def features(n, ids=None):
    return ww.Features(dict(zip("abcde", noise(5, n, 100), strict=True)), ids=ids)


def images(n):
    paths = hooks.write_images(scratch(), n, size=640)
    return lambda: ww.extract("pixels", paths)


def videos(n):
    frames = render(sample_scenes(1), 90, 240).colour[0]
    write_video(first := scratch() / "0.mp4", list(frames))
    for number in range(1, n):
        first.with_stem(str(number)).hardlink_to(first)
    return lambda: ww.extract("gabor", first.parent, readout="pooled")


def gabor(n):
    clips = pixels(n, 5, 64, 64)
    return lambda: ww.extract("gabor", clips)


def csv_folder(n):
    (folder := scratch() / "subject").mkdir()
    pd.DataFrame(noise(1000, n)).to_csv(folder / "responses.csv", index=False, header=False)
    pd.DataFrame({"stimulus": np.arange(1000) % 100}).to_csv(folder / "trials.csv", index=False)
    pd.DataFrame({"area": ["V1"] * n}).to_csv(folder / "units.csv", index=False)
    return lambda: ww.load_dataset(folder.parent)


def nsd(n, layout="hdf5"):
    root = public_layouts.nsd_tree(scratch(), n, layout)

    def read():
        responses = ww.load_dataset(root).subjects["subj01"].responses
        for units in np.array_split(np.arange(responses.shape[1]), responses.shape[1] // 1024):
            responses[:, units]

    return read


def nsd_nifti(n):
    return nsd(n, "nii.gz")


def nsd_surface(n):
    return nsd(n, "mgh")


def nsd_images(n):
    stimuli = public_layouts.nsd_images(scratch(), n)
    return lambda: ww.extract("pixels", stimuli)


def allen(n):
    root = public_layouts.allen_cache(scratch(), n)
    return lambda: ww.load_dataset(root)


def recorded(n_stimuli, n_subjects, **options):
    responses = noise(n_stimuli, 200) + 2 * noise(n_subjects, 6, n_stimuli, 200)
    return ww.Dataset.from_arrays(
        pixels(1, 5 * n_stimuli, 8, 8) if options else pixels(n_stimuli, 8, 8),
        dict(enumerate(responses)),
        areas=np.repeat(["VISl", "VISam"], 100),
        simulated=True,
        **options,
    )


def rsa_stimuli(n):
    data, model = recorded(round(np.sqrt(2 * n)), 3), features(round(np.sqrt(2 * n)))
    return lambda: ww.compare(model, data)


def rsa_subjects(n, **options):
    data, model = recorded(60, n), features(60)
    return lambda: ww.compare(model, data, **options)


def rsa_units(n):
    return rsa_subjects(n, resample="units")


def rsa_paper(n):
    return rsa_subjects(n, protocol="paper")


def rsa_movie(n):
    data = recorded(60, n, block_frames=5)
    model = features(60, [stimulus.label for stimulus in data.stimuli])
    return lambda: ww.compare(model, data)


def areas(n):
    data = recorded(60, n)
    return lambda: ww.areas(data)


def similarity(n):
    data = ww.Dataset.from_arrays(pixels(n, 5, 64, 64), noise(n, 5), simulated=True)
    return lambda: ww.similarity("untrained-2p", data)


def probe_shape(n, task="shape"):
    return lambda: ww.probe("untrained-2p", task, samples=n)


def probe_motion(n):
    return probe_shape(n, "motion")


def probe_specialisation(n):
    return probe_shape(n, "specialisation")


def world(n):
    return lambda: render(sample_scenes(n), 5)


def report(n):
    models = [ww.Features(features(40).layers, name=f"model {number}") for number in range(n)]
    result = ww.compare(models, recorded(40, 1))
    return lambda: ww.load_result(result.save(scratch() / "out").parent)


def flat_maps(n):
    simulated = ww.simulate("human", n_stimuli=100, n_subjects=1, n_units=n // 4)
    result = ww.compare(list(simulated.causes.values()), simulated.dataset, method="encoding")
    return lambda: result.save(scratch() / "out")


CALLS = {
    images: ("`extract`: JPEG files of 640 x 640", 10, 200),
    videos: ("`extract`: videos of 90 frames of 240 x 240", 2, 30),
    gabor: ("`extract`: clips through the Gabor pyramid", 10, 200),
    csv_folder: ("`load_dataset`: units in a CSV file of 1,000 trials", 50, 1000),
    nsd: ("NSD: sessions in HDF5, every voxel", 1, 4),
    nsd_nifti: ("NSD: sessions in NIfTI", 1, 2),
    nsd_surface: ("NSD: sessions on the surface", 1, 2),
    nsd_images: ("NSD: images", 10, 200),
    allen: ("Allen: experiments", 1, 4),
    rsa_stimuli: ("RSA: pairs of stimuli; 3 subjects, 2 areas, 5 layers", 200, 2000),
    rsa_subjects: ("RSA: subjects; 60 stimuli", 1, 2),
    rsa_units: ("RSA resampling units: subjects", 1, 2),
    rsa_paper: ("RSA by the paper's protocol: subjects", 1, 2),
    rsa_movie: ("RSA of a movie: subjects", 1, 2),
    areas: ("`areas`: subjects", 1, 2),
    similarity: ("`similarity`: clips", 20, 40),
    probe_shape: ("`probe`, shape: samples", 100, 200),
    probe_motion: ("`probe`, motion: samples", 24, 48),
    probe_specialisation: ("`probe`, specialisation: samples", 256, 320),
    world: ("`world`: clips", 10, 200),
    report: ("Saving and reopening a result: models", 1, 2),
    flat_maps: ("Saving flat maps: vertices", 100, 2000),
}


def main():
    print(SIZES_HEADER)
    for prepare, (title, small, usual) in CALLS.items():
        report_sizes(title, {n: first_and_again(prepare, n) for n in (small, usual, 10 * usual)})
