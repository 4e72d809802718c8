"""The tables of a comparison, from each model's evidence."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from whatwhere.comparison.scores import WHOLE, Method, ModelScores
from whatwhere.results.tables import table_of
from whatwhere.stats import inference
from whatwhere.stats.inference import Estimate, TestResult, benjamini_hochberg

_ESTIMATES = "score low high ceiling normalized p"


class Tables:
    def __init__(
        self, method: Method, models: Mapping[str, ModelScores], streams: Mapping[str, str]
    ) -> None:
        self._method, self._models, self._streams = method, models, streams
        self.notes: list[str] = []

    def all(self) -> dict[str, pd.DataFrame]:
        units = {"units": self._units()} if any(e.units for e in self._models.values()) else {}
        return {
            "summary": self._summary(),
            "scores": self._scores(),
            "contrasts": self._contrasts(),
            "interactions": self._interactions(),
            "pathways": self._pathways(),
            "subjects": self._subjects(),
        } | units

    def _limits(self, finding: TestResult) -> dict[str, float]:
        if self._method.dependence.drift:
            # An interval would lie around a score that the drift has moved.
            return {"low": np.nan, "high": np.nan, "p": finding.p}
        return {"low": finding.low, "high": finding.high, "p": finding.p}

    def _units(self) -> pd.DataFrame:
        parts = []
        for model, evidence in self._models.items():
            for area, facts in self._method.areas.items():
                for subject in facts.subjects:
                    layer = evidence.layers[
                        int(evidence.held_out[subject, area][WHOLE].chosen.argmax())
                    ]
                    names = {"model": model, "subject": subject, "area": area, "layer": layer}
                    parts.append(pd.DataFrame(names | evidence.units[subject, area]))
        columns = ["model", "subject", "area", "unit", "layer", "r", "r2", "ceiling", "penalty"]
        return pd.concat(parts, ignore_index=True)[columns]

    def _estimates(self, model: str, area: str, selection: str = WHOLE) -> dict[str, Estimate]:
        """For the subjects with enough stimuli for a held-out score; for all if none has."""
        held = self._models[model].held_out
        estimates = {
            s: held[s, area][selection].estimate for s in self._method.areas[area].subjects
        }
        return {s: e for s, e in estimates.items() if not np.isnan(e.score)} or estimates

    def _row(self, model: str, area: str, selection: str) -> dict[str, Any]:
        evidence, facts = self._models[model], self._method.areas[area]
        estimates = self._estimates(model, area, selection)
        finding = inference.against_chance(estimates, facts.sampling)
        finding = finding.within(*self._method.score_range)
        held = [evidence.held_out[subject, area][selection] for subject in estimates]
        share = np.mean([own.share for own in held], axis=0)
        layer = int(np.argmax(sum(own.chosen for own in held) + share / 2))
        with_ceiling = [subject for subject in estimates if subject in facts.ceilings]
        ceiling, score = (
            np.mean([(facts.ceilings[s], estimates[s].score) for s in with_ceiling], axis=0)
            if with_ceiling
            else (np.nan, np.nan)
        )
        null = inference.mean_of_subjects(estimates).null[1:]
        null = null[~np.isnan(null)]
        depth, length = evidence.depths()
        scored = not np.isnan(finding.value)
        return {
            "model": model,
            "area": area,
            "stream": self._streams.get(area, ""),
            "pathway": selection or (evidence.pathways[layer] if scored else ""),
            "layer": evidence.layers[layer] if scored else "",
            "metric": self._method.metric,
            "ceiling_kind": facts.ceiling_kind,
            "score": finding.value,
            **self._limits(finding),
            "ceiling": ceiling,
            "normalized": score / ceiling,
            "null_level": null.mean() if null.size else np.nan,
            "hierarchy_index": share @ (depth / length) if scored and len(depth) > 1 else np.nan,
            "n_subjects": len(estimates),
        }

    def _summary(self) -> pd.DataFrame:
        rows = [
            self._row(model, area, WHOLE) for model in self._models for area in self._method.areas
        ]
        table = table_of(
            rows, "model area pathway layer metric", f"{_ESTIMATES} null_level hierarchy_index"
        )
        return table.assign(
            **{c: [row[c] for row in rows] for c in ("stream", "ceiling_kind", "n_subjects")}
        )

    def _pathways(self) -> pd.DataFrame:
        rows = [
            self._row(model, area, pathway)
            for model, evidence in self._models.items()
            for area in self._method.areas
            for pathway in evidence.selections()
            if pathway != WHOLE
        ]
        return table_of(rows, "model area pathway layer metric", f"{_ESTIMATES} hierarchy_index")

    def _scores(self) -> pd.DataFrame:
        rows = [
            {
                "model": model,
                "subject": subject,
                "area": area,
                "pathway": pathway,
                "layer": layer,
                "metric": self._method.metric,
                "score": score,
                "depth": depth,
            }
            for model, evidence in self._models.items()
            for area, facts in self._method.areas.items()
            for subject in facts.subjects
            for layer, pathway, depth, score in zip(
                evidence.layers,
                evidence.pathways,
                evidence.depths()[0],
                evidence.overall[subject, area],
                strict=True,
            )
        ]
        return table_of(rows, "model subject area pathway layer metric", "score depth").astype(
            {"depth": int}
        )

    def _subjects(self) -> pd.DataFrame:
        rows = []
        for (model, evidence), (area, facts) in itertools.product(
            self._models.items(), self._method.areas.items()
        ):
            for subject in facts.subjects:
                held, ceiling = (
                    evidence.held_out[subject, area][WHOLE],
                    facts.ceilings.get(subject, np.nan),
                )
                score = held.estimate.score
                layer = (
                    ""
                    if np.isnan(score)
                    else evidence.layers[int(np.argmax(held.chosen + held.share / 2))]
                )
                rows.append(
                    {
                        "model": model,
                        "subject": subject,
                        "area": area,
                        "layer": layer,
                        "score": score,
                        "ceiling": ceiling,
                        "normalized": score / ceiling if ceiling > 0 else np.nan,
                    }
                )
        return table_of(rows, "model subject area layer", "score ceiling normalized")

    def _contrasts(self) -> pd.DataFrame:
        rows = []
        lowest, highest = self._method.score_range
        for area, facts in self._method.areas.items():
            for a, b in itertools.combinations(self._models, 2):
                finding = inference.contrast(
                    *self._paired(area, (a, WHOLE), (b, WHOLE)), facts.sampling
                ).within(lowest - highest, highest - lowest)
                rows.append(
                    {
                        "area": area,
                        "model_a": a,
                        "model_b": b,
                        "difference": finding.value,
                        **self._limits(finding),
                    }
                )
        return _adjusted(table_of(rows, "area model_a model_b", "difference low high p"))

    def _paired(
        self, area: str, a: tuple[str, str], b: tuple[str, str]
    ) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
        held, subjects = self._models[b[0]].held_out, self._estimates(a[0], area, a[1])
        return subjects, {subject: held[subject, area][b[1]].estimate for subject in subjects}

    def _linear(self, area: str, model: str, selection: str) -> dict[str, Estimate]:
        linear = self._models[model].linear
        return {s: linear[s, area][selection] for s in self._method.areas[area].subjects}

    def _interactions(self) -> pd.DataFrame:
        pairs = list(itertools.combinations([(model, WHOLE) for model in self._models], 2))
        for model, evidence in self._models.items():
            pairs += itertools.combinations(
                [(model, p) for p in evidence.selections() if p != WHOLE], 2
            )
        streams = [
            [a for a in self._method.areas if self._streams.get(a) == s]
            for s in ("dorsal", "ventral")
        ]
        if pairs and not all(streams):
            self.notes.append(
                "There is no test of the interaction: it needs a dorsal and a ventral area."
            )
        rows: list[dict[str, Any]] = []
        for a, b in pairs if all(streams) else []:
            samplings = [self._method.areas[area].sampling for stream in streams for area in stream]
            dorsal, ventral = ([self._paired(area, a, b) for area in stream] for stream in streams)
            sampling, scale = min(samplings, key=lambda s: s.n_pieces), self._method.proportional
            lead_dorsal, lead_ventral, finding = inference.interaction(
                dorsal, ventral, sampling, scale
            )
            if self._models[a[0]].linear:
                dorsal, ventral = (
                    [(self._linear(area, *a), self._linear(area, *b)) for area in stream]
                    for stream in streams
                )
                check = inference.interaction(
                    dorsal, ventral, replace(sampling, movie=False), scale
                )
                finding = inference.more_conservative(finding, check[2])
            names = {side: "/".join(filter(None, name)) for side, name in (("a", a), ("b", b))}
            rows.append(
                {
                    **names,
                    "lead_dorsal": lead_dorsal,
                    "lead_ventral": lead_ventral,
                    "difference": finding.value,
                    **self._limits(finding),
                }
            )
        if any(np.isnan(row["difference"]) for row in rows):
            self.notes.append(
                "An interaction is left empty where the two scores in a stream are not "
                "clearly above zero."
            )
        return _adjusted(table_of(rows, "a b", "lead_dorsal lead_ventral difference low high p"))


def _adjusted(table: pd.DataFrame) -> pd.DataFrame:
    """With the Benjamini-Hochberg adjustment over all of the table's tests."""
    return table.assign(p_adjusted=benjamini_hochberg(table["p"].to_numpy(float)))
