"""False positives, power and coverage of the encoding statistics, on simulated responses."""

from benchmarks.calibration import show
from tests.support.simulations import scratch_cache, simulate_encoding


def main():
    with scratch_cache():
        for n_subjects, n_runs in ((1, 200), (4, 300)):
            show(f"{n_subjects} subjects, {n_runs} runs", simulate_encoding(n_runs, n_subjects))


if __name__ == "__main__":
    main()
