"""False positives and power of the test between two groups of seeds, on simulated models.

Run ``python -m benchmarks.seed_calibration``. With one seed a side, the test is of those weights.
"""

import argparse

from tests.support.seeds import contrasts
from tests.support.simulations import scratch_cache


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=5, help="for each row")
    parser.add_argument("--subjects", type=int, default=1)
    options = parser.parse_args()
    print("| Seeds a group | Spread of seeds | One recipe: p <= 0.05 | Two recipes: p <= 0.05 |")
    print("|---|---|---|---|")
    for n_seeds in (1, 2, 3, 5):
        for spread in (0.0, 0.2, 0.6):
            with scratch_cache():
                table = contrasts(n_seeds, spread, options.datasets, n_subjects=options.subjects)
            false, found = (table["p"] <= 0.05).groupby(table["differs"]).mean()
            print(f"| {n_seeds} | {spread} | {false:.1%} | {found:.0%} |", flush=True)


if __name__ == "__main__":
    main()
