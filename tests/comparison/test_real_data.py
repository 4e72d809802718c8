"""Against figures that were worked out without this package."""

import numpy as np
import pytest

import whatwhere as ww

RESNET = "timm:resnet18.a1_in1k"


def best_layers(result):
    return (
        result.scores.groupby(["model", "area", "layer"])["score"]
        .mean()
        .groupby(["model", "area"])
        .max()
    )


def test_mouse_scenes(data):
    areas = ["VISl", "VISam"]
    models = [data / "published/cpc_p2.pth.tar", RESNET, "pixels"]
    result = ww.compare(models, data / "mouse-scenes", areas=areas)
    best = best_layers(result)
    np.testing.assert_allclose(best["pixels"][areas], [0.072, 0.031], atol=0.002)
    np.testing.assert_allclose(best["cpc_p2"][areas], [0.143, 0.096], atol=0.002)
    np.testing.assert_allclose(best[RESNET][areas], [0.133, 0.109], atol=0.02)
    assert result.summary["ceiling"].isna().all()


def test_human_92(data):
    result = ww.compare("pixels", data / "human-92")
    np.testing.assert_allclose(
        best_layers(result)["pixels"][["EVC", "IT"]], [0.089, 0.071], atol=0.002
    )
    assert set(result.summary["ceiling_kind"]) == {"between subjects"}


def test_mouse_areas(data, tmp_path):
    result = ww.areas(data / "mouse-areas", out=tmp_path)
    score = result.similarity.set_index(["area_a", "area_b"])["score"]
    areas = result.summary.set_index("area")
    assert score["VISl", "VISam"] == pytest.approx(0.4656, abs=1e-4)
    assert score["VISpm", "VISl"] == pytest.approx(0.3505, abs=1e-4)
    ceiling = areas.loc["VISl", "ceiling"]
    assert areas.loc["VISl", "v_score"] == pytest.approx(ceiling / (ceiling + 0.4656), abs=1e-4)
    assert areas["ceiling"].idxmin() == "CA1"


def test_mouse_movie_leaves_its_tests_empty(data):
    result = ww.compare(["pixels", "gabor"], data / "mouse-movie")
    assert result.summary["score"].notna().all()
    assert all(
        t[["low", "p"]].isna().all(axis=None)
        for t in (result.summary, result.contrasts, result.interactions)
    )
    assert "too few to test" in result.finding


def test_monkey_v4(data):
    v4 = ww.load_dataset(data / "monkey-v4")
    first = [stimulus.name for stimulus in v4.stimuli[:200]]
    row = ww.compare("pixels", v4.select(stimuli=first)).summary.iloc[0]
    assert 0 < row["low"] < row["score"] < row["high"] < row["ceiling"]
