"""Keeping some of a data set's stimuli."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

import whatwhere as ww
from tests.datasets.planted import plant, scores


def test_selected_stimuli_score_as_if_no_others_were_shown(tmp_path):
    planted = plant(tmp_path)
    wanted = list(dict.fromkeys(planted.ids))[3:19]
    is_wanted = np.isin(planted.ids, wanted)
    np.save(planted.subject / "responses.npy", planted.values[is_wanted])
    planted.write_trials(stimulus=np.array(planted.ids)[is_wanted])
    planted.folder.subjects["m1"].units[["area"]].to_csv(planted.subject / "units.csv")

    selected = planted.folder.select(stimuli=[f"{name}.png" for name in wanted[::-1]])
    assert selected.notes == ["16 of 24 stimuli were selected."]
    np.testing.assert_allclose(scores(selected), scores(ww.load_dataset(planted.root)), atol=1e-6)
    with pytest.raises(ww.InputError, match="no stimulus zebra"):
        planted.folder.select(stimuli=[wanted[0], "zebra"])
    with pytest.raises(ww.InputError, match="None of m1 saw"):
        planted.folder.select(stimuli=[])


@pytest.mark.parametrize("rows", [[1, 2, 3, 4], [0, 2, 4]])
def test_matrices_lose_the_other_rows_at_every_time(tmp_path, rows):
    points = np.random.default_rng(0).normal(size=(2, 5, 3))
    rdms = np.array([squareform(pdist(each)) for each in points])
    np.save(tmp_path / "V1.rdm.npy", rdms)
    ids = np.array(list("abcde"))
    pd.DataFrame({"stimulus": ids}).to_csv(tmp_path / "stimuli.csv")
    pd.DataFrame({"time": [0.0, 0.1]}).to_csv(tmp_path / "times.csv")

    selected = ww.load_dataset(tmp_path).select(stimuli=ids[rows])
    for dataset, rdm in ((selected, rdms.mean(axis=0)), (selected.window(0.1, 0.2), rdms[1])):
        (subject,) = dataset.subjects.values()
        pairs = squareform(subject.areas["V1"].similarity, checks=False)
        assert np.corrcoef(pairs, squareform(rdm[np.ix_(rows, rows)]))[0, 1] == pytest.approx(-1)
