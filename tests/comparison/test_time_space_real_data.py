"""The time course and the searchlight on files as their makers ship them, with label models."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from pynwb import NWBHDF5IO
from scipy.spatial.distance import pdist
from scipy.stats import kendalltau

import whatwhere as ww


@pytest.mark.filterwarnings("ignore:OpticalSeries")
def test_categories_of_clips_in_human_spikes(data, tmp_path):
    path = data / "formats/nwb/sub-4_ses-4_ecephys+image.nwb"
    with NWBHDF5IO(path) as io:
        clips = io.read().intervals["encoding_table"].to_dataframe()
    labels = pd.DataFrame(
        {
            "stimulus": clips["Clip_name"].str.decode("utf-8"),
            "category": clips["stimCategory"].map("category {}".format),
        }
    )
    labels.to_csv(tmp_path / "labels.csv", index=False)
    model = f"{tmp_path}/labels.csv:category"
    session = ww.load_dataset(path, trials_table="encoding_table", stimulus_column="Clip_name")

    table = ww.timecourse(model, session, width=0.5, step=0.25, permutations=200).timecourse
    assert table["start"].min() < 0
    assert table["stop"].max() > 8
    # The categories are kinds of cut, which the file places about 4 s into each clip.
    assert 3.5 < (clips["boundary1_time"] - clips["start_time"]).median() < 4.5
    above_chance = table.loc[table["p_corrected"] <= 0.05, "time"]
    assert 3.5 < above_chance.min() <= above_chance.max() < 4.5
    expected = ww.compare(model, session, window=(4, 4.5)).summary.set_index("area")["score"]
    found = table[table["start"] == 4].set_index("area")["score"].dropna()
    pd.testing.assert_series_equal(found, expected, atol=1e-5)

    with pytest.raises(ww.InputError, match="take the single images or clips as the stimuli"):
        ww.timecourse(
            ww.RDM(np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0]]), ids=["0", "1", "2"]),
            path,
            trials_table="encoding_table",
            stimulus_column="stimCategory",
        )


def test_animacy_in_the_haxby_slice(data, tmp_path):
    folder = data / "formats/nifti/haxby"
    trials = pd.read_csv(folder / "attributes_literal.txt", sep=" ", names=["stimulus", "run"])
    trials.loc[trials["stimulus"] == "rest", "stimulus"] = None
    kinds = sorted(trials["stimulus"].dropna().unique())
    is_animate = np.isin(kinds, ["face", "cat"])
    labels = {"stimulus": kinds, "animacy": np.where(is_animate, "animate", "inanimate")}
    pd.DataFrame(labels).to_csv(tmp_path / "labels.csv", index=False)
    haxby = ww.Dataset.from_nifti(folder / "bold.nii.gz", trials, folder / "mask.nii.gz")

    result = ww.searchlight(f"{tmp_path}/labels.csv:animacy", haxby, radius=8)
    (image,) = result.maps["animacy"].values()
    bold = nibabel.load(folder / "bold.nii.gz")
    mask = nibabel.load(folder / "mask.nii.gz").get_fdata() > 0
    np.testing.assert_allclose(image.affine, bold.affine)
    np.testing.assert_array_equal(np.isfinite(image.get_fdata()), mask)
    assert not result.p_maps
    assert any("p is left empty" in note for note in result.notes)

    peak = result.summary.iloc[0]
    places = nibabel.affines.apply_affine(bold.affine, np.argwhere(mask))
    in_sphere = np.linalg.norm(places - peak[["x", "y", "z"]].to_numpy(float), axis=1) <= 8
    volumes = pd.DataFrame(bold.get_fdata()[mask][in_sphere].T)
    means = volumes.groupby(trials["stimulus"]).mean()
    expected = kendalltau(pdist(means - means.mean(), "correlation"), pdist(is_animate[:, None]))
    assert peak["score"] == pytest.approx(expected.statistic, abs=1e-5)
