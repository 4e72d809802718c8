"""False positives and power of `ww.compare` on simulated movies, drift, and sorted stimuli.

Run ``python -m benchmarks.dependence_calibration``. Nothing tells `compare` which design it has.
"""

import argparse

from tests.support.simulations import scratch_cache
from tests.support.trial_orders import Design, simulate

DESIGNS = [
    Design("frames", "single", "carry-over", 80),
    Design("clips", "single", "carry-over", 80),
    Design("shots", "fixed", "walk in each run"),
    Design("grainy", "fixed", "walk in each run"),
    Design("kinds", "fixed", "ramp in each run"),
    Design("kinds", "blocks", "faint drift", n_repeats=2),
    Design("kinds", "single", "walk"),
    Design("kinds", "single", "faint walk"),
    Design("kinds", "single", "linear"),
    Design("kinds", "in a row", "walk"),
    Design("kinds", "in a row", "linear"),
    Design("kinds", "in a row", "faint walk"),
    Design("kinds", "fixed", "walk"),
    Design("kinds", "fixed", "faint walk"),
    Design("kinds", "fixed", "linear"),
    Design("kinds", "fixed", "carry-over"),
    Design("kinds", "blocks", "walk"),
    Design("kinds", "runs", "carry-over"),
    Design("kinds", "shuffled", "walk"),
    Design("unrelated", "single", "walk"),
    Design("unrelated", "fixed", "walk"),
    Design("unrelated", "in a row", "linear"),
    Design("kinds", "single", "white"),
    Design("kinds", "in a row", "white"),
    Design("kinds", "fixed", "white"),
    Design("nested", "fixed", "white"),
    Design("kinds", "single", "white", tuning="kinds"),
    Design("kinds", "blocks", "white", n_repeats=2, tuning="kinds"),
    Design("graded", "fixed", "white"),
    Design("graded", "in a row", "white"),
    Design("frames", "single", "carry-over", 320, "encoding"),
    Design("kinds", "in a row", "walk", 320, "encoding"),
    Design("kinds", "single", "white", 320, "encoding"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="a quarter as many are tuned")
    n_runs = parser.parse_args().runs
    print("Percent with p <= 0.05, with a dependence found, and with no p: untuned | tuned")
    for setting in DESIGNS:
        with scratch_cache():
            shares = [
                simulate(setting, n_runs, tuned=False),
                simulate(setting, n_runs // 4, tuned=True),
            ]
        columns = [" ".join(f"{100 * share:5.1f}" for share in row) for row in shares]
        print(" | ".join(columns), setting, flush=True)


if __name__ == "__main__":
    main()
