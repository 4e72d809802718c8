"""Generated files in the Allen Brain Observatory's two layouts."""

import json

import h5py
import numpy as np

N_FRAMES = 180
N_REPEATS = 3
N_SCENES = 12
MOVIE = np.broadcast_to(np.arange(N_FRAMES, dtype=np.uint8)[:, None, None], (N_FRAMES, 4, 8))
SCENES = np.broadcast_to(10 * np.arange(N_SCENES, dtype=np.uint8)[:, None, None], (N_SCENES, 6, 6))


def recording(cells, gain):
    """Cell c fires in movie block c % 12, and for scene c % 12. The two clocks differ by 4%."""
    frames = np.tile(np.arange(N_FRAMES), N_REPEATS)
    onsets = 5 + np.arange(len(frames)) / 30 + 2 * (np.arange(len(frames)) // N_FRAMES)
    scenes = np.random.default_rng(0).permutation(np.tile(np.arange(-1, N_SCENES), 2))
    scene_onsets = 40 + np.arange(len(scenes)) * 0.5
    times = 0.013 + np.arange(1900) / 31.2
    events = np.zeros((len(times), len(cells)), np.float32)
    for starts, seconds, labels in ((onsets, 1 / 30, frames // 15), (scene_onsets, 0.5, scenes)):
        latest = np.searchsorted(starts, times, "right") - 1
        on = (latest >= 0) & (times < starts[latest] + seconds)
        events[on] = gain * (labels[latest[on], None] == np.array(cells) % 12)
    return (
        times,
        events,
        {"natural_movie_one": (frames, onsets), "natural_scenes": (scenes, scene_onsets)},
    )


def write_nwb(
    root, version, number, cells, *, gain=1.0, area="VISp", mouse="m1", depth=175, events=True
):
    times, signal, shown = recording(cells, gain)
    old = version == 1
    path = root / (
        f"ophys_experiment_data/{number}.nwb"
        if old
        else f"sub-{mouse}/sub-{mouse}_ses-{number}-StimB_behavior+image+ophys.nwb"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["general/subject/genotype"] = b"Cux2-CreERT2/wt;Camk2a-tTA/wt"
        file["general/subject/subject_id"] = mouse
        for name, (labels, onsets) in shown.items():
            group = file.create_group(f"stimulus/presentation/{name}_stimulus")
            group["data"] = labels if old else np.where(labels < 0, N_SCENES, labels)
            group["timestamps"] = onsets
        if old:
            pipeline = file.create_group("processing/brain_observatory_pipeline")
            pipeline["DfOverF/imaging_plane_1/data"] = 2 * signal.T
            pipeline["DfOverF/imaging_plane_1/timestamps"] = times
            pipeline["ImageSegmentation/cell_specimen_ids"] = cells
            file["stimulus/templates/natural_movie_one_image_stack/data"] = MOVIE
            file["stimulus/templates/natural_scenes_image_stack/data"] = SCENES.astype(float)
            plane = file.create_group("general/optophysiology/imaging_plane_1")
            plane["location"] = area
            plane["imaging depth"] = f"{depth} microns"
        else:
            ophys = file.create_group("processing/ophys")
            ophys["DfOverF/DfOverF/data"] = 2 * signal
            ophys["DfOverF/DfOverF/timestamps"] = times
            ophys["ImageSegmentation/PlaneSegmentation/id"] = cells
            if events:
                ophys["DfOverF/DfOverFEvents/data"] = signal
            file["stimulus/templates/natural_movie_one/data"] = MOVIE
            for index, scene in enumerate(SCENES):
                file[f"stimulus/templates/natural_scenes_template/NaturalScene{index}"] = scene
            file["general/optophysiology/ImagingPlane/location"] = area
    if old and events:
        (root / "ophys_experiment_events").mkdir(exist_ok=True)
        np.savez(root / f"ophys_experiment_events/{number}_events.npz", ev=signal.T)
    return path


def index(*records):
    """Each record changes the fields of a usable experiment."""

    def whole(
        number, area="VISp", depth=175, cre="Cux2-CreERT2", mouse="m1", failed=False, kind="B"
    ):
        lines = [
            {"transgenic_line_type_name": kind, "name": name}
            for kind, name in (("driver", "Camk2a-tTA"), ("driver", cre))
        ]
        return {
            "id": number,
            "imaging_depth": depth,
            "stimulus_name": f"three_session_{kind}",
            "targeted_structure": {"acronym": area},
            "experiment_container": {"failed": failed},
            "specimen": {"donor": {"external_donor_name": mouse, "transgenic_lines": lines}},
        }

    return json.dumps([whole(**record) for record in records])
