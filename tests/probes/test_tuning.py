"""Units whose tuning is known by construction."""

import numpy as np
import pytest
import torch
from torch import nn

import whatwhere as ww
from whatwhere.probes.tuning import indices
from whatwhere.probes.tuning.stimuli import DIRECTIONS, Screen

SIZE, FRAMES = 16, 9
ANGLES = np.arange(12) * 30


class MotionEnergy(nn.Module):
    """Quadrature pairs for 12 directions, at 4 cycles a width and 1/4 a frame; a map of 3 x 3."""

    def __init__(self):
        super().__init__()
        t, down, x = np.meshgrid(
            *(np.arange(n) - (n - 1) / 2 for n in (FRAMES, 14, 14)), indexing="ij"
        )
        window = np.exp(-(x**2 + down**2) / 18 - t**2 / 12)
        angle = np.radians(ANGLES).reshape(-1, 1, 1, 1)
        wave = window * np.exp(
            2j * np.pi * ((x * np.cos(angle) - down * np.sin(angle)) / 4 - t / 4)
        )
        self.register_buffer(
            "filters", torch.tensor(np.concatenate([wave.real, wave.imag])).float()
        )

    def forward(self, clips):
        even, odd = nn.functional.conv3d(clips[:, :1], self.filters[:, None]).chunk(2, dim=1)
        return even**2 + odd**2


class PatternPool(nn.Module):
    """Broad excitation and opponent inhibition, then a threshold, as in models of MT."""

    def forward(self, energy):
        weights = torch.tensor(np.cos(np.radians(ANGLES[:, None] - ANGLES))).float()
        drive = torch.einsum("oi,ni...->no...", weights, energy)
        return drive.relu() ** 3


def units_of(network, **options):
    model = ww.Model(network, name="planted", size=SIZE, mean=128 / 255, std=0.5, **options)
    result = ww.probe(model, task="tuning", layers=["0", "1"], samples=8)
    return result, result.units.query("model == 'planted'")


@pytest.fixture(scope="module")
def planted():
    return units_of(nn.Sequential(MotionEnergy(), PatternPool()), frames=FRAMES)


def test_motion_energy_units_have_their_direction_and_are_component_cells(planted):
    units = planted[1].query("layer == '0'")
    error = (units["preferred_direction"] - ANGLES + 180) % 360 - 180
    assert error.abs().max() < 2
    assert units["dsi"].min() > 0.8
    assert set(units["cell_type"]) == {"component"}
    assert set(units["spatial_frequency"]) == {4}
    assert set(units["speed"]) == {1 / 16}


def test_units_that_pool_them_are_pattern_cells(planted):
    units = planted[1].query("layer == '1'")
    assert units["cell_type"].tolist() == ["pattern"] * 12
    assert planted[0].probe.query("model == 'planted'")["pattern_cells"].tolist() == [0, 1]


def test_the_result_is_saved_and_reopened(planted, tmp_path):
    assert "Movshon" in planted[0].save(tmp_path).read_text("utf-8")
    assert ww.load_result(tmp_path).units["dsi"].equals(planted[0].units["dsi"])


def test_still_images_give_no_direction_selectivity_and_silent_units_are_counted():
    torch.manual_seed(0)
    convolution = nn.Conv2d(3, 6, 7)
    convolution.weight.data[2] = 0
    result, units = units_of(nn.Sequential(convolution, nn.ReLU()))
    assert units["dsi"].max() < 0.01
    assert units["osi"].max() > 0.2
    assert 2 not in set(units["unit"])
    assert result.probe["n_silent"][0] == 1


def test_indices_of_known_curves():
    curves = np.stack([1 + np.cos(DIRECTIONS - 1), 1 + np.cos(2 * DIRECTIONS)], axis=1)
    found = indices.direction_indices(curves)
    np.testing.assert_allclose(found["dsi"], [0.5, 0], atol=1e-12)
    np.testing.assert_allclose(found["osi"], [0, 0.5], atol=1e-12)


def test_the_threshold_is_the_coherence_from_which_directions_are_told_apart():
    rng = np.random.default_rng(0)
    by_coherence = rng.normal(10, 1, (5, 8, 400, 2))
    by_coherence[:, 3, :, 0] += np.array([0.2, 0.5, 1.5, 3, 6])[:, None]
    flows = rng.normal(10, 1, (4, 400, 2))
    flows[2, :, 1] += 5
    found = indices.dot_indices(by_coherence[-1], by_coherence, flows)
    np.testing.assert_array_equal(found["coherence_threshold"], [0.25, np.nan])
    assert found["preferred_flow"][1] == "anticlockwise"


def test_dots_move_anticlockwise_from_rightward():
    clips = Screen(64, 64, 2).translating_dots(1.0, 1, np.random.default_rng(0))[..., 0]
    np.testing.assert_array_equal(np.roll(clips[0, 0], 2, axis=1), clips[0, 1])
    np.testing.assert_array_equal(np.roll(clips[2, 0], -2, axis=0), clips[2, 1])
