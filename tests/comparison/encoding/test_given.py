import numpy as np
import pandas as pd
import pytest

import whatwhere as ww
from tests.support.joint_oracle import blank_dataset, held_out_r2, named
from tests.support.joint_simulations import Design, given_run, simulate
from whatwhere.comparison.encoding import joint
from whatwhere.comparison.encoding.targets import split_stimuli

N = 240


@pytest.fixture
def causes():
    return np.random.default_rng(0).normal(size=(3, N, 4))


def driven_by(*causes, n_units=8):
    rng = np.random.default_rng(1)
    stacked = np.hstack(causes)
    signal = stacked @ rng.normal(size=(stacked.shape[1], n_units)) / 2
    return signal + rng.normal(size=signal.shape)


def added(models, given, data, **options):
    return ww.compare(named(models), data, given=named(given), method="encoding", **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_given", [1, 2])
def test_it_is_himalayas_joint_r2_less_that_of_the_given(causes, n_given):
    responses = driven_by(*causes)
    data = blank_dataset(responses)
    *given, new = (cause + 0.3 * causes[0] for cause in causes[: n_given + 1])
    result = added({"new": new}, dict(zip("ab", given, strict=False)), data)
    expected = held_out_r2([*given, new], responses, data) - held_out_r2(given, responses, data)
    np.testing.assert_allclose(result.units["r2"], expected, atol=2e-3)
    (row,) = result.summary.itertuples()
    assert row.score == pytest.approx(expected.mean(), abs=1e-3)
    assert 0 < row.low < row.score
    assert row.p < 0.01


def test_a_copy_adds_nothing_though_it_predicts_well(causes):
    known, noise, _ = causes
    data = blank_dataset(driven_by(known))
    copies = {"exact": 1000 * known[:, ::-1] + 3, "noisy": known + 0.5 * noise}
    assert (ww.compare(named(copies), data, method="encoding").summary["p"] < 0.01).all()
    summary = added(copies, {"known": known}, data).summary.set_index("model")
    assert summary.loc["exact", ["score", "p"]].tolist() == [0, 1]
    assert abs(summary.loc["noisy", "score"]) < 0.02
    assert summary.loc["noisy", "p"] > 0.05


def test_each_area_has_its_layers_and_the_test_responses_choose_none(causes, monkeypatch):
    monkeypatch.setattr(joint, "_UNITS_AT_ONCE", 5)
    first, second, third = causes
    responses = np.hstack([driven_by(2 * first, second), driven_by(2 * second, third)])
    areas = ["A"] * 8 + ["B"] * 8
    layers = {"first": first, "second": second, "third": third, "dead": np.ones((N, 2))}

    def run():
        given = ww.Features({"first": first, "second": second}, name="given")
        data = blank_dataset(responses, areas=areas)
        return ww.compare(ww.Features(layers), data, given=[given], method="encoding")

    before = run()
    assert before.given["layer"].tolist() == ["first", "second"]
    assert before.summary["layer"].tolist() == ["second", "third"]
    assert (before.summary["p"] < 0.05).all()
    assert any("dead left out" in note for note in before.notes)
    _, test = split_stimuli(blank_dataset(responses), 0)["subject"]
    responses[test] = np.tile(third[test], 4)
    chosen = ["unit", "layer", "penalty"]
    pd.testing.assert_frame_equal(run().units[chosen], before.units[chosen])


def test_another_given_model_is_not_answered_from_the_cache(causes):
    first, second, _ = causes
    data = blank_dataset(driven_by(first))
    scores = [added({"m": first}, {"g": g}, data).summary["score"].item() for g in (second, first)]
    assert scores[0] > 0.3
    assert scores[1] == 0


def test_the_streams_are_compared_and_the_report_says_how(causes):
    known, of_a, of_b = causes
    responses = np.hstack([driven_by(known, 2 * of_a), driven_by(known, 2 * of_b)])
    streams = {"V": "ventral", "D": "dorsal"}
    data = blank_dataset(responses, areas=["V"] * 8 + ["D"] * 8, streams=streams)
    result = added({"a": of_a, "b": of_b}, {"known": known}, data)
    (row,) = result.interactions.itertuples()
    assert row.difference < -1
    assert row.p < 0.01
    assert "banded ridge" in result.report_module().methods(result).text


def test_false_positives_and_power():
    rates = simulate(given_run, Design(), n_runs=10)
    assert np.mean([rates[test][0] for test in ("noisy copy", "close copy", "useless")]) <= 0.07
    assert rates["planted"][0] >= 0.8
