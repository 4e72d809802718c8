import shutil

import nibabel
import numpy as np
import pytest

import whatwhere as ww
from tests.datasets import nsd_trees as trees
from tests.helpers import Channel, command, raw
from whatwhere.comparison.encoding.targets import split_stimuli
from whatwhere.datasets.readers.nsd import betas
from whatwhere.datasets.readers.nsd.images import ImageFile

BETAS = "nsddata_betas/ppdata/subj02/func1pt8mm/betas_fithrf_GLMdenoise_RR"


def models():
    return [raw(Channel([1.0, 0, 0]), 2, name="red"), raw(Channel([0, 0, 1.0]), 2, name="blue")]


@pytest.fixture
def root(tmp_path):
    yield tmp_path / "nsd"
    # The surface files are large.
    shutil.rmtree(tmp_path / "nsd")


@pytest.mark.parametrize("layout", ["hdf5", "nifti", "fsaverage", "algonauts"])
def test_the_right_model_wins_in_the_right_stream_and_place(root, layout, tmp_path):
    places = trees.write_algonauts(root) if layout == "algonauts" else trees.write_nsd(root, layout)
    dataset = ww.load_dataset(root)
    seen = ww.extract(raw(size=2), dataset)["output"].transpose(0, 2, 3, 1) * 255
    assert [f"nsd-{trees.shown_id(image.round()):05}" for image in seen] == [
        s.name for s in dataset.stimuli
    ]
    result = ww.compare(models(), dataset, out=tmp_path / "out")
    summary = result.summary.set_index(["model", "area"])
    assert (
        min(
            summary.loc[key, "score"]
            for key in [("red", "parietal"), ("blue", "ventral"), ("blue", "PPA")]
        )
        > 0.35
    )
    assert (
        max(summary.loc[key, "score"] for key in [("blue", "parietal"), ("red", "ventral")]) < 0.03
    )
    assert result.interactions["low"].item() > 1.5
    assert "Allen EJ" in (tmp_path / "out/report.html").read_text()
    if layout == "algonauts":
        assert summary["ceiling"].isna().all()
    else:
        repeats = np.bincount(dataset.subjects["subj01"].stimulus)[
            split_stimuli(dataset, 0)["subj01"][1]
        ]
        assert set(repeats) == {1, 2, 3}
        ceilings = result.subjects.query("subject == 'subj01'")["ceiling"]
        np.testing.assert_allclose(ceilings, 1 / (1 + np.mean(1 / repeats)), atol=0.03)
        assert any("1 constant or missing" in note for note in result.notes)
    maps = tmp_path / "out/maps"
    if layout in ("hdf5", "nifti"):
        image = nibabel.load(maps / "subj01_1-red_r2.nii.gz")
        np.testing.assert_allclose(image.affine, trees.AFFINE)
        values = image.get_fdata().ravel()
    else:
        values = np.concatenate(
            [
                nibabel.load(maps / f"{h}.subj01_1-red_r2.func.gii").agg_data()[:10_000:25]
                for h in ("lh", "rh")
            ]
        )
    assert set(np.flatnonzero(values > 0.15)) | {places[10]} == set(places[: trees.PER_STREAM])


def test_shared_images_are_seen_once_and_prepared_responses_are_cached(root, monkeypatch):
    trees.write_nsd(root, "hdf5", ncsnr=True)
    rows_read = []
    read = ImageFile.read
    monkeypatch.setattr(
        ImageFile, "read", lambda self, row: rows_read.append(row) or read(self, row)
    )
    dataset = ww.load_dataset(root)
    ww.extract(models()[0], dataset)
    seen_by_each = [len(subject.stimuli_seen()) for subject in dataset.subjects.values()]
    assert len(dataset.stimuli) == len(set(rows_read)) < sum(seen_by_each)
    assert len(rows_read) < sum(seen_by_each)
    result = ww.compare(models()[0], dataset)
    assert result.summary["ceiling"].min() > 0.85
    inside = result.units.query("subject == 'subj01'").groupby("unit")["r2"]
    assert inside.size().max() == 2
    assert inside.nunique().max() == 1
    monkeypatch.setattr(betas, "_read", None)
    red, blue = ww.compare(
        models(), root, method="rsa", subjects=["subj02"], areas=["IPS0"]
    ).summary["score"]
    assert red > 0.2 > 0.03 > blue


def test_a_partial_download_keeps_its_trials_aligned(root, tmp_path):
    trees.write_nsd(root, "nifti")
    (root / BETAS / "betas_session02.nii.gz").unlink()
    shutil.rmtree(root / "nsddata/ppdata/subj01")
    result = ww.compare(models()[0], root, subjects=["subj02"], areas=["parietal"])
    assert result.summary["normalized"].item() > 0.85
    assert any("sessions 2 are not in" in note for note in result.notes)
    done = command(
        "compare",
        root,
        "--model",
        "pixels",
        "--subjects",
        "subj02",
        "--regions",
        "FFA",
        "--out",
        tmp_path / "o",
    )
    assert done.stderr == "Error: Unknown area 'FFA'; choose from ventral, parietal, IPS0, PPA.\n"


@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("hdf5", f"{BETAS}/betas_session03.hdf5"),
        ("nifti", f"{BETAS}/betas_session03.nii.gz"),
        ("nifti", "nsddata/ppdata/subj01/func1pt8mm/roi/streams.nii.gz"),
        ("nifti", "nsddata/experiments/nsd/nsd_expdesign.mat"),
        ("nifti", "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5"),
    ],
)
def test_a_cut_or_missing_file_is_named(root, layout, name):
    trees.write_nsd(root, layout)
    whole = (root / name).read_bytes()
    (root / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ww.InputError, match=f"{name} is damaged or cut off"):
        ww.compare(models(), root)
    if "betas" not in name and "roi" not in name:
        (root / name).unlink()
        with pytest.raises(ww.InputError, match=f"{name} is missing"):
            ww.compare(models(), root)
