"""Generated trees in NSD's layouts. Nothing here comes from NSD itself."""

import h5py
import nibabel
import numpy as np
import scipy.io
from PIL import Image

N_IMAGES = 520
N_SLOTS = 300
N_TRIALS = 150
GRID = (7, 9, 5)
N_VERTICES = 163_842
SESSIONS = {"subj01": 5, "subj02": 4}
AFFINE = np.diag([1.8, 1.8, 1.8, 1])
VENTRAL = 5
PARIETAL = 7
PER_STREAM = 20


def pictures():
    """Red and blue hold noise, and green spells the image's id."""
    images = np.random.default_rng(0).integers(256, size=(N_IMAGES, 2, 2, 3), dtype=np.uint8)
    images[:, 0, 0, 1], images[:, 0, 1, 1] = divmod(np.arange(N_IMAGES), 256)
    return images


def shown_id(image):
    return int(image[0, 0, 1]) * 256 + int(image[0, 1, 1])


def design():
    rng = np.random.default_rng(1)
    slots = rng.permutation(np.repeat(np.arange(N_SLOTS), 3))[: 5 * N_TRIALS]
    subject_images = np.array(
        [np.arange(N_SLOTS), np.r_[np.arange(80), np.arange(N_SLOTS, N_IMAGES)]]
    )
    return slots + 1, rng.permuted(subject_images, axis=1) + 1


def atlases(size):
    """Parietal and ventral places scattered over the first `size`, with smaller regions inside."""
    places = np.random.default_rng(2).permutation(size)[: 2 * PER_STREAM]
    streams, kastner, floc = np.zeros((3, size))
    streams[places] = np.repeat([PARIETAL, VENTRAL], PER_STREAM)
    kastner[places[:8]] = 18
    floc[places[-8:]] = 2
    return places, {"streams": streams, "Kastner2015": kastner, "floc-places": floc}


def trial_responses(images, rng):
    """Parietal units follow red and ventral ones blue, with as much noise as signal."""
    pixels = pictures().reshape(N_IMAGES, 4, 3).astype(float)
    signal = np.hstack(
        [pixels[..., channel] @ rng.normal(size=(4, PER_STREAM)) for channel in (0, 2)]
    )
    return ((signal - signal.mean(0)) / signal.std(0))[images] + rng.normal(
        size=(len(images), 2 * PER_STREAM)
    )


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def on_surface(values):
    """(2 * 400, ...) to two hemispheres, spread over the vertices that a flat map shows."""
    whole = np.zeros((2, N_VERTICES, *values.shape[1:]), np.float32)
    whole[:, :10_000:25] = values.reshape(2, 400, *values.shape[1:])
    return whole


def write_grid(folder, name, values, layout, ending="mgh"):
    if layout != "fsaverage":
        volume = values.reshape(*GRID, *values.shape[1:])
        nibabel.Nifti1Image(volume, AFFINE).to_filename(made(folder / f"{name}.nii.gz"))
        return
    for hemisphere, half in zip(("lh", "rh"), on_surface(values), strict=True):
        nibabel.MGHImage(half[:, None, None], np.eye(4)).to_filename(
            made(folder / f"{hemisphere}.{name}.{ending}")
        )


def write_nsd(root, layout, ncsnr=False):
    """`layout` is hdf5, nifti or fsaverage. Returns where the units were planted."""
    slots, subject_images = design()
    scipy.io.savemat(
        made(root / "nsddata/experiments/nsd/nsd_expdesign.mat"),
        {"masterordering": slots[None].astype(np.uint16), "subjectim": subject_images},
    )
    with h5py.File(made(root / "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5"), "w") as file:
        file["imgBrick"] = pictures()
    surface = layout == "fsaverage"
    size = 800 if surface else np.prod(GRID)
    places, labels = atlases(size)
    for number, (subject, n_sessions) in enumerate(SESSIONS.items()):
        rng = np.random.default_rng(number)
        folder = root / (
            "nsddata/freesurfer/fsaverage/label"
            if surface
            else f"nsddata/ppdata/{subject}/func1pt8mm/roi"
        )
        for name, values in labels.items():
            write_grid(folder, name, values, layout, "mgz")
        folder = (
            root
            / f"nsddata_betas/ppdata/{subject}"
            / (layout if surface else "func1pt8mm")
            / "betas_fithrf_GLMdenoise_RR"
        )
        responses = trial_responses(subject_images[number, slots - 1] - 1, rng)
        for session in range(n_sessions):
            betas = np.zeros((size, N_TRIALS))
            # Each session has a different gain and offset, which only z-scoring by session removes.
            betas[places] = (1 + session) * responses[session * N_TRIALS :][
                :N_TRIALS
            ].T + 3 * session
            betas[places[10]] *= session > 0
            name = f"betas_session{session + 1:02}"
            if layout == "hdf5":
                with h5py.File(made(folder / f"{name}.hdf5"), "w") as file:
                    stored = (300 * betas).astype(np.int16).reshape(*GRID, -1).T
                    file.create_dataset("betas", data=stored, chunks=(N_TRIALS, 1, 1, 1))
            else:
                write_grid(
                    folder, name, betas if surface else (300 * betas).astype(np.int16), layout
                )
        if ncsnr:
            write_grid(folder, "ncsnr", np.full(size, 2.0), layout)
    return places


def write_algonauts(root):
    places, labels = atlases(800)
    for number, subject in enumerate(SESSIONS):
        ids = design()[1][number] - 1
        folder = root / subject
        for row, image in enumerate(ids, 1):
            Image.fromarray(pictures()[image]).save(
                made(folder / f"training_split/training_images/train-{row:04}_nsd-{image:05}.png")
            )
        responses = np.zeros((len(ids), 800), np.float32)
        responses[:, places] = trial_responses(ids, np.random.default_rng(number))
        for index, hemisphere in enumerate(("lh", "rh")):
            columns = slice(400 * index, 400 * index + 400)
            np.save(
                made(folder / f"training_split/training_fmri/{hemisphere}_training_fmri.npy"),
                responses[:, columns],
            )
            np.save(
                made(folder / f"roi_masks/{hemisphere}.all-vertices_fsaverage_space.npy"),
                on_surface(np.ones(800))[index],
            )
            for name in ("streams", "floc-places"):
                np.save(
                    folder / f"roi_masks/{hemisphere}.{name}_challenge_space.npy",
                    labels[name][columns].astype(int),
                )
    return places
