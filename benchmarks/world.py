"""Frames a second from the generated world."""

from benchmarks.measure import measure
from whatwhere.world import render, sample_scenes


def job():
    return lambda: render(sample_scenes(100, seed=11), 40, 64).depth.shape[:2]


def main():
    run = measure(job)
    rate = run.value[0] * run.value[1] / run.seconds
    print(
        f"world at 64 x 64: {rate:,.0f} frames a second (target 2,000), "
        f"{run.peak_bytes / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
