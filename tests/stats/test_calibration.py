"""A small cut of benchmarks/calibration.py, with bounds wide enough for its number of runs."""

import numpy as np
import pytest

from benchmarks.calibration import Experiment, Setting, simulate
from whatwhere.stats.inference import against_chance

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
    rates = simulate(setting, n_runs=80)
    assert np.mean([rates[test][0] for test in NULLS]) <= 0.07
    assert max(rates[test][0] for test in NULLS) <= 0.125
    assert min(rates[test][0] for test in powered) >= 0.8
    assert 0.9 <= np.mean([covered for _, covered in rates.values()]) <= 0.99


def test_the_best_of_200_layers_of_noise_is_at_chance():
    findings = []
    for seed in range(60):
        run = Experiment(Setting(200, n_stimuli=24, n_draws=40), seed)
        causes = run.causes()
        brain = run.brains(causes)
        findings.append(
            against_chance(run.estimates(run.model(causes, 0), brain), run.sampling(brain[0]))
        )
    assert np.mean([finding.p <= 0.05 for finding in findings]) <= 0.12
    assert np.mean([finding.value for finding in findings]) == pytest.approx(0, abs=0.015)
