"""False positives, power and coverage of the encoding statistics, on simulated responses.

Run ``python -m benchmarks.encoding_calibration``, with the names of some parts or of none.
"""

import argparse

import numpy as np

from benchmarks.calibration import show
from tests.support.joint_simulations import (
    Design,
    chance_p_values,
    given_run,
    partition_run,
    simulate,
)
from tests.support.simulations import scratch_cache, simulate_encoding

N_RUNS = 200
DESIGNS = [
    Design(300),
    Design(300, n_subjects=4),
    Design(1000, autocorrelation=0.8),
    Design(400, autocorrelation=0.95),
]


def models():
    for n_subjects, n_runs in ((1, 200), (4, 300)):
        show(f"{n_subjects} subjects, {n_runs} runs", simulate_encoding(n_runs, n_subjects))


def chance():
    """Many tests in each run, since 200 tests leave a rate of 5% uncertain by 3 points."""
    for design in DESIGNS[:2]:
        found = np.array([chance_p_values(design, seed) <= 0.05 for seed in range(N_RUNS)])
        error = found.mean(axis=1).std(ddof=1) / np.sqrt(N_RUNS)
        print(f"{design}: {found.mean():.2%} ± {error:.2%} of {found.size:,} tests", flush=True)


def given():
    for design in DESIGNS:
        show(f"given=, {design}, {N_RUNS} runs", simulate(given_run, design, N_RUNS))


def partition():
    for design in DESIGNS:
        show(f"partition, {design}, {N_RUNS} runs", simulate(partition_run, design, N_RUNS))


PARTS = {part.__name__: part for part in (models, chance, given, partition)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    with scratch_cache():
        for part in parser.parse_args().parts:
            PARTS[part]()


if __name__ == "__main__":
    main()
