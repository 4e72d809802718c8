"""Generated files with the layouts and sizes of NSD's and the Allen Brain Observatory's.

Sessions and experiments after the first are links to it, which the readers cannot tell.
"""

import h5py
import nibabel
import numpy as np
import scipy.io

from tests.datasets.nsd_trees import made
from tests.datasets.nwb_files import index
from whatwhere.datasets.readers.nsd.images import ImageFile, ImageRow
from whatwhere.datasets.readers.nsd.regions import N_VERTICES
from whatwhere.datasets.readers.nsd.subject import BETAS, DESIGN, SURFACE, VOLUME
from whatwhere.datasets.stimuli.collect import Stimulus

GRID = (81, 104, 83)
N_TRIALS = 750


def _streams():
    """About 25,000 voxels, in a shell round the back of the volume."""
    x, y, z = np.indices(GRID)
    radius = np.sqrt((x - 40) ** 2 + (y - 45) ** 2 + (z - 41) ** 2)
    return np.where((abs(radius - 33) < 2.6) & (y < 35), 1 + z // 12, 0).astype(np.int16)


def nsd_tree(root, n_sessions, layout):
    """One subject. `layout` is hdf5, nii.gz or mgh."""
    rng = np.random.default_rng(0)
    streams = _streams()
    design = {
        "masterordering": rng.permutation(np.repeat(np.arange(1, 10_001), 3))[None],
        "subjectim": np.arange(1, 10_001)[None],
    }
    scipy.io.savemat(made(root / DESIGN), design)
    space = SURFACE if layout == "mgh" else VOLUME
    folder = made(root / BETAS.format(subject="subj01", space=space) / "_").parent
    if layout == "mgh":
        labels = rng.integers(1, 8, N_VERTICES) * (rng.random(N_VERTICES) < 0.2)
        betas = rng.random((N_TRIALS, 1, 1, N_VERTICES), np.float32).T
        for side in ("lh", "rh"):
            atlas = made(root / f"nsddata/freesurfer/fsaverage/label/{side}.streams.mgz")
            nibabel.MGHImage(np.float32(labels[:, None, None]), np.eye(4)).to_filename(atlas)
            nibabel.MGHImage(betas, np.eye(4)).to_filename(folder / f"{side}.betas_session01.mgh")
    else:
        atlas = made(root / f"nsddata/ppdata/subj01/{space}/roi/streams.nii.gz")
        nibabel.Nifti1Image(streams, np.eye(4)).to_filename(atlas)
        betas = np.zeros((N_TRIALS, *GRID[::-1]), np.int16)
        x, y, z = np.indices(GRID)
        brain = (((x - 40) ** 2 + (y - 45) ** 2 + (z - 41) ** 2) < 38**2).T
        betas[:, brain] = rng.integers(-900, 900, (N_TRIALS, brain.sum()), np.int16)
        if layout == "hdf5":
            with h5py.File(folder / "betas_session01.hdf5", "w") as file:
                stored = file.create_dataset(
                    "betas", betas.shape, np.int16, chunks=(N_TRIALS, 1, 1, 1)
                )
                for level in range(GRID[2]):
                    stored[:, level] = betas[:, level]
        else:
            nibabel.Nifti1Image(betas.T, np.eye(4)).to_filename(folder / "betas_session01.nii.gz")
    for first in list(folder.iterdir()):
        for number in range(2, n_sessions + 1):
            first.with_name(first.name.replace("01", f"{number:02}")).hardlink_to(first)
    return root


def nsd_images(root, n):
    """Stimuli in NSD's one file of images."""
    image = np.random.default_rng(0).integers(256, size=(425, 425, 3), dtype=np.uint8)
    with h5py.File(root / "images.hdf5", "w") as file:
        stored = file.create_dataset("imgBrick", (n, *image.shape), np.uint8)
        for row in range(n):
            stored[row] = image
    image_file = ImageFile(root / "images.hdf5")
    return [Stimulus(str(row), ImageRow(image_file, row)) for row in range(n)]


def allen_cache(root, n_experiments):
    """An hour of 200 cells, with ten repeats of a movie of 900 frames; four experiments a mouse."""
    rng = np.random.default_rng(0)
    times = np.arange(115_000) / 30.1
    events = rng.random((200, len(times))) * (rng.random((200, len(times))) < 0.02)
    nwb = made(root / "ophys_experiment_data/0.nwb")
    archive = made(root / "ophys_experiment_events/0_events.npz")
    np.savez_compressed(archive, ev=events)
    with h5py.File(nwb, "w") as file:
        shown = file.create_group("stimulus/presentation/natural_movie_one_stimulus")
        shown["data"] = np.arange(9000) % 900
        shown["timestamps"] = 2000 + np.arange(9000) / 30
        movie = rng.integers(256, size=(900, 304, 608), dtype=np.uint8)
        file["stimulus/templates/natural_movie_one_image_stack/data"] = movie
        pipeline = file.create_group("processing/brain_observatory_pipeline")
        pipeline["ImageSegmentation/cell_specimen_ids"] = np.arange(1, 201)
        pipeline["DfOverF/imaging_plane_1/data"] = events.astype(np.float32)
        pipeline["DfOverF/imaging_plane_1/timestamps"] = times
    for number in range(1, n_experiments):
        nwb.with_name(f"{number}.nwb").hardlink_to(nwb)
        archive.with_name(f"{number}_events.npz").hardlink_to(archive)
    records = ({"number": n, "mouse": f"m{n // 4}"} for n in range(n_experiments))
    (root / "ophys_experiments.json").write_text(index(*records))
    return root
