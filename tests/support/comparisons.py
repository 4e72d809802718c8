"""Comparisons made straight from a table of scores, to test what a report says of them."""

import itertools

import numpy as np
import pandas as pd
from scipy import stats

from whatwhere.comparison.result import Comparison
from whatwhere.results.record import base_record
from whatwhere.results.tables import table_of

ERROR = 0.01
"""The standard error of every score and every difference."""
N_LAYERS = 8
_SETTINGS = {
    "method": "rsa",
    "protocol": "default",
    "held_out": True,
    "readout": "full",
    "metric": "tau-b",
    "movie": False,
    "resample": "stimuli",
    "splits": 5,
    "resamples": 1000,
    "null_draws": 1000,
    "subsets": 1,
}


def comparison(scores, areas, *, models=None, seeds=None, ceiling=(0.3, 0.4), **settings):
    """`scores` lists each model's score in the `areas`. "untrained:a" is the twin of "a".

    `models` adds to their records, and `seeds` gives a group's offsets from its mean.
    """
    scores = pd.DataFrame(scores, index=areas)
    twin_of = {name: f"untrained:{name}" for name in scores if f"untrained:{name}" in scores}
    records = {}
    for name in scores:
        role = "twin" if name in twin_of.values() else "network"
        records[name] = {
            "role": "baseline" if name in ("pixels", "gabor") else role,
            "layers": [f"block{index}" for index in range(1 if name == "pixels" else N_LAYERS)],
            "input": None,
            "citation": "",
            **(models or {}).get(name, {}),
        }
    summary = _interval(scores.T.stack().rename_axis(["model", "area"]).reset_index(name="score"))
    summary = summary.assign(
        layer="block3",
        p=stats.norm.sf(summary["score"] / ERROR),
        ceiling=ceiling[0],
        ceiling_upper=ceiling[1],
        normalized=summary["score"] / ceiling[0],
        null_level=0.0,
        stream="",
        ceiling_kind="between subjects",
        n_subjects=5,
        n_seeds=[len((seeds or {}).get(name, [0])) for name in summary["model"]],
    )
    pairs = list(itertools.combinations(scores, 2))
    if "reference" in settings:
        pairs = [(name, settings["reference"]) for name in scores if name != settings["reference"]]
    layers = _layers(summary, records)
    tables = {
        "summary": summary,
        "scores": layers,
        "layers": layers,
        "contrasts": _differences(scores, pairs, "model_a", "model_b"),
        "interactions": table_of([], "a b", "difference p p_adjusted"),
        "pathways": table_of([], "model area metric", "score"),
        "subjects": summary.assign(subject="one"),
    }
    if twin_of:
        tables["twins"] = _differences(scores, list(twin_of.items()), "model", "twin")
    if seeds:
        members = [
            summary[summary["model"] == name].assign(member=f"{name}-{index}", offset=offset)
            for name, offsets in seeds.items()
            for index, offset in enumerate(offsets)
        ]
        tables["seeds"] = (
            pd.concat(members)
            .eval("score = score + offset")
            .filter(["model", "member", "area", "score"])
        )
    dataset = {"name": "made up", "simulated": False, "n_stimuli": 92, "citations": []}
    record = base_record(0, []) | {
        "settings": _SETTINGS | settings,
        "dataset": dataset | {"subjects": list("abcde")},
        "models": records,
    }
    return Comparison(tables, record, {f"matrix/brain/{areas[0]}": np.eye(4)})


def _interval(table, column="score"):
    return table.assign(low=table[column] - 2 * ERROR, high=table[column] + 2 * ERROR)


def _differences(scores, pairs, first, second):
    values = scores.to_dict()
    rows = [
        {"area": area, first: a, second: b, "difference": values[a][area] - values[b][area]}
        for area in scores.index
        for a, b in pairs
    ]
    table = _interval(table_of(rows, f"area {first} {second}", "difference"), "difference")
    p = 2 * stats.norm.sf(table["difference"].abs() / ERROR)
    return table.assign(p=p, p_adjusted=p)


def _layers(summary, records):
    rows = [
        (row.model, row.area, "main", layer, depth, row.score * np.cos((depth - 4) / 4))
        for row in summary.itertuples()
        for depth, layer in enumerate(records[row.model]["layers"], start=1)
    ]
    columns = ["model", "area", "pathway", "layer", "depth", "score"]
    return _interval(pd.DataFrame(rows, columns=columns))
