"""False positives, power and coverage of the RSA statistics, on simulated brains and models.

Run ``python -m benchmarks.calibration``. The tests run a small cut of the same simulation.
"""

import argparse

from tests.support.simulations import Setting, scratch_cache, simulate_rsa


def show(title, table):
    print(title)
    for test, (found, covered) in table.items():
        print(f"  {test:30} p <= 0.05: {found:6.1%}   covered: {covered:6.1%}", flush=True)


RUNS = {
    "images": {
        Setting(2): 200,
        Setting(2, n_stimuli=40, n_subjects=6, n_draws=100): 100,
        Setting(30, n_stimuli=40, n_draws=100): 50,
    },
    "movies": {
        Setting(2, n_stimuli=120, autocorrelation=0.8): 400,
        Setting(2, n_stimuli=120, autocorrelation=0.95): 400,
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    for part in parser.parse_args().parts:
        for setting, n_runs in RUNS[part].items():
            with scratch_cache():
                show(f"{setting}, {n_runs} runs", simulate_rsa(setting, n_runs))


if __name__ == "__main__":
    main()
