"""A small cut of benchmarks/calibration.py, with bounds wide enough for its number of runs."""

import numpy as np
import pytest

from tests.support.simulations import Experiment, Setting, findings, scratch_cache, simulate_rsa

NULLS = ["chance, no content", "equal models", "smooth and rough, no content", "one stream noisier"]
PLANTED = ["chance, planted", "better model", "planted interaction"]


@pytest.mark.parametrize(
    ("setting", "powered"),
    [
        (Setting(n_stimuli=40, n_draws=60), PLANTED),
        (Setting(n_stimuli=30, n_subjects=4, n_draws=60), PLANTED),
        (Setting(n_stimuli=100, autocorrelation=0.8), PLANTED),
        (Setting(n_stimuli=100, autocorrelation=0.95), PLANTED[:1]),
    ],
)
def test_false_positives_power_and_coverage(setting, powered):
    with scratch_cache():
        rates = simulate_rsa(setting, n_runs=15)
    assert np.mean([rates[test][0] for test in NULLS]) <= 0.1
    assert max(rates[test][0] for test in NULLS) <= 0.2
    assert min(rates[test][0] for test in powered) >= 0.8
    assert np.mean([covered for _, covered in rates.values()]) >= 0.9


def test_the_best_of_50_layers_of_noise_is_at_chance():
    rows = []
    with scratch_cache():
        for seed in range(25):
            run = Experiment(Setting(50, n_stimuli=24, n_draws=40), seed)
            causes = run.causes()
            result = run.compare({"empty": run.layers(causes, 0)}, ventral=run.area(causes))
            rows.append(findings(result.summary, "empty"))
    score, _, _, p = np.transpose(rows)
    assert np.mean(p <= 0.05) <= 0.16
    assert score.mean() == pytest.approx(0, abs=0.025)
