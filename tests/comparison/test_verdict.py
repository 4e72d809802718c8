"""What a comparison's report says, of scores whose differences are reliable from 0.02."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.comparisons import comparison
from whatwhere.comparison.reporting.standings import Standings
from whatwhere.comparison.reporting.statements import by_area
from whatwhere.comparison.reporting.text import methods
from whatwhere.results.notes import split_notes

AREAS = ["V1", "IT"]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"a": [0.2, 0.1], "b": [0.1, 0.2]}, "a wins in V1, b in IT."),
        ({"a": [0.2, 0.11], "b": [0.1, 0.1]}, "a wins in V1; no clear winner in IT."),
        ({"a": [0.2, 0.2], "b": [0.19, 0.19], "c": [0, 0]}, "No clear winner in V1 or IT."),
        # A reliable lead is no win if the leader is itself at chance.
        ({"a": [0.2, 0.0], "b": [0.1, -0.1]}, "a wins in V1; no clear winner in IT."),
        ({"a": [0.0, 0.0], "b": [-0.1, 0.0]}, "No model scores above chance in V1 or IT."),
        ({"a": [0.2, 0.0]}, "a scores above chance in V1."),
        (
            {"a": [0.2, 0.2], "untrained:a": [0.1, 0.1]},
            "a wins in V1 and IT; training helped in both areas.",
        ),
        (
            {"a": [0.1, 0.1], "untrained:a": [0.1, 0.1]},
            "No clear winner in V1 or IT; training did not reliably help.",
        ),
        (
            {"a": [0.1, 0.2], "untrained:a": [0.2, 0.1]},
            "untrained:a wins in V1, a in IT; training helped in 1 and hurt in 1 of 2 tests.",
        ),
        (
            {
                "a": [0.1, 0.2],
                "b": [0.1, 0.2],
                "untrained:a": [0.1, 0.1],
                "untrained:b": [0.1, 0.2],
            },
            "No clear winner in V1 or IT; training helped a in IT.",
        ),
        (
            {
                "a": [0.2, 0.2],
                "b": [0.2, 0.2],
                "untrained:a": [0.1, 0.2],
                "untrained:b": [0.2, 0.1],
            },
            "No clear winner in V1 or IT; training helped in 2 of 4 tests.",
        ),
    ],
)
def test_the_verdict(scores, expected):
    assert comparison(scores, AREAS).finding == expected


def test_with_a_reference_no_winner_is_named_over_models_it_was_not_tested_against():
    result = comparison({"a": [0.3, 0.1], "b": [0.2, 0.1], "c": [0.1, 0.1]}, AREAS, reference="c")
    assert result.finding == "2 of 2 models beat c in V1."
    assert by_area(Standings(result))["against the reference"][0] == "2 ahead"


@pytest.mark.parametrize("seed", range(12))
def test_the_verdict_is_one_line_and_names_only_winners(seed):
    rng = np.random.default_rng(seed)
    areas = [f"area-{index}" for index in range(rng.integers(1, 12))]
    names = [f"timm:<{index}>{'x' * rng.integers(60)}" for index in range(rng.integers(2, 5))]
    values = rng.uniform(0.1, 0.2, (len(names), len(areas)))
    finding = comparison(dict(zip(names, values, strict=True)), areas).finding
    assert len(finding) <= 100
    second, first = np.sort(values, axis=0)[-2:]
    winners = set(values.argmax(axis=0)[first - second > 0.0196])
    named = {index for index in range(len(names)) if f"<{index}>" in finding}
    assert named in (winners, set())
    assert finding.startswith("No clear winner") == (not winners)


def test_only_notes_that_bear_on_the_answer_are_highlighted():
    loud = [
        "b failed: out of memory.",
        "m1 has 12 stimuli, and intervals and contrasts need 20: they are left empty.",
        "m2 V1 is left out: RSA needs 3 units that vary.",
    ]
    quiet = [
        "There is no test of the interaction: it needs a dorsal and a ventral area.",
        "An interaction is left empty where the two scores in a stream are not clearly above zero.",
        "m1 V1: 2 constant or missing units are left out.",
    ]
    result = comparison({"a": [0.2, 0.2]}, AREAS)
    record = {**result.record, "notes": quiet + loud, "failed": {"b": "out of memory."}}
    result = replace(result, record=record)
    assert split_notes(result) == (loud, quiet)
    assert result.finding.endswith("; 1 model failed.")


@pytest.mark.parametrize(
    ("ties", "metric", "is_advised"),
    [(0.5, "tau-b", True), (0.5, "tau-a", False), (0, "tau-b", False)],
)
def test_tau_a_is_advised_for_a_model_with_ties(ties, metric, is_advised):
    models = {"animacy": {"role": "matrix", "ties": ties}}
    result = comparison(
        {"a": [0.2, 0.2], "animacy": [0.3, 0.3]}, AREAS, models=models, metric=metric
    )
    assert ("τ-a is to be preferred" in " ".join(split_notes(result)[0])) == is_advised
    assert ("τ-a is to be preferred" in methods(result).text) == is_advised


def test_the_methods_describe_a_run_once_however_many_snapshots_it_has():
    models = {f"s{n}": {"provenance": f"file {n}.", "run": "cpc", "step": n} for n in range(12)}
    result = comparison({name: [0.1, 0.1] for name in models}, AREAS, models=models)
    text = methods(result).text
    assert "s0 to s11 (12 snapshots of cpc, the last being file 11.)" in text
    assert "file 5." not in text


def test_the_methods_name_every_checkpoint_and_the_seeds():
    members = {"b-0": {"provenance": "run 0, step 9"}, "b-1": {"provenance": "run 1, step 9"}}
    models = {"a": {"provenance": "hub/a, revision abc123, timm 1.1"}, "b": {"members": members}}
    result = comparison(
        {"a": [0.2, 0.2], "b": [0.1, 0.1]}, AREAS, models=models, seeds={"b": [0, 0]}
    )
    text = methods(result).text
    for words in (
        "hub/a, revision abc123, timm 1.1",
        "run 0, step 9",
        "run 1, step 9",
        "random factor",
    ):
        assert words in text
