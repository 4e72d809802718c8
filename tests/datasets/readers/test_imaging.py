"""NIfTI, GIFTI and CIFTI, written by nibabel."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from nibabel import cifti2, gifti

import whatwhere as ww
from tests.datasets.planted import plant, scores
from tests.helpers import images, raw, responses_to
from whatwhere._io import large_arrays
from whatwhere.comparison.brain_maps import brain_pictures, maps
from whatwhere.datasets import trial_store
from whatwhere.datasets.space import Space

SHAPE = (5, 4, 3)
AFFINE = np.array([[-2.0, 0, 0, 4], [0, 3, 0, -6], [0, 0, 2.5, 1], [0, 0, 0, 1]])
LABELS = np.zeros(SHAPE, np.int16)
LABELS.flat[:30:2] = 7
LABELS.flat[45:] = 3
NAMES = {7: "V4", 3: "MT"}
SAMPLES = Path(nibabel.__file__).parent


@pytest.fixture
def planted(tmp_path):
    return plant(tmp_path / "data")


def volumes(values, outside=50.0):
    data = np.full((*SHAPE, len(values)), outside, np.float32)
    data[LABELS > 0] = values.T
    return data


def nifti(data, affine=AFFINE):
    return nibabel.Nifti1Image(data, affine)


def write_atlas(folder):
    nifti(LABELS).to_filename(folder / "atlas.nii.gz")
    (folder / "atlas.csv").write_text("index,name\n0,Background\n3,MT\n7,V4\n")


def surface(rows, structure=None, labels=None):
    table = gifti.GiftiLabelTable()
    for key, name in (labels or {}).items():
        table.labels.append(gifti.GiftiLabel(key))
        table.labels[-1].label = name
    meta = gifti.GiftiMetaData({"AnatomicalStructurePrimary": structure} if structure else {})
    arrays = [gifti.GiftiDataArray(row.astype("int32" if labels else "float32")) for row in rows]
    return nibabel.GiftiImage(meta=meta, labeltable=table, darrays=arrays)


def brain_models(vertices):
    """Some of 20 vertices, and the voxels of MT."""
    left = cifti2.BrainModelAxis.from_surface(vertices, 20, "CortexLeft")
    return left + cifti2.BrainModelAxis.from_mask(LABELS == 3, "ThalamusLeft", AFFINE)


def one_file(folder, values):
    nifti(volumes(values)).to_filename(folder / "responses.nii.gz")
    write_atlas(folder)


def scaled_big_endian_integers(folder, values):
    image = nibabel.Nifti1Image(volumes(values, 0), AFFINE, nibabel.Nifti1Header(endianness=">"))
    image.set_data_dtype(np.int16)
    image.to_filename(folder / "responses.nii")
    assert nibabel.load(folder / "responses.nii").dataobj.slope != 1
    write_atlas(folder.parent)


def spm_betas(folder, values):
    for number, volume in enumerate(np.moveaxis(volumes(values, np.nan), -1, 0), 1):
        nifti(volume).to_filename(folder / f"beta_{number}.nii")
    nifti(np.ones(SHAPE, np.uint8)).to_filename(folder / "mask.nii")
    (folder.parent / "masks").mkdir()
    for label, name in NAMES.items():
        nifti(np.uint8(label == LABELS)).to_filename(folder.parent / f"masks/{name}.nii.gz")


def runs_in_a_folder(folder, values):
    (folder / "betas").mkdir()
    nibabel.Nifti2Image(volumes(values[:20]), AFFINE).to_filename(folder / "betas/run9.nii.gz")
    nifti(volumes(values[20:])).to_filename(folder / "betas/run10.nii")
    write_atlas(folder)


def finer_turned_atlas(folder, values):
    one_file(folder, values)
    fine = LABELS.repeat(3, 0).repeat(3, 1).repeat(3, 2)
    affine = AFFINE @ nibabel.affines.from_matvec(np.eye(3) / 3, [-1 / 3] * 3)
    turned = nifti(fine, affine).as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
    turned.to_filename(folder / "atlas.nii.gz")


def hemispheres(folder, values):
    """They differ in size, and the same label means another area in each."""
    left = np.pad(values[:, :15], [(0, 0), (0, 2)])
    surface(left).to_filename(folder / "lh.responses.func.gii")
    surface(values[:, 15:], "CortexRight").to_filename(folder / "responses.R.func.gii")
    names = {0: "???", 1: "V4"}
    surface([np.arange(17) < 15], labels=names).to_filename(folder / "atlas.L.label.gii")
    surface([np.ones(15)], labels={1: "MT"}).to_filename(folder / "rh.atlas.label.gii")


def grayordinates(folder, values):
    """The atlas covers more vertices than the maps."""
    axes = (cifti2.ScalarAxis([""] * len(values)), brain_models(np.arange(5, 20)))
    nibabel.Cifti2Image(np.float32(values), axes).to_filename(folder / "responses.dscalar.nii")
    table = {key: (name, (0, 0, 0, 0)) for key, name in enumerate(["???", "V4", "MT"])}
    axes = (cifti2.LabelAxis(["areas"], [table]), brain_models(np.arange(20)))
    labels = np.repeat(np.float32([2, 1, 2]), [5, 15, 15])[None]
    nibabel.Cifti2Image(labels, axes).to_filename(folder / "atlas.dlabel.nii")


@pytest.mark.parametrize(
    "write",
    [
        one_file,
        scaled_big_endian_integers,
        spm_betas,
        runs_in_a_folder,
        finer_turned_atlas,
        hemispheres,
        grayordinates,
    ],
)
def test_each_layout_gives_the_responses_of_our_folder(planted, write):
    write(planted.subject, planted.values)
    planted.write_trials(run=np.repeat([1, 2], 24))
    dataset = ww.load_dataset(planted.root)
    planted.assert_same(dataset)
    assert dataset.subjects["m1"].trials["run"].tolist() == [1] * 24 + [2] * 24
    assert not dataset.notes


def test_maps_on_disk_score_as_our_folder_does(planted, monkeypatch):
    monkeypatch.setattr(large_arrays, "_LARGE_BYTES", 0)
    monkeypatch.setattr(trial_store, "BATCH_BYTES", 600)
    monkeypatch.setattr(trial_store, "_UNITS_IN_A_PLANE", 4)
    one_file(planted.subject, planted.values)
    planted.write_trials()
    dataset = ww.load_dataset(planted.root)
    responses = dataset.subjects["m1"].responses
    assert not isinstance(responses, np.ndarray)
    scattered = np.array([29, 0, 17, 1, 16, 0])
    np.testing.assert_allclose(responses[:, scattered], planted.values[:, scattered], atol=1e-6)
    np.testing.assert_allclose(scores(dataset), scores(planted.folder), atol=1e-4)

    one_file(planted.subject, -planted.values)
    planted.assert_same(ww.load_dataset(planted.root), scale=-1)


def test_paths_and_images_in_a_call(planted):
    one_file(planted.subject, planted.values)
    planted.write_trials()
    paths = [planted.subject / name for name in ("responses.nii.gz", "trials.csv", "atlas.nii.gz")]
    planted.assert_same(ww.Dataset.from_nifti(*paths, planted.stimuli))
    planted.assert_same(ww.load_dataset(paths[0], stimuli=planted.stimuli))
    loaded = [nibabel.load(paths[0]), pd.read_csv(paths[1]), nibabel.load(paths[2])]
    planted.assert_same(ww.Dataset.from_nifti(*loaded, planted.stimuli))
    singles = nibabel.four_to_three(nifti(volumes(planted.values)))
    dataset = ww.Dataset.from_nifti(
        singles, planted.ids, nifti(LABELS), planted.stimuli, names=NAMES
    )
    planted.assert_same(dataset)
    places = nibabel.affines.apply_affine(AFFINE, np.argwhere(LABELS))
    np.testing.assert_allclose(dataset.subjects["subject"].units[["x", "y", "z"]], places)


def test_a_column_names_the_files_and_others_are_left_out(planted):
    numbers = np.random.default_rng(0).permutation(50)
    for number, volume in zip(numbers, np.moveaxis(volumes(planted.values), -1, 0), strict=False):
        nifti(volume).to_filename(planted.subject / f"con{number}.nii")
    nifti(np.zeros(SHAPE)).to_filename(planted.subject / "beta_0001.nii")
    write_atlas(planted.subject)
    names = [f"con{number}.nii" for number in numbers[:48]]
    planted.write_trials(file=names)
    planted.assert_same(ww.load_dataset(planted.root))
    trials = planted.subject / "trials.csv"
    atlas = planted.subject / "atlas.nii.gz"
    planted.assert_same(
        ww.Dataset.from_nifti(planted.subject / "con*.nii", trials, atlas, planted.stimuli)
    )
    planted.write_trials(file=[names[0], *names[:-1]])
    with pytest.raises(ww.InputError, match="names its file in 2 rows"):
        ww.load_dataset(planted.root)


def test_the_order_of_files_is_not_guessed(tmp_path):
    ids = ["dog", "cat_10", "cat_2"]
    for number, name in enumerate(ids):
        nifti(np.full(SHAPE, number + 1.0)).to_filename(tmp_path / f"beta_{name}_mni.nii")
    paths = sorted(tmp_path.iterdir())
    loaded = [nibabel.load(path) for path in paths]
    loaded[0].get_fdata()
    named = pd.DataFrame({"stimulus": list("abc"), "file": [f"beta_{i}_mni.nii" for i in ids]})
    for betas, trials in ((tmp_path, ids), (loaded, named)):
        recording = ww.Dataset.from_nifti(betas, trials).subjects["subject"]
        assert recording.responses[:, 0].tolist() == [1, 2, 3]
    with pytest.raises(ww.InputError, match="their order is not known"):
        ww.Dataset.from_nifti(tmp_path, list("abc"))
    with pytest.raises(ww.InputError, match="10 before 2"):
        ww.Dataset.from_nifti(paths[:2], list("ab"))
    by_stimulus = pd.DataFrame({"stimulus": list("aabb"), "run": [1, 2, 1, 2]})
    with pytest.raises(ww.InputError, match="a file for each run"):
        ww.Dataset.from_nifti([nifti(np.ones((*SHAPE, 2)))] * 2, by_stimulus)


def test_rows_find_their_maps_by_volume_or_by_name():
    values = np.arange(4, dtype=np.float32)[:, None] + np.ones(30, np.float32)
    trials = pd.DataFrame({"stimulus": list("cadb"), "volume": [3, 1, 4, 2]})
    named = nibabel.Cifti2Image(values, (cifti2.ScalarAxis(list("abcd")), brain_models(range(15))))
    for image, table in ((nifti(volumes(values, 0)), trials), (named, trials[["stimulus"]])):
        recording = ww.Dataset.from_nifti(image, table).subjects["subject"]
        assert recording.responses.shape == (4, 30)
        assert recording.responses[:, 0].tolist() == (recording.stimulus + 1).tolist()


def test_masks_may_overlap_and_voxels_without_values_are_no_units(planted):
    data = volumes(planted.values, np.nan)
    data[0, 0, 0, 0] = np.nan
    masks = {"V4": LABELS == 7, "both": np.ones(SHAPE), "skull": LABELS == 0}
    masks = {name: nifti(np.uint8(mask)) for name, mask in masks.items()}
    dataset = ww.Dataset.from_nifti(nifti(data), [None, *planted.ids[1:]], masks)
    recording = dataset.subjects["subject"]
    assert {area: len(units) for area, units in recording.areas.items()} == {"V4": 15, "both": 30}
    assert recording.stimulus[0] == -1
    assert "skull" in dataset.notes[0]


@given(st.integers(0, 10**6), st.booleans())
def test_each_voxel_takes_the_label_nearest_to_its_centre(seed, is_only_shifted):
    rng = np.random.default_rng(seed)
    labels = rng.integers(1, 4, size=rng.integers(3, 7, size=3), dtype=np.int16)
    matrix = np.eye(3) if is_only_shifted else np.eye(3) + rng.normal(size=(3, 3)) / 5
    shift = rng.integers(-2, 2, size=3) + (0 if is_only_shifted else rng.random(3))
    to_maps = nibabel.affines.from_matvec(matrix, shift)
    voxels = np.argwhere(np.ones(SHAPE))
    nearest = nibabel.affines.apply_affine(np.linalg.inv(to_maps), voxels).round().astype(int)
    is_inside = ((nearest >= 0) & (nearest < labels.shape)).all(axis=1)
    assume(is_inside.any())
    atlas = nifti(labels, AFFINE @ to_maps)
    dataset = ww.Dataset.from_nifti(nifti(np.ones(SHAPE)), ["a"], atlas, cache=False)
    recording = dataset.subjects["subject"]
    np.testing.assert_array_equal(recording.space.index, np.flatnonzero(is_inside))
    assert recording.units["area"].astype(int).tolist() == labels[*nearest[is_inside].T].tolist()


FAR = nibabel.affines.from_matvec(np.eye(3), [500, 0, 0]) @ AFFINE


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"atlas": nifti(LABELS, FAR)}, "No area of the image overlaps"),
        ({"atlas": nifti(LABELS, None)}, "does not say where its voxels lie"),
        ({"atlas": nifti(LABELS / 10)}, "holds fractions"),
        ({"atlas": {"V1": nifti(LABELS / 10)}}, "threshold it"),
        ({"atlas": surface([np.ones(60)])}, "give the areas in the maps' format"),
        ({"names": {0: "V4", 3: "MT"}}, "calls label 0 'V4'"),
        ({"names": {1: "V4"}}, "holds the labels 0, 3, 7"),
        ({"trials": pd.DataFrame({"onset": [0, 9], "trial_type": "a"})}, "fit a GLM first"),
        ({"trials": pd.DataFrame({"kind": list("abc")})}, "no 'stimulus', but kind"),
        ({"betas": [nifti(LABELS), nifti(LABELS), nifti(LABELS, FAR)]}, "shape or position"),
        ({"betas": np.ones((*SHAPE, 3))}, "nibabel image, not ndarray"),
    ],
)
def test_what_cannot_be_meant_is_refused(changes, message):
    usual = {"betas": nifti(np.ones((*SHAPE, 3))), "trials": list("abc"), "atlas": nifti(LABELS)}
    with pytest.raises(ww.InputError, match=message):
        ww.Dataset.from_nifti(**usual | changes)


def test_faults_of_a_folder_are_named(planted):
    hemispheres(planted.subject, planted.values)
    with pytest.raises(ww.InputError, match=r"no trials\.csv"):
        ww.load_dataset(planted.root)
    planted.write_trials()
    surface(planted.values[1:, 15:]).to_filename(planted.subject / "responses.R.func.gii")
    with pytest.raises(ww.InputError, match="do not pair up"):
        ww.load_dataset(planted.root)
    for path in planted.subject.glob("*.gii"):
        path.unlink()
    path = planted.subject / "responses.nii.gz"
    nifti(volumes(planted.values)).to_filename(path)
    nifti(LABELS).to_filename(planted.subject / "rois.nii")
    with pytest.raises(ww.InputError, match=r"no atlas.*but it has rois\.nii"):
        ww.load_dataset(planted.root)
    write_atlas(planted.subject)
    whole = path.read_bytes()
    for damaged in (whole[:-900], whole[:-8] + bytes(8), b"", b"text"):
        path.write_bytes(damaged)
        with pytest.raises(ww.InputError, match="damaged or cut off"):
            ww.load_dataset(planted.root)


def test_scores_go_back_into_each_subjects_format(tmp_path):
    stimuli = images(60, 2)
    values = responses_to(stimuli, n_repeats=1, noise=0.05)[0]
    values[:, 15:] = np.random.default_rng(1).normal(size=(60, 15))
    for write in (one_file, hemispheres, grayordinates):
        (tmp_path / write.__name__).mkdir()
        write(tmp_path / write.__name__, values + len(write.__name__))
    dataset = ww.Dataset.from_nifti(
        {folder.name: folder for folder in tmp_path.glob("*")},
        list(range(60)),
        {folder.name: sorted(folder.glob("*atlas*.?ii*")) for folder in tmp_path.glob("*")},
        stimuli,
    )
    result = ww.compare([raw(size=2, name="pixels")], dataset, method="encoding")
    maps.write_files(result, tmp_path)

    volume = nibabel.load(tmp_path / "maps/one_file_1-pixels_r2.nii.gz")
    np.testing.assert_allclose(volume.affine, AFFINE)
    r2 = volume.get_fdata()
    assert np.array_equal(r2 > 0.9, LABELS == 7)
    assert np.array_equal(np.isnan(r2), LABELS == 0)
    left, right = (
        nibabel.load(tmp_path / f"maps/{side}.hemispheres_1-pixels_r2.func.gii").agg_data()
        for side in ("lh", "rh")
    )
    assert (left > 0.9).tolist() == [True] * 15 + [False] * 2
    assert (right < 0.9).tolist() == [True] * 15
    dense = nibabel.load(tmp_path / "maps/grayordinates_1-pixels_r2.dscalar.nii")
    assert dense.header.get_axis(1) == brain_models(np.arange(5, 20))
    assert (dense.get_fdata()[0] > 0.9).tolist() == [True] * 15 + [False] * 15


def test_a_picture_does_not_depend_on_how_the_volume_is_stored():
    pictures = []
    for image in (nifti(LABELS), nifti(LABELS).as_reoriented(np.array([[1, -1], [2, 1], [0, -1]]))):
        labels = np.asarray(image.dataobj).ravel()
        space = Space(np.arange(60), image.shape, labels, image.affine)
        figure = brain_pictures.brain_figure(space, {"labels": space.grid(labels)}, "")
        pictures.append(figure.axes[0].images[0].get_array())
    np.testing.assert_array_equal(*pictures)


def test_haxbys_labelled_volumes_open_and_his_raw_run_needs_a_glm(data):
    folder = data / "formats/nifti/haxby"
    dataset = ww.load_dataset(folder / "bold.nii.gz")
    (recording,) = dataset.subjects.values()
    mask = nibabel.load(folder / "mask.nii.gz").get_fdata() > 0
    expected = nibabel.load(folder / "bold.nii.gz").get_fdata()[mask].T
    np.testing.assert_array_equal(recording.responses, expected)
    assert len(dataset.stimuli) == 9
    assert recording.trials["run"].nunique() == 12
    with pytest.raises(ww.InputError, match="fit a GLM first"):
        ww.load_dataset(folder / "bold_25mm.nii.gz")
    with pytest.raises(ww.InputError, match=r"8 rows but .* 121 maps.* fit a GLM first"):
        ww.Dataset.from_nifti(
            folder / "bold_25mm.nii.gz", folder / "bold_events.tsv", folder / "hoc.nii.gz"
        )


def test_spms_betas_agree_with_nibabel(data, tmp_path):
    folder = shutil.copytree(data / "formats/nifti/spm", tmp_path / "spm")
    expected = np.array([nibabel.load(path).get_fdata() for path in sorted(folder.iterdir())])
    recording = ww.Dataset.from_nifti(folder, ["a", "b"]).subjects["subject"]
    np.testing.assert_array_equal(recording.responses, expected[:, ~np.isnan(expected[0])])


def test_nibabels_samples():
    folder = SAMPLES / "gifti/tests/data"
    recording = ww.Dataset.from_nifti(folder / "task.func.gii", range(10)).subjects["subject"]
    expected = nibabel.load(folder / "task.func.gii").agg_data().T
    np.testing.assert_array_equal(recording.responses, expected[:, expected.any(axis=0)])

    atlas = nibabel.load(folder / "rh.aparc.annot.gii")
    labels = atlas.agg_data()
    dataset = ww.Dataset.from_nifti(surface([labels]), ["a"], folder / "rh.aparc.annot.gii")
    recording = dataset.subjects["subject"]
    key_of = {name: key for key, name in atlas.labeltable.get_labels_as_dict().items()}
    assert "unknown" not in recording.areas
    vertices = recording.units["vertex"][recording.areas["cuneus"]]
    np.testing.assert_array_equal(vertices, np.flatnonzero(labels == key_of["cuneus"]))

    with pytest.raises(ww.InputError, match="holds a mesh"):
        ww.Dataset.from_nifti(folder / "ascii.gii", ["a"])
    with pytest.raises(ww.InputError, match="BrainModelAxis by BrainModelAxis"):
        ww.Dataset.from_nifti(SAMPLES / "tests/data/row_major.dconn.nii", ["a"])


def test_subjects_share_what_may_stay_in_memory(planted, monkeypatch):
    monkeypatch.setattr(large_arrays, "_LARGE_BYTES", int(1.5 * planted.values.size * 4))
    paths = {name: planted.subject / f"{name}.nii" for name in ("ann", "bob")}
    nifti(volumes(planted.values)).to_filename(paths["ann"])
    nifti(volumes(-planted.values)).to_filename(paths["bob"])
    both = ww.Dataset.from_nifti(paths, planted.ids, nifti(LABELS), planted.stimuli, names=NAMES)
    assert not any(isinstance(each.responses, np.ndarray) for each in both.subjects.values())
    planted.assert_same(both.select(["bob"]), scale=-1)
    alone = ww.Dataset.from_nifti(paths["ann"], planted.ids, nifti(LABELS))
    assert isinstance(alone.subjects["subject"].responses, np.ndarray)


def test_a_sorted_table_is_not_paired_with_the_maps_in_order(planted):
    betas = nifti(volumes(planted.values))
    trials = pd.DataFrame({"stimulus": planted.ids, "volume": range(48)}).sort_values("stimulus")
    for unnumbered in (trials[["stimulus"]], trials["stimulus"]):
        with pytest.raises(ww.InputError, match="sorted or shuffled"):
            ww.Dataset.from_nifti(betas, unnumbered)
    numbered = ww.Dataset.from_nifti(betas, trials, nifti(LABELS)).subjects["subject"]
    volume_of_row = numbered.trials["volume"]
    np.testing.assert_allclose(numbered.responses, planted.values[volume_of_row], atol=1e-6)


def test_a_table_for_each_run_and_an_atlas_as_nilearn_fetches_it(planted):
    runs = [slice(0, 20), slice(20, 48)]
    betas = [nifti(volumes(planted.values[run])) for run in runs]
    trials = [pd.DataFrame({"stimulus": planted.ids[run]}) for run in runs]
    table = pd.DataFrame({"index": [0, 3, 7], "name": ["Background", "MT", "V4"]})
    atlas = {"maps": nifti(LABELS), "labels": table["name"].tolist(), "lut": table}
    dataset = ww.Dataset.from_nifti(betas, trials, atlas, planted.stimuli)
    planted.assert_same(dataset)
    assert dataset.subjects["subject"].trials["run"].tolist() == [1] * 20 + [2] * 28
    with pytest.raises(ww.InputError, match="nothing tells them apart"):
        ww.Dataset.from_nifti(betas, trials, [nifti(np.uint8(n == LABELS)) for n in NAMES])


@pytest.mark.parametrize(
    "names", ["3 MT\n7 V4\n", "# Colours\n0  Unknown 0 0 0 0\n3\tMT\t9\t9\t9\t0\n7  V4  1 2 3 0\n"]
)
def test_older_files_with_the_trials_at_the_root(planted, names):
    numbers = [number for number in range(1, 50) if number != 5]
    for number, volume in zip(numbers, np.moveaxis(volumes(planted.values), -1, 0), strict=True):
        nibabel.Nifti1Pair(volume, AFFINE).to_filename(planted.subject / f"beta_{number:04}.img")
    nibabel.MGHImage(LABELS, AFFINE).to_filename(planted.subject / "atlas.mgz")
    (planted.subject / "atlas.txt").write_text(names)
    planted.write_trials()
    (planted.subject / "trials.csv").move_into(planted.root)
    dataset = ww.load_dataset(planted.root)
    planted.assert_same(dataset)
    assert "no file has the number 5" in dataset.understood[0]


def test_the_brain_is_where_the_maps_have_values(planted):
    betas = nifti(volumes(planted.values, np.nan))
    dataset = ww.Dataset.from_nifti(betas, planted.ids, nifti(np.uint8(LABELS == 3)))
    space = Space.from_arrays(dataset.subjects["subject"].space.to_arrays("a"), "a")
    np.testing.assert_array_equal(space.brain_grid(), LABELS > 0)


def test_files_named_by_run_and_stimulus_are_joined_by_the_stimulus(planted):
    repeats = pd.Series(planted.ids).groupby(planted.ids).cumcount()
    for row, volume in enumerate(np.moveaxis(volumes(planted.values), -1, 0)):
        name = f"run-{repeats[row] + 1}_{planted.ids[row]}_beta.nii"
        nifti(volume).to_filename(planted.subject / name)
    rows = np.r_[np.arange(24)[::-1], 24:48]
    shown = np.array(planted.ids)[rows]
    dataset = ww.Dataset.from_nifti(planted.subject, shown, nifti(LABELS))
    np.testing.assert_allclose(dataset.subjects["subject"].responses, planted.values[rows], 1e-6)
    with pytest.raises(ww.InputError, match="More maps are named after"):
        ww.Dataset.from_nifti(planted.subject, [shown[1], *shown[1:]])


def test_numbered_files_in_the_order_of_glob_are_refused(planted):
    for number in np.random.default_rng(0).permutation(48):
        nifti(volumes(planted.values[[number]])).to_filename(planted.subject / f"b{number:02}.nii")
    found = list(planted.subject.glob("*.nii"))
    if found == sorted(found):
        pytest.skip("This file system lists files by name.")
    with pytest.raises(ww.InputError, match="arbitrary order of glob"):
        ww.Dataset.from_nifti(found, planted.ids)
