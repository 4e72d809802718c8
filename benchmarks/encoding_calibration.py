"""False positives, power and coverage of the encoding statistics, on simulated responses."""

import numpy as np

import whatwhere as ww
from benchmarks.calibration import rates, scratch_cache, show

N_STIMULI, N_CAUSES, N_UNITS = 300, 6, 10


def one_run(seed, n_subjects):
    rng = np.random.default_rng([1, seed])
    causes = rng.normal(size=(N_STIMULI, N_CAUSES))
    # Orthogonal tuning, so that every run has the same true scores.
    tuning = np.linalg.qr(rng.normal(size=(N_UNITS, N_CAUSES))).Q.T * np.sqrt(N_UNITS / N_CAUSES)
    signal = np.hstack([causes @ tuning, causes @ tuning])
    noise = np.repeat([0.7, 1.4], N_UNITS)
    responses = {str(s): signal + noise * rng.normal(size=signal.shape) for s in range(n_subjects)}
    dataset = ww.Dataset.from_arrays(
        np.zeros((N_STIMULI, 1, 1, 3), np.uint8),
        responses,
        areas=["V"] * N_UNITS + ["D"] * N_UNITS,
        streams={"V": "ventral", "D": "dorsal"},
    )

    def model(name, share, n_spare=0):
        def layer():
            mixed = share**0.5 * causes + (1 - share) ** 0.5 * rng.normal(size=causes.shape)
            return np.hstack([mixed, rng.normal(size=(N_STIMULI, n_spare))])

        return ww.Features({name: layer() for name in "xyz"}, name=name)

    models = [model(*pair) for pair in {"a": 0.6, "b": 0.6, "weak": 0.25, "empty": 0}.items()]
    models.append(model("wide", 0.4, n_spare=40))
    result = ww.compare(models, dataset, method="encoding", seed=seed, device="cpu")
    scores = (
        result.summary.query("area == 'V'")
        .set_index("model")
        .rename(columns={"score": "difference"})
    )
    contrasts = result.contrasts.query("area == 'V' and model_a == 'a'").set_index("model_b")
    rows = {
        "no content": scores.loc["empty"],
        "equal models": contrasts.loc["b"],
        "one stream noisier": result.interactions.set_index(["a", "b"]).loc["a", "weak"],
        "the same, a wide model": result.interactions.set_index(["a", "b"]).loc["a", "wide"],
        "planted": scores.loc["a"],
        "better model": contrasts.loc["weak"],
    }
    return {
        test: row[["difference", "low", "high", "p"]].to_numpy(float) for test, row in rows.items()
    }


def simulate(n_runs, n_subjects):
    """For each test: the share of runs with p <= 0.05, and of intervals that cover the mean."""
    runs = [one_run(seed, n_subjects) for seed in range(n_runs)]
    return {test: rates(*np.array([run[test] for run in runs]).T) for test in runs[0]}


def main():
    with scratch_cache():
        for n_subjects, n_runs in ((1, 200), (4, 300)):
            show(f"{n_subjects} subjects, {n_runs} runs", simulate(n_runs, n_subjects))


if __name__ == "__main__":
    main()
