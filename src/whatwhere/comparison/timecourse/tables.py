"""The tables of a time course, from each subject's scores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from whatwhere._utils.arrays import IntArray, generator
from whatwhere.comparison.scan.choice import Scores
from whatwhere.comparison.scan.scan import Scan
from whatwhere.comparison.timecourse.scoring import AreaCourse
from whatwhere.comparison.timecourse.windows import Windows
from whatwhere.results.parts import ALPHA
from whatwhere.results.tables import table_of
from whatwhere.stats import inference
from whatwhere.stats.fixed_design import choose_across_subjects
from whatwhere.stats.held_out import LayerScores, hold_out
from whatwhere.stats.inference import MIN_SUBJECTS, Estimate
from whatwhere.stats.similarity import MIN_UNITS

_NO_NULL = np.empty(0)
"""The null draws are the business of the test over all windows."""

type _ByModel = list[dict[str, Estimate]]
"""For each model, the estimate of each subject that has one."""


def make_tables(
    scan: Scan, courses: Sequence[AreaCourse], windows: Windows
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Give the tables that `TimeCourseResult` describes, and notes on what is empty in them."""
    rows: dict[str, list[dict[str, Any]]] = {model: [] for model in scan.layers.groups}
    subject_rows: dict[str, list[tuple]] = {model: [] for model in scan.layers.groups}
    for course in courses:
        subjects = {name: Scores.joined(blocks) for name, blocks in course.blocks.items()}
        corrected = course.test.corrected_p()
        for window, time in enumerate(windows.centres):
            by_model, chosen = _estimates(scan, course.area, subjects, window)
            for group, (model, members) in enumerate(scan.layers.groups.items()):
                estimates = _mean_over_seeds(model, [by_model[member] for member in members])
                row = {"model": model, "area": course.area, "time": time, "layer": ""}
                if estimates:
                    row |= _score_and_interval(course, estimates, window)
                    row["p_corrected"] = corrected[group, window]
                    row["layer"] = scan.layers.most_chosen(model, chosen)
                rows[model].append(row | {"n_subjects": len(estimates)})
                for name in subjects:
                    score = estimates[name].score if name in estimates else np.nan
                    subject_rows[model].append((model, course.area, name, time, score))

    all_rows = [row for of_model in rows.values() for row in of_model]
    table = table_of(all_rows, "model area", "time score low high p_corrected")
    advice = f"No window has {MIN_UNITS} units that vary: give wider ones, or check the onsets."
    scan.require_scores(table["score"].to_numpy(), advice)
    table["layer"] = [row["layer"] for row in all_rows]
    table["start"] = np.resize(windows.starts, len(table))
    table["stop"] = np.resize(windows.stops, len(table))
    table["n_subjects"] = [row["n_subjects"] for row in all_rows]
    by_subject = pd.DataFrame(
        [row for of_model in subject_rows.values() for row in of_model],
        columns=["model", "area", "subject", "time", "score"],
    )
    tables = {"timecourse": table, "summary": _peaks(table), "subjects": by_subject}
    return tables, [*_notes_on_gaps(by_subject), *_notes_on_subjects(scan, courses)]


def _estimates(
    scan: Scan, area: str, subjects: dict[str, Scores], window: int
) -> tuple[_ByModel, IntArray]:
    """Give one window's estimates, and (n_layers,) how often each layer was chosen."""
    if scan.fixed:
        scored = {
            name: scores
            for name, scores in subjects.items()
            if np.isfinite(scores.overall[:, window]).any()
        }
        if len(scored) > 1:
            return _chosen_across_subjects(scan, area, scored, window)
    by_model = [
        {
            name: Estimate(scores.score[model, window], scores.resampled[model, window], _NO_NULL)
            for name, scores in subjects.items()
            if not np.isnan(scores.score[model, window])
        }
        for model in range(len(scan.layers.of_model))
    ]
    return by_model, np.sum([scores.chosen[:, window] for scores in subjects.values()], axis=0)


def _chosen_across_subjects(
    scan: Scan, area: str, subjects: dict[str, Scores], window: int
) -> tuple[_ByModel, IntArray]:
    """As `_estimates`, for a small design: all stimuli are scored, and other subjects choose."""
    whole = []
    for scores in subjects.values():
        overall = scores.overall[:, window]
        observed = np.broadcast_to(overall, (2, 1, 2, len(overall)))
        whole.append(LayerScores(overall, observed, observed[:, :0], observed[:, :0]))
    rng = generator(scan.job.seed, "subjects", area)
    across = dict(zip(subjects, choose_across_subjects(whole, rng), strict=True))

    by_model = []
    chosen = np.zeros(len(scan.layers.names), int)
    for layers in scan.layers.of_model.values():
        candidates = np.arange(layers.start, layers.stop)
        held_out = {name: hold_out(scores, candidates) for name, scores in across.items()}
        chosen += np.sum([found.chosen for found in held_out.values()], axis=0)
        estimates = {name: found.estimate for name, found in held_out.items()}
        by_model.append({name: each for name, each in estimates.items() if np.isfinite(each.score)})
    return by_model, chosen


def _mean_over_seeds(group: str, seeds: _ByModel) -> dict[str, Estimate]:
    names = [name for name in seeds[0] if all(name in seed for seed in seeds)]
    return {name: inference.mean_of_seeds(group, [seed[name] for seed in seeds]) for name in names}


def _score_and_interval(
    course: AreaCourse, estimates: dict[str, Estimate], window: int
) -> dict[str, float]:
    scan = course.scan
    if scan.job.dependence.drift or not scan.options.permutations:
        return {"score": float(np.mean([estimate.score for estimate in estimates.values()]))}
    test = inference.against_chance(estimates, course.sampling(list(estimates), window))
    test = test.within(-1, 1)
    return {"score": test.value, "low": test.low, "high": test.high}


def _peaks(table: pd.DataFrame) -> pd.DataFrame:
    """Each model's and area's best window. It has no interval: it was picked as the highest."""
    scored = table.dropna(subset="score")
    keys = [scored["model"], scored["area"]]
    best = scored["score"].groupby(keys, sort=False).idxmax()
    peaks = scored.loc[best, ["model", "area", "time", "score", "p_corrected", "layer"]]
    peaks["n_windows"] = scored.groupby(keys, sort=False).size().to_numpy()
    is_above_chance = scored["p_corrected"] <= ALPHA
    peaks["n_above_chance"] = is_above_chance.groupby(keys, sort=False).sum().to_numpy()
    peaks["n_above_chance"] = peaks["n_above_chance"].where(peaks["p_corrected"].notna())
    return peaks.reset_index(drop=True)


def _notes_on_gaps(by_subject: pd.DataFrame) -> Iterator[str]:
    n_scores = by_subject.groupby(["subject", "area", "time"], sort=False)["score"].count()
    for (subject, area), counts in n_scores.groupby(level=["subject", "area"], sort=False):
        n_empty = int((counts == 0).sum())
        if n_empty == len(counts):
            yield (
                f"{subject} {area} is left out: no window has {MIN_UNITS} units that vary, and "
                "stimuli enough."
            )
        elif n_empty:
            yield (
                f"{subject} {area} has no score in {n_empty:,} of {len(counts):,} windows, where "
                "too few units vary between stimuli. Wider windows hold more."
            )


def _notes_on_subjects(scan: Scan, courses: Sequence[AreaCourse]) -> Iterator[str]:
    fewest = min(len(course.blocks) for course in courses)
    if scan.fixed and fewest < MIN_SUBJECTS:
        yield (
            f"With so few stimuli, intervals are over subjects and need {MIN_SUBJECTS}. They are "
            "left empty where an area has fewer."
        )
    elif any(1 < len(course.blocks) < MIN_SUBJECTS for course in courses):
        yield (
            f"Where an area has fewer than {MIN_SUBJECTS} subjects, its intervals hold for these "
            "subjects only."
        )
