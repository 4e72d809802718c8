import numpy as np
import pytest
import torch
from torch import nn

import whatwhere as ww
from whatwhere.probes.specialisation.index import (
    cross_decoding_accuracy,
    crossed_scenes,
    shape_against_motion,
)

SCENES = crossed_scenes(12, 5, 0)


def simulated(gains, seed):
    """Each pathway carries shape and direction with its two gains, in noise."""
    one_hot = np.eye(8)[np.column_stack([SCENES.shape, SCENES.direction])]
    codes = one_hot * np.array(gains)[:, None, :, None]
    noisy = codes + np.random.default_rng(seed).normal(size=codes.shape)
    return noisy.reshape(len(gains), len(SCENES), -1)


def test_a_planted_split_is_found_among_three_pathways():
    found = shape_against_motion(simulated([(1, 2), (1.5, 1.5), (2, 1)], 0), SCENES)
    assert found.pathways == (2, 0)
    assert found.double
    assert found.index.low > 0.2


def test_one_pathway_that_is_better_at_everything_is_no_split():
    assert not shape_against_motion(simulated([(3, 1.5), (1, 1)], 0), SCENES).double


def test_equal_pathways_have_an_index_of_zero(monkeypatch):
    def least_squares(features, labels, asked):
        return (asked @ np.linalg.lstsq(features, np.eye(8)[labels] - 1 / 8)[0]).argmax(axis=1)

    # A quicker classifier, to afford enough runs.
    monkeypatch.setattr("whatwhere.probes.specialisation.index.linear_answers", least_squares)
    runs = [shape_against_motion(simulated([(1.5, 1.5)] * 2, seed), SCENES) for seed in range(100)]
    assert np.mean([run.index.value for run in runs]) == pytest.approx(0, abs=0.01)
    assert np.mean([run.index.low < 0 < run.index.high for run in runs]) >= 0.9
    assert sum(run.double for run in runs) <= 1


def test_a_code_for_each_pair_of_shape_and_direction_does_not_generalise():
    pairs = np.eye(64)[8 * SCENES.shape + SCENES.direction]
    accuracy = cross_decoding_accuracy(pairs, SCENES.shape, SCENES.direction)
    assert accuracy == pytest.approx(1 / 8, abs=0.02)


class TwoReadings(nn.Module):
    pathway_names = ("still", "moving")

    def __init__(self):
        super().__init__()
        self.still = nn.Flatten()
        self.moving = nn.Flatten()

    def forward(self, clips):
        colourful = clips.std(dim=1) > 0.08
        self.still(nn.functional.adaptive_avg_pool2d(colourful[:, 2].float(), 6))
        weights = colourful / colourful.sum(dim=(2, 3), keepdim=True).clamp(min=1)
        centres = torch.stack(
            [weights.sum(dim=axis) @ torch.arange(32.0).to(clips) for axis in (2, 3)], 1
        )
        return self.moving(centres.diff(dim=2))


def test_the_probe_tells_a_silhouette_from_a_path_and_not_with_shuffled_labels(tmp_path):
    model = ww.Model(TwoReadings(), frames=5, size=32, mean=0, std=1, layers=["still", "moving"])
    row = ww.probe(model, "specialisation", samples=768, out=tmp_path).specialisation.iloc[0]
    assert (row["outcome"], row["shape_pathway"]) == ("split", "still")
    assert "still of TwoReadings is the better at shape" in (tmp_path / "report.html").read_text()
    shuffled = ww.probe(model, "specialisation", samples=768, shuffle=True)
    assert shuffled.specialisation["outcome"][0] == "no split"
    np.testing.assert_allclose(shuffled.probe["accuracy"], 1 / 8, atol=0.04)


def test_one_pathway_is_refused():
    with pytest.raises(ww.InputError, match="untrained-1p has only one"):
        ww.probe("untrained-1p", "specialisation")
