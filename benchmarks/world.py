"""Frames a second from the generated world."""

from benchmarks.measure import measure, report
from whatwhere.world import render, sample_scenes

N_SCENES = 100
N_FRAMES = 40


def job():
    def render_clips():
        render(sample_scenes(N_SCENES, seed=11), N_FRAMES, size=64)

    return render_clips


def main():
    run = measure(job)
    rate = N_SCENES * N_FRAMES / run.seconds
    report(f"`world` at 64 x 64: {rate:,.0f} frames a second", run, target=("2,000", rate >= 2000))
