"""A method is added from outside, with no edit to the package."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import whatwhere as ww
from tests.helpers import images
from whatwhere.comparison.method import METHODS, Scorer
from whatwhere.comparison.scores import AreaFacts, ModelScores
from whatwhere.results.parts import Methods, Section


@dataclass(frozen=True)
class MeanActivity(ww.Method):
    """Correlates a layer's mean activity with an area's."""

    name = "mean-activity"
    held_out = False

    metric: str = "pearson"

    def prepare(self, dataset, job):
        return MeanActivityScorer(dataset, job, self.metric)

    @classmethod
    def methods_text(cls, result):
        return Methods("Mean activities were correlated.", ["Nobody (2020)."])

    @classmethod
    def sections(cls, result):
        yield Section("Mean activity", "By subject.", table=result.subjects)


class MeanActivityScorer(Scorer):
    def __init__(self, dataset, job, metric):
        super().__init__(dataset, job)
        self.metric = metric
        self.areas = {area: AreaFacts(list(dataset.subjects)) for area in dataset.areas}

    def score(self, source):
        correlate = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}[self.metric]
        stored = source.stored(self.dataset.stimuli, self.job.stimuli_digest)
        layers = {name: layer.load().mean(axis=1) for name, layer in stored}
        scores = ModelScores.empty(source, list(layers))
        for subject, recording in self.dataset.subjects.items():
            for area, units in recording.areas.items():
                brain = recording.responses[:, units].mean(axis=1)
                values = [correlate(mean[recording.stimulus], brain)[0] for mean in layers.values()]
                scores.add_best((subject, area), np.array(values))
        return scores


@pytest.fixture(autouse=True)
def separate_registry(monkeypatch):
    monkeypatch.setattr(METHODS, "_entries", dict(METHODS._entries))


@pytest.fixture
def planted():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 30, 5))
    responses = signal + rng.normal(size=(30, 5))
    models = [ww.Features({"noise": noise, "signal": signal}), ww.Features({"noise": noise})]
    means = (signal.mean(axis=1), responses.mean(axis=1))
    return models, ww.Dataset.from_arrays(images(30), responses), means


def test_a_registered_method_scores_and_reports(planted, tmp_path):
    models, data, means = planted
    ww.register_method(MeanActivity)
    result = ww.compare(models, data, method="mean-activity", out=tmp_path)
    assert result.summary["layer"].tolist() == ["signal", "noise"]
    assert result.summary["score"][0] == pytest.approx(stats.pearsonr(*means)[0], abs=1e-5)
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "Mean activities were correlated." in report
    assert "Nobody (2020)." in report
    assert "By subject." in report


def test_its_result_opens_where_the_method_is_not_installed(planted, tmp_path):
    models, data, means = planted
    method = MeanActivity(metric="spearman")
    result = ww.compare(models, data, method=method, out=tmp_path / "first")
    assert result.summary["score"][0] == pytest.approx(stats.spearmanr(*means)[0])
    del METHODS._entries["mean-activity"]
    report = ww.load_result(tmp_path / "first").save(tmp_path / "again").read_text("utf-8")
    assert "mean-activity" in report
    assert "no part in choosing the layer" not in report
