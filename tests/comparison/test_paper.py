import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from torchvision.models import resnet50

import whatwhere as ww
from tests.helpers import images, numbered_frames, raw, responses_to
from whatwhere.comparison.rsa.paper import PaperRSA
from whatwhere.comparison.streams import runs
from whatwhere.comparison.streams.dorsal_units import held_out_predictor
from whatwhere.models.networks.pathways import Architecture, untrained


def tiny():
    return untrained(Architecture(depth=2, width=32, size=8), 0).as_model("tiny")


def test_a_block_scores_the_mean_of_its_convolutions():
    stimuli = images(24)
    dataset = ww.Dataset.from_arrays(stimuli, responses_to(stimuli, n_repeats=1))
    single = ww.compare(tiny(), dataset, layers=["convs", "stem"]).scores.set_index("layer")[
        "score"
    ]
    result = ww.compare(tiny(), dataset, protocol="paper")
    blocks = result.scores.set_index("layer")["score"]
    assert blocks["stem"] == pytest.approx(single[["stem.conv", "stem"]].mean(), abs=1e-6)
    assert blocks["path2.block1"] == pytest.approx(
        single.filter(like="path2.block1.conv").mean(), abs=1e-6
    )
    assert result.summary["score"].item() == blocks.max()
    assert result.finding.startswith("By the paper's protocol")


def test_the_papers_ceiling_rewards_noise_and_ours_does_not(tmp_path):
    made = ww.simulate(size=8, n_stimuli=40, n_subjects=1, noise=4.0)
    paper, ours = (
        ww.compare(made.causes["dorsal"], made.dataset, areas="VISam", protocol=p, out=tmp_path / p)
        for p in ("paper", "default")
    )
    assert paper.summary["normalized"].item() > 1.2 > ours.summary["normalized"].item() > 0.85
    assert "chosen on the data" in (tmp_path / "paper/report.html").read_text()


def test_image_models_see_the_first_frame_z_scored():
    clip = numbered_frames(6, 8)[None] * images(1)[0].clip(1, 9)[None]
    seen = ww.extract(PaperRSA().adapt(raw()), clip[:, 2:])["output"]
    np.testing.assert_allclose(
        seen[0].transpose(1, 2, 0), stats.zscore(clip[0, 2] * 1.0, None, 1), atol=1e-5
    )


def test_the_second_papers_ratios_and_t_tests():
    made = ww.simulate("human", size=8, n_stimuli=100, n_units=10)
    result = ww.compare(
        list(made.causes.values()),
        made.dataset,
        method="encoding",
        protocol="paper",
        areas="parietal",
    )
    units = result.units.assign(ratio=result.units["r2"] / result.units["ceiling"])
    ratios = units.groupby(["subject", "model"])["ratio"].mean().unstack()
    assert result.summary["normalized"][1] == pytest.approx(ratios["dorsal causes"].mean())
    assert result.contrasts["p"].item() == pytest.approx(
        stats.ttest_rel(*ratios.T.to_numpy()).pvalue
    )


def test_layer_against_layer_matches_scipy():
    stimuli = images(15)
    table = ww.similarity(
        tiny(), ww.Dataset.from_arrays(stimuli, np.zeros((15, 1)))
    ).layers.set_index(["layer_a", "layer_b"])
    features = [
        values.reshape(15, -1)
        for values in ww.extract(tiny(), stimuli, layers=["stem", "path2.block2"]).values()
    ]
    pairs = [np.corrcoef(layer - layer.mean(0))[np.triu_indices(15, 1)] for layer in features]
    assert table.loc[("stem", "path2.block2"), "score"] == pytest.approx(
        stats.kendalltau(*pairs)[0], abs=1e-3
    )


@pytest.mark.parametrize("n_neurons", [5, 80])
def test_held_out_predictions_match_scikit_learn(n_neurons):
    rng = np.random.default_rng(0)
    neurons = rng.normal(size=(33, n_neurons))
    values = rng.normal(size=(33, 2))
    np.testing.assert_allclose(
        held_out_predictor(neurons) @ values,
        cross_val_predict(LinearRegression(), neurons, values, cv=10),
        atol=1e-8,
    )


def test_the_true_causes_are_dorsal_like_or_not():
    made = ww.simulate(size=8, n_subjects=1, n_units=20, noise=0.5)
    shares = ww.dorsal_units(list(made.causes.values()), made.dataset).summary.set_index("model")[
        "share"
    ]
    assert shares.to_dict() == {"dorsal causes": 1, "ventral causes": 0}


def test_seeds_that_split_and_scores_over_training():
    scores = {"a": [3, 1, 1, 4], "b": [3, 4, 1, 2], "c": [5, 4, 1, 2]}
    places = [(pathway, area) for pathway in ("path1", "path2") for area in "VD"]
    table = pd.DataFrame(
        [(m, *place, s) for m, row in scores.items() for place, s in zip(places, row, strict=True)],
        columns=["model", "pathway", "area", "score"],
    )
    seeds = runs.seeds_that_split(
        ww.Result({"pathways": table}, {"settings": {}}), "V", "D", {}
    ).tables["summary"]
    assert seeds["outcome"].tolist() == ["split", "dorsal", "ventral"]
    assert seeds.loc[0, ["v_score", "d_score"]].tolist() == [0.75, 0.8]
    table = pd.DataFrame(
        {"model": list("wxyz") * 2, "area": list("VVVVDDDD"), "score": [0, 3, 4, 8, 9, 6, 5, 1]}
    )
    snapshots = {name: ("run", step) for step, name in enumerate("wxyz")}
    training = runs.over_training(
        ww.Result({"summary": table}, {"settings": {}}), "V", "D", snapshots
    )
    assert training.tables["summary"]["correlation"].item() == pytest.approx(-1)


def test_the_simclr_loader_with_random_weights(cache):
    weights = {
        f"backbone.{n}": t for n, t in resnet50().state_dict().items() if not n.startswith("fc.")
    }
    (cache / "weights").mkdir()
    torch.save(
        {"state_dict": weights | {"projection_head.w": torch.ones(1)}},
        cache / "weights/simclr-resnet50.ckpt",
    )
    assert torch.equal(
        ww.load_model("simclr").module.conv1.weight, weights["backbone.conv1.weight"]
    )
