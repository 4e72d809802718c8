import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

import whatwhere as ww
from tests.support.simulations import Setting
from tests.support.time_space import features, ids, searchlight_run, simulate, volume_dataset
from whatwhere._utils.arrays import generator
from whatwhere.stats.design import IndependentDesign

OBLIQUE = np.array([[0, -2, 0.5, 30], [1.5, 0, 0, -20], [0, 0.4, 5, 8], [0, 0, 0, 1]])


def planted(shape=(9, 4, 3), n_stimuli=24, seed=0):
    """Volumes whose first two planes respond to the second of three layers."""
    rng = np.random.default_rng(seed)
    layers = np.random.default_rng(9).normal(size=(3, n_stimuli, 6))
    betas = rng.normal(size=(*shape, n_stimuli))
    betas[:2] += rng.normal(size=(2, *shape[1:], 6)) @ layers[1].T
    return betas, layers


@pytest.mark.parametrize("metric", ["tau-b", "tau-a", "spearman"])
def test_against_rsatoolbox(metric):
    import rsatoolbox as rsa
    from rsatoolbox.util.searchlight import get_searchlight_RDMs, get_volume_searchlight

    betas, layers = planted((5, 4, 4))
    mask = np.random.default_rng(0).random(betas.shape[:3]) < 0.8
    data = volume_dataset({"s": betas}, mask=mask)
    model = features(data, "model", layers[1:2])
    found = ww.searchlight(model, data, radius=5.7, metric=metric).maps["model"]["s"].get_fdata()

    centres, neighbours = get_volume_searchlight(mask, 1.9, threshold=0, truncate_at_boundary=True)
    patterns = (betas - betas.mean(axis=-1, keepdims=True)).reshape(-1, 24).T
    brain = get_searchlight_RDMs(patterns, centres, neighbours, np.arange(24))
    layer = rsa.rdm.calc_rdm(rsa.data.Dataset(layers[1] - layers[1].mean(axis=0)), "correlation")
    np.testing.assert_allclose(found[mask], rsa.rdm.compare(layer, brain, metric)[0], atol=1e-4)
    assert np.isnan(found[~mask]).all()


@pytest.mark.parametrize("distance", ["correlation", "euclidean", "crossnobis"])
def test_a_sphere_is_in_millimetres_and_has_the_score_of_compare(distance, monkeypatch):
    monkeypatch.setattr("whatwhere.stats.design.N_RESAMPLES", 40)
    monkeypatch.setattr("whatwhere.stats.design.N_PERMUTATIONS", 20)
    betas, layers = planted((7, 6, 3))
    rng = np.random.default_rng(1)
    shown = np.concatenate([rng.permutation(24) for _ in range(3)])
    betas = betas[..., shown] + rng.normal(size=(7, 6, 3, 72))
    trials = pd.DataFrame({"stimulus": np.array(ids(24))[shown], "run": np.repeat([1, 2, 3], 24)})
    data = volume_dataset({"s": betas}, OBLIQUE, trials=trials)
    model = features(data, "model", layers)
    image = ww.searchlight(model, data, radius=5.5, distance=distance).maps["model"]["s"]
    np.testing.assert_allclose(image.affine, OBLIQUE, atol=1e-6)

    places = nibabel.affines.apply_affine(OBLIQUE, np.moveaxis(np.indices((7, 6, 3)), 0, -1))
    for centre in [(0, 0, 0), (3, 2, 1), (6, 5, 1)]:
        sphere = np.linalg.norm(places - places[centre], axis=-1) <= 5.5
        area = volume_dataset({"s": betas}, OBLIQUE, sphere, trials)
        expected = ww.compare(model, area, distance=distance).summary["score"].item()
        assert image.get_fdata()[centre] == pytest.approx(expected, abs=1e-5)


def test_p_is_that_of_the_permutation_maximum_written_plainly():
    betas, layers = planted((6, 1, 1), n_stimuli=12)
    data = volume_dataset({"s": betas})
    options = {"radius": 6, "distance": "euclidean", "permutations": 30, "independent": True}
    p = ww.searchlight(features(data, "model", layers), data, **options).p_maps["model"]["s"]

    spheres = [pdist(betas[max(x - 2, 0) : x + 3, 0, 0].T) for x in range(6)]
    orders = IndependentDesign(np.zeros(12, int), generator(0, "design", 0), 200, 30).maps
    best = np.array(
        [
            spearmanr(spheres, [pdist(layer[order]) for layer in layers], axis=1)[0][:6, 6:].max(1)
            for order in orders
        ]
    )
    expected = (best.max(axis=1)[:, None] >= best[0]).mean(axis=0)
    assert len(set(expected)) > 2
    np.testing.assert_allclose(p.get_fdata().ravel(), expected, atol=1e-6)


def test_the_region_is_found_and_the_maps_are_saved(tmp_path):
    volumes = {"a": planted(seed=0)[0], "b/c": planted(seed=1)[0]}
    volumes["b/c"][8] = np.nan
    data = volume_dataset(volumes)
    result = ww.searchlight(
        features(data, "model", planted()[1]), data, radius=6, out=tmp_path / "o"
    )
    assert list(result.maps["model"]) == ["a", "b/c"]
    for image in [*result.p_maps["model"].values(), result.group_p_maps["model"]]:
        assert (image.get_fdata()[:2] <= 0.01).all()
        assert not (image.get_fdata()[4:] <= 0.05).any()
    mean = np.mean([image.get_fdata() for image in result.maps["model"].values()], axis=0)
    np.testing.assert_allclose(result.group_maps["model"].get_fdata(), mean, atol=1e-6)
    assert result.summary["subject"].tolist() == ["mean of 2", "a", "b/c"]
    assert set(result.summary["layer"]) == {"layer1"}
    assert (result.summary["x"] <= 6).all()

    kept = result.maps["model"]["b/c"]
    reopened = ww.load_result(tmp_path / "o").maps["model"]["b/c"]
    for image in (reopened, nibabel.load(tmp_path / "o/maps/1-model_2-b-c_score.nii.gz")):
        np.testing.assert_array_equal(image.get_fdata(), kept.get_fdata())
        np.testing.assert_array_equal(image.affine, np.diag([3, 3, 3, 1]))
    assert (tmp_path / "o/figures/map.svg").exists()


def test_noise_does_not_gain_from_many_layers():
    rng = np.random.default_rng(0)
    data = volume_dataset({"s": rng.normal(size=(8, 8, 4, 20))})
    model = features(data, "noise", rng.normal(size=(30, 20, 6)))
    result = ww.searchlight(model, data, radius=4, permutations=0)
    # The best of 30 layers would score 0.1.
    assert abs(result.maps["noise"]["s"].get_fdata().mean()) < 0.015
    assert not result.p_maps


def test_subjects_on_different_grids_are_not_averaged():
    betas, layers = planted()
    shifted = np.diag([3.0, 3, 3, 1]) + np.eye(4, k=3)
    images = {
        "a": nibabel.Nifti1Image(betas, np.diag([3, 3, 3, 1])),
        "b": nibabel.Nifti1Image(planted(seed=1)[0], shifted),
    }
    data = ww.Dataset.from_nifti(images, ids(24))
    result = ww.searchlight(features(data, "model", layers), data, radius=4, permutations=20)
    assert not result.group_maps
    assert any("grids differ" in note for note in result.notes)
    np.testing.assert_array_equal(result.maps["model"]["b"].affine, shifted)


def test_small_blocks_change_nothing(monkeypatch):
    volumes = {"a": planted(seed=0)[0], "b": planted(seed=1)[0]}
    volumes["b"][3:6] = 0
    data = volume_dataset(volumes)
    model = features(data, "model", planted()[1])
    whole = ww.searchlight(model, data, radius=4, permutations=50)
    monkeypatch.setattr("whatwhere._storage.memory.Budget.how_many", lambda *_: 17)
    in_blocks = ww.searchlight(model, data, radius=4, permutations=50)
    for name in ("score/group", "p/group", "score/2", "p/1"):
        np.testing.assert_allclose(in_blocks.arrays[name], whole.arrays[name], atol=1e-6)


def test_false_positives_and_power():
    shares = simulate(searchlight_run, Setting(3, n_stimuli=24, n_draws=100), 25)
    assert shares["any sphere, no content"] <= 0.16
    assert shares["any sphere beyond the region"] <= 0.16
    assert shares["planted"] >= 0.8


def test_refusals():
    betas, layers = planted(n_stimuli=6)
    data = volume_dataset({"s": betas})
    model = features(data, "model", layers)
    with pytest.raises(ww.InputError, match="millimetres, not voxels"):
        ww.searchlight(model, data, radius=2)
    with pytest.raises(ww.InputError, match="positive number"):
        ww.searchlight(model, data, radius=np.nan)
    with pytest.raises(ww.InputError, match="Name one layer of model"):
        ww.searchlight(model, data)
    without_places = ww.Dataset.from_arrays(np.zeros((12, 2, 2, 3), np.uint8), np.eye(12))
    with pytest.raises(ww.InputError, match="needs voxels in a volume"):
        ww.searchlight("pixels", without_places)
