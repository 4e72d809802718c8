from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

import whatwhere as ww
from whatwhere.world import render, sample_scenes
from whatwhere.world.dots import random_dots
from whatwhere.world.rays import OBJECT


def test_a_view_carried_into_another_lands_on_the_same_surface():
    scenes = sample_scenes(8, 3)
    views = render(scenes, size=128, cameras=scenes.camera_poses(np.array([0.0, 15.0])))
    rows, columns = np.indices((128, 128)).reshape(2, -1)
    rays = np.linalg.inv(views.intrinsics) @ [columns, rows, np.ones_like(rows)]
    for depth, surface, colour, poses in zip(
        views.depth, views.surface, views.colour, views.poses, strict=True
    ):
        move = np.linalg.inv(poses[1]) @ poses[0]
        u, v, z = views.intrinsics @ (move[:3, :3] @ (rays * depth[0].ravel()) + move[:3, 3:])
        at = [v / z, u / z]
        inside = (np.abs(u / z - 63.5) < 63) & (np.abs(v / z - 63.5) < 63)
        same = inside & (map_coordinates(surface[1], at, order=0) == surface[0].ravel())
        depth_error = np.abs(map_coordinates(depth[1], at, order=1) - z)
        green = colour[..., 1].astype(float)
        green_error = np.abs(map_coordinates(green[1], at, order=1) - green[0].ravel())
        assert same.sum() > 0.85 * inside.sum()
        assert np.median(depth_error[same]) < 1e-3
        assert np.median(depth_error[same & (surface[0].ravel() == OBJECT)]) < 2e-3
        assert np.median(green_error[same]) < 2


@pytest.mark.parametrize("factor", ["motion", "camera"])
def test_changing_motion_alone_keeps_the_first_frame(factor):
    base = render(sample_scenes(6, 0), 5, 32).colour
    changed = render(sample_scenes(6, 0, **{factor: 1}), 5, 32).colour
    np.testing.assert_array_equal(base[:, 0], changed[:, 0])
    assert (base[:, 4] != changed[:, 4]).any(axis=(1, 2, 3)).all()


def test_texture_changes_no_depth_and_shape_nothing_but_the_object():
    base, texture, shape = (
        render(sample_scenes(6, 0, **change), 2) for change in ({}, {"texture": 1}, {"shape": 1})
    )
    np.testing.assert_array_equal(base.depth, texture.depth)
    assert (base.colour != texture.colour).any()
    changed = base.depth != shape.depth
    assert changed.any()
    assert ((base.surface == OBJECT) | (shape.surface == OBJECT))[changed].all()


def test_a_seed_gives_the_same_scenes_however_many_are_drawn():
    np.testing.assert_array_equal(
        render(sample_scenes(3, 7), 2).colour, render(sample_scenes(9, 7)[:3], 2).colour
    )


def test_the_direction_label_is_where_the_object_goes_and_it_stays_in_view():
    scenes = sample_scenes(40, 0)
    assert ((render(scenes, 40, 16).surface == OBJECT).sum(axis=(2, 3)) > 0).all()
    still = np.zeros((40, 3))
    scenes = replace(scenes, shape=np.zeros(40, int), camera_spin=still, camera_velocity=still)
    mask = render(scenes, 5).surface == OBJECT
    down, across = (
        np.diff((mask * axis).sum(axis=(2, 3)) / mask.sum(axis=(2, 3)))[:, :3].sum(1)
        for axis in np.indices((64, 64))
    )
    assert np.cos(np.arctan2(down, across) - scenes.direction * np.pi / 4).min() > 0.8


@pytest.mark.parametrize("coherence", [0.2, 0.5, 1.0])
def test_the_coherent_share_of_dots_steps_five_pixels(coherence):
    down = random_dots(np.full(30, 1), coherence, 5, np.random.default_rng(0))[..., 0] > 0
    assert down.mean() == pytest.approx(0.025, abs=0.002)
    followed = (np.roll(down[:, :-1], 5, axis=2) & down[:, 1:]).sum() / down[:, 1:].sum()
    assert coherence - 0.02 <= followed <= coherence + 0.1


@pytest.mark.parametrize(("species", "changes"), [("mouse", {}), ("human", {"n_stimuli": 80})])
def test_the_true_causes_reach_the_ceiling_and_give_the_planted_interaction(species, changes):
    made = ww.simulate(species, size=8, **changes)
    result = ww.compare([made.causes["dorsal"], made.causes["ventral"]], made.dataset)
    matching = result.summary[result.summary["model"] == result.summary["stream"] + " causes"]
    np.testing.assert_allclose(matching["normalized"], 1, atol=0.07)
    assert result.summary.drop(matching.index)["score"].abs().max() < 0.05
    (row,) = result.interactions.itertuples()
    assert row.lead_dorsal > 0.8
    assert row.lead_ventral < -0.8
    assert row.p < 0.001
    assert result.finding.startswith("On simulated data")


def test_given_features_are_joined_by_id():
    made = ww.simulate(size=8, n_stimuli=24, n_subjects=1)
    causes = made.causes["dorsal"]
    backwards = ww.Features({"causes": causes.layers["causes"][::-1]}, ids=causes.ids[::-1])
    scores = ww.compare([causes, backwards], made.dataset, areas="VISam").summary["score"]
    assert scores[0] == scores[1] > 0.5
    with pytest.raises(ww.InputError, match="no features for scene000"):
        ww.compare(ww.Features(causes.layers), made.dataset)


def test_a_misspelt_option_of_a_simulation_is_named():
    with pytest.raises(ww.InputError, match=r"'n_stimulus'; choose from .*n_stimuli"):
        ww.simulate(n_stimulus=20)
