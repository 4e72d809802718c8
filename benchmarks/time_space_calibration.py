"""Family-wise false positives, power and coverage of the time course and the searchlight.

Run ``python -m benchmarks.time_space_calibration``. The tests run a small cut of the same
simulation.
"""

import argparse

from tests.support.simulations import Setting, scratch_cache
from tests.support.time_space import searchlight_run, simulate, timecourse_run

SETTINGS = [
    Setting(3, n_stimuli=40),
    Setting(3, n_stimuli=30, n_subjects=4),
    Setting(3, n_stimuli=16, n_subjects=4),
    Setting(2, n_stimuli=120, autocorrelation=0.8),
]
PARTS = {"timecourse": timecourse_run, "searchlight": searchlight_run}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, default=200)
    arguments = parser.parse_args()
    for part in arguments.parts:
        for setting in SETTINGS:
            print(f"{part}: {setting}, {arguments.runs} runs")
            with scratch_cache():
                for name, share in simulate(PARTS[part], setting, arguments.runs).items():
                    print(f"  {name:36} {share:6.1%}", flush=True)


if __name__ == "__main__":
    main()
