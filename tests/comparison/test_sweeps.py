"""Named models, groups of seeds, controls and sweeps."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import whatwhere as ww
from tests.helpers import images, raw, responses_to, small_cnn
from tests.support import seeds
from whatwhere.comparison import contrasts
from whatwhere.comparison.reporting.text import methods
from whatwhere.models.lineup import line_up
from whatwhere.models.spec import ModelSpec, model_specs
from whatwhere.stats import inference

NETS = """
from pathlib import Path
from torch import nn
import whatwhere as ww

def good():
    with Path("calls").open("a") as file:
        file.write("+")
    return ww.Model(nn.Conv2d(3, 4, 3), size=8, name="mine")

def bad():
    raise RuntimeError("out of luck")
"""


@pytest.fixture(scope="module")
def data():
    stimuli = images(40)
    responses = responses_to(stimuli, 20)
    return ww.Dataset.from_arrays(stimuli, responses, areas=np.repeat(["VISl", "VISam"], 10))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text(NETS)


def fake_runs(*names):
    for name in names:
        Path(name, "snapshots").mkdir(parents=True)
        for step in (0, 10):
            Path(name, f"snapshots/step-{step:06}.safetensors").touch()


def test_patterns_name_models_groups_and_steps():
    fake_runs("runs/cpc-10", "runs/cpc-2", "runs/lr=0.1")

    def rows(*models):
        return [(spec.row, spec.name) for spec in model_specs(models)]

    assert rows("cpc=runs/cpc-*") == [("cpc", "cpc-2"), ("cpc", "cpc-10")]
    assert rows("cpc=runs/cpc-2", "cpc=runs/cpc-10") == rows("cpc=runs/cpc-*")
    assert rows("runs/lr=0.1", "fast=runs/lr=0.1") == [("lr=0.1", "lr=0.1"), ("fast", "fast")]
    # The snapshots of one run are not seeds of each other.
    assert [row for row, _ in rows("a=runs/cpc-2/snapshots/*")] == [
        "a/step-000000",
        "a/step-000010",
    ]
    assert rows("a=runs/cpc-*/snapshots/*")[:2] == [
        ("a/step-000000", "cpc-2/step-000000"),
        ("a/step-000000", "cpc-10/step-000000"),
    ]
    assert [spec.seed for spec in model_specs({"u": ["untrained-2p"] * 3}, seed=4)] == [4, 5, 6]


def test_a_group_gets_as_many_twins_and_a_runs_snapshots_one():
    fake_runs("cpc-0", "cpc-1", "run")
    scored = line_up(["cpc=cpc-*", "run/snapshots/*", "gabor"], seed=3, controls=True).scored
    twins = [(spec.row, spec.seed) for spec in scored if spec.role == "twin"]
    assert twins == [("untrained:cpc", 3), ("untrained:cpc", 4), ("untrained:run", 3)]
    assert [spec.twin for spec in scored if spec.run] == ["untrained:run"] * 2
    assert [spec.name for spec in scored if spec.role == "baseline"] == ["gabor", "pixels"]
    listed = line_up(["run", "untrained:./run"], seed=0, controls=True).scored
    assert [spec.role for spec in listed] == ["network", "twin", "baseline", "baseline"]


def test_networks_in_memory_get_twins_and_names_of_their_own(data):
    networks = [raw(small_cnn(seed)) for seed in (0, 1)]
    result = ww.compare(networks, data, controls=True, reference="pixels", out="out")
    first, first_twin, second, *_ = result.record["models"]
    assert first.startswith("Sequential@")
    assert first != second
    assert result.record["models"][first_twin]["twin_of"] == first
    assert set(result.contrasts["model_b"]) == {"pixels"}
    score = result.summary.set_index(["model", "area"])["score"]
    assert len(result.twins) == 4
    for row in result.twins.itertuples():
        assert row.difference == pytest.approx(
            score[row.model, row.area] - score[row.twin, row.area]
        )
    layers = result.layers
    assert ((layers["low"] < layers["score"]) & (layers["score"] < layers["high"])).all()
    pd.testing.assert_frame_equal(ww.load_result("out").twins, result.twins)


def test_a_listing_of_paths_is_a_group_and_its_twins_are_as_many_seeds():
    fake_runs("runs/cpc-10", "runs/cpc-2", "runs/cpc-3")
    specs = model_specs({"cpc": Path("runs").glob("cpc-*"), "start": "untrained:runs/*"}, seed=4)
    assert [spec.name for spec in specs[:3]] == ["cpc-2", "cpc-3", "cpc-10"]
    assert [(spec.row, spec.seed) for spec in specs[3:]] == [("start", n) for n in (4, 5, 6)]


def test_a_reference_that_the_models_lack_joins_them():
    fake_runs("run")
    lineup = line_up("run/snapshots/*", seed=0, reference="untrained:run")
    assert lineup.reference == "untrained:run"
    assert [spec.role for spec in lineup.scored] == ["network", "network", "twin"]
    with pytest.raises(ww.InputError, match="must be one of the models: pixels"):
        line_up("pixels", seed=0, given="gabor", reference="gabor")


def test_a_group_whose_members_share_no_layer_has_a_report(data):
    rng = np.random.default_rng(0)
    members = [ww.Features({layer: rng.normal(size=(40, 5))}) for layer in "ab"]
    result = ww.compare({"mixed": members}, data)
    assert result.plot().axes[0].get_yticklabels()[0].get_text() == "mixed"
    assert result.summary["n_seeds"].tolist() == [2, 2]


def test_the_controls_are_read_whole_whatever_the_readout(data):
    features = ww.Features({"all": np.random.default_rng(0).normal(size=(40, 5))})
    result = ww.compare(features, data, controls=True, readout="pooled")
    scores = result.summary.query("model == 'pixels'")["score"]
    assert scores.tolist() == ww.compare("pixels", data).summary["score"].tolist()
    assert "but pixels and gabor whole" in methods(result).text


def test_a_given_model_gets_no_rows(data):
    result = ww.compare({"net": raw(small_cnn())}, data, controls=True, given=["gabor"])
    assert list(result.record["models"]) == ["net", "untrained:net", "pixels"]
    assert result.record["settings"]["given"] == list(result.record["given"]) == ["gabor"]


def test_a_failure_is_named_and_the_others_are_kept(data):
    Path("broken.safetensors").write_text("no weights")
    result = ww.compare(["nets.py:good", "nets.py:bad", "broken.safetensors", "pixels"], data)
    assert list(result.record["models"]) == ["mine", "pixels"]
    assert list(result.record["failed"]) == ["nets:bad", "broken"]
    assert result.notes[0] == "nets:bad failed, and is left out: RuntimeError: out of luck."
    assert Path("calls").read_text() == "+"
    with pytest.raises(RuntimeError, match="out of luck"):
        ww.compare("nets.py:bad", data, controls=True)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("gaborr", {}),
        ("nets.py:god", {}),
        ("timm:resnet18.typo", {}),
        ("untrained:torchvision:resnet19", {}),
        ("runs/*", {}),
        ("gabor", {"reference": "gaborr"}),
    ],
)
def test_a_misspelt_name_stops_a_sweep_before_it_starts(model, options, data, cache):
    with pytest.raises(ww.InputError):
        ww.compare(["pixels", model], data, **options)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_one_more_snapshot_loads_that_snapshot_only(data, monkeypatch):
    ww.train("cpc", out="run", preset="tiny", steps=1, snapshot_every=1)
    start, trained = sorted(Path("run/snapshots").iterdir())
    before = ww.compare("run/snapshots/*", data)
    # The second snapshot borrows the first one's layers; in memory it is traced for itself.
    traced = ww.compare(ww.load_model(trained), data)
    assert traced.summary["score"].tolist() == before.summary["score"].tolist()[2:]
    assert [model["step"] for model in before.record["models"].values()] == [0, 1]

    loaded = []
    load = ModelSpec.load
    monkeypatch.setattr(ModelSpec, "load", lambda spec: loaded.append(spec.name) or load(spec))
    shutil.copy(trained, trained.with_stem("step-000002"))
    after = ww.compare("run/snapshots/*", data)
    assert loaded == ["step-000002"]
    pd.testing.assert_frame_equal(after.summary[:4], before.summary)

    shutil.copy(start, trained)
    scores = ww.compare("run/snapshots/*", data).summary["score"].tolist()
    assert scores[2:4] == scores[:2] != scores[4:]


def test_many_models_are_tested_against_the_leader_no_more_leniently(monkeypatch):
    rng = np.random.default_rng(0)
    data, causes = seeds.brain(rng, 1)
    models = {f"m{number}": seeds.one_seed(rng, causes, 0.6, 0.3) for number in range(5)}
    all_pairs = ww.compare(models, data).contrasts.set_index(["model_a", "model_b"])["p_adjusted"]
    monkeypatch.setattr(contrasts, "MAX_FOR_ALL_PAIRS", 4)
    result = ww.compare(models, data)
    leader = result.summary.loc[result.summary["score"].idxmax(), "model"]
    assert result.contrasts["model_b"].tolist() == [leader] * 4
    for row in result.contrasts.itertuples():
        assert row.p_adjusted >= all_pairs[tuple(sorted([row.model_a, leader]))] - 1e-12


@pytest.mark.parametrize("method", ["rsa", "encoding"])
def test_a_group_is_the_mean_of_its_seeds_and_copies_count_once(method):
    rng = np.random.default_rng(0)
    data, causes = seeds.brain(rng, 1)
    a, b = (seeds.one_seed(rng, causes, 0.6, 0.5) for _ in range(2))
    result = ww.compare({"group": [a, b], "a": a, "copies": [a, a]}, data, method=method)
    summary = result.summary.set_index("model")
    assert summary["n_seeds"].tolist() == [2, 1, 1]
    assert result.seeds["member"].tolist()[:2] == ["group/1", "group/2"]
    assert summary.loc["group", "score"] == pytest.approx(result.seeds["score"][:2].mean())
    columns = ["score", "low", "high", "p"]
    np.testing.assert_array_equal(*summary.loc[["copies", "a"], columns].to_numpy())


def test_without_other_noise_the_test_between_groups_is_welchs():
    def group(name, scores):
        members = [inference.Estimate(score, np.zeros((2, 40)), np.empty(0)) for score in scores]
        return {"subject": inference.mean_of_seeds(name, members)}

    a = [0.1, 0.3, 0.25]
    b = [0.05, 0.02, 0.11, 0.07]
    test = inference.contrast(group("a", a), group("b", b), inference.Sampling(50))
    welch = stats.ttest_ind(a, b, equal_var=False)
    assert (test.p, test.low, test.high) == pytest.approx(
        (welch.pvalue, *welch.confidence_interval())
    )
    # Two scores of one group are paired by member.
    paired = inference.contrast(group("a", a), group("a", b[:3]), inference.Sampling(50))
    assert paired.p == pytest.approx(stats.ttest_rel(a, b[:3]).pvalue)


def test_two_groups_of_one_recipe_seldom_differ_though_their_members_do():
    def false_positives(n_seeds):
        table = seeds.contrasts(n_seeds, spread=0.6, n_datasets=2, lead=1.0)
        return (table["p"] <= 0.05).mean()

    assert false_positives(1) > 0.3
    assert false_positives(3) < 0.1


def test_one_networks_late_layers_are_scored_beyond_its_early_ones():
    network = ww.Model(small_cnn(), size=16)
    data = ww.Dataset.from_arrays(images(30), responses_to(images(30)))
    early, *_, late = ww.layers(network)["layer"]
    layers = {"early": [early], "late": [late]}
    result = ww.compare({"late": network}, data, given={"early": network}, layers=layers)
    assert result.summary[["model", "layer"]].to_numpy().tolist() == [["late", late]]
    assert result.record["given"]["early"]["layers"] == [early]
