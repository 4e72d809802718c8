import numpy as np
import pandas as pd
import pytest

import whatwhere as ww
from tests.support.joint_oracle import blank_dataset, held_out_r2, named
from tests.support.joint_simulations import Design, Experiment, partition_run, simulate
from whatwhere.comparison.encoding.targets import split_stimuli
from whatwhere.comparison.partition.parts import signs_of_fits, subsets


def planted(n, variances, n_units=12):
    """Sets of causes, and units to which each gives its variance. Noise has the rest of 1."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(len(variances), n, 3))
    responses = np.sqrt(1 - sum(variances)) * rng.normal(size=(n, n_units))
    for cause, variance in zip(causes, variances, strict=True):
        tuning = rng.normal(size=(3, n_units))
        responses += np.sqrt(variance) * cause @ (tuning / np.linalg.norm(tuning, axis=0))
    return causes, responses


@pytest.mark.filterwarnings("ignore")
def test_the_parts_are_those_of_himalayas_fits():
    (of_a, of_b, common), responses = planted(240, [0.3, 0.1, 0.2])
    a = np.hstack([of_a, common])
    b = 50 * np.hstack([of_b, common + 0.3 * of_b])
    data = blank_dataset(responses)
    result = ww.partition(named({"a": a, "b": b}), data)
    alone_a, alone_b, joint = (held_out_r2(bands, responses, data) for bands in ([a], [b], [a, b]))
    expected = np.array([joint - alone_b, joint - alone_a, alone_a + alone_b - joint])
    assert list(result.partition) == ["area", "part", "score", "low", "high", "p"]
    assert result.partition["part"].tolist() == ["unique to a", "unique to b", "shared"]
    np.testing.assert_allclose(result.units["score"], expected.ravel(), atol=2e-3)
    np.testing.assert_allclose(result.partition["score"], expected.mean(axis=1), atol=1e-3)

    alone = ww.compare(named({"a": a, "b": b}), data, method="encoding").summary
    np.testing.assert_allclose(result.fits["score"][:2], alone["score"], atol=1e-4)
    adds = ww.compare(named({"a": a}), data, given=named({"b": b}), method="encoding").summary
    columns = ["score", "low", "high", "p"]
    np.testing.assert_allclose(result.partition[columns][:1], adds[columns], atol=1e-4)


def test_three_models_recover_the_planted_parts():
    (of_a, of_c, of_a_and_b, of_all), responses = planted(3000, [0.1, 0.2, 0.25, 0.15])
    models = {
        "a": np.hstack([of_a, of_a_and_b, of_all]),
        "b": np.hstack([of_a_and_b, of_all]),
        "c": np.hstack([of_c, of_all]),
    }
    result = ww.partition(named(models), blank_dataset(responses))
    truth = {
        "unique to a": 0.1,
        "unique to b": 0,
        "unique to c": 0.2,
        "shared by a and b": 0.25,
        "shared by a and c": 0,
        "shared by b and c": 0,
        "shared": 0.15,
    }
    table = result.partition
    assert dict(zip(table["part"], table["score"], strict=True)) == pytest.approx(truth, abs=0.03)
    assert (table["p"] < 0.01).tolist() == [value > 0 for value in truth.values()]
    assert result.finding == "Unique parts: a in all; c in all."
    assert table["score"].sum() == pytest.approx(result.fits["score"].iloc[-1], abs=1e-5)


@pytest.mark.parametrize("n_models", [2, 3])
def test_the_signs_count_the_elements_of_sets(n_models):
    holds = np.random.default_rng(0).random((n_models, 200)) < 0.5
    for part in subsets(tuple(range(n_models))):
        exactly = (np.isin(range(n_models), part) == holds.T).all(axis=1).sum()
        signs = signs_of_fits(part, n_models).items()
        assert sum(sign * holds[list(fit)].any(axis=0).sum() for fit, sign in signs) == exactly


def test_a_wide_useless_model_does_not_lower_the_joint_fit():
    (useful,), responses = planted(200, [0.5], n_units=30)
    useless = np.random.default_rng(1).normal(size=(200, 2000))
    data = blank_dataset(responses)
    alone, _, joint = ww.partition(named({"a": useful, "b": useless}), data).fits["score"]
    together = named({"both": np.hstack([useful, useless])})
    one_penalty = ww.compare(together, data, method="encoding").summary["score"].item()
    assert one_penalty + 0.2 < alone < joint + 0.01


def test_a_suppressor_gives_a_negative_shared_part():
    (signal, nuisance), responses = planted(400, [0.8, 0])
    result = ww.partition(named({"a": signal + nuisance, "b": nuisance}), blank_dataset(responses))
    assert result.partition["high"][2] < -0.2
    assert result.partition["p"][2] > 0.5


def test_the_test_responses_choose_no_layer():
    (first, second, other), responses = planted(200, [0.4, 0, 0.2])
    _, test = split_stimuli(blank_dataset(responses), 0)["subject"]
    responses[test] = 30 * np.tile(second[test], 4)
    models = [ww.Features({"second": second, "first": first}, name="a"), *named({"b": other})]
    assert ww.partition(models, blank_dataset(responses)).layers["layer"][0] == "first"


def test_labels_and_matrices_are_models(tmp_path):
    rng = np.random.default_rng(0)
    kind = rng.permutation(np.arange(200) % 3)
    size = rng.normal(size=200)
    labels = pd.DataFrame({"stimulus": range(200), "kind": np.array(["cat", "dog", "car"])[kind]})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    responses = rng.normal(size=(3, 10))[kind] + np.outer(size, rng.normal(size=10))
    data = blank_dataset(responses + rng.normal(size=responses.shape))
    matrix = ww.RDM(np.abs(size - size[:, None]), ids=[str(index) for index in range(200)])
    result = ww.partition({"kind": f"{tmp_path}/labels.csv:kind", "size": matrix}, data)
    assert (result.partition["p"] < 0.01).tolist() == [True, True, False]


def test_drift_withholds_every_test():
    rng = np.random.default_rng(0)
    kinds = np.eye(4)[np.arange(200) // 50]
    walk = np.cumsum(rng.normal(size=(400, 30)), axis=0) / 5
    responses = (walk + rng.normal(size=walk.shape)).reshape(2, 200, 30)
    models = named({"kinds": kinds, "noise": rng.normal(size=(200, 4))})
    data = blank_dataset(responses)
    result = ww.partition(models, data)
    assert result.partition[["low", "high", "p"]].isna().all(axis=None)
    assert "drift" in result.finding
    assert (
        ww.compare(models[0], data, given=models[1:], method="encoding").summary["p"].isna().all()
    )


def test_a_saved_partition_reopens_with_its_report(tmp_path):
    run = Experiment(Design(200, n_subjects=3), seed=0)
    of_a, of_b = run.causes(), run.causes()
    areas = {"V1": run.area(of_a), "IT": run.area(of_a, of_b)}
    result = run.run(ww.partition, {"a": of_a, "=b": of_b}, areas, out=tmp_path)
    reopened = ww.load_result(tmp_path)
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(reopened.tables[name], table, check_dtype=False)
    assert "a explains a unique part in V1 and IT (" in reopened.finding
    assert "=b explains a unique part in IT (" in reopened.finding
    assert "banded ridge" in (tmp_path / "report.html").read_text()
    assert [ax.get_title() for ax in reopened.plot(areas="IT").axes] == ["IT"]


@pytest.mark.parametrize("n_models", [1, 4])
def test_other_numbers_of_models_are_refused(n_models):
    causes, responses = planted(100, [0.1] * n_models)
    with pytest.raises(ww.InputError, match="two or three models"):
        ww.partition(named(dict(zip("abcd", causes, strict=False))), blank_dataset(responses))


@pytest.mark.parametrize("design", [Design(), Design(1000, autocorrelation=0.8)], ids=str)
def test_false_positives_and_power(design):
    rates = {test: found for test, (found, _) in simulate(partition_run, design, 7).items()}
    planted_rates = [rates.pop("planted unique"), rates.pop("planted shared")]
    assert min(planted_rates) >= 0.8
    assert np.mean(list(rates.values())) <= 0.05
